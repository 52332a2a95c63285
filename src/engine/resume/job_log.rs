//! The job log tells which job has a topology's name, by where that job writes. Two jobs of one name
//! would share a consumer group, and each would get only a part of the records.
//!
//! Workers append without a lock. Every reader then passes over the entries that the job before
//! them objects to, so of two jobs that start at once, the first in the log has the name.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::WAYS_ON;
use super::stored_offsets::{StoredOffsets, copy_into_stale_group};
use crate::base::{Error, Result, versioned};
use crate::engine::WorkerOptions;
use crate::spi::source::Source;
use crate::topology::{NodeKind, NodeRole, Topology};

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
    /// A replay or a seek that writes rows again, by its id.
    Rewrite(String),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Job {
    destinations: BTreeSet<String>,
    stateful_bolts: BTreeSet<String>,
    /// By the URL of its file sinks, their `path`s.
    paths: BTreeMap<String, BTreeSet<String>>,
    /// The consumer groups that its settings name.
    groups: BTreeSet<String>,
}

impl Job {
    fn of(topology: &Topology) -> Self {
        let destinations = topology.nodes.iter().flat_map(|node| match &node.kind {
            NodeKind::TwoPhaseSink(sink) => vec![sink.spec.url().to_owned()],
            NodeKind::Sink(sink) => match sink.options().destinations {
                named if named.is_empty() => vec![format!("the sink `{}`", node.name)],
                named => named,
            },
            _ => Vec::new(),
        });
        let stateful = topology.nodes.iter().filter(|node| node.role() == Some(NodeRole::Keyed));
        let mut paths: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for (_, spec) in topology.two_phase_sinks() {
            paths.entry(spec.url().to_owned()).or_default().insert(spec.path().to_owned());
        }
        let groups = topology.spouts.iter().filter_map(|(_, spout)| spout.connector.group());
        Self {
            paths,
            groups: groups.map(str::to_owned).collect(),
            destinations: destinations.collect(),
            stateful_bolts: stateful.map(|node| node.name.to_string()).collect(),
        }
    }

    fn is_other_than(&self, new: &Self) -> bool {
        !self.destinations.is_empty() && self.destinations.is_disjoint(&new.destinations)
    }

    /// Whether all that `new` has kept are URLs of file sinks, under which it has other paths.
    fn has_only_other_paths(&self, new: &Self) -> bool {
        let mut kept = self.destinations.intersection(&new.destinations).peekable();
        kept.peek().is_some()
            && kept.all(|url| {
                self.paths
                    .get(url)
                    .zip(new.paths.get(url))
                    .is_some_and(|(own, new)| own.is_disjoint(new))
            })
    }

    /// The URL of a file sink that `new` has given up for another.
    fn moved_url(&self, new: &Self) -> Option<&str> {
        let has_new_url = new.paths.keys().any(|url| !self.paths.contains_key(url));
        self.paths
            .keys()
            .find(|url| has_new_url && !new.paths.contains_key(*url))
            .map(String::as_str)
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
        if let Some(url) = self.moved_url(new) {
            return Some(format!(
                "`{name}` has its files so far under {url}, and that `url` has changed. Correct it, or \
                 submit this with --allow-orphans. {WAYS_ON}"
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
    rewrites: Vec<String>,
}

impl JobLog {
    pub async fn read(source: &dyn Source) -> Result<Self> {
        let mut log = Self::default();
        for entry in source.job_log().await? {
            match decode(&entry)?.entry {
                JobEntry::Update(new)
                    if log.job.as_ref().is_some_and(|job| job.objection(&new, "").is_some()) => {}
                JobEntry::Update(new) | JobEntry::Adopt(new) => log.job = Some(new),
                JobEntry::Rewrite(id) => log.rewrites.push(id),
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
        let why = self.job.as_ref()?.objection(&Job::of(topology), &topology.name)?;
        Some(match topology.is_renamed() {
            true => format!(
                "{why}. This topology has that name through `renamed_from`, which a new job must not have"
            ),
            false => why,
        })
    }

    /// Fails unless the topology may use its name. `submit` has judged the state of a supervised one.
    pub fn check(&self, topology: &Topology, options: &WorkerOptions) -> Result<()> {
        let has_moved = |job: &Job| job.moved_url(&Job::of(topology)).is_some();
        let writes_elsewhere =
            self.has_other_job(topology) || self.job.as_ref().is_some_and(has_moved);
        let is_excused = options.allows_orphans || (options.is_supervised && !writes_elsewhere);
        self.objection(topology)
            .filter(|_| !is_excused)
            .map_or(Ok(()), |why| Err(Error::fatal(why)))
    }

    /// Makes the topology the job of its name, or fails as [`check`](Self::check) does.
    pub async fn register(
        source: &dyn Source,
        topology: &Topology,
        options: &WorkerOptions,
    ) -> Result<()> {
        let log = Self::read(source).await?;
        let job = Job::of(topology);
        if log.job.as_ref() == Some(&job) {
            return Ok(());
        }
        log.check(topology, options)?;
        // A new `path` is an update if the old workers are gone, or if `submit` replaces them.
        if !options.is_supervised
            && log.job.as_ref().is_some_and(|running| running.has_only_other_paths(&job))
            && source.has_other_worker().await?
        {
            return Err(Error::fatal(format!(
                "the name `{}` belongs to a running job with another `files.path`. Two jobs of one name \
                 would each get a part of the records, so give a new job another `name`. If it is the same \
                 job, stop its old workers first; a killed one counts for its `session.timeout.ms`",
                topology.name
            )));
        }
        if log.objection(topology).is_some() {
            return Self::adopt(source, topology).await;
        }
        match &log.job {
            Some(before) if before.groups != job.groups => {
                copy_into_stale_group(source, &topology.name).await?
            }
            None if topology.is_renamed() => check_old_name_was_used(source, topology).await?,
            _ => {}
        }
        append(source, JobEntry::Update(job)).await?;
        Self::read(source).await?.check(topology, options)
    }

    pub async fn adopt(source: &dyn Source, topology: &Topology) -> Result<()> {
        let job = Job::of(topology);
        if Self::read(source).await?.job.is_some_and(|before| before.groups != job.groups) {
            copy_into_stale_group(source, &topology.name).await?;
        }
        append(source, JobEntry::Adopt(job)).await
    }

    /// Gives a replay or a seek a number from 1 that is above that of every earlier one. Its rows are
    /// written so many microseconds later, and so replace those that their records wrote before.
    pub async fn number_rewrite(source: &dyn Source, id: &str) -> Result<i64> {
        append(source, JobEntry::Rewrite(id.to_owned())).await?;
        let rewrites = Self::read(source).await?.rewrites;
        Ok(rewrites.iter().take_while(|earlier| *earlier != id).count() as i64 + 1)
    }

    /// The number of the latest rewrite, or 0.
    pub fn last_rewrite(&self) -> i64 {
        self.rewrites.len() as i64
    }
}

/// Fails if no offsets are stored under `renamed_from`. With a file sink,
/// `check_not_written_by_another` finds that mistake instead.
async fn check_old_name_was_used(source: &dyn Source, topology: &Topology) -> Result<()> {
    if topology.has_two_phase_sink() {
        return Ok(());
    }
    for topic in source.topics().await? {
        let partitions = source.describe(&topic).await?.map_or(0, |info| info.partitions);
        if !StoredOffsets::read(source, &topology.name, &topic, partitions)
            .await?
            .positions()
            .is_empty()
        {
            return Ok(());
        }
    }
    Err(Error::fatal(format!(
        "nothing is stored under `{}`, so it would start from nothing. `renamed_from` must be the job's \
         very first name. For a new job, leave that key out",
        topology.name
    )))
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
