//! Tokio's paused clock stands still while the blocking pool works, so each sleep here lets the
//! watcher take an exact number of looks.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, stream};
use tempfile::TempDir;
use tokio::time::sleep;
use tower_sentinel::config::{Import, Kind, Watch};
use tower_sentinel::{DiagnosticKind, Rules, Sentinel};

use crate::{engine, job_rules, millis, secs};

const FILE: &str =
    "[[rule]]\nresource = 'job'\nrate = '5/h'\n\n[[rule]]\nresource = 'job'\nin_flight = 400\n";

fn failure(sentinel: &Sentinel) -> Option<String> {
    let all = sentinel.diagnostics();
    all.into_iter().find(|it| it.kind == DiagnosticKind::ReloadFailed).map(|it| it.message)
}

struct Watched {
    folder: TempDir,
    path: PathBuf,
    sentinel: Sentinel,
}

impl Watched {
    /// Returns halfway between two looks.
    async fn start(text: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rules.toml");
        fs::write(&path, text).unwrap();
        let (sentinel, _) = engine(Rules::from_file(&path).unwrap());
        tokio::spawn(sentinel.watch(&path));
        sleep(millis(250)).await;
        Self { folder, path, sentinel }
    }

    async fn save(&self, text: &str) {
        fs::write(&self.path, text).unwrap();
        sleep(secs(1)).await;
    }

    #[track_caller]
    fn assert_in_force(&self, text: &str) {
        assert_eq!(self.sentinel.rules(), Rules::from_toml(text).unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn a_changed_file_is_in_force_within_a_second_and_keeps_the_counts() {
    let watched = Watched::start(FILE).await;
    let passes = || (0..9).filter(|_| watched.sentinel.enter("job").is_ok()).count();
    assert_eq!(passes(), 5);
    watched.save(&FILE.replace("5/h", "7/h")).await;
    assert_eq!(passes(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_bad_file_is_reported_once_leaves_the_old_rules_and_can_be_mended() {
    let watched = Watched::start(FILE).await;
    let bad = [
        ("", "rules.toml, line 1: there are no rules"),
        (&FILE[..20], "rules.toml, line 2: this is not valid TOML"),
        (FILE.strip_suffix("in_flight = 400\n").unwrap(), "rules.toml, line 5: rule 2"),
        (FILE.strip_suffix("00\n").unwrap(), "rules.toml, line 7: the file looks cut off"),
        (&format!("{FILE}by = 'key:nobody'"), "rules.toml, line 8: rule 2 (\"job\"): `by` names"),
    ];
    for ((text, expected), failures) in bad.into_iter().zip(1..) {
        watched.save(text).await;
        sleep(secs(5)).await;
        let message = failure(&watched.sentinel).unwrap();
        assert!(message.contains(expected), "{message}");
        assert_eq!(watched.sentinel.reload_failures(), failures);
        watched.assert_in_force(FILE);
    }
    fs::remove_file(&watched.path).unwrap();
    sleep(secs(1)).await;
    assert!(failure(&watched.sentinel).unwrap().contains("can't be read"));

    watched.save(FILE).await;
    assert_eq!(failure(&watched.sentinel), None);
}

#[tokio::test(start_paused = true)]
async fn a_file_that_is_still_growing_is_left_alone() {
    let watched = Watched::start(FILE).await;
    let new = FILE.replace("5/h", "7/h");
    for (end, _) in new.match_indices('\n') {
        fs::write(&watched.path, &new[..=end]).unwrap();
        sleep(millis(500)).await;
        watched.assert_in_force(FILE);
    }
    sleep(millis(500)).await;
    watched.assert_in_force(&new);
    assert_eq!(watched.sentinel.reload_failures(), 0);
}

#[tokio::test(start_paused = true)]
async fn removing_the_last_rule_is_not_taken_for_a_cut() {
    let first = FILE.split("\n\n").next().unwrap();
    for shorter in [first.to_owned(), format!("{first}\n")] {
        let watched = Watched::start(FILE).await;
        watched.save(&shorter).await;
        watched.assert_in_force(first);
    }
}

#[tokio::test(start_paused = true)]
async fn no_part_of_a_file_with_an_end_mark_is_ever_loaded() {
    let watched = Watched::start(&format!("{FILE}# end\n")).await;
    let new = format!("{}# END", FILE.replace("5/h", "7/h"));
    for end in 0..new.len() {
        watched.save(&new[..end]).await;
        watched.assert_in_force(FILE);
    }
    watched.save(&new).await;
    watched.assert_in_force(&new);
}

#[tokio::test(start_paused = true)]
async fn an_editors_rename_is_picked_up() {
    let watched = Watched::start(FILE).await;
    let (draft, new) = (watched.folder.path().join(".rules.toml.swp"), FILE.replace('5', "6"));
    fs::write(&draft, &new).unwrap();
    fs::rename(draft, &watched.path).unwrap();
    sleep(secs(1)).await;
    watched.assert_in_force(&new);
}

#[cfg(unix)]
#[tokio::test(start_paused = true)]
async fn a_config_maps_symlink_swap_is_picked_up() {
    use std::os::unix::fs::symlink;

    let watched = Watched::start(FILE).await;
    let at = |name: &str| watched.folder.path().join(name);
    fs::remove_file(&watched.path).unwrap();
    symlink("..data/rules.toml", &watched.path).unwrap();
    for version in ["6", "7"] {
        let text = FILE.replace('5', version);
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("rules.toml"), &text).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
        sleep(secs(1)).await;
        watched.assert_in_force(&text);
    }
}

#[tokio::test(start_paused = true)]
async fn sentinels_files_are_watched_together_and_only_once_the_future_runs() {
    let folder = tempfile::tempdir().unwrap();
    let [flow, degrade] = ["flow", "degrade"].map(|name| folder.path().join(name));
    fs::write(&flow, "[{resource: 'job', count: 1}]").unwrap();
    fs::write(&degrade, "[]").unwrap();
    let import = Import::new().file(Kind::Flow, &flow).file(Kind::Degrade, &degrade);
    let (sentinel, _) = engine(Rules::default());
    let rules_after = async |time| {
        sleep(time).await;
        sentinel.rules().iter().len()
    };

    let watch = sentinel.watch(Watch::from(import).every(secs(10)));
    assert_eq!(rules_after(secs(60)).await, 0);
    let task = tokio::spawn(watch);
    assert_eq!(rules_after(secs(15)).await, 1);
    fs::write(&degrade, "[{resource: 'job', count: 1, timeWindow: 1}]").unwrap();
    assert_eq!((rules_after(secs(10)).await, rules_after(secs(10)).await), (1, 2));
    task.abort();
    fs::write(&flow, "[]").unwrap();
    assert_eq!(rules_after(secs(60)).await, 2);
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_stream_goes_on_after_a_bad_update_which_shows_in_the_log() {
    let log = Log::default();
    let writer = log.clone();
    // Global, because `tracing` caches for the whole process whether anyone listens.
    tracing_subscriber::fmt().with_writer(move || writer.clone()).init();

    let (sentinel, _) = engine(Rules::default());
    let [one, two] = [job_rules(&["in_flight = 1"]), job_rules(&["in_flight = 2"])];
    sentinel.follow(stream::iter([Ok(one.clone()), Err("etcd is\naway")])).await;
    assert_eq!(sentinel.rules(), one);
    assert!(failure(&sentinel).unwrap().contains("etcd is"));
    let text = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert!(text.lines().any(|it| it.contains("WARN") && it.contains("etcd is away")), "{text}");

    let updates = stream::iter([job_rules(&["in_flight = 1, by = 'key:nobody'"]), two.clone()]);
    tokio::spawn(sentinel.follow(updates.boxed())).await.unwrap();
    assert_eq!((sentinel.rules(), sentinel.reload_failures(), failure(&sentinel)), (two, 2, None));
}
