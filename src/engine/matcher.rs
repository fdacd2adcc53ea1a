//! Finding every pattern that matches a name, in time that does not grow with their number.

use foldhash::HashMap;
use smallvec::SmallVec;

use crate::rule::{PathView, Pattern, Segment, Tail};

pub(super) type Ids = SmallVec<[u32; 16]>;

/// A tree of patterns, one level for each segment.
#[derive(Default)]
pub(super) struct Matcher {
    literals: HashMap<String, Matcher>,
    parameters: Vec<(Segment, Matcher)>,
    ends_here: Vec<u32>,
    takes_rest: Vec<u32>,
    /// The wildcard patterns, grouped by the length of the text before the `*`.
    wildcards: Vec<(usize, HashMap<String, Vec<u32>>)>,
}

fn find_or_push<T>(
    list: &mut Vec<T>,
    is_it: impl Fn(&T) -> bool,
    new: impl FnOnce() -> T,
) -> &mut T {
    let at = list.iter().position(is_it).unwrap_or_else(|| {
        list.push(new());
        list.len() - 1
    });
    &mut list[at]
}

/// There are nearly always none or one, for which a general copy is slow.
#[inline]
fn add(found: &mut Ids, ids: &[u32]) {
    ids.iter().for_each(|id| found.push(*id));
}

impl Matcher {
    pub(super) fn insert(&mut self, pattern: &Pattern, id: u32) {
        let node = pattern.segments.iter().fold(self, |node, segment| match segment {
            Segment::Literal(text) => node.literals.entry(text.clone()).or_default(),
            Segment::Parameter { .. } => {
                let new = || (segment.clone(), Self::default());
                &mut find_or_push(&mut node.parameters, |(it, _)| it.same_shape(segment), new).1
            }
        });
        match &pattern.tail {
            Tail::Nothing => node.ends_here.push(id),
            Tail::Rest(_) => node.takes_rest.push(id),
            Tail::Prefix(text) => {
                let new = || (text.len(), HashMap::default());
                let (_, texts) = find_or_push(&mut node.wildcards, |(n, _)| *n == text.len(), new);
                texts.entry(text.clone()).or_default().push(id);
            }
        }
    }

    /// Matches a route template, whose parameters only parameters match.
    pub(super) fn find_route(&self, route: &str) -> Ids {
        let mut found = Ids::new();
        self.walk(PathView::Literal.segments(route).iter().map(AsRef::as_ref), true, &mut found);
        found
    }

    /// Matches a request's path, or any other name.
    #[inline]
    pub(super) fn find(&self, name: &str, is_normal: bool, found: &mut Ids) {
        if is_normal {
            return self.walk(PathView::normal_segments(name), false, found);
        }
        for reading in [PathView::Literal, PathView::Resolved] {
            self.walk(reading.segments(name).iter().map(AsRef::as_ref), false, found);
        }
        found.sort_unstable();
        found.dedup();
    }

    fn walk<'a>(
        &self,
        mut segments: impl Iterator<Item = &'a str> + Clone,
        is_route: bool,
        found: &mut Ids,
    ) {
        let segment = segments.next();
        let next = segment.unwrap_or("");
        for (length, texts) in &self.wildcards {
            if let Some(ids) = next.get(..*length).and_then(|start| texts.get(start)) {
                add(found, ids);
            }
        }
        if segment.is_none() {
            return add(found, &self.ends_here);
        }

        if is_route && next.starts_with("{*") {
            return add(found, &self.takes_rest);
        }
        let template = if is_route { Segment::parse(next).ok() } else { None };
        let text = if let Some(Segment::Literal(text)) = &template { text } else { next };
        if let Some(node) = self.literals.get(text) {
            node.walk(segments.clone(), is_route, found);
        }
        for (parameter, node) in &self.parameters {
            if template.as_ref().map_or_else(|| parameter.fits(next), |it| it.same_shape(parameter))
            {
                node.walk(segments.clone(), is_route, found);
            }
        }
        if !is_route {
            add(found, &self.takes_rest);
        }
    }

    /// An upper bound on how many patterns one name can match, and the last of those patterns.
    pub(super) fn most_matches(&self) -> (usize, u32) {
        let of = |ids: &Vec<u32>| (ids.len(), ids.last().copied().unwrap_or(0));
        let both = |a: (usize, u32), b: (usize, u32)| (a.0 + b.0, a.1.max(b.1));
        let literal = self.literals.values().map(Self::most_matches).max().unwrap_or_default();
        let parameters = self.parameters.iter().map(|(_, node)| node.most_matches());
        let below = parameters.fold(both(literal, of(&self.takes_rest)), both);
        let wildcards = self.wildcards.iter().filter_map(|(_, texts)| texts.values().map(of).max());
        wildcards.fold(below.max(of(&self.ends_here)), both)
    }
}
