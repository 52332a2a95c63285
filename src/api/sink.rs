//! [`Sink`], the trait for writing tuples to an external system at least once, and its options.
//!
//! Users and most built-in connectors implement it. The engine calls it through `spi::AnySink`. The
//! file sink does not implement it: that sink is exactly once, through `spi::two_phase`.
//!
//! The engine enforces the options, and catches a sink's panics. A tuple may be written again after
//! a failure or a crash, so a sink should ack only what is durable.

use std::pin::pin;
use std::sync::Arc;

use futures::StreamExt;
use futures::future::join;
use futures::stream::FuturesUnordered;

use super::{Context, TopicTables, Unacked};
use crate::base::server_watch::{ClientId, ServerWatch};
use crate::base::{Error, Result, call_tracker};
use crate::tuple::{Message, Record, Tuple};

/// The end of a stream. A sink writes tuples to an external system, many at a time and at least
/// once.
///
/// By default, messages with the same key in the same partition reach the sink one after another:
/// each waits until the earlier ones are done. So the last value of a key is written last.
/// [`SinkOptions::any_order`] turns that off.
///
/// ```
/// use rainband::{Result, Sink, Tuple};
///
/// struct Print;
///
/// impl Sink<String> for Print {
///     async fn write(&self, word: Tuple<'_, String>) -> Result<()> {
///         println!("{} at offset {}", *word, word.message().offset());
///         Ok(())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` is not a sink for a stream of `{T}`")]
pub trait Sink<T: Record>: Send + Sync + 'static {
    /// Stores one tuple. Returning `Ok` acks it.
    fn write(&self, tuple: Tuple<'_, T>) -> impl Future<Output = Result<()>> + Send;

    /// Stores several tuples of one partition. Ack or fail each of them, during the call or later.
    /// The default calls [`write`](Self::write) for all of them concurrently.
    fn write_batch(&self, tuples: Vec<Unacked<T>>) -> impl Future<Output = ()> + Send {
        write_each(self, tuples)
    }

    /// Handles a tombstone, which is a message with no value. It is called only if
    /// [`SinkOptions::tombstones`] is set. Tombstones come straight from the spout, because bolts
    /// have no record to work on.
    fn delete(&self, _tombstone: Tuple<'_, Message>) -> impl Future<Output = Result<()>> + Send {
        async { Err(Error::fatal("this sink asks for tombstones but does not implement `delete`")) }
    }

    /// Returns how the engine should call this sink.
    fn options(&self) -> SinkOptions {
        SinkOptions::default()
    }

    /// Returns whether this sink should receive the records of a topic. By default it receives all.
    fn takes_topic(&self, _topic: &str) -> bool {
        true
    }

    /// Checks settings and servers for the `validate` command. It must change nothing.
    fn check(&self, _context: &Context) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Connects, before the first write. If it returns an `unavailable` error, it is called again.
    fn open(&mut self, _context: &Context) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Is called when the worker shuts down gracefully.
    fn close(&self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// Calls [`Sink::write`] for all tuples concurrently, and acks or fails each.
pub(crate) async fn write_each<T: Record>(sink: &(impl Sink<T> + ?Sized), tuples: Vec<Unacked<T>>) {
    let mut tuples = tuples.into_iter();
    // Writes that finish without waiting run one by one, which needs no allocation.
    while let Some(unacked) = tuples.next() {
        let mut write = pin!(write_one(sink, unacked));
        if futures::poll!(&mut write).is_pending() {
            let others = FuturesUnordered::from_iter(tuples.map(|other| write_one(sink, other)));
            join(write, others.collect::<()>()).await;
            return;
        }
    }
}

async fn write_one<T: Record>(sink: &(impl Sink<T> + ?Sized), unacked: Unacked<T>) {
    let tuple = unacked.tuple();
    let result =
        call_tracker::track_polls(tuple.root_offset(), pin!(async { sink.write(tuple).await }))
            .await;
    unacked.ack_or_fail(result);
}

/// How the engine calls a [`Sink`]. Return it from [`Sink::options`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SinkOptions {
    pub(crate) concurrency: u32,
    pub(crate) own_deadlines: bool,
    pub(crate) tombstones: bool,
    /// Whether the sink applies change streams to a table. It then gets their tombstones as deletes.
    pub(crate) applies_changes: bool,
    pub(crate) needs_one_worker: bool,
    pub(crate) guarantee: String,
    pub(crate) order: DeliveryOrder,
    pub(crate) on_old_record: OnOldRecord,
    pub(crate) destinations: Vec<String>,
    pub(crate) server: Option<String>,
    /// Set if the sink must learn of all its topics, even those that other workers read.
    pub(crate) tables: Option<Arc<TopicTables>>,
    own_server_watch: bool,
}

/// How the engine keeps the updates of one key in order on their way to a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeliveryOrder {
    /// Tuples may arrive in any order.
    Any,
    /// A tuple waits until all earlier messages with its message's key are done.
    ByMessageKey,
    /// The sink receives all tuples of a partition in offset order, one call at a time. This is for
    /// a sink with keys of its own, which writes the tuples of a call in order.
    Serial,
    /// Like `Serial`, but several calls may be in progress. Each call must queue its tuples when it
    /// is first polled.
    Pipelined,
}

/// What happens when the `replay` command brings a sink an old record, long after newer records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnOldRecord {
    /// No harm is done: the sink passes the record on, or compares versions itself.
    Handles,
    /// The sink's store keeps the value with the highest write timestamp.
    KeepsHighestTimestamp,
    /// The old record overwrites the newer value.
    ReplacesNewer,
}

impl Default for SinkOptions {
    fn default() -> Self {
        let guarantee = "at least once".to_owned();
        Self {
            concurrency: 512,
            own_deadlines: false,
            tombstones: false,
            applies_changes: false,
            needs_one_worker: false,
            guarantee,
            order: DeliveryOrder::ByMessageKey,
            on_old_record: OnOldRecord::Handles,
            destinations: Vec::new(),
            server: None,
            tables: None,
            own_server_watch: false,
        }
    }
}

impl SinkOptions {
    /// Sets the most tuples that the sink holds at a time. The default is 512.
    pub fn concurrency(self, tuples: u32) -> Self {
        Self { concurrency: tuples.max(1), ..self }
    }

    /// Declares that the sink puts a deadline on each remote call, and reports a missed deadline as
    /// `unavailable`. The message timeout is then off for this sink, so a slow server does not
    /// cause records to be rejected.
    pub fn own_deadlines(self) -> Self {
        Self { own_deadlines: true, ..self }
    }

    /// Sets whether the sink receives tombstones, through [`Sink::delete`].
    pub fn tombstones(self, wanted: bool) -> Self {
        Self { tombstones: wanted, ..self }
    }

    pub(crate) fn applies_changes(self, applies_changes: bool) -> Self {
        Self { applies_changes, ..self }
    }

    /// Declares that one instance of the sink must receive all tuples. `submit` then refuses to run
    /// several workers.
    pub fn one_worker(self) -> Self {
        Self { needs_one_worker: true, ..self }
    }

    /// Lets messages with the same key be written concurrently, and overtake one another.
    ///
    /// This is faster when a few keys have many messages. It is safe if the sink only appends, or
    /// if it compares [write timestamps](Message::write_timestamp).
    pub fn any_order(self) -> Self {
        Self { order: DeliveryOrder::Any, ..self }
    }

    /// Names a place that the sink writes to, such as a table. Leave out secrets. Call it once for
    /// each place. The default destination is the sink's name.
    ///
    /// Destinations identify a job. A topology that has none of the destinations stored under its
    /// name is taken for a different job, and is refused.
    pub fn destination(mut self, name: impl Into<String>) -> Self {
        self.destinations.push(name.into());
        self
    }

    /// Names the server that the sink calls, such as `db.example.com:5432`. Leave out secrets.
    ///
    /// While the sink's writes hang, the status says "No answer from" and this name. The default is
    /// the sink's first [destination](Self::destination).
    pub fn server(self, address: impl Into<String>) -> Self {
        Self { server: Some(address.into()), ..self }
    }

    /// Declares that the sink's client has a [`ServerWatch`] for its requests, so that the engine need
    /// not judge the server by the sink's calls.
    pub(crate) fn own_server_watch(self) -> Self {
        Self { own_server_watch: true, ..self }
    }

    /// Returns a watch for the sink's calls, unless the sink has its own.
    pub(crate) fn watch_for_calls(&self, client: ClientId) -> Option<ServerWatch> {
        let address = self.server.as_ref().or(self.destinations.first());
        let address = address.map_or("its server", String::as_str);
        (!self.own_server_watch).then(|| ServerWatch::new(client, address))
    }

    /// Adds one destination for each of a cluster's hosts, so that the job is still recognized when
    /// the list of hosts changes.
    pub(crate) fn destination_at<'a>(
        self,
        what: &str,
        hosts: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let name_at = |host: &str| {
            format!("{what} at {}", host.to_lowercase().replace("localhost", "127.0.0.1"))
        };
        hosts.into_iter().map(name_at).fold(self, Self::destination)
    }

    pub(crate) fn tables(self, tables: Option<Arc<TopicTables>>) -> Self {
        Self { tables, ..self }
    }

    pub(crate) fn ordered(self, order: DeliveryOrder, on_old_record: OnOldRecord) -> Self {
        Self { order, on_old_record, ..self }
    }

    /// Sets the text that `validate` prints as this sink's guarantee. The default is "at least
    /// once".
    pub fn guarantee(self, guarantee: impl Into<String>) -> Self {
        Self { guarantee: guarantee.into(), ..self }
    }
}
