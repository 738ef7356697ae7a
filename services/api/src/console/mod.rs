//! The web console's files, which are part of the program. They hold nothing of the cluster, so anyone may load them,
//! and a link from another site may lead here. All that the console shows, it asks the API for.

mod nomad_links;

use axum::Router;
use axum::extract::Path;
use axum::http::{Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

use crate::error::Error;

/// Only these files run, they reach only this service, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const PAGE: &str = include_str!("../../console/index.html");

macro_rules! files {
    ($($path:literal)*) => { &[$(($path, include_str!(concat!("../../console/", $path)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "icon.svg" "style.css"
    "api.js" "dom.js" "feed.js" "format.js" "main.js" "place.js" "screen.js"
    "pages/alloc.js" "pages/events.js" "pages/health.js" "pages/job.js" "pages/jobs.js" "pages/node.js"
    "pages/nodes.js" "pages/orphans.js" "pages/overview.js" "pages/run.js"
    "parts/allocs.js" "parts/dialog.js" "parts/diff.js" "parts/event-list.js" "parts/header.js" "parts/lives.js"
    "parts/logs.js" "parts/states.js" "parts/time-bar.js" "parts/timeline.js" "parts/why.js" "parts/widgets.js"
};

pub fn router() -> Router {
    let (home, page) = (get(async || Redirect::temporary("/ui/")), get(page));
    Router::new()
        .route("/", home.clone())
        .route("/ui", home)
        .route("/ui/files/{*path}", get(file))
        // The script picks the page by the address.
        .route("/ui/", page.clone())
        .route("/ui/{*page}", page)
}

async fn page(uri: Uri) -> Response {
    let page = uri.path().strip_prefix("/ui/").unwrap_or_default();
    match nomad_links::redirect(page, uri.query().unwrap_or_default()) {
        Some(target) => Redirect::temporary(&target).into_response(),
        None => serve("text/html", PAGE),
    }
}

async fn file(Path(wanted): Path<String>) -> Response {
    let Some((_, text)) = FILES.iter().find(|(path, _)| *path == wanted) else {
        return Error::UnknownRoute.into_response();
    };
    let kind = match wanted.rsplit('.').next() {
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    serve(kind, text)
}

fn serve(kind: &str, text: &'static str) -> Response {
    let headers = [
        (header::CONTENT_TYPE, &*format!("{kind}; charset=utf-8")),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        // After an upgrade, files of two releases must not meet.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
