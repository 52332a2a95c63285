//! Who may see payloads: whoever has the token, or with none, this host's own programs and pages.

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

/// How far the clocks of a ticket's maker and its reader may be apart.
const TICKET_SECONDS: u64 = 300;

pub(super) struct AccessControl {
    token: Option<String>,
    is_loopback: bool,
    /// With their times. `None` where no tickets are taken.
    spent: Option<Mutex<BTreeSet<(i64, String)>>>,
}

/// Stands for the token where no header can be sent, as through `kubectl`. Others can see its
/// arguments, so a ticket is for one question, which is the last part of the path.
pub(super) fn ticket(token: &str, query: &str) -> Option<String> {
    let now = jiff::Timestamp::now().as_second();
    sign(token, query, &format!("{now}.{}", uuid::Uuid::new_v4().simple()))
}

fn sign(token: &str, query: &str, text: &str) -> Option<String> {
    let key = PKey::hmac(token.as_bytes()).ok()?;
    let mut signer = Signer::new(MessageDigest::sha256(), &key).ok()?;
    let signature = signer.sign_oneshot_to_vec(format!("{query} {text}").as_bytes()).ok()?;
    Some(format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}

impl AccessControl {
    pub fn new(address: SocketAddr, token: Option<String>) -> Self {
        Self { token, is_loopback: address.ip().is_loopback(), spent: None }
    }

    pub fn accepting_tickets(self) -> Self {
        Self { spent: Some(Mutex::default()), ..self }
    }

    fn spend(&self, token: &str, (given, query): (&str, &str)) -> Option<()> {
        let text = given.rsplit_once('.')?.0;
        let now = jiff::Timestamp::now().as_second();
        let is_timely = |time: i64| time.abs_diff(now) <= TICKET_SECONDS;
        let time = text.split_once('.')?.0.parse().ok().filter(|&time| is_timely(time))?;
        sign(token, query, text).filter(|right| is_same_secret(given, right))?;
        let mut spent = self.spent.as_ref()?.lock();
        spent.retain(|&(time, _)| is_timely(time));
        spent.insert((time, text.to_owned())).then_some(())
    }

    /// `ticket` comes with the question that it must be for.
    pub fn admit(&self, headers: &HeaderMap, ticket: Option<(&str, &str)>) -> Result<(), ApiError> {
        let site = caller::text(headers, HeaderName::from_static("sec-fetch-site"));
        let has = |token| {
            caller::bearer(headers).is_some_and(|given| is_same_secret(given, token))
                || ticket.and_then(|ticket| self.spend(token, ticket)).is_some()
        };
        let why = match &self.token {
            _ if matches!(site, Some("cross-site" | "same-site")) => {
                "payloads are not served to another site"
            }
            Some(token) if has(token) => return Ok(()),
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
    fn a_ticket_holds_once_for_one_token_one_question_and_five_minutes() {
        let guard =
            AccessControl::new(([10, 0, 0, 1], 1).into(), Some("right".into())).accepting_tickets();
        let holds = |token, query, age: i64, nonce| {
            let text = format!("{}.{nonce}", jiff::Timestamp::now().as_second() - age);
            let ticket = sign(token, query, &text).unwrap();
            [(); 2].map(|()| guard.admit(&HeaderMap::new(), Some((&ticket, "tap"))).is_ok())
        };
        assert_eq!(
            [holds("right", "tap", 0, 1), holds("right", "tap", -200, 2)],
            [[true, false]; 2]
        );
        assert_eq!(
            [
                holds("right", "tap", 400, 3),
                holds("wrong", "tap", 0, 4),
                holds("right", "status", 0, 5)
            ],
            [[false; 2]; 3]
        );
    }
}
