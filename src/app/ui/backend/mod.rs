//! The source of the JSON API's data.
//!
//! - `in_process`: the worker in this process.
//! - `relay`: workers in other processes, reached over HTTP.

mod in_process;
mod relay;

use serde_json::Value;

pub(crate) use self::in_process::InProcessWorker;
pub(crate) use self::relay::Relay;
use super::query::{ApiError, ApiQuery};
use crate::app::deploy::Overview;

/// Answers the API's requests. The methods block, so async code must call them with
/// `spawn_blocking`.
pub(crate) trait ApiBackend: Send + Sync {
    /// Returns the names of all topologies.
    fn names(&self) -> Result<Vec<String>, ApiError>;
    /// Returns the state of one topology and its workers.
    fn overview(&self, name: &str) -> Result<Overview, ApiError>;
    /// Returns the JSON response to a query about one topology.
    fn answer(&self, name: &str, query: &ApiQuery) -> Result<Value, ApiError>;
}
