//! The live sink, which streams the newest values to browsers as server-sent events. The sink only
//! updates a shared [`LatestValues`], and each client's response reads from it at its own pace. So a slow
//! client cannot slow the topology.
//!
//! `LiveBolt` is built for a `[live]` section, or by a Rust topology. A value is never replaced by
//! one from a lower offset of the same partition. Between partitions, the last to arrive wins. In
//! local mode no server is started, and the final values are recorded when the sink closes.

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
use crate::connectors::local_output::{SentRecords, one_line};
use crate::records::View;
use crate::records::json::FieldPath;
use crate::topology::{IntoSink, Seal, Stream};
use crate::tuple::{Record, Tuple};

const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 8090);
/// The pause between writes to a client that has caught up.
const WRITE_PAUSE: Duration = Duration::from_millis(50);
/// The approximate size limit of one write to a client, in bytes.
const CHUNK_BYTES: usize = 64 << 10;
/// The interval between comments on an idle stream, since proxies close silent connections.
const HEARTBEAT: Duration = Duration::from_secs(15);

/// Streams the newest record, or the newest of each `key`, to browsers as server-sent events at `/events`.
///
/// A new client first gets the current values. A slow client skips to the newest values, and never
/// slows the topology. The values are kept in memory, so a new worker has none until records
/// arrive.
pub struct LiveBolt(Result<LiveSink>);

impl LiveBolt {
    /// Creates the sink from a `[live]` section. An error in the section is reported by
    /// [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(LiveSink::from_section(&settings))
    }

    /// Serves this HTML at `/`, in place of the file that the setting `page` names.
    #[must_use]
    pub fn page(self, html: impl Into<String>) -> Self {
        Self(self.0.map(|live| LiveSink { page: Some(html.into()), ..live }))
    }
}

/// Selects the `IntoSink` implementation for [`LiveBolt`].
pub enum ToBrowsers {}

impl<T: Serialize + Record> IntoSink<T, ToBrowsers> for LiveBolt {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        let stream = stream.tappable();
        stream.try_sink(name, self.0)
    }
}

/// The sink behind [`LiveBolt`].
struct LiveSink {
    endpoint: HttpEndpoint,
    key: Option<FieldPath>,
    page: Option<String>,
    max_keys: usize,
    /// One permit for each further client that `max_clients` allows.
    client_permits: Arc<Semaphore>,
    latest: watch::Sender<LatestValues>,
    local_output: Option<SentRecords>,
}

/// The current value of each key. Updates are numbered in order, so a client needs to remember only
/// the last number that it received.
#[derive(Default)]
struct LatestValues {
    /// The key and the JSON of each current value, by its number.
    values: BTreeMap<u64, (Arc<str>, String)>,
    /// The number and the origin of each key's current value.
    keys: HashMap<Arc<str>, (u64, ValueOrigin)>,
    /// The number of the latest update.
    count: u64,
    is_closed: bool,
}

/// The message that a value was derived from.
struct ValueOrigin {
    topic: Arc<str>,
    partition: i32,
    offset: i64,
}

impl LatestValues {
    /// Stores a key's value, and returns whether anything changed. Beyond `max_keys`, the least
    /// recently updated key is dropped.
    fn put(&mut self, key: Arc<str>, origin: ValueOrigin, json: String, max_keys: usize) -> bool {
        if let Some((number, current)) = self.keys.get(&key) {
            // A replay must not bring an older value back.
            if current.topic == origin.topic
                && current.partition == origin.partition
                && current.offset > origin.offset
            {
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

    /// Formats the values numbered above `seen` as events, and advances `seen`.
    fn events_after(&self, seen: &mut u64) -> String {
        let mut events = String::new();
        for (&number, (_, json)) in self.values.range(*seen + 1..) {
            events.extend(["data: ", json, "\n\n"]);
            *seen = number;
            if events.len() >= CHUNK_BYTES {
                break;
            }
        }
        events
    }
}

impl LiveSink {
    fn from_section(section: &Section) -> Result<Self> {
        section.allow_declared(keys::LIVE_SECTION.tables)?;
        let page = section.path("page")?.map(|path| crate::config::text::read(&path)).transpose();
        Ok(Self {
            endpoint: HttpEndpoint::from_section(section, DEFAULT_ADDRESS)?,
            key: section.field_path("key")?,
            page: page.map_err(|why| section.error("page", format!("cannot be read: {why}")))?,
            max_keys: section.number("max_keys", 1..=100_000_000)?.unwrap_or(10_000) as usize,
            client_permits: Arc::new(Semaphore::new(
                section.number("max_clients", 1..=1_000_000)?.unwrap_or(500) as usize,
            )),
            latest: watch::Sender::default(),
            local_output: None,
        })
    }

    fn routes(&self) -> Router {
        let page = self.page.clone().unwrap_or_else(|| {
            "<!doctype html><title>Live</title><p>The records are at <code>/events</code>."
                .to_owned()
        });
        let routes =
            Router::new().route("/", get(async || Html(page))).route("/events", get(events));
        routes.with_state((self.latest.subscribe(), self.client_permits.clone()))
    }
}

/// Handles `GET /events`.
async fn events(
    State((latest, client_permits)): State<(watch::Receiver<LatestValues>, Arc<Semaphore>)>,
) -> Response {
    let Ok(permit) = client_permits.try_acquire_owned() else {
        return failure(
            StatusCode::TOO_MANY_REQUESTS,
            "the live sink already has `max_clients` clients; try again later",
        );
    };
    let next = async |(mut latest, mut seen, should_pause, permit): (
        watch::Receiver<LatestValues>,
        u64,
        bool,
        _,
    )| {
        if should_pause {
            tokio::time::sleep(WRITE_PAUSE).await;
        }
        let changed = latest.wait_for(|latest| latest.count > seen || latest.is_closed);
        let events = match tokio::time::timeout(HEARTBEAT, changed).await {
            Ok(latest) => latest.ok().filter(|latest| latest.count > seen)?.events_after(&mut seen),
            Err(_) => ":\n\n".to_owned(),
        };
        let should_pause = events.len() < CHUNK_BYTES;
        Some((events, (latest, seen, should_pause, permit)))
    };
    let events = futures::StreamExt::chain(
        futures::stream::iter(["retry: 1000\n\n".to_owned()]),
        futures::stream::unfold((latest, 0, false, permit), next),
    );
    let body = Body::from_stream(futures::StreamExt::map(events, Ok::<_, Infallible>));
    ([(header::CONTENT_TYPE, "text/event-stream")], [("x-accel-buffering", "no")], body)
        .into_response()
}

impl<T: Serialize + Record> Sink<T> for LiveSink {
    fn options(&self) -> SinkOptions {
        // Any order will do, since `LatestValues::put` compares offsets.
        SinkOptions::default()
            .any_order()
            .destination(format!("browsers on port {}", self.endpoint.address.port()))
            .one_worker()
            .guarantee("the newest value; a slow client skips those between")
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        self.local_output = SentRecords::open(context)?;
        // A replay must not listen: it would share the port, and take browsers away from the
        // worker.
        if self.local_output.is_none() && context.replay_hooks.is_none() {
            self.endpoint.open(context, || self.routes()).await?;
        }
        Ok(())
    }

    async fn write(&self, tuple: Tuple<'_, T>) -> Result<()> {
        let mut scratch = Vec::new();
        let record = View::of(tuple.record(), &mut scratch)?;
        let key = self.key.as_ref().map(|path| {
            let mut key_scratch = Vec::new();
            let found = path.find_decoded(tuple, record, &mut key_scratch)?;
            found.and_then(|key| key.text()).map(String::from).ok_or_else(|| {
                Error::reject(format!("the key `{path}` is missing, or is not text"))
            })
        });
        let key = key.transpose()?.unwrap_or_default().into();
        let json = one_line(record.text);
        let (topic, partition, message) = tuple.as_read();
        let origin = ValueOrigin { topic: Arc::from(topic), partition, offset: message.offset() };
        self.latest.send_if_modified(|latest| latest.put(key, origin, json, self.max_keys));
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        self.latest.send_modify(|latest| latest.is_closed = true);
        self.endpoint.close().await;
        self.local_output.iter().try_for_each(|local_output| {
            self.latest.borrow().values.values().try_for_each(|(_, json)| local_output.add(json))
        })
    }
}
