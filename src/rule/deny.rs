use super::scope::{Scope, common_settings};

/// A rule that refuses every request that it applies to. With [`when`](Self::when) it is a deny
/// list, and with [`unless`](Self::unless) an allow list.
///
/// ```
/// use tower_sentinel::{Deny, Key, Rules};
///
/// let rules = Rules::builder()
///     .rule("*", Deny::all().when(Key::header("x-api-key"), ["leaked"]))
///     .rule("/admin/*", Deny::all().unless(Key::ClientIp, ["10.0.0.0/8"]))
///     .build()?;
/// # Ok::<(), tower_sentinel::RuleError>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Deny {
    pub(super) scope: Scope,
    pub(super) spec: (),
}

impl Deny {
    /// Refuses every request.
    pub fn all() -> Self {
        Self { scope: Scope::default(), spec: () }
    }
}

common_settings!(Deny);
