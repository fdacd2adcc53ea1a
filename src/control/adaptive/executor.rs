//! Seeing a backlog in the executor and the sockets.
//!
//! A handler that needs only the CPU ends before the next request is read, so such a backlog is never
//! in flight. A call that yields first lets the executor read what is waiting, and its *lag* until it
//! is resumed is the queue's length in time. A few calls yield while all is well, and all of them once
//! one has lagged. A backlog that grows or stands then gets an [`ExecutorLimit`].

use std::mem;

use tokio::runtime::Handle;

use super::executor_limit::{ExecutorLimit, SHORT_LAG};
use crate::clock::{Nanos, SECOND};

const MILLISECOND: Nanos = SECOND / 1000;

/// While all is well, a call yields after the others have taken this long. Each counts for at least
/// the least time, so that the quickest handlers are sampled too.
const SAMPLE_AFTER: Nanos = 5 * MILLISECOND;
const LEAST_CALL_TIME: Nanos = 80_000;
const SAMPLE_AT_MOST_EVERY: Nanos = 10 * MILLISECOND;
/// All calls yield for this long after one has lagged.
const WARY_FOR: Nanos = 100 * MILLISECOND;
/// A limit goes if no call has lagged for this much longer.
const CALM_FOR: Nanos = 400 * MILLISECOND;
/// A call is late if it lags this long, behind more calls than chance would put there.
const LATE_LAG: Nanos = 25 * MILLISECOND;
const CHANCE_CALLS: u32 = 16;
/// A few heavy calls make long queues by chance. So a backlog must also be this many times the length
/// of the call that the executor is typically busy with, or stand for the second figure times it.
const CHANCE_STALLS: f64 = 16.0;
const STANDING_STALLS: f64 = 48.0;
const STALL_MEMORY: f64 = 0.3 * SECOND as f64;
/// A backlog may come back as large as it was, up to this length. A burst's does not.
const LONGEST_BACKLOG: Nanos = SECOND / 2;
/// Callers with a fixed number of connections can't make a backlog grow. It may stand for this long.
const LONGEST_STANDING: Nanos = SECOND;

#[derive(Default)]
pub(super) struct ExecutorBacklog {
    /// The calls that have yielded and are not back yet, and when that last changed.
    yielded: u32,
    changed_at: Nanos,
    /// Counts with wrapping.
    resumed: u32,
    unsampled: Nanos,
    next_sample: Nanos,
    wary_until: Nanos,
    /// How long the executor is busy with one call: a mean that is weighted by those times.
    stall: f64,

    evidence: Evidence,
    /// A moving mean, without the lag.
    rt: f64,
    pub(super) limit: Option<ExecutorLimit>,
}

/// What has been seen since the executor last had no backlog.
#[derive(Default)]
struct Evidence {
    most_yielded: u32,
    /// Once a call has been late: how many that have yielded would prove an overload.
    bound: Option<u32>,
    /// When that was, unless the executor has had a pause since.
    late_since: Option<Nanos>,
    /// That of the last late call, and whether calls have been late for long.
    lag: Nanos,
    is_standing: bool,
}

impl ExecutorBacklog {
    #[inline]
    pub(super) fn limit(&self) -> Option<u32> {
        self.limit.as_ref().map(ExecutorLimit::get)
    }

    /// Whether a backlog has outgrown what a burst or a stall would leave, and has no limit yet.
    #[inline]
    pub(super) fn needs_limit(&self) -> bool {
        let Evidence { bound, lag, is_standing, .. } = self.evidence;
        bound.is_some_and(|bound| self.yielded >= bound)
            && (is_standing || lag as f64 >= CHANCE_STALLS * self.stall)
            && self.limit.is_none()
    }

    /// `usual` is what the service has in flight when it copes, if that is known.
    #[cold]
    pub(super) fn start_limit(&mut self, now: Nanos, in_flight: u32, usual: f64) {
        let needed = f64::from(in_flight.saturating_sub(self.yielded)).max(1.5 * usual).max(2.0);
        self.limit = Some(ExecutorLimit::new(now, needed));
    }

    /// `silence` is the time since a call last started or ended.
    pub(super) fn note_refusal(&mut self, now: Nanos, in_flight: u32, silence: Nanos) {
        let Some(limit) = &mut self.limit else { return };
        limit.note_refusal(now, in_flight > self.yielded);
        // Calls that hang, or poll for long, take none of the executor's time.
        if self.yielded == 0 && silence > LATE_LAG + 2 * self.rt as Nanos {
            limit.raise_above(in_flight);
        }
        // With calls under way and none lagging, the limit holds back only calls that wait for something else.
        if in_flight > self.yielded && self.yielded == 0 && now > self.wary_until + CALM_FOR {
            (self.limit, self.evidence) = Default::default();
        }
    }

    /// Hears of a call that has ended, and of the part of its time for which it had yielded.
    #[inline]
    pub(super) fn record(&mut self, now: Nanos, rt: Nanos, lag: Nanos) {
        let rt = rt.saturating_sub(lag);
        if lag > SHORT_LAG {
            self.wary_until = now + WARY_FOR;
        }
        if let Some(limit) = &mut self.limit {
            limit.note_lag(lag);
        }
        // No resumption follows the last call of a backlog.
        if self.evidence.bound.is_some() && self.yielded == 0 {
            self.note_stall(now.saturating_sub(self.changed_at).min(rt));
        }
        self.unsampled = self.unsampled.saturating_add(rt.max(LEAST_CALL_TIME));
        self.rt += (rt as f64 - self.rt) / 8.0;
    }

    pub(super) fn add_untimed(&mut self, calls: u32) {
        self.unsampled = self.unsampled.saturating_add(Nanos::from(calls) * LEAST_CALL_TIME);
    }

    /// Whether all calls are to yield.
    #[inline]
    pub(super) fn is_wary(&self, now: Nanos) -> bool {
        self.limit.is_some() || self.evidence.bound.is_some() || now < self.wary_until
    }

    /// Says whether a call that is admitted now is to yield, if it can.
    #[inline]
    pub(super) fn admit(&mut self, now: Nanos, may_wait: bool, is_overloaded: bool) -> bool {
        if self.limit.as_mut().is_some_and(|limit| !limit.admit(now)) {
            (self.limit, self.evidence) = Default::default();
        }
        let is_wary = is_overloaded || self.is_wary(now);
        let is_sample =
            now >= self.next_sample && (self.unsampled >= SAMPLE_AFTER || self.yielded > 0);
        if is_sample && may_wait {
            (self.unsampled, self.next_sample) = (0, now + SAMPLE_AT_MOST_EVERY);
            // The last sample is still waiting.
            self.wary_until = if self.yielded > 0 { now + WARY_FOR } else { self.wary_until };
        }
        // Another executor might never poll its sockets for a task that yields.
        may_wait && (is_wary || is_sample) && Handle::try_current().is_ok()
    }

    /// Returns the mark to [resume](Self::resume) the call with.
    pub(super) fn begin_yield(&mut self, now: Nanos) -> u32 {
        self.set_yielded(now, self.yielded + 1);
        self.evidence.most_yielded = self.evidence.most_yielded.max(self.yielded);
        self.resumed
    }

    pub(super) fn cancel_yield(&mut self, now: Nanos) {
        self.set_yielded(now, self.yielded.saturating_sub(1));
    }

    pub(super) fn resume(&mut self, now: Nanos, mark: u32, lag: Nanos) {
        self.cancel_yield(now);
        let ahead = self.resumed.wrapping_sub(mark);
        self.resumed = self.resumed.wrapping_add(1);

        if lag > SHORT_LAG {
            self.wary_until = now + WARY_FOR;
        } else if self.yielded == 0 {
            self.evidence = Evidence::default();
        }
        if lag >= LATE_LAG && ahead >= CHANCE_CALLS {
            self.evidence.note_late_call(now, lag, self.stall);
        }
        if let Some(limit) = &mut self.limit {
            limit.note_resumed(now, self.rt);
        }
    }

    fn note_stall(&mut self, time: Nanos) {
        self.stall += (time as f64 - self.stall) * (time as f64 / STALL_MEMORY).min(1.0);
    }

    fn set_yielded(&mut self, now: Nanos, yielded: u32) {
        let time = now.saturating_sub(mem::replace(&mut self.changed_at, now));
        // Lag is added up as it passes, since the calls that are not back yet may be the slowest.
        // Those beyond the limit are left from a higher one, and say nothing of it.
        if let Some(limit) = &mut self.limit {
            limit.note_lag(time.saturating_mul(self.yielded.min(limit.get()).into()));
        }
        if self.yielded > 0 {
            self.note_stall(time);
        } else if time > (2 * self.rt as Nanos).clamp(SHORT_LAG, LATE_LAG) {
            self.evidence.late_since = None;
        }
        self.yielded = yielded;
    }
}

impl Evidence {
    fn note_late_call(&mut self, now: Nanos, lag: Nanos, stall: f64) {
        let is_standing = now
            >= *self.late_since.get_or_insert(now)
                + LONGEST_STANDING.max((STANDING_STALLS * stall) as Nanos);
        (self.lag, self.is_standing) = (lag, is_standing);
        let may_return = if is_standing { 0 } else { LONGEST_BACKLOG.min(lag) };
        let bound = (u64::from(self.most_yielded) * may_return / lag) as u32 + CHANCE_CALLS;
        self.bound = Some(self.bound.map_or(bound, |old| old.min(bound)));
    }
}
