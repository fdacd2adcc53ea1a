//! The stream from `Sentinel::events`.

use std::iter;

use futures_util::{FutureExt, StreamExt};
use tower_sentinel::BreakerState::{Closed, HalfOpen, Open};
use tower_sentinel::DiagnosticKind::{KeyMemoryShort, KeyMissing, KeyTableFull, ReloadFailed};
use tower_sentinel::{
    Breaker, DiagnosticKind, Event, Events, Key, Limit, ManualClock, Outcome, Sentinel,
};

use crate::support::*;

fn unread(events: &mut Events) -> Vec<Event> {
    iter::from_fn(|| events.next().now_or_never().flatten()).collect()
}

/// The kind and the rule of each unread diagnostic.
fn diagnostics(events: &mut Events) -> Vec<(DiagnosticKind, Option<String>)> {
    let describe = |event| match event {
        Event::Diagnostic(it) => Some((it.kind, it.rule.as_deref().map(String::from))),
        _ => None,
    };
    unread(events).into_iter().filter_map(describe).collect()
}

fn by_user() -> Limit {
    Limit::per_hour(5).by(Key::named("user")).name("users")
}

#[test]
fn a_rule_that_refuses_or_would_is_an_event_once_in_ten_seconds() {
    for (limit, is_shadow) in [(Limit::per_hour(1), false), (Limit::per_hour(1).shadow(), true)] {
        let (sentinel, clock) = engine(limit.name("hourly"));
        let mut events = sentinel.events();
        admitted(&sentinel, 1);
        assert_eq!(unread(&mut events), []);

        for (wait, expected) in [(secs(0), 1), (secs(10) - NANO, 0), (NANO, 1)] {
            clock.advance(wait);
            admitted(&sentinel, 3);
            let seen = unread(&mut events);
            assert_eq!(seen.len(), expected);
            for event in seen {
                let Event::Refusing { rule, resource, shadow, .. } = event else {
                    panic!("{event:?}")
                };
                assert_eq!((&*rule, &*resource, shadow), ("hourly", "job", is_shadow));
            }
        }
    }
}

#[test]
fn every_change_of_a_breaker_is_an_event_even_when_the_log_leaves_it_out() {
    let (sentinel, clock) = engine(Breaker::error_count(1).open_for(ms(1)).name("payments"));
    let mut events = sentinel.events();
    for _ in 0..10 {
        finish(&sentinel, 1, Outcome::Exception);
        clock.advance(ms(1));
        finish(&sentinel, 1, Outcome::Success);
    }

    let state = |event| match event {
        Event::Breaker(it) if (&*it.rule, &*it.resource) == ("payments", "job") => it.state,
        other => panic!("{other:?}"),
    };
    let states: Vec<_> = unread(&mut events).into_iter().map(state).collect();
    assert_eq!(states, [Open, HalfOpen, Closed].repeat(10));
}

#[test]
fn a_reload_is_an_event_and_a_failed_one_a_diagnostic() {
    let (sentinel, _) = engine(by_user());
    let mut events = sentinel.events();
    sentinel.reload(rule("a", by_user()).rule("b", Limit::in_flight(1))).unwrap();
    assert!(matches!(unread(&mut events)[..], [Event::Reloaded { rules: 2, .. }]));

    sentinel.reload(by_user().by(Key::named("unknown"))).unwrap_err();
    let failure = sentinel.diagnostics().remove(0);
    assert_eq!(failure.kind, ReloadFailed);
    assert_eq!(unread(&mut events), [Event::Diagnostic(failure)]);
}

#[test]
fn a_missing_key_and_a_full_table_are_events_that_name_the_rule() {
    let (sentinel, _) = engine(by_user().max_keys(1));
    let mut events = sentinel.events();
    admitted(&sentinel, 2);
    assert_eq!(diagnostics(&mut events), [(KeyMissing, Some("users".into()))]);

    admitted_for(&sentinel, "ann", 2);
    assert_eq!(diagnostics(&mut events), [(KeyTableFull, Some("users".into()))]);
}

#[test]
fn a_shortage_of_memory_is_one_event_for_the_whole_engine() {
    let builder = Sentinel::builder(by_user()).key("user").clock(ManualClock::new());
    let sentinel = builder.max_key_memory(100_000).build().unwrap();
    let mut events = sentinel.events();
    for user in 0..5_000 {
        admitted_for(&sentinel, &user.to_string(), 1);
    }

    let mut seen = diagnostics(&mut events);
    seen.sort();
    assert_eq!(seen, [(KeyMemoryShort, None), (KeyTableFull, Some("users".into()))]);
}

#[test]
fn a_slow_reader_loses_the_newest_events_and_others_lose_none() {
    let (sentinel, clock) = engine(Limit::per_hour(0));
    let (mut slow, mut quick) = (sentinel.events(), sentinel.events());
    for _ in 0..2_000 {
        admitted(&sentinel, 1);
        assert_eq!(unread(&mut quick).len(), 1);
        clock.advance(secs(10));
    }
    sentinel.reload(by_user()).unwrap();

    let kept = unread(&mut slow);
    assert_eq!(kept.len(), 1_025);
    assert!(kept.iter().all(|event| matches!(event, Event::Refusing { .. })));

    sentinel.reload(by_user()).unwrap();
    assert!(matches!(unread(&mut slow)[..], [Event::Reloaded { .. }]));
}

#[test]
fn a_stream_starts_empty_outlasts_dropped_ones_and_ends_with_the_engine() {
    let (sentinel, _) = engine(Limit::per_hour(0));
    let dropped = sentinel.events();
    sentinel.reload(Limit::per_hour(0)).unwrap();
    let kept = sentinel.events();
    drop(dropped);

    assert_eq!(admitted(&sentinel, 1), 0);
    drop(sentinel);
    let all = kept.collect::<Vec<_>>().now_or_never().expect("the stream did not end");
    assert!(matches!(all[..], [Event::Refusing { .. }]));
}
