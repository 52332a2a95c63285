//! The HTTP layer of the S3 clients, which tells a `ServerWatch` of each request. The clients retry
//! by themselves, so only this layer sees each attempt, its status, and the host that it goes to.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use parking_lot::Mutex;

use crate::base::server_watch::{ClientId, RequestEnd, ServerWatch};
use crate::net::http_client;

/// Creates the HTTP clients of one store, including those that fetch its credentials.
#[derive(Clone)]
pub(super) struct WatchedConnector {
    client: ClientId,
    /// The watch of each server that has been asked, by its host and port.
    watches: Arc<Mutex<BTreeMap<String, ServerWatch>>>,
}

impl WatchedConnector {
    pub fn new(client: ClientId) -> Self {
        Self { client, watches: Arc::default() }
    }

    fn watch_for(&self, request: &HttpRequest) -> ServerWatch {
        let uri = request.uri();
        let default_port = if uri.scheme_str() == Some("http") { 80 } else { 443 };
        let port = uri.port_u16().unwrap_or(default_port);
        let address = format!("{}:{port}", uri.host().unwrap_or_default());
        let new_watch = |address: &String| ServerWatch::new(self.client.clone(), address);
        self.watches.lock().entry(address).or_insert_with_key(new_watch).clone()
    }
}

impl fmt::Debug for WatchedConnector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.client.fmt(f)
    }
}

impl HttpConnector for WatchedConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let http = ReqwestConnector::default().connect(options)?;
        Ok(HttpClient::new(WatchedService { http, connector: self.clone() }))
    }
}

#[derive(Debug)]
struct WatchedService {
    http: HttpClient,
    connector: WatchedConnector,
}

#[async_trait]
impl HttpService for WatchedService {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let mut pending = self.connector.watch_for(&request).begin();
        let response = self.http.execute(request).await;
        pending.ends_as(match &response {
            Ok(response) => http_client::end_with_status(response.status()),
            Err(error) if error.kind() == HttpErrorKind::Timeout => RequestEnd::TimedOut,
            Err(_) => RequestEnd::Failed,
        });
        response
    }
}
