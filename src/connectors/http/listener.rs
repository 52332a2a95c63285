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
/// About what a waiting record takes besides its bytes.
const OVERHEAD: usize = 200;

/// Takes records by `POST`: JSON or lines, plain or gzipped. It answers 200 only once all of them are
/// in their sinks or dead letters, and 429 when too many wait. Each worker listens.
///
/// They are at least once, provided that a sender repeats a request that got no 200.
pub struct HttpSpout(Result<Listener>);

impl HttpSpout {
    /// From a section such as `[[listen]]`. An error in it comes from [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(Listener::read(&settings))
    }
}

pub enum FromHttp {}

impl IntoSpout<FromHttp> for HttpSpout {
    fn into_spec(self, name: &str) -> Result<SpoutSpec> {
        self.0?.into_spec(name)
    }
}

struct Listener {
    door: HttpEndpoint,
    inbox: Arc<Inbox>,
    context: Option<Context>,
}

struct Inbox {
    max_body_size: usize,
    max_pending_size: usize,
    timeout: Duration,
    room: Arc<Semaphore>,
    /// `None` once it is closed.
    waiting: Mutex<Option<VecDeque<Records>>>,
    arrival: Notify,
}

/// The records of a request share it. The sender is answered when the last of them is acked, or one is lost.
struct Receipt {
    open: Mutex<(usize, Option<oneshot::Sender<()>>)>,
    _room: OwnedSemaphorePermit,
}

type Records = Vec<(Arc<Receipt>, NewMessage)>;
type Refusal = (StatusCode, String);

impl Listener {
    fn read(section: &Section) -> Result<Self> {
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
            room: Arc::new(Semaphore::new(max_pending_size)),
            waiting: Mutex::new(Some(VecDeque::new())),
            arrival: Notify::new(),
            max_body_size,
            max_pending_size,
        };
        Ok(Self {
            door: HttpEndpoint::read(section, DEFAULT_ADDRESS)?,
            inbox: Arc::new(inbox),
            context: None,
        })
    }
}

impl QueueSpout for Listener {
    type Id = Arc<Receipt>;

    fn options(&self) -> SpoutOptions {
        SpoutOptions::default().every_worker().stand_in(true)
    }

    /// Commands such as `audit` open it too, and must take no requests.
    async fn open(&mut self, context: &Context) -> Result<()> {
        self.context = Some(context.clone());
        Ok(())
    }

    async fn next(&self) -> Result<Vec<(Arc<Receipt>, NewMessage)>> {
        if let Some(context) = &self.context {
            self.door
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
        let (left, done) = &mut *receipt.open.lock();
        *left -= 1;
        done.take_if(|_| *left == 0).map(|done| done.send(()));
        Ok(())
    }

    async fn fail(&self, receipt: Arc<Receipt>) -> Result<()> {
        receipt.open.lock().1 = None;
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        *self.inbox.waiting.lock() = None;
        self.door.close().await;
        Ok(())
    }
}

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
    async fn store(&self, headers: &HeaderMap, body: Body) -> Result<usize, Refusal> {
        let mut room = self.reserve(0)?;
        let body = self.read_body(body, &mut room).await?;
        let body = text::decode(self.unpack(headers, body)?)
            .map_err(|why| (StatusCode::BAD_REQUEST, why))?;
        let is_json = caller::text(headers, header::CONTENT_TYPE)
            .and_then(|kind| kind.split(';').next())
            .is_some_and(|kind| {
                ["/json", "+json"].iter().any(|end| kind.trim().to_ascii_lowercase().ends_with(end))
            });
        let most = self.max_pending_size / OVERHEAD;
        let records = if is_json {
            split_json(&body, most)?
        } else {
            Vec::from_iter(text::lines(&body).map(|(_, line)| line).take(most + 1))
        };
        let count = records.len();
        let size = body.len() + records.len() * OVERHEAD;
        if size > self.max_pending_size {
            return Err((
                StatusCode::PAYLOAD_TOO_LARGE,
                "it has more records than `max_pending_size` holds; send fewer".to_owned(),
            ));
        }
        if count == 0 {
            return Ok(0);
        }
        room.merge(self.reserve(size.saturating_sub(room.num_permits()))?);
        let (done, stored) = oneshot::channel();
        let receipt = Arc::new(Receipt { open: Mutex::new((count, Some(done))), _room: room });
        let messages = Vec::from_iter(
            records.into_iter().map(move |record| (receipt.clone(), NewMessage::new(record))),
        );
        drop(body);
        match &mut *self.waiting.lock() {
            Some(waiting) => waiting.push_back(messages),
            None => drop(messages),
        }
        self.arrival.notify_one();
        stored.await.map(|()| count).map_err(|_| {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the worker has let go of the records; send them again".to_owned(),
            )
        })
    }

    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit, Refusal> {
        let room = self.room.clone().try_acquire_many_owned(bytes as u32);
        room.map_err(|_| {
            (
                StatusCode::TOO_MANY_REQUESTS,
                "too many records wait; send them again later".to_owned(),
            )
        })
    }

    fn check_size(&self, size: usize) -> Result<(), Refusal> {
        let too_large = || {
            (
                StatusCode::PAYLOAD_TOO_LARGE,
                format!(
                    "it is over the {} bytes of `max_body_size`; send less at a time",
                    self.max_body_size
                ),
            )
        };
        (size <= self.max_body_size).then_some(()).ok_or_else(too_large)
    }

    /// After a refusal it reads on for a while, since a sender that is cut off sees no answer.
    async fn read_body(
        &self,
        body: Body,
        room: &mut OwnedSemaphorePermit,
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
                room.merge(self.reserve(chunk.len())?);
                whole.extend_from_slice(&chunk);
                Ok(whole)
            });
        }
        whole
    }

    fn unpack(&self, headers: &HeaderMap, body: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        match &*caller::text(headers, header::CONTENT_ENCODING)
            .unwrap_or("identity")
            .trim()
            .to_ascii_lowercase()
        {
            "identity" if !body.starts_with(&text::GZIP) => Ok(body),
            "identity" | "gzip" | "x-gzip" => {
                let mut plain = Vec::new();
                let unpacked = flate2::read::MultiGzDecoder::new(&body[..])
                    .take(self.max_body_size as u64 + 1)
                    .read_to_end(&mut plain);
                self.check_size(unpacked.map_err(|error| {
                    (StatusCode::BAD_REQUEST, format!("it is not whole gzip: {error}"))
                })?)
                .map(|()| plain)
            }
            _ => Err((
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "send it plain, or with `Content-Encoding: gzip`".to_owned(),
            )),
        }
    }
}

/// Each value is a record, but an array stands for its elements. It stops soon after `most`.
fn split_json(body: &[u8], most: usize) -> Result<Vec<&[u8]>, Refusal> {
    let invalid = |error| {
        (StatusCode::BAD_REQUEST, format!("it is not valid JSON, and none of it is taken: {error}"))
    };
    let mut records: Vec<&RawValue> = Vec::new();
    for value in serde_json::Deserializer::from_slice(body).into_iter::<&RawValue>() {
        if records.len() > most {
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
