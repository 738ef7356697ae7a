//! What a request and its connection say about their sender, before any of it is checked.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use axum::extract::Request;
use axum::http::{HeaderMap, HeaderValue, header};
use orch_model::Name;
use orch_model::secret::Secret;
use percent_encoding::percent_decode;

use crate::error::{Error, Result};
use crate::limits;
use crate::peer::Peer;

pub struct Identity {
    pub peer: Peer,
    pub address: IpAddr,
    /// The secret of the token that the request carries.
    pub secret: Option<Secret>,
    user_header: Option<HeaderValue>,
}

impl Identity {
    pub fn of(request: &Request) -> Self {
        let address = request.extensions().get().map(|from: &SocketAddr| from.ip().to_canonical());
        Self {
            peer: request.extensions().get().copied().unwrap_or(Peer::Unknown),
            address: address.unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
            secret: token_secret(request.headers()),
            user_header: request.headers().get("x-orch-user").filter(|user| !user.is_empty()).cloned(),
        }
    }

    /// The identity of a part of this service that acts with a configured token.
    pub fn of_token(secret: Option<Secret>) -> Self {
        Self { peer: Peer::Unknown, address: Ipv4Addr::UNSPECIFIED.into(), secret, user_header: None }
    }

    /// The unverified name in the `X-Orch-User` header, which may be percent-encoded.
    pub fn claimed_name(&self) -> Result<Option<Name>> {
        let Some(user) = &self.user_header else { return Ok(None) };
        let name = percent_decode(user.as_bytes()).decode_utf8().ok();
        let name = name.filter(|name| name.len() <= limits::USER_BYTES && !name.contains(char::is_control));
        let invalid = Error::Invalid { name: "X-Orch-User", expected: "printable text of at most 128 bytes" };
        name.map(|name| Some(name.into())).ok_or(invalid)
    }
}

fn token_secret(headers: &HeaderMap) -> Option<Secret> {
    let text = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).trim().to_owned());
    let bearer = || {
        let value = text(header::AUTHORIZATION.as_str())?;
        let (scheme, token) = value.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim().to_owned())
    };
    ["x-nomad-token", "x-consul-token"]
        .into_iter()
        .filter_map(text)
        .find(|token| !token.is_empty())
        .or_else(bearer)
        .map(Secret::new)
}
