//! System rules, each of which is up to five rules for all resources.

use std::time::Duration;

use super::Kind;
use super::entry::Entry;
use crate::config::Result;
use crate::config::fields::Field;
use crate::rule::{Limit, Rule, System};

pub(super) fn convert(entry: &mut Entry<'_>) -> Result<()> {
    entry.ignore_origin()?;
    if entry.text("resource")?.is_some() {
        entry.warn("resource", "has no effect: a system rule applies to all resources");
    }
    for &name in &Kind::System.fields()[..6] {
        let threshold = entry.fields.read(name, Field::number)?;
        let Some(threshold) = threshold.filter(|it| *it >= 0.0) else { continue };
        let rule: Rule = match name {
            "qps" => Limit::per_second(entry.amount(name, threshold).into())
                .window(entry.import.window)
                .into(),
            "maxThread" => Limit::in_flight(entry.amount(name, threshold)).into(),
            "avgRt" => System::mean_rt(Duration::from_millis(threshold as u64)).into(),
            "highestCpuUsage" if threshold > 1.0 => {
                return Err(entry.error(name, "must be from 0 to 1, such as 0.8 for 80%"));
            }
            "highestCpuUsage" => {
                let problem = "is compared with the container's CPU use alone; Java also watches \
                               the host's, and takes the higher";
                entry.warn(name, problem);
                System::cpu(threshold).into()
            }
            _ => System::load(threshold).into(),
        };
        entry.add("*", rule)?;
    }
    if entry.rules.is_empty() {
        entry.warn("qps", "and all the other thresholds are unset, so the rule does nothing");
    }
    Ok(())
}
