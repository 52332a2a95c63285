//! Reads the request headers that identify a caller: the bearer token and the host name. The access
//! checks of `endpoint` and of the worker's UI use these functions, and decide themselves what to
//! allow. The HTTP listener reads other headers with `text`, and the clients in `app` use
//! `TOKEN_VARIABLE`.

use std::net::IpAddr;

use axum::http::{HeaderMap, HeaderName, header};

/// The environment variable from which commands read the token to send.
pub(crate) const TOKEN_VARIABLE: &str = "RAINBAND_TOKEN";

pub(crate) fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// Checks that a trimmed token can be typed into the web page and sent in a header. The error is a
/// phrase to put after the token's name.
pub(crate) fn check_token(token: &str) -> Result<(), &'static str> {
    let is_unsendable = |c: char| (c.is_control() && c != '\t') || c == char::REPLACEMENT_CHARACTER;
    if token.is_empty() || token.contains(is_unsendable) {
        return Err("must be one line of UTF-8 text, without control characters");
    }
    Ok(())
}

/// Returns the token of an `Authorization: Bearer` header, which is read as UTF-8.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let value = str::from_utf8(headers.get(header::AUTHORIZATION)?.as_bytes()).ok()?;
    let (scheme, given) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| given.trim())
}

/// Compares in constant time, so that the timing does not reveal where two secrets differ. It may
/// reveal that their lengths differ.
pub(crate) fn is_same_secret(given: &str, right: &str) -> bool {
    given.len() == right.len() && openssl::memcmp::eq(given.as_bytes(), right.as_bytes())
}

pub(crate) fn host(headers: &HeaderMap) -> &str {
    text(headers, header::HOST).unwrap_or("localhost")
}

/// Whether a `Host` header is an IP address or `localhost`. Any other name could be one that a web
/// site has pointed at the loopback address (DNS rebinding).
pub(crate) fn is_address_or_localhost(host: &str) -> bool {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| !port.ends_with(']'))
        .map_or(host, |(name, _)| name);
    name.eq_ignore_ascii_case("localhost")
        || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
