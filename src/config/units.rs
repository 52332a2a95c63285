//! Parsers for values such as durations, sizes and addresses.
//!
//! Components pass these functions to [`Section::parse`](super::Section::parse). The command line
//! parses its arguments with some of them too. Each error says what to write instead, and in a
//! settings error it follows "`KEY` cannot be VALUE; ".

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use regex::Regex;

/// Parses a duration such as `15m`. A day is 24 hours.
pub(crate) fn duration_or_zero(text: &str) -> Result<Duration, &'static str> {
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    let signed = text.parse::<jiff::Span>().and_then(|span| span.to_duration(days));
    let duration = signed.ok().and_then(|signed| Duration::try_from(signed).ok());
    duration.ok_or("write a time with its unit, such as \"0s\", \"15m\" or \"1h\"")
}

/// Parses a duration that must be above zero.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    duration_or_zero(text).ok().filter(|duration| !duration.is_zero()).ok_or_else(|| {
        "write a time above zero with its unit, such as \"500ms\", \"30s\", \"5m\", \"1h\" or \"7d\""
            .to_owned()
    })
}

/// Parses a size such as `128MiB` into bytes. The size must be above zero.
pub(crate) fn size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64());
    let fix = "write a size above zero, such as \"512KiB\", \"128MiB\" or \"1GiB\"";
    size.filter(|&size| size > 0).ok_or_else(|| fix.to_owned())
}

/// Parses `5%` or `0.05` into a fraction from 0 to 1.
pub(crate) fn share(text: &str) -> Result<f64, &'static str> {
    let share = match text.trim().strip_suffix('%') {
        Some(percent) => percent.trim().parse().map(|percent: f64| percent / 100.0),
        None => text.trim().parse(),
    };
    share
        .ok()
        .filter(|share| (0.0..=1.0).contains(share))
        .ok_or("write a share, such as \"5%\" or 0.05")
}

/// Compiles a regular expression that must match a whole name.
pub(crate) fn pattern(text: &str) -> Result<Regex, String> {
    // The text is first compiled alone, because the added group would make `a)(b` valid.
    Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$"))).map_err(|error| {
        let cause = error.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("write a regular expression, such as \"clicks-.*\" ({cause})")
    })
}

/// Checks the address of a server: a host, with or without a port.
pub(crate) fn address(text: &str) -> Result<String, &'static str> {
    let (host, port) = match text.trim().rsplit_once(':') {
        Some((host, port)) if !port.ends_with(']') => (host, port),
        // The address has no port. Any valid port lets the check below pass.
        _ => (text.trim(), "1"),
    };
    let is_ip_v6 = host.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>().is_ok();
    let is_name_character = |c: char| c.is_alphanumeric() || matches!(c, '.' | '-' | '_');
    let is_host_name = !host.is_empty() && host.chars().all(is_name_character);
    if (is_ip_v6 || is_host_name) && port.parse::<u16>().is_ok() {
        return Ok(text.trim().to_owned());
    }
    Err("write a host and a port, such as \"localhost:1234\"")
}

/// Parses an address to listen on. A port alone means that port on loopback.
pub(crate) fn listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let local = port.parse().map(|port: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    local.or(text.parse()).map_err(|_| "write an address and a port, such as \"127.0.0.1:9100\"")
}
