use crate::rule::{Key, Methods, Value};

/// All that the engine reads from a request, of whatever type.
pub(crate) trait Attributes {
    fn name(&self) -> Name<'_>;

    fn cost(&self) -> u32;

    /// If so, the request's entry may be one that [must](super::Entry::must_wait).
    fn may_wait(&self) -> bool;

    /// Passes each value that the request gives for `key` to `each`.
    fn values(&self, key: &Key, each: impl FnMut(Value<'_>));

    /// A named number, if the request has it.
    fn number(&self, name: &str) -> Option<u64>;

    fn wants_quota(&self) -> bool {
        false
    }

    fn method(&self) -> Methods {
        Methods::OTHER
    }

    /// The path that holds the values of a pattern's parameters, if that is not the resource.
    fn path(&self) -> Option<&str> {
        None
    }

    /// The same without any prefix that a nested router has stripped, which is quicker to find.
    fn local_path(&self) -> Option<&str> {
        None
    }
}

/// What a request is called, and how far that can be trusted.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Name<'a> {
    /// A router's template. There are only as many as the application has routes.
    Route(&'a str),
    /// A name from the application, which may well have taken it from the client.
    Given(&'a str),
    /// The path of a request. The closest pattern that it matches names its resource.
    Path(&'a str),
}
