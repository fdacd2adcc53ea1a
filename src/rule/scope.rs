//! The settings that all kinds of rule share.

use std::fmt;
use std::time::Duration;

use super::validate::{self, require};
use super::{Condition, Fault, Key, Pattern, Sharing, Spelling};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Scope {
    pub(crate) name: Option<String>,
    pub(crate) by: Option<Key>,
    pub(crate) ignore_case: bool,
    pub(crate) skip_missing: bool,
    pub(crate) max_keys: Option<u32>,
    pub(crate) when: Vec<Condition>,
    pub(crate) unless: Vec<Condition>,
    pub(crate) obey_retry_after: Option<Duration>,
    pub(crate) sharing: Sharing,
    pub(crate) shadow: bool,
}

impl Scope {
    pub(crate) fn max_keys(&self) -> u32 {
        self.max_keys.unwrap_or(1_000_000)
    }

    /// Which values of `key` are one to this rule.
    pub(crate) fn spelling(&self, key: &Key) -> Spelling {
        Spelling::of(key, self.ignore_case && self.by.iter().any(|by| by.parts().contains(key)))
    }

    /// The tests of `when` and `unless`, with the field that has each.
    pub(super) fn conditions(&self) -> impl Iterator<Item = (&'static str, &Condition)> {
        let when = self.when.iter().map(|test| ("when", test));
        when.chain(self.unless.iter().map(|test| ("unless", test)))
    }

    /// `keys` are all that the rule reads, whichever field names them.
    pub(super) fn validate<'a>(
        &self,
        mut keys: impl Iterator<Item = (&'static str, &'a Key)>,
        patterns: &[Pattern],
        takes_by: bool,
    ) -> Result<(), Fault> {
        let Self {
            name,
            by,
            ignore_case,
            skip_missing,
            max_keys,
            obey_retry_after,
            when: _,
            unless: _,
            sharing: _,
            shadow: _,
        } = self;
        if let Some(name) = name {
            require(!name.trim().is_empty() && name.len() <= 256, "name", "needs 1 to 256 bytes")?;
        }
        if let Some(cap) = *obey_retry_after {
            validate::time("obey_retry_after", cap, validate::SHORTEST)?;
        }
        keys.try_for_each(|(field, key)| validate::key(field, key, patterns))?;
        for (field, test) in self.conditions() {
            validate::listed(field, &test.key, test.values.iter())?;
        }
        let Some(by) = by else {
            require(!ignore_case, "ignore_case", "needs `by`")?;
            require(!skip_missing, "skip_missing", "needs `by`")?;
            return require(max_keys.is_none(), "max_keys", "needs `by`");
        };
        require(takes_by, "by", "has no meaning for a deny or system rule")?;
        require(!by.parts().is_empty(), "by", "needs at least one key")?;
        let room = max_keys.is_none_or(|keys| (1..=100_000_000).contains(&keys));
        require(room, "max_keys", "must be from 1 to 100000000")
    }
}

/// Reads on from the description of what the rule does.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        #[rustfmt::skip]
        let Self {
            by, when: _, unless: _, name: _, ignore_case: _, skip_missing: _, max_keys: _, shadow: _,
            obey_retry_after: _, sharing,
        } = self;
        if let Some(key) = by {
            write!(f, " by {key}")?;
        }
        self.conditions()
            .try_for_each(|(word, test)| write!(f, ", {word} {} is listed", test.key))?;
        sharing.fmt(f)
    }
}

/// Gives a kind of rule the settings that all kinds share.
macro_rules! common_settings {
    ($kind:ident) => {
        impl $kind {
            /// Names the rule in refusals, metrics and logs. The default is its resource.
            ///
            /// A named rule keeps its counts through a reload even if its resource changes.
            pub fn name(mut self, name: impl Into<String>) -> Self {
                self.scope.name = Some(name.into());
                self
            }

            /// Applies the rule only to requests whose `key` has one of `values`. For
            /// [`Key::ClientIp`](crate::Key::ClientIp), values are addresses or ranges.
            ///
            /// If this is called several times, all the tests must hold.
            pub fn when(
                mut self,
                key: $crate::rule::Key,
                values: impl IntoIterator<Item = impl Into<String>>,
            ) -> Self {
                self.scope.when.push($crate::rule::Condition::new(key, values));
                self
            }

            /// Spares the requests whose `key` has one of `values`. A request that lacks the key,
            /// or also gives a value that is not listed, is not spared.
            ///
            /// If this is called several times, any one test spares a request.
            pub fn unless(
                mut self,
                key: $crate::rule::Key,
                values: impl IntoIterator<Item = impl Into<String>>,
            ) -> Self {
                self.scope.unless.push($crate::rule::Condition::new(key, values));
                self
            }

            /// Counts and reports what the rule would refuse, but refuses and paces nothing.
            pub fn shadow(mut self) -> Self {
                self.scope.shadow = true;
                self
            }
        }
    };
}

/// Gives a kind of rule the settings for keeping its state by key.
macro_rules! key_settings {
    ($kind:ident) => {
        impl $kind {
            /// Gives each value of `key` its own allowance.
            ///
            /// Requests that lack the key, or give it twice, share one allowance.
            pub fn by(mut self, key: $crate::rule::Key) -> Self {
                self.scope.by = Some(key);
                self
            }

            /// Takes values of the [`by`](Self::by) key for one if they differ only in letter case
            /// or in the spaces around them, as e-mail addresses and user names do.
            ///
            /// This holds for the key's tiers and [`when`](Self::when) too, but not for
            /// [`unless`](Self::unless).
            pub fn ignore_case(mut self) -> Self {
                self.scope.ignore_case = true;
                self
            }

            /// Spares the requests that lack the key given to [`by`](Self::by).
            pub fn skip_missing(mut self) -> Self {
                self.scope.skip_missing = true;
                self
            }

            /// Has a 429 or 503 with `Retry-After` hold the allowance for that long, but no longer
            /// than `cap`, so that an HTTP client leaves the host alone.
            ///
            /// On a wildcard, the rule must be by [`Key::Resource`](crate::Key::Resource).
            pub fn obey_retry_after(mut self, cap: std::time::Duration) -> Self {
                self.scope.obey_retry_after = Some(cap);
                self
            }

            /// Sets how many keys are tracked at once. The default is a million.
            ///
            /// A live key is never evicted. While there is no room, new keys are limited by an
            /// estimate that is never too low, so they may be refused early.
            pub fn max_keys(mut self, keys: u32) -> Self {
                self.scope.max_keys = Some(keys);
                self
            }
        }
    };
}

pub(super) use {common_settings, key_settings};
