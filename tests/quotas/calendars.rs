//! Windows that end with the minute, the hour, the day, the week or the month.

use axum::{Router, body::Body, routing::get};
use tower::ServiceExt;
use tower_sentinel::{QuotaHeaders, SentinelLayer, Window};

use crate::*;

const HOUR: u64 = 3600;
const DAY: u64 = 86_400;

fn on(day: &str, limit: Limit) -> (Sentinel, ManualClock) {
    let (sentinel, clock) = engine(limit);
    clock.set_date(date(day));
    (sentinel, clock)
}

/// Spends each window at its start, and checks that it lasts exactly so many seconds.
#[track_caller]
fn assert_windows(start: &str, limit: Limit, lengths: &[u64]) {
    for limit in [limit.clone(), each(limit)] {
        let (sentinel, clock) = on(start, limit);
        for length in lengths {
            assert_eq!(admitted(&sentinel, "ann", 300), 100);
            assert_eq!(wait(enter(&sentinel, "ann")), secs(*length), "from {start}");
            clock.advance(secs(*length) - Duration::from_nanos(1));
            assert_eq!(admitted(&sentinel, "ann", 1), 0);
            clock.advance(Duration::from_nanos(1));
        }
    }
}

#[test]
fn months_have_their_own_lengths_also_from_the_31st_and_in_leap_years() {
    let month = Limit::per_calendar_month(100);
    assert_windows("2027-01-31T12:00Z", month.clone(), &[DAY / 2, 28 * DAY, 31 * DAY, 30 * DAY]);
    assert_windows("2027-12-31T00:00Z", month.clone(), &[DAY, 31 * DAY, 29 * DAY]);
    assert_windows("2100-02-01T00:00Z", month, &[28 * DAY, 31 * DAY]);
}

#[test]
fn weeks_begin_on_monday_and_minutes_and_hours_on_the_dot() {
    assert_windows("2027-01-02T00:00Z", Limit::per_calendar_week(100), &[2 * DAY, 7 * DAY]);
    assert_windows(
        "2027-01-02T10:59:45Z",
        Limit::per_minute(100).window(Window::Calendar),
        &[15, 60],
    );
    assert_windows(
        "2027-01-02T10:59:45Z",
        Limit::per_hour(100).window(Window::Calendar),
        &[15, HOUR],
    );
}

#[cfg(feature = "time-zones")]
#[test]
fn days_follow_daylight_saving() {
    let day = |zone| Limit::per_calendar_day(100).zone(zone);
    assert_windows("2027-03-13T05:00Z", day("America/New_York"), &[DAY, 23 * HOUR, DAY]);
    assert_windows("2027-11-06T04:00Z", day("America/New_York"), &[DAY, 25 * HOUR, DAY]);
    // There, midnight itself is skipped, and comes twice.
    assert_windows("2024-03-09T05:00Z", day("America/Havana"), &[DAY, 23 * HOUR]);
    assert_windows("2024-11-02T04:00Z", day("america/havana"), &[DAY, 25 * HOUR]);
    let hour = |zone| Limit::per_hour(100).window(Window::Calendar).zone(zone);
    assert_windows("2027-11-07T04:00Z", hour("America/New_York"), &[HOUR; 4]);
    assert_windows("2027-01-02T00:00Z", hour("Asia/Kolkata"), &[HOUR / 2, HOUR]);
}

#[test]
fn a_wall_clock_that_steps_back_gives_no_window_twice() {
    let (sentinel, clock) = on("2027-01-31T23:59:58Z", each(Limit::per_calendar_month(5)));
    assert_eq!(admitted(&sentinel, "ann", 9), 5);
    clock.advance(secs(5));
    assert_eq!(admitted(&sentinel, "ann", 9), 5);
    for step in ["2027-01-31T23:59:50Z", "2026-06-01T00:00Z", "2027-02-01T00:00:09Z"] {
        clock.set_date(date(step));
        for _ in 0..3 {
            assert_eq!(admitted(&sentinel, "ann", 9), 0, "at {step}");
            clock.advance(secs(9));
        }
    }
    clock.set_date(date("2027-03-01T00:00Z"));
    assert_eq!(admitted(&sentinel, "ann", 9), 5);
}

#[test]
fn a_wall_clock_that_is_put_back_by_a_day_does_not_make_a_minute_last_a_day() {
    let (sentinel, clock) =
        on("2027-01-02T12:00:10Z", Limit::per_minute(5).window(Window::Calendar));
    assert_eq!(admitted(&sentinel, "ann", 9), 5);
    clock.set_date(date("2027-01-01T12:00:10Z"));
    for length in [110, 60, 60] {
        assert_eq!(wait(enter(&sentinel, "ann")), secs(length));
        clock.advance(secs(length));
        assert_eq!(admitted(&sentinel, "ann", 9), 5);
    }
}

#[test]
fn a_reload_keeps_the_windows_counts_also_from_a_sliding_window() {
    let (sentinel, clock) = on("2027-01-01T22:00Z", each(Limit::per_day(9)));
    assert_eq!(admitted(&sentinel, "ann", 4), 4);
    clock.advance(secs(4 * HOUR));
    assert_eq!(admitted(&sentinel, "ann", 2), 2);
    sentinel.reload(each(Limit::per_calendar_day(5))).unwrap();
    assert_eq!(admitted(&sentinel, "ann", 9), 3);
    sentinel.reload(each(Limit::per_calendar_day(6))).unwrap();
    assert_eq!(admitted(&sentinel, "ann", 9), 1);
}

#[test]
fn a_key_without_room_gets_its_whole_amount_in_each_window() {
    let (sentinel, clock) = on("2027-01-01T23:00Z", each(Limit::per_calendar_day(5)).max_keys(1));
    for length in [HOUR, DAY] {
        assert_eq!([admitted(&sentinel, "bob", 9), admitted(&sentinel, "ann", 9)], [5, 5]);
        assert_eq!(wait(enter(&sentinel, "ann")), secs(length));
        clock.advance(secs(length));
    }
}

#[tokio::test]
async fn the_headers_point_at_the_boundary() {
    let (sentinel, _) = on("2027-02-28T23:00Z", Limit::per_calendar_month(1));
    let layer = SentinelLayer::with_sentinel(sentinel).quota_headers(QuotaHeaders::XRateLimit);
    let app = Router::new().route("/", get("ok")).layer(layer);
    let send = async || app.clone().oneshot(http::Request::new(Body::empty())).await.unwrap();
    let (first, second) = (send().await, send().await);
    assert_eq!(first.headers()["x-ratelimit-reset"], "3600");
    assert_eq!(
        [&second.headers()["x-ratelimit-reset"], &second.headers()["retry-after"]],
        ["3600"; 2]
    );
}
