//! While the service is overloaded: finding how many calls it can work on at once.
//!
//! That number is its rate of answers times its response time without a queue. Every trial gives
//! the rate. But a queue and a service that has become slower look alike, so the response time
//! comes only from probes: trials under a limit too low for a queue.

use std::mem;

use super::sample::{Means, Sample};
use super::trial::Trial;
use crate::clock::{Nanos, SECOND};

/// The limit over the capacity, for constant and for noisy times. The queue that this allows keeps
/// the service busy even if the estimate is too low, which noise makes more likely.
const HEADROOM: (f64, f64) = (1.6, 2.2);
/// A probe's limit over the capacity.
const PROBE_LEVEL: f64 = 0.55;
/// Response times within this factor of the unloaded one show no queue.
const NO_QUEUE: f64 = 1.25;
/// Estimates that differ by more than this factor show a change, rather than noise.
const CHANGE: f64 = 1.35;
/// The time between routine probes, over the time that one takes.
const PROBE_SPACING: u64 = 24;
/// The most room for queues that come by chance, times the burstiness, without and with an alarm.
const MAX_ALLOWANCE: (f64, f64) = (32.0, 2.0);
/// The overload is over after this long, and this many response times, without a refusal.
const QUIET: (Nanos, f64) = (2 * SECOND, 20.0);

pub(super) struct Search {
    pub(super) limit: u32,
    pub(super) trial: Trial,
    /// The calls of the last trial.
    pub(super) latest: Sample,
    unloaded: Means,
    rate: f64,
    allowance: f64,
    is_probing: bool,
    is_blind: bool,
    /// How many probes in a row may have had a queue.
    descents: i32,
    /// The capacity as of the last probe.
    probed: f64,
    probe_due: Nanos,
    refused_at: Nanos,
}

fn differ(a: f64, b: f64) -> bool {
    a > b * CHANGE || b > a * CHANGE
}

/// Averages noise away, but follows a change at once.
fn blend(old: f64, new: f64) -> f64 {
    if differ(old, new) { new } else { old + (new - old) * 0.4 }
}

impl Search {
    pub(super) fn new(now: Nanos, usual: Means, rate: f64) -> Self {
        let mut search = Self {
            limit: 0,
            trial: Trial::new(now, &usual),
            latest: Sample::default(),
            unloaded: usual,
            rate,
            allowance: usual.burstiness(),
            is_probing: false,
            is_blind: false,
            descents: 0,
            probed: 0.0,
            probe_due: now,
            refused_at: now,
        };
        search.limit = search.target();
        search
    }

    fn capacity(&self) -> f64 {
        self.rate * self.unloaded.rt
    }

    fn target(&self) -> u32 {
        let headroom = HEADROOM.0 + (HEADROOM.1 - HEADROOM.0) * self.unloaded.spread.min(1.0);
        ((headroom * self.capacity() + self.allowance).round() as u32).max(2)
    }

    /// `floor`, or so many unloaded response times if that is longer.
    pub(super) fn span(&self, (floor, response_times): (Nanos, f64)) -> Nanos {
        floor.max((response_times * self.unloaded.rt) as Nanos)
    }

    #[inline]
    pub(super) fn note_refusal(&mut self, now: Nanos) {
        self.refused_at = now;
        self.trial.note_refusal();
    }

    #[inline]
    pub(super) fn is_over(&self, now: Nanos) -> bool {
        now.saturating_sub(self.refused_at) >= self.span(QUIET)
    }

    /// Sets the next limit from a trial that ran under `limit`, and starts the next trial.
    #[cold]
    pub(super) fn conclude(&mut self, now: Nanos, sample: Sample, limit: u32, alarm: bool) {
        match sample.means() {
            Some(found) if self.is_probing => self.after_probe(now, found, limit),
            Some(found) => self.after_trial(now, found, limit, alarm),
            // Nothing was served. Only calls that took long can be the fault of a queue.
            None if sample.time > NO_QUEUE * self.unloaded.rt * sample.calls => {
                self.limit = limit.div_ceil(2);
            }
            None => (self.limit, self.is_probing) = (self.target(), false),
        }
        self.latest = sample;
        self.trial = Trial::new(now, &self.unloaded);
    }

    fn after_trial(&mut self, now: Nanos, found: Means, limit: u32, alarm: bool) {
        let slowdown = found.rt / self.unloaded.rt;
        // Without a queue, the service may well be able to do more.
        let rate = blend(self.rate, found.rate());
        self.rate = if slowdown < NO_QUEUE { rate.max(self.rate) } else { rate };
        // Far over capacity, a free place is taken at once. Near it, the service runs dry unless
        // it may queue up bursts; and below it, this lets the refusals die out.
        let (admitted, refused) = (f64::from(self.trial.admitted), f64::from(self.trial.refused));
        let most = if alarm { MAX_ALLOWANCE.1 } else { MAX_ALLOWANCE.0 };
        let wanted = (0.25 + self.unloaded.spread.min(4.0)) * admitted / refused;
        self.allowance = wanted.min(most * self.unloaded.burstiness());

        self.limit = self.target();
        if self.trial.refused == 0 {
            self.limit = if alarm { self.limit } else { self.limit.max(limit) };
        } else if slowdown < NO_QUEUE {
            // Traffic in bursts meets the limit even though the mean in flight is far below it.
            self.limit = self.limit.max((f64::from(limit) * NO_QUEUE).ceil() as u32);
        } else if now >= self.probe_due || differ(self.capacity(), self.probed) {
            self.probe(PROBE_LEVEL * self.capacity());
        }
    }

    /// Starts with a probe, and doubts the rate as well as the response time.
    pub(super) fn probe_blindly(&mut self, level: f64) {
        self.is_blind = true;
        self.probe(level);
    }

    fn probe(&mut self, level: f64) {
        self.is_probing = true;
        self.limit = (level.round() as u32).max(1);
    }

    fn after_probe(&mut self, now: Nanos, found: Means, limit: u32) {
        let before = self.unloaded;
        self.unloaded.rt = blend(before.rt, found.rt);
        // A small sample tends to miss the rare slow calls, and a low spread makes samples smaller.
        self.unloaded.spread = found.spread.max(0.8 * before.spread + 0.2 * found.spread);
        if mem::take(&mut self.is_blind) && differ(before.rt, found.rt) {
            self.rate = found.rate();
        }
        // If the rate held up, the service was still busy, and there may have been a queue.
        if found.rate() * CHANGE > self.rate && limit > 1 {
            // The longer the way down has been, the longer the steps.
            self.descents += 1;
            return self.probe(found.crowd * PROBE_LEVEL.powi(self.descents.min(3)));
        }
        self.descents = 0;
        let took = self.trial.age(now);
        self.probe_due = now.saturating_add(took.saturating_mul(PROBE_SPACING));
        (self.is_probing, self.probed, self.limit) = (false, self.capacity(), self.target());
    }
}
