//! The HTTP listener, a queue spout that receives records by `POST`. The request handler splits a
//! body into records and puts them into an [`Inbox`], from which the spout emits them. The response
//! is 200 when all records of the request are acked, which `custom_spout` does when their offsets are
//! committed.
//!
//! `HttpSpout` is built for a `[[listen]]` section with `http`, or by a Rust topology. Waiting
//! records are only in memory. After a 503 they may still be stored, so a repeated request can
//! duplicate them.

use std::collections::VecDeque;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::Response;
use axum::routing::post;
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::value::RawValue;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

use super::caller;
use super::endpoint::{HttpEndpoint, answer, failure};
use super::keys;
use crate::api::{Context, QueueSpout, SpoutOptions};
use crate::base::Result;
use crate::config::{Section, text};
use crate::spi::source::SpoutSpec;
use crate::topology::IntoSpout;
use crate::tuple::NewMessage;

const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8080);
/// An estimate of the memory that a waiting record takes on top of its bytes.
const OVERHEAD: usize = 200;

/// Receives records by `POST`, as JSON or as lines, plain or gzipped. Every worker listens.
///
/// The response is 200 only when all records of the request are in their sinks or are dead letters.
/// The response is 429 if too many records are waiting. Delivery is at least once, provided that the
/// sender repeats any request that did not get a 200.
pub struct HttpSpout(Result<HttpListener>);

impl HttpSpout {
    /// Creates the spout from a section such as `[[listen]]`. An error in the section is reported
    /// by [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(HttpListener::from_section(&settings))
    }
}

/// Selects the `IntoSpout` implementation for [`HttpSpout`].
pub enum FromHttp {}

impl IntoSpout<FromHttp> for HttpSpout {
    fn into_spec(self, name: &str) -> Result<SpoutSpec> {
        self.0?.into_spec(name)
    }
}

/// The queue spout behind [`HttpSpout`].
struct HttpListener {
    endpoint: HttpEndpoint,
    inbox: Arc<Inbox>,
    context: Option<Context>,
}

/// Passes records from the request handlers to the spout.
struct Inbox {
    max_body_size: usize,
    max_pending_size: usize,
    timeout: Duration,
    /// One permit for each free byte of `max_pending_size`.
    memory: Arc<Semaphore>,
    /// The records of each request that the spout has not emitted yet. `None` once the spout is
    /// closed.
    waiting: Mutex<Option<VecDeque<Records>>>,
    arrival: Notify,
}

/// Shared by the records of one request. The request is answered when the last record is acked, or
/// when any record fails.
struct Receipt {
    acks: Mutex<PendingAcks>,
    _memory: OwnedSemaphorePermit,
}

/// The acks that a request still waits for.
struct PendingAcks {
    left: usize,
    /// Signalled at the last ack. Dropping the sender fails the request.
    done: Option<oneshot::Sender<()>>,
}

type Records = Vec<(Arc<Receipt>, NewMessage)>;
/// The status and the message of an error response.
type Refusal = (StatusCode, String);

impl HttpListener {
    fn from_section(section: &Section) -> Result<Self> {
        section.allow_declared(&[keys::LISTENER, keys::SERVER_ACCESS])?;
        let size = |key, default| {
            Ok::<_, crate::base::Error>(
                section.size(key)?.unwrap_or(default).min(u32::MAX.into()) as usize
            )
        };
        let max_body_size = size("max_body_size", 8 << 20)?;
        let max_pending_size = size("max_pending_size", 64 << 20)?;
        if max_pending_size < 2 * max_body_size {
            return Err(section.error("max_pending_size", "must be at least twice `max_body_size`"));
        }
        let inbox = Inbox {
            timeout: section.duration("timeout")?.unwrap_or(Duration::from_secs(30)),
            memory: Arc::new(Semaphore::new(max_pending_size)),
            waiting: Mutex::new(Some(VecDeque::new())),
            arrival: Notify::new(),
            max_body_size,
            max_pending_size,
        };
        Ok(Self {
            endpoint: HttpEndpoint::from_section(section, DEFAULT_ADDRESS)?,
            inbox: Arc::new(inbox),
            context: None,
        })
    }
}

impl QueueSpout for HttpListener {
    type Id = Arc<Receipt>;

    fn options(&self) -> SpoutOptions {
        SpoutOptions::default().every_worker().stand_in(true)
    }

    /// Does not listen yet: commands such as `audit` also open the spout, and must not accept
    /// requests. The first call of `next` starts the server.
    async fn open(&mut self, context: &Context) -> Result<()> {
        self.context = Some(context.clone());
        Ok(())
    }

    async fn next(&self) -> Result<Vec<(Arc<Receipt>, NewMessage)>> {
        if let Some(context) = &self.context {
            self.endpoint
                .open(context, || {
                    Router::new().fallback(post(receive)).with_state(self.inbox.clone())
                })
                .await?;
        }
        loop {
            let all = Vec::from_iter(
                self.inbox
                    .waiting
                    .lock()
                    .iter_mut()
                    .flat_map(|waiting| waiting.drain(..).flatten()),
            );
            if !all.is_empty() {
                return Ok(all);
            }
            self.inbox.arrival.notified().await;
        }
    }

    async fn ack(&self, receipt: Arc<Receipt>) -> Result<()> {
        let PendingAcks { left, done } = &mut *receipt.acks.lock();
        *left -= 1;
        if *left == 0
            && let Some(done) = done.take()
        {
            let _ = done.send(());
        }
        Ok(())
    }

    async fn fail(&self, receipt: Arc<Receipt>) -> Result<()> {
        receipt.acks.lock().done = None;
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        *self.inbox.waiting.lock() = None;
        self.endpoint.close().await;
        Ok(())
    }
}

/// Handles one `POST` request.
async fn receive(State(inbox): State<Arc<Inbox>>, headers: HeaderMap, body: Body) -> Response {
    let late = (
        StatusCode::SERVICE_UNAVAILABLE,
        format!(
            "the records are not stored after {:?}, but may yet be; send them again",
            inbox.timeout
        ),
    );
    match tokio::time::timeout(inbox.timeout, inbox.store(&headers, body))
        .await
        .unwrap_or(Err(late))
    {
        Ok(count) => answer(StatusCode::OK, format!("{{\"records\":{count}}}")),
        Err((status, why)) => failure(status, why),
    }
}

impl Inbox {
    /// Queues the records of a request, waits until all are acked, and returns their number.
    async fn store(&self, headers: &HeaderMap, body: Body) -> Result<usize, Refusal> {
        let mut memory = self.reserve(0)?;
        let body = self.read_body(body, &mut memory).await?;
        let body = text::decode(self.decompress(headers, body)?)
            .map_err(|why| (StatusCode::BAD_REQUEST, why))?;
        let is_json = caller::text(headers, header::CONTENT_TYPE)
            .and_then(|kind| kind.split(';').next())
            .is_some_and(|kind| {
                ["/json", "+json"].iter().any(|end| kind.trim().to_ascii_lowercase().ends_with(end))
            });
        let limit = self.max_pending_size / OVERHEAD;
        let records = if is_json {
            split_json(&body, limit)?
        } else {
            Vec::from_iter(text::lines(&body).map(|(_, line)| line).take(limit + 1))
        };
        let count = records.len();
        let size = body.len() + records.len() * OVERHEAD;
        if size > self.max_pending_size {
            return Err((
                StatusCode::PAYLOAD_TOO_LARGE,
                "the request has more records than `max_pending_size` allows; send fewer"
                    .to_owned(),
            ));
        }
        if count == 0 {
            return Ok(0);
        }
        memory.merge(self.reserve(size.saturating_sub(memory.num_permits()))?);
        let (done, stored) = oneshot::channel();
        let acks = Mutex::new(PendingAcks { left: count, done: Some(done) });
        let receipt = Arc::new(Receipt { acks, _memory: memory });
        let messages = Vec::from_iter(
            records.into_iter().map(move |record| (receipt.clone(), NewMessage::new(record))),
        );
        drop(body);
        match &mut *self.waiting.lock() {
            Some(waiting) => waiting.push_back(messages),
            // The inbox is closed. Dropping the receipts fails the request below.
            None => drop(messages),
        }
        self.arrival.notify_one();
        stored.await.map(|()| count).map_err(|_| {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the worker has stopped before storing the records; send them again".to_owned(),
            )
        })
    }

    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let memory = self.memory.clone().try_acquire_many_owned(bytes as u32);
        memory.map_err(|_| {
            (
                StatusCode::TOO_MANY_REQUESTS,
                "too many records are waiting; send them again later".to_owned(),
            )
        })
    }

    fn check_size(&self, size: usize) -> Result<(), Refusal> {
        let too_large = || {
            (
                StatusCode::PAYLOAD_TOO_LARGE,
                format!(
                    "the body is over the {} bytes of `max_body_size`; send less at a time",
                    self.max_body_size
                ),
            )
        };
        (size <= self.max_body_size).then_some(()).ok_or_else(too_large)
    }

    /// Reads the body, reserving memory as it arrives. After a refusal it keeps reading, up to
    /// twice `max_body_size`, since a sender whose upload is cut off never sees the response.
    async fn read_body(
        &self,
        body: Body,
        memory: &mut OwnedSemaphorePermit,
    ) -> Result<Vec<u8>, Refusal> {
        let mut chunks = body.into_data_stream();
        let mut whole = Ok(Vec::new());
        let mut size = 0;
        while size <= 2 * self.max_body_size
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?;
            size += chunk.len();
            whole = self.check_size(size).and(whole).and_then(|mut whole| {
                memory.merge(self.reserve(chunk.len())?);
                whole.extend_from_slice(&chunk);
                Ok(whole)
            });
        }
        whole
    }

    fn decompress(&self, headers: &HeaderMap, body: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        let encoding = caller::text(headers, header::CONTENT_ENCODING).unwrap_or("identity");
        match &*encoding.trim().to_ascii_lowercase() {
            "identity" if !body.starts_with(&text::GZIP) => Ok(body),
            "identity" | "gzip" | "x-gzip" => {
                let mut plain = Vec::new();
                let unpacked = flate2::read::MultiGzDecoder::new(&body[..])
                    .take(self.max_body_size as u64 + 1)
                    .read_to_end(&mut plain);
                let size = unpacked.map_err(|error| {
                    (StatusCode::BAD_REQUEST, format!("the body is not valid gzip: {error}"))
                })?;
                self.check_size(size)?;
                Ok(plain)
            }
            _ => Err((
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send the body uncompressed, or with `Content-Encoding: gzip`".to_owned(),
            )),
        }
    }
}

/// Splits a body into records: each JSON value, or each element of a top-level array. Stops soon
/// after `limit` records.
fn split_json(body: &[u8], limit: usize) -> Result<Vec<&[u8]>, Refusal> {
    let invalid = |error| {
        (
            StatusCode::BAD_REQUEST,
            format!("the body is not valid JSON, so no record was accepted: {error}"),
        )
    };
    let mut records: Vec<&RawValue> = Vec::new();
    for value in serde_json::Deserializer::from_slice(body).into_iter::<&RawValue>() {
        if records.len() > limit {
            break;
        }
        match value.map_err(invalid)? {
            array if array.get().starts_with('[') => records
                .extend(serde_json::from_str::<Vec<&RawValue>>(array.get()).map_err(invalid)?),
            record => records.push(record),
        }
    }
    Ok(records.into_iter().map(|record| record.get().as_bytes()).collect())
}
