//! The host's signals, read from made-up file systems.

use std::fs;

use tempfile::TempDir;

use super::{Cpu, Gauge, Load};
use crate::clock::SECOND;

const V2: &str = "30 25 0:26 / /sys/fs/cgroup ro,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

struct Host(TempDir);

impl Host {
    fn new(groups: &str, mounts: &str) -> Self {
        let host = Self(TempDir::new().unwrap());
        host.write("proc/self/cgroup", groups);
        host.write("proc/self/mountinfo", &format!("25 1 8:1 / / rw - ext4 /dev/sda rw\n{mounts}"));
        host
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// The signal over a second in which the account in `file` grew by `seconds`, where the
    /// standard library counts `cores`.
    fn cpu(&self, file: &str, seconds: f64, cores: fn() -> Result<f64, String>) -> f64 {
        let account = |seconds: f64| {
            let micros = (seconds * 1e6).round();
            let stat = format!("usage_usec {micros}\nuser_usec 1\nsystem_usec 1\n");
            self.write(file, &if file.ends_with("stat") { stat } else { format!("{micros}000\n") });
        };
        account(100.0);
        let (cpu, mut memory) = (Cpu::under(self.0.path(), cores).unwrap(), None);
        assert_eq!(cpu.read(&mut memory, 5 * SECOND, 0), None);
        account(100.0 + seconds);
        cpu.read(&mut memory, 6 * SECOND, 0).unwrap()
    }

    fn error(&self) -> String {
        Cpu::under(self.0.path(), || Ok(1.0)).err().unwrap()
    }
}

#[test]
fn a_container_with_half_a_core_that_uses_045_is_at_ninety_percent() {
    let host = Host::new("0::/\n", V2);
    host.write("sys/fs/cgroup/cpu.max", "50000 100000\n");
    assert_eq!(host.cpu("sys/fs/cgroup/cpu.stat", 0.45, || Ok(1.0)), 0.9);
}

#[test]
fn use_is_never_over_a_hundred_percent() {
    assert_eq!(Host::new("0::/\n", V2).cpu("sys/fs/cgroup/cpu.stat", 2.01, || Ok(2.0)), 1.0);
}

#[test]
fn the_lesser_of_the_quota_and_the_cores_is_what_may_be_used() {
    let host = Host::new("0::/\n", V2);
    for (max, expected) in [("max 100000", 0.5), ("800000 100000", 0.5), ("250000 100000", 0.4)] {
        host.write("sys/fs/cgroup/cpu.max", &format!("{max}\n"));
        assert_eq!(host.cpu("sys/fs/cgroup/cpu.stat", 1.0, || Ok(2.0)), expected, "{max}");
    }
}

#[test]
fn a_service_outside_a_container_reads_its_own_group() {
    let host = Host::new("0::/system.slice/shop.service\n", V2);
    assert_eq!(host.cpu("sys/fs/cgroup/system.slice/shop.service/cpu.stat", 1.0, || Ok(4.0)), 0.25);
}

#[test]
fn an_ancestors_tighter_quota_is_held_against_the_ancestors_use() {
    let host = Host::new("0::/pod/shop\n", V2);
    host.write("sys/fs/cgroup/pod/shop/cpu.max", "400000 100000\n");
    host.write("sys/fs/cgroup/pod/cpu.max", "100000 50000\n");
    assert_eq!(host.cpu("sys/fs/cgroup/pod/cpu.stat", 1.5, || Ok(2.0)), 0.75);
}

#[test]
fn a_v1_container_that_mounts_only_its_own_group_is_read() {
    let host = Host::new(
        "5:cpuset:/other\n4:cpu,cpuacct:/a\\x2db/shop\n0::/\n",
        "31 25 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n\
         32 25 0:28 /a\\134x2db/shop /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n\
         33 25 0:29 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n",
    );
    host.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    host.write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    assert_eq!(host.cpu("sys/fs/cgroup/cpu,cpuacct/cpuacct.usage", 0.45, || Ok(1.0)), 0.9);
}

#[test]
fn v1_controllers_that_are_mounted_apart_are_read() {
    let host = Host::new(
        "2:cpuacct:/shop\n1:cpu:/shop\n",
        "32 25 0:28 / /cg/cpu rw - cgroup cgroup rw,cpu\n\
         33 25 0:29 / /cg/cpuacct rw - cgroup cgroup rw,cpuacct\n",
    );
    host.write("cg/cpu/shop/cpu.cfs_quota_us", "-1\n");
    host.write("cg/cpu/shop/cpu.cfs_period_us", "100000\n");
    assert_eq!(host.cpu("cg/cpuacct/shop/cpuacct.usage", 1.0, || Ok(2.0)), 0.5);
}

#[test]
fn accounts_that_cannot_be_read_are_an_error_that_names_the_cause() {
    assert!(Host::new("0::/\n", "").error().contains("no such mount"));
    assert!(Host::new("0::/../outside\n", V2).error().contains("no such mount"));

    let host = Host::new("0::/\n", V2);
    assert!(host.error().starts_with("can't read") && host.error().contains("cpu.stat"));
    host.write("sys/fs/cgroup/cpu.max", "plenty\n");
    assert!(host.error().contains("cpu.max"));
}

#[test]
fn the_load_is_the_one_minute_average() {
    let host = Host::new("", "");
    assert!(Load::under(host.0.path()).err().unwrap().contains("loadavg"));
    host.write("proc/loadavg", "3.25 1.50 0.75 2/345 6789\n");
    assert_eq!(Load::under(host.0.path()).unwrap().read(&mut (), 0, 0), Some(3.25));
}

#[test]
fn a_signal_that_can_no_longer_be_read_is_reported_until_it_can() {
    use crate::control::Control;

    let host = Host::new("0::/\n", V2);
    host.write("proc/loadavg", "0.50 0.40 0.30 1/100 42\n");
    let system = super::System { gauge: Load::under(host.0.path()).unwrap(), threshold: 4.0 };
    let mut state = Default::default();
    let mut is_blind_at = |second| {
        system.take_reading(&mut state, second * SECOND);
        system.is_blind(&state)
    };

    host.write("proc/loadavg", "");
    assert_eq!([1, 2, 3].map(&mut is_blind_at), [false, false, true]);
    host.write("proc/loadavg", "0.50 0.40 0.30 1/100 42\n");
    assert!(!is_blind_at(4));
}
