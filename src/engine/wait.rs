//! The one place where a request waits: for answers, and then for its turn.

use std::mem;

use super::chain::{Chain, Refusal, Step};
use super::extras::{Extras, Threads};
use crate::clock::{Clock, Nanos};
use crate::control::{Notice, Request};

/// Waits until the request may start, or one of the answers has it refused.
///
/// What it has taken stays in `extras`, for the caller to give back if this fails or is dropped.
pub(super) async fn wait(
    request: Request<'_>,
    extras: &mut Option<Box<Extras>>,
    (steps, threads, clock): (&[Step], &Threads, &Clock),
    report: impl Fn(&[(u16, Notice)], Nanos),
) -> Result<(), Refusal> {
    while let Some(waiting) = extras.as_mut().filter(|it| !it.pending.is_empty()) {
        let mut pending = mem::take(&mut waiting.pending);
        pending.sort_by_key(|(claim, _)| claim.step);
        let (mut claims, mut answers) = (Vec::new(), Vec::new());
        for (claim, answer) in pending {
            answers.push((claim.step, answer.await));
            claims.push(claim);
        }

        let request = Request { now: clock.now(), answers: &answers, ..request };
        let mut chain = Chain::new(&request, steps, threads);
        chain.extras = extras.take();
        chain.decide(&claims);
        *extras = chain.extras.take();
        report(&chain.notices, request.now);
        chain.refusal.map_or(Ok(()), Err)?;
    }
    if let Some(turn) = extras.as_ref().and_then(|extras| extras.turn) {
        clock.sleep_until(turn).await;
    }
    Ok(())
}
