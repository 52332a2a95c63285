//! [`ManualBolt`], which anchors and acks tuples itself like Storm's `IRichBolt`, and the types
//! that it receives.
//!
//! The engine calls it through `topology::manual`, and tracks its acks with `tuple::batch_call`.

use std::sync::Arc;
use std::time::Duration;

use super::{Context, Emitter, Unacked};
use crate::base::Result;
use crate::tuple::Record;
use crate::tuple::batch_call::Anchoring;
use crate::tuple::emitted::OutputRecords;

/// A bolt that may keep tuples across calls. It anchors what it emits, and acks or fails each tuple
/// itself.
///
/// - A tuple fails if it is dropped without an ack, or is kept past the message timeout.
/// - If a call returns an error, the current input and the tuples that the call dropped fail with
///   that error.
/// - After an `unavailable` error, the tuples that the bolt keeps get more time, and a failed flush
///   is repeated.
/// - A replay delivers a message's tuples again, while the bolt may still keep the old ones. If
///   that would change a result, first drop the tuples for which [`is_live`](Unacked::is_live) is
///   false.
///
/// ```
/// use rainband::{Collector, Flush, ManualBolt, Result, Unacked};
///
/// /// Emits the sum of every four numbers.
/// #[derive(Default)]
/// struct Sum(Vec<Unacked<u64>>);
///
/// impl Sum {
///     fn emit(&mut self, out: &mut Collector<u64>) {
///         out.anchored(&self.0).emit(self.0.iter().map(|number| **number).sum());
///         self.0.drain(..).for_each(Unacked::ack);
///     }
/// }
///
/// impl ManualBolt<u64> for Sum {
///     type Out = u64;
///
///     fn process(&mut self, number: Unacked<u64>, out: &mut Collector<u64>) -> Result<()> {
///         self.0.push(number);
///         if self.0.len() == 4 {
///             self.emit(out);
///         }
///         Ok(())
///     }
///
///     fn flush(&mut self, _flush: &Flush, out: &mut Collector<u64>) -> Result<()> {
///         if !self.0.is_empty() {
///             self.emit(out);
///         }
///         Ok(())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a manual bolt for a stream of `{In}`",
    label = "this stream carries `{In}`",
    note = "other kinds of bolt are added with `.bolt`, `.stateful_bolt` and `.async_bolt`"
)]
pub trait ManualBolt<In>: Send + 'static {
    /// The type of the records that the bolt emits.
    type Out: Record;

    /// Set it to true to promise that each output is anchored to tuples of only one message. File
    /// sinks behind the bolt are then exactly once, and a stateful bolt may follow it. Breaking the
    /// promise stops the worker.
    const ONE_ROOT: bool = false;

    /// Receives one tuple.
    fn process(&mut self, input: Unacked<In>, out: &mut Collector<Self::Out>) -> Result<()>;

    /// Asks the bolt to finish the tuples that it keeps, because no more may arrive for a while.
    fn flush(&mut self, _flush: &Flush, _out: &mut Collector<Self::Out>) -> Result<()> {
        Ok(())
    }

    /// Returns how often [`tick`](Self::tick) is called. By default it is never called.
    fn tick_every(&self) -> Option<Duration> {
        None
    }

    /// Is called periodically, as [`tick_every`](Self::tick_every) sets.
    fn tick(&mut self, _out: &mut Collector<Self::Out>) -> Result<()> {
        Ok(())
    }

    /// Is called before the first tuple. See [`Bolt::open`](crate::Bolt::open).
    fn open(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Is called when the bolt is no longer needed. See [`Bolt::close`](crate::Bolt::close).
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A request, on behalf of one partition, that a [`ManualBolt`] finish the tuples that it keeps.
#[derive(Clone, Debug)]
pub struct Flush {
    pub(crate) reason: FlushReason,
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
}

impl Flush {
    /// Returns why the flush is requested.
    pub fn reason(&self) -> FlushReason {
        self.reason
    }

    /// Returns whether a tuple belongs to the partition that requests the flush. A bolt behind a
    /// grouping also keeps tuples of other partitions.
    pub fn concerns<T: Record>(&self, tuple: &Unacked<T>) -> bool {
        let (topic, partition, _) = tuple.tuple().as_read();
        (topic, partition) == (&*self.topic, self.partition)
    }
}

/// Why a [`ManualBolt`] is asked to flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlushReason {
    /// The partition has sent the bolt nothing for a second.
    Idle,
    /// A tuple may have used up half its message timeout.
    Aging,
    /// The partition has used up its memory, and reads nothing until tuples are acked.
    Paused,
    /// The partition was revoked or has reached its end, or the worker is stopping.
    Ending,
}

/// Receives the records that a [`ManualBolt`] emits.
pub struct Collector<T> {
    emitter: Emitter<T>,
    anchoring: Anchoring,
}

impl<T: Record> Collector<T> {
    /// Sends a record downstream, anchored to one tuple.
    pub fn emit<In: Record>(&mut self, anchor: &Unacked<In>, record: T) {
        self.anchored([anchor]).emit(record);
    }

    /// Returns an emitter whose records are anchored to all of the given tuples. There must be at
    /// least one.
    ///
    /// None of the anchors' messages is done until those records are, and if one of the records
    /// fails, all of the messages are replayed. Downstream, each record has the
    /// [`Message`](crate::Message) of its earliest anchor.
    pub fn anchored<'a, In: Record>(
        &mut self,
        anchors: impl IntoIterator<Item = &'a Unacked<In>>,
    ) -> &mut Emitter<T> {
        self.close_set();
        let Anchoring { tuple_ids, sets } = &mut self.anchoring;
        let start = tuple_ids.len();
        tuple_ids.extend(anchors.into_iter().map(Unacked::tuple_id));
        sets.push(start..tuple_ids.len());
        &mut self.emitter
    }

    pub(crate) fn new() -> Self {
        Self { emitter: Emitter::with_capacity(0), anchoring: Anchoring::default() }
    }

    /// Attaches the records emitted since the last call of `anchored` to that call's anchors.
    fn close_set(&mut self) {
        self.emitter.keep(self.anchoring.sets.len().saturating_sub(1));
    }

    pub(crate) fn finish(mut self) -> (Vec<OutputRecords>, Anchoring) {
        self.close_set();
        (self.emitter.into_outputs().collect(), self.anchoring)
    }
}
