//! Seeing a backlog in the executor and the sockets, and keeping it short.
//!
//! A handler that needs only the CPU ends before the next request is read, so such a backlog is never
//! in flight. A call that yields first lets the executor read what is waiting, and its *lag* until it
//! is resumed is the queue's length in time. A few calls yield while all is well, and all of them once
//! one has lagged. With the lag known, Little's law gives the limit, and nothing has to be probed for.

use tokio::runtime::Handle;

use crate::clock::{Nanos, SECOND};

const MILLISECOND: Nanos = SECOND / 1000;

/// The mean lag to aim for is a sixth of the response time, within these bounds.
const TARGET: (Nanos, Nanos) = (4 * MILLISECOND, 8 * MILLISECOND);
/// A call yields after so much of others' time, to which each adds at least the second figure.
const SAMPLE_AFTER: (Nanos, Nanos) = (5 * MILLISECOND, 80_000);
const SAMPLE_AT_MOST_EVERY: Nanos = 10 * MILLISECOND;
/// All calls yield for this long after one has lagged.
const WARY_FOR: Nanos = 100 * MILLISECOND;
/// A call is late if it lags this long, behind more calls than chance would put there.
const LATE: (Nanos, u32) = (25 * MILLISECOND, 16);
/// A backlog may come back as large as it was, up to this length. A burst's does not.
const LONGEST_BACKLOG: Nanos = SECOND / 2;
/// Callers with a fixed number of connections can't make a backlog grow. It may stand for this long.
const LONGEST_STANDING: Nanos = SECOND;
/// The overload is over after this long without a refusal, with and without the full allowance.
const QUIET: (Nanos, Nanos) = (2 * SECOND, 20 * SECOND);
/// The least that one step of the limit is based on, in time and in calls.
const STEP: (Nanos, u32) = (25 * MILLISECOND, 8);
/// A service that is idle for this share of the time could do more, and for the second no less.
const SPARE_TIME: (f64, f64) = (0.08, 0.004);
/// The most room for queues that come by chance, close to capacity.
const MAX_ALLOWANCE: f64 = 32.0;

#[derive(Default)]
pub(super) struct Executor {
    /// The calls that have yielded and are not back yet, and the most since there were none.
    yielded: u32,
    peak: u32,
    changed_at: Nanos,
    /// Counts with wrapping.
    resumed: u32,
    unsampled: Nanos,
    next_sample: Nanos,
    wary_until: Nanos,
    /// Once a call has been late: how many waiting calls would prove that the backlog is growing.
    bound: Option<u32>,
    /// When that was, if the executor has had no pause since.
    late_since: Option<Nanos>,
    /// A moving mean, without the lag.
    rt: f64,
    shedding: Option<Shedding>,
}

struct Shedding {
    /// What the service needs in flight, and the room on top of that.
    needed: f64,
    allowance: f64,
    /// Moving sums over the last few steps.
    admitted: f64,
    refused: f64,
    idle: f64,
    time: f64,
    refused_at: Nanos,
    step: Step,
}

/// What has happened under the present limit.
#[derive(Default)]
struct Step {
    began: Nanos,
    admitted: u32,
    refused: u32,
    resumed: u32,
    lag: Nanos,
    /// For how long nothing was in flight.
    idle: Nanos,
    /// Whether a call was refused while another was under way, which on a busy worker none is.
    has_overlap: bool,
}

impl Executor {
    #[inline]
    pub(super) fn limit(&self) -> Option<u32> {
        self.shedding.as_ref().map(|it| ((it.needed + it.allowance) as u32).max(1))
    }

    /// Whether a backlog has outgrown what a burst or a stall would leave.
    #[inline]
    pub(super) fn is_overloaded(&self) -> bool {
        self.shedding.is_none() && self.bound.is_some_and(|bound| self.yielded >= bound)
    }

    /// `usual` is what the service has in flight when it copes, if that is known.
    #[cold]
    pub(super) fn start_shedding(&mut self, now: Nanos, in_flight: u32, usual: f64) {
        let needed = f64::from(in_flight.saturating_sub(self.yielded)).max(1.5 * usual).max(2.0);
        let step = Step { began: now, ..Step::default() };
        self.shedding = Some(Shedding {
            needed,
            allowance: 0.0,
            admitted: 0.0,
            refused: 0.0,
            idle: 0.0,
            time: 0.0,
            refused_at: now,
            step,
        });
    }

    pub(super) fn note_idle(&mut self, time: Nanos) {
        if let Some(shedding) = &mut self.shedding {
            shedding.step.idle += time;
        }
    }

    pub(super) fn note_refusal(&mut self, now: Nanos, in_flight: u32) {
        if let Some(shedding) = &mut self.shedding {
            shedding.step.has_overlap |= in_flight > self.yielded;
            (shedding.refused_at, shedding.step.refused) =
                (now, shedding.step.refused.saturating_add(1));
        }
    }

    #[inline]
    pub(super) fn record(&mut self, now: Nanos, rt: Nanos, lag: Nanos) {
        let rt = rt.saturating_sub(lag);
        if lag > TARGET.0 {
            self.wary_until = now + WARY_FOR;
        }
        if let Some(shedding) = &mut self.shedding {
            shedding.step.lag += lag;
        }
        self.unsampled = self.unsampled.saturating_add(rt.max(SAMPLE_AFTER.1));
        self.rt += (rt as f64 - self.rt) / 8.0;
    }

    /// If a call that is admitted now is to yield, the mark to [resume](Self::resume) it with.
    #[inline]
    pub(super) fn admit(&mut self, now: Nanos, may_wait: bool, is_overloaded: bool) -> Option<u32> {
        if let Some(shedding) = &mut self.shedding {
            shedding.step.admitted = shedding.step.admitted.saturating_add(1);
            let quiet = if shedding.allowance < MAX_ALLOWANCE { QUIET.1 } else { QUIET.0 };
            if now >= shedding.refused_at + quiet {
                (self.shedding, self.bound, self.late_since, self.peak) = Default::default();
            }
        }
        let is_wary = is_overloaded
            || self.shedding.is_some()
            || self.bound.is_some()
            || now < self.wary_until;
        let is_due =
            now >= self.next_sample && (self.unsampled >= SAMPLE_AFTER.0 || self.yielded > 0);
        (may_wait && (is_wary || is_due)).then(|| self.begin_yield(now, is_due))?
    }

    #[inline(never)]
    fn begin_yield(&mut self, now: Nanos, is_sample: bool) -> Option<u32> {
        if is_sample {
            (self.unsampled, self.next_sample) = (0, now + SAMPLE_AT_MOST_EVERY);
            // The last sample is still waiting.
            self.wary_until = if self.yielded > 0 { now + WARY_FOR } else { self.wary_until };
        }
        // Another executor might never poll its sockets for a task that yields.
        Handle::try_current().ok()?;
        self.set_yielded(now, self.yielded + 1);
        self.peak = self.peak.max(self.yielded);
        Some(self.resumed)
    }

    /// Adds up lag as it passes, since the calls that are not back yet may be the slowest. Those beyond
    /// the limit are left from a higher one, and say nothing of it.
    fn set_yielded(&mut self, now: Nanos, yielded: u32) {
        let time = now.saturating_sub(std::mem::replace(&mut self.changed_at, now));
        if let (Some(limit), Some(shedding)) = (self.limit(), &mut self.shedding) {
            shedding.step.lag += time * Nanos::from(self.yielded.min(limit));
        }
        if self.yielded == 0 && time > (2 * self.rt as Nanos).clamp(TARGET.0, LATE.0) {
            self.late_since = None;
        }
        self.yielded = yielded;
    }

    /// Without a lag, the call was given up before it was resumed.
    pub(super) fn resume(&mut self, now: Nanos, mark: u32, lag: Option<Nanos>) {
        self.set_yielded(now, self.yielded.saturating_sub(1));
        let Some(lag) = lag else { return };
        let ahead = self.resumed.wrapping_sub(mark);
        self.resumed = self.resumed.wrapping_add(1);
        if lag > TARGET.0 {
            self.wary_until = now + WARY_FOR;
        } else if self.yielded == 0 {
            (self.bound, self.late_since, self.peak) = (None, None, 0);
        }
        if lag >= LATE.0 && ahead >= LATE.1 {
            let is_standing = now >= *self.late_since.get_or_insert(now) + LONGEST_STANDING;
            let may_return = if is_standing { 0 } else { LONGEST_BACKLOG.min(lag) };
            let bound = (u64::from(self.peak) * may_return / lag) as u32 + LATE.1;
            self.bound = Some(self.bound.map_or(bound, |old| old.min(bound)));
        }
        if let (Some(limit), Some(shedding)) = (self.limit(), &mut self.shedding) {
            shedding.observe(now, self.rt, limit);
        }
    }
}

impl Shedding {
    fn observe(&mut self, now: Nanos, rt: f64, limit: u32) {
        let step = &mut self.step;
        step.resumed += 1;
        if step.resumed < STEP.1.max(limit) || now < step.began + STEP.0.max(2 * rt as Nanos) {
            return;
        }
        let (lag, target) = (
            step.lag as f64 / f64::from(step.resumed),
            (rt / 6.0).clamp(TARGET.0 as f64, TARGET.1 as f64),
        );
        let time = (now - step.began) as f64;
        let spare = step.idle as f64 / time;
        (self.idle, self.time) = (0.8 * self.idle + step.idle as f64, 0.8 * self.time + time);
        let idle = self.idle / self.time;
        let scaled = f64::from(limit) * (rt + target) / (rt + lag).max(1.0);
        self.needed = match step.refused {
            // A limit that nobody has met says nothing of what is needed.
            0 => self.needed,
            // A queue that clears by itself, as between bursts, is no overload.
            _ if idle > SPARE_TIME.0 && step.idle > 0 => (1.0 + spare / 2.0) * self.needed,
            _ if idle > SPARE_TIME.1 && lag > target => self.needed,
            _ if lag < target / 2.0 && step.has_overlap => {
                scaled.clamp(1.25 * self.needed, 2.0 * self.needed)
            }
            _ => (self.needed + scaled.min(2.0 * self.needed)) / 2.0,
        }
        .max(1.0);
        // Far over capacity, a free place is taken at once. Below it, this lets the refusals die out.
        self.admitted = 0.8 * self.admitted + f64::from(step.admitted);
        self.refused = 0.8 * self.refused + f64::from(step.refused);
        self.allowance = (0.75 * self.admitted / self.refused)
            .min(MAX_ALLOWANCE)
            .min(2.0 * self.allowance + 1.0);

        *step = Step { began: now, ..Step::default() };
    }
}
