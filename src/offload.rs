//! Reading every resource's statistics without holding up requests.

use std::sync::Arc;

use http::StatusCode;
use tokio::sync::Mutex;

/// Lends a value to one job at a time, on Tokio's blocking pool.
///
/// With thousands of resources a job takes too long for an executor's thread, and taking turns
/// keeps any number of callers to one core.
pub(crate) struct Offload<T>(Arc<Mutex<T>>);

impl<T: Send + 'static> Offload<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    pub(crate) async fn run<R: Send + 'static>(
        self,
        job: impl FnOnce(&T) -> R + Send + 'static,
    ) -> Result<R, StatusCode> {
        // The job owns the guard, so a caller that hangs up does not let the next one start early.
        let value = self.0.lock_owned().await;
        let finished = tokio::task::spawn_blocking(move || job(&value)).await;
        finished.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl<T> Clone for Offload<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
