//! The idempotent producer of the Kafka sink and of repartitions. Some failures leave such a producer
//! permanently unusable, so both callers discard it after any failed send, and the next `get` creates
//! another. A new producer cannot recognize what the old producer sent, so a message that is sent
//! again may be in the topic twice.

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::producer::FutureProducer;

use super::cluster::{Cluster, Detached};
use crate::base::Result;

pub(super) type Producer = Arc<Detached<FutureProducer>>;

/// Holds the current producer, whose retries keep the order of messages.
#[derive(Default)]
pub(super) struct OrderedProducer(Mutex<Option<Producer>>);

impl OrderedProducer {
    /// Returns the current producer, and creates one if there is none.
    pub fn get(&self, cluster: &Cluster, defaults: &[(&str, &str)]) -> Result<Producer> {
        let mut slot = self.0.lock();
        match &*slot {
            Some(producer) => Ok(producer.clone()),
            None => Ok(slot.insert(Arc::new(cluster.ordered_producer(defaults)?)).clone()),
        }
    }

    /// Drops `failed`, unless another caller has already replaced it.
    pub fn discard(&self, failed: &Producer) {
        self.0.lock().take_if(|present| Arc::ptr_eq(present, failed));
    }
}
