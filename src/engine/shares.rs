//! Who has had one allowance's slots or turns lately, and so who deserves the next.
//!
//! A request has a *rank*, in which lower is better: its priority, and within that how its tenant's
//! usage compares with the greatest. The *level* follows the rank of the requests that fill the limit.
//! One that is better by a whole step has full *favour*.

use crate::clock::{Nanos, SECOND};
use crate::store::Extension;

/// Usage is kept in two rows of counters that tenants share, so it takes no memory for each.
const COUNTERS: usize = 256;
const HALF_LIFE_IN_ADDITIONS: u32 = 1024;
/// Holding a slot for the mean time counts for as much as so many admissions.
const TIME_IN_ADMISSIONS: f32 = 4.0;
/// How far the level rises for an admission within the limit, and falls for one beyond it. Those
/// with favour can so take about 15 parts in 16 before they lose it.
const LEVEL_STEPS: (f32, f32) = (16.0 / 512.0, 1.0 / 512.0);
const REMEMBER_FOR: Nanos = 60 * SECOND;
/// A rank counts as present for this long after its last request.
const PRESENT_FOR: Nanos = SECOND;

#[derive(Default)]
pub(super) struct Shares {
    usage: Option<Box<Usage>>,
    level: f32,
    /// The best and the worst rank that have come lately, and when.
    best: Option<(f32, Nanos)>,
    worst: (f32, Nanos),

    admitted_at: Nanos,
}

struct Usage {
    counters: [[f32; COUNTERS]; 2],
    greatest: f32,
    additions: u32,
    /// For which a slot is held.
    mean_time: f32,
}

impl Extension for Shares {
    fn is_idle(&self, now: Nanos) -> bool {
        self.admitted_at + REMEMBER_FOR <= now
    }

    fn heap_size(&self) -> usize {
        self.usage.as_ref().map_or(0, |_| size_of::<Usage>())
    }
}

fn counters_of(tenant: u32) -> [usize; 2] {
    [tenant as usize % COUNTERS, (tenant >> 16) as usize % COUNTERS]
}

impl Usage {
    fn of(&self, tenant: u32) -> f32 {
        let [a, b] = counters_of(tenant);
        self.counters[0][a].min(self.counters[1][b])
    }

    fn add(&mut self, tenant: u32, cost: f32) {
        let usage = self.of(tenant) + cost;
        for (row, at) in self.counters.iter_mut().zip(counters_of(tenant)) {
            row[at] = row[at].max(usage);
        }
        (self.greatest, self.additions) = (self.greatest.max(usage), self.additions + 1);
        if self.additions == HALF_LIFE_IN_ADDITIONS {
            self.counters.as_flattened_mut().iter_mut().for_each(|it| *it /= 2.0);
            (self.greatest, self.additions) = (self.greatest / 2.0, 0);
        }
    }
}

impl Shares {
    pub(super) fn usage(&self, tenant: u32) -> f32 {
        self.usage.as_ref().map_or(0.0, |usage| usage.of(tenant))
    }

    pub(super) fn rank(&self, priority: u8, tenant: u32) -> f32 {
        let share =
            self.usage.as_ref().map_or(0.0, |usage| usage.of(tenant) / usage.greatest.max(1.0));
        2.0 * f32::from(priority) + share
    }

    pub(super) fn favour(&self, rank: f32) -> f32 {
        (self.level.min(self.worst.0) - rank).clamp(0.0, 1.0)
    }

    /// Notes a request, and says from 0 to 1 how far it is outranked by others that are coming.
    pub(super) fn outranked(&mut self, rank: f32, now: Nanos) -> f32 {
        if rank >= self.worst.0 || now >= self.worst.1 + PRESENT_FOR {
            self.worst = (rank, now);
        }
        let better = self.best.filter(|(best, at)| *best < rank && now < at + PRESENT_FOR);
        (rank - self.best.insert(better.unwrap_or((rank, now))).0).min(1.0)
    }

    /// `tenant` is given if the rule is fair.
    pub(super) fn admit(
        &mut self,
        rank: f32,
        tenant: Option<(u32, u64)>,
        is_beyond_limit: bool,
        now: Nanos,
    ) {
        // It rises towards the rank, from no further off than one priority.
        self.level = match is_beyond_limit {
            true => (self.level - LEVEL_STEPS.1).max(0.0),
            false => self.level.max(rank.min(self.level.max(rank - 2.0) + LEVEL_STEPS.0)),
        };
        if let Some((tenant, cost)) = tenant {
            let new = || {
                Usage {
                    counters: [[0.0; COUNTERS]; 2],
                    greatest: 0.0,
                    additions: 0,
                    mean_time: 0.0,
                }
                .into()
            };
            self.usage.get_or_insert_with(new).add(tenant, cost as f32);
        }
        self.admitted_at = now;
    }

    /// A tenant with few but slow calls can hold all the slots.
    pub(super) fn note_time_held(&mut self, tenant: u32, time: Nanos) {
        let Some(usage) = &mut self.usage else { return };
        usage.mean_time += (time as f32 - usage.mean_time) / 64.0;
        usage.add(tenant, TIME_IN_ADMISSIONS * time as f32 / usage.mean_time.max(1.0));
    }
}
