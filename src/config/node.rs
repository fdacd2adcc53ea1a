//! The one tree that TOML, JSON and serde's formats all become, so that they share a reader.

use std::borrow::Cow;
use std::fmt::{Debug, Display};

use jsonc_parser::ast;
use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{ConfigError, Result};

pub(super) struct Node<'a> {
    /// Where the value starts in its text, if it came from one.
    pub(super) offset: Option<usize>,
    pub(super) value: Value<'a>,
}

pub(super) enum Value<'a> {
    Null,
    Bool(bool),
    /// As digits, since a listed value may be an id that no float can hold.
    Number(Cow<'a, str>),
    Text(Cow<'a, str>),
    List(Vec<Node<'a>>),
    Table(Vec<(Cow<'a, str>, Node<'a>)>),
}

impl Value<'_> {
    pub(super) fn text(text: impl Display) -> Self {
        Self::Text(text.to_string().into())
    }

    /// Uses `Debug`, with which a whole float keeps its point.
    pub(super) fn number(number: impl Debug) -> Self {
        Self::Number(format!("{number:?}").into())
    }

    pub(super) fn list(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(items.into_iter().map(Node::from).collect())
    }

    pub(super) fn texts(items: impl IntoIterator<Item: Display>) -> Self {
        Self::list(items.into_iter().map(Self::text))
    }

    /// A table of the entries that are not `Null`.
    pub(super) fn table(entries: impl IntoIterator<Item = (&'static str, Self)>) -> Self {
        let given = entries.into_iter().filter(|(_, value)| !matches!(value, Self::Null));
        Self::Table(given.map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl<'a> From<Value<'a>> for Node<'a> {
    fn from(value: Value<'a>) -> Self {
        Self { offset: None, value }
    }
}

impl<'a> Node<'a> {
    pub(super) fn from_toml(text: &'a str) -> Result<Self> {
        let table = DeTable::parse(text).map_err(|error| {
            // The error's own `Display` would quote the line.
            syntax_error(text, error.span().map_or(0, |span| span.start), "TOML", error.message())
        })?;
        Ok(Self::toml(Spanned::new(0..0, DeValue::Table(table.into_inner()))))
    }

    pub(super) fn from_json(text: &'a str) -> Result<Self> {
        let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
        let parsed = jsonc_parser::parse_to_ast(text, &CollectOptions::default(), &options)
            .map_err(|error| syntax_error(text, error.range().start, "JSON", error.kind()))?;
        let empty = || ConfigError::new(Some(0), "there are no rules: the text is empty");
        parsed.value.map(Self::json).ok_or_else(empty)
    }

    fn toml(value: Spanned<DeValue<'a>>) -> Self {
        let offset = Some(value.span().start);
        let value = match value.into_inner() {
            DeValue::Boolean(flag) => Value::Bool(flag),
            DeValue::String(text) => Value::Text(text),
            DeValue::Datetime(date) => Value::text(date),
            DeValue::Float(number) => Value::Number(number.as_str().to_owned().into()),
            DeValue::Integer(number) => Value::Number(
                i128::from_str_radix(number.as_str(), number.radix())
                    .map_or_else(|_| number.to_string(), |number| number.to_string())
                    .into(),
            ),
            DeValue::Array(items) => Value::List(items.into_iter().map(Self::toml).collect()),
            DeValue::Table(table) => Value::Table(
                table.into_iter().map(|(name, it)| (name.into_inner(), Self::toml(it))).collect(),
            ),
        };
        Self { offset, value }
    }

    fn json(value: ast::Value<'a>) -> Self {
        let offset = Some(value.start());
        let field = |field: ast::ObjectProp<'a>| {
            let name = match field.name {
                ast::ObjectPropName::String(name) => name.value,
                ast::ObjectPropName::Word(name) => name.value.into(),
            };
            (name, Self::json(field.value))
        };
        let value = match value {
            ast::Value::NullKeyword(_) => Value::Null,
            ast::Value::BooleanLit(flag) => Value::Bool(flag.value),
            ast::Value::NumberLit(number) => Value::Number(number.value.into()),
            ast::Value::StringLit(text) => Value::Text(text.value),
            ast::Value::Array(it) => Value::List(it.elements.into_iter().map(Self::json).collect()),
            ast::Value::Object(it) => Value::Table(it.properties.into_iter().map(field).collect()),
        };
        Self { offset, value }
    }

    /// The items of a list. Any other value stands for a list of one.
    pub(super) fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    /// The fields of a table, and none of any other value.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        let entries = if let Value::Table(entries) = &self.value { &entries[..] } else { &[] };
        entries.iter().map(|(name, node)| (&**name, node))
    }

    pub(super) fn child(&self, name: &str) -> Option<&Self> {
        let mut entries = self.entries().filter(|(_, node)| !matches!(node.value, Value::Null));
        entries.find(|(written, _)| is_spelling(written, name)).map(|(_, node)| node)
    }

    /// The text of a string, a number or a boolean.
    pub(super) fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Number(text) => Some(text),
            Value::Bool(flag) => Some(if *flag { "true" } else { "false" }),
            _ => None,
        }
    }
}

fn syntax_error(text: &str, offset: usize, format: &str, cause: impl Display) -> ConfigError {
    let (before, after) = text.split_at_checked(offset).unwrap_or((text, ""));
    let start = before.rsplit('\n').next().unwrap_or_default();
    let column = start.chars().count() + 1;
    let mut problem = format!("this is not valid {format} at column {column}: {cause}");
    // Text copied from a page brings curly quotes, unbreakable spaces and fences, all hard to see.
    let mut line = start.chars().chain(after.chars().take_while(|it| *it != '\n'));
    if let Some(odd) = line.find(|it| *it == '`' || !(it.is_ascii() || it.is_alphanumeric())) {
        problem += &format!("; the line has the character {odd:?} (U+{:04X})", u32::from(odd));
    }
    ConfigError::new(Some(offset), problem)
}

/// Whether two words differ only in letter case and separators, as `in_flight` and `InFlight` do.
pub(super) fn is_spelling(written: &str, word: &str) -> bool {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        let letters = text.trim().bytes().filter(|byte| !matches!(byte, b'_' | b'-' | b' '));
        letters.map(|byte| byte.to_ascii_lowercase())
    }
    letters(written).eq(letters(word))
}
