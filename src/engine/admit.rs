//! The decision on one request.

use std::sync::Arc;

use smallvec::SmallVec;

use super::entry::Extras;
use super::plan::Plan;
use super::{Attributes, Blocked, Entry, Name, Sentinel};
use crate::control::{Chain, Claim, Holds, Request, Role};
use crate::rule::Methods;

/// A request at the door.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival<'a> {
    pub(crate) name: Name<'a>,
    pub(crate) method: Methods,
    pub(crate) cost: u32,
    pub(crate) may_wait: bool,
    pub(crate) wants_quota: bool,
}

impl Sentinel {
    /// If the arrival may wait, the entry may be one that [must](Entry::must_wait).
    #[inline]
    pub(crate) fn admit(
        &self,
        arrival: Arrival<'_>,
        attributes: &impl Attributes,
    ) -> Result<Entry, Blocked> {
        let plan: Arc<Plan> = self.0.plan(arrival.name);
        let resource = match arrival.name {
            Name::Route(name) | Name::Given(name) => name,
            Name::Path(_) => plan.resource(),
        };

        // Keys are read first, because the application's closures must not run under a lock.
        let mut claims = SmallVec::<[Claim<'_>; 16]>::new();
        for step in plan.steps.iter().filter(|step| step.methods.overlaps(arrival.method)) {
            step.rule.life.has_matched[usize::from(step.station.role == Role::Count)].raise();
            if !step.reads_keys {
                claims.push(step.rule.common_claim(&step.station));
            } else if let Some(claim) =
                step.rule.claim(&step.station, resource, attributes, &self.0.key_hasher)
            {
                claims.push(claim);
            }
        }

        let request = Request {
            now: plan.clock.now(),
            cost: arrival.cost,
            resource: plan.resource(),
            may_wait: arrival.may_wait,
            revocable: arrival.may_wait && plan.waits.overlaps(arrival.method),
            wants_quota: arrival.wants_quota,
        };
        let mut holds = Holds::new();
        let Chain { refusal, ready_at, quota, .. } = Chain::run(&request, &claims, &mut holds);
        let Request { now, cost, .. } = request;
        drop(claims);

        match refusal {
            None => {
                let extras = (quota.is_some() || ready_at != 0).then(|| {
                    #[cfg(feature = "redis")]
                    let errands = super::cluster::Errands::send(
                        &plan, &holds, &request, resource, attributes,
                    );
                    Box::new(Extras {
                        quota,
                        #[cfg(feature = "redis")]
                        errands,
                    })
                });
                Ok(Entry::new(plan, now, ready_at, cost, holds, extras))
            }
            Some(refusal) => {
                Err(Blocked::record(plan, now, refusal.position, refusal.retry, quota))
            }
        }
    }
}
