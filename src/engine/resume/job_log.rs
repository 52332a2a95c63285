//! The job log records which job owns a topology's name, and identifies a job by where it writes.
//! Two jobs of one name would share a consumer group, and each would get only a part of the records.
//!
//! A worker that starts appends its job, without a lock, unless the log has that job already or the
//! worker runs a replay. Every reader skips the updates that conflict with the job before them, so of
//! two jobs that start at once, the first in the log owns the name. An adoption always counts. The
//! `adopt` command appends one, as does a worker whose conflict `submit` has allowed.
//!
//! The log also numbers the replays and seeks that write rows again, and those two commands append an
//! entry for that.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::ADOPT_ADVICE;
use super::stored_offsets::{StoredOffsets, copy_into_stale_group};
use crate::base::{Error, Result, versioned};
use crate::engine::WorkerOptions;
use crate::spi::source::Source;
use crate::topology::{NodeKind, NodeRole, Topology};

const VERSION: u32 = 1;

/// An entry as it is stored.
#[derive(Serialize, Deserialize)]
struct VersionedJobEntry {
    version: u32,
    #[serde(flatten)]
    entry: JobEntry,
}

/// One entry of the job log.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum JobEntry {
    /// A new version of the job. It counts only if it does not conflict with the job before it.
    Update(JobSignature),
    /// A job that takes over the name. It always counts, since an operator has asked for it.
    Adopt(JobSignature),
    /// A replay or a seek that writes rows of a database again, by its id. See
    /// `JobLog::number_rewrite`.
    Rewrite(String),
}

/// What identifies a job, and what it must keep from one version to the next.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct JobSignature {
    /// The URLs, tables and topics that the job's sinks write to.
    destinations: BTreeSet<String>,
    /// The names of the bolts that have state in a changelog.
    stateful_bolts: BTreeSet<String>,
    /// For each URL of the job's two-phase sinks, the paths that they write to below it.
    paths: BTreeMap<String, BTreeSet<String>>,
    /// The consumer groups that the job's settings name.
    groups: BTreeSet<String>,
}

impl JobSignature {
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

    /// Whether `new` keeps none of this job's destinations.
    fn is_other_than(&self, new: &Self) -> bool {
        !self.destinations.is_empty() && self.destinations.is_disjoint(&new.destinations)
    }

    /// Whether the only destinations that `new` keeps are URLs under which it writes to other paths.
    fn has_only_other_paths(&self, new: &Self) -> bool {
        let mut kept = self.destinations.intersection(&new.destinations).peekable();
        kept.peek().is_some()
            && kept.all(|url| match (self.paths.get(url), new.paths.get(url)) {
                (Some(own), Some(new)) => own.is_disjoint(new),
                _ => false,
            })
    }

    /// The URL of a two-phase sink that `new` has replaced with another URL.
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
                 `name`. If it is the same job, stop its old workers, or submit it with --allow-orphans. {ADOPT_ADVICE}",
                listed(self),
                listed(new)
            ));
        }
        if let Some(url) = self.moved_url(new) {
            return Some(format!(
                "`{name}` has written its earlier output under {url}, and that `url` has changed. Correct `url`, \
                 or submit the topology with --allow-orphans. {ADOPT_ADVICE}"
            ));
        }
        let bolt = self.stateful_bolts.difference(&new.stateful_bolts).next()?;
        Some(format!(
            "`{name}` has state for the bolt `{bolt}`, which this topology lacks. Keep that name. \
             To go on without that state, run `adopt --execute`"
        ))
    }
}

/// The state after all entries of the job log.
#[derive(Default)]
pub(crate) struct JobLog {
    /// The job that owns the name.
    job: Option<JobSignature>,
    /// The ids of the replays and seeks that have written rows again, oldest first.
    rewrites: Vec<String>,
}

impl JobLog {
    pub async fn read(source: &dyn Source) -> Result<Self> {
        let mut log = Self::default();
        for entry in source.job_log().await? {
            match decode(&entry)?.entry {
                JobEntry::Update(new) => {
                    let objection = log.job.as_ref().and_then(|job| job.objection(&new, ""));
                    if objection.is_none() {
                        log.job = Some(new);
                    }
                }
                JobEntry::Adopt(new) => log.job = Some(new),
                JobEntry::Rewrite(id) => log.rewrites.push(id),
            }
        }
        Ok(log)
    }

    /// Whether the name belongs to a job that writes to none of this topology's destinations.
    pub fn has_other_job(&self, topology: &Topology) -> bool {
        self.job.as_ref().is_some_and(|job| job.is_other_than(&JobSignature::of(topology)))
    }

    /// Why the topology may not use its name without an operator's consent.
    pub fn objection(&self, topology: &Topology) -> Option<String> {
        let why = self.job.as_ref()?.objection(&JobSignature::of(topology), &topology.name)?;
        Some(match topology.is_renamed() {
            true => format!(
                "{why}. This topology has that name through `renamed_from`, which a new job must not have"
            ),
            false => why,
        })
    }

    /// Fails unless the topology may use its name. A supervised worker may drop a stateful bolt,
    /// since `submit` has already checked that.
    pub fn check(&self, topology: &Topology, options: &WorkerOptions) -> Result<()> {
        let has_moved = |job: &JobSignature| job.moved_url(&JobSignature::of(topology)).is_some();
        let writes_elsewhere =
            self.has_other_job(topology) || self.job.as_ref().is_some_and(has_moved);
        let is_excused = options.allows_orphans || (options.is_supervised && !writes_elsewhere);
        match self.objection(topology) {
            Some(why) if !is_excused => Err(Error::fatal(why)),
            _ => Ok(()),
        }
    }

    /// Records the topology as the owner of its name, or fails as [`check`](Self::check) does.
    pub async fn register(
        source: &dyn Source,
        topology: &Topology,
        options: &WorkerOptions,
    ) -> Result<()> {
        let log = Self::read(source).await?;
        let job = JobSignature::of(topology);
        if log.job.as_ref() == Some(&job) {
            return Ok(());
        }
        log.check(topology, options)?;
        let first_two_phase_sink = topology.two_phase_sinks().next();
        // A new `path` is an update if the old workers are gone, or if `submit` replaces them.
        if !options.is_supervised
            && let Some((_, sink)) = first_two_phase_sink
            && log.job.as_ref().is_some_and(|running| running.has_only_other_paths(&job))
            && source.has_other_worker().await?
        {
            return Err(Error::fatal(format!(
                "the name `{}` belongs to a running job with another `{}`. Two jobs of one name \
                 would each get a part of the records, so give a new job another `name`. If it is the same \
                 job, stop its old workers first; a killed one counts for its `session.timeout.ms`",
                topology.name,
                sink.path_key()
            )));
        }
        // An objection that has passed the check is excused, and only an adoption overrides it.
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
        // Another job may have appended its entry first.
        Self::read(source).await?.check(topology, options)
    }

    /// Makes the topology the owner of its name, whatever job had it.
    pub async fn adopt(source: &dyn Source, topology: &Topology) -> Result<()> {
        let job = JobSignature::of(topology);
        if Self::read(source).await?.job.is_some_and(|before| before.groups != job.groups) {
            copy_into_stale_group(source, &topology.name).await?;
        }
        append(source, JobEntry::Adopt(job)).await
    }

    /// Returns a number for a replay or a seek, from 1 and above that of every earlier one. Its rows get
    /// write timestamps that many microseconds later, and so replace the rows that were written before.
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

/// Fails if no offsets are stored under `renamed_from`. A two-phase sink finds that mistake
/// itself, before a topic is first read.
async fn check_old_name_was_used(source: &dyn Source, topology: &Topology) -> Result<()> {
    if topology.has_two_phase_sink() {
        return Ok(());
    }
    for topic in source.topics().await? {
        let partitions = source.describe(&topic).await?.map_or(0, |info| info.partitions);
        let stored = StoredOffsets::read(source, &topology.name, &topic, partitions).await?;
        if !stored.positions().is_empty() {
            return Ok(());
        }
    }
    Err(Error::fatal(format!(
        "nothing is stored under `{}`, so the job would start from nothing. `renamed_from` must be the job's \
         very first name. For a new job, leave that key out",
        topology.name
    )))
}

async fn append(source: &dyn Source, entry: JobEntry) -> Result<()> {
    let stored = serde_json::to_vec(&VersionedJobEntry { version: VERSION, entry })?;
    source.append_to_job_log(stored.into()).await
}

fn decode(entry: &[u8]) -> Result<VersionedJobEntry> {
    versioned::decode(entry, "version", VERSION)
        .map_err(|why| why.explain("an entry of the job log", "Restore it, or delete it"))
}

#[test]
fn entries_of_format_1_round_trip() {
    versioned::check_fixture("job-log-1.jsonl", "version", |line| {
        Ok(serde_json::to_vec(&decode(line)?)?)
    });
}
