//! A blocking HTTP GET, with which the supervisor, the commands and the web UI query a worker.
//! Requests never go through a proxy, and have no credentials.

use std::sync::LazyLock;
use std::time::Duration;

use reqwest::Client;

use crate::base::cancellation::Cancellation;
use crate::base::{Error, Result};

/// Shared because building a client loads the system's certificates. The client keeps no idle
/// connections, since each request runs on a runtime that ends with the request.
static CLIENT: LazyLock<Result<Client>> =
    LazyLock::new(|| Ok(Client::builder().no_proxy().pool_max_idle_per_host(0).build()?));

/// Returns the body at `url`. A status of 400 or above is an error, and `timeout` covers the whole
/// request. Errors never quote the URL, whose query may contain a secret. A cancellation closes
/// the connection, so that the server can stop its work too.
///
/// The request runs on a thread of its own, so the caller may be inside or outside a Tokio runtime.
pub(crate) fn get(url: &str, timeout: Duration, cancellation: &Cancellation) -> Result<Vec<u8>> {
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let body = runtime.block_on(cancellation.unless_cancelled(request(url, timeout)));
        // Dropping the runtime would wait for a DNS lookup that has outlasted the timeout.
        runtime.shutdown_background();
        body.ok_or_else(|| Error::retry("the request was cancelled"))?
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, run)?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

async fn request(url: &str, timeout: Duration) -> Result<Vec<u8>> {
    let client = CLIENT.as_ref().map_err(Error::clone)?;
    let response = client.get(url).timeout(timeout).send().await.map_err(root_cause)?;
    let status = response.status().as_u16();
    if status >= 400 {
        return Err(Error::retry(format!("http status: {status}")));
    }
    let body = response.bytes().await.map_err(root_cause)?;
    Ok(body.into())
}

/// Keeps only the innermost cause, such as "Connection refused". The outer errors add nothing.
/// A timeout, and nothing else, is an `unavailable` error.
fn root_cause(error: reqwest::Error) -> Error {
    if error.is_timeout() {
        return Error::unavailable("no answer in time");
    }
    let error = error.without_url();
    let mut cause: &dyn std::error::Error = &error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    Error::retry(cause)
}
