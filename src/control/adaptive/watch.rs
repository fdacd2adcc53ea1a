//! While the service copes: learning what is usual, and noticing a backlog.
//!
//! Time passes in beats, each half as long again as the usual response time. A service that copes
//! answers more in a beat than it held at the start, however many that was.

use std::mem;

use super::sample::{Ended, Means, Sample, rough_log2};
use crate::clock::{Nanos, SECOND};

/// A shorter hiccup is no reason to refuse anyone.
const SHORTEST_BEAT: Nanos = SECOND / 40;
/// A queue this long, times the burstiness, can come about by chance well below capacity.
pub(super) const CHANCE_QUEUE: f64 = 24.0;
/// How long a backlog may last while no answer is quick. It may be no more than some slow calls.
const PATIENCE: Nanos = 2 * SECOND;
/// The history holds at least this many calls, and this many beats.
const MEMORY: (f64, f64) = (500.0, 8.0);
/// Slow calls end last, so the first means are too low. They may rise for this long, and for this
/// many beats.
const YOUTH: (Nanos, u32) = (3 * SECOND, 16);
/// From so many answers a second, a sample of the calls says as much as all of them.
const BUSY: f64 = 20_000.0;
/// The first calls of all had next to nothing ahead of them, even in a start under overload.
pub(super) const PIONEERS: u32 = 8;

#[derive(Default)]
pub(super) struct Watch {
    /// The lowest means of the history since there was last room for no queue to speak of. If they
    /// simply followed it, a backlog that grows slowly would become the norm.
    usual: Option<Means>,
    history: Sample,
    beat: Sample,
    /// The beat's answers that were not timed.
    untimed: f64,
    beat_began: Nanos,
    beat_ends: Nanos,
    was_busy: bool,
    /// What was in flight when the beat began.
    held: u32,
    behind_since: Option<Nanos>,
    pioneers: Pioneers,
    youth: Option<Youth>,
    /// A moving share of the answers that took over twice what is usual for their resource.
    late_share: f64,
    /// When the last of the others came.
    quick_at: Nanos,
    /// The first few resources that were called.
    known: [Known; 8],
}

#[derive(Clone, Copy, Default)]
struct Known {
    /// Zero marks a free place.
    resource: usize,
    /// A moving mean of log₂(rt), of calls with no queue to speak of ahead of them.
    log_rt: f64,
}

#[derive(Default)]
struct Pioneers {
    back: u32,
    slowest: Nanos,
}

struct Youth {
    ends: Nanos,
    beats_left: u32,
}

impl Watch {
    #[inline]
    pub(super) fn record(&mut self, now: Nanos, call: Ended) {
        self.beat.add(call);
        if !call.served {
            return;
        }
        let (log_rt, mut usual) =
            (rough_log2(call.rt.max(1) as f64), self.usual.map_or(f64::MAX, |it| it.log_rt));
        if let Some(known) = self.known.iter_mut().find(|it| it.resource == call.resource) {
            if f64::from(call.crowd) <= CHANCE_QUEUE {
                known.log_rt +=
                    (log_rt - known.log_rt) * if known.log_rt == 0.0 { 1.0 } else { 1.0 / 64.0 };
            }
            usual = usual.max(known.log_rt);
        }
        let is_late = log_rt > usual + 1.0;
        self.late_share += (f64::from(u8::from(is_late)) - self.late_share) / 16.0;
        self.quick_at = if is_late { self.quick_at } else { now };
    }

    /// Starts afresh at the first call to a resource, and says so. What is usual for the health
    /// checks that came before says nothing about the traffic that follows.
    #[inline]
    pub(super) fn meets_new(&mut self, resource: usize, in_flight: u32) -> bool {
        let place =
            self.known.iter_mut().find(|known| known.resource == resource || known.resource == 0);
        let is_new = place.is_some_and(|place| mem::replace(&mut place.resource, resource) == 0);
        // With more in flight, a backlog might be learnt as the norm.
        let restarts = is_new && f64::from(in_flight) <= CHANCE_QUEUE;
        if restarts {
            *self = Self { known: self.known, ..Self::default() };
        }
        restarts
    }

    pub(super) fn add_untimed(&mut self, answers: u32) {
        self.untimed += f64::from(answers);
    }

    /// Whether it can do without timing every call.
    #[inline]
    pub(super) fn can_sample(&self) -> bool {
        self.was_busy && self.behind_since.is_none() && self.usual.is_some()
    }

    pub(super) fn pioneer_is_back(&mut self, rt: Nanos) {
        self.pioneers.back += 1;
        self.pioneers.slowest = self.pioneers.slowest.max(rt);
    }

    pub(super) fn usual(&self) -> Option<Means> {
        self.usual
    }

    pub(super) fn is_young(&self) -> bool {
        self.youth.is_some()
    }

    pub(super) fn recent(&self) -> Option<Means> {
        self.history.plus(self.beat, 1.0).means()
    }

    /// Starts again after a search, from what it found and the last calls that it measured.
    pub(super) fn resume(&mut self, unloaded: Means, latest: Sample) {
        if let Some(means) = latest.means() {
            self.usual = Some(Means { crowd: means.crowd, ..unloaded });
            self.history = Sample::default().plus(latest, MEMORY.0 / latest.served);
        }
        (self.beat, self.held, self.behind_since, self.youth) = Default::default();
        (self.untimed, self.was_busy) = Default::default();
    }

    #[inline]
    pub(super) fn finds_backlog(&mut self, now: Nanos, in_flight: u32) -> bool {
        now >= self.beat_ends && self.end_beat(now, in_flight)
    }

    #[cold]
    fn end_beat(&mut self, now: Nanos, in_flight: u32) -> bool {
        let (beat, held) = (mem::take(&mut self.beat), mem::replace(&mut self.held, in_flight));
        let answers = beat.served + mem::take(&mut self.untimed);
        let length = now.saturating_sub(mem::replace(&mut self.beat_began, now));
        self.was_busy = answers * SECOND as f64 > BUSY * length.max(SHORTEST_BEAT) as f64;
        let backlog = self.judge(now, beat, answers, held.into(), in_flight.into());

        let room = MEMORY.0.max(MEMORY.1 * beat.calls);
        self.history = beat.plus(self.history, (room / self.history.calls).min(1.0));
        if !backlog && let Some(recent) = self.history.means() {
            self.learn(now, recent, in_flight);
        }
        self.beat_ends = now.saturating_add(self.beat_length());
        backlog
    }

    fn beat_length(&self) -> Nanos {
        self.usual.map_or(0, |usual| (1.5 * usual.rt) as Nanos).max(SHORTEST_BEAT)
    }

    fn judge(&mut self, now: Nanos, beat: Sample, answers: f64, held: f64, in_flight: f64) -> bool {
        let Some(usual) = self.usual else { return false };
        if answers + CHANCE_QUEUE * usual.burstiness() >= held / 2.0 {
            self.behind_since = None;
            return false;
        }
        // A queue delays all. While most answers are quick, the backlog is only of calls that are slow.
        let behind_for =
            now.saturating_sub(self.quick_at.max(*self.behind_since.get_or_insert(now)));
        let slowest = self.known.iter().map(|it| it.log_rt).fold(0.0, f64::max).exp2() as Nanos;
        let all_wait = beat.means().is_some_and(|means| means.log_rt > usual.log_rt + 1.0)
            && self.late_share > 2.0 / 3.0;
        let is_draining = in_flight < 0.9 * held;
        !is_draining && (all_wait || behind_for >= PATIENCE.max(2 * slowest))
    }

    fn learn(&mut self, now: Nanos, recent: Means, in_flight: u32) {
        if self.usual.is_none() {
            // Until the pioneers are back, only the quickest calls have had time to end.
            if self.pioneers.back < PIONEERS && self.history.calls < 2.0 * MEMORY.0 {
                return;
            }
            self.youth = Some(Youth { ends: now + YOUTH.0, beats_left: YOUTH.1 });
        }
        if let Some(youth) = &mut self.youth {
            youth.beats_left = youth.beats_left.saturating_sub(1);
            let slowest = self.pioneers.slowest.max(1) as f64;
            let log_rt = rough_log2(slowest);
            if self.pioneers.back >= PIONEERS && recent.log_rt > log_rt + 1.0 {
                // There has been a queue from the start.
                self.usual = Some(Means { rt: slowest, log_rt, ..recent });
                self.youth = None;
                return;
            }
            if youth.beats_left == 0 && now >= youth.ends {
                self.youth = None;
            }
        }
        let may_rise = self.youth.is_some() || f64::from(in_flight) <= CHANCE_QUEUE;
        if may_rise || self.usual.is_none_or(|usual| recent.rt < usual.rt) {
            self.usual = Some(recent);
        }
    }
}
