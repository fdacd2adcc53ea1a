//! One decision across all of a request's rules.
//!
//! Each gate locks its allowance, gives its verdict, and asks the rest of the chain while it still
//! holds the lock. It spends only if all agreed. So a refusal spends nothing, and no refusal rests
//! on a permit that another rule's refusal then gives back.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Ask, End, Gate, Retry, Seat, Stage, Ticket, Usage, Verdict};
use crate::clock::Nanos;

/// The [`Chain::ready_at`] of a request that waits for an answer, but not for the clock.
pub(crate) const AT_ONCE: Nanos = 1;

/// What every rule is told about a request.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(crate) now: Nanos,
    pub(crate) cost: u32,
    pub(crate) resource: &'a Arc<str>,
    pub(crate) may_wait: bool,
    /// The request may yet be withdrawn, so rules must be able to give back what they take.
    pub(crate) revocable: bool,
    pub(crate) wants_quota: bool,
}

impl<'a> Request<'a> {
    /// A request that has been decided on already.
    #[inline]
    pub(crate) fn past(now: Nanos, cost: u32, resource: &'a Arc<str>) -> Self {
        Self { now, cost, resource, may_wait: false, revocable: false, wants_quota: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Enforce,
    /// The request is the traffic that a rule relates to: it spends, and is never refused.
    Count,
    /// The rule relates to other traffic: it may refuse this request, which spends nothing.
    Check,
}

/// A rule as one thread applies it to one resource.
pub(crate) struct Station {
    pub(crate) gate: Arc<dyn Gate>,
    pub(crate) seat: Arc<Seat>,
    pub(crate) role: Role,
    pub(crate) shadow: bool,
    /// Whether the rule's limit is a quota to tell clients about.
    pub(crate) has_quota: bool,
    /// Of the rules that refuse, the lowest is named.
    pub(crate) precedence: u32,
    /// The station's position among those of its resource.
    pub(crate) position: u16,
}

/// A request's claim on one allowance.
#[derive(Clone, Copy)]
pub(crate) struct Claim<'a> {
    pub(crate) station: &'a Station,
    pub(crate) key: u64,
    pub(crate) limit: u32,
}

/// Something that a request has taken and must report back on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Hold {
    key: u64,
    pub(crate) ticket: u64,
    limit: u32,
    pub(crate) position: u16,
    pub(crate) due: Stage,
}

pub(crate) type Holds = SmallVec<[Hold; 3]>;

impl Hold {
    #[inline]
    pub(crate) fn release(&self, station: &Station, request: &Request<'_>, end: End) {
        station.gate.release(&self.claim(station), request, self.ticket, end);
    }

    #[inline]
    pub(crate) fn claim<'a>(&self, station: &'a Station) -> Claim<'a> {
        Claim { station, key: self.key, limit: self.limit }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal {
    pub(crate) position: u16,
    precedence: u32,
    /// The latest among all the rules that refused.
    pub(crate) retry: Retry,
}

/// The quota that binds a request, and the position of its station.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Binding {
    pub(crate) position: u16,
    pub(crate) usage: Usage,
}

pub(crate) struct Chain<'a> {
    pub(crate) request: &'a Request<'a>,
    rest: &'a [Claim<'a>],
    pub(crate) refusal: Option<Refusal>,
    /// When the request may start, or zero if it need not wait.
    pub(crate) ready_at: Nanos,
    /// Whether a gate will make the request wait once the others have spent.
    pub(crate) waits_later: bool,
    pub(crate) holds: &'a mut Holds,
    pub(crate) quota: Option<Binding>,
}

impl<'a> Chain<'a> {
    /// All threads must give claims in the same order, since that is the order of locks.
    #[inline]
    pub(crate) fn new(
        request: &'a Request<'a>,
        claims: &'a [Claim<'a>],
        holds: &'a mut Holds,
    ) -> Self {
        Self {
            request,
            rest: claims,
            refusal: None,
            ready_at: 0,
            waits_later: false,
            holds,
            quota: None,
        }
    }

    /// Asks the next gate, and through it all the rest.
    #[inline]
    pub(crate) fn ask_next(&mut self) {
        if let Some((claim, rest)) = self.rest.split_first() {
            self.rest = rest;
            claim.station.gate.pass(claim, self);
        }
    }

    /// Takes one gate's verdict, asks the gates after it, and says whether this one should spend.
    #[inline(always)]
    pub(crate) fn answer(&mut self, claim: &Claim<'_>, verdict: Verdict) -> bool {
        let station = claim.station;
        let agrees = matches!(verdict, Verdict::Admit) || self.object(station, verdict);
        self.ask_next();
        agrees && self.refusal.is_none() && station.role != Role::Check
    }

    fn object(&mut self, station: &Station, verdict: Verdict) -> bool {
        let retry = match verdict {
            _ if station.role == Role::Count => return true,
            Verdict::Admit => return true,
            Verdict::WaitUntil(_) if station.shadow => return true,
            Verdict::WaitUntil(time) if self.request.may_wait => {
                self.ready_at = self.ready_at.max(time);
                return true;
            }
            Verdict::WaitUntil(time) => Retry::At(time),
            Verdict::Refuse(retry) => retry,
        };
        if station.shadow {
            station.seat.refused_in_shadow.add(1);
            station.gate.observer().refused(self.request, true);
            return false;
        }
        let mut refusal =
            Refusal { position: station.position, precedence: station.precedence, retry };
        if let Some(other) = self.refusal {
            refusal = if other.precedence < refusal.precedence { other } else { refusal };
            refusal.retry = retry.max(other.retry);
        }
        self.refusal = Some(refusal);
        false
    }

    #[inline]
    pub(crate) fn hold(&mut self, claim: &Claim<'_>, ticket: Ticket) {
        self.holds.push(Hold {
            key: claim.key,
            ticket: ticket.value,
            limit: claim.limit,
            position: claim.station.position,
            due: ticket.due,
        });
    }

    #[inline]
    pub(crate) fn wants_quota(&self, claim: &Claim<'_>) -> bool {
        self.request.wants_quota && claim.station.has_quota
    }

    /// The quota that binds is that of the rule that refused, or else the one with least left.
    pub(crate) fn offer_quota(&mut self, station: &Station, usage: Usage) {
        let tightness = |usage: &Usage| (u32::MAX - usage.remaining(), usage.frees_at);
        let binds = match (self.refusal, self.quota) {
            (Some(refusal), _) => refusal.position == station.position,
            (None, Some(other)) => tightness(&usage) >= tightness(&other.usage),
            (None, None) => true,
        };
        if binds {
            self.quota = Some(Binding { position: station.position, usage });
        }
    }
}

impl<'a> Claim<'a> {
    /// The same claim under a lower limit, but not one so low that `cost` could never pass.
    #[inline]
    pub(crate) fn lowered(&self, limit: u32, cost: u32) -> Self {
        Self { limit: limit.max(cost.max(1)).min(self.limit), ..*self }
    }

    #[inline]
    pub(super) fn ask(&self, request: &'a Request<'a>, now: Nanos) -> Ask<'a> {
        Ask { now, limit: self.limit, request, seat: &self.station.seat }
    }
}
