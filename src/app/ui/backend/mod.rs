//! The workers that the API speaks of: the one in this process, or others that it asks in turn.

mod in_process;
mod relay;

use serde_json::Value;

pub(crate) use self::in_process::InProcessWorker;
pub(crate) use self::relay::Relay;
use super::query::{ApiError, ApiQuery};
use crate::app::deploy::Overview;

/// Its calls block.
pub(crate) trait ApiBackend: Send + Sync {
    fn names(&self) -> Result<Vec<String>, ApiError>;
    fn overview(&self, name: &str) -> Result<Overview, ApiError>;
    fn answer(&self, name: &str, query: &ApiQuery) -> Result<Value, ApiError>;
}
