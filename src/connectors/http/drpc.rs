//! Distributed RPC. A function is a spout with one partition for each request in flight, so that a
//! slow request holds up no other.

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
use crate::base::{Error, ErrorKind, Result};
use crate::config::Section;
use crate::connectors::outbox::Outbox;
use crate::formats::text::ParseText;
use crate::records::View;
use crate::topology::{Builder, Stream};
use crate::tuple::{NewMessage, Record, Tuple};

pub(crate) const DEFAULT_ADDRESS: SocketAddr =
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 3772);

/// Functions that are called by `POST /drpc/FUNCTION` or `topology call`. The argument fans out over
/// bolts, and the caller gets one result once its whole tree is done. Any worker answers, and a
/// request runs wholly in the one that took it.
///
/// In local mode and in tests, the arguments are the input, as if the function were a topic.
///
/// ```
/// use rainband::{Config, Drpc, Result, Topology};
///
/// fn letters(config: &Config) -> Result<Topology> {
///     let (t, drpc) = (Topology::builder("letters"), Drpc::new(config.section("drpc")?)?);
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
pub struct Drpc(Arc<Server>);

struct Server {
    door: HttpEndpoint,
    timeout: Duration,
    max_requests: u16,
    max_body_size: usize,
    functions: Mutex<BTreeMap<String, Arc<Slots>>>,
}

struct Slots(Vec<Slot>);

#[derive(Default)]
struct Slot {
    /// It stays until its tree is done, even if the caller has given up.
    call: Mutex<Option<Call>>,
    arrival: Notify,
}

struct Call {
    argument: Bytes,
    /// Set once it is read.
    offset: Option<i64>,
    reply: oneshot::Sender<Result<String>>,
}

impl Drpc {
    /// From a `[drpc]` section.
    pub fn new(settings: Section) -> Result<Self> {
        settings.allow_declared(keys::DRPC_SECTION.tables)?;
        Ok(Self(Arc::new(Server {
            door: HttpEndpoint::read(&settings, DEFAULT_ADDRESS)?,
            timeout: settings.duration("timeout")?.unwrap_or(Duration::from_secs(30)),
            max_requests: settings.number("max_requests", 1..=4096)?.unwrap_or(32) as u16,
            max_body_size: settings.size("max_body_size")?.unwrap_or(1 << 20) as usize,
            functions: Mutex::default(),
        })))
    }

    /// Adds a function. `wire` takes the stream of arguments through bolts, and `gather` makes the result
    /// of an argument and all that came of it. The results are the stream `NAME-result`.
    ///
    /// A `reject` error in any of them goes to the caller at once, and others after their retries.
    pub fn function<'a, Part: Record, Out: Serialize + Record>(
        &self,
        topology: &'a Builder,
        name: &str,
        wire: impl FnOnce(Stream<'a, String>) -> Stream<'a, Part>,
        gather: impl Fn(&str, Vec<&Part>) -> Result<Out> + Send + Sync + 'static,
    ) {
        let slots = Arc::new(Slots((0..self.0.max_requests).map(|_| Slot::default()).collect()));
        self.0.functions.lock().insert(name.to_owned(), slots.clone());
        let requests = Requests { server: self.0.clone(), slots: slots.clone(), context: None };
        wire(topology.spout(name, requests).bolt(&format!("{name}-argument"), ParseText::new))
            .gather(&format!("{name}-result"), move |request, parts| gather(request.text()?, parts))
            .sink(
                &format!("{name}-reply"),
                Replies { function: name.to_owned(), slots, outbox: None },
            );
    }
}

impl Slots {
    fn reply(&self, partition: i32, offset: i64, result: Result<String>) {
        let call = self
            .0
            .get(partition as usize)
            .and_then(|slot| slot.call.lock().take_if(|call| call.offset == Some(offset)));
        call.map(|call| call.reply.send(result));
    }

    /// `None` if all are taken.
    fn submit(&self, argument: Bytes) -> Option<oneshot::Receiver<Result<String>>> {
        let (slot, mut call) =
            self.0.iter().map(|slot| (slot, slot.call.lock())).find(|(_, call)| call.is_none())?;
        let (reply, replied) = oneshot::channel();
        *call = Some(Call { argument, offset: None, reply });
        slot.arrival.notify_one();
        Some(replied)
    }
}

async fn serve(
    State(server): State<Arc<Server>>,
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
                "{} requests are in flight, which is `max_requests`; try again",
                server.max_requests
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

struct Requests {
    server: Arc<Server>,
    slots: Arc<Slots>,
    context: Option<Context>,
}

impl Spout for Requests {
    fn options(&self) -> SpoutOptions {
        SpoutOptions::default().every_worker().takes_rejects().stand_in(true)
    }

    fn partitions(&self) -> u16 {
        self.server.max_requests
    }

    /// Commands such as `audit` open it too, and must take no requests.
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
            server.door.open(context, routes).await?;
        }
        let slot = &slots.0[partition as usize];
        loop {
            if let Some(call) = &mut *slot.call.lock()
                && let own = *call.offset.get_or_insert(offset)
                && own >= offset
            {
                return Ok(vec![(own, NewMessage::new(call.argument.clone()))]);
            }
            slot.arrival.notified().await;
        }
    }

    fn reject(&self, partition: i32, offset: i64, error: &Error) {
        self.slots.reply(partition, offset, Err(error.clone()));
    }

    async fn close(&self) -> Result<()> {
        self.slots.0.iter().for_each(|slot| *slot.call.lock() = None);
        self.server.door.close().await;
        Ok(())
    }
}

struct Replies {
    function: String,
    slots: Arc<Slots>,
    outbox: Option<Outbox>,
}

impl<T: Serialize + Record> Sink<T> for Replies {
    fn options(&self) -> SinkOptions {
        SinkOptions::default()
            .any_order()
            .guarantee("at most once: after a crash, the caller asks again")
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        self.outbox = Outbox::open(context)?;
        Ok(())
    }

    async fn write(&self, result: Tuple<'_, T>) -> Result<()> {
        if result.topic() != self.function {
            return Err(Error::fatal(format!(
                "it got a record of `{}`; let a function use no other stream than its arguments",
                result.topic()
            )));
        }
        let json = View::of(result.record(), &mut Vec::new())?.text.to_owned();
        let request = result.message();
        match &self.outbox {
            Some(outbox) => outbox.add(&format!(
                "{{\"argument\":{},\"result\":{json}}}",
                serde_json::to_string(request.text()?)?
            ))?,
            None => self.slots.reply(result.partition(), request.offset(), Ok(json)),
        }
        Ok(())
    }
}
