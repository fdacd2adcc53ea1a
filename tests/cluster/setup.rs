//! Setting up a store, and keeping its password to itself.

use tower_sentinel::{Limit, ManualClock, RedisStore, Rules, Sentinel, SentinelLayer};

use crate::server::Server;
use crate::{PATIENT, admitted, engine, eventually, store};

#[test]
fn a_cluster_rule_without_a_store_is_an_error() {
    assert_eq!(Sentinel::new(Limit::per_second(1).cluster()).unwrap_err().field(), "cluster");

    let sentinel = Sentinel::new(Limit::per_second(1)).unwrap();
    assert_eq!(sentinel.reload(Limit::per_second(1).cluster()).unwrap_err().field(), "cluster");
}

#[test]
fn a_store_outside_a_runtime_is_an_error() {
    let builder = Sentinel::builder(Limit::per_second(1)).redis(store(&Server::stopped(&[]).url()));
    assert!(builder.build().unwrap_err().to_string().contains("Tokio runtime"));
}

#[tokio::test]
async fn a_service_that_cannot_wait_cannot_have_a_cluster_rule() {
    let builder = SentinelLayer::builder(Limit::per_second(1).cluster());
    let builder =
        builder.redis(store(&Server::stopped(&[]).url())).for_requests(|_: &u8| "job".into());
    assert!(builder.build().unwrap_err().to_string().contains("for_waiting_requests"));
}

#[test]
fn bad_settings_are_named_without_the_password() {
    for url in [
        "redis:/:hunter2@",
        "http://:hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1/db",
        ":hunter2@",
    ] {
        let error = RedisStore::new(url, "shop").unwrap_err().to_string();
        assert!(error.contains("URL") && !error.contains("hunter2"), "{error}");
    }
    for namespace in ["", "a{b}", "a b", "a\r\nFLUSHALL"] {
        let error = RedisStore::new("redis://127.0.0.1", namespace).unwrap_err();
        assert!(error.to_string().contains("namespace"));
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_password_is_used_and_never_shown() {
    let server = Server::with(&["--requirepass", "hunter2"]);
    let with = |password| store(&format!("redis://:{password}@127.0.0.1:{}", server.port));
    let limit = Limit::per_hour(3).cluster();

    let [a, b] = [(); 2].map(|()| engine(limit.clone(), with("hunter2")));
    assert_eq!(admitted(&a, "", 2).await + admitted(&b, "", 2).await, 3);

    let wrong = engine(limit.clone(), with("hunter3"));
    eventually("it named the cause", || wrong.diagnostics()[0].message.contains("WRONGPASS")).await;
    let builder = SentinelLayer::builder(limit).redis(with("hunter2").secret("hunter4"));
    let shown = format!("{:?} {builder:?} {wrong:?}", wrong.diagnostics());
    assert!(shown.contains("WRONGPASS") && !shown.contains("hunter"), "{shown}");
}

#[cfg(feature = "redis-tls")]
#[tokio::test]
#[ignore = "needs redis-server and openssl"]
async fn tls_works_with_a_trusted_certificate_and_not_without() {
    let folder = tempfile::tempdir().unwrap();
    let [key, certificate] =
        ["key.pem", "cert.pem"].map(|name| folder.path().join(name).display().to_string());
    let made = std::process::Command::new("openssl")
        .args("req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test".split(' '))
        .args("-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE".split(' '))
        .args(["-keyout", &key, "-out", &certificate])
        .output();
    assert!(made.unwrap().status.success());

    let port = crate::server::free_port().to_string();
    let files = ["--tls-cert-file", &certificate, "--tls-key-file", &key];
    let server =
        Server::with(&[&files[..], &["--tls-port", &port, "--tls-auth-clients", "no"]].concat());
    let (url, limit) = (format!("rediss://127.0.0.1:{port}"), Limit::per_hour(3).cluster());

    let secure =
        engine(limit.clone(), store(&url).root_certificate(std::fs::read(certificate).unwrap()));
    let plain = engine(limit.clone(), store(&server.url()));
    assert_eq!(admitted(&secure, "", 2).await + admitted(&plain, "", 2).await, 3);

    let mistaken =
        Sentinel::builder(limit.clone()).redis(store(&server.url()).root_certificate("pem"));
    assert!(mistaken.build().unwrap_err().to_string().contains("rediss://"));

    let doubting = engine(limit, store(&url));
    eventually("it named the cause", || doubting.diagnostics()[0].message.contains("certificate"))
        .await;
    assert!(!doubting.cluster_status().unwrap().connected);
}

#[test]
fn cluster_rules_made_local_need_no_store() {
    let rules = Rules::builder().rule("*", Limit::per_hour(1).cluster()).build().unwrap();
    let sentinel = Sentinel::new(rules.local()).unwrap();
    assert!(sentinel.enter("job").is_ok() && sentinel.enter("job").is_err());
}

#[tokio::test]
async fn a_cluster_rule_does_not_wait_for_a_manual_clock_to_leave_zero() {
    let builder = Sentinel::builder(Limit::per_hour(1).cluster()).clock(ManualClock::new());
    let sentinel = builder.redis(store(&Server::stopped(&[]).url())).build().unwrap();
    assert_eq!(tokio::time::timeout(PATIENT, admitted(&sentinel, "", 2)).await, Ok(1));
}
