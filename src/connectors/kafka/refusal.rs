//! Tells a refused credential from an outage. librdkafka does so only in its text.

use rdkafka::error::RDKafkaErrorCode as Code;

use crate::net::tls_failure;

const SIGNS: [(&str, &str); 3] = [
    ("Unsupported SASL mechanism", "Check `sasl.mechanism`"),
    ("not valid in current SASL state", "Check `security.protocol`"),
    ("GSSAPI Error", "Check `sasl.kerberos.principal` and `sasl.kerberos.keytab`"),
];

/// What to check, if this error is a refusal.
pub(super) fn fix(code: Option<Code>, reason: &str) -> Option<&'static str> {
    if tls_failure::server_is_untrusted(reason) {
        return Some("Check `ssl.ca.location`, and that the certificate names this broker");
    }
    if tls_failure::client_is_untrusted(reason) {
        return Some("Check `ssl.certificate.location` and `ssl.key.location`");
    }
    let known = SIGNS.iter().find(|(sign, _)| reason.contains(sign)).map(|(_, fix)| *fix);
    // A connection that breaks during the login has the same code.
    let is_cut_off = ["Local: ", "Disconnected"].iter().any(|sign| reason.contains(sign));
    let is_login = code == Some(Code::Authentication) && !is_cut_off;
    known.or(is_login.then_some("Check `sasl.username` and `sasl.password`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_that_dies_during_a_login_has_refused_nothing() {
        let cut = "SASL authentication error: SaslAuthenticateRequest failed: Local: Broker transport failure";
        assert_eq!(fix(Some(Code::Authentication), cut), None);
        let refused =
            "SASL authentication error: Authentication failed: Invalid username or password";
        assert!(fix(Some(Code::Authentication), refused).unwrap().contains("sasl.password"));
    }
}
