//! All that speaks HTTP: a listener, DRPC, live results and the REST writer.

pub(crate) mod caller;
mod drpc;
mod endpoint;
pub(crate) mod keys;
mod listener;
mod live;
mod rest;

pub(crate) use drpc::DEFAULT_ADDRESS as DRPC_ADDRESS;
pub use drpc::Drpc;
pub use listener::HttpSpout;
pub use live::LiveBolt;
pub use rest::RestBolt;
