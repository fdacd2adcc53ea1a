//! The signals that Linux gives.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::{env, thread};

use super::Gauge;
use super::cgroup::{Cgroup, CpuTime, parse_file};
use crate::clock::{Nanos, SECOND};

fn root() -> Result<&'static Path, String> {
    match env::consts::OS {
        "linux" => Ok(Path::new("/")),
        other => Err(format!("needs Linux, and this is {other}")),
    }
}

/// The host's one-minute load average.
pub(crate) struct Load(PathBuf);

impl Load {
    pub(crate) fn open() -> Result<Self, String> {
        Self::under(root()?)
    }

    pub(super) fn under(root: &Path) -> Result<Self, String> {
        let load = Self(root.join("proc/loadavg"));
        load.average().map(|_| load)
    }

    fn average(&self) -> Result<f64, String> {
        parse_file(&self.0, |text| text.split_whitespace().next()?.parse().ok())
    }
}

impl Gauge for Load {
    type Memory = ();

    const EVERY: Nanos = SECOND;

    fn read(&self, (): &mut (), _: Nanos, _: u32) -> Option<f64> {
        self.average().ok()
    }
}

/// The CPU time that the container has used since the last reading, over what it could have used.
pub(crate) struct Cpu {
    cgroup: Cgroup,
    cores: fn() -> Result<f64, String>,
}

fn available_cores() -> Result<f64, String> {
    let cores = thread::available_parallelism().map(NonZero::get);
    cores.map(|cores| cores as f64).map_err(|error| format!("can't count the cores: {error}"))
}

impl Cpu {
    pub(crate) fn open() -> Result<Self, String> {
        Self::under(root()?, available_cores)
    }

    pub(super) fn under(root: &Path, cores: fn() -> Result<f64, String>) -> Result<Self, String> {
        let cgroup = Cgroup::of_this_process(root)?;
        cgroup.read()?;
        cores().map(|_| Self { cgroup, cores })
    }
}

impl Gauge for Cpu {
    type Memory = Option<(Nanos, CpuTime)>;

    // The executor may have fewer threads than the container has cores, and it tells sooner.
    const IS_OF_CPU: bool = true;

    const EVERY: Nanos = SECOND;

    fn read(&self, last: &mut Self::Memory, now: Nanos, _: u32) -> Option<f64> {
        let (reading, cores) = (self.cgroup.read().ok()?, (self.cores)().ok()?);
        let (then, before) = last.replace((now, reading))?;
        // The standard library's count is capped by the quota, but rounded down. So it says more
        // than the quota only if it is lower by a whole core.
        let cores = reading.quota.filter(|quota| quota.floor() <= cores).unwrap_or(cores);
        let used =
            reading.used.checked_sub(before.used).filter(|_| reading.level == before.level)?;
        // The kernel's accounts lag a little, and a quota may allow bursts.
        Some((used as f64 / (now.saturating_sub(then).max(1) as f64 * cores)).min(1.0))
    }
}
