use std::collections::HashMap;
use std::path::PathBuf;

use super::Kind;
use crate::rule::{Key, Window};

/// Converts Java Sentinel's JSON into [`Rules`](crate::Rules), with Sentinel's windows and order
/// of checks.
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
    pub(super) inputs: Vec<(Kind, Input)>,
    pub(super) origin: Key,
    pub(super) params: HashMap<i32, Key>,
    pub(super) resources: HashMap<String, String>,
    pub(super) window: Window,
}

#[derive(Clone, Debug)]
pub(super) enum Input {
    File(PathBuf),
    Text(String),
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
}
