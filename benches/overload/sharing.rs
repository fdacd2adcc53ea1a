//! Priority and fairness in simulation.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tower_sentinel::{Adaptive, Key, Limit, Rule, System};

use crate::crowd::{Flow, POOL, Pass, Tally, goodput, guarded, noisy_tenant, simulate, spike};
use crate::peers::Contender;
use crate::sim::Door;

const SECONDS: u64 = 300;

fn row(name: &str, run: impl Fn(&[Flow]) -> Vec<Tally>) {
    let (spiked, crowded) = (run(&spike()), run(&noisy_tenant()));
    let (top, p99) = (100.0 * spiked[0].served(), spiked[0].p99() / POOL.unloaded_p99());
    let least = 100.0 * crowded[..20].iter().map(Tally::served).fold(1.0, f64::min);
    let [first, second] = [spiked, crowded].map(|it| 100.0 * goodput(&it));
    println!("| {name} | {top:.2}% | {p99:.1}× | {first:.0}% | {least:.1}% | {second:.0}% |");
}

/// Counts as a timeout unless it is ended.
struct Admitted<D: Door>(Rc<RefCell<D>>, Option<D::Pass>);

impl<D: Door> Admitted<D> {
    fn end(&mut self, rt: Duration, timed_out: bool) {
        self.1.take().into_iter().for_each(|pass| self.0.borrow_mut().leave(pass, rt, timed_out));
    }
}

impl<D: Door> Drop for Admitted<D> {
    fn drop(&mut self) {
        self.end(Duration::ZERO, true);
    }
}

fn peer<D: Door + 'static>(door: D) -> impl AsyncFn(&Flow) -> Option<Pass> {
    let door = Rc::new(RefCell::new(door));
    async move |_| {
        let pass = door.borrow_mut().enter("work")?;
        let mut admitted = Admitted(door.clone(), Some(pass));
        Some(Box::new(move |rt| admitted.end(rt, false)) as Pass)
    }
}

pub fn print(seed: u64) {
    println!(
        "| Protection | Top priority served | Its p99 | Goodput | Least served of twenty | Goodput |\n|---|--:|--:|--:|--:|--:|"
    );
    let (wait, plan, tenant) =
        (Duration::from_millis(500), || Key::named("plan"), || Key::named("tenant"));
    let rules: [(&str, Rule); 6] = [
        ("`Adaptive`", Adaptive::new().priority(plan(), ["top"]).fair(tenant()).into()),
        (
            "`Adaptive`, `queue`",
            Adaptive::new().queue(wait).priority(plan(), ["top"]).fair(tenant()).into(),
        ),
        (
            "`System::mean_rt`",
            System::mean_rt(wait / 3).priority(plan(), ["top"]).fair(tenant()).into(),
        ),
        ("`in_flight`", Limit::in_flight(16).priority(plan(), ["top"]).fair(tenant()).into()),
        (
            "`in_flight`, `queue`",
            Limit::in_flight(16).queue(wait).priority(plan(), ["top"]).fair(tenant()).into(),
        ),
        (
            "`pace` at 150/s",
            Limit::per_second(150).pace(wait).priority(plan(), ["top"]).fair(tenant()).into(),
        ),
    ];
    for (name, rule) in rules {
        row(name, |flows| simulate(|| guarded(rule.clone(), true), POOL, flows, SECONDS, seed));
    }
    for contender in [Contender::Nothing, Contender::Tower, Contender::Aimd] {
        row(contender.name(), |flows| {
            simulate(|| peer(contender.peer(POOL)), POOL, flows, SECONDS, seed)
        });
    }
}
