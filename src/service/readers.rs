use std::borrow::Cow;
use std::sync::Arc;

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
    pub(crate) fn key(&self, request: &R, wanted: &str, mut each: impl FnMut(Value<'_>)) {
        let reader = self.keys.iter().find(|(name, _)| name == wanted);
        if let Some(value) = reader.and_then(|(_, read)| read(request)) {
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
