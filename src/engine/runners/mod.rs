//! The tasks that call bolts and sinks.

pub(crate) mod executor;
pub(crate) mod grouped;
pub(crate) mod manual;
pub(crate) mod sink;
