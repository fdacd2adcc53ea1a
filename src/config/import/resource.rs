//! From Java's names of resources to patterns.

use super::Kind;
use super::entry::Entry;
use super::route::{Fit, Route};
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
            self.route(field, rest)?
        } else if rest.contains('*') {
            let problem = "has a `*`, which is plain text to Java and a wildcard here; if a \
                           wildcard is meant, give it to `Import::resource`";
            return Err(self.error(field, problem));
        } else {
            rest.to_owned()
        };
        Ok(method + &pattern)
    }

    /// The pattern for one of Spring's templates, with a warning if it matches other paths.
    fn route(&mut self, field: &'static str, path: &str) -> Result<String> {
        let keys = || self.import.params.values().chain([&self.import.origin]);
        let is_key = |name: &str| keys().any(|key| key.parts().contains(&Key::path(name)));
        // What is wrong with a path that is no template is found when its rule is added.
        let Some(route) = Route::of(path, is_key) else { return Ok(path.to_owned()) };
        let Route { pattern, fit, has_star } = route;

        let shuts_out = field == "resource"
            && match self.kind {
                Kind::Authority => true,
                Kind::Degrade => false,
                _ => self.count().is_ok_and(|count| count == 0.0),
            };
        let problem = match fit {
            Fit::Subtree if shuts_out => {
                let problem = format!(
                    "can only become the pattern {pattern:?}, on all of which this rule would \
                     refuse requests; give the pattern that is meant to `Import::resource`"
                );
                return Err(self.error(field, problem));
            }
            Fit::Same if !has_star => return Ok(pattern),
            Fit::Same => format!("is an exact name to Java, and becomes the pattern {pattern:?}"),
            _ if shuts_out => format!(
                "becomes the wider pattern {pattern:?}, so requests that Java admits are refused \
                 on any other route that it matches"
            ),
            _ => format!("becomes the wider pattern {pattern:?}, and counts all that it matches"),
        };

        self.warn(field, problem);
        Ok(pattern)
    }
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
