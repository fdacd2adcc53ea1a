use std::fmt;
use std::net::IpAddr;

use super::{Arrival, Attributes, Blocked, Entry, Name, Sentinel};
use crate::rule::{DEFAULT_IPV6_PREFIX, Key, Methods, Value};

/// A call that is about to be entered, with its cost and its keys.
///
/// ```
/// use tower_sentinel::{Key, Limit, Sentinel};
///
/// let limit = Limit::per_minute(10).by(Key::named("tenant"));
/// let sentinel = Sentinel::builder(limit).key("tenant").build()?;
///
/// assert!(sentinel.call("export").key("tenant", "acme").cost(8).enter().is_ok());
/// assert!(sentinel.call("export").key("tenant", "acme").cost(8).enter().is_err());
/// assert!(sentinel.call("export").key("tenant", "zenith").cost(8).enter().is_ok());
/// # Ok::<(), tower_sentinel::RuleError>(())
/// ```
#[must_use = "nothing happens until the call is entered"]
pub struct Call<'a> {
    sentinel: &'a Sentinel,
    arrival: Arrival<'a>,
    keys: Keys<'a>,
}

type NamedKey<'a> = (&'a str, &'a [u8]);

#[derive(Default)]
struct Keys<'a> {
    /// Not a `SmallVec`, which would be copied at each step of building the call.
    first: [Option<NamedKey<'a>>; 3],
    more: Vec<NamedKey<'a>>,
    client_ip: Option<IpAddr>,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(sentinel: &'a Sentinel, resource: &'a str) -> Self {
        let arrival = Arrival {
            name: Name::Given(resource),
            method: Methods::OTHER,
            cost: 1,
            may_wait: false,
            wants_quota: false,
        };
        Self { sentinel, arrival, keys: Keys::default() }
    }

    /// Sets how much the call spends of each rate. The default is 1.
    #[inline]
    pub fn cost(mut self, cost: u32) -> Self {
        self.arrival.cost = cost;
        self
    }

    /// Gives the value of a [named key](Key::named), as text or bytes.
    #[inline]
    pub fn key(mut self, name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        let key = (name, value.as_ref());
        match &mut self.keys.first {
            [free @ None, ..] | [_, free @ None, _] | [.., free @ None] => *free = Some(key),
            _ => self.keys.more = [self.keys.more, vec![key]].concat(),
        }
        self
    }

    /// Gives the value of [`Key::ClientIp`].
    #[inline]
    pub fn client_ip(mut self, address: IpAddr) -> Self {
        self.keys.client_ip = Some(address);
        self
    }

    /// Makes [`Entry::quota`] and [`Blocked::quota`] available.
    pub fn with_quota(mut self) -> Self {
        self.arrival.wants_quota = true;
        self
    }

    /// Starts the call now or not at all.
    ///
    /// # Errors
    ///
    /// If a rule refuses the call, or would have it wait.
    #[inline(always)]
    pub fn enter(self) -> Result<Entry, Blocked> {
        self.sentinel.admit(&self.arrival, &self.keys)
    }

    /// Starts the call, after any wait that a [paced](crate::Limit::pace) rule asks for.
    ///
    /// Dropping the future while it waits gives back all that the call has taken.
    ///
    /// # Errors
    ///
    /// If a rule refuses the call.
    pub async fn enter_async(self) -> Result<Entry, Blocked> {
        let entry = self.sentinel.admit(&Arrival { may_wait: true, ..self.arrival }, &self.keys)?;
        if entry.must_wait() { entry.wait().await } else { Ok(entry) }
    }
}

impl Attributes for Keys<'_> {
    #[inline]
    fn values(&self, key: &Key, mut each: impl FnMut(Value<'_>)) {
        match (key, self.client_ip) {
            (Key::Named(wanted), _) => {
                let given = self
                    .first
                    .iter()
                    .flatten()
                    .chain(&self.more)
                    .filter(|(name, _)| name == wanted);
                given.for_each(|(_, value)| each(Value::Text(value)));
            }
            (Key::ClientIp, Some(address)) => {
                each(Value::Address { address, ipv6_prefix: DEFAULT_IPV6_PREFIX });
            }
            _ => {}
        }
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("resource", &self.arrival.name).finish_non_exhaustive()
    }
}
