//! The console, for whoever has the token. Anyone else can only read.

use std::sync::Arc;

use axum::Router;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt};
use subtle::ConstantTimeEq;
use tower_sentinel::{Sentinel, dashboard};

pub(crate) fn random_token() -> Result<String, getrandom::Error> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}

pub(crate) fn console(sentinel: &Sentinel, token: String) -> Router {
    let token: Arc<str> = token.into();
    let (known, asked) = (token.clone(), token);
    dashboard::console(sentinel, move |request| name(request, &known)).layer(map_response(
        move |request, response| ask_for_password(asked.clone(), request, response),
    ))
}

fn name(request: &Parts, token: &str) -> Option<String> {
    let basic = request.headers.typed_get::<Authorization<Basic>>();
    let bearer = request.headers.typed_get::<Authorization<Bearer>>();
    let (name, given) = basic
        .as_ref()
        .map(|it| (it.username(), it.password()))
        .or(bearer.as_ref().map(|it| ("", it.token())))?;
    let name = if name.trim().is_empty() || name == token { "operator" } else { name };
    bool::from(given.as_bytes().ct_eq(token.as_bytes())).then(|| name.to_owned())
}

/// The console answers 403 to someone who is no operator. A browser asks for a password only after a 401.
async fn ask_for_password(token: Arc<str>, request: Parts, response: Response) -> Response {
    if response.status() != StatusCode::FORBIDDEN || name(&request, &token).is_some() {
        return response;
    }
    let challenge = [(header::WWW_AUTHENTICATE, r#"Basic realm="operators", charset="UTF-8""#)];
    (StatusCode::UNAUTHORIZED, challenge, response).into_response()
}
