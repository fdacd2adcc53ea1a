//! Reading a table's fields, with errors that name them.

use std::time::Duration;

use super::node::{Node, Value, is_spelling};
use super::{ConfigError, Result, words};
use crate::rule::MAX_AMOUNT;

/// A table whose fields are all known. A field that is `null` counts as left out.
pub(super) struct Fields<'a> {
    table: Field<'a>,
    found: Vec<Field<'a>>,
}

/// A value, and the name under which it was found.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    pub(super) node: &'a Node<'a>,
    parent: &'static str,
    pub(super) name: &'static str,
}

impl<'a> Fields<'a> {
    pub(super) fn get(&self, name: &str) -> Option<Field<'a>> {
        self.found.iter().find(|field| field.name == name).copied()
    }

    pub(super) fn read<T>(
        &self,
        name: &str,
        read: impl FnOnce(Field<'a>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(name).map(read).transpose()
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.read(name, Field::flag)?.unwrap_or(false))
    }

    pub(super) fn items(&self, name: &str) -> impl Iterator<Item = Field<'a>> + use<'a> {
        self.get(name).into_iter().flat_map(Field::items)
    }

    pub(super) fn require(&self, name: &'static str) -> Result<Field<'a>> {
        self.get(name).ok_or_else(|| self.error(name, "is missing"))
    }

    /// Falls back on `other` for the fields that this table leaves out.
    pub(super) fn or(mut self, other: Self) -> Self {
        self.found.extend(other.found);
        self
    }

    /// The one of `names` that the table must have.
    pub(super) fn one_of(&self, names: &[&str]) -> Result<Field<'a>> {
        let mut given = self.found.iter().filter(|field| names.contains(&field.name));
        match (given.next(), given.next()) {
            (Some(only), None) => Ok(*only),
            (Some(first), Some(second)) => Err(second
                .error(format!("can't be combined with `{}`; write a rule for each", first.name))),
            (None, _) => Err(self.table.error(format!("needs one of {}", quoted(names)))),
        }
    }

    /// An error at the field, or at the table if the field is left out.
    pub(super) fn error(&self, name: &'static str, problem: impl Into<String>) -> ConfigError {
        self.get(name)
            .unwrap_or(Field { parent: self.table.name, name, ..self.table })
            .error(problem)
    }
}

fn quoted(names: &[&str]) -> String {
    format!("`{}`", names.join("`, `"))
}

fn path(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

impl<'a> Field<'a> {
    /// A whole file or a whole rule, whose fields need no prefix.
    pub(super) fn root(node: &'a Node<'a>) -> Self {
        Self { node, parent: "", name: "" }
    }

    pub(super) fn error(self, problem: impl Into<String>) -> ConfigError {
        ConfigError::new(self.node.offset, problem).in_field(&path(self.parent, self.name))
    }

    pub(super) fn is_table(self) -> bool {
        matches!(self.node.value, Value::Table(_))
    }

    pub(super) fn table(self, known: &[&'static str]) -> Result<Fields<'a>> {
        self.table_of(self.node.entries(), known)
    }

    /// Reads `entries` as this table's own.
    pub(super) fn table_of(
        self,
        entries: impl Iterator<Item = (&'a str, &'a Node<'a>)>,
        known: &[&'static str],
    ) -> Result<Fields<'a>> {
        if !self.is_table() {
            return Err(self.error(format!("must be a table with fields from {}", quoted(known))));
        }
        let mut fields = Fields { table: self, found: Vec::new() };
        for (written, node) in entries {
            let exact = known.iter().find(|name| **name == written);
            let name = (exact.or_else(|| known.iter().find(|name| is_spelling(written, name))))
                .ok_or_else(|| self.unknown(written, node, known))?;
            let field = Field { node, parent: self.name, name };
            if fields.get(name).is_some() {
                return Err(field.error("is given twice"));
            }
            if !matches!(node.value, Value::Null) {
                fields.found.push(field);
            }
        }
        Ok(fields)
    }

    fn unknown(self, written: &str, node: &'a Node<'a>, known: &[&str]) -> ConfigError {
        let lower: String = written.chars().take(40).flat_map(char::to_lowercase).collect();
        let distances =
            known.iter().map(|it| (strsim::osa_distance(&lower, &it.to_lowercase()), it));
        let hint = match distances.min().filter(|(distance, it)| *distance <= it.len().div_ceil(4))
        {
            Some((_, close)) => format!("did you mean `{close}`?"),
            // In `tier = { sk_live_1 = 100 }`, the unknown name is an API key.
            None if known.contains(&"values") => {
                let problem = format!("has an unknown field; it takes {}", quoted(known));
                return Self { node, ..self }.error(problem);
            }
            None => format!("the fields are {}", quoted(known)),
        };
        ConfigError::new(node.offset, format!("is not a known field; {hint}"))
            .in_field(&path(self.name, written))
    }

    pub(super) fn items(self) -> impl Iterator<Item = Self> {
        self.node.items().iter().map(move |node| Self { node, ..self })
    }

    pub(super) fn each<T>(self, read: impl FnMut(Self) -> Result<T>) -> Result<Vec<T>> {
        self.items().map(read).collect()
    }

    /// Numbers and booleans may be in quotes, as the environment and many consoles give them.
    pub(super) fn parse<T>(
        self,
        expected: &str,
        parse: impl FnOnce(&'a str) -> Option<T>,
    ) -> Result<T> {
        let parsed = self.node.scalar().and_then(|text| parse(text.trim()));
        parsed.ok_or_else(|| self.error(format!("must be {expected}")))
    }

    pub(super) fn rate(self) -> Result<(u64, Duration)> {
        self.check_unit(words::rate)?;
        let expected =
            "a whole number in a period, such as \"100/s\", \"5 per minute\" or \"1/2s\"";
        self.parse(expected, words::rate)
    }

    /// Explains a value that `parse` would take but for a capital `M`.
    fn check_unit<T>(self, parse: fn(&str) -> Option<T>) -> Result<()> {
        let text = self.node.scalar().unwrap_or_default();
        if parse(text).is_none() && parse(&text.replace('M', "m")).is_some() {
            return Err(self.error(
                "has the unit `M`, which could be a minute or a month; write `min`, or `month` for \
                 30.44 days",
            ));
        }
        Ok(())
    }

    pub(super) fn text(self) -> Result<&'a str> {
        match &self.node.value {
            Value::Text(text) => Ok(text),
            Value::Number(id) if id.bytes().all(|byte| byte.is_ascii_digit()) => Ok(id),
            _ => Err(self.error("must be text in quotes")),
        }
    }

    pub(super) fn flag(self) -> Result<bool> {
        self.parse("true or false", |text| text.to_ascii_lowercase().parse().ok())
    }

    pub(super) fn number(self) -> Result<f64> {
        self.parse("a number", words::number)
    }

    pub(super) fn whole(self) -> Result<u32> {
        self.whole_up_to(u32::MAX.into()).map(|whole| whole as u32)
    }

    pub(super) fn amount(self) -> Result<u64> {
        self.whole_up_to(MAX_AMOUNT)
    }

    fn whole_up_to(self, most: u64) -> Result<u64> {
        let is_float = matches!(self.node.value, Value::Number(_));
        let whole = |text| {
            words::whole(text).or_else(|| {
                // Only in quotes could `1.000` be a thousand.
                let number = words::number(text).filter(|_| is_float || text.ends_with(".0"))?;
                Some(number as u64).filter(|whole| *whole as f64 == number)
            })
        };
        let whole = self.node.scalar().and_then(|text| whole(text.trim())).filter(|it| *it <= most);
        whole.ok_or_else(|| self.error(format!("must be a whole number from 0 to {most}")))
    }

    pub(super) fn ratio(self) -> Result<f64> {
        self.parse("a ratio such as 0.5 or \"50%\"", words::ratio)
    }

    pub(super) fn time(self) -> Result<Duration> {
        self.check_unit(words::time)?;
        self.parse("a time with its unit, such as \"500ms\", \"10s\" or \"5min\"", words::time)
    }
}
