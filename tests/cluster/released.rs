//! The counts that version 0.1.0 keeps in Redis hold in every later one, and the other way round.
//!
//! The names of the keys were recorded from that version, and must never be changed.

use std::convert::Infallible;
use std::future::ready;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::body::Body;
use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_sentinel::{
    IntoRules, Key, Limit, Outcome, Rules, RulesBuilder, Sentinel, SentinelLayer,
};

use crate::server::Server;
use crate::{connected, store};

/// What each test leaves of the limit.
const LEFT: u32 = 3;

/// A call that ends as a client's error, so that every kind of rate counts it.
#[derive(Clone, Copy)]
enum Caller {
    /// Of `api`, with no keys.
    Nobody,
    /// Of `api`, with a `user` and a `plan`.
    User(&'static str, &'static str),
    /// Of `api`, from an address.
    Address(&'static str),
    /// Of `/orgs/acme`, through the layer, with every kind of key.
    Browser,
}

const ANN: Caller = Caller::User("ann", "free");
const BOB: Caller = Caller::User("bob", "pro");

impl Caller {
    async fn is_admitted(self, sentinel: &Sentinel) -> bool {
        let call = match (self, sentinel.call("api")) {
            (Self::Nobody, call) => call,
            (Self::User(user, plan), call) => call.key("user", user).key("plan", plan),
            (Self::Address(address), call) => call.client_ip(address.parse().unwrap()),
            (Self::Browser, _) => return browse(sentinel).await,
        };
        call.enter_async().await.map(|entry| entry.finish(Outcome::ClientError)).is_ok()
    }

    async fn admitted(self, sentinel: &Sentinel, calls: u32) -> u32 {
        let mut admitted = 0;
        for _ in 0..calls {
            admitted += u32::from(self.is_admitted(sentinel).await);
        }
        assert_eq!(sentinel.cluster_status().unwrap().local_decisions, 0);
        admitted
    }
}

async fn browse(sentinel: &Sentinel) -> bool {
    let not_found = |_| ready(Response::builder().status(404).body(Body::empty()));
    let service = SentinelLayer::with_sentinel(sentinel.clone())
        .peer_address(|_| Some(IpAddr::from([203, 0, 113, 7])))
        .layer(service_fn(not_found));
    let request = Request::get("/orgs/acme?user=ann%20lee")
        .header("x-api-key", "k-123")
        .header("cookie", "theme=dark; sid=abc");
    service.oneshot(request.body(()).unwrap()).await.unwrap().status() == 404
}

async fn start(server: &Server, rules: impl IntoRules, secret: Option<&str>) -> Sentinel {
    let store = secret.into_iter().fold(store(&server.url()), |store, it| store.secret(it));
    let sentinel = Sentinel::builder(rules).key("user").key("plan").redis(store).build().unwrap();
    connected(&sentinel).await;
    sentinel
}

fn micros(server: &Server) -> f64 {
    let (seconds, micros): (f64, f64) = server.run("TIME");
    seconds * 1e6 + micros
}

/// A value is a string of buckets: the time of the last admission in microseconds as a double, and
/// a count of 32 bits, both big-endian. This writes one from ten minutes ago and one from now.
fn seed(server: &Server, key: &str, count: u32) {
    let bucket = |time: f64, count: u32| [&time.to_be_bytes()[..], &count.to_be_bytes()].concat();
    let now = micros(server);
    let value = [bucket(now - 600e6, count - 1), bucket(now, 1)].concat();
    redis::cmd("SET")
        .arg(key)
        .arg(value)
        .arg("EX")
        .arg(3600)
        .exec(&mut server.connection())
        .unwrap();
}

/// The count that version 0.1.0 would read.
fn total(server: &Server, key: &str) -> u32 {
    let (value, now): (Vec<u8>, _) = (server.run(&format!("GET {key}")), micros(server));
    let (buckets, rest) = value.as_chunks::<12>();
    assert!(rest.is_empty(), "{key} holds {value:?}");
    let count = |bucket: &[u8; 12]| {
        let time = f64::from_be_bytes(bucket[..8].try_into().unwrap());
        assert!((now - 3600e6..now + 3600e6).contains(&time), "{key} holds the time {time}");
        u32::from_be_bytes(bucket[8..].try_into().unwrap())
    };
    buckets.iter().map(count).sum()
}

/// One allowance of one rule in a list.
struct Allowance {
    rules: RulesBuilder,
    secret: Option<&'static str>,
    caller: Caller,
    amount: u32,
    /// The rule's place in the list, if it is a shadow rule.
    shadow: Option<usize>,
}

fn of(rules: RulesBuilder, caller: Caller) -> Allowance {
    Allowance { rules, secret: None, caller, amount: 10, shadow: None }
}

impl Allowance {
    /// Checks that it is read from the key with this name, and written to it.
    async fn lives_at(self, name: &str) {
        let (server, key) = (Server::new(), &format!("test:v1:{name}"));
        seed(&server, key, self.amount - LEFT);
        let sentinel = start(&server, self.rules, self.secret).await;
        let admitted = self.caller.admitted(&sentinel, 2 * LEFT).await;
        if let Some(at) = self.shadow {
            let would_refuse = sentinel.rule_status()[at].refused_in_shadow;
            assert_eq!((admitted, would_refuse), (2 * LEFT, LEFT.into()), "{key}");
        } else {
            assert_eq!(admitted, LEFT, "{key}");
        }
        assert_eq!(total(&server, key), self.amount, "an older replica would miss some of {key}");
    }
}

fn ten() -> Limit {
    Limit::per_hour(10).cluster()
}

fn on(resource: &str, limit: Limit) -> RulesBuilder {
    Rules::builder().rule(resource, limit)
}

fn user() -> Key {
    Key::named("user")
}

fn for_plan(plan: &str) -> Limit {
    ten().by(user()).when(Key::named("plan"), [plan])
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn an_unnamed_rule_shares_its_counts() {
    of(on("api", ten()), Caller::Nobody)
        .lives_at("{43aee85155762c88f53cceb6222a9865}:8a65382d46657063")
        .await;
    of(on("*", ten()), Caller::Nobody)
        .lives_at("{43aee85155762c88f53cceb6222a9865}:ee76c2e6fc6e511c")
        .await;
    of(on("api", ten().by(user())), ANN)
        .lives_at("{1c819b04f4e233fd0826fe6c2ae603ac}:4560087654194512")
        .await;
    of(on("api", Limit::per_day(10).cluster()), Caller::Nobody)
        .lives_at("{43aee85155762c88f53cceb6222a9865}:a0e4b4eb0e4487a7")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_named_rule_shares_its_counts() {
    of(on("api", ten().name("quota")), Caller::Nobody)
        .lives_at("{43aee85155762c88f53cceb6222a9865}:8a65382d46657063")
        .await;
    of(on("api", ten().by(user()).name("quota")), ANN)
        .lives_at("{1c819b04f4e233fd0826fe6c2ae603ac}:4560087654194512")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_rule_by_address_shares_its_counts() {
    let from = |address| of(on("api", ten().by(Key::ClientIp)), Caller::Address(address));
    from("203.0.113.7").lives_at("{c3238cad653e0a4deebe514a7d6d4861}:39a39433285bcaba").await;
    from("::ffff:203.0.113.7")
        .lives_at("{c3238cad653e0a4deebe514a7d6d4861}:39a39433285bcaba")
        .await;
    from("2001:db8:1:2:3:4:5:6")
        .lives_at("{5d69d104f321797919e1b60ab73aa353}:39a39433285bcaba")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_rule_by_a_part_of_an_http_request_shares_its_counts() {
    let by = |key| of(on("GET /orgs/{org}", ten().by(key)), Caller::Browser);
    by(Key::header("X-Api-Key"))
        .lives_at("{d083362532a28b478e2f7da6492fcdcd}:dcd7c8abe68ac999")
        .await;
    by(Key::query("user")).lives_at("{b1d225cf0e3a6e0464ea08191a6813ed}:9d2792b83db46bfe").await;
    by(Key::cookie("sid")).lives_at("{49507a74e6b486a26239b9837dfe53b6}:57ac427bcb979421").await;
    by(Key::path("org")).lives_at("{b2a3e60dce7c42946c0b65dc88aa0191}:c15d1e3a28bdedc3").await;
    by(Key::ClientIp).lives_at("{c3238cad653e0a4deebe514a7d6d4861}:08ae41c07974fdec").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_rule_by_several_keys_shares_its_counts() {
    let key = Key::all([user(), Key::named("plan"), Key::Resource]);
    of(on("api", ten().by(key)), ANN)
        .lives_at("{d42593a4bd0c3ea20ab04ecb69a2ed04}:b7b810dbf8363fbb")
        .await;
    let key = Key::all([Key::ClientIp, Key::header("x-api-key")]);
    of(on("*", ten().by(key)), Caller::Browser)
        .lives_at("{a88c8408be9d6ab9446a5e0a0c8efcc2}:bc5a6d066e86e4c7")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn requests_that_lack_the_key_share_their_counts() {
    of(on("api", ten().by(user())), Caller::Nobody)
        .lives_at("{43aee85155762c88f53cceb6222a9865}:4560087654194512")
        .await;
    of(on("api", ten().by(Key::all([user(), Key::ClientIp]))), ANN)
        .lives_at("{43aee85155762c88f53cceb6222a9865}:2b1addb6481eb0e5")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_rate_of_failures_shares_its_counts() {
    of(on("api", ten().by(user()).only_failures()), ANN)
        .lives_at("{1c819b04f4e233fd0826fe6c2ae603ac}:d11d220ed1a4eade")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lone_rule_with_a_test_shares_its_counts() {
    of(on("api", for_plan("free")), ANN)
        .lives_at("{1c819b04f4e233fd0826fe6c2ae603ac}:4560087654194512")
        .await;
    of(on("api", ten().by(user()).unless(Key::named("plan"), ["pro"])), ANN)
        .lives_at("{1c819b04f4e233fd0826fe6c2ae603ac}:4560087654194512")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_lone_shadow_rule_shares_its_counts() {
    let allowance = of(on("api", ten().by(user()).shadow()), ANN);
    Allowance { shadow: Some(0), ..allowance }
        .lives_at("{1c819b04f4e233fd0826fe6c2ae603ac}:4560087654194512")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn rules_that_differ_only_in_a_test_each_share_their_counts() {
    let rules = || on("api", for_plan("free")).rule("api", for_plan("pro"));
    of(rules(), ANN).lives_at("{1c819b04f4e233fd0826fe6c2ae603ac}:6f86c103270aafd5").await;
    of(rules(), BOB).lives_at("{e992818e3fe4adb56961802adc7657f6}:4dbdfb94d074ebc2").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_rule_and_its_shadow_twin_each_share_their_counts() {
    let twins = || of(on("api", ten()).rule("api", ten().shadow()), Caller::Nobody);
    twins().lives_at("{43aee85155762c88f53cceb6222a9865}:18b98bf0a8ccacc5").await;
    Allowance { shadow: Some(1), ..twins() }
        .lives_at("{43aee85155762c88f53cceb6222a9865}:a698c182ec9edb82")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn twins_with_different_amounts_each_share_their_counts() {
    let twins = || of(on("api", ten()).rule("api", Limit::per_hour(20).cluster()), Caller::Nobody);
    twins().lives_at("{43aee85155762c88f53cceb6222a9865}:18b98bf0a8ccacc5").await;
    Allowance { amount: 20, ..twins() }
        .lives_at("{43aee85155762c88f53cceb6222a9865}:241f036cb614f955")
        .await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_with_a_secret_shares_its_counts() {
    let secret = Some("pepper");
    Allowance { secret, ..of(on("api", ten()), Caller::Nobody) }
        .lives_at("{4e8de9c6c5e3a87ba84bae6af6a578f8}:8a65382d46657063")
        .await;
    Allowance { secret, ..of(on("api", ten().by(user())), ANN) }
        .lives_at("{d0dc6823b5ef5dbdaa5ad1db33407452}:4560087654194512")
        .await;
}

/// Ann makes seven calls under one list of rules. Gives what she then gets after a restart.
async fn left_after_a_restart(before: RulesBuilder, after: RulesBuilder) -> u32 {
    let server = Server::new();
    assert_eq!(ANN.admitted(&start(&server, before, None).await, 10 - LEFT).await, 10 - LEFT);
    ANN.admitted(&start(&server, after, None).await, 10).await
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_named_rule_keeps_its_counts_through_a_restart_with_another_pattern_or_period() {
    let named = |resource, limit: Limit| on(resource, limit.cluster().by(user()).name("quota"));
    let moved = left_after_a_restart(named("api", ten()), named("*", ten())).await;
    let longer = left_after_a_restart(named("api", ten()), named("api", Limit::per_day(10))).await;
    assert_eq!((moved, longer), (LEFT, LEFT));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_spent_rule_stays_spent_after_a_restart_that_adds_one_for_another_plan() {
    let server = Server::new();
    let free = || on("api", for_plan("free"));
    assert_eq!(ANN.admitted(&start(&server, free(), None).await, 12).await, 10);

    let sentinel = start(&server, free().rule("api", for_plan("pro")), None).await;
    assert_eq!((ANN.admitted(&sentinel, 12).await, BOB.admitted(&sentinel, 12).await), (0, 10));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_named_rule_and_an_unnamed_twin_count_apart() {
    let server = Server::new();
    let rules = on("api", for_plan("free").name("free")).rule("api", for_plan("free"));
    assert_eq!(ANN.admitted(&start(&server, rules, None).await, 12).await, 10);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_keys_closure_runs_once_for_each_request() {
    let (server, runs) = (Server::new(), Arc::new(AtomicUsize::new(0)));
    let counter = runs.clone();
    let layer = SentinelLayer::builder(Limit::per_hour(2).by(user()).cluster())
        .redis(store(&server.url()))
        .for_waiting_requests(|(): &()| "api".into())
        .key("user", move |()| {
            counter.fetch_add(1, Relaxed);
            Some("ann".into())
        })
        .build()
        .unwrap();
    connected(layer.sentinel()).await;
    let service = layer.layer(service_fn(|()| ready(Ok::<_, Infallible>(()))));
    for is_admitted in [true, true, false, false] {
        let result = service.clone().oneshot(()).await;
        assert_eq!((result.is_ok(), runs.swap(0, Relaxed)), (is_admitted, 1));
    }
}
