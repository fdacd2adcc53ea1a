use std::fmt;
use std::net::IpAddr;
use std::sync::atomic::Ordering::Relaxed;

use super::core::Engine;
use super::{Attributes, Blocked, Entry, Name};
use crate::control::Outcome;
use crate::rule::{Address, Key, Value};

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
    engine: &'a Engine,
    resource: &'a str,
    cost: u32,
    may_wait: bool,
    wants_quota: bool,
    /// Not a `SmallVec`, which would be copied at each step of building the call.
    first_inputs: [Option<Input<'a>>; 3],
    more_inputs: Vec<Input<'a>>,
    client_ip: Option<Address>,
}

type Input<'a> = (&'a str, Given<'a>);

#[derive(Clone, Copy)]
enum Given<'a> {
    Key(&'a [u8]),
    Number(u64),
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn new(engine: &'a Engine, resource: &'a str) -> Self {
        let (may_wait, wants_quota, first_inputs, more_inputs, client_ip) = Default::default();
        Self {
            engine,
            resource,
            cost: 1,
            may_wait,
            wants_quota,
            first_inputs,
            more_inputs,
            client_ip,
        }
    }

    /// Sets how much the call spends of each rate. The default is 1.
    #[inline]
    pub fn cost(mut self, cost: u32) -> Self {
        self.cost = cost;
        self
    }

    /// Gives the value of a [named key](Key::named), as text or bytes.
    #[inline]
    pub fn key(self, name: &'a str, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.with((name, Given::Key(value.as_ref())))
    }

    /// Gives a named number, which a rule may take as its [cost](crate::Limit::cost) or its
    /// [amount](crate::Limit::amount).
    #[inline]
    pub fn number(self, name: &'a str, number: u64) -> Self {
        self.with((name, Given::Number(number)))
    }

    #[inline(always)]
    fn inputs(&self) -> impl DoubleEndedIterator<Item = &Input<'a>> {
        self.first_inputs.iter().flatten().chain(&self.more_inputs)
    }

    #[inline(always)]
    fn with(mut self, input: Input<'a>) -> Self {
        match &mut self.first_inputs {
            [free @ None, ..] | [_, free @ None, _] | [.., free @ None] => *free = Some(input),
            _ => self.more_inputs = [self.more_inputs, vec![input]].concat(),
        }
        self
    }

    /// Gives the value of [`Key::ClientIp`].
    #[inline]
    pub fn client_ip(mut self, address: IpAddr) -> Self {
        self.client_ip = Some(address.into());
        self
    }

    /// Makes [`Entry::quota`] and [`Blocked::quota`] available.
    pub fn with_quota(mut self) -> Self {
        self.wants_quota = true;
        self
    }

    /// Starts the call now or not at all.
    ///
    /// # Errors
    ///
    /// If a rule refuses the call, or would have it wait.
    #[inline(always)]
    pub fn enter(self) -> Result<Entry, Blocked> {
        self.engine.admit(&self)
    }

    /// Starts the call as [`enter_async`](Self::enter_async) does, and blocks the thread for any wait.
    ///
    /// This is how a plain thread, or `spawn_blocking`, uses a [cluster](crate::Limit::cluster) rule. The
    /// runtime that the engine was built in does the waiting, so it must be a multi-thread one, or be
    /// driven by another thread. Without a store, it is [`enter`](Self::enter).
    ///
    /// # Errors
    ///
    /// If a rule refuses the call.
    ///
    /// # Panics
    ///
    /// If it is called in async code, and the engine has a store.
    #[cfg(feature = "redis")]
    pub fn enter_blocking(self) -> Result<Entry, Blocked> {
        match &self.engine.services.link {
            Some(link) => link.runtime.block_on(self.enter_async()),
            None => self.enter(),
        }
    }

    /// Starts the call, after any wait for a [paced](crate::Limit::pace) turn, in a queue or for Redis.
    ///
    /// Dropping the future while it waits gives back all that the call has taken.
    ///
    /// # Errors
    ///
    /// If a rule refuses the call.
    pub async fn enter_async(mut self) -> Result<Entry, Blocked> {
        self.may_wait = true;
        let entry = self.engine.admit(&self)?;
        // Boxed, so that the many calls that don't wait have a small future.
        if entry.must_wait() { Box::pin(entry.wait(self.wants_quota)).await } else { Ok(entry) }
    }

    /// Enters the call as [`enter_async`](Self::enter_async) does, runs `work`, and records how it
    /// went.
    ///
    /// `Ok` is a success. `Err` and a panic are exceptions, except that an error which is itself a
    /// [`Blocked`] is ignored. If the future is dropped, the call was cancelled and has no outcome.
    ///
    /// ```
    /// use tower_sentinel::{Breaker, Sentinel};
    ///
    /// # async fn charge() -> std::io::Result<u32> { Ok(7) }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let sentinel = Sentinel::new(Breaker::error_ratio(0.5))?;
    /// // The first `?` is for a refusal, and the second for the work's own error.
    /// let receipt = sentinel.call("payments").run(charge()).await??;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If a rule refuses the call. `work` is then dropped without being polled.
    pub fn run<T, E: 'static>(
        self,
        work: impl IntoFuture<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<Result<T, E>, Blocked>> {
        self.run_with(work, Blocked::outcome_of)
    }

    /// Like [`run`](Self::run), with `classify` to tell the outcome from the result.
    ///
    /// ```
    /// use tower_sentinel::{Limit, Outcome, Sentinel};
    ///
    /// # async fn password_is_right() -> bool { true }
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let sentinel = Sentinel::new(Limit::per_minute(5).only_failures())?;
    /// let outcome = |right: &bool| if *right { Outcome::Success } else { Outcome::ClientError };
    /// let is_right = sentinel.call("login").run_with(password_is_right(), outcome).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If a rule refuses the call.
    pub async fn run_with<T>(
        self,
        work: impl IntoFuture<Output = T>,
        classify: impl FnOnce(&T) -> Outcome,
    ) -> Result<T, Blocked> {
        let mut entry = self.enter_async().await?;
        // A panic drops the entry as it unwinds from here, even if it is caught further out.
        Ok(entry.run_with(work, classify).await)
    }
}

impl Attributes for Call<'_> {
    #[inline]
    fn name(&self) -> Name<'_> {
        Name::Given(self.resource)
    }

    #[inline]
    fn cost(&self) -> u32 {
        self.cost
    }

    #[inline]
    fn may_wait(&self) -> bool {
        self.may_wait
    }

    fn number(&self, wanted: &str) -> Option<u64> {
        self.inputs().rev().find_map(|(name, given)| match given {
            Given::Number(number) if *name == wanted => Some(*number),
            _ => None,
        })
    }

    #[inline]
    fn wants_quota(&self) -> bool {
        self.wants_quota
    }

    #[inline(always)]
    fn values(&self, key: &Key, mut each: impl FnMut(Value<'_>)) {
        match (key, self.client_ip) {
            (Key::Named(wanted), _) => {
                for (name, given) in self.inputs() {
                    if let Given::Key(value) = given
                        && name == wanted
                    {
                        each(Value::Text(value));
                    }
                }
            }
            (Key::ClientIp, Some(address)) => {
                each(Value::Address {
                    address,
                    ipv6_prefix: self.engine.ipv6_prefix.load(Relaxed),
                });
            }
            _ => {}
        }
    }
}

impl fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("resource", &self.resource).finish_non_exhaustive()
    }
}
