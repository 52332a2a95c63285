//! The HTTP server behind the listener, DRPC and the live sink. [`HttpEndpoint`] binds the address,
//! and serves a component's routes behind checks of the token and of the web page's origin.
//!
//! The token is checked only if one is configured, and never for an `OPTIONS` request, which does not
//! reach the routes. Workers of one topology on a host share a port. Opening fails if another
//! component or program answers there. The worker's UI has a server of its own.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{OnceCell, oneshot};
use tokio::task::JoinHandle;

use super::caller;
use crate::api::Context;
use crate::base::{Error, Result};
use crate::config::{Section, units};
use crate::net::http_client::read_token;

/// The response header that names the topology and section behind a port. A starting worker reads
/// it to decide whether it may share the port.
const OWNER_HEADER: &str = "rainband-owner";
/// How long a closing server waits for its last responses. It also limits the request for
/// [`OWNER_HEADER`].
const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

/// The addresses that this process listens on. With `SO_REUSEPORT`, the system would let two
/// components bind one address and split its requests between them. This set prevents that: the
/// second component finds the address taken, and fails to open.
static BOUND_ADDRESSES: Mutex<BTreeSet<SocketAddr>> = Mutex::new(BTreeSet::new());

/// Keeps an address in [`BOUND_ADDRESSES`] until it is dropped.
struct AddressReservation(SocketAddr);

impl AddressReservation {
    /// Fails if the address is reserved already. Port 0 never conflicts, since the system chooses a
    /// free port for each bind.
    fn new(address: SocketAddr) -> std::io::Result<Self> {
        if BOUND_ADDRESSES.lock().insert(address) || address.port() == 0 {
            return Ok(Self(address));
        }
        Err(std::io::Error::other("another component of this topology listens there"))
    }
}

impl Drop for AddressReservation {
    fn drop(&mut self) {
        BOUND_ADDRESSES.lock().remove(&self.0);
    }
}

/// A component's address and access rules, and its server once that is started.
pub(super) struct HttpEndpoint {
    pub address: SocketAddr,
    /// The name of the settings section, for messages.
    section: String,
    rules: AccessRules,
    opened: OnceCell<()>,
    server: Mutex<Option<RunningServer>>,
}

/// A server that is accepting requests.
struct RunningServer {
    /// Dropping this sender starts a graceful shutdown.
    close: oneshot::Sender<()>,
    task: JoinHandle<()>,
    _reservation: AddressReservation,
}

/// The rules that every request must pass.
#[derive(Clone)]
struct AccessRules {
    token: Option<String>,
    /// The origins in `allow_origin`.
    origins: Vec<String>,
    is_loopback: bool,
    /// The value of [`OWNER_HEADER`]. It is empty until the endpoint is opened.
    owner: String,
}

impl HttpEndpoint {
    /// Parses `http`, `token` and `allow_origin`. The address is not bound until [`Self::open`].
    pub fn from_section(section: &Section, default_address: SocketAddr) -> Result<Self> {
        let origin = |text: &str| match url::Url::parse(text) {
            _ if text == "*" => Ok(text.to_owned()),
            Ok(url) if url.origin().is_tuple() => Ok(url.origin().ascii_serialization()),
            _ => Err("write a site such as \"https://example.com\", or \"*\""),
        };
        let address = section.parse("http", units::listen_address)?.unwrap_or(default_address);
        let token = read_token(section)?;
        let origins = section.list("allow_origin", origin)?.unwrap_or_default();
        let rules = AccessRules {
            token,
            origins,
            is_loopback: address.ip().is_loopback(),
            owner: String::new(),
        };
        Ok(Self {
            address,
            section: section.name().to_owned(),
            rules,
            opened: OnceCell::new(),
            server: Mutex::default(),
        })
    }

    /// Starts the server. Later calls do nothing.
    pub async fn open(&self, context: &Context, routes: impl FnOnce() -> Router) -> Result<()> {
        let open = async || {
            let owner = format!("{} {}", context.topology(), self.section);
            let (listener, reservation) = self.listen(&owner).await.map_err(|error| {
                Error::fatal(format!(
                    "cannot listen on {}: {error}. Set another `{}.http`",
                    self.address, self.section
                ))
            })?;
            tracing::info!(
                "`{}` listens on http://{}",
                context.component(),
                listener.local_addr()?
            );
            if !self.rules.is_loopback && self.rules.token.is_none() {
                context.warn(format!(
                    "anyone who reaches {} can use it; set `{}.token`",
                    self.address, self.section
                ));
            }
            let routes = routes().layer(middleware::from_fn_with_state(
                Arc::new(AccessRules { owner, ..self.rules.clone() }),
                admit,
            ));
            let (close, closed) = oneshot::channel();
            let listener = listener.tap_io(|stream| {
                let _ = stream.set_nodelay(true);
            });
            let shutdown = async {
                let _ = closed.await;
            };
            let server = axum::serve(listener, routes).with_graceful_shutdown(shutdown);
            let task = tokio::spawn(async {
                let _ = server.await;
            });
            *self.server.lock() = Some(RunningServer { close, task, _reservation: reservation });
            Ok(())
        };
        self.opened.get_or_try_init(open).await.copied()
    }

    /// Binds the address with `SO_REUSEPORT`, so that the workers of one topology on a host share
    /// the port, as do its old and new versions during an update.
    async fn listen(&self, owner: &str) -> std::io::Result<(TcpListener, AddressReservation)> {
        let reservation = AddressReservation::new(self.address)?;
        let socket =
            if self.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.set_reuseport(self.address.port() != 0)?;
        socket.bind(self.address)?;
        // The bind also succeeds if another program shares its port, so check who answers there.
        if self.address.port() != 0
            && let Some(other) = self.other_owner().await.filter(|other| other != owner)
        {
            return Err(std::io::Error::other(format!("the address is in use by {other:?}")));
        }
        Ok((socket.listen(1024)?, reservation))
    }

    /// Asks the server that already listens on the address for its owner. Returns `None` if none
    /// answers.
    async fn other_owner(&self) -> Option<String> {
        let client = reqwest::Client::builder().no_proxy().timeout(SHORT_TIMEOUT).build().ok()?;
        let answer = client
            .request(Method::OPTIONS, format!("http://{}/", self.address))
            .send()
            .await
            .ok()?;
        Some(
            answer
                .headers()
                .get(OWNER_HEADER)
                .and_then(|owner| owner.to_str().ok())
                .unwrap_or("another program")
                .to_owned(),
        )
    }

    /// Stops accepting requests, and waits up to [`SHORT_TIMEOUT`] for the last responses.
    pub async fn close(&self) {
        let server = self.server.lock().take();
        if let Some(RunningServer { close, task, _reservation }) = server {
            drop(close);
            let _ = tokio::time::timeout(SHORT_TIMEOUT, task).await;
        }
    }
}

impl AccessRules {
    /// Whether the request may pass the token check: either no token is configured, or the request
    /// has the token in its `Authorization` header or its query.
    fn is_authorized(&self, request: &Request) -> bool {
        let Some(token) = &self.token else { return true };
        let bearer = caller::bearer(request.headers()).map(Into::into);
        // A browser's EventSource cannot send a header.
        let query = request
            .uri()
            .query()
            .unwrap_or_default()
            .split('&')
            .filter_map(|pair| pair.strip_prefix("token="));
        let mut given = query
            .map(|given| percent_encoding::percent_decode_str(given).decode_utf8_lossy())
            .chain(bearer);
        given.any(|given| caller::is_same_secret(&given, token))
    }

    /// Returns why a request from a web page of another site is refused, if it is. The `Host`
    /// header is checked too, since such a site can point its own name at the loopback address.
    fn cross_site_refusal(&self, headers: &HeaderMap) -> Option<&'static str> {
        let host = caller::host(headers);
        let is_of_host = |origin: &str| {
            origin
                .split_once("://")
                .is_some_and(|(_, origin_host)| origin_host.eq_ignore_ascii_case(host))
        };
        if self.is_loopback
            && self.token.is_none()
            && !caller::is_address_or_localhost(host)
            && !self.origins.iter().any(|known| known == "*" || is_of_host(known))
        {
            return Some(
                "a request to a host name other than localhost needs a `token`, or that site in `allow_origin`",
            );
        }
        let origin = headers.get(header::ORIGIN)?.to_str().unwrap_or_default();
        let is_allowed =
            is_of_host(origin) || self.origins.iter().any(|known| known == "*" || known == origin);
        (!is_allowed).then_some("the request's origin is not in `allow_origin`")
    }
}

/// The middleware that applies the [`AccessRules`], answers CORS preflight requests, and adds security
/// headers.
async fn admit(State(rules): State<Arc<AccessRules>>, request: Request, next: Next) -> Response {
    if let Some(why) = rules.cross_site_refusal(request.headers()) {
        return failure(StatusCode::FORBIDDEN, why);
    }
    let origin = request.headers().get(header::ORIGIN).cloned();
    let mut response = if request.method() == Method::OPTIONS {
        let allowed =
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, content-encoding");
        (StatusCode::NO_CONTENT, [allowed], [(OWNER_HEADER, &*rules.owner)]).into_response()
    } else if rules.is_authorized(&request) {
        next.run(request).await
    } else {
        let refusal = failure(
            StatusCode::UNAUTHORIZED,
            "the token is missing or wrong; send `Authorization: Bearer TOKEN`",
        );
        ([(header::WWW_AUTHENTICATE, "Bearer")], refusal).into_response()
    };
    let headers = response.headers_mut();
    headers.extend(origin.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    response
}

/// Builds a response with a JSON body.
pub(super) fn answer(status: StatusCode, json: String) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], json + "\n").into_response()
}

/// Builds an error response, with `Retry-After` if the failure is temporary.
pub(super) fn failure(status: StatusCode, why: impl ToString) -> Response {
    let is_temporary =
        matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    let pause = is_temporary.then_some([(header::RETRY_AFTER, "1")]);
    (pause, answer(status, serde_json::json!({ "error": why.to_string() }).to_string()))
        .into_response()
}
