//! From Java's names of resources to patterns.

use super::entry::Entry;
use crate::config::Result;
use crate::rule::{Key, Methods};

pub(super) struct Resource {
    pub(super) pattern: String,
    /// Whether each name that matches has its own allowance, as under one of Java's regexes.
    pub(super) is_regex: bool,
}

impl Resource {
    /// The key that keeps allowances apart: the resource under a regex, and `own`.
    pub(super) fn key(&self, own: Option<Key>) -> Option<Key> {
        let parts: Vec<Key> =
            self.is_regex.then_some(Key::Resource).into_iter().chain(own).collect();
        (!parts.is_empty()).then(|| Key::all(parts))
    }
}

impl Entry<'_> {
    pub(super) fn resource(&mut self) -> Result<Resource> {
        let is_regex = self.fields.flag("regex")?;
        Ok(Resource { pattern: self.pattern("resource", is_regex)?, is_regex })
    }

    pub(super) fn pattern(&mut self, field: &'static str, is_regex: bool) -> Result<String> {
        let name = self.text(field)?.ok_or_else(|| self.error(field, "is missing or blank"))?;
        if let Some(pattern) = self.import.resources.get(name) {
            return Ok(pattern.clone());
        }
        let (method, rest) = match name.split_once(':') {
            Some((method, path))
                if path.starts_with('/')
                    && Methods::of(&method.to_ascii_uppercase()) != Methods::OTHER =>
            {
                (format!("{} ", method.to_ascii_uppercase()), path)
            }
            _ => (String::new(), name),
        };

        let pattern = if is_regex {
            from_regex(rest).ok_or_else(|| {
                let problem = "is a regex that can't be expressed; only plain text with `.*` at \
                               its end can, or give a pattern to `Import::resource`";
                self.error(field, problem)
            })?
        } else if rest.starts_with('/') {
            from_path(rest)
        } else if rest.contains('*') {
            let problem = "has a `*`, which is plain text to Java and a wildcard here; if a \
                           wildcard is meant, give it to `Import::resource`";
            return Err(self.error(field, problem));
        } else {
            rest.to_owned()
        };
        if !is_regex && rest.contains('*') {
            self.warn(
                field,
                format!("is an exact name to Java, and becomes the pattern {pattern:?}"),
            );
        }
        Ok(method + &pattern)
    }
}

/// Spring's route templates and URL cleaners write `/**`, `/*/` and `/:id`.
fn from_path(path: &str) -> String {
    let (path, tail) = path.strip_suffix("/**").map_or((path, ""), |path| (path, "/*"));
    let segment = |(at, segment): (usize, &str)| match segment.strip_prefix(':') {
        Some(name) => format!("{{{name}}}"),
        None if segment == "*" => format!("{{segment{at}}}"),
        None => segment.to_owned(),
    };
    path.split('/').enumerate().map(segment).collect::<Vec<_>>().join("/") + tail
}

fn from_regex(regex: &str) -> Option<String> {
    let regex = regex.strip_prefix('^').unwrap_or(regex);
    let regex = regex.strip_suffix('$').unwrap_or(regex);
    let (plain, tail) = regex.strip_suffix(".*").map_or((regex, ""), |plain| (plain, "*"));
    let (mut text, mut rest) = (String::new(), plain.chars());
    while let Some(next) = rest.next() {
        text.push(match next {
            '\\' => rest.next().filter(|escaped| ".-/:_()$".contains(*escaped))?,
            special if ".*+?|^$()[]{}".contains(special) => return None,
            plain => plain,
        });
    }
    Some(text + tail)
}
