//! While the service is overloaded: finding its capacity, the calls that it can work on at once.
//!
//! If 30 calls in flight take three times as long as they would unloaded, the capacity is 10. But
//! a queue and a service that has become slower look alike, so the unloaded time comes only from
//! probes: trials under a limit too low for a queue.

use super::routes::Routes;
use super::sample::{Ended, Means, Sample};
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
/// A change in capacity by more than this factor calls for a probe at once.
const GREAT_CHANGE: f64 = 1.7;
/// The time between probes, over the time that one takes: after a lesser change, and after none.
const PROBE_SPACING: (u64, u64) = (8, 24);
/// The most room for queues that come by chance, times the burstiness, without and with an alarm.
const MAX_SLACK: (f64, f64) = (32.0, 2.0);
/// The overload is over after this long, and this many response times, without a refusal.
/// Each relapse doubles that.
const QUIET: (Nanos, f64) = (2 * SECOND, 20.0);

pub(super) struct Search {
    pub(super) limit: u32,
    pub(super) trial: Trial,
    /// The calls of the last trial.
    pub(super) latest: Sample,
    pub(super) unloaded: Means,
    routes: Routes,
    capacity: f64,
    slack: f64,
    probe: Option<Probe>,
    /// The capacity as of the last probe.
    probed: f64,
    probed_at: Nanos,
    probe_took: Nanos,
    refused_at: Nanos,
}

#[derive(Clone, Copy)]
struct Probe {
    level: u32,
    /// How many probes in a row before this one may have had a queue.
    descents: i32,
    /// Whether the capacity is a mere guess.
    is_blind: bool,
    /// Whether it holds back even the requests with favour, which were too many for the last try.
    is_strict: bool,
}

fn differ(a: f64, b: f64) -> bool {
    a > b * CHANGE || b > a * CHANGE
}

/// How far an estimate moves towards a new one: noise is averaged away, a change followed at once.
fn weight(old: f64, new: f64) -> f64 {
    if differ(old, new) { 1.0 } else { 0.4 }
}

fn blend(old: f64, new: f64) -> f64 {
    old + (new - old) * weight(old, new)
}

impl Search {
    pub(super) fn new(now: Nanos, usual: Means, recent: Means) -> Self {
        let mut search = Self {
            limit: 0,
            trial: Trial::new(now, &usual),
            latest: Sample::default(),
            unloaded: usual,
            routes: Routes::default(),
            capacity: recent.crowd * usual.rt / recent.rt,
            slack: usual.burstiness(),
            probe: None,
            probed: 0.0,
            probed_at: now,
            probe_took: 0,
            refused_at: now,
        };
        search.limit = search.target();
        search
    }

    pub(super) fn target(&self) -> u32 {
        let headroom = HEADROOM.0 + (HEADROOM.1 - HEADROOM.0) * self.unloaded.spread.min(1.0);
        ((headroom * self.capacity + self.slack).round() as u32).max(2)
    }

    pub(super) fn is_strict(&self) -> bool {
        self.probe.is_some_and(|probe| probe.is_strict)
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

    /// Takes the end of a call that joined the trial, which is `None` if it says nothing.
    #[inline]
    pub(super) fn record(&mut self, call: Option<Ended>) {
        self.trial.leave(call);
        if let Some(call) = call {
            self.routes.record(call);
        }
    }

    /// Whether the refusals have stopped, and the queue has gone too.
    #[inline]
    pub(super) fn is_over(&self, now: Nanos, in_flight: u32, relapses: u32) -> bool {
        f64::from(in_flight) <= self.capacity
            && now.saturating_sub(self.refused_at) >= self.span(QUIET).saturating_mul(1 << relapses)
    }

    /// Sets the next limit from a trial that ran under `limit`, and starts the next trial.
    #[cold]
    pub(super) fn conclude(&mut self, now: Nanos, sample: Sample, limit: u32, alarm: bool) {
        let (probe, mut is_climbing) = (self.probe.take(), false);
        if let Some(found) = sample.means() {
            let slowdown = found.rt / self.routes.expected(self.unloaded.rt);
            if let Some(probe) = probe
                && found.crowd > f64::from(limit.max(self.target() * 3 / 4))
            {
                // Requests with favour have kept a queue up.
                self.probe = Some(Probe { is_strict: true, ..probe });
            } else if let Some(probe) = probe {
                self.routes.learn(sample.time, weight(1.0, slowdown) as f32);
                self.after_probe(now, probe, found, slowdown, limit);
            } else {
                is_climbing = slowdown < NO_QUEUE;
                self.after_trial(now, found, slowdown, limit, alarm);
            }
        } else {
            // Nothing was served. Only calls that took long can be the fault of a queue.
            let took_long = sample.time > NO_QUEUE * self.unloaded.rt * sample.calls;
            self.limit = if took_long { limit.div_ceil(2) } else { self.target() };
        }

        self.latest = sample;
        self.trial = Trial::new(now, &self.unloaded);
        // A limit that is still on its way up costs goodput, and needs no exact figure.
        self.trial.is_hurried = is_climbing;
        self.routes.next_trial();
    }

    fn after_trial(&mut self, now: Nanos, found: Means, slowdown: f64, limit: u32, alarm: bool) {
        let has_queue = slowdown >= NO_QUEUE;
        // Without a queue, the service may well be able to do more than it did.
        let capacity = blend(self.capacity, found.crowd / slowdown);
        self.capacity = if has_queue { capacity } else { capacity.max(self.capacity) };

        // Far over capacity, a free place is taken at once. Near it, the service runs dry unless
        // it may queue up bursts; and below it, this lets the refusals die out.
        let (admitted, refused) = (f64::from(self.trial.admitted), f64::from(self.trial.refused));
        let wanted = (0.25 + self.unloaded.spread.min(4.0)) * admitted / refused;
        let most = if alarm { MAX_SLACK.1 } else { MAX_SLACK.0 };
        self.slack = wanted.min(most * self.unloaded.burstiness());

        let least = match (self.trial.refused > 0, has_queue) {
            // Traffic in bursts meets the limit even though the mean in flight is far below it.
            (true, false) => (f64::from(limit) * NO_QUEUE).ceil() as u32,
            (true, true) if self.needs_probe(now) => {
                return self.start_probe(PROBE_LEVEL * self.capacity, 0, false);
            }
            (true, true) => 0,
            (false, true) if alarm => 0,
            (false, _) => limit,
        };
        self.limit = self.target().max(least);
    }

    fn needs_probe(&self, now: Nanos) -> bool {
        // Probes cost goodput, and noise alone must not set off one after another.
        let change = (self.capacity / self.probed).max(self.probed / self.capacity);
        let spacing = match change {
            change if change > GREAT_CHANGE => 0,
            change if change > CHANGE => PROBE_SPACING.0,
            _ => PROBE_SPACING.1,
        };
        now.saturating_sub(self.probed_at) >= self.probe_took.saturating_mul(spacing)
    }

    /// Starts with a probe, and doubts the capacity as well as the response time.
    pub(super) fn probe_blindly(&mut self, level: f64) {
        self.start_probe(level, 0, true);
    }

    fn start_probe(&mut self, level: f64, descents: i32, is_blind: bool) {
        self.limit = (level.round() as u32).max(1);
        self.probe = Some(Probe { level: self.limit, descents, is_blind, is_strict: false });
    }

    fn after_probe(&mut self, now: Nanos, probe: Probe, found: Means, slowdown: f64, limit: u32) {
        let Means { rt, spread, .. } = self.unloaded;
        // A small sample tends to miss the rare slow calls, and a low spread makes samples smaller.
        let spread = found.spread.max(0.8 * spread + 0.2 * found.spread);
        self.unloaded = Means { rt: blend(rt, found.rt), spread, ..found };

        let busy = found.crowd / slowdown;
        if probe.is_blind && differ(1.0, slowdown) {
            self.capacity = busy;
        }
        // If the service was about as busy as before, there may have been a queue even now.
        let was_full = busy * CHANGE > self.capacity;
        self.capacity *= blend(1.0, slowdown);
        // The rule's minimum, or calls that hang, can keep the limit above the level.
        // So can requests with favour, and then a lower level changes nothing.
        let is_futile = probe.descents >= 2 && found.crowd > f64::from(limit + 1);
        if was_full && limit > 1 && limit <= probe.level && !is_futile {
            // The longer the way down has been, the longer the steps.
            let descents = (probe.descents + 1).min(3);
            return self.start_probe(found.crowd * PROBE_LEVEL.powi(descents), descents, false);
        }
        (self.probed_at, self.probe_took) = (now, self.trial.age(now));
        (self.probed, self.limit) = (self.capacity, self.target());
    }
}
