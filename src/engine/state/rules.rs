//! Saving a rule's state, and finding the rule that it belongs to in a later process.

use std::collections::{HashMap, VecDeque};
use std::hash::Hasher;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::clock::{Nanos, nanos};
use crate::engine::active::ActiveRule;
use crate::rule::{Identity, LimitSpec};
use crate::store::SavedTable;
use crate::window::{CalendarWindow, Span};

/// Hashes of what identifies a rule, from the surest to the loosest, as for a reload: its name; all
/// else; its pattern and period; its pattern.
type Marks = [Option<u64>; 4];

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedRule {
    marks: Marks,
    /// When nothing in it counts any more.
    pub(super) expires: Nanos,
    rate: Option<(Span, u64)>,
    window: Option<CalendarWindow>,
    pub(super) table: SavedTable,
}

fn marks(active: &ActiveRule, secret: &[u8; 16]) -> Marks {
    let identity = Identity::of(&active.rule, &active.patterns[0]);
    let mark = |mut hash: SipHasher13, pieces: &[&str]| {
        for piece in pieces {
            hash.write(&(piece.len() as u64).to_be_bytes());
            hash.write(piece.as_bytes());
        }
        hash
    };
    let flag = |is_set| if is_set { "yes" } else { "no" };
    let (rule, limit) = (&active.rule, active.rule.limit());
    let shape = mark(
        SipHasher13::new_with_key(secret),
        &[
            &rule.kind().to_string(),
            &rule.by().map(ToString::to_string).unwrap_or_default(),
            rule.cost().unwrap_or(""),
            limit.and_then(|it| it.relate.as_deref()).unwrap_or(""),
            flag(limit.is_some_and(LimitSpec::is_paced)),
        ],
    );
    let (period, is_calendar, only_failures) = identity.counting();
    let pattern = mark(shape, &["pattern", &identity.pattern]);
    let counting = mark(
        pattern,
        &[&period.map_or(0, nanos).to_string(), flag(is_calendar), flag(only_failures)],
    );
    let mut whole = mark(counting, &[flag(identity.shadow)]);
    for (word, tests) in ["when", "unless"].into_iter().zip(identity.tests) {
        for test in tests {
            whole = mark(whole, &[word, &test.key.to_string()]);
            whole = test.values.iter().fold(whole, |hash, value| mark(hash, &[value]));
        }
    }
    let name = identity.name.map(|name| mark(shape, &["name", name]));
    [name, Some(whole), Some(counting), Some(pattern)].map(|hash| Some(hash?.finish()))
}

impl SavedRule {
    /// Redis keeps the state of a cluster rule. One that is merely empty is saved, or it could later
    /// be given that of a rule which is much like it.
    pub(super) fn of(
        active: &ActiveRule,
        is_in_force: bool,
        secret: &[u8; 16],
        now: Nanos,
    ) -> Option<Self> {
        let gate = &active.gate;
        let table = (!active.rule.is_cluster()).then(|| gate.save(now))?;
        let mut marks = marks(active, secret);
        // What has a name of its own waits for that to come back.
        if !is_in_force || active.rule.name().is_some() {
            marks[2..].fill(None);
        }
        let expires =
            table.latest + active.rule.limit().and_then(LimitSpec::memory).map_or(0, nanos);
        Some(Self {
            marks,
            expires,
            rate: gate.rate(now),
            window: gate.calendar().and_then(|it| it.save()),
            table,
        })
    }

    /// Whether some of it is too old for the rule, but would count under an override of the period.
    pub(super) fn outlasts(&self, active: &ActiveRule, now: Nanos) -> bool {
        self.rate
            .zip(active.gate.rate(now))
            .is_some_and(|(saved, own)| saved.0.expiry(now) > own.0.expiry(now))
    }

    pub(super) fn restore(&self, active: &ActiveRule, now: Nanos) {
        if let Some((windows, saved)) = active.gate.calendar().zip(self.window.clone()) {
            windows.restore(saved);
        }
        active.gate.restore(&self.table, self.rate, now);
        active.state.was_set.raise();
    }
}

/// Gives each new rule the saved state that is most surely its own, and returns what is left over.
pub(super) fn restore(
    saved: Vec<SavedRule>,
    new: &[&ActiveRule],
    secret: &[u8; 16],
    now: Nanos,
    mut restored: impl FnMut(&ActiveRule, SavedRule),
) -> Vec<SavedRule> {
    let mut saved: Vec<_> = saved.into_iter().map(Some).collect();
    let mut new: Vec<_> = new.iter().map(|active| (active, marks(active, secret))).collect();
    for level in 0..4 {
        let mut by_mark: HashMap<u64, VecDeque<usize>> = HashMap::new();
        for (at, mark) in
            saved.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref()?.marks[level]?)))
        {
            by_mark.entry(mark).or_default().push_back(at);
        }
        new.retain(|(active, marks)| {
            let found =
                marks[level].and_then(|mark| saved[by_mark.get_mut(&mark)?.pop_front()?].take());
            found
                .inspect(|found| found.restore(active, now))
                .map(|found| restored(active, found))
                .is_none()
        });
    }
    saved.into_iter().flatten().collect()
}
