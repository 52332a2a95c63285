//! Serves the web page. Its files in `page/` are plain JavaScript and CSS with no build step, and
//! are compiled into the program. `page/main.js` is the entry point.

use axum::Router;
use axum::http::header;
use axum::routing::get;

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
    "dom.js",
    "format.js",
    "health.js",
    "chart.js",
    "graph.js",
    "layout.js",
    "sampler.js",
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
    let all = FILES.iter().chain(&[("/", include_str!("page/index.html"))]);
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
