//! The workers that the API speaks of: the one in this process, or others that it asks in turn.

mod own;
mod relay;

use serde_json::Value;

pub(crate) use self::own::Own;
pub(crate) use self::relay::Relay;
use super::question::{Question, Refusal};
use crate::app::deploy::Overview;

/// Its calls block.
pub(crate) trait Fleet: Send + Sync {
    fn names(&self) -> Result<Vec<String>, Refusal>;
    fn overview(&self, name: &str) -> Result<Overview, Refusal>;
    fn answer(&self, name: &str, question: &Question) -> Result<Value, Refusal>;
}
