use std::collections::BTreeMap;

/// How the use of a limit is spread over its clients, from [`Sentinel::clients`](crate::Sentinel::clients).
///
/// It covers the rule's period up to now, or for a limit in flight this moment. For a window in
/// [shadow mode](crate::Limit::shadow), a client's use includes what the rule would have refused.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spread(BTreeMap<u64, u64>);

impl Spread {
    pub(crate) fn add(&mut self, used: u64, clients: u64) {
        // Rounded, so that a million clients with costs of all sizes make a short list.
        let unit = 10_u64.pow(used.checked_ilog10().unwrap_or(0).saturating_sub(2));
        if used > 0 {
            *self.0.entry(used.div_ceil(unit).saturating_mul(unit)).or_default() += clients;
        }
    }

    /// Each amount that has been used, lowest first, and by how many clients. Amounts are rounded up
    /// to three digits.
    pub fn iter(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().map(|(used, clients)| (*used, *clients))
    }

    /// How many clients have used more than `limit`, and so would have been refused by it.
    pub fn clients_over(&self, limit: u64) -> u64 {
        self.iter().filter(|(used, _)| *used > limit).map(|(_, clients)| clients).sum()
    }

    /// How much of their use `limit` would have refused: in requests, or in the rule's cost.
    pub fn use_over(&self, limit: u64) -> u64 {
        let over =
            self.iter().map(|(used, clients)| used.saturating_sub(limit).saturating_mul(clients));
        over.fold(0, u64::saturating_add)
    }
}
