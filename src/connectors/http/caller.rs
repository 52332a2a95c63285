//! What a request says of who sends it.

use std::net::IpAddr;

use axum::http::{HeaderMap, HeaderName, header};

/// Where commands find a token.
pub(crate) const TOKEN_VARIABLE: &str = "RAINBAND_TOKEN";

pub(crate) fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, given) = text(headers, header::AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| given.trim())
}

/// Its time tells nothing of where they differ.
pub(crate) fn is_same_secret(given: &str, right: &str) -> bool {
    given.len() == right.len() && openssl::memcmp::eq(given.as_bytes(), right.as_bytes())
}

pub(crate) fn host(headers: &HeaderMap) -> &str {
    text(headers, header::HOST).unwrap_or("localhost")
}

/// Any other name may be one that a site has pointed at loopback.
pub(crate) fn is_address_or_localhost(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
        .map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
