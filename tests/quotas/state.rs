//! Counts that survive a restart.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use tower_sentinel::{DiagnosticKind, RuleError, Rules};

use crate::*;

struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("state")
    }

    /// A new process, whose clock starts at zero.
    fn try_start(
        &self,
        day: &str,
        rules: impl IntoRules,
    ) -> Result<(Sentinel, ManualClock), RuleError> {
        let clock = ManualClock::new();
        clock.set_date(date(day));
        Ok((builder(rules, &clock).state_file(self.file()).build()?, clock))
    }

    fn start(&self, day: &str, rules: impl IntoRules) -> Sentinel {
        self.try_start(day, rules).unwrap().0
    }
}

const NOON: &str = "2027-01-02T12:00Z";

#[test]
fn counts_survive_and_time_spent_down_counts() {
    for (limit, left) in [
        (Limit::per_hour(600), [(30, 100), (60, 500)]),
        (Limit::per_hour(600).burst(600), [(30, 400), (60, 300)]),
        (Limit::per_hour(600).window(tower_sentinel::Window::Calendar), [(30, 100), (60, 600)]),
    ] {
        for limit in [limit.clone(), each(limit)] {
            let machine = Machine::new();
            assert_eq!(admitted(&machine.start(NOON, limit.clone()), "ann", 500), 500);
            for (minutes, left) in left {
                let day = (date(NOON) + secs(60 * minutes)).to_string();
                assert_eq!(
                    admitted(&machine.start(&day, limit.clone()), "ann", 999),
                    left,
                    "{limit:?}"
                );
            }
        }
    }
}

fn sold() -> Rules {
    let tokens = each(Limit::per_calendar_month(1000)).cost("tokens").amount("rpm").max_keys(3);
    let login = Limit::per_minute(2).by(Key::named("user")).lock_out(secs(7200));
    let rules = Rules::builder().rule("job", tokens).rule("login", login);
    rules.rule("sms", Limit::per_day(10).burst(10)).build().unwrap()
}

fn trade(sentinel: &Sentinel) {
    chat(sentinel, 1).unwrap().settle("tokens", 1200);
    for user in ["bob", "cat", "without room"] {
        drop(
            sentinel
                .call("job")
                .key("user", user)
                .number("rpm", 50)
                .number("tokens", 40)
                .enter()
                .unwrap(),
        );
    }
    (0..3).for_each(|_| drop(sentinel.call("login").key("user", "bob").enter()));
    drop(sentinel.call("sms").cost(10).enter().unwrap());
}

fn assert_traded_an_hour_ago(sentinel: &Sentinel) {
    let bob = done(allowance(sentinel, "bob").peek());
    assert_eq!(
        (used(sentinel, "ann"), bob.used, bob.limit, used(sentinel, "without room")),
        (1200, 40, 50, 40)
    );
    assert_eq!(wait(sentinel.call("login").key("user", "bob").enter()), secs(3600));
    assert_eq!(wait(sentinel.enter("sms")), secs(8640 - 3600));
}

#[test]
fn debts_limits_holds_and_the_overflow_survive_and_no_value_is_written() {
    let machine = Machine::new();
    trade(&machine.start(NOON, sold()));

    assert_traded_an_hour_ago(&machine.start("2027-01-02T13:00Z", sold()));
    assert_eq!(used(&machine.start("2027-02-01T00:00Z", sold()), "ann"), 200);
    let bytes = fs::read(machine.file()).unwrap();
    assert!(!bytes.windows(12).any(|it| it == b"without room"));
}

#[test]
fn a_file_of_format_1_opens() {
    let machine = Machine::new();
    fs::write(machine.file(), include_bytes!("format_1.state")).unwrap();
    assert_traded_an_hour_ago(&machine.start("2027-01-02T13:00Z", sold()));
}

#[test]
fn a_date_that_is_earlier_after_the_restart_gives_no_window_twice() {
    let (machine, limit) = (Machine::new(), each(Limit::per_calendar_day(5)));
    for (day, left) in
        [("2027-01-02T00:00:05Z", 5), ("2027-01-01T23:59:55Z", 0), ("2027-01-02T00:01Z", 0)]
    {
        assert_eq!(admitted(&machine.start(day, limit.clone()), "ann", 9), left);
    }
}

#[test]
fn a_rule_finds_its_counts_after_an_edit_and_when_it_comes_late() {
    let machine = Machine::new();
    let rule = |limit: Limit| Rules::builder().rule("job", limit.by(Key::named("user")));
    assert_eq!(admitted(&machine.start(NOON, rule(Limit::per_hour(5))), "ann", 9), 5);

    let twins = rule(Limit::per_minute(99))
        .rule("job", Limit::per_hour(6).by(Key::named("user")).name("new name"));
    assert_eq!(admitted(&machine.start(NOON, twins), "ann", 9), 1);

    drop(machine.start(NOON, Rules::default()));
    let sentinel = machine.start(NOON, Rules::default());
    sentinel.reload(rule(Limit::per_minute(500).name("another"))).unwrap();
    sentinel.reload(Rules::default()).unwrap();
    sentinel.reload(Limit::per_day(8).by(Key::named("user")).name("new name")).unwrap();
    assert_eq!(admitted(&sentinel, "ann", 9), 2);
}

#[test]
fn a_file_that_is_damaged_or_of_another_version_is_an_error_and_stays_as_it_is() {
    let machine = Machine::new();
    drop(enter(&machine.start(NOON, sold()), "ann"));
    let good = fs::read(machine.file()).unwrap();
    let flipped = (0..good.len()).map(|at| {
        let mut bytes = good.clone();
        bytes[at] ^= 2;
        (bytes, if (21..25).contains(&at) { "format version" } else { "damaged" })
    });
    let cut = (0..good.len()).map(|length| (good[..length].to_vec(), "damaged"));
    for (bytes, words) in flipped.chain(cut).chain([(b"[[rule]]\n".to_vec(), "no state file")]) {
        fs::write(machine.file(), &bytes).unwrap();
        let error = machine.try_start(NOON, sold()).unwrap_err().to_string();
        assert!(error.contains(words) && error.contains("state"), "{error}");
        assert_eq!(fs::read(machine.file()).unwrap(), bytes);
    }
    assert_eq!(fs::read_dir(&machine.0).unwrap().count(), 1);
}

#[test]
fn an_engine_that_can_not_be_built_leaves_the_file_alone() {
    let machine = Machine::new();
    drop(enter(&machine.start(NOON, sold()), "ann"));
    let good = fs::read(machine.file()).unwrap();
    assert!(machine.try_start(NOON, Limit::per_day(1).cost("unknown")).is_err());
    assert_eq!(fs::read(machine.file()).unwrap(), good);
}

#[test]
fn a_place_that_can_not_be_written_is_an_error_at_the_start_and_a_diagnostic_later() {
    let machine = Machine::new();
    let sentinel = machine.start(NOON, Rules::default());
    fs::remove_dir_all(&machine.0).unwrap();
    assert!(machine.try_start(NOON, sold()).unwrap_err().to_string().contains("can't be written"));
    assert!(sentinel.save_state().is_err());
    assert_eq!(sentinel.diagnostics()[0].kind, DiagnosticKind::StateNotSaved);
    fs::create_dir(&machine.0).unwrap();
    sentinel.save_state().unwrap();
    assert_eq!(sentinel.diagnostics(), []);
}

#[test]
fn it_is_written_now_and_then_without_being_asked() {
    let (machine, copy) = (Machine::new(), Machine::new());
    let sentinel = machine.start(NOON, each(Limit::per_day(5)));
    assert_eq!(admitted(&sentinel, "ann", 3), 3);
    let is_saved = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        fs::copy(machine.file(), copy.file()).is_ok()
            && used(&copy.start(NOON, each(Limit::per_day(5))), "ann") == 3
    });
    assert!(is_saved);
}

#[test]
fn an_engine_that_is_restarted_at_random_decides_as_one_that_runs_on() {
    for seed in 0..6 {
        let (mut random, machine) = (fastrand::Rng::with_seed(seed), Machine::new());
        let limit = Limit::per_minute(40);
        let limit = [
            limit.clone(),
            limit.clone().burst(25),
            limit.window(tower_sentinel::Window::Calendar),
        ];
        let limit = each(limit[seed as usize % 3].clone()).cost("tokens").amount("rpm");
        let (steady, clock) = engine(limit.clone());
        clock.set_date(date(NOON));
        let mut restarted = machine.try_start(NOON, limit.clone()).unwrap();
        for step in 0..6000 {
            let gap = Duration::from_millis(random.u64(0..40));
            clock.advance(gap);
            restarted.1.advance(gap);
            if step % 600 == 0 {
                drop(restarted);
                clock.advance(secs(7));
                restarted = machine
                    .try_start(&(date(NOON) + clock.now()).to_string(), limit.clone())
                    .unwrap();
            }
            let (user, estimate, actual) = (random.u8(..150), random.u64(1..9), random.u64(0..20));
            let [a, b] = [&steady, &restarted.0].map(|sentinel| {
                let id = [user];
                let call = sentinel
                    .call("job")
                    .key("user", &id)
                    .number("rpm", 30 + u64::from(user % 3) * 10);
                call.number("tokens", estimate)
                    .enter()
                    .map(|mut it| it.settle("tokens", actual))
                    .map_err(|it| it.retry_after())
            });
            assert_eq!(a, b, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_reset_of_a_key_that_had_no_room_survives() {
    let (machine, limit) = (Machine::new(), each(Limit::per_day(5)).max_keys(2));
    let sentinel = machine.start(NOON, limit.clone());
    assert_eq!(["bob", "cat", "ann"].map(|user| admitted(&sentinel, user, 9)), [5; 3]);
    done(allowance(&sentinel, "ann").reset());
    drop(sentinel);
    assert_eq!(admitted(&machine.start(NOON, limit), "ann", 9), 5);
}
