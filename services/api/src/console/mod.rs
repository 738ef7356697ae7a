//! Serves the web console, whose files are compiled into the program. The files contain no cluster data, so they need
//! no token and may be linked to from other sites. The console fetches everything that it shows from the API.

mod nomad_links;

use axum::Router;
use axum::extract::Path;
use axum::http::{Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

use crate::error::Error;

/// The content security policy. Only the console's own files run, they can contact only this service, and no string can
/// be turned into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

const PAGE: &str = include_str!("../../console/index.html");

macro_rules! files {
    ($($path:literal)*) => { &[$(($path, include_str!(concat!("../../console/", $path)))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "icon.svg" "style.css"
    "address.js" "api.js" "dom.js" "feed.js" "format.js" "main.js" "screen.js"
    "pages/alloc.js" "pages/audit.js" "pages/events.js" "pages/health.js" "pages/job.js" "pages/jobs.js"
    "pages/node.js" "pages/nodes.js" "pages/orphans.js" "pages/overview.js" "pages/run.js"
    "parts/allocs.js" "parts/dialog.js" "parts/diff.js" "parts/event-list.js" "parts/forecast.js" "parts/header.js"
    "parts/lifetimes.js" "parts/logs.js" "parts/states.js" "parts/time-bar.js" "parts/timeline.js" "parts/why.js"
    "parts/widgets.js"
};

pub fn router() -> Router {
    let home = get(async || Redirect::temporary("/ui/"));
    let page = get(page);
    Router::new()
        .route("/", home.clone())
        .route("/ui", home)
        .route("/ui/files/{*path}", get(file))
        // Every page is the same HTML. The script chooses what to show from the URL.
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
        // Browsers revalidate each file, so that files from two releases are never mixed after an upgrade.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}
