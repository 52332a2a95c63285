use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::producer::FutureProducer;

use super::cluster::{Cluster, Detached};
use crate::base::Result;

pub(super) type Producer = Arc<Detached<FutureProducer>>;

/// A producer whose retries keep the order. It is replaced after a failure, since some leave it useless for good.
#[derive(Default)]
pub(super) struct Ordered(Mutex<Option<Producer>>);

impl Ordered {
    pub fn get(&self, cluster: &Cluster, defaults: &[(&str, &str)]) -> Result<Producer> {
        let mut slot = self.0.lock();
        match &*slot {
            Some(producer) => Ok(producer.clone()),
            None => Ok(slot.insert(Arc::new(cluster.ordered_producer(defaults)?)).clone()),
        }
    }

    pub fn discard(&self, failed: &Producer) {
        self.0.lock().take_if(|present| Arc::ptr_eq(present, failed));
    }
}
