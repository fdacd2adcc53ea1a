use std::sync::Arc;

/// How many rules an error lists.
const MAX_LISTED: usize = 50;

/// Why an [`AllowanceHandle`](crate::AllowanceHandle) could not do what was asked. It never repeats
/// the value of a key.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct AllowanceError {
    kind: AllowanceErrorKind,
    message: String,
}

/// The kinds of [`AllowanceError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AllowanceErrorKind {
    /// No rule in force has the name.
    UnknownRule,
    /// The values that were given don't fit the rule's key.
    InvalidKey,
    /// The rule is of a kind that can't do this.
    Unsupported,
    /// Redis did not answer, or the rule's table has no room. It may work later.
    Unavailable,
}

impl AllowanceError {
    /// What kind of error it is.
    pub fn kind(&self) -> AllowanceErrorKind {
        self.kind
    }

    /// The problem reads on from the rule's name.
    pub(super) fn new(kind: AllowanceErrorKind, rule: &str, problem: &str) -> Self {
        Self { kind, message: format!("rule {rule:?} {problem}") }
    }

    pub(super) fn unknown_rule<'a>(
        name: &str,
        known: impl ExactSizeIterator<Item = &'a Arc<str>>,
    ) -> Self {
        let unlisted = known.len().saturating_sub(MAX_LISTED);
        let listed: Vec<_> = known.take(MAX_LISTED).map(|name| format!("{name:?}")).collect();
        let problem = match unlisted {
            _ if listed.is_empty() => "does not exist, since there are no rules".to_owned(),
            0 => format!("does not exist; the rules are {}", listed.join(", ")),
            _ => format!("does not exist; the rules are {} and {unlisted} more", listed.join(", ")),
        };
        Self::new(AllowanceErrorKind::UnknownRule, &format!("{name:.256}"), &problem)
    }
}
