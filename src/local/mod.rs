//! Local mode and the test driver. Both run the real engine, with in-memory fakes in place of Kafka and
//! the other servers. Local mode writes the output of file sinks to a folder on disk. The simulation in
//! `testing` uses the same fakes. This file connects a topology to them.
//!
//! - `broker` fakes Kafka, `memory_store` a file system, `repartition` a repartition's topic, and
//!   `dead_letters` the dead letter topic.
//! - `network` adds delays and faults to their calls. `controlled_source` puts a source behind that
//!   network, and lets a test assign partitions.
//! - `memory_connector` replaces spouts that must not run.
//! - `input` reads local mode's input files, `spool` sorts them into partitions, and `output`
//!   manages the output folder.
//! - `driver` is the public test driver, `rainband::test`.

pub(crate) mod broker;
pub(crate) mod controlled_source;
mod dead_letters;
pub(crate) mod driver;
pub(crate) mod input;
mod memory_connector;
pub(crate) mod memory_store;
pub(crate) mod network;
mod output;
pub(crate) mod repartition;
mod spool;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use self::broker::{Broker, BrokerSource};
pub use self::dead_letters::DeadLetter;
use self::dead_letters::LocalDeadLetterSink;
pub(crate) use self::driver::fakes::acking;
pub(crate) use self::memory_connector::replace_listeners;
use self::memory_store::MemoryStore;
use self::network::Network;
pub(crate) use self::output::list_own_files;
use self::repartition::LocalRepartition;
pub(crate) use self::spool::Spool;
use crate::api::Context;
use crate::base::Result;
use crate::base::scheduler::Scheduler;
use crate::setup::Setup;
use crate::spi::erase_sink;
use crate::spi::source::{Connection, LogPoint, Start};
use crate::stores::OpenStore;
use crate::stores::disk::Disk;

/// The in-memory fakes that a topology's spouts are connected to.
pub(crate) struct LocalServers {
    network: Network,
    broker: Arc<Broker>,
    /// Takes the place of `worker.storage`, where custom spouts keep their offsets and state.
    storage: MemoryStore,
    dead_letters: LocalDeadLetterSink,
}

impl LocalServers {
    fn new(network: &Network, dead_letters: LocalDeadLetterSink) -> Self {
        let broker = Broker::new(network.scheduler.clone());
        let storage = MemoryStore::new(network.clone());
        Self { network: network.clone(), broker, storage, dead_letters }
    }

    /// Returns a connection for each spout. Kafka spouts read the broker from its start, and custom
    /// spouts run unchanged.
    pub fn connect(&self, setup: &mut Setup, context: &Context) -> Result<Vec<Connection>> {
        // The changelogs end with the process, so no state on disk may outlive it.
        setup.options.state_dir = None;
        let storage = self.storage.clone();
        let mut connections = Vec::new();
        let open: OpenStore = Arc::new(move |_| Ok(Arc::new(storage.clone())));
        for spout in 0..setup.topology.spouts.len() {
            let spec = &mut setup.topology.spouts[spout].1;
            let dead_letters = erase_sink(self.dead_letters.clone());
            spec.start = Start::At(LogPoint::Earliest);
            connections.push(if spec.connector.is_user_code() {
                Connection {
                    dead_letters,
                    ..setup.connect(spout, context, &self.network.scheduler, &open)?
                }
            } else {
                let source = BrokerSource::alone(self.broker.clone(), spec.connector.clone());
                let repartition =
                    LocalRepartition::of(&setup.topology, spout, &self.broker, &self.network);
                Connection { source, changelog: self.broker.clone(), dead_letters, repartition }
            });
        }
        Ok(connections)
    }
}

/// Returns the connections for a run that reads `input` and writes nothing to disk, as the `schema`
/// command does.
pub(crate) fn in_memory(
    setup: &mut Setup,
    context: &Context,
    scheduler: &Scheduler,
    input: Spool,
) -> Result<Vec<Connection>> {
    let servers =
        LocalServers::new(&Network::instant(scheduler.clone()), LocalDeadLetterSink::default());
    servers.broker.load(input);
    servers.connect(setup, context)
}

/// Prepares a run of local mode: empties the output folder `out`, and returns the fake servers and
/// a function that maps each file sink's URL to a folder in `out`.
pub(crate) fn prepare_run(
    setup: &Setup,
    scheduler: &Scheduler,
    input: Spool,
    out: &Path,
) -> Result<(LocalServers, OpenStore)> {
    output::prepare(out)?;
    let dead_letters =
        LocalDeadLetterSink::saved_at(out.join(output::DEAD_LETTERS), setup.options.is_watched)?;
    let servers = LocalServers::new(&Network::instant(scheduler.clone()), dead_letters);
    servers.broker.load(input);
    // Sinks with different URLs each get a subfolder, since their paths might collide.
    let sinks: Vec<_> = setup
        .topology
        .file_sinks()
        .map(|(id, spec)| (spec.url.clone(), setup.topology.nodes[id].name.clone()))
        .collect();
    let has_several = sinks.iter().map(|(url, _)| url).collect::<BTreeSet<_>>().len() > 1;
    let root = out.join(output::FILES);
    let open: OpenStore = Arc::new(move |url| {
        let sink = sinks.iter().find(|(sink_url, _)| has_several && sink_url == url);
        Ok(Arc::new(Disk::new(sink.map_or(root.clone(), |(_, name)| root.join(&**name)))))
    });
    Ok((servers, open))
}
