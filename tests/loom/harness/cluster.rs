//! Stands in for Redis: a rate whose requests each wait for an answer, which the test gives.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use crate::clock::Nanos;
use crate::control::{Answer, Context, Control, End, Retry, Taken, Ticket, Verdict};
use crate::store::{Allowance, Wrapper};
use crate::sync::Mutex;

pub(super) const NO_LINK: &str = "needs a ledger";

/// Whether all requests are granted or refused, once that is known.
#[derive(Default)]
pub(super) struct Ledger(pub(super) Mutex<Option<bool>>);

pub(super) struct Cluster<C> {
    local: C,
    ledger: Arc<Ledger>,
}

impl<C> Cluster<C> {
    pub(super) fn wrap(local: C, ledger: &Arc<Ledger>) -> Self {
        Self { local, ledger: ledger.clone() }
    }
}

impl<C: Control> Wrapper for Cluster<C> {
    type Inner = C;

    fn inner(&self) -> &C {
        &self.local
    }
}

impl<C: Control> Control for Cluster<C> {
    fn check(&self, count: &mut Allowance<C::State>, cx: &mut Context<'_>) -> Verdict {
        match cx.answer::<bool>() {
            Some(false) => Verdict::Refuse(Retry::Never),
            _ => self.local.check(count, cx),
        }
    }

    fn take(&self, count: &mut Allowance<C::State>, cx: &mut Context<'_>) -> Taken {
        if !cx.request.may_wait || cx.answer::<bool>().is_some() {
            return self.local.take(count, cx);
        }
        let ledger = self.ledger.clone();
        Taken::Later(Box::pin(poll_fn(move |_| {
            ledger.0.lock().map_or(Poll::Pending, |it| Poll::Ready(Box::new(it) as Answer))
        })))
    }

    fn release(&self, count: &mut Allowance<C::State>, cx: &mut Context<'_>, it: Ticket, end: End) {
        self.local.release(count, cx, it, end);
    }
}
