//! The CPU accounts of the control group that this process is in, under cgroup v1 or v2.

use std::fs;
use std::path::{Component, Path, PathBuf};

use crate::clock::Nanos;

/// Errors read on from the name of a rule's field.
pub(super) fn parse_file<T>(
    path: &Path,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Result<T, String> {
    let bytes =
        fs::read(path).map_err(|error| format!("can't read {}: {error}", path.display()))?;
    // The names of other mounts and groups need not be UTF-8.
    parse(&String::from_utf8_lossy(&bytes))
        .ok_or_else(|| format!("can't find what it needs in {}", path.display()))
}

pub(super) enum Cgroup {
    /// Quota and use are kept by two controllers, which may be mounted apart.
    V1 {
        cpu: Lineage,
        cpuacct: Lineage,
    },
    V2(Lineage),
}

/// The directory of the process's own group, and then those of its ancestors that can be seen.
type Lineage = Vec<PathBuf>;

#[derive(Clone, Copy)]
pub(crate) struct CpuTime {
    /// The tightest quota in the lineage, in cores.
    pub(super) quota: Option<f64>,
    /// The place in the lineage of the group with that quota, or else of the process's own.
    pub(super) level: usize,
    /// All that this group has used. Whatever shares its quota counts.
    pub(super) used: Nanos,
}

impl Cgroup {
    pub(super) fn of_this_process(root: &Path) -> Result<Self, String> {
        let text = |name| parse_file(&root.join(name), |text| Some(text.to_owned()));
        let (groups, mounts) = (text("proc/self/cgroup")?, text("proc/self/mountinfo")?);
        let find = |controller| lineage(root, &groups, &mounts, controller);
        // A host may mount both versions, but a controller that v1 has is missing from v2.
        match (find("cpu"), find("cpuacct"), find("")) {
            (Some(cpu), Some(cpuacct), _) => Ok(Self::V1 { cpu, cpuacct }),
            (None, _, Some(unified)) => Ok(Self::V2(unified)),
            _ => Err("needs this process's cgroup to be mounted with its CPU accounts, and \
                      /proc/self/mountinfo lists no such mount"
                .to_owned()),
        }
    }

    /// Quotas are read each time, since a container can be resized while it runs.
    pub(super) fn read(&self) -> Result<CpuTime, String> {
        let (Self::V1 { cpu: groups, .. } | Self::V2(groups)) = self;
        let (mut quota, mut level) = (None, 0);
        for (at, group) in groups.iter().enumerate() {
            if let Some(cores) = self.quota(group)?
                && quota.is_none_or(|tightest| cores <= tightest)
            {
                (quota, level) = (Some(cores), at);
            }
        }
        let used = match self {
            Self::V1 { cpuacct, .. } => {
                let group = &cpuacct[level.min(cpuacct.len() - 1)];
                parse_file(&group.join("cpuacct.usage"), |text| text.trim().parse().ok())?
            }
            Self::V2(_) => parse_file(&groups[level].join("cpu.stat"), |text| {
                let micros = text.lines().find_map(|line| line.strip_prefix("usage_usec "))?;
                micros.parse::<u64>().ok()?.checked_mul(1000)
            })?,
        };
        Ok(CpuTime { quota, level, used })
    }

    fn quota(&self, group: &Path) -> Result<Option<f64>, String> {
        let number = |text: &str| text.trim().parse::<f64>().ok();
        let is_v1 = matches!(self, Self::V1 { .. });
        let file = group.join(if is_v1 { "cpu.cfs_quota_us" } else { "cpu.max" });
        // The root group has no such file, nor has one for which the controller is off.
        if !file.exists() {
            return Ok(None);
        }
        if is_v1 {
            let period = parse_file(&group.join("cpu.cfs_period_us"), number)?;
            return parse_file(&file, number).map(|quota| (quota > 0.0).then_some(quota / period));
        }
        parse_file(&file, |text| match text.split_once(' ')? {
            ("max", _) => Some(None),
            (quota, period) => Some(Some(number(quota)? / number(period)?)),
        })
    }
}

/// Finds the group of a v1 `controller`, or with `""` that of v2.
fn lineage(root: &Path, groups: &str, mounts: &str, controller: &str) -> Option<Lineage> {
    let has_controller = |list: &str| list.split(',').any(|name| name == controller);
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        has_controller(controllers).then_some(Path::new(path))
    })?;
    // A later mount hides an earlier one in the same place.
    mounts.lines().rev().find_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] if controller.is_empty() => {}
            ["cgroup", _, options] if has_controller(options) => {}
            _ => return None,
        }
        // A container without a cgroup namespace sees its whole path, but mounts only its own part.
        let mut fields = mount.split(' ').skip(3).map(unescape);
        let (mounted, place) = (fields.next()?, fields.next()?);
        let below = group.strip_prefix(mounted).ok()?;
        let place = root.join(place.trim_start_matches('/'));
        let is_inside = below.components().all(|part| part != Component::ParentDir);
        is_inside.then(|| below.ancestors().map(|group| place.join(group)).collect())
    })
}

/// The kernel writes these four characters in octal.
fn unescape(field: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    escapes.iter().fold(field.to_owned(), |text, (octal, plain)| text.replace(octal, plain))
}
