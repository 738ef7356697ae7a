//! Protects the API from cross-site requests and DNS rebinding. That matters because the API can start processes, and
//! without ACLs it needs no token.
//!
//! A page on another site can send requests to any address, and is recognised by `Origin` or `Sec-Fetch-Site`. A page
//! whose own host name was made to resolve to this address is recognised by `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::Api;
use crate::error::{Error, Result};

pub async fn guard(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let mut response = match check_origin(request.headers(), &api.config.allowed_hosts) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

fn check_origin(headers: &HeaderMap, allowed_hosts: &[String]) -> Result<()> {
    if let Some(host) = headers.get_all(header::HOST).iter().find(|host| !is_allowed_host(host, allowed_hosts)) {
        return Err(Error::UnknownHost(String::from_utf8_lossy(host.as_bytes()).into_owned()));
    }
    let is_own = |origin: &HeaderValue| {
        let origin = origin.as_bytes();
        let authority = origin.strip_prefix(b"http://").or_else(|| origin.strip_prefix(b"https://"));
        authority
            .zip(headers.get(header::HOST))
            .is_some_and(|(authority, host)| authority.eq_ignore_ascii_case(host.as_bytes()))
    };
    let same_origin = headers.get_all(header::ORIGIN).iter().all(is_own)
        && headers.get_all("sec-fetch-site").iter().all(|site| site == "same-origin" || site == "none");
    if same_origin { Ok(()) } else { Err(Error::CrossSite) }
}

fn is_allowed_host(host: &HeaderValue, allowed_hosts: &[String]) -> bool {
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let name = authority.host().trim_end_matches('.').to_ascii_lowercase();
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || name.rsplit('.').next() == Some("localhost")
        || allowed_hosts.iter().any(|allowed| allowed.trim_end_matches('.').eq_ignore_ascii_case(&name))
}
