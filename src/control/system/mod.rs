//! System protection: the adaptive limit, set off by a signal.

mod cgroup;
mod gauge;
mod host;
mod mean_rt;
mod protection;
#[cfg(all(test, unix))]
mod tests;

use gauge::Gauge;
pub(crate) use host::{Cpu, Load};
pub(crate) use mean_rt::MeanRt;
pub(crate) use protection::System;
