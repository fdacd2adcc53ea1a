//! A call that goes on after its response has begun, in a body or in a task of its handler's.

use std::{mem, thread};

use super::Entry;
use crate::control::{Outcome, Stage};

/// Breakers judge a call by the head of its response, or a good stream that lasts for hours would
/// count only then. So a failure after that has to take their verdict back. The entry
/// must have been told to [go on](Entry::go_on).
pub(crate) struct LateEntry(pub(crate) Entry);

impl Entry {
    /// Takes a started call as far as `stage`, and remembers the rules that judge it on the way.
    #[inline(never)]
    pub(crate) fn go_on(&mut self, stage: Stage) {
        if stage < Stage::Concluded || !self.permits.has_due(Stage::Concluded) {
            self.advance(stage);
            return;
        }
        let mut judges = mem::take(&mut self.extras().judges);
        judges.extend(self.permits.due_at(Stage::Concluded));
        let judged_at = self.advance(stage);
        let extras = self.extras();
        (extras.judges, extras.judged_at) = (judges, judged_at);
    }
}

impl LateEntry {
    /// Gives the outcome of a call that is about to be dropped.
    #[inline]
    pub(crate) fn set_last_outcome(&mut self, outcome: Outcome) {
        if self.0.stage < Stage::Concluded {
            self.0.set_outcome(Some(outcome));
        } else {
            self.set_outcome(outcome);
        }
    }

    /// Gives the outcome. Once the call has been judged, only a failure is news to its judges.
    pub(crate) fn set_outcome(&mut self, outcome: Outcome) {
        let entry = &mut self.0;
        if entry.stage < Stage::Concluded {
            entry.set_outcome(Some(outcome));
            return entry.go_on(Stage::Final);
        }
        // A call that has failed, or says nothing, stays that way.
        if matches!(entry.outcome(), Some(Outcome::Success | Outcome::ClientError)) {
            entry.set_outcome(Some(outcome));
            if outcome == Outcome::Exception {
                entry.fail_late();
            }
        }
        entry.advance(Stage::Final);
    }
}

impl Drop for LateEntry {
    fn drop(&mut self) {
        if thread::panicking() {
            self.set_outcome(Outcome::Exception);
        }
    }
}
