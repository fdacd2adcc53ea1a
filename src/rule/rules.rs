use std::collections::{BTreeSet, HashSet};

use super::{Action, Fault, Input, Pattern, Rule, RuleError};

/// A valid list of rules, and of the resources that are exempt from them.
///
/// Every rule that matches a request applies to it. The default has no rules, and gives
/// statistics alone.
///
/// ```
/// use tower_sentinel::{Breaker, Key, Limit, Rules};
///
/// let rules = Rules::builder()
///     .rule("*", Limit::per_second(1000))
///     .rule("POST /login", Limit::per_minute(5).by(Key::ClientIp))
///     .rule("/report", Limit::in_flight(4))
///     .rule("/pay", Breaker::error_ratio(0.5))
///     .exempt("/healthz")
///     .build()?;
/// # Ok::<(), tower_sentinel::RuleError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub(crate) rules: Vec<Rule>,
    pub(crate) exempt: Vec<String>,
}

impl Rules {
    pub(crate) const MAX: usize = 100_000;

    /// Starts an empty list.
    pub fn builder() -> RulesBuilder {
        RulesBuilder::default()
    }

    /// The rules, in the order in which they were written.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Rule> {
        self.rules.iter()
    }

    /// The same rules, with each [cluster](crate::Limit::cluster) rule limiting this process alone.
    /// Tests and development machines then need no Redis.
    #[must_use]
    pub fn local(mut self) -> Self {
        for rule in &mut self.rules {
            if let Action::Limit(limit) = &mut rule.action {
                limit.cluster = false;
            }
        }
        self
    }

    /// The patterns of the exempt resources.
    pub fn exempt(&self) -> impl ExactSizeIterator<Item = &str> {
        self.exempt.iter().map(String::as_str)
    }

    /// All that the application must supply.
    pub(crate) fn inputs(&self) -> BTreeSet<Input> {
        self.iter().flat_map(Rule::inputs).map(|(_, input)| input).collect()
    }

    pub(crate) fn check_count(entries: usize) -> Result<(), RuleError> {
        if entries > Self::MAX {
            let problem = format!("and `exempt` may have at most {} entries in all", Self::MAX);
            return Err(Fault::new("rule", problem).into());
        }
        Ok(())
    }

    pub(crate) fn checked(self) -> Result<Self, RuleError> {
        let Self { rules, exempt } = &self;
        Self::check_count(rules.len() + exempt.len())?;
        let mut names = HashSet::new();
        for (index, rule) in rules.iter().enumerate() {
            rule.validate().map_err(|fault| fault.in_rule(index, rule))?;
            if rule.scope.name.as_ref().is_some_and(|name| !names.insert(name)) {
                return Err(Fault::new("name", "is taken by an earlier rule").in_rule(index, rule));
            }
        }
        for pattern in exempt {
            Pattern::parse(pattern)
                .map_err(|problem| Fault::new("exempt", format!("entry {pattern:?} {problem}")))?;
        }
        Ok(self)
    }
}

/// Collects [`Rules`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RulesBuilder(Rules);

impl RulesBuilder {
    /// Adds a rule for the resources that match a pattern.
    ///
    /// | Pattern | Matches |
    /// |---|---|
    /// | `/orders/{id}` | `/orders/` and any one segment, whatever the route calls it |
    /// | `POST /login`, `PUT,DELETE /orders/{id}` | Those methods only; `GET` covers `HEAD` |
    /// | `/api/*` | `/api` and all below it |
    /// | `db.query`, `db.*` | A name that is no path, or all that start with `db.` |
    /// | `*` | Everything |
    ///
    /// A wildcard rule is one quota for all that it matches, unless it is by
    /// [`Key::Resource`](crate::Key::Resource).
    pub fn rule(mut self, resource: impl Into<String>, rule: impl Into<Rule>) -> Self {
        self.0.rules.push(Rule { resource: resource.into(), ..rule.into() });
        self
    }

    /// Exempts the resources that match a pattern from all rules. They still have statistics.
    pub fn exempt(mut self, resource: impl Into<String>) -> Self {
        self.0.exempt.push(resource.into());
        self
    }

    /// Adds all the rules and exemptions of `other`.
    pub fn extend(mut self, other: Rules) -> Self {
        self.0.rules.extend(other.rules);
        self.0.exempt.extend(other.exempt);
        self
    }

    /// Checks the rules.
    ///
    /// # Errors
    ///
    /// If a rule is invalid, two have one name, or there are more than 100,000.
    pub fn build(self) -> Result<Rules, RuleError> {
        self.0.checked()
    }
}

/// What an engine or a layer can be made from: [`Rules`], a [`RulesBuilder`], or a single rule
/// such as a [`Limit`](crate::Limit), which then applies to everything.
pub trait IntoRules {
    /// Checks and converts the rules.
    ///
    /// # Errors
    ///
    /// If a rule is invalid.
    fn into_rules(self) -> Result<Rules, RuleError>;
}

impl IntoRules for Rules {
    fn into_rules(self) -> Result<Rules, RuleError> {
        Ok(self)
    }
}

impl IntoRules for RulesBuilder {
    fn into_rules(self) -> Result<Rules, RuleError> {
        self.build()
    }
}

impl<R: Into<Rule>> IntoRules for R {
    fn into_rules(self) -> Result<Rules, RuleError> {
        Rules { rules: vec![self.into()], exempt: Vec::new() }.checked()
    }
}
