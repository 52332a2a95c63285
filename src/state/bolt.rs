//! `StatefulBolt`, the trait that users and some built-in bolts implement for a bolt with keyed
//! state.
//!
//! `topology::stateful` wraps each implementation, and calls it with the [`State`] of one
//! partition.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::State;
use crate::api::{Context, Emitter};
use crate::base::Result;
use crate::tuple::{Record, Tuple};

/// A bolt with keyed state. Records arrive in offset order, and each changes the state once, even
/// if it is handled again after a failure.
///
/// State belongs to a partition. After a crash, or when the partition moves to another worker, the
/// state is restored as it was at the committed offset. If a call fails, every change that the same
/// message made to the state is undone. Only the [`State`] is stored, so keep nothing that matters
/// in the bolt's own fields.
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
    note = "other kinds of bolt are added with `.bolt`, `.async_bolt` and `.manual_bolt`"
)]
pub trait StatefulBolt<In>: Send + 'static {
    /// The type of the state's keys.
    type Key: Ord + Clone + Serialize + DeserializeOwned + Send + 'static;
    /// The type of the state's values.
    type Value: Serialize + DeserializeOwned + Send + 'static;
    /// The type of the records that the bolt emits.
    type Out: Record;

    /// Handles one tuple, with the state of its partition.
    fn process(
        &mut self,
        input: Tuple<'_, In>,
        state: &mut State<Self::Key, Self::Value>,
        out: &mut Emitter<Self::Out>,
    ) -> Result<()>;

    /// The maximum number of keys in one partition. Exceeding it stops the worker. By default there
    /// is no limit, because state that outgrows `worker.state_memory` is moved to the local disk.
    fn max_keys(&self) -> usize {
        usize::MAX
    }

    /// The interval between calls of [`tick`](Self::tick) in each partition. By default there are
    /// no ticks. With `Duration::MAX`, only [`end`](Self::end) is called.
    fn tick_every(&self) -> Option<Duration> {
        None
    }

    /// Called on a timer between two records, and once more at the end of the input. A tick's
    /// changes and emitted records take effect once. After a crash, ticks may fall between
    /// different records than before.
    fn tick(
        &mut self,
        _state: &mut State<Self::Key, Self::Value>,
        _out: &mut Emitter<Self::Out>,
    ) -> Result<()> {
        Ok(())
    }

    /// Called instead of [`tick`](Self::tick) while the partition has no lag and waits for new
    /// messages. A partition that is paused, or whose source is down, is not idle.
    fn idle(
        &mut self,
        state: &mut State<Self::Key, Self::Value>,
        out: &mut Emitter<Self::Out>,
    ) -> Result<()> {
        self.tick(state, out)
    }

    /// Called instead of the last [`tick`](Self::tick), when the input ends in local mode or with
    /// `--until-end`.
    fn end(
        &mut self,
        state: &mut State<Self::Key, Self::Value>,
        out: &mut Emitter<Self::Out>,
    ) -> Result<()> {
        self.tick(state, out)
    }

    /// Prepares the bolt, like [`Bolt::open`](crate::Bolt::open).
    fn open(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Releases the bolt's resources, like [`Bolt::close`](crate::Bolt::close).
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A record that the built-in bolts can keep in their state. Every record that implements `Clone`,
/// `Serialize` and `Deserialize` is `Storable`.
pub trait Storable: Record + Clone + Serialize + DeserializeOwned {}

impl<T: Record + Clone + Serialize + DeserializeOwned> Storable for T {}
