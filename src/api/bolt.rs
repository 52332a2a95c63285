use std::time::Duration;

use super::{Context, Emitter};
use crate::base::Result;
use crate::tuple::{Record, Tuple};

/// A basic bolt: what it emits is anchored to its input, and the input is acked on `Ok`.
///
/// A bolt that returns an error emits nothing for that input. One that panics fails the input
/// and is built anew by its factory. An input may be seen more than once, and out of order
/// after a failure; counting belongs in a [`StatefulBolt`](crate::StatefulBolt).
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
    note = "other kinds of bolt are added with `.stateful`, `.async_bolt` and `.manual`"
)]
pub trait Bolt<In>: Send + 'static {
    /// What it emits.
    type Out: Record;

    /// Handles one tuple. Emitting nothing drops it on purpose.
    fn process(&mut self, input: Tuple<'_, In>, out: &mut Emitter<Self::Out>) -> Result<()>;

    /// How often [`tick`](Self::tick) is called. By default it never is.
    fn tick_every(&self) -> Option<Duration> {
        None
    }

    /// Is called by the clock, and once more where the input ends. If what it emits fails
    /// downstream, it is called again.
    fn tick(&mut self, _out: &mut Emitter<Self::Out>) -> Result<()> {
        Ok(())
    }

    /// Checks servers for `validate`, on a bolt that is never opened.
    fn check(&self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Is called before the first tuple. After an `unavailable` error it is tried again on a new
    /// bolt, and any other error stops the worker.
    fn open(&mut self, _context: &Context) -> Result<()> {
        Ok(())
    }

    /// Is called when its partition leaves, or the worker stops in good order.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// A basic bolt that waits for something, such as a web service. A worker has one, which works on
/// many tuples at a time. Files and stateful bolts behind it still get them in offset order.
///
/// It runs on tokio, but for the [test driver](crate::test), where it should wait on
/// [`Context::clock`] alone. A call that outlasts the message timeout fails its tuple.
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
    note = "other kinds of bolt are added with `.bolt`, `.stateful` and `.manual`"
)]
pub trait AsyncBolt<In>: Send + Sync + 'static {
    /// What it emits.
    type Out: Record;

    /// Handles one tuple. Emitting nothing drops it on purpose.
    fn process(
        &self,
        input: Tuple<'_, In>,
        out: &mut Emitter<Self::Out>,
    ) -> impl Future<Output = Result<()>> + Send;

    /// As [`Bolt::open`].
    fn open(&mut self, _context: &Context) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Is called when the worker stops in good order.
    fn close(&self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}
