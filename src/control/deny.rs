//! Nothing at all.

use std::sync::Arc;

use super::{Chain, Claim, End, Gate, Observer, Request, Retry, Status, Verdict};
use crate::clock::Nanos;

pub(super) struct Deny(pub(super) Arc<dyn Observer>);

impl Gate for Deny {
    fn pass(&self, claim: &Claim<'_>, chain: &mut Chain<'_>) -> bool {
        chain.answer(claim, Verdict::Refuse(Retry::Never))
    }

    fn release(&self, _: &Claim<'_>, _: &Request<'_>, _: u64, _: End) {}

    fn status(&self, _: u32, _: Nanos) -> Status {
        Status::default()
    }

    fn observer(&self) -> &dyn Observer {
        &*self.0
    }
}
