//! Where a component takes requests: its address, its token, and which web pages may use it.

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

/// Tells a worker whether a port that is in use is that of its own kind.
const OWNER: &str = "rainband-owner";
/// How long the last answers may take to leave.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// The addresses of this process. The system would let two of its components share one.
static TAKEN: Mutex<BTreeSet<SocketAddr>> = Mutex::new(BTreeSet::new());

struct Claim(SocketAddr);

impl Claim {
    fn new(address: SocketAddr) -> std::io::Result<Self> {
        if TAKEN.lock().insert(address) || address.port() == 0 {
            return Ok(Self(address));
        }
        Err(std::io::Error::other("another component of this topology does"))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        TAKEN.lock().remove(&self.0);
    }
}

pub(super) struct HttpEndpoint {
    pub address: SocketAddr,
    section: String,
    guard: Guard,
    opened: OnceCell<()>,
    server: Mutex<Option<Server>>,
}

/// Dropping the sender closes it.
type Server = (oneshot::Sender<()>, JoinHandle<()>, Claim);

#[derive(Clone)]
struct Guard {
    token: Option<String>,
    origins: Vec<String>,
    is_loopback: bool,
    owner: String,
}

impl HttpEndpoint {
    pub fn read(section: &Section, default: SocketAddr) -> Result<Self> {
        let origin = |text: &str| match url::Url::parse(text) {
            _ if text == "*" => Ok(text.to_owned()),
            Ok(url) if url.origin().is_tuple() => Ok(url.origin().ascii_serialization()),
            _ => Err("write a site such as \"https://example.com\", or \"*\""),
        };
        let address = section.parse("http", units::listen_address)?.unwrap_or(default);
        let token = read_token(section)?;
        let origins = section.list("allow_origin", origin)?.unwrap_or_default();
        let guard =
            Guard { token, origins, is_loopback: address.ip().is_loopback(), owner: String::new() };
        Ok(Self {
            address,
            section: section.name().to_owned(),
            guard,
            opened: OnceCell::new(),
            server: Mutex::default(),
        })
    }

    /// Only the first call does anything.
    pub async fn open(&self, context: &Context, routes: impl FnOnce() -> Router) -> Result<()> {
        let open = async || {
            let owner = format!("{} {}", context.topology(), self.section);
            let (listener, claim) = self.listen(&owner).await.map_err(|error| {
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
            if !self.guard.is_loopback && self.guard.token.is_none() {
                context.warn(format!(
                    "anyone who reaches {} can use it; set `{}.token`",
                    self.address, self.section
                ));
            }
            let routes = routes().layer(middleware::from_fn_with_state(
                Arc::new(Guard { owner, ..self.guard.clone() }),
                admit,
            ));
            let (close, closed) = oneshot::channel();
            let server =
                axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), routes)
                    .with_graceful_shutdown(async { drop(closed.await) });
            *self.server.lock() = Some((close, tokio::spawn(async { drop(server.await) }), claim));
            Ok(())
        };
        self.opened.get_or_try_init(open).await.copied()
    }

    /// The workers of one topology on one host share the port, and so do its versions during an update.
    async fn listen(&self, owner: &str) -> std::io::Result<(TcpListener, Claim)> {
        let claim = Claim::new(self.address)?;
        let socket =
            if self.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.set_reuseport(self.address.port() != 0)?;
        socket.bind(self.address)?;
        // Whoever is there has let this bind succeed, and so shares its port on purpose.
        if self.address.port() != 0
            && let Some(other) = self.other_owner().await.filter(|other| other != owner)
        {
            return Err(std::io::Error::other(format!("it is in use by {other:?}")));
        }
        Ok((socket.listen(1024)?, claim))
    }

    async fn other_owner(&self) -> Option<String> {
        let client = reqwest::Client::builder().no_proxy().timeout(LAST_ANSWERS).build().ok()?;
        let answer = client
            .request(Method::OPTIONS, format!("http://{}/", self.address))
            .send()
            .await
            .ok()?;
        Some(
            answer
                .headers()
                .get(OWNER)
                .and_then(|owner| owner.to_str().ok())
                .unwrap_or("another program")
                .to_owned(),
        )
    }

    pub async fn close(&self) {
        let server = self.server.lock().take();
        if let Some((close, server, _claim)) = server {
            drop(close);
            drop(tokio::time::timeout(LAST_ANSWERS, server).await);
        }
    }
}

impl Guard {
    fn has_token(&self, request: &Request) -> bool {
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

    /// Why a page of another site must not get in. Such a site can also point a name of its own at loopback.
    fn objection(&self, headers: &HeaderMap) -> Option<&'static str> {
        let host = caller::host(headers);
        let is_of_host = |origin: &str| {
            origin.split_once("://").is_some_and(|(_, own)| own.eq_ignore_ascii_case(host))
        };
        if self.is_loopback
            && self.token.is_none()
            && !caller::is_address_or_localhost(host)
            && !self.origins.iter().any(|known| known == "*" || is_of_host(known))
        {
            return Some(
                "by another name than localhost it needs a `token`, or that site in `allow_origin`",
            );
        }
        let origin = headers.get(header::ORIGIN)?.to_str().unwrap_or_default();
        let is_allowed =
            is_of_host(origin) || self.origins.iter().any(|known| known == "*" || known == origin);
        (!is_allowed).then_some("that site is not in `allow_origin`")
    }
}

async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    if let Some(why) = guard.objection(request.headers()) {
        return failure(StatusCode::FORBIDDEN, why);
    }
    let origin = request.headers().get(header::ORIGIN).cloned();
    let mut response = if request.method() == Method::OPTIONS {
        let allowed =
            (header::ACCESS_CONTROL_ALLOW_HEADERS, "authorization, content-type, content-encoding");
        (StatusCode::NO_CONTENT, [allowed], [(OWNER, &*guard.owner)]).into_response()
    } else if guard.has_token(&request) {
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

pub(super) fn answer(status: StatusCode, json: String) -> Response {
    (status, [(header::CONTENT_TYPE, "application/json")], json + "\n").into_response()
}

pub(super) fn failure(status: StatusCode, why: impl ToString) -> Response {
    let is_passing =
        matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE);
    let pause = is_passing.then_some([(header::RETRY_AFTER, "1")]);
    (pause, answer(status, serde_json::json!({ "error": why.to_string() }).to_string()))
        .into_response()
}
