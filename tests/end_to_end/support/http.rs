//! A blocking HTTP GET for the tests. Requests follow redirects, and use no proxy and no timeout.

use std::sync::LazyLock;

use reqwest::Client;

/// Keeps no idle connections, since each request runs on a runtime that ends with the request.
static CLIENT: LazyLock<Client> =
    LazyLock::new(|| Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap());

/// Returns the status and the body. The request runs on a thread of its own, so the caller may be
/// inside or outside a Tokio runtime.
pub fn get(url: &str) -> reqwest::Result<(u16, Vec<u8>)> {
    let request = async {
        let response = CLIENT.get(url).send().await?;
        let status = response.status().as_u16();
        let body = response.bytes().await?;
        Ok((status, body.into()))
    };
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(request)
    };
    std::thread::scope(|scope| scope.spawn(run).join().unwrap())
}
