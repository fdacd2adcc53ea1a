use std::time::Duration;

use super::scope::{Scope, common_settings, key_settings};
use super::sharing::sharing_settings;
use super::{Key, LimitSpec, Window};
use crate::window::Unit;

/// A limit on the requests in a period, or on those in flight at once.
///
/// A rate of `N` per `T` is exact: no span shorter than `T` ever holds more than `N` admissions,
/// on any number of threads.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel::{Key, Limit, Rules};
///
/// let rules = Rules::builder()
///     .rule("*", Limit::per_second(1000))
///     .rule("POST /login", Limit::per_minute(5).by(Key::ClientIp).only_failures())
///     .rule("/api/*", Limit::per_second(10).by(Key::header("x-api-key")).tier(100, ["gold"]))
///     .rule("/report", Limit::in_flight(4))
///     .rule("/sms", Limit::per_second(20).pace(Duration::from_millis(500)))
///     .build()?;
/// # Ok::<(), tower_sentinel::RuleError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Limit {
    pub(super) scope: Scope,
    pub(super) spec: LimitSpec,
}

impl Limit {
    /// At most `amount` in any `period`, which may be from a millisecond to 366 days.
    ///
    /// A request spends its cost, which is 1 unless the caller sets another. A limit of 0 refuses
    /// everything, and the highest is 2⁵³.
    pub fn rate(amount: u64, period: Duration) -> Self {
        Self {
            scope: Scope::default(),
            spec: LimitSpec { amount, period: Some(period), ..LimitSpec::default() },
        }
    }

    /// At most `amount` in any second.
    pub fn per_second(amount: u64) -> Self {
        Self::rate(amount, Duration::from_secs(1))
    }

    /// At most `amount` in any minute.
    pub fn per_minute(amount: u64) -> Self {
        Self::rate(amount, Duration::from_secs(60))
    }

    /// At most `amount` in any hour.
    pub fn per_hour(amount: u64) -> Self {
        Self::rate(amount, Duration::from_secs(3_600))
    }

    /// At most `amount` in any 24 hours.
    pub fn per_day(amount: u64) -> Self {
        Self::rate(amount, Duration::from_secs(86_400))
    }

    /// At most `amount` in each day of the [calendar](Window::Calendar).
    pub fn per_calendar_day(amount: u64) -> Self {
        Self::rate(amount, Unit::Day.period()).window(Window::Calendar)
    }

    /// At most `amount` in each week of the [calendar](Window::Calendar), from Monday.
    pub fn per_calendar_week(amount: u64) -> Self {
        Self::rate(amount, Unit::Week.period()).window(Window::Calendar)
    }

    /// At most `amount` in each month of the [calendar](Window::Calendar).
    pub fn per_calendar_month(amount: u64) -> Self {
        Self::rate(amount, Unit::Month.period()).window(Window::Calendar)
    }

    /// At most `amount` requests at once, whatever their cost.
    ///
    /// An HTTP request holds its slot until the response body ends or is dropped.
    pub fn in_flight(amount: u32) -> Self {
        Self {
            scope: Scope::default(),
            spec: LimitSpec { amount: amount.into(), ..LimitSpec::default() },
        }
    }

    /// Gives each of these values of the [`by`](Self::by) key a limit of `amount` instead.
    ///
    /// For [`Key::ClientIp`], values are addresses or ranges, and the
    /// narrowest range wins. The number of values does not change what a request costs.
    pub fn tier(
        mut self,
        amount: u64,
        values: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.spec.tiers.extend(values.into_iter().map(|value| (value.into(), amount)));
        self
    }

    /// Has the [tiers](Self::tier) list the values of `key`, such as a plan. [`by`](Self::by) still
    /// picks the allowance, so one count runs through changes of plan.
    pub fn tier_by(mut self, key: Key) -> Self {
        self.spec.tier_by = Some(key);
        self
    }

    /// Takes the limit from a [named number](crate::LayerBuilder::number), where the request has that.
    /// It goes before any tier. One count runs through changes of the number.
    pub fn amount(mut self, number: impl Into<String>) -> Self {
        self.spec.named_amount = Some(number.into());
        self
    }

    /// Chooses how a rate forgets old traffic.
    pub fn window(mut self, window: Window) -> Self {
        self.spec.window.kind = window;
        self
    }

    /// Puts a [calendar](Window::Calendar) in a time zone, such as `Asia/Tokyo`. Any but `UTC` needs
    /// the `time-zones` feature.
    pub fn zone(mut self, name: impl Into<String>) -> Self {
        self.spec.window.zone = Some(name.into());
        self
    }

    /// Takes each request's cost from a [named number](crate::LayerBuilder::number), where it has that.
    ///
    /// The number is an estimate, which the handler can [settle](crate::Admission::settle) later.
    pub fn cost(mut self, number: impl Into<String>) -> Self {
        self.spec.cost = Some(number.into());
        self
    }

    /// Refuses a key for all of `time` once it has gone over the limit. Requests during that time
    /// don't make it longer.
    pub fn lock_out(mut self, time: Duration) -> Self {
        self.spec.lock_out = Some(time);
        self
    }

    /// Counts only the requests that fail, as for logins.
    ///
    /// Every request takes its permit on arrival, so parallel guesses gain nothing, and gets it
    /// back if its [`Outcome`](crate::Outcome) is `Success` or `Ignored`. The limit then bounds
    /// the failed, cancelled and unfinished requests, and so also how many good ones run at once.
    pub fn only_failures(mut self) -> Self {
        self.spec.only_failures = true;
        self
    }

    /// Spaces requests evenly, and lets each wait up to `max_wait` for its turn.
    ///
    /// A request whose turn is further off is refused at once. Waiting needs a Tokio runtime.
    pub fn pace(mut self, max_wait: Duration) -> Self {
        self.spec.pace = Some(max_wait);
        self
    }

    /// Makes the rate a token bucket that holds `size` permits and refills evenly.
    ///
    /// A span `t` then admits at most `size + t × rate`. With [`pace`](Self::pace), a request
    /// that finds the bucket empty waits. A tier's bucket is larger or smaller in proportion.
    pub fn burst(mut self, size: u64) -> Self {
        self.spec.burst = Some(size);
        self
    }

    /// Starts at a third of the rate, and rises to all of it over about `time` of steady traffic.
    /// The limit cools down again while traffic is light.
    pub fn warm_up(mut self, time: Duration) -> Self {
        self.spec.warm_up = Some(time);
        self
    }

    /// Counts the traffic of `other`, a resource pattern, instead of the rule's own.
    ///
    /// The rule's resource is refused while `other` is at the limit, which gives `other`
    /// priority. This rule never refuses `other` itself.
    pub fn relate(mut self, other: impl Into<String>) -> Self {
        self.spec.relate = Some(other.into());
        self
    }

    /// Makes this one limit for all the processes that use the same Redis and namespace.
    ///
    /// This needs the `redis` feature, and a store on the builder.
    pub fn cluster(mut self) -> Self {
        self.spec.cluster = true;
        self
    }
}

common_settings!(Limit);
key_settings!(Limit);
sharing_settings!(Limit);
