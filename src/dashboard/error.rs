use axum::Json;
use axum::extract::rejection::JsonRejection;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::json;

use crate::config::ConfigError;
use crate::{AllowanceError, AllowanceErrorKind};

pub(super) type Result<T, E = ApiError> = std::result::Result<T, E>;

/// A status, and a sentence that names the cause.
#[derive(Debug)]
pub(super) struct ApiError(pub(super) StatusCode, pub(super) String);

impl ApiError {
    pub(super) fn invalid(problem: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, problem.into())
    }

    pub(super) fn conflict(problem: impl Into<String>) -> Self {
        Self(StatusCode::CONFLICT, problem.into())
    }

    /// For work on the blocking pool that did not end.
    pub(super) fn unfinished() -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, "the work was not finished".into())
    }
}

impl From<AllowanceError> for ApiError {
    fn from(error: AllowanceError) -> Self {
        let status = match error.kind() {
            AllowanceErrorKind::UnknownRule => StatusCode::NOT_FOUND,
            AllowanceErrorKind::InvalidKey | AllowanceErrorKind::Unsupported => {
                StatusCode::BAD_REQUEST
            }
            AllowanceErrorKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self(status, error.to_string())
    }
}

impl From<ConfigError> for ApiError {
    fn from(error: ConfigError) -> Self {
        Self::invalid(error.to_string())
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        match rejection {
            JsonRejection::JsonDataError(_) => Self::invalid(rejection.body_text()),
            _ => Self(rejection.status(), rejection.body_text()),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}
