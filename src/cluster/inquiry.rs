//! An operator's look at an allowance in Redis, after any change.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Ledger;
use super::account::Account;
use super::node::Health;
use super::outbox::Update;
use super::replica::random_id;
use crate::control::{Change, Inquiry, RemoteStatus, Status};

/// What Redis is told of a change. A refund has to say when Redis counted it.
pub(super) fn update(change: Change) -> Option<Update> {
    Some(match change {
        Change::Spend(amount) => Update::Spend(amount),
        Change::Credit { amount, .. } => Update::Credit(amount),
        Change::Refund(ticket, amount) => Update::GiveBack(ticket.outer?.get(), amount),
        Change::Reset => Update::Reset,
        Change::Hold { until } => Update::Hold { until, cause: None },
        Change::Release => Update::Release,
    })
}

/// `own_limit` is the one to go by if neither the operator nor Redis has another.
pub(super) fn inquire(
    account: Arc<Account>,
    ledger: Arc<Ledger>,
    inquiry: Inquiry,
    own_limit: u64,
) -> RemoteStatus {
    let (limit, number) = (inquiry.limit.unwrap_or(own_limit), random_id() | 1);
    let first = account.watch(|cache| {
        cache.follow(&ledger);
        (cache.limit, cache.is_new_limit) =
            (limit, inquiry.limit.is_some() && inquiry.change.is_some());
        inquiry.change.and_then(update).inspect(|update| cache.add_update_for(*update, number));
    });
    Box::pin(async move {
        let link = &ledger.link;
        let shown = |view| link.wait(view, (account.client.slot, Health::Away), None);
        let Some(mut view) = shown(first).await else {
            account.tell(|cache| cache.outbox.forget(number));
            return None;
        };
        // Permits that are out on a lease look spent, until their replica gives them back.
        let returned_at = view.leased_until + ledger.lease_length();
        if view.leased_until > 0 && inquiry.change.is_none() && link.clock.now() < returned_at {
            sleep(Duration::from_nanos(returned_at.saturating_sub(link.clock.now()))).await;
            view = shown(account.watch(|_| {})).await?;
        }
        let limit = inquiry.limit.or(view.limit).unwrap_or(limit);
        let usage = ledger.usage(&mut view, limit, link.clock.now());
        Some(Status { usage: Some(usage), held_until: view.held_until, ..Status::default() })
    })
}
