//! The limit in flight that keeps an overloaded executor's queue short.
//!
//! The calls' lag says how much of their time is spent in the queue. So Little's law gives the limit
//! at which that is short, and nothing has to be probed for.

use crate::clock::{Nanos, SECOND};

/// The mean lag to aim for is a sixth of the response time, and from once to twice this.
pub(super) const SHORT_LAG: Nanos = SECOND / 250;
/// The limit goes after this long without a refusal; later if it had little slack until then.
const QUIET: Nanos = 2 * SECOND;
const QUIET_WITH_LITTLE_SLACK: Nanos = 20 * SECOND;
/// It also goes if all that has come for this long would have kept the service less busy than this.
const SURVEY_FOR: Nanos = SECOND;
const LOAD_WITH_ROOM: f64 = 0.8;
/// The least that a change of the limit is based on.
const SHORTEST_INTERVAL: Nanos = SECOND / 40;
const FEWEST_CALLS: u32 = 8;
/// A service that is idle for this share of the time could do more, and for the second no less.
const MUCH_IDLE: f64 = 0.08;
const SOME_IDLE: f64 = 0.004;
const MAX_SLACK: f64 = 32.0;

#[derive(Default)]
pub(super) struct ExecutorLimit {
    /// What the service needs in flight.
    needed: f64,
    /// Room on top of that for the queues that come by chance, close to capacity.
    slack: f64,
    /// Moving sums over the last few intervals.
    admitted: f64,
    refused: f64,
    idle: f64,
    time: f64,
    refused_at: Nanos,
    interval: Interval,
    /// The same as an interval, for a second or more.
    survey: Interval,
}

/// What has happened under the present limit.
#[derive(Default)]
struct Interval {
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

impl Interval {
    fn from(began: Nanos) -> Self {
        Self { began, ..Self::default() }
    }
}

impl ExecutorLimit {
    pub(super) fn new(now: Nanos, needed: f64) -> Self {
        let [interval, survey] = [(); 2].map(|()| Interval::from(now));
        Self { needed, refused_at: now, interval, survey, ..Self::default() }
    }

    #[inline]
    pub(super) fn get(&self) -> u32 {
        ((self.needed + self.slack) as u32).max(1)
    }

    pub(super) fn raise_above(&mut self, in_flight: u32) {
        self.needed = self.needed.max(1.25 * f64::from(in_flight) + 1.0);
    }

    /// Says whether the limit is still needed.
    pub(super) fn admit(&mut self, now: Nanos) -> bool {
        self.interval.admitted = self.interval.admitted.saturating_add(1);
        self.survey.admitted = self.survey.admitted.saturating_add(1);
        if now >= self.survey.began + SURVEY_FOR {
            let Interval { began, admitted, refused, idle, .. } =
                std::mem::replace(&mut self.survey, Interval::from(now));
            let busy = 1.0 - idle as f64 / (now - began) as f64;
            if busy * (1.0 + f64::from(refused) / f64::from(admitted)) < LOAD_WITH_ROOM {
                return false;
            }
        }
        now < self.refused_at + if self.slack < MAX_SLACK { QUIET_WITH_LITTLE_SLACK } else { QUIET }
    }

    pub(super) fn note_refusal(&mut self, now: Nanos, has_overlap: bool) {
        self.refused_at = now;
        self.interval.refused = self.interval.refused.saturating_add(1);
        self.survey.refused = self.survey.refused.saturating_add(1);
        self.interval.has_overlap |= has_overlap;
    }

    pub(super) fn note_idle(&mut self, time: Nanos) {
        self.interval.idle += time;
        self.survey.idle += time;
    }

    pub(super) fn note_lag(&mut self, lag: Nanos) {
        self.interval.lag = self.interval.lag.saturating_add(lag);
    }

    /// `rt` is the mean response time without any lag.
    pub(super) fn note_resumed(&mut self, now: Nanos, rt: f64) {
        self.interval.resumed += 1;
        if self.interval.resumed >= FEWEST_CALLS.max(self.get())
            && now >= self.interval.began + SHORTEST_INTERVAL.max(2 * rt as Nanos)
        {
            self.adjust((now - self.interval.began) as f64, rt);
            self.interval = Interval::from(now);
        }
    }

    fn adjust(&mut self, time: f64, rt: f64) {
        let Interval { admitted, refused, resumed, lag, idle, has_overlap, .. } = self.interval;
        let (lag, idle) = (lag as f64 / f64::from(resumed), idle as f64);
        let target = (rt / 6.0).clamp(SHORT_LAG as f64, 2.0 * SHORT_LAG as f64);
        let ideal = f64::from(self.get()) * (rt + target) / (rt + lag).max(1.0);
        (self.idle, self.time) = (0.8 * self.idle + idle, 0.8 * self.time + time);
        let idle_lately = self.idle / self.time;
        let needed = match refused {
            // A limit that nobody has met says nothing of what is needed.
            0 => self.needed,
            // A queue that clears by itself, as between bursts, is no overload.
            _ if idle_lately > MUCH_IDLE && idle > 0.0 => (1.0 + idle / time / 2.0) * self.needed,
            _ if idle_lately > SOME_IDLE && lag > target => self.needed,
            _ if lag < target / 2.0 && has_overlap => {
                ideal.clamp(1.25 * self.needed, 2.0 * self.needed)
            }
            _ => (self.needed + ideal.min(2.0 * self.needed)) / 2.0,
        };
        self.needed = needed.max(1.0);
        // Far over capacity, a free place is taken at once. Below it, this lets the refusals die out.
        self.admitted = 0.8 * self.admitted + f64::from(admitted);
        self.refused = 0.8 * self.refused + f64::from(refused);
        self.slack =
            (0.75 * self.admitted / self.refused).min(MAX_SLACK).min(2.0 * self.slack + 1.0);
    }
}
