use std::pin::pin;

use futures::StreamExt;
use futures::future::join;
use futures::stream::FuturesUnordered;

use super::{Context, Unacked};
use crate::base::{Error, Result, call_tracker};
use crate::tuple::{Message, Record, Tuple};

/// The end of a stream: writes tuples somewhere, many at a time and at least once.
///
/// Of the messages that have one key in one partition, a sink gets each only when the earlier ones
/// are done, so the last value is written last. [`SinkOptions::any_order`] turns that off.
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
    /// Stores one tuple. `Ok` acks it.
    fn write(&self, tuple: Tuple<'_, T>) -> impl Future<Output = Result<()>> + Send;

    /// Stores tuples of one partition, and acks or fails each, now or later. By default they go
    /// to [`write`](Self::write), side by side.
    fn write_batch(&self, tuples: Vec<Unacked<T>>) -> impl Future<Output = ()> + Send {
        write_each(self, tuples)
    }

    /// Handles a message with no value, if [`SinkOptions::tombstones`] asks for them. It comes
    /// straight from the spout, since bolts have no record to work on.
    fn delete(&self, _tombstone: Tuple<'_, Message>) -> impl Future<Output = Result<()>> + Send {
        async { Err(Error::fatal("this sink asks for tombstones but does not implement `delete`")) }
    }

    /// How the engine should drive this sink.
    fn options(&self) -> SinkOptions {
        SinkOptions::default()
    }

    /// Whether records of this topic are for this sink.
    fn takes_topic(&self, _topic: &str) -> bool {
        true
    }

    /// Checks settings and servers for `validate`, and changes nothing.
    fn check(&self, _context: &Context) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Connects, before the first write. It is called again after an `unavailable` error.
    fn open(&mut self, _context: &Context) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Is called when the worker stops in good order.
    fn close(&self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

pub(crate) async fn write_each<T: Record>(sink: &(impl Sink<T> + ?Sized), tuples: Vec<Unacked<T>>) {
    let mut tuples = tuples.into_iter();
    // As long as writes end without waiting, they need no allocation each.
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

/// How the engine drives a [`Sink`].
#[derive(Clone, Debug)]
#[must_use]
pub struct SinkOptions {
    pub(crate) concurrency: u32,
    pub(crate) own_deadlines: bool,
    pub(crate) tombstones: bool,
    pub(crate) needs_one_worker: bool,
    pub(crate) guarantee: String,
    pub(crate) order: DeliveryOrder,
    pub(crate) on_old_record: OnOldRecord,
    pub(crate) destinations: Vec<String>,
}

/// How the engine keeps the updates of one key in order on their way to a sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DeliveryOrder {
    /// Not at all.
    Any,
    /// A tuple waits until all earlier messages with its message's key are done.
    ByMessageKey,
    /// For a sink with keys of its own, which writes the tuples of a call in order. It gets all tuples
    /// of a partition in offset order, and its next call when the last has ended.
    Serial,
    /// The sink gets a partition in offset order as with `Serial`, but in several calls at once. Each call must
    /// queue its tuples when it is first polled.
    Pipelined,
}

/// What a sink does with a record that a replay brings long after newer ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OnOldRecord {
    /// The sink passes the record on, or compares versions by itself.
    Handles,
    /// The sink's store keeps the value with the highest write timestamp.
    KeepsHighestTimestamp,
    ReplacesNewer,
}

impl Default for SinkOptions {
    fn default() -> Self {
        let guarantee = "at least once".to_owned();
        Self {
            concurrency: 512,
            own_deadlines: false,
            tombstones: false,
            needs_one_worker: false,
            guarantee,
            order: DeliveryOrder::ByMessageKey,
            on_old_record: OnOldRecord::Handles,
            destinations: Vec::new(),
        }
    }
}

impl SinkOptions {
    /// The most tuples that the sink holds at a time. The default is 512.
    pub fn concurrency(self, tuples: u32) -> Self {
        Self { concurrency: tuples.max(1), ..self }
    }

    /// Says that each remote call has its own deadline and reports a miss as `unavailable`.
    /// The message timeout is then off for this sink, so a slow server blames no record.
    pub fn own_deadlines(self) -> Self {
        Self { own_deadlines: true, ..self }
    }

    /// Asks for tombstones, through [`Sink::delete`].
    pub fn tombstones(self, wanted: bool) -> Self {
        Self { tombstones: wanted, ..self }
    }

    /// Says that it must get all tuples, so that `submit` refuses several workers.
    pub fn one_worker(self) -> Self {
        Self { needs_one_worker: true, ..self }
    }

    /// Lets messages with one key be written side by side and overtake one another. That is faster
    /// where few keys have many messages, and right if the sink only appends or compares
    /// [write timestamps](Message::write_timestamp).
    pub fn any_order(self) -> Self {
        Self { order: DeliveryOrder::Any, ..self }
    }

    /// Names a place that it writes to, without secrets; call it again for more. A topology that
    /// keeps none of the destinations stored under its name is refused as another job. By default
    /// the sink's name stands for its destination.
    pub fn destination(mut self, place: impl Into<String>) -> Self {
        self.destinations.push(place.into());
        self
    }

    /// One destination for each of a cluster's hosts, since settings list other hosts over time.
    pub(crate) fn destination_at<'a>(
        self,
        what: &str,
        hosts: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let place = |host: &str| {
            format!("{what} at {}", host.to_lowercase().replace("localhost", "127.0.0.1"))
        };
        hosts.into_iter().map(place).fold(self, Self::destination)
    }

    pub(crate) fn ordered(self, order: DeliveryOrder, on_old_record: OnOldRecord) -> Self {
        Self { order, on_old_record, ..self }
    }

    /// What `validate` prints as this sink's guarantee.
    pub fn guarantee(self, guarantee: impl Into<String>) -> Self {
        Self { guarantee: guarantee.into(), ..self }
    }
}
