//! Where a version keeps its durable data: the ledger (the file sinks' log of commits), files,
//! committed offsets and state.
//!
//! `submit` and `rollback` compare the footprints of two versions. Without `--allow-orphans`, they
//! refuse an update that would orphan data, meaning that the new version would no longer read it.
//! Moving a file sink counts only if the ledger moves with it.
//!
//! `cli::execute` also checks that a submitted worker, or another command on a submitted version
//! without `--set`, has the whole footprint that was submitted.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::{Error, Result};
use crate::setup::Setup;
use crate::spi::repartition::REPARTITION_SUFFIX;
use crate::topology::dedup::DedupSpec;
use crate::topology::{DedupScope, NodeRole};

/// The key in `groups` for a spout that subscribes to a pattern.
const ANY_TOPIC: &str = "*";

/// The locations of a version's durable data. It is stored in `version.json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Footprint {
    name: String,
    /// The URL of the ledger.
    ledger: Option<String>,
    /// The setting `worker.storage`, if a custom spout stores anything there.
    storage: Option<String>,
    /// The URLs of the file sinks.
    files: BTreeSet<String>,
    /// The consumer group of each topic.
    groups: BTreeMap<String, String>,
    /// The names of the custom spouts that commit offsets.
    own_spouts: BTreeSet<String>,
    /// For the state of each stateful bolt, whether the bolt is a dedup.
    state: BTreeMap<String, bool>,
}

impl Footprint {
    pub fn of(setup: &Setup) -> Self {
        let topology = &setup.topology;
        let mut groups = BTreeMap::new();
        let mut own_spouts = BTreeSet::new();
        let mut uses_storage = false;
        for (spout, connector) in
            topology.spouts.iter().map(|(_, spout)| &spout.connector).enumerate()
        {
            uses_storage |= connector.is_user_code()
                && !(topology.is_transient(spout) && connector.spout_options().takes_rejects);
            let group = connector.group().unwrap_or(&topology.name);
            let any = [ANY_TOPIC.to_owned()];
            let topics =
                Some(connector.topics()).filter(|topics| !topics.is_empty()).unwrap_or(&any);
            match connector.is_user_code() {
                true if topology.is_transient(spout) => {}
                true => own_spouts.extend(topics.iter().cloned()),
                false => {
                    groups.extend(topics.iter().map(|topic| (topic.clone(), group.to_owned())))
                }
            }
        }
        // State belongs to partitions, so it is lost if a bolt moves across a repartition. The name
        // of a bolt's state therefore includes the repartitions before it, as in `count@by-user`.
        let state_name = |id: usize| {
            let repartitions = topology
                .repartitions_before(id)
                .map(|repartition| format!("@{}", topology.nodes[repartition.sender].name));
            let is_global =
                |(dedup, spec): (_, &DedupSpec)| dedup == id && spec.scope == DedupScope::Global;
            match topology.dedups().any(is_global) {
                true => format!("{}@global", topology.nodes[id].name),
                false => topology.nodes[id].name.to_string() + &String::from_iter(repartitions),
            }
        };
        let state = topology
            .stateful()
            .filter(|(_, bolt)| matches!(bolt.role, NodeRole::Keyed | NodeRole::Dedup))
            .map(|(id, bolt)| (state_name(id), bolt.role == NodeRole::Dedup));
        Self {
            name: topology.name.clone(),
            ledger: topology.ledger_url().map(str::to_owned),
            storage: uses_storage.then(|| setup.storage.clone()),
            files: topology.file_sinks().map(|(_, spec)| spec.url.clone()).collect(),
            groups,
            own_spouts,
            state: state.collect(),
        }
    }

    /// Returns the `file:` URLs, which only the machine that writes them can read.
    pub fn local_urls(&self) -> impl Iterator<Item = &String> {
        self.files.iter().chain(&self.storage).filter(|url| url.starts_with("file:"))
    }

    /// Converts a footprint of format 1, in which a global dedup came after the repartition
    /// `by-key`. The `new` version takes over that repartition's keys and waiting records, so they
    /// are not orphans.
    fn migrated(&self, new: &Self) -> Self {
        let mut old = self.clone();
        if new.state.contains_key("dedup@global") && old.state.remove("dedup@by-key").is_some() {
            old.state.insert("dedup@global".to_owned(), true);
            old.groups.remove(&format!("{}.by-key{}", old.name, REPARTITION_SUFFIX));
        }
        old
    }

    /// Describes each piece of data that `new` would orphan, and how to keep it.
    fn orphans(&self, new: &Self) -> Vec<String> {
        let mut orphans = Vec::new();
        if let Some(url) = self.ledger.as_ref().filter(|_| self.ledger != new.ledger) {
            orphans.push(format!(
                "the ledger at {url}, the only record of what is published. To keep it, keep a file \
                 sink there with `ledger = true`"
            ));
        }
        if let Some(url) = self.storage.as_ref().filter(|_| self.storage != new.storage) {
            orphans.push(format!(
                "the committed offsets and state at {url}. To keep them, set `worker.storage` to that"
            ));
        }
        for spout in self.own_spouts.difference(&new.own_spouts) {
            orphans.push(format!(
                "the committed offsets of the spout `{spout}`. To keep them, do not rename or remove that spout"
            ));
        }
        for (bolt, _) in self.state.iter().filter(|&(bolt, kind)| new.state.get(bolt) != Some(kind))
        {
            orphans.push(format!(
                "the state of `{bolt}`. To keep it, keep a bolt of that name and kind, and the scope of a dedup"
            ));
        }
        for topic in self.groups.keys() {
            if topic.ends_with(REPARTITION_SUFFIX) && !new.groups.contains_key(topic) {
                orphans.push(format!(
                    "the records that wait in `{topic}`. To keep them, keep that repartition, or \
                     first kill the topology and run it with --until-end"
                ));
            }
        }
        // A consumer group's offsets are orphaned if one of its topics is still read, but only by
        // other groups. A pattern may match any topic except a repartition's.
        let pattern_covers = |pattern: &str, topic: &str| {
            pattern == ANY_TOPIC && !topic.ends_with(REPARTITION_SUFFIX)
        };
        let may_overlap = |a: &str, b: &str| a == b || pattern_covers(a, b) || pattern_covers(b, a);
        let changes_group = |&(topic, group): &(&String, &String)| {
            let mut groups =
                new.groups.iter().filter(|(other, _)| may_overlap(topic, other)).peekable();
            groups.peek().is_some() && groups.all(|(_, other)| other != group)
        };
        for group in
            BTreeSet::from_iter(self.groups.iter().filter(changes_group).map(|(_, group)| group))
        {
            orphans.push(format!(
                "the offsets of the consumer group `{group}`. To keep them, keep that `group`"
            ));
        }
        orphans
    }

    /// Fails if updating to `new` would orphan any data.
    pub(super) fn check_update(&self, new: &Self) -> Result<()> {
        let orphans = self.migrated(new).orphans(new);
        if orphans.is_empty() {
            return Ok(());
        }
        Err(Error::settings(format!(
            "this update would leave behind:\n- {}\nTo abandon these, add --allow-orphans. To start \
             afresh beside the running topology, submit under another `name`",
            orphans.join("\n- ")
        )))
    }

    /// Fails if the footprint that a worker has `found` differs from this one. That happens if its
    /// environment variables are not those of the `submit`, as after a reboot or in a cluster.
    pub fn check_worker(&self, found: &Self) -> Result<()> {
        if self.migrated(found) == *found {
            return Ok(());
        }
        let submitted = serde_json::json!(self);
        let actual = serde_json::json!(found);
        let parts = submitted
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(part, value)| actual[part] != **value);
        let parts = Vec::from_iter(
            parts.map(|(part, value)| format!("{part} {} in place of {value}", actual[part])),
        );
        Err(Error::settings(format!(
            "this worker has {}. Give it the program and the variables that were submitted",
            parts.join(", and ")
        )))
    }
}
