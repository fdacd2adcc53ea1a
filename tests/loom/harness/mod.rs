//! The engine's own gates, chain and wait, without the plans that lead to them.
//!
//! `Caller` does what `Engine::decide` does once keys are read, and `Entry` gives back permits as
//! the engine's does. So the tests choose the keys and the time of each request.

#[path = "../../../src/engine/attributes.rs"]
mod attributes;
#[path = "../../../src/engine/chain.rs"]
mod chain;
#[path = "../../../src/engine/gate.rs"]
mod gate;
#[path = "../../../src/engine/gate_decide.rs"]
mod gate_decide;
#[path = "../../../src/engine/gate_queue.rs"]
mod gate_queue;
#[path = "../../../src/engine/gate_upkeep.rs"]
mod gate_upkeep;
#[path = "../../../src/engine/hasher.rs"]
mod hasher;
#[path = "../../../src/engine/pending.rs"]
mod pending;
#[path = "../../../src/engine/permits.rs"]
mod permits;
#[path = "../../../src/engine/queue.rs"]
mod queue;
#[path = "../../../src/engine/reset_mark.rs"]
mod reset_mark;
#[path = "../../../src/engine/rule_state.rs"]
mod rule_state;
#[path = "../../../src/engine/setup.rs"]
mod setup;
#[path = "../../../src/engine/shadow_refusals.rs"]
mod shadow_refusals;
#[path = "../../../src/engine/shares.rs"]
mod shares;
#[path = "../../../src/engine/shortcut.rs"]
mod shortcut;
#[path = "../../../src/engine/time_slice.rs"]
mod time_slice;
#[path = "../../../src/engine/unjudged.rs"]
mod unjudged;
#[path = "../../../src/engine/upkeep.rs"]
mod upkeep;
#[path = "../../../src/engine/wait.rs"]
mod wait;

mod cluster;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use self::attributes::{Attributes, Name};
use self::chain::{Chain, Gate, Phase, Role, Step};
use self::cluster::Ledger;
use self::permits::{Claim, Permits, Threads};
use self::setup::Setup;
use self::shortcut::Shortcut;
use crate::clock::{ManualClock, Nanos};
use crate::control::{End, Outcome, Request, Stage, Verdict};
use crate::rule::{Key, Limit, Methods, Rule, Value};
use crate::store::{Budget, COMMON_KEY, table_key};

/// A request.
#[derive(Clone, Copy)]
pub(crate) struct Call {
    key: u64,
    now: Nanos,
    cost: u32,
    only: Option<u16>,
}

/// A request of cost 1 at time zero, to all the rules.
pub(crate) const CALL: Call = Call { key: 0, now: 0, cost: 1, only: None };

impl Call {
    pub(crate) fn key(self, key: u64) -> Self {
        Self { key, ..self }
    }

    pub(crate) fn at(self, now: Nanos) -> Self {
        Self { now, ..self }
    }

    pub(crate) fn cost(self, cost: u32) -> Self {
        Self { cost, ..self }
    }

    /// Leaves out all rules but the one at this position.
    pub(crate) fn only(self, rule: u16) -> Self {
        Self { only: Some(rule), ..self }
    }

    /// The same in every run, since loom replays them.
    fn hash(self) -> u64 {
        table_key((self.key + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }

    fn request(self, may_wait: bool) -> Request<'static> {
        Request { may_wait, revocable: may_wait, ..Request::new(self.now, 1) }
    }
}

impl Attributes for Call {
    fn name(&self) -> Name<'_> {
        Name::Given("job")
    }

    fn cost(&self) -> u32 {
        self.cost
    }

    fn number(&self, _: &str) -> Option<u64> {
        None
    }

    fn may_wait(&self) -> bool {
        false
    }

    fn wants_quota(&self) -> bool {
        false
    }

    fn values(&self, _: &Key, _: impl FnMut(Value<'_>)) {}
}

/// The limit, for each [key](Call::key) apart.
pub(crate) fn by_key(limit: Limit) -> Limit {
    limit.by(Key::named("key"))
}

/// One thread's way to some rules. Clones are the same thread.
#[derive(Clone)]
pub(crate) struct Caller(Arc<Plan>);

struct Plan {
    rules: Vec<Rule>,
    steps: Vec<Step>,
    threads: Threads,
    ledger: Arc<Ledger>,
}

/// Two threads that share the state of `rules`.
pub(crate) fn callers<const N: usize>(rules: [impl Into<Rule>; N]) -> [Caller; 2] {
    let rules: [Rule; N] = rules.map(Into::into);
    let (budget, ledger) = (&Arc::new(Budget::new(64 << 20)), Arc::default());
    let gates = rules.each_ref().map(|rule| {
        let ledger = rule.is_cluster().then_some(&ledger);
        Setup { rule, version: 1, clock: &ManualClock::new().into(), budget, earlier: None, ledger }
            .gate()
            .unwrap()
    });
    let step = |(precedence, gate): (u32, _)| {
        let phase = Phase::of(&rules[precedence as usize]);
        let (loan_slot, methods, role) = (Arc::default(), Methods::ALL, Role::Enforce);
        Step { gate, loan_slot, methods, role, shadow: false, has_quota: true, precedence, phase }
    };
    [(); 2].map(|()| {
        let (rules, steps) = (rules.to_vec(), (0..).zip(gates.clone()).map(step).collect());
        Caller(Arc::new(Plan { rules, steps, threads: Threads::default(), ledger: ledger.clone() }))
    })
}

impl Caller {
    fn decide(&self, call: Call, may_wait: bool) -> Option<Entry> {
        let claim = |(step, rule): (u16, &Rule)| {
            let key = rule.by().map_or(COMMON_KEY, |_| call.hash());
            Claim::new(key, rule.amount().unwrap_or(0), call.cost.into(), step)
        };
        let rules = (0..).zip(&self.0.rules).filter(|(at, _)| call.only.is_none_or(|it| it == *at));
        let (claims, request) = (rules.map(claim).collect::<Vec<_>>(), call.request(may_wait));
        let mut held = Permits::default();
        let mut chain = Chain::new(&request, &self.0.steps, &self.0.threads, &mut held);
        chain.decide(&claims);
        let Chain { refusal, .. } = { chain };
        refusal.is_none().then(|| Entry { caller: self.clone(), call, held })
    }

    pub(crate) fn enter(&self, call: Call) -> Option<Entry> {
        self.decide(call, false)
    }

    /// Enters a call that may wait.
    pub(crate) fn queue(&self, call: Call) -> Option<Waiter> {
        let mut entry = self.decide(call, true)?;
        let turn =
            entry.held.extras.as_ref().and_then(|extras| Some(extras.queued.as_ref()?.1.expected));
        let future = Box::pin(async move {
            let (plan, clock) = (entry.caller.0.clone(), ManualClock::new().into());
            let place = (&*plan.steps, &plan.threads, &clock);
            if wait::wait(call.request(true), &mut entry.held, place, |_, _| {}).await.is_err() {
                return false;
            }
            entry.held.discard_due(Stage::Admitted);
            entry.finish(Outcome::Success);
            true
        });
        Some(Waiter { turn, future })
    }

    /// Asks the chain, and ends the call at once.
    pub(crate) fn passes(&self, call: Call) -> bool {
        self.enter(call).map(|entry| entry.finish(Outcome::Success)).is_some()
    }

    /// Asks the only rule by the shortcut, and the chain if that can't say.
    pub(crate) fn passes_alone(&self, call: Call) -> bool {
        let (rule, step) = (&self.0.rules[0], &self.0.steps[0]);
        let verdict = if rule.by().is_some() {
            // Past the shortcut's own hash, which differs from run to run.
            let limit_and_cost = (rule.amount().unwrap(), call.cost.into());
            step.gate.pass_alone(&step.loan_slot, call.hash(), limit_and_cost, call.now, None)
        } else {
            let shortcut = Shortcut::new(rule, step, &Default::default()).unwrap();
            shortcut.is_open.raise();
            shortcut.decide(&call, call.now, None).map(|(verdict, _)| verdict)
        };
        verdict.map_or_else(|| self.passes(call), |verdict| verdict == Verdict::Admit)
    }

    /// Whether the rates have exactly `left` for the call. It spends them to find out.
    pub(crate) fn has_left(&self, call: Call, left: u32) -> bool {
        !self.passes(call.cost(left + 1)) && self.passes(call.cost(left))
    }

    /// Repeats the call until every rule has lent this thread a batch, and returns how often.
    pub(crate) fn borrow(&self, call: Call) -> u32 {
        let mut calls = 0;
        while self.0.steps.iter().any(|step| step.loan_slot.key().is_none()) {
            assert!(self.passes(call), "no loan was made");
            calls += 1;
        }
        calls
    }

    /// Answers all that wait for a cluster rule, now and later.
    pub(crate) fn answer(&self, is_granted: bool) {
        *self.0.ledger.0.lock() = Some(is_granted);
    }

    fn last_gate(&self) -> &dyn Gate {
        &*self.0.steps.last().unwrap().gate
    }

    /// Sweeps the last rule's table if that is due, and returns the number of shards swept.
    pub(crate) fn sweep(&self, now: Nanos) -> usize {
        (0..).take_while(|_| self.last_gate().sweep(now)).count()
    }

    pub(crate) fn clear(&self) {
        self.last_gate().clear(usize::MAX);
    }

    /// The number of keys in the last rule's table, and how often one had no room.
    pub(crate) fn key_counts(&self) -> (u64, u64) {
        self.last_gate().key_counts().unwrap()
    }
}

/// An admitted call. Unless it is finished, dropping it withdraws it.
pub(crate) struct Entry {
    caller: Caller,
    call: Call,
    held: Permits,
}

impl Entry {
    pub(crate) fn finish(mut self, outcome: Outcome) {
        self.release(End::Ran { rt: 0, lag: 0, outcome: Some(outcome), is_presumed: false });
    }

    fn release(&mut self, end: End) {
        if let Some(queued @ (claim, _)) =
            &self.held.extras.as_mut().and_then(|it| it.queued.take())
        {
            self.caller.0.steps[usize::from(claim.step)]
                .gate
                .leave(queued, &self.call.request(false));
        }
        self.held.remove_due(Stage::Ended, |permit @ (claim, _), _| {
            let step = &self.caller.0.steps[usize::from(claim.step)];
            step.gate.release(step, permit, &self.call.request(false), end);
            None::<()>
        });
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // Once a model has failed, its locks can't be used.
        if !std::thread::panicking() {
            self.release(End::Withdrawn);
        }
    }
}

/// A call in the wait, on a clock that stands at zero. Dropping it withdraws it.
pub(crate) struct Waiter {
    pub(crate) turn: Option<Nanos>,
    future: Pin<Box<dyn Future<Output = bool> + Send>>,
}

impl Waiter {
    /// Whether the call ran or was refused, once the wait is over.
    pub(crate) fn poll(&mut self) -> Poll<bool> {
        self.future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }
}
