//! The real engine on one seeded thread, against servers in memory that can misbehave.

mod cases;
mod chaos;

mod recovery;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use parking_lot::Mutex;

use super::broker::{Broker, Member};
use super::memory_store::MemoryStore;
use super::network::Network;
use super::pilot::Pilot;
use crate::component::message::OwnedMessage;
use crate::component::source::{Connection, GroupEvent};
use crate::component::{Mode, Rejection, erase_sink};
use crate::runtime::{self, Options, Progress, Tuning};
use crate::scheduler::{Scheduler, Task, seeded};
use crate::{
    Builder, Config, Error, FileBolt, KafkaSpout, Message, Result, Sink, Stream, Topology, Tuple,
};

const TOPIC: &str = "in";

/// Partition, offset, component and error.
type Letter = (i32, i64, String, String);

#[derive(Clone)]
struct World {
    scheduler: Scheduler,
    network: Network,
    broker: Arc<Broker>,
    store: MemoryStore,
    letters: Letters,
    options: Options,
}

/// Runs a scenario, and gives its result with the digest of its trace.
fn simulate<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    seed: u64,
    scenario: impl FnOnce(World) -> F,
) -> (T, u64) {
    seeded::run(seed, |scheduler| {
        let network = Network::new(scheduler.clone());
        let tuning =
            Tuning { executors: 2, ledger_segment: 4, changelog_part: 200, shortest_chain: 500 };
        scenario(World {
            broker: Broker::new(scheduler.clone()),
            store: MemoryStore::new(network.clone()),
            letters: Letters::default(),
            options: Options { tuning, ..Options::default() },
            network,
            scheduler,
        })
    })
}

/// Runs a scenario under several seeds, which order its tasks differently.
fn under_seeds<F: Future<Output = ()> + Send + 'static>(scenario: impl Fn(World) -> F) {
    for seed in seeded::seeds(10) {
        simulate(seed, &scenario);
    }
}

fn section(name: &str, body: &str) -> crate::Section {
    let config = Config::parse(&format!("[{name}]\n{body}"), Path::new("test.toml"), &[]);
    config.unwrap().section(name).unwrap()
}

/// A topology that starts with a spout on [`TOPIC`].
fn topology(wire: impl FnOnce(Stream<'_, Message>)) -> Topology {
    let builder: Builder = Topology::builder("test");
    wire(builder.spout("kafka", KafkaSpout::new(section("kafka", "topics = ['in']"))));
    builder.build().unwrap()
}

fn files(folder: &str, settings: &str) -> FileBolt {
    FileBolt::new(section("files", &format!("url = 'hdfs://x:1/'\npath = '{folder}'\n{settings}")))
}

impl World {
    fn send(&self, partition: i32, value: impl ToString) {
        let message = OwnedMessage {
            topic: TOPIC.into(),
            timestamp: Some(self.scheduler.wall_ms()),
            value: Some(value.to_string().into()),
            ..OwnedMessage::default()
        };
        self.broker.send(partition, message);
    }

    async fn pass(&self, seconds: f64) {
        self.scheduler.sleep(Duration::from_secs_f64(seconds)).await;
    }

    fn committed(&self, partition: i32) -> Option<i64> {
        self.broker.with(TOPIC, partition, |log| log.committed.as_ref().map(|c| c.offset))
    }

    /// The published files under a folder, in the order of their names.
    fn published(&self, folder: &str) -> BTreeMap<String, String> {
        let files = self.store.files().into_iter().filter(|(path, _)| path.starts_with(folder));
        files.map(|(path, bytes)| (path, String::from_utf8(bytes).unwrap())).collect()
    }

    fn lines(&self, folder: &str) -> Vec<String> {
        self.published(folder).values().flat_map(|text| text.lines().map(str::to_owned)).collect()
    }

    async fn start(&self, topology: Topology, partitions: &[i32]) -> Worker {
        let member = Member::alone(self.broker.clone(), topology.spouts[0].1.connector.clone());
        let pilot = Pilot::new(self.network.clone(), member, self.broker.clone());
        let (store, progress) = (self.store.clone(), Arc::new(Progress::default()));
        let worker = runtime::Worker {
            context: topology.context(Mode::Offline, self.scheduler.clock()),
            topology,
            options: self.options.clone(),
            scheduler: self.scheduler.clone(),
            probe: None,
            connections: vec![Connection {
                source: pilot.clone(),
                changelog: pilot.clone(),
                dead_letters: erase_sink(self.letters.clone()),
            }],
            open_store: Arc::new(move |_| Ok(Arc::new(store.clone()))),
            progress: progress.clone(),
        };
        let (stop, stopped) = oneshot::channel();
        let task = self.scheduler.spawn(worker.run(stopped.map(drop)));
        let worker = Worker { pilot, task, stop, progress };
        worker.assign(partitions).await;
        worker
    }
}

impl Pilot {
    /// Waits for the worker to join first.
    async fn tell(&self, event: GroupEvent) {
        while self.listener.get().is_none() {
            self.network.scheduler.sleep(Duration::from_millis(10)).await;
        }
        self.listener.get().unwrap()(event);
    }
}

/// Dropping it is a crash.
struct Worker {
    pilot: Arc<Pilot>,
    task: Task<Result<()>>,
    stop: oneshot::Sender<()>,
    progress: Arc<Progress>,
}

impl Worker {
    /// Ends when the worker has let go of the other partitions, or has run out of time for it.
    async fn assign(&self, partitions: &[i32]) {
        let (release, released) = oneshot::channel::<()>();
        self.pilot.tell(GroupEvent::Assigned(assignment(partitions), Arc::new(release))).await;
        self.pilot.network.scheduler.within(Duration::from_secs(10), released).await;
    }

    async fn stop(self) -> Result<runtime::Summary> {
        drop(self.stop);
        self.task.await.map(|()| self.progress.summary())
    }
}

fn assignment(partitions: &[i32]) -> crate::component::source::Assignment {
    let held = (TOPIC.to_owned(), partitions.iter().copied().collect());
    (!partitions.is_empty()).then_some(held).into_iter().collect()
}

#[derive(Clone, Default)]
struct Letters {
    written: Arc<Mutex<Vec<Letter>>>,
    is_down: Arc<Mutex<bool>>,
}

impl Letters {
    fn all(&self) -> Vec<Letter> {
        self.written.lock().clone()
    }
}

impl Sink<Rejection> for Letters {
    async fn write(&self, letter: Tuple<'_, Rejection>) -> Result<()> {
        if *self.is_down.lock() {
            return Err(Error::retry("the topic is gone"));
        }
        let (component, error) = (letter.component.to_string(), letter.error.to_string());
        self.written.lock().push((letter.partition(), letter.message().offset(), component, error));
        Ok(())
    }
}
