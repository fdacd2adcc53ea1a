use crate::control::Outcome;

/// Tells the [`Outcome`] of a call from its result. Any `Fn(&Result<T, E>) -> Outcome` does.
#[diagnostic::on_unimplemented(
    message = "the layer's `classify` does not take this service's result",
    label = "the service gives `Result<{T}, {E}>`",
    note = "write `.classify(|result: &Result<{T}, {E}>| ..)`, returning an `Outcome`"
)]
pub trait Classify<T, E> {
    /// The outcome that `result` stands for.
    fn classify(&self, result: &Result<T, E>) -> Outcome;
}

#[diagnostic::do_not_recommend]
impl<T, E, F: Fn(&Result<T, E>) -> Outcome> Classify<T, E> for F {
    fn classify(&self, result: &Result<T, E>) -> Outcome {
        self(result)
    }
}

/// The default [`Classify`]: `Ok` is a success, and `Err` an exception.
#[derive(Clone, Copy, Debug, Default)]
pub struct ErrIsException;

impl<T, E> Classify<T, E> for ErrIsException {
    #[inline]
    fn classify(&self, result: &Result<T, E>) -> Outcome {
        if result.is_ok() { Outcome::Success } else { Outcome::Exception }
    }
}
