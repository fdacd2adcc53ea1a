//! Leaving the default mode, for services that are no HTTP servers.

use std::borrow::Cow;
use std::sync::Arc;

use crate::service::{ErrIsException, LayerBuilder, Mode, Requests, SentinelLayer};

impl SentinelLayer {
    /// Turns this into a layer for requests of any type, whose resource `name` gives.
    ///
    /// The service need be neither `Clone` nor `Send`. As with tower's own middleware, its error
    /// becomes a `BoxError`, and a refusal is one that downcasts to [`Blocked`](crate::Blocked).
    /// Only the engine carries over: call this before [`cost`](Self::cost) and [`key`](Self::key).
    ///
    /// ```
    /// use tower::{Service, ServiceBuilder, ServiceExt};
    /// use tower_sentinel::{Blocked, Limit, SentinelLayer};
    ///
    /// struct Job { queue: String }
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), tower::BoxError> {
    /// let layer = SentinelLayer::new(Limit::per_hour(1))
    ///     .for_requests(|job: &Job| job.queue.as_str().into());
    /// let mut worker = ServiceBuilder::new()
    ///     .layer(layer)
    ///     .service_fn(|_: Job| async { Ok::<_, std::io::Error>(()) });
    ///
    /// worker.ready().await?.call(Job { queue: "mail".into() }).await?;
    /// let refused = worker.ready().await?.call(Job { queue: "mail".into() }).await;
    /// assert!(refused.unwrap_err().is::<Blocked>());
    /// # Ok(())
    /// # }
    /// ```
    ///
    /// # Panics
    ///
    /// If a rule makes requests wait, which takes
    /// [`for_waiting_requests`](Self::for_waiting_requests). A later reload to such a rule fails.
    /// Also if the layer has been given a closure that reads HTTP requests.
    #[track_caller]
    pub fn for_requests<R>(
        self,
        name: impl Fn(&R) -> Cow<'_, str> + Send + Sync + 'static,
    ) -> SentinelLayer<Requests<R>> {
        if let Err(error) = self.sentinel().forbid_waiting() {
            panic!("{error}");
        }
        self.into_mode(Requests::new(Arc::new(name)))
    }

    /// Like [`for_requests`](Self::for_requests), for a service that is `Clone`, so that requests
    /// can wait for their turn.
    ///
    /// # Panics
    ///
    /// If the layer has been given a closure that reads HTTP requests.
    #[track_caller]
    pub fn for_waiting_requests<R>(
        self,
        name: impl Fn(&R) -> Cow<'_, str> + Send + Sync + 'static,
    ) -> SentinelLayer<Requests<R, ErrIsException, true>> {
        self.into_mode(Requests::new(Arc::new(name)))
    }

    #[track_caller]
    fn into_mode<M: Mode>(self, mode: M) -> SentinelLayer<M> {
        let problem = "choose the type of request first, and then set `cost` and `key` for it";
        assert!(!self.shared.mode.has_readers(), "{problem}");
        SentinelLayer::with_mode(self.sentinel().clone(), mode)
    }
}

impl LayerBuilder {
    /// See [`SentinelLayer::for_requests`]. Call this before [`key`](Self::key).
    pub fn for_requests<R>(
        self,
        name: impl Fn(&R) -> Cow<'_, str> + Send + Sync + 'static,
    ) -> LayerBuilder<Requests<R>> {
        LayerBuilder { engine: self.engine, mode: Requests::new(Arc::new(name)) }
    }

    /// See [`SentinelLayer::for_waiting_requests`]. Call this before [`key`](Self::key).
    pub fn for_waiting_requests<R>(
        self,
        name: impl Fn(&R) -> Cow<'_, str> + Send + Sync + 'static,
    ) -> LayerBuilder<Requests<R, ErrIsException, true>> {
        LayerBuilder { engine: self.engine, mode: Requests::new(Arc::new(name)) }
    }
}
