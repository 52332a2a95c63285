//! What replaces a spout or a sink that a test must not run.

use std::sync::Arc;

use async_trait::async_trait;

use crate::api::{Context, SinkOptions, Unacked};
use crate::base::{Error, Result};
use crate::local::memory_connector::MemoryConnector;
use crate::spi::{AnySink, erase_sink};
use crate::topology::{NodeKind, Topology};
use crate::tuple::batch_call::BatchCall;

pub(super) fn replace(topology: &mut Topology, name: &str) -> Result<()> {
    let node = super::find(topology, name)?;
    let spout =
        topology.spouts.iter_mut().find(|(id, spec)| *id == node && spec.connector.is_user_code());
    match (spout, &mut topology.nodes[node].kind) {
        (Some((_, spec)), _) => spec.connector = Arc::new(MemoryConnector([name.to_owned()])),
        (None, NodeKind::Sink(sink)) => {
            let real = std::mem::replace(
                sink,
                erase_sink(crate::local::dead_letters::LocalDeadLetterSink::default()),
            );
            *sink = acking(real);
        }
        _ => {
            let why = format!("`{name}` needs no stand-in: only spouts and sinks of your own do");
            return Err(Error::settings(why));
        }
    }
    Ok(())
}

/// Takes what the real sink would take, and never calls it.
pub(crate) fn acking(real: Box<dyn AnySink>) -> Box<dyn AnySink> {
    Box::new(AckingSink(real))
}

struct AckingSink(Box<dyn AnySink>);

#[async_trait]
impl AnySink for AckingSink {
    fn options(&self) -> SinkOptions {
        self.0.options()
    }

    fn takes_topic(&self, topic: &str) -> bool {
        self.0.takes_topic(topic)
    }

    async fn check(&self, _: &Context) -> Result<()> {
        Ok(())
    }

    async fn open(&mut self, _: &Context) -> Result<()> {
        Ok(())
    }

    async fn write(&self, call: Arc<BatchCall>) {
        call.tuples::<()>().into_iter().for_each(Unacked::ack);
    }

    async fn delete(&self, call: Arc<BatchCall>) {
        self.write(call).await;
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}
