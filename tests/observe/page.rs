//! The dashboard in a real browser.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use axum::response::IntoResponse;
use tokio::sync::watch;
use tower_sentinel::{Breaker, Key, Limit, Outcome, Rules, dashboard};

use crate::browser::{Browser, ENTER, ESCAPE, LEFT, TAB};
use crate::support::{AWKWARD_NAMES, Engine, SECOND, eventually, serve};

const NAMES: &str = "#resources .name";
const READINGS: &str = ".chart .value";

async fn open(app: Router) -> (Browser, SocketAddr) {
    let (browser, address) = (Browser::start().await, serve(app).await);
    browser.visit(&format!("http://{address}/sentinel")).await;
    browser.shows("#link", &["Live"]).await;
    (browser, address)
}

/// Three resources after one second, in the order of their requests: search, orders, pay.
fn shop() -> Engine {
    let engine = Engine::new(Rules::builder().rule("/search", Limit::per_second(10)));
    engine.call("/search", 40);
    engine.call("/orders", 20);
    engine.finish("/pay", 2, Duration::from_millis(80), Outcome::Exception);
    engine.clock.set(SECOND);
    engine
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn the_page_starts_empty_and_its_numbers_move() {
    let engine = Engine::new(Rules::builder());
    let (browser, _) = open(engine.app()).await;
    browser
        .shows(
            ".empty b",
            &["No requests yet", "Nothing has happened yet", "Nothing to report", "No rules"],
        )
        .await;
    browser.shows(READINGS, &["0", "0", "0", "–"]).await;
    browser.screenshot("empty").await;

    engine.sentinel.reload(Limit::per_second(5)).unwrap();
    engine.finish("/pay", 8, Duration::from_millis(40), Outcome::Exception);
    engine.clock.set(SECOND);
    browser.shows(READINGS, &["5", "3", "5", "40"]).await;
    browser.shows("[data-cell]", &["5", "3", "5", "0", "40\u{a0}ms", "≈36\u{a0}ms"]).await;

    engine.call("/pay", 2);
    engine.clock.set(2 * SECOND);
    browser.shows(READINGS, &["2", "0", "0", "0"]).await;
    browser.shows("[data-cell=pass]", &["7"]).await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn sorting_filtering_and_selecting_work_and_survive_a_reload() {
    let (browser, _) = open(shop().app()).await;
    browser.shows(NAMES, &["/search", "/orders", "/pay"]).await;
    browser.click("[data-sort=name] button").await;
    browser.shows(NAMES, &["/orders", "/pay", "/search"]).await;
    browser.click("[data-sort=name] button").await;
    browser.shows(NAMES, &["/search", "/pay", "/orders"]).await;

    browser.click("[name=filter]").await;
    browser.press("R").await;
    browser.shows(NAMES, &["/search", "/orders"]).await;
    browser.click("tbody tr").await;
    browser.shows(READINGS, &["10", "30", "0", "0"]).await;

    browser.reload().await;
    browser.shows("#scope", &["/search"]).await;
    browser.shows(NAMES, &["/search", "/orders"]).await;
    browser.shows("[aria-sort=descending]", &["Resource"]).await;

    browser.click("[name=filter]").await;
    browser.press("zz").await;
    browser.shows("#resources .empty b", &["Nothing matches the filter"]).await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn the_keyboard_is_enough_and_keeps_its_place_when_rows_move() {
    let engine = shop();
    let (browser, _) = open(engine.app()).await;
    browser.press(&format!("/{}{ENTER}", TAB.repeat(3))).await;
    browser.shows(NAMES, &["/orders", "/search", "/pay"]).await;

    browser.press(&TAB.repeat(8)).await;
    browser.shows(":focus", &["/pay"]).await;
    engine.call("/pay", 50);
    engine.clock.set(2 * SECOND);
    browser.shows(NAMES, &["/pay", "/orders", "/search"]).await;
    browser.press(ENTER).await;
    browser.shows("#scope", &["/pay"]).await;
    browser.press(ESCAPE).await;
    browser.shows("#scope", &["All resources"]).await;

    browser.evaluate("document.querySelector('#charts').focus()").await;
    browser.press(LEFT).await;
    browser.shows(READINGS, &["32", "30", "2", "5"]).await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_reloaded_rule_appears_and_its_breaker_opens_and_closes() {
    let engine = shop();
    let (browser, _) = open(engine.app()).await;
    let rules = Rules::builder()
        .rule("/search", Limit::per_minute(40))
        .rule("/pay", Breaker::error_count(1).name("payments"));
    engine.sentinel.reload(rules).unwrap();
    browser.shows("#rules .name", &["/search", "payments"]).await;
    browser.shows("#rules .usage", &["10 of 40 used"]).await;
    browser.shows("#diagnostics .pill", &["Never matched"]).await;

    engine.finish("/pay", 1, Duration::ZERO, Outcome::Exception);
    browser.shows("#rules .state", &["Refusing", "Open"]).await;
    browser.shows("#alerts :first-child", &["1 breaker open"]).await;
    engine.clock.advance(10 * SECOND);
    engine.call("/pay", 1);
    browser.shows("#rules .state", &["Closed"]).await;

    engine.sentinel.reload(Breaker::error_ratio(7.0)).unwrap_err();
    browser.shows("#diagnostics .pill", &["Reload failed"]).await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn markup_quotes_and_line_breaks_in_names_stay_text() {
    let markup = AWKWARD_NAMES[0];
    let engine = Engine::new(Rules::builder().rule("/unused", Limit::per_second(1).name(markup)));
    for (place, name) in AWKWARD_NAMES.iter().enumerate() {
        engine.call(name, 9 - place);
    }
    let (browser, _) = open(engine.app()).await;
    browser.shows(NAMES, &AWKWARD_NAMES).await;
    browser.shows("#rules .name, #diagnostics .name", &[markup, markup]).await;
    for (place, name) in AWKWARD_NAMES.iter().enumerate() {
        browser.click(&format!("tbody tr:nth-child({})", place + 1)).await;
        browser.shows("#scope", &[name]).await;
        browser.shows(".pass .summary", &[&format!("{} in the last minute", 9 - place)]).await;
    }
    browser.screenshot("names").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main script, img').length").await, 0);
    assert_eq!(browser.evaluate("document.title").await, "Sentinel");
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn it_works_under_any_path_with_or_without_a_slash() {
    let engine = shop();
    let router = || dashboard::router::<()>(&engine.sentinel);
    let app = router()
        .nest_service("/sentinel", router())
        .nest("/plain", router())
        .nest("/slashed/", router())
        .nest("/teams/{team}", Router::new().nest("/ops", router()));
    let (browser, address) = open(app).await;
    let paths = ["/", "/sentinel/", "/plain?from=mail", "/slashed/", "/teams/a%20b/ops#sort=junk"];
    for path in paths {
        browser.visit(&format!("http://{address}{path}")).await;
        browser.shows(NAMES, &["/search", "/orders", "/pay"]).await;
    }
    // Browsers refuse to fetch a relative address from a page whose own has a password.
    browser.visit(&format!("http://admin:teapot@{address}/plain#sort=name&order=asc")).await;
    browser.shows(NAMES, &["/orders", "/pay", "/search"]).await;
    browser.click("[data-sort=name] button").await;
    browser.shows(NAMES, &["/search", "/pay", "/orders"]).await;
    browser.assert_no_errors().await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_lost_service_is_shown_with_its_cause_and_found_again() {
    let (set, answer) = watch::channel(Some(StatusCode::OK));
    let gateway = move |request: Request, next: Next| {
        let answer = *answer.borrow();
        async move {
            match answer {
                Some(StatusCode::OK) => next.run(request).await,
                Some(status) => status.into_response(),
                None => std::future::pending().await,
            }
        }
    };
    let (browser, _) = open(shop().app().layer(from_fn(gateway))).await;

    for (answer, cause) in [
        (None, "The service does not answer."),
        (Some(StatusCode::BAD_GATEWAY), "The service answered with status 502."),
    ] {
        set.send_replace(answer);
        browser.shows("#link, #banner-cause", &["Disconnected", cause]).await;
        browser.shows(NAMES, &["/search", "/orders", "/pay"]).await;
        browser.screenshot("disconnected").await;
        set.send_replace(Some(StatusCode::OK));
        browser.shows("#link, #banner-cause", &["Live"]).await;
    }
    set.send_replace(Some(StatusCode::FORBIDDEN));
    browser.shows("#banner-cause, #reload", &["You are no longer signed in.", "Reload"]).await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_paused_page_catches_up_when_resumed() {
    let engine = shop();
    let (browser, _) = open(engine.app()).await;
    browser.click("#pause").await;
    browser.shows("#link", &["Paused"]).await;
    engine.call("/new", 1);
    tokio::time::sleep(2 * SECOND).await;
    browser.shows("#resources .count", &["3"]).await;

    browser.click("#pause").await;
    browser.shows("#link, #resources .count", &["Live", "4"]).await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_paused_page_keeps_its_figures_whatever_is_chosen() {
    let engine = shop();
    let (browser, _) = open(engine.app()).await;
    browser.click("#pause").await;
    browser.shows("#link", &["Paused"]).await;
    engine.clock.advance(120 * SECOND);
    browser.click("tbody tr:nth-child(2)").await;
    browser.shows(READINGS, &["20", "0", "0", "0"]).await;
    browser.shows("#rules .name", &[]).await;
    browser.click("[data-sort=exception] button").await;
    browser.shows("[data-cell=pass]", &["2", "20", "10"]).await;
    browser.fill("[name=filter]", "sea").await;
    browser.click("tbody tr").await;
    browser
        .shows("#link, .chart .value, #rules .name", &["Paused", "10", "30", "0", "0", "/search"])
        .await;
    browser.assert_no_errors().await;
}

async fn a_tapped_moment_stays(browser: Browser) {
    let engine = Engine::new(Rules::builder());
    for second in 0..59 {
        engine.call("/search", if (20..40).contains(&second) { 7 } else { 1 });
        engine.clock.advance(SECOND);
    }
    browser.visit(&format!("http://{}/sentinel", serve(engine.app()).await)).await;
    browser.shows(".pass .value", &["1"]).await;
    browser.tap(".pass.chart svg", 0).await;
    browser.shows(".pass .value", &["7"]).await;
    assert_eq!(browser.evaluate("location.hash").await, "#at=29000");

    engine.clock.advance(20 * SECOND);
    browser.shows("[data-cell=pass]", &["159"]).await;
    browser.shows(".pass .value, [aria-pressed=true]", &["1 min", "7"]).await;
    engine.clock.advance(400 * SECOND);
    browser.reload().await;
    browser.shows(".pass .value, [aria-pressed=true]", &["15 min", "7"]).await;
    browser.click("#unpin").await;
    browser.shows(".pass .value", &["0"]).await;
    browser.back().await;
    browser.shows(".pass .value", &["7"]).await;
}

#[tokio::test]
#[ignore = "needs Chromium, Firefox and their drivers"]
async fn a_moment_is_chosen_by_a_tap_and_stays_in_the_link_as_time_passes() {
    a_tapped_moment_stays(Browser::start().await).await;
    a_tapped_moment_stays(Browser::firefox().await).await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn the_headline_goes_by_seriousness_and_leads_to_the_rules_that_it_means() {
    let rules = Rules::builder()
        .rule("/pay", Breaker::error_count(1).name("trial").shadow())
        .rule("/pay", Limit::per_hour(9).name("reopen"))
        .rule("/bank", Breaker::error_count(1));
    let engine = Engine::new(rules);
    engine.finish("/pay", 1, Duration::ZERO, Outcome::Exception);
    engine.call("/bank", 1);
    let (browser, _) = open(engine.app()).await;
    browser.resize(390, 844).await;
    browser.shows("#alerts > *", &["All is well", "1 shadow breaker would be open"]).await;
    browser.shows(".bad", &[]).await;

    engine.finish("/bank", 1, Duration::ZERO, Outcome::Exception);
    engine.sentinel.reload(Breaker::error_ratio(7.0)).unwrap_err();
    browser
        .shows(
            "#alerts > *",
            &["Reload failed", "1 breaker open", "1 shadow breaker would be open"],
        )
        .await;
    browser.screenshot("headline").await;
    browser.click("#alerts > :nth-child(2)").await;
    browser.shows("#rules .name", &["trial", "/bank"]).await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_chosen_resource_shows_the_rule_that_refuses_it_and_how_close_its_clients_are() {
    let rules = (0..18).fold(Rules::builder(), |rules, n| {
        rules.rule(if n < 13 { "*" } else { "other" }, Limit::per_hour(99))
    });
    let engine =
        Engine::new(rules.rule("api", Limit::per_minute(5).by(Key::named("user")).name("login")));
    engine.admitted("mallory", 20);
    let (browser, address) = open(engine.app()).await;
    browser.click("tbody tr").await;
    browser
        .shows(
            "#rules .count, #rules li:first-child :is(.name, .state, .warn + .usage)",
            &["14 of 19", "login", "Refusing", "fullest client: 5 of 5"],
        )
        .await;
    browser.back().await;
    browser.shows("#scope, #rules .count", &["All resources", "19"]).await;

    browser.visit(&format!("http://{address}/sentinel#resource=/typo")).await;
    browser.shows(READINGS, &["–"; 4]).await;
    assert!(browser.texts("#scope-note").await[0].starts_with("No request has been counted"));
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn the_theme_follows_the_system_until_one_is_chosen() {
    let (browser, _) = open(shop().app()).await;
    let background = async || browser.evaluate("getComputedStyle(document.body).background").await;
    browser.prefer("light").await;
    let light = background().await;
    browser.prefer("dark").await;
    assert_ne!(background().await, light);
    browser.screenshot("dark").await;

    browser.click("#theme").await;
    browser.reload().await;
    eventually(background, light).await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn five_thousand_resources_come_in_pages_and_fit_a_phone() {
    let name = |number: usize| format!("/api/v2/warehouses/{{warehouse}}/things/{number:04}");
    let rules = (0..200)
        .fold(Rules::builder(), |rules, n| rules.rule(name(n * 26), Limit::per_second(20)))
        .rule("*", Limit::per_second(900).by(Key::Resource).name("trial").shadow());
    let engine = Engine::new(rules);
    for second in 0..60 {
        (0..30).for_each(|number| engine.call(&name(number), 60 - number + second * number % 7));
        engine.clock.advance(SECOND);
    }
    (0..5_000).for_each(|number| engine.call(&name(number), 1));

    let (browser, _) = open(engine.app()).await;
    browser.shows("#resources .range", &["1–12 of 5,000"]).await;
    browser.screenshot("crowded").await;
    browser.click("[data-sort=name] button").await;
    browser.click("#resources .next").await;
    browser.shows("tbody tr:first-child .name", &[&name(12)]).await;

    for width in [320, 390, 821, 1181] {
        browser.resize(width, 1600).await;
        browser.screenshot(&format!("{width}-wide")).await;
        browser.assert_fits().await;
    }
    browser.press("/4999").await;
    browser.shows(NAMES, &[&name(4_999)]).await;
}

#[cfg(feature = "redis")]
#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn an_outage_of_redis_shows() {
    let (sentinel, _redis) = crate::support::cut_off_from_redis().await;
    let (browser, _) = open(crate::support::app(&sentinel)).await;
    browser.shows("#cluster .pill, #diagnostics .pill", &["Redis unreachable"; 2]).await;
    browser.shows("[data-field=local_decisions]", &["3"]).await;
    browser.screenshot("cluster").await;
}
