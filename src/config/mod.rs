//! Rules as files, live reload, and the import of Java Sentinel's rules.
//!
//! ```no_run
//! use tower_sentinel::{Rules, SentinelLayer};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let layer = SentinelLayer::new(Rules::from_file("rules.toml")?);
//! tokio::spawn(layer.sentinel().watch("rules.toml"));
//! # Ok(()) }
//! ```
//!
//! A file uses the words of the builders:
//!
//! ```toml
//! exempt = ["/healthz"]
//!
//! [[rule]]
//! resource = "POST /login"
//! rate = "5/min"
//! by = "client-ip"
//!
//! [[rule]]
//! resource = "/pay"
//! breaker = { error_ratio = 0.5, min_requests = 20, open_for = "10s" }
//! ```
//!
//! - [`Rules`] reads and writes TOML and JSON. It also implements serde's traits, for formats
//!   that describe themselves, so it can sit inside an application's own configuration.
//! - [`Sentinel::watch`](crate::Sentinel::watch) follows a file, and
//!   [`Sentinel::follow`](crate::Sentinel::follow) any stream of rules.
//! - [`Import`] reads Java Sentinel's JSON.

mod document;
mod error;
mod fields;
mod follow;
mod import;
mod node;
mod read;
mod serde;
mod watch;
mod words;
mod write;

use std::path::Path;

use self::document::{Document, Format};
pub use self::error::{ConfigError, Warning};
pub use self::follow::Update;
pub use self::import::{Import, Imported, Kind};
pub use self::watch::Watch;
use crate::rule::Rules;

impl Rules {
    /// Reads a file: as JSON if its name ends in `.json`, `.jsonc` or `.json5`, and else as TOML.
    ///
    /// # Errors
    ///
    /// If the file can't be read, is over 32 MiB, is empty, or has an unknown field or an invalid
    /// rule. The error gives the file, line, rule and field.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        Document::read(path)?.rules(Format::of(path))
    }

    /// Reads TOML.
    ///
    /// ```
    /// use tower_sentinel::{Limit, Rules};
    ///
    /// let rules = Rules::from_toml("[[rule]]\nresource = '/search'\nrate = '100 per second'")?;
    /// assert_eq!(rules, Rules::builder().rule("/search", Limit::per_second(100)).build()?);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`from_file`](Self::from_file).
    pub fn from_toml(text: &str) -> Result<Self, ConfigError> {
        Document::of(text).rules(Format::Toml)
    }

    /// Reads JSON with the same fields as the TOML. It may have comments and trailing commas.
    ///
    /// For Java Sentinel's JSON, see [`Import`].
    ///
    /// # Errors
    ///
    /// As for [`from_file`](Self::from_file).
    pub fn from_json(text: &str) -> Result<Self, ConfigError> {
        Document::of(text).rules(Format::Json)
    }

    /// Writes TOML that reads back as equal rules. It includes the listed values of keys.
    pub fn to_toml(&self) -> String {
        write::toml(self)
    }

    /// Writes JSON that reads back as equal rules. It includes the listed values of keys.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("JSON can hold any node") + "\n"
    }
}
