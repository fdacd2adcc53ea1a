//! Reloading from files.
//!
//! They are polled and compared by content. Change events would miss a Kubernetes `ConfigMap`,
//! whose visible link never changes, and files on NFS.

use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

use super::document::{Document, Format};
use super::follow::off_executor;
use super::{ConfigError, Import, cut};
use crate::engine::Sentinel;
use crate::rule::Rules;

/// How long a file that may be cut off must stay the same before it is believed.
const PATIENCE: Duration = Duration::from_secs(5);

/// What [`Sentinel::watch`] watches, and how often it looks. A path converts into it, and so
/// does an [`Import`] with files.
///
/// ```no_run
/// use std::time::Duration;
/// use tower_sentinel::config::Watch;
///
/// # async fn run(sentinel: tower_sentinel::Sentinel) {
/// tokio::spawn(sentinel.watch(Watch::from("rules.toml").every(Duration::from_secs(5))));
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Watch {
    source: Source,
    every: Duration,
}

#[derive(Clone, Debug)]
enum Source {
    File(PathBuf),
    Import(Import),
}

impl<P: AsRef<Path>> From<P> for Watch {
    fn from(path: P) -> Self {
        Self::of(Source::File(path.as_ref().to_owned()))
    }
}

impl From<Import> for Watch {
    fn from(import: Import) -> Self {
        Self::of(Source::Import(import))
    }
}

impl Watch {
    fn of(source: Source) -> Self {
        Self { source, every: Duration::from_millis(500) }
    }

    /// Sets the time between two looks. The default is 500 ms, and the least is 1 ms.
    pub fn every(mut self, interval: Duration) -> Self {
        self.every = interval.max(Duration::from_millis(1));
        self
    }
}

impl Sentinel {
    /// Returns a future that [reloads](Self::reload) whenever a file changes, for as long as it is
    /// polled. Spawn it on Tokio, whose blocking pool does the reading.
    ///
    /// A change counts once two looks in a row find the same text, which takes up to a second. A
    /// missing, empty, cut off or invalid file leaves the old rules in force, and shows in the log
    /// and the [diagnostics](Self::diagnostics).
    ///
    /// TOML that is cut off between two lines can be valid. So a version must stay the same for 5
    /// seconds if it has lost its last rule or a field of that rule, or if it ends in a new limit
    /// without `by` or a new deny rule without a test. Make `# end` the last line to spare that wait,
    /// and to be safe from a longer stall: a later version that has lost the line counts as cut off.
    ///
    /// ```no_run
    /// use tower_sentinel::{Rules, Sentinel};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let sentinel = Sentinel::new(Rules::from_file("rules.toml")?)?;
    /// tokio::spawn(sentinel.watch("rules.toml"));
    /// # Ok(()) }
    /// ```
    // Boxed, since `impl Future` would keep a borrowed path borrowed.
    #[must_use = "nothing is watched until the future is spawned or awaited"]
    pub fn watch(&self, files: impl Into<Watch>) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        let Watch { source, every } = files.into();
        let sentinel = self.clone();
        let mut watcher =
            Watcher { sentinel, source, every, seen: None, stage: Stage::Changed, good: None };
        Box::pin(async move {
            while let Some(same) = off_executor(move || watcher.look()).await {
                watcher = same;
                tokio::time::sleep(every).await;
            }
        })
    }
}

/// What one look finds in the files.
type Contents = Result<Vec<Document<'static>>, ConfigError>;

/// How far the watcher has got with what it last saw.
#[derive(Clone, Copy)]
enum Stage {
    Changed,
    /// It may be cut off, and has been the same for this long.
    Doubted(Duration),
    /// It has been applied or reported.
    Handled,
}

struct Watcher {
    sentinel: Sentinel,
    source: Source,
    every: Duration,
    /// What the last look found.
    seen: Option<Contents>,
    stage: Stage,
    /// The text of the TOML file whose rules were last in force.
    good: Option<String>,
}

/// Only TOML can be valid when cut off. An import's files are all JSON.
fn toml(contents: &Contents) -> Option<&Document<'static>> {
    contents.as_ref().ok()?.first().filter(|it| it.format == Format::Toml)
}

impl Watcher {
    fn look(mut self) -> Self {
        let contents = match &self.source {
            Source::File(path) => Document::read(path, Format::of(path)).map(|it| vec![it]),
            Source::Import(import) => import.documents(),
        };
        self.stage = match (&self.seen, self.stage) {
            // Most programs have just loaded the same file.
            (None, _) if self.rules(&contents).is_ok_and(|it| it == self.sentinel.rules()) => {
                self.remember(&contents)
            }
            (seen, _) if seen.as_ref() != Some(&contents) => Stage::Changed,
            (_, Stage::Handled) => Stage::Handled,
            (_, Stage::Changed) => self.settle(&contents, self.every),
            (_, Stage::Doubted(time)) if time + self.every < PATIENCE => {
                Stage::Doubted(time + self.every)
            }
            (_, Stage::Doubted(_)) => self.settle(&contents, PATIENCE),
        };
        Self { seen: Some(contents), ..self }
    }

    /// Applies, reports or doubts contents that have been the same for `time`.
    fn settle(&mut self, contents: &Contents, time: Duration) -> Stage {
        let rules = self.rules(contents);
        if let (Ok(rules), Some(document)) = (&rules, toml(contents))
            && time < PATIENCE
            && self.may_be_cut(rules, &document.text)
        {
            tracing::info!(
                "The rule file may be cut off, so it is loaded once it has stayed the same for \
                 {PATIENCE:?}"
            );
            return Stage::Doubted(time);
        }
        match rules.and_then(|rules| self.apply(rules, contents)) {
            Ok(()) => self.remember(contents),
            Err(error) => {
                self.sentinel.reload_failed(&error);
                Stage::Handled
            }
        }
    }

    fn may_be_cut(&self, rules: &Rules, text: &str) -> bool {
        let in_force = self.sentinel.rules();
        // An engine that is waiting for its first rules has no limits meanwhile.
        let is_first_load = self.good.is_none() && in_force.rules.is_empty();
        !is_first_load
            && cut::is_suspected(&in_force, rules, self.good.as_deref().unwrap_or(""), text)
    }

    fn remember(&mut self, in_force: &Contents) -> Stage {
        self.good = toml(in_force).map(|it| it.text.to_string());
        Stage::Handled
    }

    fn apply(&self, rules: Rules, contents: &Contents) -> Result<(), ConfigError> {
        self.sentinel.try_reload(rules).map_err(|error| match (&self.source, contents.as_deref()) {
            (Source::File(_), Ok([document])) => document.locate(&error),
            _ => ConfigError::new(None, format!("imported {error}")),
        })
    }

    fn rules(&self, contents: &Contents) -> Result<Rules, ConfigError> {
        let documents = contents.as_ref().map_err(Clone::clone)?;
        if let Source::Import(import) = &self.source {
            let imported = import.convert(documents)?;
            imported.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
            return Ok(imported.rules);
        }
        let document = &documents[0];
        let rules = document.rules()?;
        if let Some(problem) = self.good.as_deref().and_then(|it| cut::proof(it, &document.text)) {
            let end = document.text.trim_end().len();
            return Err(document.place(ConfigError::new(Some(end), problem)));
        }
        Ok(rules)
    }
}
