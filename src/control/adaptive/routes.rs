//! The unloaded response time of each resource under a rule, so that a change in the mix of fast
//! and slow ones is not taken for a queue.

use super::sample::Ended;

/// The last place is shared by all the resources that come after the others are taken.
const PLACES: usize = 8;

#[derive(Default)]
pub(super) struct Routes([Route; PLACES]);

#[derive(Default)]
struct Route {
    /// Zero while the place is free.
    resource: usize,
    /// Zero until a probe has seen it.
    unloaded: f32,
    /// The calls that were served in this trial, and their time.
    served: u32,
    time: f64,
}

impl Routes {
    #[inline]
    pub(super) fn record(&mut self, call: Ended) {
        if call.served {
            let fits = |route: &Route| route.resource == call.resource || route.resource == 0;
            let route = &mut self.0[self.0.iter().position(fits).unwrap_or(PLACES - 1)];
            route.resource = call.resource;
            route.served = route.served.saturating_add(1);
            route.time += call.rt.max(1) as f64;
        }
    }

    fn seen(&self) -> impl Iterator<Item = &Route> {
        self.0.iter().filter(|route| route.served > 0)
    }

    /// The mean time that this trial's calls would have taken without a queue. `default` stands in
    /// for resources that no probe has seen.
    pub(super) fn expected(&self, default: f64) -> f64 {
        let unloaded = |it: &Route| if it.unloaded > 0.0 { it.unloaded.into() } else { default };
        let time: f64 = self.seen().map(|route| f64::from(route.served) * unloaded(route)).sum();
        time / self.seen().map(|route| f64::from(route.served)).sum::<f64>()
    }

    /// Takes in a probe whose calls, with those that were not served, took `time` in all.
    pub(super) fn learn(&mut self, time: f64, weight: f32) {
        let scale = time / self.seen().map(|route| route.time).sum::<f64>();
        for route in self.0.iter_mut().filter(|route| route.served > 0) {
            let found = (scale * route.time / f64::from(route.served)) as f32;
            let weight = if route.unloaded > 0.0 { weight } else { 1.0 };
            route.unloaded = (1.0 - weight) * route.unloaded + weight * found;
        }
    }

    pub(super) fn next_trial(&mut self) {
        self.0.iter_mut().for_each(|route| (route.served, route.time) = (0, 0.0));
    }
}
