//! Reloading from a stream.

use std::fmt::Display;
use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::pin;

use futures_core::Stream;
use tracing::{Dispatch, dispatcher};

use crate::engine::{DiagnosticKind, Sentinel};
use crate::rule::Rules;

/// An item of the stream that [`Sentinel::follow`] takes: [`Rules`], or a `Result` of them.
pub trait Update {
    /// The new rules.
    ///
    /// # Errors
    ///
    /// The text to report, if the source had none to give.
    fn into_result(self) -> Result<Rules, String>;
}

impl Update for Rules {
    fn into_result(self) -> Result<Rules, String> {
        Ok(self)
    }
}

impl<E: Display> Update for Result<Rules, E> {
    fn into_result(self) -> Result<Rules, String> {
        self.map_err(|error| error.to_string())
    }
}

impl Sentinel {
    /// Returns a future that [reloads](Self::reload) with each item of `updates`, until the stream
    /// ends. This is how to attach Nacos, etcd or a database.
    ///
    /// An `Err`, or rules that the engine can't use, leave the old rules in force, and show in the
    /// log and the [diagnostics](Self::diagnostics), as does the end of the stream. The future needs
    /// a Tokio runtime, on whose blocking pool it compiles the rules.
    ///
    /// ```
    /// use futures_util::{StreamExt, stream};
    /// use tower_sentinel::{Rules, Sentinel};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let sentinel = Sentinel::new(Rules::default())?;
    /// let texts = stream::iter(["rule = [{ resource = '*', rate = '5/s' }]", "rule = [{ res"]);
    /// sentinel.follow(texts.map(Rules::from_toml)).await;
    ///
    /// assert_eq!((sentinel.rules().iter().len(), sentinel.reload_failures()), (1, 1));
    /// # Ok(()) }
    /// ```
    pub fn follow<S>(&self, updates: S) -> impl Future<Output = ()> + use<S>
    where
        S: Stream<Item: Update>,
    {
        let sentinel = self.clone();
        async move {
            let mut updates = pin!(updates);
            sentinel.clear_note(DiagnosticKind::RuleStreamEnded);
            while let Some(update) =
                poll_fn(|cx| updates.as_mut().poll_next(cx).map(|it| it.map(Update::into_result)))
                    .await
            {
                let sentinel = sentinel.clone();
                off_executor(move || match update {
                    // A reload reports its own failure.
                    Ok(rules) => _ = sentinel.reload(rules),
                    Err(error) => sentinel.reload_failed(&error),
                })
                .await;
            }
            let message = "The stream of rules has ended, so they will no longer change. If its \
                source has lost a connection, have it reconnect, or call `follow` again.";
            sentinel.note(DiagnosticKind::RuleStreamEnded, message);
        }
    }
}

/// Runs `work` on the blocking pool, logging as the caller would. Gives `None` at shutdown.
pub(crate) async fn off_executor<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let log = dispatcher::get_default(Dispatch::clone);
    match tokio::task::spawn_blocking(move || dispatcher::with_default(&log, work)).await {
        Ok(result) => Some(result),
        Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
        Err(_) => None,
    }
}
