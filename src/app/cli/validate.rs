//! The command `validate`: checks a topology, and reports what it guarantees and which topics, storage
//! and memory it needs.
//!
//! Spouts, basic bolts and sinks check their own settings and servers. Other kinds of bolt have no
//! check. This module runs those checks and prints the results. `submit` runs the same checks, and
//! `local` those of the sinks and bolts. `run` does not call this module.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::PathBuf;

use bytesize::ByteSize;
use futures::future::join_all;
use serde::Serialize;

use super::ops::open_admin_context;
use super::routes::{self, Route};
use super::{drawing, report};
use crate::api::{Context, RunMode};
use crate::app::deploy::check_workers;
use crate::base::scheduler::Scheduler;
use crate::base::{Error, Result, counted};
use crate::dedup::DISK_BYTES_PER_KEY;
use crate::lake::ledger::LedgerLayout;
use crate::lake::sink::checks as file_sink;
use crate::ops::resume_check::check_resumable;
use crate::setup::Setup;
use crate::stores::Store;
use crate::topology::{NodeKind, NodeRole, RepartitionSpec, StatefulLogic, Topology};
use crate::tuple::emitted::Port;

/// The result of `validate`. Its serialized fields are the output of `--json`.
#[derive(Serialize)]
pub(super) struct Validation {
    name: String,
    valid: bool,
    components: Vec<Component>,
    /// The source topics, each with its number of partitions if the servers were contacted.
    topics: BTreeMap<String, Option<i32>>,
    /// The way of each source topic through the components.
    routes: Vec<Route>,
    internal_topics: Vec<String>,
    /// The URL of the ledger, if the topology has a file sink.
    ledger: Option<String>,
    /// `worker.storage`, if the topology has a listener or a custom spout.
    #[serde(skip_serializing_if = "Option::is_none")]
    storage: Option<String>,
    /// The topology's graph in Mermaid syntax, if it was requested.
    #[serde(skip_serializing_if = "Option::is_none")]
    mermaid: Option<String>,
    memory_bytes: usize,
    /// Set if the topology has a dedup or a stateful bolt, as is `state_dir`.
    #[serde(skip_serializing_if = "Option::is_none")]
    state_memory_bytes: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state_dir: Option<PathBuf>,
    pub warnings: Vec<String>,
    errors: Vec<String>,
    /// All errors combined into the one that the command fails with.
    #[serde(skip)]
    pub result: Result<()>,
    #[serde(skip)]
    is_offline: bool,
}

/// One node of the topology, as `validate` reports it.
#[derive(Serialize)]
struct Component {
    name: String,
    kind: &'static str,
    inputs: Vec<ComponentInput>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grouping: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tasks: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    guarantee: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_keys_per_partition: Option<usize>,
    /// The disk space that a dedup's keys need, if it has `max_keys`.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_bytes_per_partition: Option<u64>,
}

/// A stream that a component reads.
#[derive(Serialize)]
struct ComponentInput {
    component: String,
    /// The name of the upstream output, or `None` for its main output.
    output: Option<&'static str>,
}

/// Checks that the topology can resume from the offsets and ledgers that it has stored.
///
/// `rebuild` builds the topology again, because this check consumes its spouts.
pub(super) async fn check_stored(setup: &Setup, rebuild: impl Fn() -> Result<Setup>) -> Result<()> {
    let setup = Setup { options: setup.options.clone(), ..rebuild()? };
    check_resumable(&open_admin_context(setup)?).await
}

/// Runs all checks. With `offline`, no server is contacted, and the stored offsets are not checked.
/// `workers` is the planned number of workers.
pub(super) async fn validate(
    setup: &Setup,
    rebuild: impl Fn() -> Result<Setup>,
    offline: bool,
    workers: u32,
) -> Validation {
    let mut validation = validate_except_stored(setup, offline, workers).await;
    if validation.valid
        && !offline
        && let Err(error) = check_stored(setup, rebuild).await
    {
        validation.valid = false;
        validation.errors.push(error.to_string());
        validation.result = Err(error);
    }
    validation
}

/// Runs all checks except [`check_stored`].
pub(super) async fn validate_except_stored(
    setup: &Setup,
    offline: bool,
    workers: u32,
) -> Validation {
    let Setup { topology, options, .. } = setup;
    let clock = Scheduler::threaded(tokio::runtime::Handle::current()).clock();
    let mode = if offline { RunMode::Offline } else { RunMode::Servers };
    let context = topology.context(mode, clock);
    let spout_checks =
        join_all((0..topology.spouts.len()).map(|spout| check_spout(setup, spout, &context)));
    let (spouts, mut sink_errors) =
        tokio::join!(spout_checks, check_sinks_and_bolts(topology, &context));

    let internal_topics = internal_topics(setup, &spouts);
    let mut topics = BTreeMap::new();
    let mut errors = Vec::new();
    for (spout, checked) in spouts.into_iter().enumerate() {
        errors.extend(checked.error);
        for (topic, &partitions) in &checked.topics {
            if let Err(why) = topology.check_taken(spout, topic) {
                errors.push(Error::settings(why));
            }
            if let Some(count) = partitions {
                let sinks = topology.tables_taking(spout, topic);
                sinks.for_each(|(_, tables)| tables.set_partitions(topic, count));
            }
        }
        if topology.repartition_into(spout).is_none() {
            topics.extend(checked.topics);
        }
    }
    // The tables for a pattern's topics are known only now.
    if sink_errors.is_empty() && topology.has_topic_tables() {
        sink_errors = check_sinks_and_bolts(topology, &context).await;
    }
    errors.extend(sink_errors);
    errors.extend(
        check_workers(topology.needs_one_worker().as_deref(), topology.slots(), workers).err(),
    );
    topology.warn(&context);
    let routes = routes::routes(topology, topics.keys());
    routes::warn_of_unused(topology, &routes, &context);
    let has_state = (0..topology.spouts.len()).any(|spout| topology.has_state(spout));
    let has_user_spout = topology.has_user_spout();
    Validation {
        name: topology.shown_name().to_owned(),
        valid: errors.is_empty(),
        components: (0..topology.nodes.len()).map(|id| component(topology, id)).collect(),
        internal_topics,
        storage: has_user_spout.then(|| setup.storage.clone()),
        mermaid: None,
        topics,
        routes,
        ledger: topology
            .ledger_url()
            .map(|url| format!("{url}/{}", LedgerLayout::new(&topology.name, "").ledger())),
        memory_bytes: options.memory,
        state_memory_bytes: has_state.then_some(options.state_memory),
        state_dir: options.state_dir.clone().filter(|_| has_state),
        warnings: context.warnings(),
        errors: errors.iter().map(Error::to_string).collect(),
        result: combine_errors(&errors),
        is_offline: offline,
    }
}

/// Fails with one error that has the text of all `errors`, if there are any. It is a settings error
/// if any of them is one.
fn combine_errors(errors: &[Error]) -> Result<()> {
    if errors.is_empty() {
        return Ok(());
    }
    let text = Vec::from_iter(errors.iter().map(Error::to_string)).join("\nerror: ");
    if errors.iter().any(Error::is_in_settings) {
        Err(Error::settings(text))
    } else {
        Err(Error::fatal(text))
    }
}

/// Returns the topics that the topology creates for itself: changelogs, the topic for balancing by
/// load, repartitions, offsets and dead letters.
fn internal_topics(setup: &Setup, spouts: &[CheckedSpout]) -> Vec<String> {
    let Setup { topology, options, .. } = setup;
    let mut internal = Vec::new();
    for (spout, checked) in spouts.iter().enumerate() {
        let needs = options.needs(topology, spout);
        let connector = &topology.spouts[spout].1.connector;
        if !connector.is_user_code() {
            let mut sources = Vec::from_iter(checked.topics.keys().map(String::as_str));
            if sources.is_empty() {
                // The topics of a pattern are not known, so a placeholder shows the form of the names.
                sources.push("TOPIC");
            }
            for changelog in sources.into_iter().flat_map(|topic| needs.changelog_topics(topic)) {
                // All topics share the changelog of a global dedup.
                if !internal.contains(&changelog) {
                    internal.push(changelog);
                }
            }
        }
        if connector.slots().is_some() {
            internal.push(needs.slot_topic(connector.group()));
        }
        if topology.repartition_into(spout).is_some() {
            internal.extend(checked.topics.keys().cloned());
        }
    }
    if let Some((spout, _)) = topology.input_spouts().next() {
        let needs = options.needs(topology, spout);
        internal.push(needs.offsets_topic());
        internal.push(needs.dead_letter_topic);
    }
    internal
}

/// The result of checking one spout.
struct CheckedSpout {
    /// The spout's topics, each with its number of partitions if the servers were contacted.
    topics: BTreeMap<String, Option<i32>>,
    error: Option<Error>,
}

async fn check_spout(setup: &Setup, spout: usize, context: &Context) -> CheckedSpout {
    let Setup { topology, options, storage, .. } = setup;
    let (node, spec) = &topology.spouts[spout];
    let listed = spec.connector.topics().iter();
    let mut topics: BTreeMap<_, _> = listed.map(|topic| (topic.clone(), None)).collect();
    let check = async {
        if !context.has_servers() {
            return Ok(());
        }
        if spec.connector.is_user_code() {
            check_spout_storage(
                &*crate::lake::sink::store_opener(topology)(storage)?,
                &topology.name,
            )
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
    let name = &topology.nodes[*node].name;
    let error = checked.err().map(|error| error.context(format!("`{name}`")));
    CheckedSpout { topics, error }
}

/// Runs the checks of all sinks and basic bolts concurrently, and returns their errors.
pub(super) async fn check_sinks_and_bolts(topology: &Topology, context: &Context) -> Vec<Error> {
    let open = &crate::lake::sink::store_opener(topology);
    let checks = topology.nodes.iter().enumerate().map(|(id, node)| async move {
        let checked = match &node.kind {
            NodeKind::Sink(sink) => sink.check(&context.for_task(topology.task_identity(id))).await,
            NodeKind::Bolt(bolt) => bolt(context.for_task(topology.task_identity(id))).check(),
            NodeKind::TwoPhaseSink(sink) if context.has_servers() && node.file_spec().is_some() => {
                async { file_sink::check_store(&*open(sink.spec.url())?).await }.await
            }
            _ => Ok(()),
        };
        let error = checked.err()?;
        // A settings error already names its section.
        Some(if error.is_in_settings() { error } else { error.context(format!("`{}`", node.name)) })
    });
    join_all(checks).await.into_iter().flatten().collect()
}

/// Checks that `folder` can be listed, and that the store has the operations that a spout's storage
/// needs.
async fn check_spout_storage(store: &dyn Store, folder: &str) -> Result<()> {
    store.list(folder).await?;
    store.check().await
}

fn component(topology: &Topology, id: usize) -> Component {
    let node = &topology.nodes[id];

    let mut inputs = Vec::new();
    let name_of = |node: usize| topology.nodes[node].name.to_string();
    for &(input, port) in &node.inputs {
        let output = (port != Port::MAIN).then_some(port.name);
        inputs.push(ComponentInput { component: name_of(input), output });
    }
    // The spout that reads a repartition's topic gets its records from the node that writes the topic.
    if let Some(sender) = topology.sender_to(id) {
        inputs.push(ComponentInput { component: name_of(sender), output: None });
    }

    let mut max_keys = None;
    let mut max_bytes = None;
    if let NodeKind::Stateful(bolt) = &node.kind
        && !matches!(bolt.role, NodeRole::Gather | NodeRole::RepartitionFilter)
    {
        max_keys = bolt.max_keys;
        if bolt.role == NodeRole::Dedup {
            max_bytes = max_keys.map(|keys| (keys as u64).saturating_mul(DISK_BYTES_PER_KEY));
        }
    }

    Component {
        name: node.name.to_string(),
        kind: node.kind.name(),
        inputs,
        grouping: node.grouping.as_ref().map(|grouping| grouping.name),
        tasks: node.grouping.as_ref().map(|grouping| grouping.tasks),
        guarantee: guarantee(topology, id),
        max_keys_per_partition: max_keys,
        max_bytes_per_partition: max_bytes,
    }
}

/// Returns what a node guarantees, if it makes a guarantee.
fn guarantee(topology: &Topology, id: usize) -> Option<String> {
    let guarantee = match &topology.nodes[id].kind {
        NodeKind::Spout | NodeKind::Bolt(_) | NodeKind::Async(_) | NodeKind::Manual(_) => {
            return None;
        }
        NodeKind::Stateful(bolt) if bolt.role == NodeRole::Gather => return None,
        NodeKind::Stateful(bolt) if bolt.role == NodeRole::RepartitionFilter => {
            Some(RepartitionSpec::FILTER_GUARANTEE.to_owned())
        }
        NodeKind::Stateful(bolt) => match &bolt.logic {
            StatefulLogic::Dedup(spec) => Some(spec.guarantee(topology, id)),
            StatefulLogic::Bolt { .. } => None,
        },
        NodeKind::Repartition(_) => Some(topology.repartition_guarantee(id)),
        NodeKind::Sink(sink) => Some(sink.options().guarantee),
        NodeKind::TwoPhaseSink(sink) => Some(sink.spec.guarantee().to_owned()),
    };

    // A node that may receive a record twice cannot promise more than at least once.
    match topology.why_repeats(id) {
        Some(why) => Some(format!("at least once: {why}")),
        None => guarantee,
    }
}

impl Validation {
    /// Prints the result as JSON, as a Mermaid graph or as text. Fails if the topology is not
    /// valid.
    pub fn report(mut self, topology: &Topology, mermaid: bool, json: bool) -> Result<()> {
        self.mermaid = mermaid.then(|| drawing::mermaid(topology));
        report::print(match &self.mermaid {
            _ if json => serde_json::to_string(&self)?,
            Some(graph) => graph.clone(),
            None => self.describe(topology)?,
        });
        self.result
    }

    /// Returns the report as text: the graph as a tree, and then what the topology needs.
    fn describe(&self, topology: &Topology) -> Result<String> {
        let mut out = drawing::tree(topology, &|id| self.components[id].note());
        if self.routes.len() > 1 {
            write!(out, "\n{}", routes::describe(&self.routes))?;
        }
        let topic = |(name, count): (&String, &Option<i32>)| {
            count.map_or(name.clone(), |count| format!("{name} ({})", counted(count, "partition")))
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
            let offline_note = if self.is_offline { "; no server was contacted" } else { "" };
            write!(out, "\n`{}` is valid{offline_note}", self.name)?;
        }
        Ok(out)
    }
}

impl Component {
    /// Returns the text that follows the component's name in the tree.
    fn note(&self) -> String {
        let mut notes = Vec::new();
        if let Some(keys) = self.max_keys_per_partition {
            notes.push(format!("state of up to {} for each partition", counted(keys, "key")));
        }
        notes.extend(self.guarantee.clone());
        if notes.is_empty() {
            notes.push(self.kind.to_owned());
        }
        if let (Some(grouping), Some(tasks)) = (self.grouping, self.tasks) {
            notes.push(format!("{grouping} × {tasks}"));
        }
        notes.join(", ")
    }
}
