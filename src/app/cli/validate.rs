//! `validate`: checks what can be checked, and says what the topology guarantees and needs.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::PathBuf;

use bytesize::ByteSize;
use futures::future::join_all;
use indicatif::HumanCount;
use serde::Serialize;

use super::ops::open_admin_context;
use super::{drawing, report};
use crate::api::{Context, RunMode};
use crate::app::deploy::check_workers;
use crate::base::scheduler::Scheduler;
use crate::base::{Error, Result};
use crate::dedup::DISK_BYTES_PER_KEY;
use crate::lake::ledger::LedgerLayout;
use crate::lake::sink::checks as file_sink;
use crate::ops::resume_check::check_resumable;
use crate::setup::Setup;
use crate::stores::Store;
use crate::topology::{DedupScope, NodeKind, NodeRole, StatefulLogic, StatefulNode, Topology};
use crate::tuple::emitted::Port;

#[derive(Serialize)]
pub(super) struct Validation {
    name: String,
    valid: bool,
    components: Vec<Component>,
    /// With their partitions, where the servers were asked.
    topics: BTreeMap<String, Option<i32>>,
    internal_topics: Vec<String>,
    ledger: Option<String>,
    /// Where spouts of the user's own keep positions, state and dead letters.
    #[serde(skip_serializing_if = "Option::is_none")]
    storage: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mermaid: Option<String>,
    memory_bytes: usize,
    /// Set if it has a dedup or a stateful bolt.
    #[serde(skip_serializing_if = "Option::is_none")]
    state_memory_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state_dir: Option<PathBuf>,
    pub warnings: Vec<String>,
    errors: Vec<String>,
    #[serde(skip)]
    pub verdict: Result<()>,
    #[serde(skip)]
    is_offline: bool,
}

#[derive(Serialize)]
struct Component {
    name: String,
    kind: &'static str,
    inputs: Vec<Input>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grouping: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tasks: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    guarantee: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_keys_per_partition: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_bytes_per_partition: Option<u64>,
}

#[derive(Serialize)]
struct Input {
    component: String,
    /// `None` for the main one.
    output: Option<&'static str>,
}

/// `again` builds the topology once more, since this check uses its spouts up.
pub(super) async fn check_stored(setup: &Setup, again: impl Fn() -> Result<Setup>) -> Result<()> {
    check_resumable(&open_admin_context(Setup { options: setup.options.clone(), ..again()? })?)
        .await
}

pub(super) async fn validate(
    setup: &Setup,
    again: impl Fn() -> Result<Setup>,
    offline: bool,
    workers: u32,
) -> Validation {
    let mut validation = examine(setup, offline, workers).await;
    if validation.valid
        && !offline
        && let Err(error) = check_stored(setup, again).await
    {
        validation.valid = false;
        validation.errors.push(error.to_string());
        validation.verdict = Err(error);
    }
    validation
}

/// Checks all but what the topology has stored.
pub(super) async fn examine(setup: &Setup, offline: bool, workers: u32) -> Validation {
    let Setup { topology, options, .. } = setup;
    let clock = Scheduler::threaded(tokio::runtime::Handle::current()).clock();
    let context =
        topology.context(if offline { RunMode::Offline } else { RunMode::Servers }, clock);
    let spouts =
        join_all((0..topology.spouts.len()).map(|spout| check_spout(setup, spout, &context)));
    let (spouts, sink_errors) = tokio::join!(spouts, check_sinks(topology, &context));
    let mut topics = BTreeMap::new();
    let mut internal_topics = Vec::new();
    let mut errors = Vec::new();
    for (spout, (own, error)) in spouts.into_iter().enumerate() {
        let untaken = own.keys().filter_map(|topic| topology.check_taken(spout, topic).err());
        errors.extend(error.into_iter().chain(untaken.map(Error::settings)));
        let needs = options.needs(topology, spout);
        let connector = &topology.spouts[spout].1.connector;
        if !connector.is_user_code() {
            let sources = own.keys().map(String::as_str).chain(own.is_empty().then_some("TOPIC"));
            for changelog in sources.flat_map(|topic| needs.changelog_topics(topic)) {
                // All topics share that of a global dedup.
                internal_topics
                    .extend(Some(changelog).filter(|new| !internal_topics.contains(new)));
            }
        }
        internal_topics.extend(connector.slots().map(|_| needs.slot_topic(connector.group())));
        if topology.repartition_into(spout).is_some() {
            internal_topics.extend(own.into_keys())
        } else {
            topics.extend(own)
        }
    }
    let fed = topology.input_spouts().next();
    internal_topics.extend(fed.map(|(spout, _)| options.needs(topology, spout).offsets_topic()));
    internal_topics.extend(fed.map(|(spout, _)| options.needs(topology, spout).dead_letter_topic));
    errors.extend(sink_errors);
    errors.extend(
        check_workers(topology.needs_one_worker().as_deref(), topology.slots(), workers).err(),
    );
    topology.warn(&context);
    let has_state = (0..topology.spouts.len()).any(|spout| topology.has_state(spout));
    let has_own = topology.has_user_spout();
    let texts = Vec::from_iter(errors.iter().map(Error::to_string));
    let verdict = match texts.join("\nerror: ") {
        _ if errors.is_empty() => Ok(()),
        all if errors.iter().any(Error::is_in_settings) => Err(Error::settings(all)),
        all => Err(Error::fatal(all)),
    };
    Validation {
        name: topology.shown_name().to_owned(),
        valid: errors.is_empty(),
        components: (0..topology.nodes.len()).map(|id| component(topology, id)).collect(),
        internal_topics,
        storage: has_own.then(|| setup.storage.clone()),
        mermaid: None,
        topics,
        ledger: topology
            .ledger_url()
            .map(|url| format!("{url}/{}", LedgerLayout::new(&topology.name, "").ledger())),
        memory_bytes: options.memory,
        state_memory_bytes: has_state.then_some(options.state_memory),
        state_dir: options.state_dir.clone().filter(|_| has_state),
        warnings: context.warnings(),
        errors: texts,
        verdict,
        is_offline: offline,
    }
}

/// Gives its topics, with their partitions where the servers were asked.
async fn check_spout(
    setup: &Setup,
    spout: usize,
    context: &Context,
) -> (BTreeMap<String, Option<i32>>, Option<Error>) {
    let Setup { topology, options, storage, .. } = setup;
    let (node, spec) = &topology.spouts[spout];
    let listed = spec.connector.topics().iter();
    let mut topics: BTreeMap<_, _> = listed.map(|topic| (topic.clone(), None)).collect();
    let check = async {
        if !context.has_servers() {
            return Ok(());
        }
        if spec.connector.is_user_code() {
            check_store(&*crate::lake::sink::store_opener(topology)(storage)?, &topology.name)
                .await?;
        }
        let found = spec.connector.check(options.needs(topology, spout)).await?;
        topics.extend(found.into_iter().map(|(topic, count)| (topic, Some(count))));
        if topics.is_empty()
            && let Some(warning) = spec.connector.no_topics_warning()
        {
            context.warn(warning);
        }
        Ok(())
    };
    let checked: Result<()> = check.await;
    (topics, checked.err().map(|error| error.context(format!("`{}`", topology.nodes[*node].name))))
}

pub(super) async fn check_sinks(topology: &Topology, context: &Context) -> Vec<Error> {
    let open = &crate::lake::sink::store_opener(topology);
    let checks = topology.nodes.iter().enumerate().map(|(id, node)| async move {
        let checked = match &node.kind {
            NodeKind::Sink(sink) => sink.check(&context.for_task(topology.task_identity(id))).await,
            NodeKind::Bolt(bolt) => bolt(context.for_task(topology.task_identity(id))).check(),
            NodeKind::TwoPhaseSink(sink) if context.has_servers() => {
                async { file_sink::check_store(&*open(sink.spec.url())?).await }.await
            }
            _ => Ok(()),
        };
        checked
            .err()
            .map(|e| if e.is_in_settings() { e } else { e.context(format!("`{}`", node.name)) })
    });
    join_all(checks).await.into_iter().flatten().collect()
}

async fn check_store(store: &dyn Store, folder: &str) -> Result<()> {
    store.list(folder).await?;
    store.check().await
}

fn component(topology: &Topology, id: usize) -> Component {
    let node = &topology.nodes[id];
    let (guarantee, state) = match &node.kind {
        NodeKind::Stateful(bolt) if bolt.role == NodeRole::Gather => (None, None),
        NodeKind::Stateful(bolt) if bolt.role == NodeRole::RepartitionFilter => {
            (Some("drops what was sent twice".into()), None)
        }
        NodeKind::Stateful(bolt @ StatefulNode { logic: StatefulLogic::Dedup(spec), .. }) => {
            let is_moved = topology.repartitions_before(id).next().is_some();
            let scope = match spec.scope {
                DedupScope::Global => "across all partitions and topics",
                DedupScope::Auto if !is_moved => {
                    "within a partition, or across a topic if there is no Kafka key"
                }
                DedupScope::Auto | DedupScope::Partition => "within a partition",
            };
            (Some(format!("drops copies {scope}")), Some(bolt))
        }
        NodeKind::Stateful(bolt) => (None, Some(bolt)),
        NodeKind::Repartition(_) => {
            let ticks = topology
                .upstream(id)
                .any(|node| node.tick.is_some() && !matches!(node.kind, NodeKind::Manual(_)));
            let but = if ticks { "; what ticks emit, at least once" } else { "" };
            (Some(format!("exactly once if the bolts before it are deterministic{but}")), None)
        }
        NodeKind::Sink(sink) => (Some(sink.options().guarantee), None),
        NodeKind::TwoPhaseSink(_) => (Some(file_sink::GUARANTEE.into()), None),
        _ => (None, None),
    };
    let kind = node.kind.name();
    let repeats =
        topology.repeats(id).filter(|_| matches!(kind, "sink" | "stateful" | "repartition"));
    let guarantee = repeats.map(|why| format!("at least once: {why}")).or(guarantee);
    Component {
        name: node.name.to_string(),
        kind,
        inputs: node
            .inputs
            .iter()
            .map(|&(input, port)| (input, Some(port.name).filter(|_| port != Port::MAIN)))
            .chain(topology.sender_to(id).map(|sender| (sender, None)))
            .map(|(input, output)| Input {
                component: topology.nodes[input].name.to_string(),
                output,
            })
            .collect(),
        grouping: node.grouping.as_ref().map(|grouping| grouping.name),
        tasks: node.grouping.as_ref().map(|grouping| grouping.tasks),
        guarantee,
        max_keys_per_partition: state.and_then(|bolt| bolt.max_keys),
        max_bytes_per_partition: state
            .and_then(|bolt| bolt.max_keys.filter(|_| bolt.role == NodeRole::Dedup))
            .map(|keys| (keys as u64).saturating_mul(DISK_BYTES_PER_KEY)),
    }
}

impl Validation {
    pub fn report(mut self, topology: &Topology, mermaid: bool, json: bool) -> Result<()> {
        self.mermaid = mermaid.then(|| drawing::mermaid(topology));
        report::print(match &self.mermaid {
            _ if json => serde_json::to_string(&self)?,
            Some(graph) => graph.clone(),
            None => self.describe(topology)?,
        });
        self.verdict
    }

    fn describe(&self, topology: &Topology) -> Result<String> {
        let mut out = drawing::tree(topology, &|id| self.components[id].note());
        let topic = |(name, count): (&String, &Option<i32>)| {
            count.map_or(name.clone(), |count| format!("{name} ({count} partitions)"))
        };
        let topics: BTreeSet<_> = self.topics.iter().map(topic).collect();
        let topics = if topics.is_empty() {
            "those that match the pattern".into()
        } else {
            Vec::from_iter(topics).join(", ")
        };
        writeln!(out, "\ntopics           {topics}")?;
        if !self.internal_topics.is_empty() {
            writeln!(out, "internal topics  {}", self.internal_topics.join(", "))?;
        }
        if let Some(storage) = &self.storage {
            writeln!(out, "storage          {storage}")?;
        }
        if let Some(ledger) = &self.ledger {
            writeln!(out, "ledger           {ledger}")?;
        }
        writeln!(out, "memory           {}", ByteSize(self.memory_bytes as u64))?;
        if let Some(bytes) = self.state_memory_bytes {
            let folder = self.state_dir.clone().unwrap_or_else(std::env::temp_dir);
            let memory = ByteSize(bytes as u64);
            writeln!(
                out,
                "state            {memory} in memory, and the rest in {}",
                folder.display()
            )?;
        }
        self.warnings.iter().try_for_each(|warning| writeln!(out, "\nwarning: {warning}"))?;
        if self.valid {
            let unasked = if self.is_offline { "; no server was asked" } else { "" };
            write!(out, "\n`{}` is valid{unasked}", self.name)?;
        }
        Ok(out)
    }
}

impl Component {
    fn note(&self) -> String {
        let keys = self.max_keys_per_partition.map(|keys| {
            format!("state of up to {} keys for each partition", HumanCount(keys as u64))
        });
        let mut notes = Vec::from_iter(keys.into_iter().chain(self.guarantee.clone()));
        notes.extend(notes.is_empty().then(|| self.kind.to_owned()));
        notes
            .extend(self.grouping.zip(self.tasks).map(|(name, tasks)| format!("{name} × {tasks}")));
        notes.join(", ")
    }
}
