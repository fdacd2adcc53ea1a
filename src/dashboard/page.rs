//! The page, put together from its parts. It holds no data: its script fetches that.

use std::sync::LazyLock;

use axum::response::{Html, IntoResponse};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::CONTENT_SECURITY_POLICY;
use sha2::{Digest, Sha256};

const MARKUP: &str = include_str!("page/index.html");
const STYLE: &str = concat!(
    include_str!("page/style.css"),
    include_str!("page/console.css"),
    include_str!("page/narrow.css")
);
const SCRIPT: &str = concat!(
    include_str!("page/text.js"),
    include_str!("page/api.js"),
    include_str!("page/address.js"),
    include_str!("page/charts.js"),
    include_str!("page/list.js"),
    include_str!("page/resources.js"),
    include_str!("page/rules.js"),
    include_str!("page/events.js"),
    include_str!("page/alerts.js"),
    include_str!("page/frozen.js"),
    include_str!("page/actions.js"),
    include_str!("page/editor.js"),
    include_str!("page/spread.js"),
    include_str!("page/clients.js"),
    include_str!("page/app.js"),
);

static HTML: LazyLock<String> =
    LazyLock::new(|| MARKUP.replace("/* style */", STYLE).replace("/* script */", SCRIPT));

/// Trusted Types make the browser refuse to read any string as markup.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let (script, style) = (hash(SCRIPT), hash(STYLE));
    format!(
        "default-src 'none'; script-src '{script}'; style-src '{style}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'"
    )
});

fn hash(source: &str) -> String {
    // A browser hashes what its parser gives it, and that has no CRLF, whatever Git checked out.
    let digest = Sha256::digest(source.replace("\r\n", "\n"));
    format!("sha256-{}", BASE64_STANDARD.encode(digest))
}

pub(super) async fn serve() -> impl IntoResponse {
    ([(CONTENT_SECURITY_POLICY, POLICY.as_str())], Html(HTML.as_str()))
}
