//! The page, put together from its parts. It holds no data: its script fetches that.

use std::sync::LazyLock;

use axum::response::{Html, IntoResponse};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::CONTENT_SECURITY_POLICY;
use sha2::{Digest, Sha256};

const MARKUP: &str = include_str!("page/index.html");
const STYLE: &str = include_str!("page/style.css");
const SCRIPT: &str = concat!(
    include_str!("page/text.js"),
    include_str!("page/charts.js"),
    include_str!("page/panels.js"),
    include_str!("page/app.js"),
);

struct Page {
    html: String,
    policy: String,
}

static PAGE: LazyLock<Page> = LazyLock::new(|| Page {
    html: MARKUP.replace("/* style */", STYLE).replace("/* script */", SCRIPT),
    // Trusted Types make the browser refuse to read any string as markup.
    policy: format!(
        "default-src 'none'; script-src '{}'; style-src '{}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
        hash(SCRIPT),
        hash(STYLE),
    ),
});

fn hash(source: &str) -> String {
    // A browser hashes what its parser gives it, and that has no CRLF, whatever Git checked out.
    let digest = Sha256::digest(source.replace("\r\n", "\n"));
    format!("sha256-{}", BASE64_STANDARD.encode(digest))
}

pub(super) async fn serve() -> impl IntoResponse {
    ([(CONTENT_SECURITY_POLICY, PAGE.policy.as_str())], Html(PAGE.html.as_str()))
}
