// The test of the recipe for WebSockets.
{
    use std::net::SocketAddr;

    use futures_util::{SinkExt, StreamExt};
    use tokio_tungstenite::connect_async;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("ws://{}", listener.local_addr()?);
    let app = app.layer(Extension("ann".to_owned()));
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());

    let (mut socket, _) = connect_async(&url).await?;
    for expected in ["hi"; 30].into_iter().chain(["slow down"]) {
        socket.send("hi".into()).await?;
        assert_eq!(socket.next().await.unwrap()?.to_text()?, expected);
    }
    assert!(connect_async(&url).await.unwrap_err().to_string().contains("429"));
    Ok(())
}
