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
//! - [`Rules`](crate::Rules) reads and writes TOML and JSON. It also implements serde's traits, for
//!   formats that describe themselves, so it can sit inside an application's own configuration.
//! - [`Sentinel::watch`](crate::Sentinel::watch) follows a file, and
//!   [`Sentinel::follow`](crate::Sentinel::follow) any stream of rules.
//! - [`Import`] reads Java Sentinel's JSON.

mod cut;
mod document;
mod error;
mod fields;
mod file;
mod follow;
mod import;
mod node;
#[cfg(feature = "dashboard")]
pub(crate) mod patch;
mod serde;
mod setting;
mod text;
mod vocabulary;
mod watch;
mod words;

use self::error::Result;
pub use self::error::{ConfigError, Warning};
pub use self::follow::Update;
#[cfg(feature = "dashboard")]
pub(crate) use self::follow::off_executor;
pub use self::import::{Import, Imported, Kind};
pub use self::watch::Watch;
