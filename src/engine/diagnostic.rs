//! Signs that the rules don't do what their author meant.

use std::fmt;
use std::sync::Arc;

/// A likely fault in the rules or the set-up, from [`Sentinel::diagnostics`](crate::Sentinel::diagnostics).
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
    /// The stream of rules that the engine followed has ended.
    RuleStreamEnded,
    /// An operator's override does not fit the rules that were loaded since.
    OverrideNotApplied,
    /// Redis is away, and cluster rules are decided locally.
    StoreUnreachable,
    /// Redis answers, but operators' actions can't be read from it, so this replica does not follow them.
    ActionsNotFollowed,
    /// Redis has evicted keys for lack of memory, so clients may have got their limits again.
    StoreEvicts,
    /// Redis does not allow the `SCAN` that keeps counts when a rule's period grows.
    StoreRefusesScan,
    /// Two engines with one store have unnamed cluster rules that share a limit.
    QuotaShared,
    /// The state file could not be written the last time.
    StateNotSaved,
    /// A cluster rule has met a call that can't wait for Redis.
    CannotWait,
    /// A system rule can no longer read the load or the CPU use.
    SignalUnreadable,
    /// A rule needs the client's address, and the server does not provide it.
    NoClientAddress,
    /// Requests say that they were forwarded, but no proxy is trusted.
    UntrustedProxy,
    /// Requests from many senders all resolve to one address, which is likely a proxy's.
    OneClientAddress,
    /// A limit in flight does not count open sockets, because their handler does not keep its
    /// [`Admission`](crate::Admission).
    SlotNotHeld,
    /// The layer can't watch requests' bodies, so slow uploads count against the service.
    UploadNotWatched,
    /// There are more resource names than have room for their own statistics.
    TooManyResources,
    /// The engine's keys have needed more memory than they may take.
    KeyMemoryShort,
    /// A rule's table of keys has been full.
    KeyTableFull,
    /// Requests lack a rule's key.
    KeyMissing,
    /// No request has had a number that a rule reads, or one is settled that no rule reads.
    NumberMissing,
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
