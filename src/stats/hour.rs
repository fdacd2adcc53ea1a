//! A resource's last hour, for the dashboard.

use std::collections::VecDeque;
use std::time::Duration;

use crate::clock::{Nanos, SECOND};
use crate::window::{Bucket, Counts};

const STEP: Nanos = 10 * SECOND;
/// An hour, and what a reader with longer steps needs to fill its first.
const STEPS: u32 = 366;

#[derive(Debug, Default)]
pub(super) struct Hour(VecDeque<Step>);

#[derive(Clone, Copy, Debug, Default)]
struct Step {
    number: u32,
    /// Passed, blocked, complete and exceptions.
    counts: [u32; 4],
    rt_seconds: f32,
}

impl Hour {
    /// `time` never goes back.
    pub(super) fn add(&mut self, time: Nanos, counts: Counts) {
        let number = (time / STEP) as u32;
        // A name that comes once needs one step. Any other gets all at once, so that requests don't allocate.
        self.0.reserve_exact(if self.0.is_empty() { 1 } else { STEPS as usize - self.0.len() });
        if self.0.back().is_none_or(|last| last.number != number) {
            while self.0.front().is_some_and(|first| first.number + STEPS <= number) {
                self.0.pop_front();
            }
            self.0.push_back(Step { number, ..Step::default() });
        }
        let Some(step) = self.0.back_mut() else { return };
        let Counts { pass, block, complete, exception, rt_sum, min_rt: _ } = counts;
        for (sum, count) in step.counts.iter_mut().zip([pass, block, complete, exception]) {
            *sum = sum.saturating_add(count.try_into().unwrap_or(u32::MAX));
        }
        step.rt_seconds += rt_sum.as_secs_f32();
    }

    pub(super) fn buckets(&self) -> impl Iterator<Item = Bucket> {
        self.0.iter().map(|step| {
            let [pass, block, complete, exception] = step.counts.map(u64::from);
            let rt_sum = Duration::from_secs_f32(step.rt_seconds);
            Bucket {
                start: Duration::from_nanos(Nanos::from(step.number) * STEP),
                counts: Counts { pass, block, complete, exception, rt_sum, min_rt: None },
            }
        })
    }
}
