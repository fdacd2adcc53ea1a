//! Values that are read from a tree and written to one, and structs of them.

use std::time::Duration;

use super::Result;
use super::fields::{Field, Fields};
use super::node::Value;
use crate::rule::Time;

/// A field's word and its value. `Null` leaves the field out.
pub(super) type Entry = (&'static str, Value<'static>);

/// A type that a field can have.
pub(super) trait Setting: Sized {
    fn read(field: Field<'_>) -> Result<Self>;

    fn write(&self) -> Value<'static>;
}

macro_rules! scalar {
    ($type:ty, $read:expr, $write:expr) => {
        impl Setting for $type {
            fn read(field: Field<'_>) -> Result<Self> {
                $read(field).map(Self::from)
            }

            fn write(&self) -> Value<'static> {
                $write(self)
            }
        }
    };
}

scalar!(bool, Field::flag, |flag: &bool| Value::Bool(*flag));
scalar!(u32, Field::whole, Value::number);
scalar!(u64, Field::amount, Value::number);
scalar!(String, Field::text, Value::text);
scalar!(Duration, Field::time, |time: &Duration| Value::text(Time(*time)));

impl<T: Setting> Setting for Option<T> {
    fn read(field: Field<'_>) -> Result<Self> {
        T::read(field).map(Some)
    }

    fn write(&self) -> Value<'static> {
        self.as_ref().map_or(Value::Null, T::write)
    }
}

/// A struct with fields that a file may leave out.
pub(super) trait Options: Sized {
    const WORDS: &[&str];

    /// Replaces the options that `fields` gives.
    fn with(self, fields: &Fields<'_>) -> Result<Self>;

    /// An entry for each word, which is `Null` if the option has its default.
    fn entries(&self, default: &Self) -> Vec<Entry>;
}

/// Implements [`Options`] from a list of fields. A field's word is its name, or else follows `as`.
/// Those that aren't options go after `except`, and one that is in neither list is a compile error.
macro_rules! options {
    (@word $field:ident) => { stringify!($field) };
    (@word $field:ident $word:literal) => { $word };
    ($type:ty { $($field:ident $(as $word:literal)?),* $(,)? } $(except $($other:ident),*)?) => {
        impl Options for $type {
            const WORDS: &[&str] = &[$(options!(@word $field $($word)?)),*];

            fn with(self, fields: &Fields<'_>) -> Result<Self> {
                $(let $field = fields.read(options!(@word $field $($word)?), Setting::read)?;)*
                Ok(Self { $($field: $field.unwrap_or(self.$field),)* $($($other: self.$other),*)? })
            }

            fn entries(&self, default: &Self) -> Vec<Entry> {
                let values = [$((self.$field != default.$field).then(|| self.$field.write())),*];
                let values = values.map(|changed| changed.unwrap_or(Value::Null));
                Self::WORDS.iter().copied().zip(values).collect()
            }
        }
    };
}

pub(super) use options;
