use std::fmt;

/// Why some rules can't be used. It names the rule and the field.
///
/// ```
/// use tower_sentinel::{Limit, Rules};
///
/// let error = Rules::builder().rule("/users/:id", Limit::per_second(5)).build().unwrap_err();
/// assert_eq!(
///     error.to_string(),
///     r#"rule 1 ("/users/:id"): `resource` must have its parameters in braces, as in "/users/{id}""#,
/// );
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct RuleError {
    /// The rule's position and its name, or else its resource.
    pub(super) rule: Option<(usize, String)>,
    pub(crate) fault: Fault,
}

/// What is wrong with one field. The problem reads on from the field's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Fault {
    pub(crate) field: &'static str,
    pub(crate) problem: String,
}

impl Fault {
    pub(crate) fn new(field: &'static str, problem: impl Into<String>) -> Self {
        Self { field, problem: problem.into() }
    }
}

impl From<Fault> for RuleError {
    fn from(fault: Fault) -> Self {
        Self { rule: None, fault }
    }
}

impl RuleError {
    /// The position of the rule at fault, from 0, unless the fault is in no one rule.
    pub fn rule_index(&self) -> Option<usize> {
        self.rule.as_ref().map(|(index, _)| *index)
    }

    /// The field at fault, as a rule file spells it.
    pub fn field(&self) -> &str {
        self.fault.field
    }
}

impl fmt::Display for RuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((index, label)) = &self.rule {
            write!(f, "rule {} ({label:?}): ", index + 1)?;
        }
        write!(f, "`{}` {}", self.fault.field, self.fault.problem)
    }
}

/// The message, since this is what `unwrap` and `main` print.
impl fmt::Debug for RuleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for RuleError {}
