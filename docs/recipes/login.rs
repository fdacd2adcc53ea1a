// The test of the recipe for logins.
{
    use std::net::SocketAddr;

    use axum::extract::{ConnectInfo, Request};
    use tower::ServiceExt;

    let send = async |host: u8, email: &str, password: &str| {
        let request = Request::post("/login")
            .header("content-type", "application/json")
            .extension(ConnectInfo(SocketAddr::from(([192, 0, 2, host], 1))))
            .body(format!("{:?}", [email, password]));
        app.clone().oneshot(request.unwrap()).await.unwrap()
    };
    for _ in 0..30 {
        assert_eq!(send(1, "ann", "right").await.status(), 200);
    }
    for host in 1..=5 {
        assert_eq!(send(host, "ann", "wrong").await.status(), 401);
    }
    assert_eq!(send(6, "Ann", "right").await.headers()["retry-after"], "7200");
    for account in 0..20 {
        assert_eq!(send(7, &account.to_string(), "wrong").await.status(), 401);
    }
    assert_eq!(send(7, "bob", "wrong").await.status(), 429);
    Ok(())
}
