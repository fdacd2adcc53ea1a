//! What an on-call engineer does, in Chromium and in Firefox, behind a session cookie and on two replicas.

use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::response::{Html, IntoResponse, Redirect};
use axum::routing::get;
use tower_http::cors::CorsLayer;
use tower_sentinel::{Sentinel, dashboard};

use crate::browser::{Browser, ENTER};
use crate::fleet::{admitted, engine};
use crate::redis_server::Server;
use crate::support::{AWKWARD_NAMES, eventually, serve};

/// Ann is on call, and Bob may only look. The application answers any site, as a careless one would.
fn site(sentinel: &Sentinel) -> Router {
    let staff_only =
        async |request: Request, next: Next| match request.headers().contains_key(header::COOKIE) {
            true => next.run(request).await,
            false => StatusCode::UNAUTHORIZED.into_response(),
        };
    let sign_in = |name: &str| {
        get((
            [(header::SET_COOKIE, format!("session={name}; Path=/; HttpOnly"))],
            Redirect::to("/ops"),
        ))
    };
    let console = dashboard::console(sentinel, |request| {
        (request.headers.get(header::COOKIE)? == "session=ann").then(|| "Ann".into())
    });
    Router::new()
        .nest_service("/ops", console.layer(from_fn(staff_only)))
        .route("/ann", sign_in("ann"))
        .route("/bob", sign_in("bob"))
        .layer(CorsLayer::very_permissive())
}

async fn apply(browser: &Browser, title: &str, outcome: &str) {
    browser.shows("#review h2", &[title]).await;
    browser.click("#review .primary").await;
    browser.shows("#review h2, #notice p", &[outcome]).await;
}

async fn an_incident(browser: Browser) {
    let (redis, markup) = (Server::new(), AWKWARD_NAMES[1]);
    let (a, b) = (engine(&redis), engine(&redis));
    let (address, _) = (serve(site(&a)).await, serve(site(&b)).await);
    for (sentinel, resource, user, calls) in
        [(&a, "local", "mallory", 20), (&b, "local", "mallory", 10), (&b, "local", markup, 6)]
    {
        admitted(sentinel, resource, user, calls).await;
    }
    for user in 1..=8 {
        admitted(if user % 2 == 0 { &a } else { &b }, "trial", &user.to_string(), user).await;
    }

    browser.visit(&format!("http://{address}/bob")).await;
    browser.shows("[data-cell=block]", &["21", "0"]).await;
    browser.click("#rules .name").await;
    browser.shows("#refused .refusals", &["20", "1"]).await;
    assert_eq!(browser.evaluate("document.body.textContent.includes('mallory')").await, false);
    browser.shows("#override, #lookup", &[]).await;

    browser.visit(&format!("http://{address}/ann")).await;
    browser.shows("#operator", &["Ann"]).await;
    browser.click("#rules .name").await;
    browser.shows("#refused .name", &["mallory", markup]).await;
    browser.click("#refused .name").await;
    browser.shows("#found .usage", &["5 of 5 used"]).await;
    browser.click("[data-action=reset]").await;
    apply(&browser, "Reset?", "local: Reset a client").await;
    assert_eq!(admitted(&b, "local", "mallory", 1).await, 1);

    browser.fill("#lookup input", &format!("trent{ENTER}")).await;
    browser.shows("#found .name", &["trent"]).await;
    browser.click("[data-action=hold]").await;
    apply(&browser, "Hold for 10min?", "local: Held a client for 10min").await;
    assert_eq!(admitted(&b, "local", "trent", 1).await, 0);
    browser.screenshot("rule").await;
    browser.click("#notice .undo").await;
    apply(&browser, "Undo this action?", "local: Undid “Held a client for 10min”").await;
    assert_eq!(admitted(&b, "local", "trent", 1).await, 1);
    browser.back().await;
    browser.shows("#rule h2", &[]).await;

    // The shadow rule says which limit to pick, which is then enforced.
    browser.click("#rules li:nth-child(3) .name").await;
    browser.fill("#spread input", "6").await;
    browser.shows("#spread output", &["would refuse 2 clients (25%) and 8.3% of their use."]).await;
    browser.screenshot("spread").await;
    browser.click("#spread .adopt").await;
    browser.click("[name=shadow]").await;
    browser.click("#editor .primary").await;
    browser
        .shows("#review dd:nth-of-type(3)", &["6/h (for the cluster) by key:user on trial"])
        .await;
    browser.screenshot("review").await;
    assert!(b.rule_status()[2].shadow);
    browser.click("#review .primary").await;
    browser.shows("#rule .overridden", &["Overridden"]).await;
    assert_eq!(admitted(&b, "trial", "new", 9).await, 6);
    browser.click("#rule .cancel").await;

    browser.resize(390, 844).await;
    browser.click("#notice .dismiss").await;
    browser.click("#add-rule").await;
    browser.fill("[name=rule]", "brake").await;
    browser.fill(".fields :nth-child(1) .given", "job").await;
    browser.fill(".fields :nth-child(2) .given", &format!("1/fortnight{ENTER}")).await;
    eventually(
        async || {
            browser.texts("#editor .error").await.concat().contains("`rate` must be a whole number")
        },
        true,
    )
    .await;
    browser.screenshot("editor-phone").await;
    browser.assert_fits().await;
    browser.fill(".fields :nth-child(2) .given", &format!("1/day{ENTER}")).await;
    apply(&browser, "Add the rule for 1h?", "brake: Added the rule for 1h: 1/day on job").await;
    assert_eq!(admitted(&b, "job", "", 9).await, 1);
    browser.click("#notice .dismiss").await;
    browser.evaluate("scrollTo(0, 0)").await;
    browser.screenshot("console-phone").await;
    browser.assert_fits().await;
    browser.click("#rules .name").await;
    browser.click("#refused .name").await;
    browser.shows("#found .name", &["mallory"]).await;
    browser.screenshot("rule-phone").await;
    browser.assert_fits().await;
    browser.back().await;

    browser.resize(1440, 1100).await;
    browser.evaluate("scrollTo(0, 0)").await;
    browser.screenshot("console").await;
    browser.click("#in-force li:last-child .end").await;
    apply(&browser, "Remove the override?", "brake: Removed the added rule").await;
    assert_eq!(admitted(&b, "job", "", 9).await, 9);
    assert_eq!(
        browser.evaluate("[document.title, document.images.length]").await,
        serde_json::json!(["Sentinel", 0])
    );

    // Another port is another origin, to which the browser sends the cookie all the same.
    let elsewhere = serve(Router::new().route("/", get(Html("<p>Hello")))).await;
    browser.visit(&format!("http://{elsewhere}/")).await;
    let body = r#"JSON.stringify({ rule: "pay", action: "hold", time: "1h" })"#;
    let options = format!(
        "{{ method: 'POST', credentials: 'include', headers: {{ 'content-type': 'application/json' }}, body: {body} }}"
    );
    let sent =
        format!("fetch('http://{address}/ops/api/allowance', {options}).then(it => it.status)");
    assert!(browser.evaluate(&sent).await == 403 && a.enter("pay").is_ok());
}

#[tokio::test]
#[ignore = "needs Chromium, chromedriver and redis-server"]
async fn an_incident_in_chromium() {
    an_incident(Browser::start().await).await;
}

#[tokio::test]
#[ignore = "needs Firefox, geckodriver and redis-server"]
async fn an_incident_in_firefox() {
    an_incident(Browser::firefox().await).await;
}
