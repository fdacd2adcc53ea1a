//! From Spring's route templates to patterns, which have one plain parameter in a segment at most.

/// How much more a pattern matches than its template.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    #[default]
    Same,
    Wider,
    /// The template's last segments are lost, and the pattern matches all below the others.
    Subtree,
}

#[derive(Default)]
pub(super) struct Route {
    pub(super) pattern: String,
    pub(super) fit: Fit,
    /// Whether the template has a `*` outside braces.
    pub(super) has_star: bool,
}

impl Route {
    /// Gives `None` for a path that is no template. `is_key` tells if a key reads a parameter.
    pub(super) fn of(path: &str, is_key: impl Fn(&str) -> bool) -> Option<Self> {
        let parts = parts(path)?;
        let segments: Vec<_> = parts.split(|part| *part == "/").skip(1).collect();
        let mut route = Self { has_star: parts.contains(&"*"), ..Self::default() };
        for (segment, place) in segments.iter().zip(1..) {
            let is_last = place == segments.len();
            let rest = segment.first().and_then(|it| it.strip_prefix("{*")?.strip_suffix('}'));
            route.pattern.push('/');
            match segment {
                [whole] if is_last && rest.is_some_and(&is_key) => route.pattern += whole,
                // Spring's `{*rest}` also matches no segment at all, as `*` does here.
                [_] if is_last && rest.is_some() => route.pattern.push('*'),
                ["*", "*"] if is_last => route.pattern.push('*'),
                _ if *segment == ["*", "*"] || segment.iter().any(|it| spans_segments(it)) => {
                    return Some(Self { pattern: route.pattern + "*", fit: Fit::Subtree, ..route });
                }
                // As a parameter, `list*` would miss `list`.
                [text, "*"] | [text, "*", "*"] if is_last && !is_variable(text) => {
                    route.pattern.extend([*text, "*"]);
                    route.fit = Fit::Wider;
                }
                _ => route.push(segment, place),
            }
        }
        Some(route)
    }

    /// Makes one parameter of all from the segment's first variable to its last.
    fn push(&mut self, segment: &[&str], place: usize) {
        let Some(first) = segment.iter().position(|it| is_variable(it)) else {
            // URL cleaners write `:id`.
            let text = segment.concat();
            self.pattern += &text.strip_prefix(':').map_or(text.clone(), |it| format!("{{{it}}}"));
            return;
        };
        let last = segment.iter().rposition(|it| is_variable(it)).unwrap_or(first);
        let (prefix, suffix) = (segment[..first].concat(), segment[last + 1..].concat());
        let variables = &segment[first..=last];
        let braced = if let [only] = variables { name_and_regex(only) } else { None };

        let is_stars = variables.iter().all(|it| *it == "*");
        let takes_any = |(_, regex)| matches!(regex, "" | ".*" | ".+" | "[^/]*" | "[^/]+");
        if !is_stars && !braced.is_some_and(takes_any) {
            self.fit = Fit::Wider;
        }

        let name = braced.map_or_else(|| format!("segment{place}"), |(name, _)| name.to_owned());
        self.pattern += &format!("{prefix}{{{name}}}{suffix}");
    }
}

fn is_variable(part: &str) -> bool {
    part.starts_with(['*', '?', '{'])
}

fn name_and_regex(part: &str) -> Option<(&str, &str)> {
    let inside = part.strip_prefix('{')?.strip_suffix('}')?;
    let (name, regex) = inside.split_once(':').unwrap_or((inside, ""));
    Some((name.trim(), regex.trim()))
}

fn spans_segments(part: &str) -> bool {
    name_and_regex(part).is_some_and(|(_, regex)| regex.replace("[^/", "").contains('/'))
}

/// Splits a template into plain text, `/`, `*`, `?` and `{..}`.
fn parts(mut path: &str) -> Option<Vec<&str>> {
    let mut parts = Vec::new();
    while !path.is_empty() {
        let length = match path.find(['/', '*', '?', '{']) {
            Some(0) if path.starts_with('{') => closing_brace(path)? + 1,
            // That starts a query, and is no wildcard.
            Some(0) if path.starts_with('?') && path.contains('=') => return None,
            Some(0) => 1,
            next => next.unwrap_or(path.len()),
        };
        parts.push(&path[..length]);
        path = &path[length..];
    }
    Some(parts)
}

/// A regex may have braces of its own, in pairs or escaped.
fn closing_brace(text: &str) -> Option<usize> {
    let (mut depth, mut bytes) = (0, text.bytes().enumerate());
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'{' => depth += 1,
            b'}' if depth == 1 => return Some(at),
            b'}' => depth -= 1,
            _ => {}
        }
    }
    None
}
