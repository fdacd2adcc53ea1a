use std::collections::BTreeMap;
use std::time::Duration;

use super::Scope;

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
    scope: Scope,
    spec: LimitSpec,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LimitSpec {
    pub(crate) amount: u32,
    /// `None` for a limit in flight.
    pub(crate) period: Option<Duration>,
    pub(crate) tiers: BTreeMap<String, u32>,
    pub(crate) window: Window,
    pub(crate) only_failures: bool,
    pub(crate) pace: Option<Duration>,
    pub(crate) burst: Option<u32>,
    pub(crate) warm_up: Option<Duration>,
    pub(crate) relate: Option<String>,
    pub(crate) cluster: bool,
}

impl LimitSpec {
    /// Whether the limit spaces requests out, rather than counting them in a window.
    pub(crate) fn is_paced(&self) -> bool {
        self.pace.is_some() || self.burst.is_some()
    }
}

/// How a rule forgets old traffic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Window {
    /// A finely sliding window. For a rate it is exact: an admission counts for at least one
    /// period, and for at most a twenty-fifth of a period more.
    #[default]
    Sliding,
    /// Sentinel's window, in which a bucket expires one period after its start.
    ///
    /// Any `buckets` buckets in a row hold at most the limit, but a span of one period that
    /// straddles an edge can hold twice as much. With one bucket, this is a fixed window.
    Sentinel {
        /// How many buckets the period is cut into. Java Sentinel uses 2 for rates, and 1 for
        /// breakers.
        buckets: u32,
    },
}

impl Limit {
    /// At most `amount` in any `period`, which may be from a millisecond to 366 days.
    ///
    /// A request spends its cost, which is 1 unless the caller sets another. A limit of 0 refuses
    /// everything.
    pub fn rate(amount: u32, period: Duration) -> Self {
        let mut limit = Self::in_flight(amount);
        limit.spec.period = Some(period);
        limit
    }

    /// At most `amount` in any second.
    pub fn per_second(amount: u32) -> Self {
        Self::rate(amount, Duration::from_secs(1))
    }

    /// At most `amount` in any minute.
    pub fn per_minute(amount: u32) -> Self {
        Self::rate(amount, Duration::from_secs(60))
    }

    /// At most `amount` in any hour.
    pub fn per_hour(amount: u32) -> Self {
        Self::rate(amount, Duration::from_secs(3_600))
    }

    /// At most `amount` in any 24 hours.
    pub fn per_day(amount: u32) -> Self {
        Self::rate(amount, Duration::from_secs(86_400))
    }

    /// At most `amount` requests at once, whatever their cost.
    ///
    /// An HTTP request holds its slot until the response body ends or is dropped.
    pub fn in_flight(amount: u32) -> Self {
        Self { scope: Scope::default(), spec: LimitSpec { amount, ..LimitSpec::default() } }
    }

    /// Gives each of these values of the [`by`](Self::by) key a limit of `amount` instead.
    ///
    /// For [`Key::ClientIp`](crate::Key::ClientIp), values are addresses or ranges, and the
    /// narrowest range wins. The number of values does not change what a request costs.
    pub fn tier(
        mut self,
        amount: u32,
        values: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.spec.tiers.extend(values.into_iter().map(|value| (value.into(), amount)));
        self
    }

    /// Chooses how a rate forgets old traffic.
    pub fn window(mut self, window: Window) -> Self {
        self.spec.window = window;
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
    pub fn burst(mut self, size: u32) -> Self {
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

    /// Makes the rate one quota for all the processes that use the same Redis and namespace.
    ///
    /// This needs the `redis` feature, and a store on the builder.
    pub fn cluster(mut self) -> Self {
        self.spec.cluster = true;
        self
    }
}

common_settings!(Limit => Limit);
key_settings!(Limit);
