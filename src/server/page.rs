//! The web page, whose files are built in.

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::routing::get;

/// The browser itself then refuses outside requests and injected scripts.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($kind:literal: $($name:literal),*) => {
        [$((concat!("/page/", $name), $kind, include_str!(concat!("../web/", $name)))),*]
    };
}

pub fn routes() -> Router {
    let index = [("/", "text/html", include_str!("../web/index.html"))];
    let scripts = files!("text/javascript":
        "age.js", "api.js", "dom.js", "explanation.js", "graph.js", "jobs.js", "lists.js", "main.js", "map.js",
        "navigation.js", "node.js", "pending.js", "search.js", "tables.js", "words.js"
    );
    let files = index.into_iter().chain(scripts).chain(files!("text/css": "page.css"));
    files.fold(Router::new(), |routes, (path, kind, text)| {
        let headers = [
            (CONTENT_TYPE, format!("{kind}; charset=utf-8")),
            (CONTENT_SECURITY_POLICY, POLICY.into()),
            (X_CONTENT_TYPE_OPTIONS, "nosniff".into()),
            (CACHE_CONTROL, "no-cache".into()),
        ];
        routes.route(path, get((headers, text)))
    })
}
