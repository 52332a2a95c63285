//! The keys with which a client authenticates to a server and sets up TLS. The sections of the
//! database sinks, the REST sink and the schema registry include these tables.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, key};

/// A user name, a password and TLS.
pub(crate) const CREDENTIALS: Keys = &[
    key("username", Text, "The user name for authentication. `[sql]` requires it."),
    key(
        "password",
        Text,
        "The password for authentication. Write `${VARIABLE}` or `${file:PATH}` to keep it out \
         of the settings file.",
    ),
    key(
        "tls",
        FlagOrTable(TLS),
        "`true` to use TLS, or a [table of TLS settings](settings.md#tls). A database \
         connection uses TLS only if this key is set. An `https://` URL always uses TLS.",
    ),
];

/// The alternative to a password for HTTP clients.
pub(crate) const TOKEN: Keys = &[key(
    "token",
    Text,
    "A bearer token that is sent with each request, instead of a user name and password.",
)];

/// The keys inside a `tls` table.
pub(crate) const TLS: Keys = &[
    key(
        "ca",
        Text,
        "The path of a PEM file with the certificate authorities to trust, instead of the \
         system's.",
    ),
    key(
        "certificate",
        Text,
        "The path of a PEM file with the client certificate, for servers that require one.",
    ),
    key("key", Text, "The path of a PEM file with the private key of the client certificate."),
    key("key_password", Text, "The password that decrypts the private key in `key`."),
    key(
        "check_address",
        Flag,
        "Whether the server's certificate must match the server's address. For Cassandra, that \
         is the IP address of each node. With `false`, any certificate from a trusted authority \
         is accepted.",
    )
    .with_default("true"),
];
