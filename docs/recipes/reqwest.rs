// The test of the recipe for reqwest.
{
    use axum::http::StatusCode;

    let paced = Sentinel::builder(limit).clock(ManualClock::new()).build()?;
    drop(paced.enter("provider")?);
    let wait = paced.enter("provider").unwrap_err().retry_after();
    assert_eq!(wait, Some(Duration::from_millis(100)));

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let busy = (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "300")]);
    tokio::spawn(axum::serve(listener, Router::new().fallback(busy)).into_future());

    let client = reqwest::Client::builder().no_proxy().build()?;
    assert_eq!(send(&provider, client.get(&url)).await?.status(), 429);
    assert!(send(&provider, client.get(&url)).await.unwrap_err().is::<Blocked>());
    Ok(())
}
