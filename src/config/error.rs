use std::fmt;
use std::path::{Path, PathBuf};

pub(super) type Result<T, E = ConfigError> = std::result::Result<T, E>;

/// Why a file or a text gives no rules: where, in which rule and field, and what was expected.
///
/// It never quotes the file's lines, which may list API keys.
///
/// ```
/// use tower_sentinel::Rules;
///
/// let error = Rules::from_toml("[[rule]]\nresource = '/report'\nin_flihgt = 4").unwrap_err();
/// assert_eq!(
///     error.to_string(),
///     r#"line 3: rule 1 ("/report"): `in_flihgt` is not a known field; did you mean `in_flight`?"#,
/// );
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigError(Box<Details>);

#[derive(Clone, Default, PartialEq, Eq)]
struct Details {
    file: Option<PathBuf>,
    offset: Option<usize>,
    line: Option<usize>,
    /// The rule's position, and its name or else its resource.
    rule: Option<(usize, Option<String>)>,
    field: Option<String>,
    /// It reads on from the field's name, if there is one.
    problem: String,
}

/// Keeps text from a file short, and on one line.
fn excerpt(text: &str) -> String {
    text.chars().take(80).map(|it| if it.is_control() { ' ' } else { it }).collect()
}

impl ConfigError {
    pub(super) fn new(offset: Option<usize>, problem: impl Into<String>) -> Self {
        Self(Box::new(Details { offset, problem: problem.into(), ..Details::default() }))
    }

    pub(super) fn in_field(mut self, field: &str) -> Self {
        self.0.field = Some(excerpt(field)).filter(|field| !field.is_empty());
        self
    }

    pub(super) fn in_rule(mut self, index: usize, label: Option<&str>) -> Self {
        self.0.rule = Some((index, label.map(excerpt)));
        self
    }

    pub(super) fn in_file(mut self, path: Option<&Path>) -> Self {
        self.0.file = path.map(Path::to_owned);
        self
    }

    pub(super) fn on_line(mut self, line_at: impl FnOnce(usize) -> usize) -> Self {
        self.0.line = self.0.offset.take().map(line_at);
        self
    }

    /// The file at fault, if the rules came from one.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// The line at fault, from 1.
    pub fn line(&self) -> Option<usize> {
        self.0.line
    }

    /// The position of the rule at fault in its file, from 0.
    pub fn rule_index(&self) -> Option<usize> {
        self.0.rule.as_ref().map(|(index, _)| *index)
    }

    /// The field at fault, such as `rate` or `breaker.open_for`.
    pub fn field(&self) -> Option<&str> {
        self.0.field.as_deref()
    }
}

/// The message, since this is what `unwrap` and `main` print.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.file(), self.line()) {
            (Some(file), Some(line)) => write!(f, "{}, line {line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        match &self.0.rule {
            Some((index, Some(label))) => write!(f, "rule {} ({label:?}): ", index + 1)?,
            Some((index, None)) => write!(f, "rule {}: ", index + 1)?,
            None => {}
        }
        if let Some(field) = self.field() {
            write!(f, "`{field}` ")?;
        }
        f.write_str(&self.0.problem)
    }
}

impl std::error::Error for ConfigError {}

/// Something in an imported rule that is likely a mistake, or that works differently here.
///
/// `Display` gives the file, line, rule and field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning(pub(super) ConfigError);

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
