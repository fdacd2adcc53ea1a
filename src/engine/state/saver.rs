//! The thread that writes the state file.

use std::hash::{BuildHasher, RandomState};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::file::{self, Contents, StateError};
use super::rules::{SavedRule, restore};
use crate::clock::Clock;
use crate::engine::DiagnosticKind;
use crate::engine::events::EventBus;
use crate::engine::hasher::KeyHasher;
use crate::engine::rule_set::RuleSet;
use crate::rule::Fault;
use crate::sync::Mutex;

/// The pause between saves is a hundred times as long as the last one took, within these bounds.
const PAUSE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

/// An engine's state file. Dropping it saves once more, and ends the thread.
pub(in crate::engine) struct StateFile {
    saver: Arc<Saver>,
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct Saver {
    path: PathBuf,
    secret: [u8; 16],
    clock: Clock,
    events: Arc<EventBus>,
    state: Mutex<State>,
    /// A checksum of the tables that were last written. Locked for the whole of a save, so that an
    /// older one never replaces a newer.
    written: Mutex<Option<u64>>,
}

#[derive(Default)]
struct State {
    /// `None` until the engine is built. Nothing is written before.
    rules: Option<Arc<RuleSet>>,
    /// What was loaded for rules that are not in force. They may yet come, as from a stream.
    unclaimed: Vec<SavedRule>,
    journal: Vec<u8>,
    /// What the rules of these names could take only in part, before operators' overrides were laid on them.
    cut_short: Vec<(Arc<str>, SavedRule)>,
}

impl StateFile {
    /// Reads the file, and has the clock go on from its time.
    pub(in crate::engine) fn open(
        path: &Path,
        clock: &mut Clock,
        events: Arc<EventBus>,
    ) -> Result<Self, Fault> {
        let fault = |problem: String| Fault::new("state_file", format!("{path:?} {problem}"));
        let unwritable = |error| fault(format!("can't be written: {error}"));
        let resolved = file::resolve(path).map_err(unwritable)?;
        let contents = file::read(&resolved).map_err(fault)?;
        file::draft(&resolved).map_err(unwritable)?;

        let random = || u128::from(RandomState::new().hash_one(0));
        let (mut secret, mut state) = ((random() << 64 | random()).to_le_bytes(), State::default());
        if let Some(saved) = contents {
            let time_down = clock.date().saturating_sub(saved.date);
            *clock = clock.clone().set_to(saved.now.saturating_add(time_down).min(1 << 61));
            (secret, state.unclaimed, state.journal) = (saved.secret, saved.rules, saved.journal);
        }
        let saver = Arc::new(Saver {
            path: resolved,
            secret,
            clock: clock.clone(),
            events,
            state: Mutex::new(state),
            written: Mutex::default(),
        });
        let ((stop, stopped), running) = (mpsc::channel(), saver.clone());
        let thread = thread::Builder::new()
            .name("sentinel-state".into())
            .spawn(move || running.run(&stopped));
        Ok(Self { saver, thread: Some((stop, thread.map_err(unwritable)?)) })
    }

    pub(in crate::engine) fn key_hasher(&self) -> KeyHasher {
        KeyHasher::Stable(self.saver.secret)
    }

    /// Fills the tables that are new in `set`, before any request meets them, and saves it from now on.
    pub(in crate::engine) fn follow(&self, set: &Arc<RuleSet>) {
        let Saver { secret, clock, state, .. } = &*self.saver;
        let mut state = state.lock();
        if set.base.is_some() {
            for (name, saved) in mem::take(&mut state.cut_short) {
                set.named(&name)
                    .filter(|it| !saved.outlasts(it, clock.now()))
                    .inspect(|it| saved.restore(it, clock.now()));
            }
        }
        if !state.unclaimed.is_empty() {
            let new = set
                .rules
                .iter()
                .filter(|it| it.state.load_order.0 == set.version && !it.rule.is_cluster());
            let new: Vec<_> = new.map(|active| &**active).collect();
            let State { unclaimed, journal, cut_short, .. } = &mut *state;
            *unclaimed =
                restore(mem::take(unclaimed), &new, secret, clock.now(), |active, saved| {
                    if !journal.is_empty()
                        && set.base.is_none()
                        && saved.outlasts(active, clock.now())
                    {
                        cut_short.push((active.name.clone(), saved));
                    }
                });
        }
        state.rules = Some(set.clone());
    }

    #[cfg(feature = "dashboard")]
    pub(in crate::engine) fn journal(&self) -> Vec<u8> {
        self.saver.state.lock().journal.clone()
    }

    /// Hears that any overrides from the file are in force.
    #[cfg(feature = "dashboard")]
    pub(in crate::engine) fn end_start(&self) {
        self.saver.state.lock().cut_short.clear();
    }

    /// It is written with the next save.
    #[cfg(feature = "dashboard")]
    pub(in crate::engine) fn set_journal(&self, journal: Vec<u8>) {
        self.saver.state.lock().journal = journal;
    }

    pub(in crate::engine) fn save(&self) -> Result<(), StateError> {
        self.saver.save(true)
    }
}

impl Drop for StateFile {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Saver {
    fn run(&self, stopped: &mpsc::Receiver<()>) {
        let mut pause = PAUSE.0;
        loop {
            let is_last = stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout);
            let began = Instant::now();
            // It has been reported.
            let _ = self.save(is_last);
            if is_last {
                return;
            }
            pause = (100 * began.elapsed()).clamp(PAUSE.0, PAUSE.1);
        }
    }

    fn save(&self, even_if_unchanged: bool) -> Result<(), StateError> {
        let result = self.write(even_if_unchanged);
        match &result {
            Ok(()) => self.events.clear_note(DiagnosticKind::StateNotSaved),
            Err(error) => {
                let message = || format!("A restart would lose the latest counts: {error}");
                self.events.note_once(DiagnosticKind::StateNotSaved, message);
            }
        }
        result
    }

    fn write(&self, even_if_unchanged: bool) -> Result<(), StateError> {
        let mut written = self.written.lock();
        let (secret, now) = (self.secret, self.clock.now());
        let mut state = self.state.lock();
        state.unclaimed.retain(|saved| now < saved.expires);
        let Some(set) = state.rules.clone() else { return Ok(()) };
        let (unclaimed, journal) = (state.unclaimed.clone(), state.journal.clone());
        drop(state);
        let own = set
            .with_tables()
            .zip(0..)
            .filter_map(|(active, at)| SavedRule::of(active, at < set.rules.len(), &secret, now));
        let rules: Vec<_> = own.chain(unclaimed).collect();

        let tables: Vec<_> = rules.iter().map(|rule| &rule.table).collect();
        let sum = postcard::to_stdvec(&(set.version, tables, &journal))
            .ok()
            .map(|bytes| file::checksum(&bytes));
        if even_if_unchanged || sum != *written {
            // Read last, so that the time of the next process is later than any in the tables.
            let (now, date) = (self.clock.now(), self.clock.date());
            file::write(&self.path, &Contents { secret, now, date, rules, journal })?;
            *written = sum;
        }
        Ok(())
    }
}
