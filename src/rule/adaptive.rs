use std::fmt;

use super::Fault;
use super::scope::{Scope, common_settings, key_settings};
use super::sharing::sharing_settings;
use super::validate::require;

/// A limit in flight that needs no threshold: it finds the service's capacity from its response
/// times, and sheds the load beyond it.
///
/// While the service copes, the limit is 1,000 or more, which leaves room for bursts. Once a backlog
/// builds up, it falls to about twice the calls that the service can work on at once, until the
/// overload has passed. A call holds its place until the head of its response, so streams don't
/// count.
///
/// ```
/// use tower_sentinel::{Adaptive, Rules};
///
/// let rules = Rules::builder().rule("/api/*", Adaptive::new()).build()?;
/// # Ok::<(), tower_sentinel::RuleError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Adaptive {
    pub(super) scope: Scope,
    pub(super) spec: AdaptiveSpec,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AdaptiveSpec {
    pub(crate) min: u32,
    pub(crate) max: u32,
}

impl Default for AdaptiveSpec {
    fn default() -> Self {
        Self { min: 1, max: 100_000 }
    }
}

impl Adaptive {
    /// An adaptive limit that may go anywhere from 1 to 100,000.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the limit from falling below `limit`.
    pub fn min(mut self, limit: u32) -> Self {
        self.spec.min = limit;
        self
    }

    /// Keeps the limit from rising above `limit`.
    pub fn max(mut self, limit: u32) -> Self {
        self.spec.max = limit;
        self
    }
}

common_settings!(Adaptive);
key_settings!(Adaptive);
sharing_settings!(Adaptive);

impl AdaptiveSpec {
    pub(super) fn validate(&self) -> Result<(), Fault> {
        let Self { min, max } = *self;
        require(min >= 1, "adaptive.min", "must be at least 1")?;
        require(max >= min, "adaptive.max", "must be at least `min`")
    }
}

impl fmt::Display for AdaptiveSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { min: _, max: _ } = self;
        f.write_str("adaptive limit")
    }
}
