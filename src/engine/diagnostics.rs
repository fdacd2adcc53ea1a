//! Signs that the rules don't do what their author meant.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Sentinel;
use super::active::ActiveRule;
use crate::clock::Nanos;
use crate::rule::RuleKind;
use crate::sync::Mutex;

pub(super) const CANNOT_WAIT: &str = "Calls are refused because `enter` can't wait for Redis. Use \
    `enter_async` for resources with a cluster rule.";

/// A likely fault in the rules or the set-up, from [`Sentinel::diagnostics`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostic {
    /// What kind of fault it is.
    pub kind: DiagnosticKind,
    /// The name of the rule, if it concerns one.
    pub rule: Option<Arc<str>>,
    /// What is wrong, and what to do about it.
    pub message: String,
}

/// The kinds of [`Diagnostic`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum DiagnosticKind {
    /// The last reload failed, and the rules from before it are in force.
    ReloadFailed,
    /// Redis is away, and cluster rules are decided locally.
    StoreUnreachable,
    /// A cluster rule has met a call that can't wait for Redis.
    CannotWait,
    /// A system rule can no longer read the load or the CPU use.
    SignalUnreadable,
    /// A rule needs the client's address, and the server does not provide it.
    NoClientAddress,
    /// Requests say that they were forwarded, but no proxy is trusted.
    UntrustedProxy,
    /// There are more resource names than have room for their own statistics.
    TooManyResources,
    /// A rule's table of keys has been full.
    KeyTableFull,
    /// Requests lack a rule's key.
    KeyMissing,
    /// No request has matched a rule.
    NeverMatched,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(rule) = &self.rule {
            write!(f, "Rule {rule:?}: ")?;
        }
        f.write_str(&self.message)
    }
}

/// The diagnostics that concern no one rule. Each is logged when it appears or changes.
#[derive(Default)]
pub(super) struct Notes {
    present: AtomicU32,
    messages: Mutex<BTreeMap<DiagnosticKind, String>>,
}

impl Notes {
    #[inline]
    fn has(&self, kind: DiagnosticKind) -> bool {
        self.present.load(Relaxed) & 1 << kind as u32 != 0
    }

    pub(super) fn once(&self, kind: DiagnosticKind, message: impl FnOnce() -> String) {
        if !self.has(kind) {
            self.set(kind, message());
        }
    }

    pub(super) fn set(&self, kind: DiagnosticKind, message: String) {
        let mut messages = self.messages.lock();
        self.present.fetch_or(1 << kind as u32, Relaxed);
        if messages.get(&kind) != Some(&message) {
            // Parts of a message come from files, so it is kept to one line.
            let line = message.replace(char::is_control, " ");
            messages.insert(kind, message);
            drop(messages);
            tracing::warn!(?kind, "{line}");
        }
    }

    pub(super) fn clear(&self, kind: DiagnosticKind) {
        let mut messages = self.messages.lock();
        self.present.fetch_and(!(1 << kind as u32), Relaxed);
        messages.remove(&kind);
    }
}

impl Sentinel {
    /// Everything that suggests that the rules don't do what was meant, most serious first.
    ///
    /// ```
    /// use tower_sentinel::{DiagnosticKind, Limit, Rules, Sentinel};
    ///
    /// let sentinel = Sentinel::new(Rules::builder().rule("db.qeury", Limit::per_second(5)))?;
    /// drop(sentinel.enter("db.query"));
    ///
    /// assert_eq!(sentinel.diagnostics()[0].kind, DiagnosticKind::NeverMatched);
    /// # Ok::<(), tower_sentinel::RuleError>(())
    /// ```
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let notes = self.0.notes.messages.lock().clone();
        let mut all: Vec<_> = notes
            .into_iter()
            .map(|(kind, message)| Diagnostic { kind, rule: None, message })
            .collect();
        #[cfg(feature = "redis")]
        if let Some(cause) = self.0.link.as_ref().and_then(|link| link.health.fault()) {
            let message =
                format!("Redis can't be used, so cluster rules are decided locally: {cause}");
            all.push(Diagnostic { kind: DiagnosticKind::StoreUnreachable, rule: None, message });
        }
        for rule in &self.0.current().rules {
            rule.diagnose(self.0.clock.now(), |kind, message| {
                all.push(Diagnostic { kind, rule: Some(rule.name.clone()), message });
            });
        }
        all.sort_by_key(|diagnostic| diagnostic.kind);
        all
    }

    #[inline]
    pub(crate) fn has_noted(&self, kind: DiagnosticKind) -> bool {
        self.0.notes.has(kind)
    }

    #[cold]
    pub(crate) fn note(&self, kind: DiagnosticKind, message: &str) {
        self.0.notes.once(kind, || message.to_owned());
    }
}

impl ActiveRule {
    fn diagnose(&self, now: Nanos, mut report: impl FnMut(DiagnosticKind, String)) {
        let life = &self.life;
        for (pattern, has_matched) in self.patterns.iter().zip(&*self.has_matched) {
            if !has_matched.is_raised() {
                let message = format!(
                    "No request has matched {:?} yet. If some should have, check the pattern and \
                     its method, and that it is not exempt.",
                    pattern.text
                );
                report(DiagnosticKind::NeverMatched, message);
            }
        }
        if self.log.could_not_wait.is_raised() {
            report(DiagnosticKind::CannotWait, CANNOT_WAIT.into());
        }
        if self.rule.kind() == RuleKind::System && self.gate.status(0, now).is_blind {
            let message = "The signal can no longer be read, so its last value stands.";
            report(DiagnosticKind::SignalUnreadable, message.into());
        }
        if !self.reads_keys() {
            return;
        }

        let status = self.status(now);
        let lumped = life.has_lumped_requests.is_raised();
        if status.lacked_key > 0 && (lumped || !life.has_seen_keys.is_raised()) {
            let keys: Vec<String> = self.rule.keys().map(|(_, key)| key.to_string()).collect();
            let (keys, requests) = (keys.join(", "), status.lacked_key);
            let message = if lumped {
                format!(
                    "Requests that lack the key ({keys}) or give it twice share one allowance. \
                     So far: {requests}."
                )
            } else {
                format!("No request so far has had all the keys that the rule reads ({keys}).")
            };
            report(DiagnosticKind::KeyMissing, message);
        }
        if status.overflowed > 0 {
            let message = format!(
                "The table of keys has been full, so new keys shared overflow allowances {} times \
                 and may have been refused early. If they are real clients, raise `max_keys`.",
                status.overflowed
            );
            report(DiagnosticKind::KeyTableFull, message);
        }
    }
}
