//! From a rule to its gate.

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::time::Duration;

use super::adaptive::Adaptive;
use super::breaker::{self, Breaker, SharedBreaker};
use super::deny::Deny;
use super::gate::Guarded;
use super::in_flight::InFlight;
use super::pace::Pace;
use super::pool::Notice;
use super::rate::{self, Rate, SharedRate};
use super::store::Store;
use super::system::{Cpu, Load, MeanRt, System};
use super::warm_up::WarmUp;
use super::{Control, Gate, Observer};
use crate::clock::{Nanos, nanos};
use crate::rule::{Action, BreakerSpec, Fault, LimitSpec, Rule, Signal, Window};
use crate::sync::Mutex;
use crate::window::{Expiry, Span};

/// A rule's stores, which each version of the rule takes over from the one before.
#[derive(Default)]
pub(crate) struct Memory(Mutex<Vec<(TypeId, Arc<dyn Any + Send + Sync>)>>);

impl Memory {
    /// Makes the gate for one version of the rule. All versions must have the same key.
    pub(crate) fn gate(
        &self,
        rule: &Rule,
        version: u64,
        observer: Arc<dyn Observer>,
    ) -> Result<Arc<dyn Gate>, Fault> {
        let setup = Setup {
            memory: self,
            keyed: rule.scope.by.is_some(),
            max_keys: rule.scope.max_keys(),
            version,
            observer,
        };
        Ok(match &rule.action {
            Action::Limit(limit) => match limit.period {
                Some(period) => setup.rate(limit, nanos(period)),
                None => setup.guard(InFlight),
            },
            Action::Breaker(breaker) => setup.breaker(breaker),
            Action::Adaptive(adaptive) => setup.guard(Adaptive::new(adaptive)),
            Action::System(system) => setup.system(system.signal)?,
            Action::Deny(()) => Arc::new(Deny(setup.observer)),
        })
    }
}

struct Setup<'a> {
    memory: &'a Memory,
    keyed: bool,
    max_keys: u32,
    version: u64,
    observer: Arc<dyn Observer>,
}

fn span(window: Window, period: Nanos, sliding: (u32, Expiry)) -> Span {
    let (buckets, expiry) = match window {
        Window::Sliding => sliding,
        Window::Sentinel { buckets } => (buckets, Expiry::BucketStart),
    };
    Span::new(period, buckets, expiry)
}

impl Setup<'_> {
    fn store<S: Default + Send + 'static>(&self) -> Arc<Store<S>> {
        let mut stores = self.memory.0.lock();
        let kept = stores.iter().find(|(kind, _)| *kind == TypeId::of::<S>());
        kept.and_then(|(_, store)| store.clone().downcast().ok()).unwrap_or_else(|| {
            let store = Arc::new(Store::new(self.keyed));
            stores.push((TypeId::of::<S>(), store.clone()));
            store
        })
    }

    fn guard<C: Control>(&self, control: C) -> Arc<dyn Gate> {
        let (max_keys, observer) = (self.max_keys, self.observer.clone());
        Arc::new(Guarded { control, store: self.store(), max_keys, observer })
    }

    fn rate(&self, limit: &LimitSpec, period: Nanos) -> Arc<dyn Gate> {
        let inner =
            if limit.is_paced() { self.pace(limit, period) } else { self.window(limit, period) };
        let Some(time) = limit.warm_up.map(nanos) else { return inner };
        Arc::new(WarmUp { inner, period, time, max_keys: self.max_keys, store: self.store() })
    }

    fn window(&self, limit: &LimitSpec, period: Nanos) -> Arc<dyn Gate> {
        let span = span(limit.window, period, (rate::BUCKETS, Expiry::LastEvent));
        let rate = Rate { span, only_failures: limit.only_failures };
        if self.keyed {
            return self.guard(rate);
        }
        let varies = limit.warm_up.is_some() || limit.cluster;
        let steady = !varies && !limit.only_failures && limit.relate.is_none();
        self.guard(SharedRate {
            rate,
            version: self.version,
            steady,
            full_until: Notice::default(),
        })
    }

    fn pace(&self, limit: &LimitSpec, period: Nanos) -> Arc<dyn Gate> {
        // Buckets grow with their tier and so fill in the same time, unless the base limit is 0.
        let periods_to_fill = limit.burst.map_or(1, |size| size.div_ceil(limit.amount.max(1)));
        self.guard(Pace {
            period,
            max_wait: limit.pace.map_or(0, nanos),
            burst: limit.burst.map(|size| (size, limit.amount)),
            permit_time: limit
                .burst
                .map_or(0.0, |_| period as f64 / f64::from(limit.amount.max(1))),
            memory: nanos(Duration::from_nanos(period).saturating_mul(periods_to_fill))
                .min(1 << 61),
        })
    }

    fn system(&self, signal: Signal) -> Result<Arc<dyn Gate>, Fault> {
        Ok(match signal {
            Signal::MeanRt(time) => {
                self.guard(System { gauge: MeanRt, threshold: nanos(time) as f64 })
            }
            Signal::Load(threshold) => {
                let gauge = Load::open().map_err(|why| Fault::new("system.load", why))?;
                self.guard(System { gauge, threshold })
            }
            Signal::Cpu(threshold) => {
                let gauge = Cpu::open().map_err(|why| Fault::new("system.cpu", why))?;
                self.guard(System { gauge, threshold })
            }
        })
    }

    fn breaker(&self, spec: &BreakerSpec) -> Arc<dyn Gate> {
        // Calls and bad calls must expire together, whichever of them came last in a bucket.
        let span = span(spec.window, nanos(spec.over), (breaker::BUCKETS, Expiry::BucketStart));
        let breaker = Breaker { spec: spec.clone(), span, observer: self.observer.clone() };
        if self.keyed {
            return self.guard(breaker);
        }
        self.guard(SharedBreaker { breaker, version: self.version, closed: Notice::default() })
    }
}
