//! Stands in for the provider. It repeats the prompt, and each word in or out is a token.

use std::io;

use axum::Router;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use serde_json::json;
use tokio::net::TcpListener;

async fn complete(headers: HeaderMap, prompt: String) -> Response {
    match prompt.as_str() {
        "crash" => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        "too fast" => (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "20")]).into_response(),
        _ => {
            let answer = prompt.split_whitespace().take(crate::max_tokens(&headers) as usize);
            let tokens = prompt.split_whitespace().count() + answer.clone().count();
            let lines =
                answer.map(|word| json!({ "text": word })).chain([json!({ "tokens": tokens })]);
            lines.map(|line| format!("{line}\n")).collect::<String>().into_response()
        }
    }
}

/// Returns its URL.
pub(crate) async fn start() -> io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, Router::new().route("/", post(complete))).into_future());
    Ok(url)
}
