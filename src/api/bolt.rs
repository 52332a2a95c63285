//! [`Bolt`] and [`AsyncBolt`]: the bolts whose tuples the engine anchors and acks automatically.
//!
//! `topology::operator` and `topology::asynchronous` erase their types, so that the engine can call
//! them, and turn their panics into errors. A basic bolt has one instance for each partition or,
//! behind a grouping, for each task. An async bolt has one for the whole worker.

use std::time::Duration;

use super::{Context, Emitter};
use crate::base::Result;
use crate::tuple::{Record, Tuple};

/// A basic bolt. What it emits is anchored to its input, and the input is acked when it returns
/// `Ok`.
///
/// - If the bolt returns an error, nothing is emitted for that input.
/// - If the bolt panics, the input fails, and the factory builds a new bolt.
/// - After a failure, an input may be seen more than once and out of order. To count records, use a
///   [`StatefulBolt`](crate::StatefulBolt).
///
/// ```
/// use rainband::{Bolt, Emitter, Result, Tuple};
///
/// struct Split;
///
/// impl Bolt<String> for Split {
///     type Out = String;
///
///     fn process(&mut self, line: Tuple<String>, out: &mut Emitter<String>) -> Result<()> {
///         line.split_whitespace().for_each(|word| out.emit(word.to_owned()));
///         Ok(())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a basic bolt for a stream of `{In}`",
    label = "this stream carries `{In}`",
    note = "a spout gives `Message`s: put `ParseText` or `ParseJson` before your own bolts",
    note = "other kinds of bolt are added with `.stateful_bolt`, `.async_bolt` and `.manual_bolt`"
)]
pub trait Bolt<In>: Send + 'static {
    /// The type of the records that the bolt emits.
    type Out: Record;

    /// Handles one tuple. To drop the tuple on purpose, emit nothing.
    fn process(&mut self, input: Tuple<'_, In>, out: &mut Emitter<Self::Out>) -> Result<()>;

    /// Returns how often [`tick`](Self::tick) is called. By default it is never called.
    fn tick_every(&self) -> Option<Duration> {
        None
    }

    /// Is called periodically, and once more at the end of the input. If what it emits fails
    /// downstream, it is called again.
    fn tick(&mut self, _out: &mut Emitter<Self::Out>) -> Result<()> {
        Ok(())
    }

    /// Checks servers for the `validate` command. It is called on a bolt that is never opened.
    fn check(&self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Is called before the first tuple. After an `unavailable` error, it is tried again on a new
    /// bolt. Any other error stops the worker.
    fn open(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Is called when the worker shuts down gracefully and, for a bolt without a grouping, when its
    /// partition is revoked. A bolt that has panicked is dropped without this call.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A basic bolt that waits for something, such as a web service.
///
/// A worker has one instance, which works on many tuples at a time. File sinks and stateful bolts
/// behind it still receive the tuples in offset order. A call that exceeds the message timeout
/// fails its tuple.
///
/// The bolt runs on tokio, except in the [test driver](crate::test). There it should wait only on
/// [`Context::clock`].
///
/// ```
/// use rainband::{AsyncBolt, Emitter, Result, Tuple};
/// # async fn look_up(address: &str) -> std::io::Result<String> { Ok(address.into()) }
///
/// struct Locate;
///
/// impl AsyncBolt<String> for Locate {
///     type Out = String;
///
///     async fn process(&self, address: Tuple<'_, String>, out: &mut Emitter<String>) -> Result<()> {
///         out.emit(look_up(&address).await?);
///         Ok(())
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an async bolt for a stream of `{In}`",
    label = "this stream carries `{In}`",
    note = "other kinds of bolt are added with `.bolt`, `.stateful_bolt` and `.manual_bolt`"
)]
pub trait AsyncBolt<In>: Send + Sync + 'static {
    /// The type of the records that the bolt emits.
    type Out: Record;

    /// Handles one tuple. To drop the tuple on purpose, emit nothing.
    fn process(
        &self,
        input: Tuple<'_, In>,
        out: &mut Emitter<Self::Out>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// Is called before the first tuple. See [`Bolt::open`].
    fn open(&mut self, _context: &Context) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Is called when the worker shuts down gracefully.
    fn close(&self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}
