//! A limit in flight that finds the service's capacity from its response times.
//!
//! No one limit suits both a service that copes, whose bursts need room, and one that is
//! overloaded, whose queue must be short. So a [`Limiter`] leaves the door wide open while it
//! [watches](watch) for a backlog, and only then [searches](search) for the capacity. A backlog in
//! the [executor] shows in no response time, and has a limit of its own.

mod executor;
mod executor_limit;
mod limiter;
mod routes;
mod sample;
mod search;
mod trial;
mod watch;

pub(super) use limiter::{Bounds, Limiter};
