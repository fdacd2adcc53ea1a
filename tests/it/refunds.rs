//! Rules that count only the requests that fail.

use proptest::collection::vec;
use proptest::prelude::*;
use tower_sentinel::{Entry, Key, Limit, Outcome};

use crate::support::*;

#[test]
fn good_logins_are_free_and_failed_ones_lock_the_client_out() {
    let site = Site::new(Limit::per_minute(3).by(Key::ClientIp).only_failures());
    let attempt = |code| site.status(request(&format!("/status/{code}")).peer("192.0.2.1"));
    assert_eq!([200; 10].map(attempt), [200; 10]);
    assert_eq!([401, 302, 500, 200, 401, 200].map(attempt), [401, 302, 500, 200, 401, 429]);
    site.clock.advance(secs(60));
    assert_eq!(attempt(200), 200);
}

#[test]
fn parallel_guesses_gain_nothing_and_a_refund_is_usable_at_once() {
    let (sentinel, _) = engine(Limit::per_minute(100).only_failures());
    let mut guesses: Vec<Entry> = (0..500).flat_map(|_| sentinel.enter("job")).collect();
    assert_eq!(guesses.len(), 100);
    guesses.pop().unwrap().finish(Outcome::Success);
    finish(&sentinel, 1, Outcome::ClientError);
    assert_eq!(admitted(&sentinel, 1), 0);
}

#[test]
fn a_success_that_outlives_its_period_refunds_nobody_elses_failure() {
    let (sentinel, clock) = engine(Limit::per_second(2).only_failures());
    let slow = sentinel.enter("job").unwrap();
    clock.advance(secs(1));
    finish(&sentinel, 2, Outcome::ClientError);
    slow.finish(Outcome::Success);
    assert_eq!(admitted(&sentinel, 1), 0);
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_limit_bounds_failed_and_unfinished_calls_and_no_others(
        amount in 1..10u32,
        keyed: bool,
        steps in vec(
            (prop_oneof![0..30u64, 0..400u64], 1..3u32, any::<Option<(prop::sample::Index, bool)>>()),
            1..150,
        ),
    ) {
        let limit = Limit::per_second(amount.into()).only_failures();
        let (sentinel, clock) = engine(if keyed { limit.by(Key::named("user")) } else { limit });
        // When each call came, and what it still owes.
        let (mut log, mut open) = (Vec::new(), Vec::<(usize, Entry)>::new());
        for (pause, cost, end) in steps {
            clock.advance(ms(pause));
            if let Some((which, fails)) = end.filter(|_| !open.is_empty()) {
                let (call, entry) = open.remove(which.index(open.len()));
                entry.finish(if fails { Outcome::ClientError } else { Outcome::Success });
                if !fails {
                    log[call] = (secs(0), 0);
                }
                continue;
            }
            let owed = |span| -> u32 {
                log.iter().filter(|(at, _)| *at + span > clock.now()).map(|(_, cost)| cost).sum()
            };
            if let Ok(entry) = sentinel.call("job").key("user", "ann").cost(cost).enter() {
                prop_assert!(owed(secs(1)) + cost <= amount);
                open.push((log.len(), entry));
                log.push((clock.now(), cost));
            } else {
                prop_assert!(owed(ms(1040)) + cost > amount);
            }
        }
    }
}
