use futures_util::{FutureExt, StreamExt};
use tower_sentinel::BreakerState::{Closed, HalfOpen, Open};
use tower_sentinel::Outcome::{Exception, Ignored, Success};
use tower_sentinel::{Breaker, BreakerState, Key, Limit, ManualClock, RuleKind, Sentinel, Window};

use crate::support::*;

fn states(sentinel: &Sentinel) -> Vec<BreakerState> {
    sentinel.rule_status().iter().filter_map(|status| status.breaker).collect()
}

/// An engine whose breaker has been open for as long as it should.
fn due_for_a_probe(breaker: Breaker) -> (Sentinel, ManualClock) {
    let (sentinel, clock) = engine(breaker);
    finish(&sentinel, 1, Exception);
    clock.advance(secs(10));
    (sentinel, clock)
}

#[test]
fn five_500s_open_it_and_it_refuses_with_503_and_a_true_retry_after() {
    let site = Site::new(Breaker::error_ratio(0.5).min_requests(5));
    assert_eq!(site.statuses(["/status/500"; 5]), [500; 5]);
    site.clock.advance(ms(2500));
    let refusal = site.send(request("/"));
    assert_eq!((refusal.status().as_u16(), header(&refusal, "retry-after")), (503, Some("8")));
    site.clock.advance(secs(8));
    assert_eq!(site.statuses(["/", "/"]), [200, 200]);
}

#[test]
fn client_errors_and_our_own_refusals_do_not_open_it() {
    let site = Site::new(
        rule("*", Breaker::error_ratio(0.5).min_requests(5)).rule("/login", Limit::per_second(0)),
    );
    assert_eq!(site.statuses(["/login"; 20]), [429; 20]);
    assert_eq!(site.statuses(["/status/404"; 20]), [404; 20]);
    assert_eq!(states(&site.sentinel), [Closed]);
}

#[test]
fn a_ratio_must_be_exceeded_except_that_one_is_reached() {
    for (ratio, good, bad) in [(1.0, 0, 4), (0.5, 4, 5), (0.0, 100, 1)] {
        let (sentinel, _) = engine(Breaker::error_ratio(ratio).min_requests(4));
        finish(&sentinel, good, Success);
        finish(&sentinel, bad, Exception);
        assert_eq!(sentinel.enter("job").unwrap_err().kind(), RuleKind::Breaker, "{ratio}");
    }
}

#[test]
fn errors_on_both_sides_of_an_edge_add_up_unless_the_window_is_sentinels() {
    for (window, state) in [(Window::Sliding, Open), (Window::Sentinel { buckets: 1 }, Closed)] {
        let (sentinel, clock) = engine(Breaker::error_count(4).window(window));
        for time in [9900, 10_100] {
            clock.set(ms(time));
            finish(&sentinel, 2, Exception);
        }
        assert_eq!(states(&sentinel), [state]);
    }
}

#[test]
fn slow_calls_open_it_and_errors_that_are_fast_do_not() {
    let (sentinel, clock) = engine(Breaker::slow_ratio(0.5, ms(100)).min_requests(2));
    finish(&sentinel, 1, Exception);
    for (rt, state) in [(100, Closed), (101, Closed), (101, Closed), (101, Open)] {
        let entry = sentinel.enter("job").unwrap();
        clock.advance(ms(rt));
        drop(entry);
        assert_eq!(states(&sentinel), [state]);
    }
}

#[test]
fn of_two_open_breakers_the_longer_holds_and_one_good_call_closes_both() {
    let breaker = |seconds| Breaker::error_count(1).open_for(secs(seconds));
    let (sentinel, clock) = engine(rule("job", breaker(10)).rule("job", breaker(20)));
    finish(&sentinel, 1, Exception);
    clock.set(secs(11));
    assert_eq!(sentinel.enter("job").unwrap_err().retry_after(), Some(secs(9)));
    assert_eq!(states(&sentinel), [Open, Open]);
    clock.set(secs(21));
    finish(&sentinel, 1, Success);
    assert_eq!(states(&sentinel), [Closed, Closed]);
}

#[test]
fn a_failed_probe_opens_it_for_the_whole_time_again() {
    let (sentinel, _) = due_for_a_probe(Breaker::error_count(1));
    finish(&sentinel, 1, Exception);
    assert_eq!(sentinel.enter("job").unwrap_err().retry_after(), Some(secs(10)));
}

#[test]
fn all_the_probes_must_go_well() {
    let (sentinel, _) = due_for_a_probe(Breaker::error_count(1).probes(3));
    finish(&sentinel, 2, Success);
    finish(&sentinel, 5, Ignored);
    assert_eq!(states(&sentinel), [HalfOpen]);
    finish(&sentinel, 1, Success);
    assert_eq!(states(&sentinel), [Closed]);
}

#[test]
fn a_hung_probe_is_replaced_after_its_deadline() {
    let (sentinel, clock) = due_for_a_probe(Breaker::error_count(1).probe_timeout(secs(3)));
    let _hung = sentinel.enter("job").unwrap();
    clock.advance(secs(3) - NANO);
    assert_eq!(admitted(&sentinel, 1), 0);
    clock.advance(NANO);
    finish(&sentinel, 1, Success);
    assert_eq!(states(&sentinel), [Closed]);
}

#[test]
fn a_call_from_before_it_opened_does_not_settle_a_probe() {
    for outcome in [Success, Exception] {
        let (sentinel, clock) = engine(Breaker::error_count(1));
        finish(&sentinel, 3, Success);
        let early = sentinel.enter("job").unwrap();
        finish(&sentinel, 1, Exception);
        clock.advance(secs(10));
        let _probe = sentinel.enter("job").unwrap();
        early.finish(outcome);
        assert_eq!((states(&sentinel), admitted(&sentinel, 1)), (vec![HalfOpen], 0));
    }
}

#[test]
fn by_a_key_each_value_has_its_own_circuit() {
    let site = Site::new(Breaker::error_count(1).by(Key::Resource));
    assert_eq!(site.statuses(["/status/500", "/status/200", "/login"]), [500, 503, 200]);
    assert_eq!(states(&site.sentinel), [Open]);
}

#[test]
fn in_shadow_mode_it_opens_and_refuses_nothing() {
    let (sentinel, _) = engine(Breaker::error_count(1).shadow());
    finish(&sentinel, 4, Exception);
    assert_eq!((states(&sentinel), sentinel.rule_status()[0].refused_in_shadow), (vec![Open], 3));
}

#[test]
fn changes_of_state_reach_every_stream_and_the_log() {
    let (sentinel, clock) = engine(Breaker::error_count(1).name("payments"));
    let streams = [sentinel.breaker_events(), sentinel.breaker_events()];
    let log = logged(|| {
        for outcome in [Exception, Exception, Success] {
            finish(&sentinel, 1, outcome);
            clock.advance(secs(10));
        }
    });

    let expected = [Open, HalfOpen, Open, HalfOpen, Closed];
    assert_eq!(log.len(), expected.len());
    for (line, state) in log.iter().zip(expected) {
        assert!(line.contains("payments") && line.ends_with(&format!("state={state}")), "{line}");
    }
    for mut stream in streams {
        for state in expected {
            let event = stream.next().now_or_never().flatten().unwrap();
            assert_eq!((&*event.rule, &*event.resource, event.state), ("payments", "job", state));
        }
        assert_eq!(stream.next().now_or_never(), None);
    }
}

#[test]
fn a_stream_that_nobody_reads_stays_bounded_and_ends_with_the_engine() {
    let (sentinel, clock) = engine(Breaker::error_count(1));
    let stream = sentinel.breaker_events();
    for _ in 0..2000 {
        finish(&sentinel, 1, Exception);
        clock.advance(secs(10));
    }
    drop(sentinel);
    assert_eq!(stream.count().now_or_never(), Some(1025));
}

#[test]
fn calls_that_hang_open_a_slow_call_breaker_and_count_once() {
    for is_looked_at in [false, true] {
        let (sentinel, clock) = engine(Breaker::slow_ratio(0.5, ms(200)));
        let hung: Vec<_> = (0..20).map(|_| sentinel.enter("job").unwrap()).collect();
        clock.advance(secs(3));
        assert!(!is_looked_at || breaker(&sentinel) == BreakerState::Open);
        assert_eq!(admitted(&sentinel, 1), 0);
        clock.advance(secs(10));
        assert_eq!(admitted(&sentinel, 1), 1);
        drop(hung);
        assert_eq!(breaker(&sentinel), BreakerState::Closed);
    }
}

#[test]
fn a_streak_opens_a_breaker_however_quiet_the_service_and_a_success_ends_it() {
    let (sentinel, clock) = engine(Breaker::error_streak(3));
    let (bad, good) = (Exception, Success);
    for outcome in [good, bad, bad, good, bad, Ignored, bad, bad] {
        clock.advance(secs(3600));
        finish(&sentinel, 1, outcome);
    }
    assert_eq!(breaker(&sentinel), BreakerState::Open);
}

#[test]
fn the_open_time_doubles_with_each_failed_probe_up_to_its_cap() {
    let (sentinel, clock) = engine(Breaker::error_count(1).max_open_for(secs(60)));
    for waits in [&[10, 20, 40, 60, 60][..], &[10, 20]] {
        for wait in waits {
            finish(&sentinel, 1, Exception);
            assert_eq!(sentinel.enter("job").unwrap_err().retry_after(), Some(secs(*wait)));
            clock.advance(secs(*wait));
        }
        finish(&sentinel, 1, Success);
    }
}
