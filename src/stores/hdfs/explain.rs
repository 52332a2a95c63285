//! What an error of the HDFS client means.

use std::io::ErrorKind;

use hdfs_native::HdfsError;

use super::FALLBACK;
use crate::base::Error;
use crate::stores::access::KerberosLogin;

/// The short name of a Java exception, and the first line of its message.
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

/// Only a refusal that a person has to lift is fatal. The rest is an outage.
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
        // A dump of each DataNode's report may follow.
        (HdfsError::DataTransferError(why), _) => {
            Error::unavailable(format!("{place}: {}", why.split(": [").next().unwrap_or(why)))
        }
        _ => Error::unavailable(format!("{place}: {error:?}")),
    }
}

/// Why a login has failed, and what to check.
pub(super) fn refusal(error: &HdfsError, login: Option<&KerberosLogin>) -> Option<String> {
    let cause = match (error, exception(error)) {
        (HdfsError::OperationFailed(why) | HdfsError::SASLError(why), _)
            if why.contains("libgssapi") =>
        {
            return Some("it needs Kerberos. Install libgssapi_krb5.so.2".to_owned());
        }
        (HdfsError::SASLError(why), _) if why.starts_with("SIMPLE authentication is disabled") => {
            return Some(format!(
                "the NameNode has no Kerberos, which `hadoop.rpc.protection` or `{FALLBACK}` insists on"
            ));
        }
        (HdfsError::GSSAPIError(.., why), _) => why.rsplit("information: ").next().unwrap_or(why),
        (HdfsError::SASLError(why), _) => why,
        // The client also gives this error when it could get no Kerberos ticket.
        (HdfsError::NoSASLMechanism, _) => "there are no credentials that the server accepts",
        (_, Some(("SaslException" | "GSSException" | "AuthorizationException", why))) => why,
        _ => return None,
    };
    // The library blames the cache of tickets for whatever is wrong with a keytab.
    let fix = match login {
        Some(KerberosLogin { principal, keytab: Some(keytab) }) => format!(
            "Check that the `keytab` {} can be read and has the present key of the `principal` \
             {principal}, and that the KDC answers",
            keytab.display()
        ),
        Some(KerberosLogin { principal, .. }) => {
            format!("Run `kinit {principal}`, or set `keytab`")
        }
        None => "Run `kinit`, or set `principal` and `keytab`".to_owned(),
    };
    Some(format!("the Kerberos login has failed: {cause}. {fix}"))
}

/// A DataNode that wants a handshake and gets none only hangs up.
pub(super) fn is_hang_up(error: &HdfsError) -> bool {
    match error {
        HdfsError::IOError(error) => error.kind() == ErrorKind::ConnectionReset,
        error => matches!(error, HdfsError::DataTransferError(_)),
    }
}
