//! Who may see values and act.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::extract::{FromRequestParts, OptionalFromRequestParts};
use http::StatusCode;
use http::header::{HOST, ORIGIN};
use http::request::Parts;
use serde_json::{Value, json};

use super::error::{ApiError, Result};
use super::replica::Replica;
use crate::Sentinel;

const MAX_NAME_LENGTH: usize = 100;

pub(super) type NameOperator = Arc<dyn Fn(&Parts) -> Option<String> + Send + Sync>;

/// What every route has.
#[derive(Clone)]
pub(super) struct App {
    pub(super) sentinel: Sentinel,
    pub(super) replica: Arc<Replica>,
    pub(super) operator: Option<NameOperator>,
}

/// The name of someone who may act.
pub(super) struct Operator(pub(super) String);

/// A browser adds its credentials to requests that any page makes. It also says where that page is from,
/// in headers that no page can set.
fn is_from_another_site(request: &Parts) -> bool {
    let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header(HOST.as_str()).or(request.uri.authority().map(|it| it.as_str()));
    match (header("sec-fetch-site"), header(ORIGIN.as_str())) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => !origin
            .split_once("://")
            .zip(host)
            .is_some_and(|((_, origin), host)| origin.eq_ignore_ascii_case(host)),
        (None, None) => false,
    }
}

impl Operator {
    fn of(request: &Parts, app: &App) -> Result<Self> {
        let forbidden = |problem: &str| ApiError(StatusCode::FORBIDDEN, problem.into());
        if is_from_another_site(request) {
            return Err(forbidden(
                "the request comes from another site, or a proxy has changed its `Host`",
            ));
        }
        let name =
            app.operator.as_ref().and_then(|name| name(request)).filter(|it| !it.trim().is_empty());
        let name =
            name.ok_or_else(|| forbidden("the application does not know you as an operator"))?;
        Ok(Self(name.chars().take(MAX_NAME_LENGTH).collect()))
    }
}

impl FromRequestParts<App> for Operator {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &App) -> Result<Self> {
        Self::of(request, app)
    }
}

impl OptionalFromRequestParts<App> for Operator {
    type Rejection = Infallible;

    async fn from_request_parts(
        request: &mut Parts,
        app: &App,
    ) -> Result<Option<Self>, Infallible> {
        Ok(Self::of(request, app).ok())
    }
}

pub(super) async fn who(Operator(name): Operator) -> Json<Value> {
    Json(json!({ "operator": name }))
}
