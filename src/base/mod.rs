//! Errors, the clock, the scheduler and other small parts that every layer uses.

pub(crate) mod call_tracker;
pub(crate) mod cbor;
pub(crate) mod clock;
mod error;
mod features;
pub(crate) mod scheduler;
pub(crate) mod spill;
pub(crate) mod versioned;

pub use clock::Clock;
pub use error::{Error, ErrorKind, Result};
pub(crate) use error::{catch_async_panic, catch_panic, panic_error};
pub(crate) use features::needs_feature;
