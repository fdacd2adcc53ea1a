//! From a rule to its control and its table.

use std::sync::Arc;

use super::chain::Gate;
use super::cluster::{Cluster, Ledger, NO_LINK};
use super::gate::ControlGate;
use super::queue::SharingTerms;
use crate::clock::{Clock, Nanos, nanos};
use crate::control::{
    Breaker, Control, Cpu, Deny, InFlight, Load, MeanRt, Pace, Rate, System, WarmUp,
};
use crate::rule::{Action, Fault, LimitSpec, MAX_AMOUNT, Rule, Sharing, Signal, Window};
use crate::store::{Budget, Table};
use crate::window::{Calendar, CalendarWindows, Expiry, Span, Windows};

/// What one version of a rule is set up from.
pub(super) struct Setup<'a> {
    pub(super) rule: &'a Rule,
    pub(super) version: u64,
    pub(super) clock: &'a Clock,
    pub(super) budget: &'a Arc<Budget>,
    /// The gate of the rule's last version, whose table it takes over.
    pub(super) earlier: Option<&'a dyn Gate>,
    pub(super) ledger: Option<&'a Arc<Ledger>>,
}

fn span(window: Window, period: Nanos, sliding: (u32, Expiry)) -> Span {
    let (buckets, expiry) = match window {
        Window::Sliding | Window::Calendar => sliding,
        Window::Sentinel { buckets } => (buckets, Expiry::BucketStart),
    };
    Span::new(period, buckets, expiry)
}

/// The highest limit that keys without room are counted up to. One that requests bring isn't known.
fn most(spec: &LimitSpec) -> u64 {
    spec.most().max(spec.named_amount.as_ref().map_or(0, |_| 1 << 31))
}

impl Setup<'_> {
    pub(super) fn gate(&self) -> Result<Arc<dyn Gate>, Fault> {
        Ok(match &self.rule.action {
            Action::Limit(limit) => self.limit(limit)?,
            Action::Breaker(spec) => {
                // Calls and bad calls must expire together, whichever came last in a bucket.
                let sliding = (Breaker::BUCKETS, Expiry::BucketStart);
                let span = span(spec.window, nanos(spec.over), sliding);
                self.run(Breaker { spec: spec.clone(), span })
            }
            Action::Adaptive(spec) => {
                self.run(System { gauge: spec.clone(), threshold: f64::INFINITY })
            }
            Action::System(spec) => match spec.signal {
                Signal::MeanRt(time) => {
                    self.run(System { gauge: MeanRt, threshold: nanos(time) as f64 })
                }
                Signal::Load(threshold) => {
                    let gauge = Load::open().map_err(|why| Fault::new("system.load", why))?;
                    self.run(System { gauge, threshold })
                }
                Signal::Cpu(threshold) => {
                    let gauge = Cpu::open().map_err(|why| Fault::new("system.cpu", why))?;
                    self.run(System { gauge, threshold })
                }
            },
            Action::Deny(()) => self.run(Deny),
        })
    }

    fn limit(&self, spec: &LimitSpec) -> Result<Arc<dyn Gate>, Fault> {
        // Taken apart in full, so that a new setting can't be forgotten.
        #[rustfmt::skip]
let &LimitSpec {
            amount, period, ref cost, ref window, pace, burst, warm_up, only_failures: _, cluster: _,
            named_amount: _, tiers: _, tier_by: _, lock_out: _, relate: _,
        } = spec;
        let Some(length) = period else { return self.shared(spec, InFlight, |it| self.run(it)) };
        let (period, warm_up) = (nanos(length), warm_up.map(nanos));
        if spec.is_paced() {
            let mut pace = Pace::new((amount, most(spec)), period, pace.map_or(0, nanos), burst);
            pace.is_priced = cost.is_some();
            return self.shared(spec, pace, |pace| self.warm_up(pace, period, warm_up));
        }
        if let Some(calendar) = window.calendar(length)? {
            return self.rate(spec, self.windows_of(calendar), |rate| self.run(rate));
        }
        let span = span(window.kind, period, (Rate::BUCKETS, Expiry::LastEvent));
        self.rate(spec, span, |rate| self.warm_up(rate, period, warm_up))
    }

    /// A reload must not begin a window anew.
    fn windows_of(&self, calendar: Calendar) -> Arc<CalendarWindows> {
        let kept =
            self.earlier.and_then(|gate| gate.calendar()).filter(|it| it.calendar == calendar);
        kept.cloned().unwrap_or_else(|| CalendarWindows::new(calendar, self.clock.clone()).into())
    }

    fn rate<W: Windows>(
        &self,
        spec: &LimitSpec,
        windows: W,
        local: impl FnOnce(Rate<W>) -> Arc<dyn Gate>,
    ) -> Result<Arc<dyn Gate>, Fault> {
        let rate = Rate { windows, most: most(spec), only_failures: spec.only_failures };
        self.shared(spec, rate, local)
    }

    /// Keeps the control's allowances in Redis, if the rule says so.
    fn shared<C: Control>(
        &self,
        spec: &LimitSpec,
        control: C,
        local: impl FnOnce(C) -> Arc<dyn Gate>,
    ) -> Result<Arc<dyn Gate>, Fault> {
        match self.ledger {
            Some(ledger) => Ok(self.run(Cluster::wrap(control, ledger))),
            None if spec.cluster => Err(Fault::new("cluster", NO_LINK)),
            None => Ok(local(control)),
        }
    }

    fn warm_up(&self, inner: impl Control, period: Nanos, time: Option<Nanos>) -> Arc<dyn Gate> {
        match time {
            Some(time) => self.run(WarmUp { inner, period, time }),
            None => self.run(inner),
        }
    }

    fn run<C: Control>(&self, control: C) -> Arc<dyn Gate> {
        let kept = self.earlier.and_then(|earlier| earlier.table().downcast().ok());
        let new = || match self.rule.by() {
            Some(_) => Table::keyed(self.budget.clone()),
            None => Table::single(),
        };
        let limit = self.rule.limit();
        let lock_out = limit.and_then(|limit| limit.lock_out).map(nanos);
        let Sharing { queue, fair, priority: _ } = &self.rule.scope.sharing;
        let amount =
            if self.rule.is_shadow() { MAX_AMOUNT } else { self.rule.amount().unwrap_or(0) };
        let sharing = SharingTerms {
            scarce: self.rule.scarce(),
            max_wait: queue.or(limit.and_then(|limit| limit.pace)).map_or(0, nanos),
            ranks: self.rule.scope.sharing.ranks_requests(),
            is_fair: fair.is_some(),
            is_shadow: self.rule.is_shadow(),
            amount,
            amount_in_force: self
                .earlier
                .map_or_else(|| Arc::new(amount.into()), |it| it.sharing().amount_in_force.clone()),
            waiters: Arc::default(),
        };
        Arc::new(ControlGate {
            control,
            table: kept.unwrap_or_else(|| new().into()),
            is_keyed: self.rule.by().is_some(),
            max_keys: self.rule.scope.max_keys(),
            version: self.version,
            may_lend: limit.is_none_or(|limit| limit.relate.is_none())
                && lock_out.is_none()
                && sharing.is_plain()
                && !self.rule.follows_up(),
            limit: self.rule.amount().unwrap_or(0),
            limit_varies: limit.is_some_and(LimitSpec::varies),
            lock_out,
            follows_up: self.rule.follows_up(),
            sharing,
        })
    }
}
