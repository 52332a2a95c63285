//! The connectors that use HTTP, each with its own guarantee.
//!
//! - `listener`: a spout that receives records by `POST`, and answers 200 once they are stored. At
//!   least once, if senders repeat requests that failed.
//! - `drpc`: distributed RPC, where a request runs through bolts and gets one result. At most once.
//! - `live`: a sink that streams the newest values to browsers. A slow browser skips values.
//! - `rest`: a sink that sends records to a web service. At least once, with idempotency keys.
//!
//! The first three serve requests through `endpoint`, which binds the port and checks tokens and
//! origins. `caller` reads the headers for those checks, and `keys` declares the settings.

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
