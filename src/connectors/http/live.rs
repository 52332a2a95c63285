use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use serde::Serialize;
use tokio::sync::{Semaphore, watch};

use super::endpoint::{HttpEndpoint, failure};
use super::keys;
use crate::api::{Context, Sink, SinkOptions};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::connectors::outbox::{Outbox, one_line};
use crate::records::View;
use crate::records::json::FieldPath;
use crate::topology::{IntoSink, Seal, Stream};
use crate::tuple::{Record, Tuple};

const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8090);
/// A client gets news at most this often, and in pieces of about this size.
const PACE: Duration = Duration::from_millis(50);
const PIECE: usize = 64 << 10;
/// Proxies end a connection that is silent.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// Streams the newest record, or the newest of each `key`, to browsers as server-sent events at `/events`.
///
/// A new client first gets the current values. A slow one skips to the newest, and never slows the
/// topology. The values are in memory, so a new worker has none until records come.
pub struct LiveBolt(Result<Live>);

impl LiveBolt {
    /// From a `[live]` section. An error in it comes from [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(Live::read(&settings))
    }

    /// Serves this HTML at `/`, in place of the file that the setting `page` names.
    #[must_use]
    pub fn page(self, html: impl Into<String>) -> Self {
        Self(self.0.map(|live| Live { page: Some(html.into()), ..live }))
    }
}

pub enum ToBrowsers {}

impl<T: Serialize + Record> IntoSink<T, ToBrowsers> for LiveBolt {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        let stream = stream.tappable();
        stream.try_sink(name, self.0)
    }
}

struct Live {
    door: HttpEndpoint,
    key: Option<FieldPath>,
    page: Option<String>,
    max_keys: usize,
    seats: Arc<Semaphore>,
    board: watch::Sender<Board>,
    outbox: Option<Outbox>,
}

/// The current values, numbered as they came. A client only remembers the last number that it got.
#[derive(Default)]
struct Board {
    values: BTreeMap<u64, (Arc<str>, String)>,
    keys: HashMap<Arc<str>, (u64, Origin)>,
    count: u64,
    is_closed: bool,
}

/// The topic, partition and offset that it was last read from.
type Origin = (Arc<str>, i32, i64);

impl Board {
    fn put(&mut self, key: Arc<str>, origin: Origin, json: String, max_keys: usize) -> bool {
        if let Some((number, (topic, partition, offset))) = self.keys.get(&key) {
            // A replay must not bring an older value back.
            if (topic, *partition) == (&origin.0, origin.1) && *offset > origin.2 {
                return false;
            }
            self.values.remove(number);
        }
        self.count += 1;
        self.keys.insert(key.clone(), (self.count, origin));
        self.values.insert(self.count, (key, json));
        if self.values.len() > max_keys
            && let Some((_, (oldest, _))) = self.values.pop_first()
        {
            self.keys.remove(&oldest);
        }
        true
    }

    fn events_after(&self, seen: &mut u64) -> String {
        let mut events = String::new();
        for (&number, (_, json)) in self.values.range(*seen + 1..) {
            events.extend(["data: ", json, "\n\n"]);
            *seen = number;
            if events.len() >= PIECE {
                break;
            }
        }
        events
    }
}

impl Live {
    fn read(section: &Section) -> Result<Self> {
        section.allow_declared(keys::LIVE_SECTION.tables)?;
        let page = section.path("page")?.map(|path| crate::config::text::read(&path)).transpose();
        Ok(Self {
            door: HttpEndpoint::read(section, DEFAULT_ADDRESS)?,
            key: section.field_path("key")?,
            page: page.map_err(|why| section.error("page", format!("cannot be read: {why}")))?,
            max_keys: section.number("max_keys", 1..=100_000_000)?.unwrap_or(10_000) as usize,
            seats: Arc::new(Semaphore::new(
                section.number("max_clients", 1..=1_000_000)?.unwrap_or(500) as usize,
            )),
            board: watch::Sender::default(),
            outbox: None,
        })
    }

    fn routes(&self) -> Router {
        let page = self.page.clone().unwrap_or_else(|| {
            "<!doctype html><title>Live</title><p>The records are at <code>/events</code>."
                .to_owned()
        });
        let routes =
            Router::new().route("/", get(async || Html(page))).route("/events", get(events));
        routes.with_state((self.board.subscribe(), self.seats.clone()))
    }
}

async fn events(
    State((board, seats)): State<(watch::Receiver<Board>, Arc<Semaphore>)>,
) -> Response {
    let Ok(seat) = seats.try_acquire_owned() else {
        return failure(
            StatusCode::TOO_MANY_REQUESTS,
            "it has `max_clients` clients; try again later",
        );
    };
    let next =
        async |(mut board, mut seen, rests, seat): (watch::Receiver<Board>, u64, bool, _)| {
            if rests {
                tokio::time::sleep(PACE).await;
            }
            let news = board.wait_for(|board| board.count > seen || board.is_closed);
            let events = match tokio::time::timeout(HEARTBEAT, news).await {
                Ok(board) => board.ok().filter(|board| board.count > seen)?.events_after(&mut seen),
                Err(_) => ":\n\n".to_owned(),
            };
            let rests = events.len() < PIECE;
            Some((events, (board, seen, rests, seat)))
        };
    let events = futures::StreamExt::chain(
        futures::stream::iter(["retry: 1000\n\n".to_owned()]),
        futures::stream::unfold((board, 0, false, seat), next),
    );
    let body = Body::from_stream(futures::StreamExt::map(events, Ok::<_, Infallible>));
    ([(header::CONTENT_TYPE, "text/event-stream")], [("x-accel-buffering", "no")], body)
        .into_response()
}

impl<T: Serialize + Record> Sink<T> for Live {
    fn options(&self) -> SinkOptions {
        // The board compares offsets by itself.
        SinkOptions::default()
            .any_order()
            .destination(format!("browsers on port {}", self.door.address.port()))
            .one_worker()
            .guarantee("the newest value; a slow client skips those between")
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        self.outbox = Outbox::open(context)?;
        // A replay would take browsers away from the worker.
        if self.outbox.is_none() && context.replay_hooks.is_none() {
            self.door.open(context, || self.routes()).await?;
        }
        Ok(())
    }

    async fn write(&self, tuple: Tuple<'_, T>) -> Result<()> {
        let mut scratch = Vec::new();
        let record = View::of(tuple.record(), &mut scratch)?;
        let key = self.key.as_ref().map(|path| {
            path.find(tuple, record)
                .and_then(|key| key.text())
                .ok_or_else(|| Error::reject(format!("the key `{path}` is missing, or is no text")))
        });
        let key = key.transpose()?.unwrap_or_default().into();
        let json = one_line(record.text);
        let (topic, partition, message) = tuple.as_read();
        let origin = (Arc::from(topic), partition, message.offset());
        self.board.send_if_modified(|board| board.put(key, origin, json, self.max_keys));
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.board.send_modify(|board| board.is_closed = true);
        self.door.close().await;
        self.outbox.iter().try_for_each(|outbox| {
            self.board.borrow().values.values().try_for_each(|(_, json)| outbox.add(json))
        })
    }
}
