//! The lifecycle of one instance of a bolt: it is built, opened, rebuilt after a panic, and closed.
//!
//! Every synchronous operator holds its bolt in a [`RestartableBolt`], and makes all calls through
//! it. So does dedup for its key function. This is where their panics are caught and become errors.
//! Async bolts have their own lifecycle, in `asynchronous`.

use std::sync::Arc;

use crate::api::Context;
use crate::base::{Error, Result, call_tracker, catch_panic};

/// How the engine opens and closes the bolt of any kind of operator.
pub(crate) trait Lifecycle: Send {
    /// Builds and opens the bolt, unless it is open already. An error is either `unavailable` or
    /// `fatal`.
    fn open(&mut self) -> Result<()>;
    fn close(&mut self) -> Result<()>;
}

/// The user's factory for a bolt, with the bolt's `open` and `close` methods.
pub(crate) struct BoltFactory<B> {
    pub factory: Box<dyn Fn() -> B + Send + Sync>,
    pub open: fn(&mut B, &Context) -> Result<()>,
    pub close: fn(&mut B) -> Result<()>,
}

impl<B> BoltFactory<B> {
    /// Returns a factory for a value that needs no opening or closing, such as a closure.
    pub fn without_hooks(factory: impl Fn() -> B + Send + Sync + 'static) -> Self {
        Self { factory: Box::new(factory), open: |_, _| Ok(()), close: |_| Ok(()) }
    }

    /// Builds a temporary bolt, which is never opened, and returns what `inspect` finds out about
    /// it.
    pub fn ask<T>(&self, name: &str, inspect: impl FnOnce(&B) -> T) -> Result<T> {
        catch_panic(|| inspect(&(self.factory)()))
            .map_err(|panic| Error::fatal(format!("`{name}`: its factory {panic}")))
    }
}

/// Makes an error from `open` fatal, because no record is to blame for it. An `unavailable` error
/// or a settings error stays as it is.
pub(super) fn failed_to_open(error: Error) -> Error {
    let becomes_fatal = !error.is_unavailable() && !error.is_in_settings();
    if becomes_fatal { Error::fatal(format!("the bolt could not start: {error}")) } else { error }
}

/// One instance of a bolt. It is built on first use, and again after a panic.
pub(crate) struct RestartableBolt<B> {
    bolt_factory: Arc<BoltFactory<B>>,
    pub context: Context,
    /// `None` before the first call, after a panic and after closing.
    bolt: Option<B>,
}

impl<B> RestartableBolt<B> {
    pub fn new(bolt_factory: &Arc<BoltFactory<B>>, context: Context) -> Self {
        Self { bolt_factory: bolt_factory.clone(), context, bolt: None }
    }

    /// Runs `inspect` on a temporary bolt that is never opened.
    pub fn ask(&self, inspect: impl FnOnce(&B, &Context) -> Result<()>) -> Result<()> {
        self.bolt_factory
            .ask(self.context.component(), |bolt| inspect(bolt, &self.context))
            .flatten()
    }

    pub fn is_built(&self) -> bool {
        self.bolt.is_some()
    }

    #[cold]
    fn build(&mut self) -> Result<&mut B> {
        let built = catch_panic(|| {
            let mut bolt = (self.bolt_factory.factory)();
            (self.bolt_factory.open)(&mut bolt, &self.context).map(|()| bolt)
        });
        Ok(self.bolt.insert(built.flatten().map_err(failed_to_open)?))
    }

    /// Calls the bolt, and builds it first if necessary. A panic becomes an error and discards the
    /// bolt without closing it, since its fields may be broken.
    #[inline]
    pub fn call<T>(&mut self, call: impl FnOnce(&mut B) -> Result<T>) -> Result<T> {
        let bolt = match &mut self.bolt {
            Some(bolt) => bolt,
            // No record is to blame for what `open` does.
            None => call_tracker::without_record(|| self.build())?,
        };
        catch_panic(|| call(bolt)).unwrap_or_else(|panic| {
            // The bolt's destructor may panic too.
            let _ = catch_panic(|| self.bolt = None);
            Err(panic)
        })
    }
}

impl<B: Send> Lifecycle for RestartableBolt<B> {
    fn open(&mut self) -> Result<()> {
        self.call(|_| Ok(()))
    }

    fn close(&mut self) -> Result<()> {
        let Some(mut bolt) = self.bolt.take() else { return Ok(()) };
        let close = self.bolt_factory.close;
        catch_panic(move || close(&mut bolt)).flatten()
    }
}
