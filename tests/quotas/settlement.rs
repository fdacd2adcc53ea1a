//! Costs that are known only afterwards.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};
use tower_sentinel::{Admission, DiagnosticKind, Rules, SentinelLayer};

use crate::*;

fn forms() -> [Limit; 3] {
    let limit = Limit::per_minute(1000);
    [limit.clone(), limit.clone().burst(1000), limit.window(tower_sentinel::Window::Calendar)]
        .map(|it| each(it).cost("tokens"))
}

#[test]
fn requests_and_tokens_are_limited_side_by_side() {
    let tokens = Limit::per_minute(1000).cost("tokens").name("tokens");
    let (sentinel, _) =
        engine(Rules::builder().rule("*", Limit::per_minute(3).name("requests")).rule("*", tokens));
    let refused_by = |estimate| chat(&sentinel, estimate).err().map(|it| it.rule().to_owned());
    let all = [600, 600, 300, 1, 1].map(refused_by);
    assert_eq!(
        all.each_ref().map(Option::as_deref),
        [None, Some("tokens"), None, None, Some("requests")]
    );
}

#[test]
fn a_surplus_comes_back_and_an_estimate_that_is_never_settled_stands() {
    for limit in forms() {
        let (sentinel, _) = engine(limit);
        drop(chat(&sentinel, 200).unwrap());
        chat(&sentinel, 800).unwrap().settle("tokens", 100);
        assert_eq!(used(&sentinel, "ann"), 300);
        assert!(chat(&sentinel, 701).is_err() && chat(&sentinel, 700).is_ok());
    }
}

#[test]
fn six_minutes_worth_takes_six_minutes_to_pay_whatever_the_next_estimate() {
    for limit in forms() {
        let (sentinel, clock) = engine(limit);
        chat(&sentinel, 1).unwrap().settle("tokens", 6000);
        assert_eq!(used(&sentinel, "ann"), 6000);
        assert!(chat(&sentinel, 0).is_err());
        assert_eq!(wait(chat(&sentinel, 1000)), secs(360));
        clock.advance(secs(359));
        assert!(chat(&sentinel, 1000).is_err());
        clock.advance(secs(1));
        assert!(chat(&sentinel, 1000).is_ok());
    }
}

#[test]
fn to_settle_again_replaces_the_amount() {
    for limit in forms() {
        let (sentinel, _) = engine(limit);
        let mut entry = chat(&sentinel, 500).unwrap();
        for actual in [100, 700, 2500, 900, 900, 0, 40] {
            entry.settle("tokens", actual);
            assert_eq!(used(&sentinel, "ann"), actual);
        }
    }
}

#[test]
fn the_surplus_of_an_estimate_that_has_expired_does_not_come_out_of_later_requests() {
    for limit in forms() {
        let (sentinel, clock) = engine(limit);
        let mut slow = chat(&sentinel, 900).unwrap();
        clock.advance(secs(61));
        drop(chat(&sentinel, 1000).unwrap());
        slow.settle("tokens", 0);
        assert_eq!(used(&sentinel, "ann"), 1000);
    }
}

#[test]
fn an_absurd_amount_overflows_nothing_and_a_reset_forgives_it() {
    for limit in forms() {
        let (sentinel, _) = engine(limit);
        let entries: Vec<_> = (0..5000).map(|_| chat(&sentinel, 0).unwrap()).collect();
        entries.into_iter().for_each(|mut entry| entry.settle("tokens", u64::MAX));
        assert!((secs(365 * 86_400)..secs(367 * 86_400)).contains(&wait(chat(&sentinel, 1))));
        assert_eq!(done(allowance(&sentinel, "ann").reset()).remaining, 1000);
    }
}

#[test]
fn a_debt_and_what_comes_after_it_keep_their_times_while_the_table_grows() {
    let (sentinel, clock) = engine(each(Limit::per_minute(1000)).cost("tokens"));
    chat(&sentinel, 1).unwrap().settle("tokens", 1100);
    (0..500).for_each(|user| drop(enter(&sentinel, &user.to_string())));
    clock.advance(secs(60));
    assert!(chat(&sentinel, 901).is_err() && chat(&sentinel, 900).is_ok());
}

#[test]
fn a_key_without_room_is_charged_its_excess_too() {
    let (sentinel, clock) = engine(each(Limit::per_minute(1000)).cost("tokens").max_keys(1));
    drop(enter(&sentinel, "bob"));
    chat(&sentinel, 1).unwrap().settle("tokens", 6000);
    clock.advance(secs(359));
    assert_eq!(wait(chat(&sentinel, 1)), secs(1));
}

#[test]
fn a_misspelt_number_is_reported() {
    let (sentinel, _) = engine(Limit::per_minute(1000).cost("tokens"));
    chat(&sentinel, 1).unwrap().settle("tokns", 5);
    assert_eq!(sentinel.diagnostics()[0].kind, DiagnosticKind::NumberMissing);
}

fn layer() -> (SentinelLayer, Sentinel) {
    let (sentinel, _) = engine(each(Limit::per_minute(1000)).cost("tokens"));
    let layer = SentinelLayer::with_sentinel(sentinel.clone());
    (layer.key("user", |_| Some("ann".into())).number("tokens", |_| Some(400)), sentinel)
}

#[tokio::test]
async fn a_handler_settles_before_its_response_from_a_stream_or_after_the_client_has_left() {
    let ((layer, sentinel), (keep, kept)) = (layer(), std::sync::mpsc::channel());
    let streams = async |admission: Admission| {
        let settle = move |tokens| {
            admission.settle("tokens", tokens);
            Ok::<_, Infallible>("word")
        };
        Body::from_stream(stream::iter([20, 30]).map(settle))
    };
    let hangs = async move |admission: Admission| {
        keep.send(admission).unwrap();
        std::future::pending::<()>().await;
    };
    let app = Router::new()
        .route("/early", get(async |admission: Admission| admission.settle("tokens", 7)))
        .route("/stream", get(streams))
        .route("/hangs", get(hangs))
        .layer(layer);
    let send = |path| app.clone().oneshot(Request::get(path).body(Body::empty()).unwrap());

    send("/early").await.unwrap();
    let stream = send("/stream").await.unwrap();
    assert_eq!(used(&sentinel, "ann"), 407);
    stream.into_body().collect().await.unwrap();
    assert_eq!(used(&sentinel, "ann"), 37);
    assert!(send("/hangs").now_or_never().is_none());
    kept.recv().unwrap().settle("tokens", 100);
    assert_eq!(used(&sentinel, "ann"), 137);
}

#[tokio::test]
async fn the_caller_of_an_http_client_finds_the_admission_in_the_response() {
    let (layer, sentinel) = layer();
    let upstream =
        service_fn(async |_: Request<Body>| Ok::<_, Infallible>(Response::new(Body::from("hi"))));
    let response =
        layer.for_http_client().layer(upstream).oneshot(Request::new(Body::empty())).await.unwrap();
    response.extensions().get::<Admission>().unwrap().settle("tokens", 9);
    assert_eq!(used(&sentinel, "ann"), 9);
}

#[test]
fn a_debt_shrinks_as_it_is_paid_and_moves_up_when_room_comes_free() {
    let (sentinel, clock) = engine(each(Limit::per_minute(1000)).cost("tokens"));
    let mut entry = chat(&sentinel, 1).unwrap();
    entry.settle("tokens", 60_000);
    entry.settle("tokens", 2500);
    assert_eq!(wait(chat(&sentinel, 500)), secs(120));
    for owed in [1500, 500, 0] {
        clock.advance(secs(60));
        assert_eq!(used(&sentinel, "ann"), owed);
    }
}

#[test]
fn a_month_that_was_not_exceeded_in_the_end_leaves_no_debt() {
    let limit = each(Limit::per_calendar_month(50_000)).cost("tokens").amount("rpm");
    for is_upgraded in [false, true] {
        let (sentinel, clock) = engine(limit.clone());
        let mut cautious = chat(&sentinel, 49_000).unwrap();
        chat(&sentinel, 1).unwrap().settle("tokens", 5000);
        match is_upgraded {
            true => {
                drop(sentinel.call("job").key("user", "ann").number("rpm", 99_000).enter().unwrap())
            }
            false => cautious.settle("tokens", 100),
        }
        clock.advance(secs(31 * 86_400));
        assert_eq!(used(&sentinel, "ann"), 0);
    }
}

#[test]
fn a_request_from_before_a_reset_gives_back_nothing_of_those_after_it() {
    for limit in forms() {
        let (sentinel, _) = engine(limit);
        let mut before = chat(&sentinel, 1000).unwrap();
        done(allowance(&sentinel, "ann").reset());
        chat(&sentinel, 900).unwrap().settle("tokens", 800);
        before.settle("tokens", 0);
        assert_eq!(used(&sentinel, "ann"), 800);
    }
}

#[test]
fn a_late_settlement_does_not_bring_back_the_old_plan() {
    let (sentinel, _) = engine(each(Limit::per_minute(1000)).cost("tokens").amount("rpm"));
    let mut on_pro = sentinel.call("job").key("user", "ann").number("rpm", 9000).enter().unwrap();
    drop(chat(&sentinel, 1).unwrap());
    on_pro.settle("tokens", 5);
    assert_eq!(done(allowance(&sentinel, "ann").peek()).limit, 1000);
}

#[test]
fn a_request_that_outlives_a_reload_is_settled_under_the_new_rule() {
    let (sentinel, _) = engine(each(Limit::per_hour(1000)).cost("tokens"));
    let mut entry = chat(&sentinel, 900).unwrap();
    for amount in [5, 2500] {
        sentinel.reload(each(Limit::per_minute(amount)).cost("tokens")).unwrap();
    }
    entry.settle("tokens", 5000);
    assert_eq!(wait(chat(&sentinel, 2500)), secs(120));
}
