use std::sync::Arc;
use std::time::Duration;

use super::{Context, Emitter, Unacked};
use crate::base::Result;
use crate::tuple::Record;
use crate::tuple::batch_call::Anchoring;
use crate::tuple::emitted::OutputRecords;

/// A bolt that keeps tuples, anchors what it emits, and acks or fails them itself, now or later.
///
/// A tuple fails if it is dropped without an ack, or kept past the message timeout. When a call
/// returns an error, the tuple in hand and those that the call dropped fail with it. After
/// `unavailable`, those that it keeps get more time, and a flush is tried again.
///
/// A replay brings a message's tuples again, while the bolt may still keep the old ones. Where that
/// would change a result, drop those that are not [`is_live`](Unacked::is_live) first.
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
    note = "other kinds of bolt are added with `.bolt`, `.stateful` and `.async_bolt`"
)]
pub trait ManualBolt<In>: Send + 'static {
    /// What it emits.
    type Out: Record;

    /// Promises that each output is anchored to tuples of one message only. Files behind the bolt
    /// are then exactly once, and a stateful bolt may follow. Breaking it stops the worker.
    const ONE_ROOT: bool = false;

    /// Takes one tuple.
    fn process(&mut self, input: Unacked<In>, out: &mut Collector<Self::Out>) -> Result<()>;

    /// Asks it to finish the tuples that it keeps, since no more may come for now.
    fn flush(&mut self, _flush: &Flush, _out: &mut Collector<Self::Out>) -> Result<()> {
        Ok(())
    }

    /// How often [`tick`](Self::tick) is called. By default it never is.
    fn tick_every(&self) -> Option<Duration> {
        None
    }

    /// Is called by the clock.
    fn tick(&mut self, _out: &mut Collector<Self::Out>) -> Result<()> {
        Ok(())
    }

    /// As [`Bolt::open`](crate::Bolt::open).
    fn open(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// As [`Bolt::close`](crate::Bolt::close).
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A partition's request that a [`ManualBolt`] finish its tuples.
#[derive(Clone, Debug)]
pub struct Flush {
    pub(crate) reason: FlushReason,
    pub(crate) topic: Arc<str>,
    pub(crate) partition: i32,
}

impl Flush {
    /// Why it asks.
    pub fn reason(&self) -> FlushReason {
        self.reason
    }

    /// Whether a tuple is of the partition that asks. Behind a grouping, a bolt has others too.
    pub fn concerns<T: Record>(&self, tuple: &Unacked<T>) -> bool {
        let (topic, partition, _) = tuple.tuple().as_read();
        (topic, partition) == (&*self.topic, self.partition)
    }
}

/// Why a [`ManualBolt`] is asked to flush.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlushReason {
    /// The partition has given it nothing for a second.
    Idle,
    /// A tuple may have used up half its message timeout.
    Aging,
    /// The partition has used up its memory, and reads nothing until tuples are acked.
    Paused,
    /// The partition is revoked or at its end, or the worker is stopping.
    Ending,
}

/// Takes what a [`ManualBolt`] emits.
pub struct Collector<T> {
    emitter: Emitter<T>,
    anchoring: Anchoring,
}

impl<T: Record> Collector<T> {
    /// Sends a record downstream, anchored to one tuple.
    pub fn emit<In: Record>(&mut self, anchor: &Unacked<In>, record: T) {
        self.anchored([anchor]).emit(record);
    }

    /// Gives an emitter whose records are anchored to all of these tuples, at least one. None of
    /// their messages is done before those records are, and a failure replays them all.
    ///
    /// Downstream, such a record has the [`Message`](crate::Message) of its earliest anchor.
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

    fn close_set(&mut self) {
        self.emitter.keep(self.anchoring.sets.len().saturating_sub(1));
    }

    pub(crate) fn finish(mut self) -> (Vec<OutputRecords>, Anchoring) {
        self.close_set();
        (self.emitter.into_outputs().collect(), self.anchoring)
    }
}
