//! What the clients of servers share: TLS, HTTP and their threads.

pub(crate) mod blocking_http;
pub(crate) mod client_runtime;
pub(crate) mod http_client;
pub(crate) mod keys;
pub(crate) mod tls;
pub(crate) mod tls_failure;
