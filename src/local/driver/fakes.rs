//! The fakes behind `Test::stand_in`, which replace a user's spout or sink that would need a
//! server. The `schema` command also uses the fake sink.

use std::sync::Arc;

use async_trait::async_trait;

use crate::api::{Context, SinkOptions, Unacked};
use crate::base::{Error, Result};
use crate::local::memory_connector::MemoryConnector;
use crate::spi::{AnySink, erase_sink};
use crate::topology::{NodeKind, Topology};
use crate::tuple::batch_call::BatchCall;

/// Replaces the custom spout or the sink called `name` with a fake.
pub(super) fn replace(topology: &mut Topology, name: &str) -> Result<()> {
    let node = super::find(topology, name)?;
    let spout =
        topology.spouts.iter_mut().find(|(id, spec)| *id == node && spec.connector.is_user_code());
    match (spout, &mut topology.nodes[node].kind) {
        (Some((_, spec)), _) => spec.connector = Arc::new(MemoryConnector([name.to_owned()])),
        (None, NodeKind::Sink(sink)) => {
            // The fake wraps the real sink, so a placeholder takes its place for a moment.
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

/// Returns a sink that accepts the same tuples as `real`, and acks them without calling it.
pub(crate) fn acking(real: Box<dyn AnySink>) -> Box<dyn AnySink> {
    Box::new(AckingSink(real))
}

/// Acks every tuple. The wrapped sink is asked only for its options and its topics.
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
