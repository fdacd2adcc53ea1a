// The test of the recipe for CORS.
{
    use tower::ServiceExt;

    let send = async |method: &str| {
        let request = Request::builder().method(method).body(String::new());
        app.clone().oneshot(request.unwrap()).await.unwrap()
    };
    assert_eq!(send("OPTIONS").await.status(), 200);
    assert_eq!(send("GET").await.status(), 200);

    let refused = send("GET").await;
    let names = ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset", "retry-after"];
    assert_eq!(refused.status(), 429);
    assert_eq!(refused.headers()["access-control-expose-headers"], names.join(","));
    assert!(names.iter().all(|name| refused.headers().contains_key(*name)));
}
