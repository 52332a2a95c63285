//! The trait that users implement for a bolt with keyed state.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::State;
use crate::api::{Context, Emitter};
use crate::base::Result;
use crate::tuple::{Record, Tuple};

/// A bolt with keyed state, which sees each record once and in offset order.
///
/// State belongs to a partition. It survives crashes and moves with the partition, as it was at
/// the committed position. If a call fails, all that the same message did to the state is undone.
/// Keep nothing that matters in the bolt itself: only its [`State`] is stored.
///
/// ```
/// use rainband::{Emitter, Result, State, StatefulBolt, Tuple};
///
/// struct Count;
///
/// impl StatefulBolt<String> for Count {
///     type Key = String;
///     type Value = u64;
///     type Out = (String, u64);
///
///     fn process(
///         &mut self,
///         word: Tuple<String>,
///         counts: &mut State<String, u64>,
///         out: &mut Emitter<(String, u64)>,
///     ) -> Result<()> {
///         let count = counts.update(word.to_string(), |count| *count += 1)?;
///         out.emit((word.to_string(), *count));
///         Ok(())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a stateful bolt for a stream of `{In}`",
    label = "this stream carries `{In}`",
    note = "other kinds of bolt are added with `.bolt`, `.async_bolt` and `.manual`"
)]
pub trait StatefulBolt<In>: Send + 'static {
    /// What the state is looked up by.
    type Key: Ord + Clone + Serialize + DeserializeOwned + Send + 'static;
    /// What is kept for each key.
    type Value: Serialize + DeserializeOwned + Send + 'static;
    /// What it emits.
    type Out: Record;

    /// Handles one tuple, with the state of its partition.
    fn process(
        &mut self,
        input: Tuple<'_, In>,
        state: &mut State<Self::Key, Self::Value>,
        out: &mut Emitter<Self::Out>,
    ) -> Result<()>;

    /// The most keys that one partition may have. One more stops the worker. By default there is
    /// no limit, since state that outgrows `worker.state_memory` goes to the local disk.
    fn max_keys(&self) -> usize {
        usize::MAX
    }

    /// How often [`tick`](Self::tick) is called in each partition. By default it never is. With
    /// `Duration::MAX`, only [`end`](Self::end) is.
    fn tick_every(&self) -> Option<Duration> {
        None
    }

    /// Is called by the clock between two records, and once more where the input ends. What it
    /// changes and emits counts once. After a crash, ticks fall between other records.
    fn tick(
        &mut self,
        _state: &mut State<Self::Key, Self::Value>,
        _out: &mut Emitter<Self::Out>,
    ) -> Result<()> {
        Ok(())
    }

    /// Takes the place of a tick while the partition is read to its end. One that is paused, or
    /// whose source is down, is not idle.
    fn idle(
        &mut self,
        state: &mut State<Self::Key, Self::Value>,
        out: &mut Emitter<Self::Out>,
    ) -> Result<()> {
        self.tick(state, out)
    }

    /// Takes the place of the last tick, where the input of local mode or of `--until-end` ends.
    fn end(
        &mut self,
        state: &mut State<Self::Key, Self::Value>,
        out: &mut Emitter<Self::Out>,
    ) -> Result<()> {
        self.tick(state, out)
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

/// What the stock bolts can keep in their state: any record that has `Clone` and serde's traits.
pub trait Storable: Record + Clone + Serialize + DeserializeOwned {}

impl<T: Record + Clone + Serialize + DeserializeOwned> Storable for T {}
