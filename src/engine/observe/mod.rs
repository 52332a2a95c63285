//! What a worker measures and reports about itself.

pub(crate) mod live;
pub(crate) mod meters;
pub(crate) mod probe;
pub(crate) mod progress;
mod rates;
mod recent;
pub(crate) mod status;
pub(crate) mod tap;
