//! Distinguishes refused credentials and untrusted TLS certificates from an outage, for the error
//! callback in `group`, which adds the returned advice to its message. librdkafka has no separate
//! codes for most of these failures, so its error text has to be matched.

use rdkafka::error::RDKafkaErrorCode as Code;

use crate::net::tls_failure;

/// Fragments of librdkafka's error text, each with the advice for the user.
const KNOWN_FAILURES: [(&str, &str); 3] = [
    ("Unsupported SASL mechanism", "Check `sasl.mechanism`"),
    ("not valid in current SASL state", "Check `security.protocol`"),
    ("GSSAPI Error", "Check `sasl.kerberos.principal` and `sasl.kerberos.keytab`"),
];

/// Returns which settings to check, or `None` if the error is not a refusal of credentials or of a
/// certificate.
pub(super) fn fix(code: Option<Code>, reason: &str) -> Option<&'static str> {
    if tls_failure::server_is_untrusted(reason) {
        return Some("Check `ssl.ca.location`, and that the certificate names this broker");
    }
    if tls_failure::client_is_untrusted(reason) {
        return Some("Check `ssl.certificate.location` and `ssl.key.location`");
    }
    let known =
        KNOWN_FAILURES.iter().find(|(fragment, _)| reason.contains(fragment)).map(|(_, fix)| *fix);
    // A connection that breaks during authentication has the same error code.
    let is_disconnected =
        ["Local: ", "Disconnected"].iter().any(|fragment| reason.contains(fragment));
    let is_refused = code == Some(Code::Authentication) && !is_disconnected;
    known.or(is_refused.then_some("Check `sasl.username` and `sasl.password`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_disconnect_during_authentication_is_not_a_refusal() {
        let cut = "SASL authentication error: SaslAuthenticateRequest failed: Local: Broker transport failure";
        assert_eq!(fix(Some(Code::Authentication), cut), None);
        let refused =
            "SASL authentication error: Authentication failed: Invalid username or password";
        assert!(fix(Some(Code::Authentication), refused).unwrap().contains("sasl.password"));
    }
}
