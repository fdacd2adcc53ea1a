//! The one place where a request waits: for answers, in queues, and for the executor.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::task::Poll;

use super::chain::{Chain, Refusal, Step};
use super::permits::{Permits, Threads};
use super::upkeep::Progress;
use crate::clock::{Clock, Nanos};
use crate::control::{CallEvent, End, Notice, Request, Stage, Timing};

/// Waits until the request may start, or is refused.
///
/// What it has taken stays in `permits`, for the caller to give back if this fails or is dropped.
pub(super) async fn wait(
    request: Request<'_>,
    permits: &mut Permits,
    (steps, threads, clock): (&[Step], &Threads, &Clock),
    report: impl Fn(&[(u16, Notice)], Nanos),
) -> Result<(), Refusal> {
    let tell = |permits: &mut Permits, event, (from, to)| {
        for permit in permits.timed(from) {
            let request = Request::new(clock.now(), request.resource);
            steps[usize::from(permit.0.step)].gate.follow(permit, &request, event);
            permit.1.timing = to;
        }
    };
    while permits.extras.as_ref().is_some_and(|it| it.queued.is_some() || !it.pending.is_empty()) {
        tell(permits, CallEvent::Waits, (Timing::Running, Timing::Paused));
        let (extras, mut claims, mut answers) = (permits.extras(threads), Vec::new(), Vec::new());
        if !extras.pending.is_empty() {
            for (claim, answer) in mem::take(&mut extras.pending) {
                answers.push((claim.step, answer.await));
                claims.push(claim);
            }
        } else {
            claims = mem::take(&mut extras.deferred);
            stand_in_queue(permits, steps, threads, clock).await?;
        }
        claims.sort_by_key(|claim| claim.step);
        let key_values = permits.extras(threads).key_values.clone();
        let request =
            Request { now: clock.now(), key_values: &key_values, answers: &answers, ..request };
        let mut chain = Chain::new(&request, steps, threads, permits);
        chain.decide(&claims);
        report(&chain.notices, request.now);
        chain.refusal.map_or(Ok(()), Err)?;
    }
    tell(permits, CallEvent::Starts, (Timing::Paused, Timing::Running));
    if permits.extras.as_ref().is_some_and(|extras| extras.slicing.is_some()) {
        let began = clock.now();
        tokio::task::yield_now().await;
        let request = Request::new(clock.now(), request.resource);
        let lag = request.now.saturating_sub(began);
        let end = End::Ran { rt: lag, lag, outcome: None, is_presumed: false };
        permits.discard_due(Stage::Admitted);
        permits.remove_due(Stage::Started, |permit @ (claim, _), _| {
            let step = &steps[usize::from(claim.step)];
            step.gate.release(step, permit, &request, end);
            None::<()>
        });
    }
    Ok(())
}

async fn stand_in_queue(
    permits: &mut Permits,
    steps: &[Step],
    threads: &Threads,
    clock: &Clock,
) -> Result<(), Refusal> {
    while let Some(queued @ &(claim, ref place)) = permits.extras(threads).queued.as_ref() {
        match steps[usize::from(claim.step)].gate.progress(queued, clock.now()) {
            Progress::Waits { until } => {
                let (mut signal, mut timer) =
                    (pin!(place.signal.changed.notified()), pin!(clock.sleep_until(until)));
                poll_fn(|cx| match signal.as_mut().poll(cx) {
                    Poll::Pending => timer.as_mut().poll(cx),
                    ready => ready,
                })
                .await;
            }
            Progress::Served(grant) => {
                permits.extras(threads).queued = None;
                permits.keep(claim, grant, threads);
            }
            Progress::Lost(retry) => return Err(Refusal::by(claim.step, claim.key, retry, None)),
        }
    }
    Ok(())
}
