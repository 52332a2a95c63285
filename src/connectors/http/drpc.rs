//! Distributed RPC, as in Storm. Each function is a spout that emits the arguments of HTTP
//! requests, the user's bolts, and a sink that sends the replies. The spout has one partition for
//! each request in flight, so that a slow request does not delay the others.
//!
//! Users define functions with `Drpc` in a Rust topology. A request holds its partition's slot until
//! it is answered or rejected, even if the caller has timed out. With all slots taken, a request gets
//! status 429. Requests are kept only in memory, so after a crash the caller must ask again.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::post;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{Notify, oneshot};

use super::endpoint::{HttpEndpoint, answer, failure};
use super::keys;
use crate::api::{Context, Sink, SinkOptions, Spout, SpoutOptions};
use crate::base::{Error, ErrorKind, Result, counted_as};
use crate::config::Section;
use crate::connectors::local_output::SentRecords;
use crate::formats::text::ParseText;
use crate::records::View;
use crate::topology::{Builder, Stream};
use crate::tuple::{NewMessage, Record, Tuple};

pub(crate) const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 3772);

/// Functions that are called by `POST /drpc/FUNCTION` or `topology call`. The argument fans out
/// over bolts, and the caller gets one result when the whole tuple tree is done. Any worker can
/// answer, and a request runs entirely in the worker that received it.
///
/// In local mode and in tests, the arguments come from the input, as if the function were a topic.
///
/// ```
/// use rainband::{Config, Drpc, Result, Topology};
///
/// fn letters(config: &Config) -> Result<Topology> {
///     let t = Topology::builder("letters");
///     let drpc = Drpc::new(config.section("drpc")?)?;
///     drpc.function(
///         &t,
///         "count",
///         |text| {
///             let words = text.flat_map("split", |text| Vec::from_iter(text.split(' ').map(String::from)));
///             words.shuffle(4).map("measure", String::len)
///         },
///         |_text, lengths| Ok(lengths.into_iter().sum::<usize>()),
///     );
///     t.build()
/// }
/// ```
pub struct Drpc(Arc<DrpcServer>);

/// The HTTP server that all functions of one [`Drpc`] share.
struct DrpcServer {
    endpoint: HttpEndpoint,
    timeout: Duration,
    max_requests: u16,
    max_body_size: usize,
    functions: Mutex<BTreeMap<String, Arc<RequestSlots>>>,
}

/// The request slots of one function, indexed by partition.
struct RequestSlots(Vec<RequestSlot>);

/// Holds at most one request in flight.
#[derive(Default)]
struct RequestSlot {
    /// The request. It stays until its tuple tree is done, even if the caller has given up.
    call: Mutex<Option<PendingCall>>,
    arrival: Notify,
}

/// A request that waits for its result.
struct PendingCall {
    argument: Bytes,
    /// The request's offset, once the spout has emitted it.
    offset: Option<i64>,
    reply: oneshot::Sender<Result<String>>,
}

impl Drpc {
    /// Creates the server from a `[drpc]` section.
    pub fn new(settings: Section) -> Result<Self> {
        settings.allow_declared(keys::DRPC_SECTION.tables)?;
        Ok(Self(Arc::new(DrpcServer {
            endpoint: HttpEndpoint::from_section(&settings, DEFAULT_ADDRESS)?,
            timeout: settings.duration("timeout")?.unwrap_or(Duration::from_secs(30)),
            max_requests: settings.number("max_requests", 1..=4096)?.unwrap_or(32) as u16,
            max_body_size: settings.size("max_body_size")?.unwrap_or(1 << 20) as usize,
            functions: Mutex::default(),
        })))
    }

    /// Adds a function. `wire` connects bolts to the stream of arguments. `gather` computes the
    /// result from an argument and all records derived from it. The results form the stream
    /// `NAME-result`.
    ///
    /// A `reject` error in any of these steps goes to the caller at once. Other errors go to the
    /// caller when their retries are used up.
    pub fn function<'a, Part: Record, Out: Serialize + Record>(
        &self,
        topology: &'a Builder,
        name: &str,
        wire: impl FnOnce(Stream<'a, String>) -> Stream<'a, Part>,
        gather: impl Fn(&str, Vec<&Part>) -> Result<Out> + Send + Sync + 'static,
    ) {
        let slots = Arc::new(RequestSlots(
            (0..self.0.max_requests).map(|_| RequestSlot::default()).collect(),
        ));
        self.0.functions.lock().insert(name.to_owned(), slots.clone());
        let requests = RequestSpout { server: self.0.clone(), slots: slots.clone(), context: None };
        let arguments =
            topology.spout(name, requests).bolt(&format!("{name}-argument"), ParseText::new);
        let results = wire(arguments).gather(&format!("{name}-result"), move |request, parts| {
            gather(request.text()?, parts)
        });
        let replies = ReplySink { function: name.to_owned(), slots, local_output: None };
        results.sink(&format!("{name}-reply"), replies);
    }
}

impl RequestSlots {
    /// Answers the request at this partition and offset, if it still waits, and frees its slot.
    fn reply(&self, partition: i32, offset: i64, result: Result<String>) {
        let call = self
            .0
            .get(partition as usize)
            .and_then(|slot| slot.call.lock().take_if(|call| call.offset == Some(offset)));
        if let Some(call) = call {
            drop(call.reply.send(result));
        }
    }

    /// Puts a request into a free slot, and returns the receiver of its result. Returns `None` if
    /// all slots are taken.
    fn submit(&self, argument: Bytes) -> Option<oneshot::Receiver<Result<String>>> {
        let (slot, mut call) =
            self.0.iter().map(|slot| (slot, slot.call.lock())).find(|(_, call)| call.is_none())?;
        let (reply, replied) = oneshot::channel();
        *call = Some(PendingCall { argument, offset: None, reply });
        slot.arrival.notify_one();
        Some(replied)
    }
}

/// Handles `POST /drpc/FUNCTION`.
async fn serve(
    State(server): State<Arc<DrpcServer>>,
    Path(name): Path<String>,
    argument: Bytes,
) -> Response {
    let slots = server.functions.lock().get(&name).cloned();
    let Some(slots) = slots else {
        let known = Vec::from_iter(server.functions.lock().keys().cloned()).join(", ");
        return failure(
            StatusCode::NOT_FOUND,
            format!("there is no such function; there are: {known}"),
        );
    };
    let Some(replied) = slots.submit(argument) else {
        return failure(
            StatusCode::TOO_MANY_REQUESTS,
            format!(
                "{} in flight, which is `max_requests`; try again",
                counted_as(server.max_requests, "request is", "requests are")
            ),
        );
    };
    match tokio::time::timeout(server.timeout, replied).await {
        Ok(Ok(Ok(result))) => answer(StatusCode::OK, result),
        Ok(Ok(Err(error))) if error.kind() == ErrorKind::Reject => {
            failure(StatusCode::UNPROCESSABLE_ENTITY, error)
        }
        Ok(Ok(Err(error))) => failure(StatusCode::INTERNAL_SERVER_ERROR, error),
        Ok(Err(_)) => failure(StatusCode::SERVICE_UNAVAILABLE, "the worker is stopping; try again"),
        Err(_) => failure(
            StatusCode::GATEWAY_TIMEOUT,
            format!("there is no result after {:?}, which is its `timeout`", server.timeout),
        ),
    }
}

/// The spout that emits the arguments of one function.
struct RequestSpout {
    server: Arc<DrpcServer>,
    slots: Arc<RequestSlots>,
    context: Option<Context>,
}

impl Spout for RequestSpout {
    fn options(&self) -> SpoutOptions {
        SpoutOptions::default().every_worker().takes_rejects().stand_in(true)
    }

    fn partitions(&self) -> u16 {
        self.server.max_requests
    }

    /// Does not listen yet: commands such as `audit` also open the spout, and must not accept
    /// requests. The first read starts the server.
    async fn open(&mut self, context: &Context) -> Result<()> {
        self.context = Some(context.clone());
        Ok(())
    }

    async fn read(&self, partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>> {
        let Self { server, slots, context } = self;
        if let Some(context) = context {
            let routes = || {
                Router::new()
                    .route("/drpc/{function}", post(serve))
                    .layer(DefaultBodyLimit::max(server.max_body_size))
                    .with_state(server.clone())
            };
            server.endpoint.open(context, routes).await?;
        }
        let slot = &slots.0[partition as usize];
        loop {
            if let Some(call) = &mut *slot.call.lock()
                && let call_offset = *call.offset.get_or_insert(offset)
                && call_offset >= offset
            {
                return Ok(vec![(call_offset, NewMessage::new(call.argument.clone()))]);
            }
            slot.arrival.notified().await;
        }
    }

    fn reject(&self, partition: i32, offset: i64, error: &Error) {
        self.slots.reply(partition, offset, Err(error.clone()));
    }

    async fn close(&self) -> Result<()> {
        self.slots.0.iter().for_each(|slot| *slot.call.lock() = None);
        self.server.endpoint.close().await;
        Ok(())
    }
}

/// The sink that returns the results of one function to their callers.
struct ReplySink {
    function: String,
    slots: Arc<RequestSlots>,
    local_output: Option<SentRecords>,
}

impl<T: Serialize + Record> Sink<T> for ReplySink {
    fn options(&self) -> SinkOptions {
        SinkOptions::default()
            .any_order()
            .guarantee("at most once: after a crash, the caller asks again")
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        self.local_output = SentRecords::open(context)?;
        Ok(())
    }

    async fn write(&self, result: Tuple<'_, T>) -> Result<()> {
        if result.topic() != self.function {
            return Err(Error::fatal(format!(
                "the function received a record of `{}`; a function may use only the stream of its arguments",
                result.topic()
            )));
        }
        let json = View::of(result.record(), &mut Vec::new())?.text.to_owned();
        let request = result.message();
        match &self.local_output {
            Some(local_output) => local_output.add(&format!(
                "{{\"argument\":{},\"result\":{json}}}",
                serde_json::to_string(request.text()?)?
            ))?,
            None => self.slots.reply(result.partition(), request.offset(), Ok(json)),
        }
        Ok(())
    }
}
