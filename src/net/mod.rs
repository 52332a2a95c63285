//! What the network clients of the stores, the connectors and the commands share.
//!
//! - `keys`: declares the settings for credentials and TLS.
//! - `tls`: reads the `tls` setting and its files.
//! - `tls_failure`: recognizes why a TLS handshake has failed.
//! - `http_client`: the credentials and TLS settings of a web service, such as a schema registry.
//! - `blocking_http`: a plain GET, for querying a worker.
//! - `client_runtime`: a Tokio runtime for one client.

pub(crate) mod blocking_http;
pub(crate) mod client_runtime;
pub(crate) mod http_client;
pub(crate) mod keys;
pub(crate) mod tls;
pub(crate) mod tls_failure;
