//! The control that refuses every request.

use super::{Context, Control, Retry, Taken, Verdict};
use crate::clock::Nanos;
use crate::store::{Allowance, Policy};

const NEVER: Verdict = Verdict::Refuse(Retry::Never);

pub(crate) struct Deny;

impl Policy for Deny {
    type State = ();

    fn is_idle(&self, (): &(), _: Nanos) -> bool {
        true
    }
}

impl Control for Deny {
    const VERDICT: Option<Verdict> = Some(NEVER);

    fn check(&self, _: &mut Allowance<()>, _: &mut Context<'_>) -> Verdict {
        NEVER
    }

    fn take(&self, _: &mut Allowance<()>, _: &mut Context<'_>) -> Taken {
        Taken::Now(None)
    }
}
