//! Who a rule refuses, and how use is spread over its clients.

use std::collections::BTreeMap;
use std::net::IpAddr;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tower_sentinel::{AllowanceErrorKind, ClientStatus, Key, Limit, Rules, Sentinel};

use crate::support::{Engine, SECOND};

fn by_user(limit: Limit) -> Engine {
    Engine::new(limit.by(Key::named("user")).name("rule"))
}

fn refusals(clients: &[ClientStatus]) -> Vec<(&str, u64)> {
    clients.iter().map(|it| (&*it.value, it.refused)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_lists_and_the_spread_agree_with_a_plain_count(
        users in prop::collection::vec((0..40_u32).prop_map(|it| it * it / 40), 1..600),
        (limit, tried, is_shadow) in (1..20_u64, 0..60_u64, any::<bool>()),
    ) {
        let engine = by_user(if is_shadow { Limit::per_hour(limit).shadow() } else { Limit::per_hour(limit) });
        let mut sent = BTreeMap::<String, u64>::new();
        for user in users.iter().map(u32::to_string) {
            engine.admitted(&user, 1);
            engine.clock.advance(SECOND / 10);
            *sent.entry(user).or_default() += 1;
        }
        let clients = engine.sentinel.clients("rule").unwrap();
        let refused: BTreeMap<_, _> = refusals(&clients.refused).into_iter().collect();
        prop_assert_eq!(refused, sent.iter().filter(|it| *it.1 > limit).map(|(user, sent)| (&**user, sent - limit)).collect());
        let used: BTreeMap<_, _> = clients.fullest.iter().map(|it| (&it.value, it.status.used)).collect();
        prop_assert_eq!(used, sent.iter().map(|(user, sent)| (user, limit.min(*sent))).collect());
        prop_assert!(clients.refused.is_sorted_by(|a, b| a.refused >= b.refused));
        prop_assert!(clients.fullest.is_sorted_by(|a, b| a.status.used >= b.status.used));

        let uses = sent.values().map(|sent| if is_shadow { *sent } else { limit.min(*sent) });
        prop_assert_eq!(clients.spread.clients_over(tried), uses.clone().filter(|used| *used > tried).count() as u64);
        prop_assert_eq!(clients.spread.use_over(tried), uses.map(|used| used.saturating_sub(tried)).sum::<u64>());
    }
}

#[test]
fn heavy_clients_stand_out_of_a_flood_that_is_only_sampled() {
    let engine = by_user(Limit::per_hour(1));
    for number in 0..100_000 {
        engine.admitted(&format!("once{number}"), 2);
        engine.admitted(["ann", "ann", "bob"][number % 3], usize::from(number % 7 == 0));
        engine.clock.advance(SECOND / 45_000);
    }
    let clients = engine.sentinel.clients("rule").unwrap();
    let [("ann", ann), ("bob", bob), ..] = refusals(&clients.refused)[..] else {
        panic!("{:?}", clients.refused)
    };
    assert!((9000..9524).contains(&ann) && (4400..4762).contains(&bob), "{ann} {bob}");
    assert_eq!((clients.fullest.len(), clients.spread.clients_over(0)), (50, 100_002));
}

#[test]
fn refusals_add_up_over_threads_and_reloads_and_count_for_ten_minutes() {
    let engine = by_user(Limit::per_hour(2));
    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| engine.admitted("ann", 10))));
    engine.sentinel.reload(Limit::per_hour(1).by(Key::named("user")).name("rule")).unwrap();
    engine.clock.advance(540 * SECOND);
    engine.admitted("ann", 1);
    for expected in [&[("ann", 29)][..], &[("ann", 1)], &[]] {
        assert_eq!(refusals(&engine.sentinel.clients("rule").unwrap().refused), expected);
        engine.clock.advance(300 * SECOND);
    }
}

#[test]
fn fullness_goes_by_each_clients_own_limit() {
    let engine = by_user(Limit::per_hour(4).tier(100, ["gold"]));
    assert_eq!((engine.admitted("gold", 50), engine.admitted("free", 3)), (50, 3));
    let fullest = engine.sentinel.clients("rule").unwrap().fullest;
    let found: Vec<_> =
        fullest.iter().map(|it| (&*it.value, it.status.used, it.status.limit)).collect();
    assert_eq!(found, [("free", 3, 4), ("gold", 50, 100)]);
}

#[test]
fn a_credential_is_never_kept_whole() {
    let long = "é".repeat(100);
    let cut = format!("{}…", "é".repeat(48));
    for (key, value, shown) in [
        ("tenant", "acme", "acme"),
        ("tenant", "6f9619ff-8b86-d011-b42d-00c04fc964ff", "6f9619ff-8b86-d011-b42d-00c04fc964ff"),
        (
            "tenant",
            "someone.with.a.long.name@example.test",
            "someone.with.a.long.name@example.test",
        ),
        ("tenant", &long, &cut),
        ("tenant", "sk_live_51HxQ2bKj8Zx9c1d", "…9c1d"),
        ("API-Key", "k1", "…"),
        ("authorization", "Bearer abcdefghijklmnop", "…mnop"),
        ("authorization", "basic YW5uOmNvcnJlY3QgaG9yc2U=", "…"),
        ("password", "correct-horse-battery-staple", "…"),
    ] {
        let sentinel = Sentinel::builder(Limit::per_hour(1).by(Key::named(key)).name("rule"))
            .key(key)
            .build()
            .unwrap();
        drop(sentinel.call("api").key(key, value).enter());
        assert_eq!(sentinel.clients("rule").unwrap().fullest[0].value, shown, "{key}");
    }
}

#[tokio::test]
async fn what_is_shown_of_an_address_finds_it_again() {
    for (address, shown) in [("192.0.2.1", "192.0.2.1"), ("2001:db8::1:2", "2001:db8::/64")] {
        let sentinel = Sentinel::new(Limit::per_hour(5).by(Key::ClientIp).name("rule")).unwrap();
        drop(sentinel.call("api").client_ip(address.parse::<IpAddr>().unwrap()).enter());
        assert_eq!(sentinel.clients("rule").unwrap().fullest[0].value, shown);
        assert_eq!(sentinel.allowance("rule").key(shown).peek().await.unwrap().used, 1);
    }
}

#[test]
fn only_a_rule_with_a_key_has_clients() {
    let sentinel = Sentinel::new(Rules::builder().rule("api", Limit::per_hour(5))).unwrap();
    let kinds = ["api", "other"].map(|rule| sentinel.clients(rule).unwrap_err().kind());
    assert_eq!(kinds, [AllowanceErrorKind::Unsupported, AllowanceErrorKind::UnknownRule]);
}

#[test]
fn a_single_refusal_amid_heavy_traffic_has_a_name() {
    for limit in [Limit::per_hour(1), Limit::per_hour(1).shadow()] {
        let engine = by_user(limit);
        (0..5000).for_each(|number| _ = engine.admitted(&number.to_string(), 1));
        engine.admitted("ann", 2);
        assert_eq!(refusals(&engine.sentinel.clients("rule").unwrap().refused), [("ann", 1)]);
    }
}
