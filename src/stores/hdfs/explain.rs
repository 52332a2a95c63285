//! Turns an error of the HDFS client into one of ours: fatal or an outage (`unavailable`). Where a
//! fix is known, the message names it. The NameNode's errors are told apart by their Java exception
//! class.
//!
//! `Hdfs::explain` is the caller. It tries `authentication_failure` first, and decides itself whether
//! such a failure is fatal. Calls that expect a missing file or a taken name handle those before they
//! get here.

use std::io::ErrorKind;

use hdfs_native::HdfsError;

use super::FALLBACK;
use crate::base::Error;
use crate::stores::access::KerberosCredentials;

/// Returns the short name of a Java exception, and the first line of its message.
fn exception(error: &HdfsError) -> Option<(&str, &str)> {
    let (class, message) = match error {
        HdfsError::RPCError(class, message) | HdfsError::FatalRPCError(class, message) => {
            (class.as_str(), message)
        }
        HdfsError::PermissionDenied(message) => ("AccessControlException", message),
        HdfsError::FileNotFound(message) => ("FileNotFoundException", message),
        _ => return None,
    };
    Some((class.rsplit('.').next().unwrap_or_default(), message.lines().next().unwrap_or("")))
}

/// Converts an error about the URL `place`. Errors that a person has to fix are fatal, and all others
/// count as an outage.
pub(super) fn explain(place: &str, error: &HdfsError) -> Error {
    match (error, exception(error)) {
        (_, Some(("AccessControlException", message))) => Error::fatal(format!(
            "{place}: {message}. Let this user write there, or set HADOOP_USER_NAME or `principal`"
        )),
        (
            _,
            Some((
                "ParentNotDirectoryException"
                | "InvalidPathException"
                | "PathComponentTooLongException",
                message,
            )),
        ) => Error::fatal(format!("{place}: {message}. Move what is in the way, or change `url`")),
        (_, Some((class, message))) => Error::unavailable(format!("{place}: {class}: {message}")),
        (HdfsError::InvalidPath(_) | HdfsError::InvalidArgument(_), _) => {
            Error::fatal(format!("{place}: {error:?}"))
        }
        (HdfsError::IOError(error), _) => Error::unavailable(format!("{place}: {error}")),
        // Leaves out the dump of each DataNode's report that may follow the message.
        (HdfsError::DataTransferError(why), _) => {
            Error::unavailable(format!("{place}: {}", why.split(": [").next().unwrap_or(why)))
        }
        _ => Error::unavailable(format!("{place}: {error:?}")),
    }
}

/// If `error` is a failure to authenticate, returns the cause and what to check.
///
/// hdfs-native reports a missing GSSAPI library and a NameNode without Kerberos only as text in
/// general variants, so this function has to match on that text.
pub(super) fn authentication_failure(
    error: &HdfsError,
    kerberos: Option<&KerberosCredentials>,
) -> Option<String> {
    let cause = match (error, exception(error)) {
        (HdfsError::OperationFailed(why) | HdfsError::SASLError(why), _)
            if why.contains("libgssapi") =>
        {
            return Some("the server needs Kerberos. Install libgssapi_krb5.so.2".to_owned());
        }
        (HdfsError::SASLError(why), _) if why.starts_with("SIMPLE authentication is disabled") => {
            return Some(format!(
                "the NameNode has no Kerberos, which `hadoop.rpc.protection` or `{FALLBACK}` requires"
            ));
        }
        (HdfsError::GSSAPIError(.., why), _) => why.rsplit("information: ").next().unwrap_or(why),
        (HdfsError::SASLError(why), _) => why,
        // The client also returns this error when it could get no Kerberos ticket.
        (HdfsError::NoSASLMechanism, _) => "there are no credentials that the server accepts",
        (_, Some(("SaslException" | "GSSException" | "AuthorizationException", why))) => why,
        _ => return None,
    };
    // The library blames the ticket cache even when the keytab is at fault, so the fix names the keytab.
    let fix = match kerberos {
        Some(KerberosCredentials { principal, keytab: Some(keytab) }) => format!(
            "Check that the `keytab` {} can be read and has the current key of the `principal` \
             {principal}, and that the KDC answers",
            keytab.display()
        ),
        Some(KerberosCredentials { principal, .. }) => {
            format!("Run `kinit {principal}`, or set `keytab`")
        }
        None => "Run `kinit`, or set `principal` and `keytab`".to_owned(),
    };
    Some(format!("Kerberos authentication has failed: {cause}. {fix}"))
}

/// Returns whether a DataNode may have closed the connection. A DataNode that expects a SASL handshake
/// and gets none does that, with no other sign.
pub(super) fn is_hang_up(error: &HdfsError) -> bool {
    match error {
        HdfsError::IOError(error) => error.kind() == ErrorKind::ConnectionReset,
        error => matches!(error, HdfsError::DataTransferError(_)),
    }
}
