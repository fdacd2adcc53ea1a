//! Java Sentinel's rule files.

mod authority;
mod degrade;
mod entry;
mod flow;
mod param;
mod resource;
mod system;

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use self::entry::Entry;
use super::document::{Document, Format};
use super::node::{Node, is_spelling};
use super::{ConfigError, Warning};
use crate::rule::{Key, Rule, RuleError, Rules, Window};

/// The kinds of rule that Java Sentinel keeps apart, in the order in which it checks them.
///
/// `FromStr` and `Display` use the names in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// White and black lists of origins.
    Authority,
    /// Thresholds for all inbound traffic.
    System,
    /// The API gateway's flow rules.
    Gateway,
    /// Hot-parameter rules.
    Param,
    /// Flow rules.
    Flow,
    /// Circuit breakers.
    Degrade,
}

impl Kind {
    const ALL: [Self; 6] =
        [Self::Authority, Self::System, Self::Gateway, Self::Param, Self::Flow, Self::Degrade];

    fn name(self) -> &'static str {
        match self {
            Self::Authority => "authority",
            Self::System => "system",
            Self::Gateway => "gateway",
            Self::Param => "param",
            Self::Flow => "flow",
            Self::Degrade => "degrade",
        }
    }

    fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Authority => authority::FIELDS,
            Self::System => system::FIELDS,
            Self::Gateway => param::GATEWAY_FIELDS,
            Self::Param => param::FIELDS,
            Self::Flow => flow::FIELDS,
            Self::Degrade => degrade::FIELDS,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Kind {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        Self::ALL.into_iter().find(|kind| is_spelling(text, kind.name())).ok_or_else(|| {
            let kinds = Self::ALL.map(Self::name).join(", ");
            ConfigError::new(None, format!("{text:?} is not a kind of rule; the kinds are {kinds}"))
        })
    }
}

/// Converts Java Sentinel's JSON into [`Rules`], with Sentinel's windows and order of checks.
///
/// What can't be expressed is an error that names the rule and the field. No rule is dropped.
///
/// ```
/// use tower_sentinel::Key;
/// use tower_sentinel::config::{Import, Kind};
///
/// let imported = Import::new()
///     .origin(Key::header("s-user"))
///     .text(Kind::Flow, r#"[{"resource": "POST:/login", "count": 5, "limitApp": "web"}]"#)
///     .text(Kind::Degrade, r#"[{"resource": "/pay", "grade": 1, "count": 0.5, "timeWindow": 10}]"#)
///     .load()?;
///
/// assert_eq!(imported.rules.iter().next().unwrap().resource(), "POST /login");
/// assert!(imported.warnings.is_empty());
/// # Ok::<(), tower_sentinel::config::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Import {
    inputs: Vec<(Kind, Input)>,
    origin: Key,
    params: HashMap<i32, Key>,
    resources: HashMap<String, String>,
    window: Window,
}

#[derive(Clone, Debug)]
enum Input {
    File(PathBuf),
    Text(String),
}

/// The result of an [`Import`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Imported {
    /// The rules of all the inputs.
    pub rules: Rules,
    /// Likely mistakes, and the places where the rules work differently here.
    pub warnings: Vec<Warning>,
}

impl Default for Import {
    fn default() -> Self {
        Self {
            inputs: Vec::new(),
            origin: Key::named("origin"),
            params: HashMap::new(),
            resources: HashMap::new(),
            window: Window::Sentinel { buckets: 2 },
        }
    }
}

impl Import {
    /// An import with no inputs yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file of rules. It is read by [`load`](Self::load), or followed by
    /// [`Sentinel::watch`](crate::Sentinel::watch).
    pub fn file(mut self, kind: Kind, path: impl Into<PathBuf>) -> Self {
        self.inputs.push((kind, Input::File(path.into())));
        self
    }

    /// Adds rules from a text, such as one from Nacos.
    pub fn text(mut self, kind: Kind, json: impl Into<String>) -> Self {
        self.inputs.push((kind, Input::Text(json.into())));
        self
    }

    /// Sets the key that stands for the caller's origin, which `limitApp` refers to. The default
    /// is the [named key](Key::named) `origin`.
    pub fn origin(mut self, key: Key) -> Self {
        self.origin = key;
        self
    }

    /// Sets the key that stands for the argument at a `paramIdx`. The defaults are the
    /// [named keys](Key::named) `param0`, `param1` and so on; a negative index has none.
    pub fn param(mut self, index: i32, key: Key) -> Self {
        self.params.insert(index, key);
        self
    }

    /// Replaces a resource's name in the files with a pattern, as for a gateway's route id or API
    /// group.
    pub fn resource(mut self, name: impl Into<String>, pattern: impl Into<String>) -> Self {
        self.resources.insert(name.into(), pattern.into());
        self
    }

    /// Sets the window of flow rules and of the system rule's `qps`. The default is Java's, with
    /// two buckets. [`Window::Sliding`] makes them exact.
    pub fn window(mut self, window: Window) -> Self {
        self.window = window;
        self
    }

    /// Reads and converts all the inputs.
    ///
    /// # Errors
    ///
    /// If an input can't be read, or has an unknown field, a rule that Java would drop, or one that
    /// can't be expressed.
    pub fn load(&self) -> Result<Imported, ConfigError> {
        self.convert(&self.documents()?)
    }

    pub(super) fn documents(&self) -> Result<Vec<Document<'static>>, ConfigError> {
        let read = |(_, input): &(Kind, Input)| match input {
            Input::File(path) => Document::read(path),
            Input::Text(text) => Ok(Document::of(text.clone())),
        };
        self.inputs.iter().map(read).collect()
    }

    /// `documents` has an entry for each input.
    pub(super) fn convert(&self, documents: &[Document<'_>]) -> Result<Imported, ConfigError> {
        let mut output = Output::default();
        for ((kind, _), document) in self.inputs.iter().zip(documents) {
            let convert = |node: &Node<'_>| self.convert_file(*kind, node, document, &mut output);
            document.parse(Format::Json, convert)?;
        }
        output.origins.spare_from_others(&mut output.rules, &self.origin)?;
        // Java asks the rules for one origin before those for all.
        output
            .rules
            .sort_by_key(|(kind, rule)| (*kind, *kind == Kind::Flow && flow::is_for_all(rule)));

        let rules = output.rules.into_iter().map(|(_, rule)| rule).collect();
        let rules = Rules { rules, exempt: Vec::new() }.checked().map_err(too_many)?;
        Ok(Imported { rules, warnings: output.warnings })
    }

    fn convert_file(
        &self,
        kind: Kind,
        file: &Node<'_>,
        document: &Document<'_>,
        output: &mut Output,
    ) -> Result<(), ConfigError> {
        for (index, node) in file.items().iter().enumerate() {
            Rules::check_count(output.rules.len().max(file.items().len())).map_err(too_many)?;
            let place = |error: ConfigError| error.in_rule(index, entry::label(node));
            let mut entry = Entry::new(self, kind, node).map_err(place)?;
            match kind {
                Kind::Authority => authority::convert(&mut entry, &mut output.guarded),
                Kind::System => system::convert(&mut entry),
                Kind::Gateway => param::convert_gateway(&mut entry),
                Kind::Param => param::convert(&mut entry),
                Kind::Flow => flow::convert(&mut entry, &mut output.origins, output.rules.len()),
                Kind::Degrade => degrade::convert(&mut entry),
            }
            .map_err(place)?;
            output.rules.extend(entry.rules.into_iter().map(|rule| (kind, rule)));
            let warning = |it| Warning(place(it).in_document(document));
            output.warnings.extend(entry.warnings.into_iter().map(warning));
        }
        Ok(())
    }
}

/// Each rule is checked as it is made, which leaves only their number to be wrong.
fn too_many(_: RuleError) -> ConfigError {
    ConfigError::new(None, format!("an import may make at most {} rules", Rules::MAX))
}

#[derive(Default)]
struct Output {
    rules: Vec<(Kind, Rule)>,
    warnings: Vec<Warning>,
    origins: flow::Origins,
    guarded: authority::Guarded,
}
