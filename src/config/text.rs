//! Rules from and to TOML and JSON.

use std::path::Path;

use serde::Serialize;
use toml::ser::ValueSerializer;

use super::document::{Document, Format};
use super::node::Node;
use super::{ConfigError, file};
use crate::rule::Rules;

fn assign(name: &str, value: &Node<'_>) -> String {
    let mut line = format!("{name} = ");
    value.serialize(ValueSerializer::new(&mut line)).expect("TOML can hold any rule");
    line + "\n"
}

pub(super) fn rule_as_toml(rule: &Node<'_>) -> String {
    let lines: String = rule.entries().map(|(name, value)| assign(name, value)).collect();
    format!("[[rule]]\n{lines}")
}

impl Rules {
    /// Reads a file: as JSON if its name ends in `.json`, `.jsonc` or `.json5`, and else as TOML.
    ///
    /// # Errors
    ///
    /// If the file can't be read, is over 32 MiB, is empty, or has an unknown field or an invalid
    /// rule. The error gives the file, line, rule and field.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        Document::read(path, Format::of(path))?.rules()
    }

    /// Reads TOML.
    ///
    /// ```
    /// use tower_sentinel::{Limit, Rules};
    ///
    /// let rules = Rules::from_toml("[[rule]]\nresource = '/search'\nrate = '100 per second'")?;
    /// assert_eq!(rules, Rules::builder().rule("/search", Limit::per_second(100)).build()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`from_file`](Self::from_file).
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        Document::of(text, Format::Toml).rules()
    }

    /// Reads JSON with the same fields as the TOML. It may have comments and trailing commas.
    ///
    /// For Java Sentinel's JSON, see [`Import`](super::Import).
    ///
    /// # Errors
    ///
    /// As for [`from_file`](Self::from_file).
    pub fn from_json(text: &str) -> Result<Self, ConfigError> {
        Document::of(text, Format::Json).rules()
    }

    /// Writes TOML that reads back as equal rules. It includes the listed values of keys.
    pub fn to_toml(&self) -> String {
        let mut paragraphs = Vec::new();
        for (name, value) in file::write(self).entries() {
            if name != "rule" || value.items().is_empty() {
                paragraphs.push(assign(name, value));
                continue;
            }
            for rule in value.items() {
                paragraphs.push(rule_as_toml(rule));
            }
        }
        paragraphs.join("\n")
    }

    /// Writes JSON that reads back as equal rules. It includes the listed values of keys.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("JSON can hold any node") + "\n"
    }
}
