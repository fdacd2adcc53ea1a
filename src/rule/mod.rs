//! Rules as plain data, and their validation.

/// Gives a kind of rule the settings that all kinds share.
macro_rules! common_settings {
    ($kind:ident => $action:ident) => {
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

        impl From<$kind> for $crate::rule::Rule {
            fn from(rule: $kind) -> Self {
                Self {
                    resource: "*".to_owned(),
                    scope: rule.scope,
                    action: $crate::rule::Action::$action(rule.spec),
                }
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

            /// Spares the requests that lack the key given to [`by`](Self::by).
            pub fn skip_missing(mut self) -> Self {
                self.scope.skip_missing = true;
                self
            }

            /// Sets how many keys are tracked at once. The default is a million.
            ///
            /// A live key is never evicted. While there is no room, new keys share a fixed set of
            /// overflow allowances, and may be refused early.
            pub fn max_keys(mut self, keys: u32) -> Self {
                self.scope.max_keys = Some(keys);
                self
            }
        }
    };
}

mod adaptive;
mod breaker;
mod deny;
pub(crate) mod describe;
mod error;
mod key;
mod limit;
mod method;
mod path;
mod pattern;
mod rules;
mod system;
mod validate;
mod values;

pub use adaptive::Adaptive;
pub(crate) use adaptive::AdaptiveSpec;
pub use breaker::Breaker;
pub(crate) use breaker::{BreakerSpec, Trigger};
pub use deny::Deny;
pub(crate) use error::Fault;
pub use error::RuleError;
pub(crate) use key::Condition;
pub use key::Key;
pub(crate) use limit::LimitSpec;
pub use limit::{Limit, Window};
pub(crate) use method::Methods;
pub(crate) use path::Reading;
pub(crate) use pattern::{Pattern, Segment, Tail};
pub use rules::{IntoRules, Rules, RulesBuilder};
pub use system::System;
pub(crate) use system::{Signal, SystemSpec};
pub(crate) use values::{DEFAULT_IPV6_PREFIX, Value, ValueMap, parse_range};

/// One rule of any kind. [`Limit`], [`Breaker`], [`Adaptive`], [`System`] and [`Deny`] each
/// convert into it.
///
/// `Display` gives a short description, such as `5/min by client-ip`, with no values of keys.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub(crate) resource: String,
    pub(crate) scope: Scope,
    pub(crate) action: Action,
}

/// The settings that all kinds of rule share.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Scope {
    pub(crate) name: Option<String>,
    pub(crate) by: Option<Key>,
    pub(crate) skip_missing: bool,
    pub(crate) max_keys: Option<u32>,
    pub(crate) when: Vec<Condition>,
    pub(crate) unless: Vec<Condition>,
    pub(crate) shadow: bool,
}

impl Scope {
    pub(crate) fn max_keys(&self) -> u32 {
        self.max_keys.unwrap_or(1_000_000)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    Limit(LimitSpec),
    Breaker(BreakerSpec),
    Adaptive(AdaptiveSpec),
    System(SystemSpec),
    Deny(()),
}

/// The way in which a rule decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RuleKind {
    /// A [`Limit`] on requests in a period.
    Rate,
    /// A [`Limit`] on requests at once.
    InFlight,
    /// A [`Breaker`].
    Breaker,
    /// An [`Adaptive`] limit.
    Adaptive,
    /// [`System`] protection.
    System,
    /// A [`Deny`] rule.
    Deny,
}

impl Rule {
    /// The pattern of the resources that the rule applies to.
    pub fn resource(&self) -> &str {
        &self.resource
    }

    /// The way in which the rule decides.
    pub fn kind(&self) -> RuleKind {
        match &self.action {
            Action::Limit(LimitSpec { period: Some(_), .. }) => RuleKind::Rate,
            Action::Limit(_) => RuleKind::InFlight,
            Action::Breaker(_) => RuleKind::Breaker,
            Action::Adaptive(_) => RuleKind::Adaptive,
            Action::System(_) => RuleKind::System,
            Action::Deny(()) => RuleKind::Deny,
        }
    }

    /// Whether the rule only reports what it would refuse.
    pub fn is_shadow(&self) -> bool {
        self.scope.shadow
    }

    pub(crate) fn limit(&self) -> Option<&LimitSpec> {
        match &self.action {
            Action::Limit(limit) => Some(limit),
            _ => None,
        }
    }

    /// Every key that the rule reads, with the field that names it.
    pub(crate) fn keys(&self) -> impl Iterator<Item = (&'static str, &Key)> {
        let by = self.scope.by.iter().flat_map(Key::parts).map(|key| ("by", key));
        let when = self.scope.when.iter().map(|test| ("when", &test.key));
        let unless = self.scope.unless.iter().map(|test| ("unless", &test.key));
        by.chain(when).chain(unless)
    }

    /// The field that can make a request wait, if there is one.
    pub(crate) fn waits(&self) -> Option<&'static str> {
        let limit = self.limit()?;
        let paced = !self.scope.shadow && limit.pace.is_some_and(|wait| !wait.is_zero());
        if limit.cluster { Some("cluster") } else { paced.then_some("pace") }
    }
}
