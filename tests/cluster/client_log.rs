//! What the fault test's clients saw, and whether that keeps the promises of `docs/cluster.md`.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// The limits. `QUOTA` is too small for leases, which look spent while they are out.
pub(crate) const QUOTA: u64 = 30;
pub(crate) const BUSY: u64 = 320;
pub(crate) const SLOTS: u64 = 5;
pub(crate) const REPLICAS: u64 = 3;

/// Times are microseconds since 1970.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Line {
    pub(crate) rule: String,
    pub(crate) user: u64,
    pub(crate) is_admitted: bool,
    pub(crate) asked: u64,
    pub(crate) answered: u64,
    pub(crate) ended: u64,
}

#[derive(Default)]
pub(crate) struct Outages {
    pub(crate) long: Vec<Range<u64>>,
    /// When calls that were under way lost their replies, or their replica.
    pub(crate) lost_calls: Vec<Range<u64>>,
}

pub(crate) fn micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

pub(crate) fn read(folder: &Path) -> Vec<Line> {
    let texts =
        fs::read_dir(folder).unwrap().map(|it| fs::read_to_string(it.unwrap().path()).unwrap());
    texts
        .flat_map(|text| {
            text.lines().map(|it| serde_json::from_str(it).unwrap()).collect::<Vec<_>>()
        })
        .collect()
}

fn overlaps(times: &[Range<u64>], from: u64, to: u64) -> u64 {
    times.iter().filter(|it| it.start <= to && from <= it.end).count() as u64
}

fn most(limit: u64, is_in_outage: bool) -> u64 {
    if is_in_outage { 2 * limit + REPLICAS } else { limit }
}

/// Panics at a broken promise, and otherwise says what was seen.
pub(crate) fn judge(log: &[Line], outages: &Outages) -> String {
    let mut users = BTreeMap::<_, Vec<&Line>>::new();
    log.iter().for_each(|line| users.entry((&*line.rule, line.user)).or_default().push(line));
    let (mut exact, mut in_outage, mut worst, mut full) = (0, 0, 0.0_f64, 0);
    for ((rule, user), lines) in users {
        let (admitted, refused): (Vec<&Line>, Vec<&Line>) =
            lines.iter().partition(|it| it.is_admitted);
        if rule == "slots" {
            for line in &admitted {
                let now = line.answered;
                let held =
                    admitted.iter().filter(|it| (it.answered..it.ended).contains(&now)).count()
                        as u64;
                assert!(
                    held <= most(SLOTS, overlaps(&outages.long, now, now) > 0),
                    "{held} held at {line:?}"
                );
                full += u32::from(held == SLOTS);
            }
            continue;
        }
        let (limit, count) = (if rule == "quota" { QUOTA } else { BUSY }, admitted.len() as u64);
        let (from, to) = lines
            .iter()
            .fold((u64::MAX, 0), |(from, to), it| (from.min(it.asked), to.max(it.answered)));
        let is_in_outage = overlaps(&outages.long, from, to) > 0;
        assert!(
            count <= most(limit, is_in_outage),
            "{rule} admitted {count} of {user} from {from} to {to}"
        );
        if is_in_outage {
            (in_outage, worst) = (in_outage + 1, worst.max(count as f64 / limit as f64));
        } else if let Some(first) =
            refused.iter().min_by_key(|it| it.answered).filter(|_| rule == "quota")
        {
            // Each replica has one call under way for a user, which may be counted without its answer.
            // That may be the first of the second for which the user is busy.
            let began = lines.iter().map(|it| it.asked - 1_000_000).max().unwrap_or(from).min(from);
            let lost = REPLICAS * overlaps(&outages.lost_calls, began, to);
            let before = admitted.iter().filter(|it| it.asked <= first.answered).count() as u64;
            assert!(before + lost >= limit, "refused after {before}: {first:?} in {lines:?}");
            exact += 1;
        }
    }
    assert!(
        exact >= 10 && in_outage > 0 && full > 0,
        "too little was tested: {exact}, {in_outage}, {full}"
    );
    format!(
        "{} requests; {exact} quotas were exact; {in_outage} met an outage, and got at most {worst:.2} of their limits",
        log.len()
    )
}
