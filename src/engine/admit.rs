//! The decision on one request.
//!
//! Copying a value that was just written field by field stalls the processor, which costs a good
//! part of a decision. So the common results are passed in registers, and the entry is made in the
//! caller's own code, where it is to stay.

use smallvec::SmallVec;

use super::active::COMMON_KEY;
use super::entry::Extras;
use super::plan::Plan;
use super::{Attributes, Blocked, Entry, Name, Sentinel};
use crate::clock::Nanos;
use crate::control::{Binding, Chain, Claim, Holds, Refusal, Request, Stage};
use crate::rule::Methods;
use crate::stats::Event;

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
    #[inline(always)]
    pub(crate) fn admit(
        &self,
        arrival: &Arrival<'_>,
        attributes: &impl Attributes,
    ) -> Result<Entry, Blocked> {
        // Read first, so that the processor looks up the plan meanwhile.
        let now = self.0.clock.now();
        let plan = self.0.plan(arrival.name, attributes);
        let (mut holds, mut refusal) = (Holds::new(), None);
        let extras = self.decide(&plan, now, arrival, attributes, &mut holds, &mut refusal);
        if let Some((refusal, quota)) = refusal {
            return Err(Blocked::record(plan, now, refusal, quota));
        }
        // Making an empty list anew spares that stall.
        let holds = if holds.is_empty() { Holds::new() } else { holds };
        Ok(Entry::new(plan, now, arrival.cost, holds, extras))
    }

    #[inline]
    fn decide(
        &self,
        plan: &Plan,
        now: Nanos,
        arrival: &Arrival<'_>,
        attributes: &impl Attributes,
        holds: &mut Holds,
        refused: &mut Option<(Refusal, Option<Binding>)>,
    ) -> Option<Box<Extras>> {
        let resource = match arrival.name {
            Name::Route(name) | Name::Given(name) => name,
            Name::Path(_) => plan.resource(),
        };

        // Keys are read first, because the application's closures must not run under a lock.
        let mut claims = SmallVec::<[Claim<'_>; 16]>::new();
        for step in plan.steps.iter().filter(|step| step.methods.overlaps(arrival.method)) {
            step.note_match();
            if let Some(limit) = step.plain_limit {
                claims.push(Claim { station: &step.station, key: COMMON_KEY, limit });
            } else if let Some(claim) =
                step.rule.claim(&step.station, resource, attributes, &self.0.key_hasher)
            {
                claims.push(claim);
            }
        }

        let request = Request {
            now,
            cost: arrival.cost,
            resource: plan.resource(),
            may_wait: arrival.may_wait,
            revocable: arrival.may_wait && plan.waits.overlaps(arrival.method),
            wants_quota: arrival.wants_quota,
        };
        let mut chain = Chain::new(&request, &claims, holds);
        chain.ask_next();

        if let Some(refusal) = chain.refusal {
            *refused = Some((refusal, chain.quota));
            return None;
        }
        if chain.ready_at == 0 {
            plan.recorder.record(Event::Pass, now, true);
            // A cluster rule in shadow mode can announce a wait that then does not come.
            if request.revocable {
                chain.holds.retain(|hold| hold.due != Stage::Admitted);
            }
        }
        if chain.ready_at == 0 && chain.quota.is_none() {
            return None;
        }
        let extras = Extras {
            quota: chain.quota,
            ready_at: chain.ready_at,
            #[cfg(feature = "redis")]
            errands: super::cluster::Errands::send(plan, holds, &request, resource, attributes),
        };
        Some(Box::new(extras))
    }
}
