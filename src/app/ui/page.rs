//! Serves the web page. Its files in `page/` are plain JavaScript and CSS with no build step, and
//! are compiled into the program. `page/main.js` is the entry point.

use std::sync::LazyLock;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::routing::get;
use base64::prelude::*;

const INDEX: &str = include_str!("page/index.html");

/// The content security policy. The page loads and runs nothing from other origins, and no other
/// site can frame it. Of inline scripts, only the one in `index.html` may run.
pub(super) static POLICY: LazyLock<HeaderValue> = LazyLock::new(|| {
    let script = INDEX.split_once("<script>").and_then(|(_, rest)| rest.split_once("</script>"));
    let (script, _) = script.expect("the page has an inline script");
    let hash = BASE64_STANDARD.encode(openssl::sha::sha256(script.as_bytes()));
    let policy = format!(
        "default-src 'self'; script-src 'self' 'sha256-{hash}'; base-uri 'none'; \
         form-action 'none'; frame-ancestors 'none'"
    );
    HeaderValue::try_from(policy).expect("the policy is ASCII")
});

macro_rules! files {
    ($($name:literal),*) => { [$((concat!("/", $name), include_str!(concat!("page/", $name)))),*] };
}

/// The route and the content of each file. A new file in `page/` must be listed here.
const FILES: &[(&str, &str)] = &files![
    "style.css",
    "icon.svg",
    "main.js",
    "api.js",
    "commands.js",
    "dead-letter-count.js",
    "dom.js",
    "format.js",
    "health.js",
    "chart.js",
    "graph.js",
    "layout.js",
    "measure.js",
    "sampler.js",
    "sample-feed.js",
    "token.js",
    "views/topologies.js",
    "views/flow.js",
    "views/partitions.js",
    "views/workers.js",
    "views/files.js",
    "views/dead-letters.js",
    "views/trace.js",
    "views/audit.js"
];

pub(super) fn routes() -> Router {
    let all = FILES.iter().chain(&[("/", INDEX)]);
    all.fold(Router::new(), |routes, &(path, text)| {
        let content_type = match path.rsplit_once('.') {
            Some((_, "js")) => "text/javascript; charset=utf-8",
            Some((_, "css")) => "text/css; charset=utf-8",
            Some((_, "svg")) => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        routes.route(path, get(async move || ([(header::CONTENT_TYPE, content_type)], text)))
    })
}
