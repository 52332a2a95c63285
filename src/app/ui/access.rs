//! Decides which HTTP callers may see record contents. If a token is set, the caller must present
//! it. Otherwise the server must listen on loopback, and the `Host` header must be an IP address or
//! localhost. Requests from other sites' pages are never admitted.
//!
//! A caller that is not admitted gets an error for taps, audits, traces and dead letters. It still
//! gets the page, metrics, status and the list of files, with what `redact` leaves of them.
//!
//! A ticket, which has nothing to do with Kerberos, replaces the token where no header can be sent,
//! as through `kubectl get --raw`. It has the form `TIME.NONCE.SIGNATURE`, and is signed with the
//! token. Other users can see a process's arguments, so a worker accepts a ticket only once, for
//! one kind of query, for five minutes. `Relay` sends tickets to workers on both platforms, and
//! `topology ui` itself accepts none.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use axum::http::{HeaderMap, HeaderName, StatusCode};
use base64::prelude::*;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use parking_lot::Mutex;

use super::query::ApiError;
use crate::connectors::http::caller::{self, is_same_secret};

/// How far a ticket's time may be from the clock of the worker that checks it.
const TICKET_SECONDS: u64 = 300;

/// The access rules of one HTTP server.
pub(super) struct AccessControl {
    token: Option<String>,
    /// Whether the server listens on a loopback address.
    is_loopback: bool,
    /// The time and the `TIME.NONCE` of each used ticket that has not expired. `None` if this
    /// server accepts no tickets.
    used_tickets: Option<Mutex<BTreeSet<(i64, String)>>>,
}

/// Creates a ticket. `purpose` is the last segment of the path that it will be sent to, such as
/// `tap`.
pub(super) fn ticket(token: &str, purpose: &str) -> Option<String> {
    let now = jiff::Timestamp::now().as_second();
    sign(token, purpose, &format!("{now}.{}", uuid::Uuid::new_v4().simple()))
}

/// Returns `text` with its HMAC appended.
fn sign(token: &str, purpose: &str, text: &str) -> Option<String> {
    let key = PKey::hmac(token.as_bytes()).ok()?;
    let mut signer = Signer::new(MessageDigest::sha256(), &key).ok()?;
    let signature = signer.sign_oneshot_to_vec(format!("{purpose} {text}").as_bytes()).ok()?;
    Some(format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}

impl AccessControl {
    pub fn new(address: SocketAddr, token: Option<String>) -> Self {
        Self { token, is_loopback: address.ip().is_loopback(), used_tickets: None }
    }

    pub fn accepting_tickets(self) -> Self {
        Self { used_tickets: Some(Mutex::default()), ..self }
    }

    /// Returns `Some` if the ticket `given` is valid for `purpose` and unused, and marks it as
    /// used.
    fn redeem(&self, token: &str, (given, purpose): (&str, &str)) -> Option<()> {
        let text = given.rsplit_once('.')?.0;
        let now = jiff::Timestamp::now().as_second();
        let is_recent = |time: i64| time.abs_diff(now) <= TICKET_SECONDS;
        let time = text.split_once('.')?.0.parse().ok().filter(|&time| is_recent(time))?;
        sign(token, purpose, text).filter(|expected| is_same_secret(given, expected))?;
        let mut used_tickets = self.used_tickets.as_ref()?.lock();
        used_tickets.retain(|&(time, _)| is_recent(time));
        used_tickets.insert((time, text.to_owned())).then_some(())
    }

    /// Checks that a request may see record contents. `ticket` is the request's ticket, if any, and
    /// the purpose that it must be valid for.
    pub fn admit(&self, headers: &HeaderMap, ticket: Option<(&str, &str)>) -> Result<(), ApiError> {
        let site = caller::text(headers, HeaderName::from_static("sec-fetch-site"));
        let is_authenticated = |token| {
            caller::bearer(headers).is_some_and(|given| is_same_secret(given, token))
                || ticket.and_then(|ticket| self.redeem(token, ticket)).is_some()
        };
        let why = match &self.token {
            _ if matches!(site, Some("cross-site" | "same-site")) => {
                "payloads are not served to another site"
            }
            Some(token) if is_authenticated(token) => return Ok(()),
            Some(_) => {
                let why = "the token is missing or wrong; send `Authorization: Bearer TOKEN`";
                return Err(ApiError::new(StatusCode::UNAUTHORIZED, why));
            }
            None if self.is_loopback && caller::is_address_or_localhost(caller::host(headers)) => {
                return Ok(());
            }
            None => {
                "beyond loopback, payloads are served only with a token. Set `worker.token`, and for \
                 `topology ui` and `tap` the variable RAINBAND_TOKEN"
            }
        };
        Err(ApiError::new(StatusCode::FORBIDDEN, why))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_valid_once_for_one_token_one_purpose_and_five_minutes() {
        let access =
            AccessControl::new(([10, 0, 0, 1], 1).into(), Some("right".into())).accepting_tickets();
        let try_twice = |token, purpose, age: i64, nonce| {
            let text = format!("{}.{nonce}", jiff::Timestamp::now().as_second() - age);
            let ticket = sign(token, purpose, &text).unwrap();
            [(); 2].map(|()| access.admit(&HeaderMap::new(), Some((&ticket, "tap"))).is_ok())
        };
        assert_eq!(
            [try_twice("right", "tap", 0, 1), try_twice("right", "tap", -200, 2)],
            [[true, false]; 2]
        );
        assert_eq!(
            [
                try_twice("right", "tap", 400, 3),
                try_twice("wrong", "tap", 0, 4),
                try_twice("right", "status", 0, 5)
            ],
            [[false; 2]; 3]
        );
    }
}
