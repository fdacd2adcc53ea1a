use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::rule::{Input, Value};

pub(crate) type ReadName<R> = Arc<dyn Fn(&R) -> Cow<'_, str> + Send + Sync>;
type ReadKey<R> = Arc<dyn Fn(&R) -> Option<Cow<'_, str>> + Send + Sync>;
type ReadNumber<R> = Arc<dyn Fn(&R) -> Option<u64> + Send + Sync>;
type ReadCost<R> = Arc<dyn Fn(&R) -> u32 + Send + Sync>;

/// The application's closures for the cost, the named keys and the named numbers of a request of
/// type `R`.
#[expect(missing_debug_implementations, reason = "public only because a sealed trait names it")]
pub struct Readers<R> {
    pub(crate) cost: Option<ReadCost<R>>,
    named: Vec<(String, Reader<R>)>,
}

pub(crate) enum Reader<R> {
    Key(ReadKey<R>),
    Number(ReadNumber<R>),
}

impl<R> Reader<R> {
    fn is_key(&self) -> bool {
        matches!(self, Self::Key(_))
    }

    pub(crate) fn input(&self, name: &str) -> Input {
        if self.is_key() { Input::Key(name.to_owned()) } else { Input::Number(name.to_owned()) }
    }
}

impl<R> Readers<R> {
    pub(crate) fn set(&mut self, name: String, reader: Reader<R>) {
        self.named.retain(|(other, it)| *other != name || it.is_key() != reader.is_key());
        self.named.push((name, reader));
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.cost.is_none() && self.named.is_empty()
    }

    pub(crate) fn has_numbers(&self) -> bool {
        self.named.iter().any(|(_, reader)| !reader.is_key())
    }

    pub(crate) fn inputs(&self) -> impl Iterator<Item = Input> {
        self.named.iter().map(|(name, reader)| reader.input(name))
    }

    #[inline]
    pub(crate) fn cost(&self, request: &R) -> u32 {
        self.cost.as_ref().map_or(1, |cost| cost(request))
    }

    #[inline]
    pub(crate) fn named<'a>(&'a self, request: &'a R) -> Named<'a, R> {
        Named { readers: self, request, read: RefCell::default() }
    }
}

enum Read<'a> {
    Key(Cow<'a, str>),
    Number(u64),
    Nothing,
}

/// The named keys and numbers of one request. Each closure runs at most once, however many rules ask.
pub(crate) struct Named<'a, R> {
    readers: &'a Readers<R>,
    request: &'a R,
    /// With the position of each one's reader.
    read: RefCell<SmallVec<[(usize, Read<'a>); 4]>>,
}

impl<R> Named<'_, R> {
    #[inline]
    fn read<T>(&self, name: &str, is_key: bool, using: impl FnOnce(&Read<'_>) -> T) -> Option<T> {
        let named = &self.readers.named;
        let reader =
            named.iter().position(|(it, reader)| it == name && reader.is_key() == is_key)?;
        let mut read = self.read.borrow_mut();
        let at = read.iter().position(|(it, _)| *it == reader).unwrap_or_else(|| {
            read.push((
                reader,
                match &named[reader].1 {
                    Reader::Key(key) => key(self.request).map_or(Read::Nothing, Read::Key),
                    Reader::Number(number) => {
                        number(self.request).map_or(Read::Nothing, Read::Number)
                    }
                },
            ));
            read.len() - 1
        });
        Some(using(&read[at].1))
    }

    #[inline]
    pub(crate) fn value(&self, name: &str, mut each: impl FnMut(Value<'_>)) {
        self.read(name, true, |read| {
            if let Read::Key(value) = read {
                each(Value::Text(value.as_bytes()));
            }
        });
    }

    pub(crate) fn number(&self, name: &str) -> Option<u64> {
        self.read(name, false, |read| if let Read::Number(it) = read { Some(*it) } else { None })?
    }
}

impl<R> Default for Readers<R> {
    fn default() -> Self {
        Self { cost: None, named: Vec::new() }
    }
}

impl<R> Clone for Readers<R> {
    fn clone(&self) -> Self {
        Self { cost: self.cost.clone(), named: self.named.clone() }
    }
}

impl<R> Clone for Reader<R> {
    fn clone(&self) -> Self {
        match self {
            Self::Key(read) => Self::Key(read.clone()),
            Self::Number(read) => Self::Number(read.clone()),
        }
    }
}
