//! A rule of any kind.

use std::fmt;
use std::time::Duration;

use super::validate::require;
use super::{
    Adaptive, AdaptiveSpec, Breaker, BreakerSpec, Deny, Fault, Input, Key, Limit, LimitSpec,
    Pattern, RuleError, Scarce, Scope, System, SystemSpec, Tail,
};

/// One rule of any kind. [`Limit`], [`Breaker`], [`Adaptive`], [`System`] and [`Deny`] each
/// convert into it.
///
/// `Display` gives a short description, such as `5/min by client-ip`, with no values of keys.
///
/// ```
/// use std::time::Duration;
/// use tower_sentinel::{Key, Limit, Rule};
///
/// let rule = Rule::from(Limit::per_minute(5).by(Key::ClientIp).name("login"));
/// assert_eq!((rule.name(), rule.by()), (Some("login"), Some(&Key::ClientIp)));
/// assert_eq!((rule.amount(), rule.period()), (Some(5), Some(Duration::from_secs(60))));
/// assert!(!rule.is_cluster());
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub(crate) resource: String,
    pub(crate) scope: Scope,
    pub(crate) action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    Limit(LimitSpec),
    Breaker(BreakerSpec),
    Adaptive(AdaptiveSpec),
    System(SystemSpec),
    Deny(()),
}

macro_rules! into_rule {
    ($($kind:ident),*) => {$(
        impl From<$kind> for Rule {
            fn from($kind { scope, spec }: $kind) -> Self {
                Self { resource: "*".to_owned(), scope, action: Action::$kind(spec) }
            }
        }
    )*};
}

into_rule!(Limit, Breaker, Adaptive, System, Deny);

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

impl fmt::Display for RuleKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rate => "rate",
            Self::InFlight => "in_flight",
            Self::Breaker => "breaker",
            Self::Adaptive => "adaptive",
            Self::System => "system",
            Self::Deny => "deny",
        })
    }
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

    /// The name that the rule was given, if any.
    pub fn name(&self) -> Option<&str> {
        self.scope.name.as_deref()
    }

    /// The key whose values each have their own allowance, if there is one.
    pub fn by(&self) -> Option<&Key> {
        self.scope.by.as_ref()
    }

    /// How much a [`Limit`] admits, in its period or at once, to a key that is in no tier.
    pub fn amount(&self) -> Option<u64> {
        self.limit().map(|limit| limit.amount)
    }

    /// The period of a rate. Other rules have none.
    pub fn period(&self) -> Option<Duration> {
        self.limit()?.period
    }

    /// Whether the rule is one quota for a whole [cluster](Limit::cluster).
    pub fn is_cluster(&self) -> bool {
        self.limit().is_some_and(|limit| limit.cluster)
    }

    pub(crate) fn limit(&self) -> Option<&LimitSpec> {
        match &self.action {
            Action::Limit(limit) => Some(limit),
            _ => None,
        }
    }

    /// Every key that the rule reads, with the field that names it.
    pub(crate) fn keys(&self) -> impl Iterator<Item = (&'static str, &Key)> {
        let by = self.by().into_iter().flat_map(Key::parts).map(|key| ("by", key));
        let tier_by = self.limit().and_then(|limit| Some(("tier_by", limit.tier_by.as_ref()?)));
        by.chain(tier_by)
            .chain(self.scope.sharing.keys())
            .chain(self.scope.conditions().map(|(field, test)| (field, &test.key)))
    }

    /// The fields whose listed values include credentials.
    #[cfg(feature = "dashboard")]
    pub(crate) fn fields_with_credentials(&self) -> Vec<&'static str> {
        let tests = self
            .scope
            .conditions()
            .flat_map(|(field, test)| test.values.iter().map(move |it| (field, &test.key, it)));
        let tier_by = self
            .limit()
            .and_then(|limit| Some((limit.tier_by.as_ref().or(self.by())?, &limit.tiers)));
        let tiers = tier_by
            .into_iter()
            .flat_map(|(key, tiers)| tiers.keys().map(move |it| ("tier", key, it)));
        let priorities = self
            .scope
            .sharing
            .priority
            .iter()
            .flat_map(|it| it.values.iter().map(|value| ("priority", &it.key, value)));
        let listed = tests
            .chain(tiers)
            .chain(priorities)
            .filter(|(_, key, value)| key.is_credential(value.as_bytes()));
        let mut fields: Vec<_> = listed.map(|(field, ..)| field).collect();
        fields.dedup();
        fields
    }

    /// All that the application must supply, with the field that names it.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = (&'static str, Input)> {
        let keys = self.keys().filter_map(|(field, key)| match key {
            Key::Named(name) => Some((field, Input::Key(name.clone()))),
            _ => None,
        });
        let numbers = self.limit().into_iter().flat_map(LimitSpec::numbers);
        keys.chain(numbers.map(|(field, name)| (field, Input::Number(name.to_owned()))))
    }

    /// For how long what a key has done can bear on it. Slots and open breakers are taken to last an hour.
    pub(crate) fn memory(&self) -> Duration {
        let limit = self.limit();
        let memory = limit.and_then(LimitSpec::memory).unwrap_or(Duration::from_secs(3600));
        memory.max(limit.and_then(|it| it.lock_out).unwrap_or_default())
    }

    /// The named number that is a request's cost.
    pub(crate) fn cost(&self) -> Option<&str> {
        self.limit()?.cost.as_deref()
    }

    /// Whether an allowance may have to be changed for a request that it has admitted.
    pub(crate) fn follows_up(&self) -> bool {
        self.cost().is_some() || self.scope.obey_retry_after.is_some()
    }

    /// The field that can make a request wait, if there is one.
    pub(crate) fn waits(&self) -> Option<&'static str> {
        match self.scarce() {
            _ if self.is_cluster() => Some("cluster"),
            _ if self.scope.shadow => None,
            Some(Scarce::Turns) => Some("pace"),
            _ => self.scope.sharing.queue.map(|_| "queue"),
        }
    }

    /// What requests can wait for under this rule, or be ranked for.
    pub(crate) fn scarce(&self) -> Option<Scarce> {
        match &self.action {
            Action::Limit(limit) if limit.pace.is_some_and(|wait| !wait.is_zero()) => {
                Some(Scarce::Turns)
            }
            Action::Limit(LimitSpec { period: None, relate: None, .. })
            | Action::Adaptive(_)
            | Action::System(_) => Some(Scarce::Slots),
            _ => None,
        }
    }

    /// The rule's own pattern, and then that of the traffic that it relates to.
    pub(crate) fn patterns(&self) -> Result<Vec<Pattern>, Fault> {
        let related = self.limit().and_then(|limit| limit.relate.as_ref());
        let fields = [("resource", Some(&self.resource)), ("relate", related)].into_iter();
        let parse =
            |field, text| Pattern::parse(text).map_err(|problem| Fault::new(field, problem));
        fields.filter_map(|(field, text)| Some(parse(field, text?))).collect()
    }

    pub(crate) fn validate(&self) -> Result<(), Fault> {
        let patterns = self.patterns()?;
        if let [own, related] = &patterns[..] {
            let differs = own.text != related.text || own.methods != related.methods;
            require(differs, "relate", "must differ from `resource`")?;
        }
        let takes_by = !matches!(self.action, Action::Deny(()) | Action::System(_));
        self.scope.validate(self.keys(), &patterns, takes_by)?;
        self.scope.sharing.validate(self.scarce())?;
        let locks_out = self.limit().is_some_and(|it| it.lock_out.is_some());
        require(
            !locks_out || self.scope.sharing.queue.is_none(),
            "queue",
            "can't be combined with `lock_out`",
        )?;
        if self.scope.obey_retry_after.is_some() {
            let by_resource = self.by().is_some_and(|by| by.parts().contains(&Key::Resource));
            let problem = "on a wildcard, or with no pattern, needs `.by(Key::Resource)` (in a file, `by = \"resource\"`), or one host would hold all the others";
            require(takes_by, "obey_retry_after", "has no meaning for a deny or system rule")?;
            require(
                by_resource || matches!(patterns[0].tail, Tail::Nothing),
                "obey_retry_after",
                problem,
            )?;
        }
        match &self.action {
            Action::Limit(limit) => limit.validate(self.by()),
            Action::Breaker(breaker) => breaker.validate(),
            Action::Adaptive(adaptive) => adaptive.validate(),
            Action::System(system) => system.validate(),
            Action::Deny(()) => Ok(()),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.action {
            Action::Limit(limit) => limit.fmt(f),
            Action::Breaker(breaker) => breaker.fmt(f),
            Action::Adaptive(adaptive) => adaptive.fmt(f),
            Action::System(system) => system.fmt(f),
            Action::Deny(()) => f.write_str("deny"),
        }?;
        self.scope.fmt(f)
    }
}

impl Fault {
    pub(crate) fn in_rule(self, index: usize, rule: &Rule) -> RuleError {
        let label = rule.scope.name.as_ref().unwrap_or(&rule.resource);
        RuleError { rule: Some((index, label.chars().take(80).collect())), fault: self }
    }
}
