use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::rule::Value;

pub(crate) type ReadName<R> = Arc<dyn Fn(&R) -> Cow<'_, str> + Send + Sync>;
type ReadKey<R> = Arc<dyn Fn(&R) -> Option<Cow<'_, str>> + Send + Sync>;
type ReadCost<R> = Arc<dyn Fn(&R) -> u32 + Send + Sync>;

/// The application's closures for the cost and the named keys of a request of type `R`.
#[expect(missing_debug_implementations, reason = "public only because a sealed trait names it")]
pub struct Readers<R> {
    pub(crate) cost: Option<ReadCost<R>>,
    keys: Vec<(String, ReadKey<R>)>,
}

impl<R> Readers<R> {
    pub(crate) fn set_key(&mut self, name: String, read: ReadKey<R>) {
        self.keys.retain(|(other, _)| *other != name);
        self.keys.push((name, read));
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.cost.is_none() && self.keys.is_empty()
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.keys.iter().map(|(name, _)| name.as_str())
    }

    #[inline]
    pub(crate) fn cost(&self, request: &R) -> u32 {
        self.cost.as_ref().map_or(1, |cost| cost(request))
    }

    #[inline]
    pub(crate) fn keys<'a>(&'a self, request: &'a R) -> NamedKeys<'a, R> {
        NamedKeys { readers: self, request, read: RefCell::default() }
    }
}

/// A key's position, and its value.
type Read<'a> = (usize, Option<Cow<'a, str>>);

/// The named keys of one request. Each closure runs at most once, however many rules ask.
pub(crate) struct NamedKeys<'a, R> {
    readers: &'a Readers<R>,
    request: &'a R,
    read: RefCell<SmallVec<[Read<'a>; 4]>>,
}

impl<R> NamedKeys<'_, R> {
    #[inline]
    pub(crate) fn value(&self, name: &str, mut each: impl FnMut(Value<'_>)) {
        let Some(key) = self.readers.keys.iter().position(|(it, _)| it == name) else { return };
        let mut read = self.read.borrow_mut();
        let at = read.iter().position(|(it, _)| *it == key).unwrap_or_else(|| {
            read.push((key, self.readers.keys[key].1(self.request)));
            read.len() - 1
        });
        if let Some(value) = &read[at].1 {
            each(Value::Text(value.as_bytes()));
        }
    }
}

impl<R> Default for Readers<R> {
    fn default() -> Self {
        Self { cost: None, keys: Vec::new() }
    }
}

impl<R> Clone for Readers<R> {
    fn clone(&self) -> Self {
        Self { cost: self.cost.clone(), keys: self.keys.clone() }
    }
}
