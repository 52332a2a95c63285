//! The life of one copy of a bolt: built, opened, rebuilt after a panic, and closed.

use std::sync::Arc;

use crate::api::Context;
use crate::base::{Error, Result, call_tracker, catch_panic};

/// What every kind of operator has.
pub(crate) trait Lifecycle: Send {
    /// Builds and opens the bolt, unless that is done. The error is `unavailable` or `fatal`.
    fn open(&mut self) -> Result<()>;
    fn close(&mut self) -> Result<()>;
}

pub(crate) struct BoltFactory<B> {
    pub factory: Box<dyn Fn() -> B + Send + Sync>,
    pub open: fn(&mut B, &Context) -> Result<()>,
    pub close: fn(&mut B) -> Result<()>,
}

impl<B> BoltFactory<B> {
    pub fn without_hooks(factory: impl Fn() -> B + Send + Sync + 'static) -> Self {
        Self { factory: Box::new(factory), open: |_, _| Ok(()), close: |_| Ok(()) }
    }

    /// Asks a bolt that is never opened about itself.
    pub fn ask<T>(&self, name: &str, question: impl FnOnce(&B) -> T) -> Result<T> {
        catch_panic(|| question(&(self.factory)()))
            .map_err(|panic| Error::fatal(format!("`{name}`: its factory {panic}")))
    }
}

/// No record is to blame for a bolt that cannot start.
pub(super) fn failed_to_open(error: Error) -> Error {
    let is_final = !error.is_unavailable() && !error.is_in_settings();
    if is_final { Error::fatal(format!("it could not start: {error}")) } else { error }
}

pub(crate) struct RestartableBolt<B> {
    bolt_factory: Arc<BoltFactory<B>>,
    pub context: Context,
    bolt: Option<B>,
}

impl<B> RestartableBolt<B> {
    pub fn new(bolt_factory: &Arc<BoltFactory<B>>, context: Context) -> Self {
        Self { bolt_factory: bolt_factory.clone(), context, bolt: None }
    }

    /// Asks a bolt that is never opened.
    pub fn ask(&self, question: impl FnOnce(&B, &Context) -> Result<()>) -> Result<()> {
        self.bolt_factory
            .ask(self.context.component(), |bolt| question(bolt, &self.context))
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

    #[inline]
    pub fn call<T>(&mut self, call: impl FnOnce(&mut B) -> Result<T>) -> Result<T> {
        let bolt = match &mut self.bolt {
            Some(bolt) => bolt,
            // No record is to blame for what `open` does.
            None => call_tracker::without_record(|| self.build())?,
        };
        catch_panic(|| call(bolt)).unwrap_or_else(|panic| {
            drop(catch_panic(|| self.bolt = None));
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
