//! The job log tells which job has a topology's name, by where that job writes. Two jobs of one name
//! would share a consumer group, and each would get only a part of the records.
//!
//! Workers append without a lock. Every reader then passes over the entries that the job before
//! them objects to, so of two jobs that start at once, the first in the log has the name.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::WAYS_ON;
use crate::component::source::Source;
use crate::component::{Error, Result, versioned};
use crate::runtime::Options;
use crate::topology::{Kind, Role, Topology};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredEntry {
    version: u32,
    #[serde(flatten)]
    entry: JobEntry,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum JobEntry {
    /// Counts only if the job before it has no objection.
    Update(Job),
    /// Counts in any case, since a person has asked for it.
    Adopt(Job),
    /// A replay that rewrites rows, by its id.
    Replay(String),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Job {
    destinations: BTreeSet<String>,
    stateful_bolts: BTreeSet<String>,
}

impl Job {
    fn of(topology: &Topology) -> Self {
        let destinations = topology.nodes.iter().flat_map(|node| match &node.kind {
            Kind::Files(files) => vec![files.spec.url.clone()],
            Kind::Sink(sink) => match sink.options().destinations {
                named if named.is_empty() => vec![format!("the sink `{}`", node.name)],
                named => named,
            },
            _ => Vec::new(),
        });
        let stateful = topology.nodes.iter().filter(|node| node.role() == Some(Role::Keyed));
        Self {
            destinations: destinations.collect(),
            stateful_bolts: stateful.map(|node| node.name.to_string()).collect(),
        }
    }

    fn is_other_than(&self, new: &Self) -> bool {
        !self.destinations.is_empty() && self.destinations.is_disjoint(&new.destinations)
    }

    /// Why `new` cannot follow this job as an update.
    fn objection(&self, new: &Self, name: &str) -> Option<String> {
        let listed = |job: &Self| Vec::from_iter(job.destinations.iter().cloned()).join(", ");
        if self.is_other_than(new) {
            return Some(format!(
                "the name `{name}` belongs to a job that writes to {}, and this one writes to {}. \
                 Two jobs of one name would each get a part of the records, so give a new job another \
                 `name`. If it is the same job, stop its old workers, or submit it with --allow-orphans. {WAYS_ON}",
                listed(self),
                listed(new)
            ));
        }
        let bolt = self.stateful_bolts.difference(&new.stateful_bolts).next()?;
        Some(format!(
            "`{name}` has state for the bolt `{bolt}`, which this topology lacks. Keep that name. \
             To go on without that state, run `adopt --execute`"
        ))
    }
}

#[derive(Default)]
pub(crate) struct JobLog {
    job: Option<Job>,
    replays: Vec<String>,
}

impl JobLog {
    pub async fn read(source: &dyn Source) -> Result<Self> {
        let mut log = Self::default();
        for entry in source.job_log().await? {
            match decode(&entry)?.entry {
                JobEntry::Update(new)
                    if log.job.as_ref().is_some_and(|job| job.objection(&new, "").is_some()) => {}
                JobEntry::Update(new) | JobEntry::Adopt(new) => log.job = Some(new),
                JobEntry::Replay(id) => log.replays.push(id),
            }
        }
        Ok(log)
    }

    /// Whether the name belongs to a job that writes to none of this topology's destinations.
    pub fn has_other_job(&self, topology: &Topology) -> bool {
        self.job.as_ref().is_some_and(|job| job.is_other_than(&Job::of(topology)))
    }

    /// Why the topology may not use its name unasked.
    pub fn objection(&self, topology: &Topology) -> Option<String> {
        self.job.as_ref()?.objection(&Job::of(topology), &topology.name)
    }

    /// Fails unless the topology may use its name. `submit` has judged the state of a supervised one.
    pub fn check(&self, topology: &Topology, options: &Options) -> Result<()> {
        let is_excused =
            options.allows_orphans || (options.is_supervised && !self.has_other_job(topology));
        self.objection(topology)
            .filter(|_| !is_excused)
            .map_or(Ok(()), |why| Err(Error::fatal(why)))
    }

    /// Makes the topology the job of its name, or fails as [`check`](Self::check) does.
    pub async fn register(
        source: &dyn Source,
        topology: &Topology,
        options: &Options,
    ) -> Result<()> {
        let log = Self::read(source).await?;
        let job = Job::of(topology);
        if log.job.as_ref() == Some(&job) {
            return Ok(());
        }
        log.check(topology, options)?;
        if log.objection(topology).is_some() {
            return Self::adopt(source, topology).await;
        }
        append(source, JobEntry::Update(job)).await?;
        Self::read(source).await?.check(topology, options)
    }

    pub async fn adopt(source: &dyn Source, topology: &Topology) -> Result<()> {
        append(source, JobEntry::Adopt(Job::of(topology))).await
    }

    /// Gives a replay a number from 1 that is above that of every earlier one.
    pub async fn number_replay(source: &dyn Source, id: &str) -> Result<i64> {
        append(source, JobEntry::Replay(id.to_owned())).await?;
        let replays = Self::read(source).await?.replays;
        Ok(replays.iter().take_while(|earlier| *earlier != id).count() as i64 + 1)
    }
}

async fn append(source: &dyn Source, entry: JobEntry) -> Result<()> {
    let stored = serde_json::to_vec(&StoredEntry { version: VERSION, entry })?;
    source.append_to_job_log(stored.into()).await
}

fn decode(entry: &[u8]) -> Result<StoredEntry> {
    versioned::decode(entry, "version", VERSION)
        .map_err(|why| why.explain("an entry of the job log", "Restore it, or delete it"))
}

#[test]
fn entries_of_format_1_open_whole() {
    versioned::check_fixture("job-log-1.jsonl", "version", |line| {
        Ok(serde_json::to_vec(&decode(line)?)?)
    });
}
