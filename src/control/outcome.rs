/// How an admitted call went.
///
/// | | An exception in the statistics | For a breaker | For [`only_failures`] |
/// |---|---|---|---|
/// | `Success` | no | good | given back |
/// | `ClientError` | no | good | spent |
/// | `Exception` | yes | bad | spent |
/// | `Ignored` | no | not counted | given back |
///
/// [`only_failures`]: crate::Limit::only_failures
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The call went well.
    Success,
    /// The service worked, and turned the caller down: a wrong password, a 404.
    ClientError,
    /// The service failed: an error, a panic, a 5xx.
    Exception,
    /// The call says nothing about the service or the caller, as when an inner layer refused it.
    Ignored,
}
