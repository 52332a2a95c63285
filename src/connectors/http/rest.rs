//! The REST sink, which sends records to a web service. `batched` forms the batches and splits
//! refused ones. This file builds each request with its idempotency key, honours `Retry-After`, and
//! maps the response's status to a kind of error.
//!
//! `RestBolt` is built for a `[rest]` section, or by a Rust topology. Delivery is at least once. A
//! request's idempotency key is a hash of the keys of all its records, so it is the same in a retry
//! only if the batch is. The engine retries failed records, and by default keeps the order of
//! messages with the same key.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use regex::Regex;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER};
use reqwest::{Method, Response, StatusCode};
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use url::Url;
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::keys;
use crate::api::{Context, DeliveryOrder, OnOldRecord, SinkOptions};
use crate::base::record_quotes;
use crate::base::server_watch::{ClientId, RequestEnd, ServerWatch};
use crate::base::{Error, ErrorKind, Result};
use crate::config::{Section, units};
use crate::connectors::batched::{BatchWriter, Batched};
use crate::connectors::local_output::one_line;
use crate::net::http_client;
use crate::net::http_client::HttpAccess;
use crate::records::View;
use crate::records::json::FieldPath;
use crate::topology::{IntoSink, Seal, Stream};
use crate::tuple::{Record, Tuple};

/// The longest `Retry-After` that is honoured.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// How many bytes of a response's body an error message quotes.
const QUOTED_BYTES: usize = 200;

/// Sends records to a web service as JSON, singly or in batches, at least once. By default,
/// messages with the same key in the same partition are sent one after another.
///
/// Each request has an `Idempotency-Key` header. For a single record the key is the same on every
/// attempt, even after a crash, so a service that honours the header processes each record once.
pub struct RestBolt(Result<RestWriter>);

impl RestBolt {
    /// Creates the sink from a `[rest]` section. An error in the section is reported by
    /// [`Builder::build`](crate::Builder::build).
    pub fn new(settings: Section) -> Self {
        Self(RestWriter::from_section(&settings))
    }
}

/// Selects the `IntoSink` implementation for [`RestBolt`].
pub enum ToRest {}

impl<T: Serialize + Record> IntoSink<T, ToRest> for RestBolt {
    fn attach(self, name: &str, stream: Stream<'_, T>, _: Seal) {
        let stream = stream.tappable();
        stream.try_sink(name, self.0.map(Batched::new))
    }
}

/// The form of a request's body: one JSON record, a JSON array, or JSON lines.
#[derive(Clone, Copy, PartialEq)]
enum BodyFormat {
    Record,
    Array,
    Lines,
}

/// The REST sink's settings and HTTP client.
struct RestWriter {
    url: Url,
    method: Method,
    headers: HeaderMap,
    access: HttpAccess,
    topics: Option<Regex>,
    body: BodyFormat,
    batch: usize,
    /// The field from which the idempotency key is derived.
    key: Option<FieldPath>,
    /// The user's overrides of [`default_error_kind`]. `None` means success.
    statuses: BTreeMap<u16, Option<ErrorKind>>,
    is_ordered: bool,
    timeout: Duration,
    concurrency: usize,
    /// Limits the requests in flight to `concurrency`.
    request_permits: Semaphore,
    client: OnceLock<RestClient>,
    /// No request is sent before this time, which `Retry-After` sets.
    not_before: Mutex<Option<Instant>>,
}

/// The part of the sink that exists once it is opened.
struct RestClient {
    http: reqwest::Client,
    /// `TOPOLOGY/COMPONENT`, which keeps this sink's idempotency keys distinct from those of other
    /// sinks.
    sink_name: String,
    /// Follows single requests, because a call of the sink also waits out `Retry-After`.
    watch: ServerWatch,
}

/// A record's JSON, the offset of its message, and its idempotency key.
struct RestRecord {
    json: String,
    offset: i64,
    /// The number of the record among its message's elements, or 0 if it is no element.
    element: u64,
    key: u128,
}

impl RestWriter {
    fn from_section(section: &Section) -> Result<Self> {
        section.allow_declared(keys::REST_SECTION.tables)?;
        let url = section
            .parse("url", http_client::url)?
            .ok_or_else(|| section.missing("url", "\"https://example.com/events\""))?;
        let batch = section.number("batch", 1..=10_000)?;
        let body = section.choice("format", &[("json", false), ("jsonl", true)])?;
        let methods = [("post", &Method::POST), ("put", &Method::PUT), ("patch", &Method::PATCH)];
        let header = |(name, value): (String, String)| {
            let both = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
            both.ok_or_else(|| {
                section.error(
                    "headers",
                    format!("has a `{name}` that is not a valid header; write plain ASCII"),
                )
            })
        };
        let concurrency = section.number("concurrency", 1..=1000)?.unwrap_or(8) as usize;
        Ok(Self {
            method: section.choice("method", &methods)?.unwrap_or(&Method::POST).clone(),
            headers: section.table("headers")?.into_iter().map(header).collect::<Result<_>>()?,
            access: HttpAccess::from_section(section, "url", std::slice::from_ref(&url))?,
            topics: section.parse("topics", units::pattern)?,
            body: match (body, batch) {
                (Some(true), _) => BodyFormat::Lines,
                (_, Some(_)) => BodyFormat::Array,
                (_, None) => BodyFormat::Record,
            },
            batch: batch.unwrap_or(1) as usize,
            key: section.field_path("key")?,
            statuses: read_statuses(section)?,
            is_ordered: section.choice("order", &[("key", true), ("any", false)])?.unwrap_or(true),
            timeout: section.duration("timeout")?.unwrap_or(Duration::from_secs(30)),
            request_permits: Semaphore::new(concurrency),
            client: OnceLock::new(),
            not_before: Mutex::default(),
            concurrency,
            url,
        })
    }

    fn client(&self) -> Result<&RestClient> {
        self.client.get().ok_or_else(|| Error::fatal("the component was used before it was opened"))
    }

    async fn request(&self, rows: &[RestRecord]) -> Result<()> {
        let texts = Vec::from_iter(rows.iter().map(|row| &*row.json));
        let (kind, body) = match self.body {
            BodyFormat::Record => ("application/json", texts.concat()),
            BodyFormat::Array => ("application/json", format!("[{}]", texts.join(","))),
            BodyFormat::Lines => ("application/x-ndjson", texts.join("\n") + "\n"),
        };
        let key = xxh3_128(&Vec::from_iter(rows.iter().flat_map(|row| row.key.to_le_bytes())));
        let _permit = self.request_permits.acquire().await?;
        while let Some(time) = self.pause() {
            tokio::time::sleep_until(time).await;
        }
        let RestClient { http, watch, .. } = self.client()?;
        let request =
            http.request(self.method.clone(), self.url.clone()).header(CONTENT_TYPE, kind);
        let request = request
            .header("idempotency-key", uuid::Uuid::from_u128(key).to_string())
            .headers(self.headers.clone());
        let mut pending = watch.begin();
        match self.access.sign(request).body(body).send().await {
            Ok(response) => {
                pending.ends_as(self.end_with_status(response.status()));
                self.check_response(response).await
            }
            Err(error) => {
                pending.ends_as(http_client::end_with_error(&error));
                Err(self.access.explain(error))
            }
        }
    }

    /// Returns the kind of error for a status, or `None` for success.
    fn error_kind(&self, status: StatusCode) -> Option<ErrorKind> {
        self.statuses.get(&status.as_u16()).copied().unwrap_or(default_error_kind(status))
    }

    /// A status counts as an error of the server if the request has to be sent again.
    fn end_with_status(&self, status: StatusCode) -> RequestEnd {
        match self.error_kind(status) {
            Some(ErrorKind::Unavailable) => RequestEnd::ServerError(status.to_string()),
            Some(ErrorKind::Retry) => http_client::end_with_status(status),
            Some(ErrorKind::Reject | ErrorKind::Fatal) | None => RequestEnd::Answered,
        }
    }

    fn pause(&self) -> Option<Instant> {
        self.not_before.lock().filter(|&time| time > Instant::now())
    }

    /// Reads a response, and converts its status into a result.
    async fn check_response(&self, mut response: Response) -> Result<()> {
        let status = response.status();
        if let Some(pause) = retry_after(response.headers()).filter(|_| !status.is_success()) {
            let mut not_before = self.not_before.lock();
            *not_before = (*not_before).max(Some(Instant::now() + pause.min(LONGEST_PAUSE)));
        }
        let start = response.chunk().await.ok().flatten().unwrap_or_default();
        // A connection is reused only if the body was read to its end.
        while let Ok(Some(_)) = response.chunk().await {}
        let answer = format!(
            "{} {:?}",
            record_quotes::server_answers(status),
            String::from_utf8_lossy(&start[..start.len().min(QUOTED_BYTES)]).trim()
        );
        Err(match self.error_kind(status) {
            None => return Ok(()),
            Some(ErrorKind::Reject) => Error::reject(answer),
            Some(ErrorKind::Retry) => Error::retry(answer),
            Some(ErrorKind::Unavailable) => Error::unavailable(answer),
            Some(ErrorKind::Fatal) if matches!(status.as_u16(), 401 | 403) => {
                self.access.refusal(status)
            }
            Some(ErrorKind::Fatal) => Error::fatal(format!(
                "{answer}; check `url`, `method` and `format`, or set `statuses`"
            )),
        })
    }
}

/// Returns the default kind of error for a status, or `None` for success.
fn default_error_kind(status: StatusCode) -> Option<ErrorKind> {
    Some(match status.as_u16() {
        200..=299 => return None,
        400 | 413 | 422 => ErrorKind::Reject,
        409 | 500 => ErrorKind::Retry,
        // A proxy also answers 404 while it has no backend.
        404 | 408 | 425 | 429 | 502.. => ErrorKind::Unavailable,
        _ => ErrorKind::Fatal,
    })
}

fn read_statuses(section: &Section) -> Result<BTreeMap<u16, Option<ErrorKind>>> {
    let read = |(status, kind): (String, String)| {
        let kind = match &*kind.to_ascii_lowercase() {
            "ok" => None,
            "reject" => Some(ErrorKind::Reject),
            "retry" => Some(ErrorKind::Retry),
            "unavailable" => Some(ErrorKind::Unavailable),
            "fatal" => Some(ErrorKind::Fatal),
            _ => return None,
        };
        Some((status.parse().ok().filter(|status| (200..600).contains(status))?, kind))
    };
    let all = section.table("statuses")?.into_iter().map(read).collect::<Option<_>>();
    all.ok_or_else(|| {
        section.error(
            "statuses",
            "must give statuses ok, reject, retry, unavailable or fatal, as in { 409 = \"ok\" }",
        )
    })
}

/// Parses `Retry-After`, which is a number of seconds or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until = || {
        jiff::fmt::rfc2822::parse(text)
            .ok()?
            .timestamp()
            .duration_since(jiff::Timestamp::now())
            .try_into()
            .ok()
    };
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

impl BatchWriter for RestWriter {
    type Row = RestRecord;

    fn options(&self) -> SinkOptions {
        let guarantee = match self.batch {
            1 => "at least once; once if the service honours Idempotency-Key",
            _ => "at least once",
        };
        // The path may hold a secret.
        let path = xxh3_128(self.url.path().as_bytes()) as u32;
        let origin = self.url.origin().ascii_serialization();
        let options = SinkOptions::default()
            .concurrency((4 * self.concurrency * self.batch).min(40_000) as u32)
            .destination_at(&format!("the path with the hash {path:08x}"), [&*origin])
            .own_server_watch()
            .guarantee(guarantee);
        match self.is_ordered {
            true => options.ordered(DeliveryOrder::ByMessageKey, OnOldRecord::ReplacesNewer),
            false => options.any_order(),
        }
    }

    fn topics(&self) -> Option<&Regex> {
        self.topics.as_ref()
    }

    /// Only builds the client. No test request is sent, since any request could have an effect.
    async fn connect(&self, context: &Context) -> Result<()> {
        // A redirect would turn the request into a GET, whose success means nothing.
        let http = self
            .access
            .client(self.timeout)?
            .redirect(reqwest::redirect::Policy::none())
            .build()
            .map_err(Error::fatal)?;
        self.client.get_or_init(|| RestClient {
            http,
            sink_name: format!("{}/{}", context.topology(), context.component()),
            watch: ServerWatch::new(
                ClientId::Component(context.component().into()),
                http_client::host_and_port(&self.url),
            ),
        });
        Ok(())
    }

    fn show<T: Serialize + Record>(&self, tuple: Tuple<'_, T>) -> Result<String> {
        Ok(View::of(tuple.record(), &mut Vec::new())?.text.to_owned())
    }

    fn row<T: Serialize + Record>(
        &self,
        tuple: Tuple<'_, T>,
        earlier: &[RestRecord],
    ) -> Result<(RestRecord, usize)> {
        let mut scratch = Vec::new();
        let message = tuple.message();
        let sink = &self.client()?.sink_name;
        let record = View::of(tuple.record(), &mut scratch)?;
        let json = one_line(record.text);
        let offset = message.offset();
        let element = tuple.element().map_or(0, |number| u64::from(number.get()));
        let key = match &self.key {
            Some(path) => {
                let mut key_scratch = Vec::new();
                let key = path
                    .find_decoded(tuple, record, &mut key_scratch)?
                    .filter(|key| !key.is_null())
                    .and_then(|key| key.text());
                let key = key.ok_or_else(|| {
                    Error::reject(format!("the key `{path}` is missing, or is not text"))
                })?;
                xxh3_128(format!("{sink}\0{key}").as_bytes())
            }
            None => {
                // Equal records from one message need different keys, so they are counted. Elements
                // go by their number, which is the same when one is retried or replayed alone.
                let equal_before = earlier
                    .iter()
                    .rev()
                    .take_while(|row| row.offset == offset && row.element == element)
                    .filter(|row| row.json == json)
                    .count();
                // A queue's offsets are reused after a restart, so the timestamp is part of the
                // key.
                let message_id = format!(
                    "{sink}\0{}\0{}\0{offset}\0{}\0{json}",
                    tuple.topic(),
                    tuple.partition(),
                    message.timestamp().unwrap_or(-1)
                );
                xxh3_128_with_seed(message_id.as_bytes(), element << 32 | equal_before as u64)
            }
        };
        let size = json.len();
        Ok((RestRecord { json, offset, element, key }, size))
    }

    fn max_rows(&self) -> usize {
        self.batch
    }

    /// Batches may be sent concurrently. The engine keeps the order of each key, by this sink's options.
    fn keeps_order(&self) -> bool {
        false
    }

    async fn send(&self, rows: &[RestRecord]) -> Result<()> {
        // The error names only the origin, since the URL's path and query may hold a secret.
        self.request(rows)
            .await
            .map_err(|error| error.context(self.url.origin().ascii_serialization()))
    }
}
