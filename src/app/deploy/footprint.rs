//! Where a version keeps what must outlive it, and the updates that would leave that behind.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::{Error, Result};
use crate::setup::Setup;
use crate::spi::repartition::REPARTITION_SUFFIX;
use crate::topology::dedup::DedupSpec;
use crate::topology::{DedupScope, NodeRole};

/// What stands for the topics of a spout that has a pattern.
const ANY_TOPIC: &str = "*";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Footprint {
    name: String,
    ledger: Option<String>,
    /// That of spouts of the user's own.
    storage: Option<String>,
    /// The URLs of the file sinks.
    files: BTreeSet<String>,
    /// By topic.
    groups: BTreeMap<String, String>,
    own_spouts: BTreeSet<String>,
    /// By stateful bolt, whether it is a dedup.
    state: BTreeMap<String, bool>,
}

impl Footprint {
    pub fn of(setup: &Setup) -> Self {
        let topology = &setup.topology;
        let mut groups = BTreeMap::new();
        let mut own_spouts = BTreeSet::new();
        let mut stores = false;
        for (spout, connector) in
            topology.spouts.iter().map(|(_, spout)| &spout.connector).enumerate()
        {
            stores |= connector.is_user_code()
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
        // State belongs to partitions, so it does not follow a bolt across a repartition.
        let place = |id: usize| {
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
            .map(|(id, bolt)| (place(id), bolt.role == NodeRole::Dedup));
        Self {
            name: topology.name.clone(),
            ledger: topology.ledger_url().map(str::to_owned),
            storage: stores.then(|| setup.storage.clone()),
            files: topology.file_sinks().map(|(_, spec)| spec.url.clone()).collect(),
            groups,
            own_spouts,
            state: state.collect(),
        }
    }

    /// The URLs that only the machine that writes them can see.
    pub fn local_urls(&self) -> impl Iterator<Item = &String> {
        self.files.iter().chain(&self.storage).filter(|url| url.starts_with("file:"))
    }

    /// A footprint of format 1 in today's terms. A global dedup was behind a repartition then, whose
    /// keys and waiting records `new` takes over.
    fn migrated(&self, new: &Self) -> Self {
        let mut old = self.clone();
        if new.state.contains_key("dedup@global") && old.state.remove("dedup@by-key").is_some() {
            old.state.insert("dedup@global".to_owned(), true);
            old.groups.remove(&format!("{}.by-key{}", old.name, REPARTITION_SUFFIX));
        }
        old
    }

    /// Each thing that `new` would leave behind, and how to keep it.
    fn orphans(&self, new: &Self) -> Vec<String> {
        let mut orphans = Vec::new();
        if let Some(url) = self.ledger.as_ref().filter(|_| self.ledger != new.ledger) {
            orphans.push(format!(
                "the ledger at {url}, which alone knows what is published. To keep it, keep a file \
                 sink there with `ledger = true`"
            ));
        }
        if let Some(url) = self.storage.as_ref().filter(|_| self.storage != new.storage) {
            orphans.push(format!(
                "the positions and state at {url}. To keep them, set `worker.storage` to that"
            ));
        }
        for spout in self.own_spouts.difference(&new.own_spouts) {
            orphans
                .push(format!("the position of the spout `{spout}`. To keep it, keep that name"));
        }
        for (bolt, _) in self.state.iter().filter(|&(bolt, kind)| new.state.get(bolt) != Some(kind))
        {
            orphans.push(format!(
                "the state of `{bolt}`. To keep it, keep a bolt of that name and kind, and the scope of a dedup"
            ));
        }
        for topic in self
            .groups
            .keys()
            .filter(|topic| topic.ends_with(REPARTITION_SUFFIX) && !new.groups.contains_key(*topic))
        {
            orphans.push(format!("the records that wait in `{topic}`. To keep them, keep that repartition, or first kill the topology and run it with --until-end"));
        }
        let matches =
            |any: &str, topic: &str| any == ANY_TOPIC && !topic.ends_with(REPARTITION_SUFFIX);
        let meets = |a: &str, b: &str| a == b || matches(a, b) || matches(b, a);
        let moves = |&(topic, group): &(&String, &String)| {
            let mut groups = new.groups.iter().filter(|(other, _)| meets(topic, other)).peekable();
            groups.peek().is_some() && groups.all(|(_, other)| other != group)
        };
        for group in BTreeSet::from_iter(self.groups.iter().filter(moves).map(|(_, group)| group)) {
            orphans.push(format!(
                "the offsets of the group `{group}`. To keep them, keep that `group`"
            ));
        }
        orphans
    }

    pub(super) fn check_update(&self, new: &Self) -> Result<()> {
        let orphans = self.migrated(new).orphans(new);
        if orphans.is_empty() {
            return Ok(());
        }
        Err(Error::settings(format!(
            "this update would leave behind:\n- {}\nTo go on without, add --allow-orphans. To start \
             afresh beside the running topology, submit under another `name`",
            orphans.join("\n- ")
        )))
    }

    /// A worker's variables may differ from those of its submit, after a reboot or in a cluster.
    pub fn check_worker(&self, found: &Self) -> Result<()> {
        if self.migrated(found) == *found {
            return Ok(());
        }
        let [then, now] = [self, found].map(|footprint| serde_json::json!(footprint));
        let parts =
            then.as_object().into_iter().flatten().filter(|(part, value)| now[part] != **value);
        let parts = Vec::from_iter(
            parts.map(|(part, value)| format!("{part} {} in place of {value}", now[part])),
        );
        Err(Error::settings(format!(
            "this worker has {}. Give it the program and the variables that were submitted",
            parts.join(", and ")
        )))
    }
}
