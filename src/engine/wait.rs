//! The one place where a request waits: for answers, and then for its turn.

use std::mem;

use super::chain::{Chain, Refusal, Step};
use super::permits::{Permits, Threads};
use crate::clock::{Clock, Nanos};
use crate::control::{Notice, Request};

/// Waits until the request may start, or one of the answers has it refused.
///
/// What it has taken stays in `held`, for the caller to give back if this fails or is dropped.
pub(super) async fn wait(
    request: Request<'_>,
    held: &mut Permits,
    (steps, threads, clock): (&[Step], &Threads, &Clock),
    report: impl Fn(&[(u16, Notice)], Nanos),
) -> Result<(), Refusal> {
    while let Some(waiting) = held.extras.as_mut().filter(|it| !it.pending.is_empty()) {
        let key_values = waiting.key_values.clone();
        let mut pending = mem::take(&mut waiting.pending);
        pending.sort_by_key(|(claim, _)| claim.step);
        let (mut claims, mut answers) = (Vec::new(), Vec::new());
        for (claim, answer) in pending {
            answers.push((claim.step, answer.await));
            claims.push(claim);
        }

        let request =
            Request { now: clock.now(), key_values: &key_values, answers: &answers, ..request };
        let mut chain = Chain::new(&request, steps, threads, held);
        chain.decide(&claims);
        report(&chain.notices, request.now);
        chain.refusal.map_or(Ok(()), Err)?;
    }
    if let Some(turn) = held.extras.as_ref().and_then(|extras| extras.turn) {
        clock.sleep_until(turn).await;
    }
    Ok(())
}
