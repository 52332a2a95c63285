//! Rebuilds lost files from the offsets that the ledger lists. A new file takes the place of the
//! lost one only if its lines are the same, by the checksum in the ledger.

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::time::Duration;

use crc32fast::Hasher;

use super::original_run::OriginalRun;
use super::route::{depends_on_others, trimmed};
use super::run::{ReplayRun, stop_ticks};
use super::source::RecordSupply;
use super::{MissingFile, Reopen, ReplayPlan, ReplayReport};
use crate::base::{Error, Result};
use crate::lake::encoders::contents;
use crate::lake::encoders::format::FileFormat;
use crate::lake::encoders::jsonl::Compression;
use crate::lake::ledger::{
    AppendOutcome, CommitEntry, FileRecord, History, HistoryPage, Ledger, LedgerEntry, OffsetRun,
    RepairEntry,
};
use crate::ops::audit::files::{Inventory, folder_of};
use crate::ops::audit::AuditReport;
use crate::ops::dead_letters::DeadLetterRound;
use crate::ops::{AdminContext, FileSelection, TimeRange};
use crate::stores::{STAGED, Store};
use crate::topology::NodeKind;

const JOB: &str = "repair";
const CLEARED: &str = "another run of this replay has cleared it away; try again";

#[derive(Clone, Default)]
pub(crate) struct RebuildRequest {
    pub topics: Vec<String>,
    pub period: TimeRange,
    pub files: FileSelection,
    /// Without it, nothing changes.
    pub executes: bool,
}

/// `reopen_version` builds the topology with the settings of a submitted version, if it has them.
pub(crate) async fn rebuild_missing(
    reopen: impl Reopen,
    reopen_version: impl Fn(u64) -> Result<Option<AdminContext>>,
    request: &RebuildRequest,
) -> Result<ReplayReport> {
    let admin = reopen()?;
    let mut report = ReplayReport::default();
    let mut seen = Vec::new();
    for topic in admin.topics_and_repartitions(&request.topics).await? {
        let none = || Error::settings("the topology has no file sink, so no file can be missing");
        let mut ledger = admin.ledger(&topic).await?.ok_or_else(none)?;
        if request.executes {
            // What an earlier run has recorded is published before its folder goes.
            ledger.clean_up().await?;
            ledger.clean_up_elsewhere().await?;
            for url in admin.topology.file_urls() {
                (admin.open)(&url)?.delete(&admin.layout(&topic).replay(JOB).staging()).await?;
            }
        }
        let history = || admin.history(&topic)?.ok_or_else(none);
        let inventory = take_inventory(&admin, &topic, history()?, request.period).await?;
        let mut missing = inventory.missing(&admin).await?;
        missing.retain(|(url, name), _| request.files.has(url, name));
        seen.extend(missing.keys().cloned());
        refuse_beside_foreign_files(&admin, &inventory, &request.files, &mut missing, &mut report)
            .await?;
        let mut history = history()?;
        while !missing.is_empty()
            && let Some(page) = history.next().await?
        {
            let LedgerEntry::Commit(commit) = &page.entry else { continue };
            for file in &commit.files {
                let url = file.url.as_deref().unwrap_or(admin.home());
                let Some(staged) = missing.remove(&(url.to_owned(), file.name.clone())) else {
                    continue;
                };
                let version = commit
                    .by
                    .version
                    .filter(|_| commit.by.settings != admin.options.writer_info.settings);
                let as_written =
                    || version.map_or(Ok(None), &reopen_version)?.map_or_else(&reopen, Ok);
                let loss = LostFile {
                    admin: &admin,
                    topic: &topic,
                    page: &page,
                    commit,
                    file,
                    url,
                    staged,
                };
                let outcome = match request.executes {
                    true => loss.repair(&as_written, &mut ledger).await?,
                    false => loss.check(&as_written()?, &loss.plan()).await?.map(drop),
                };
                let file_url = format!("{url}/{}", file.name);
                match outcome {
                    Ok(()) if request.executes => report.rebuilt.push(file_url),
                    Ok(()) => report
                        .would_rebuild
                        .push(MissingFile { file: file_url, records: file.lines() }),
                    Err(why) => report.refuse(file_url, why),
                }
            }
        }
        for round in DeadLetterRound::all(&admin, &topic).await? {
            let mut of_round =
                take_inventory(&admin, &topic, round.history(&admin)?, request.period).await?;
            of_round.removed.clone_from(&inventory.removed);
            let why = "it came from dead letters, whose replay cannot be repeated";
            for (url, name) in of_round.missing(&admin).await?.into_keys() {
                if request.files.has(&url, &name) {
                    report.refuse(format!("{url}/{name}"), why);
                    seen.push((url, name));
                }
            }
        }
    }
    for name in request.files.unmatched(&seen) {
        report.refuse(name.to_owned(), "no such file is missing, unless it was marked as removed");
    }
    Ok(report)
}

/// A foreign or changed file near a missing one may be what a compaction has made of it.
async fn refuse_beside_foreign_files(
    admin: &AdminContext,
    inventory: &Inventory,
    selection: &FileSelection,
    missing: &mut BTreeMap<(String, String), String>,
    report: &mut ReplayReport,
) -> Result<()> {
    let unnamed =
        Vec::from_iter(missing.keys().filter(|(url, name)| !selection.names(url, name)).cloned());
    let foreign = inventory.rewritten_near(admin, &unnamed).await?;
    for (url, name) in unnamed {
        let is_beside = |(at, other): &&(String, String)| {
            let [own, other] = [&name, other].map(|name| Path::new(folder_of(name)));
            *at == url && (other.starts_with(own) || Some(other) == own.parent())
        };
        let Some((_, other)) = foreign.iter().find(is_beside) else { continue };
        let why = format!(
            "the foreign or changed file {other} may hold its records. If so, run \
             `mark-removed --replaced`. If not, name the missing file with --file"
        );
        report.refuse(format!("{url}/{name}"), why);
        missing.remove(&(url, name));
    }
    Ok(())
}

async fn take_inventory(
    admin: &AdminContext,
    topic: &str,
    mut history: History,
    period: TimeRange,
) -> Result<Inventory> {
    let mut inventory = Inventory::default();
    while let Some(page) = history.next().await? {
        inventory.add(admin.home(), topic, &page, period, &mut AuditReport::default());
    }
    Ok(inventory)
}

/// The error is why a file cannot be rebuilt.
type OrRefusal<T> = std::result::Result<T, String>;

struct LostFile<'a> {
    admin: &'a AdminContext,
    topic: &'a str,
    /// Where it was first committed.
    page: &'a HistoryPage,
    commit: &'a CommitEntry,
    file: &'a FileRecord,
    url: &'a str,
    /// That of its latest replacement, if it has been lost before.
    staged: String,
}

impl LostFile<'_> {
    async fn repair(&self, reopen: &impl Reopen, ledger: &mut Ledger) -> Result<OrRefusal<()>> {
        let store = (self.admin.open)(self.url)?;
        let scratch = self.admin.layout(self.topic).replay(JOB).staging();
        let mut verdict = self.rebuild(reopen, &*store, &scratch).await?;
        if let Ok(replacement) = verdict.clone() {
            let by = self.admin.options.writer_info.clone();
            let entry =
                LedgerEntry::Repair(RepairEntry { missing: self.staged.clone(), by, replacement });
            match ledger.append(&entry).await? {
                AppendOutcome::At(_) => ledger.publish(entry.files()).await?,
                AppendOutcome::Refused(why) => return Ok(Err(why)),
            }
            if store.size(&self.file.name).await?.is_none() {
                verdict = Err(CLEARED.to_owned());
            }
        }
        store.delete(&scratch).await?;
        Ok(verdict.map(drop))
    }

    fn plan(&self) -> ReplayPlan {
        ReplayPlan {
            topic_id: self.page.topic_id.clone(),
            offsets: self.file.offsets(),
            sinks: vec![self.file.sink.clone()],
            ..ReplayPlan::default()
        }
    }

    /// Runs the file's records into a hidden folder, and gives the files of its own folder.
    async fn replay_hooks(
        &self,
        mut admin: AdminContext,
        scratch: &str,
        format: &FileFormat,
    ) -> Result<OrRefusal<Vec<FileRecord>>> {
        let file = self.file;
        let home = format!("{}/{scratch}", self.url);
        let plan = self.plan();
        let earliest = match self.check(&admin, &plan).await? {
            Ok(earliest) => earliest,
            Err(why) => return Ok(Err(why)),
        };
        stop_ticks(&mut admin.topology);
        for node in &mut admin.topology.nodes {
            let is_rebuilt = *node.name == file.sink;
            if let Some(spec) = node.file_spec_mut() {
                spec.url = home.clone();
                spec.roll_size = u64::MAX;
                spec.roll_age = Duration::MAX;
                if is_rebuilt {
                    spec.format = format.clone();
                }
            }
        }
        let mut original = OriginalRun::default();
        original.learn(&admin.topology, &plan, self.page, |_| false);
        let topic = self.topic.to_owned();
        let name = JOB.to_owned();
        let supply = RecordSupply::Log(earliest);
        ReplayRun {
            topic,
            name,
            home: home.clone(),
            plan,
            supply,
            original,
            bypasses_dedup: true,
            rewrite: None,
        }
        .run(admin)
        .await?;

        let layout = self.admin.layout(self.topic).replay(JOB);
        let mut history = History::new((self.admin.open)(&home)?, layout);
        let mut made = Vec::new();
        while let Some(page) = history.next().await? {
            made.extend(
                page.entry.files().iter().filter(|new| new.folder() == file.folder()).cloned(),
            );
        }
        Ok(Ok(made))
    }

    async fn rebuild(
        &self,
        reopen: &impl Reopen,
        store: &dyn Store,
        scratch: &str,
    ) -> Result<OrRefusal<FileRecord>> {
        let file = self.file;
        let admin = reopen()?;
        let settings = admin.options.writer_info.settings.clone();
        let mut sinks = admin.topology.file_sinks();
        let own = sinks.find(|(id, _)| *admin.topology.nodes[*id].name == file.sink);
        let format = match own.map(|(_, spec)| spec.format.clone()) {
            Some(FileFormat::Rows(rows)) => FileFormat::Rows(rows),
            _ => FileFormat::Lines(Compression::of_file(&file.name)),
        };
        drop(sinks);
        let mut made = self.replay_hooks(admin, scratch, &format).await?;
        // A new version of the schema has begun another file. Now the format knows them all.
        if matches!((&made, &format), (Ok(files), FileFormat::Rows(_)) if files.len() > 1) {
            store.delete(scratch).await?;
            made = self.replay_hooks(reopen()?, scratch, &format).await?;
        }
        let made = match made {
            Ok(made) => made,
            Err(why) => return Ok(Err(why)),
        };
        if let Ok([new]) = <[FileRecord; 1]>::try_from(made)
            && new.name.rsplit('.').next() == file.name.rsplit('.').next()
        {
            let staged = format!("{scratch}/{}", new.name);
            let new = FileRecord { url: file.url.clone(), staged, name: file.name.clone(), ..new };
            if has_same_lines(store, &new, file).await? {
                return if new.upload.is_some() {
                    stage_again(store, new).await
                } else {
                    Ok(Ok(new))
                };
            }
        }
        let then = &self.commit.by;
        let version =
            then.version.map_or(String::new(), |version| format!(", by version {version}"));
        Ok(Err(match then.settings == settings {
            false => format!(
                "its lines would differ, since the settings have changed. Run with those that it was written with{version}"
            ),
            true => format!(
                "its lines would differ from those written{version}: a bolt has changed or is not deterministic, or compaction has removed records"
            ),
        }))
    }

    /// Gives the earliest offset of each partition.
    async fn check(&self, admin: &AdminContext, plan: &ReplayPlan) -> Result<OrRefusal<Vec<i64>>> {
        let topology = &admin.topology;
        let topic = self.topic;
        let sink = &self.file.sink;
        let Some(node) = topology
            .find(sink)
            .filter(|&node| matches!(topology.nodes[node].kind, NodeKind::TwoPhaseSink(_)))
        else {
            return Ok(Err(format!("the topology has no file sink `{sink}` now")));
        };
        let has_ticks = self.file.runs.iter().any(|run| run.1 == OffsetRun::TICKS);
        let is_gone = admin.require_rereadable(topic).err().map(|error| error.to_string());
        let trimmed =
            topology.repartition_through(topic).map(|repartition| trimmed(topology, repartition));
        let why = trimmed.or(depends_on_others(topology.upstream(node))).or(is_gone);
        if let Some(why) =
            why.or(has_ticks.then(|| "it has lines of ticks, which do not come again".to_owned()))
        {
            return Ok(Err(why));
        }
        let log = admin.bounds(topic).await?;
        if log.id != plan.topic_id {
            return Ok(Err(format!(
                "its records were in an earlier topic `{topic}`, which was deleted"
            )));
        }
        for (&partition, offsets) in &plan.offsets {
            let (earliest, latest) = log.bounds(topic, partition)?;
            let gone = offsets.without(&(earliest..latest).into());
            if !gone.is_empty() {
                return Ok(Err(format!(
                    "retention has removed offsets {gone} of {topic}:{partition}"
                )));
            }
        }
        Ok(Ok(log.earliest))
    }
}

/// An upload can only be published under the name that it began with.
async fn stage_again(store: &dyn Store, file: FileRecord) -> Result<OrRefusal<FileRecord>> {
    let staged = format!("{}{STAGED}", file.staged);
    let mut copied = 0;
    let mut upload = store.stage(&staged, &file.name).await?;
    while copied < file.size {
        let part = store.read_part(&file.staged, copied, store.part_size()).await?;
        let Some(part) = part.filter(|part| !part.is_empty()) else {
            return Ok(Err(CLEARED.to_owned()));
        };
        copied += part.len() as u64;
        upload.write(part).await?;
    }
    Ok(Ok(FileRecord { staged, upload: upload.finish().await?, ..file }))
}

/// Partitions may interleave in another way. So the new lines are summed up by the runs of the
/// lost file, and those sums are joined in its order.
async fn has_same_lines(store: &dyn Store, new: &FileRecord, lost: &FileRecord) -> Result<bool> {
    if new.rows_sum.is_some() {
        return Ok((new.rows_sum, new.lines(), new.offsets())
            == (lost.rows_sum, lost.lines(), lost.offsets()));
    }
    // By partition, the index of each of its runs, and the lines that it still lacks.
    let mut lacking: BTreeMap<i32, VecDeque<(usize, u64)>> = BTreeMap::new();
    for (index, run) in lost.runs.iter().enumerate() {
        lacking.entry(run.0).or_default().push_back((index, run.lines()));
    }
    let mut sums = vec![Hasher::new(); lost.runs.len()];
    let partitions = new.runs.iter().map(|run| std::iter::repeat_n(run.0, run.lines() as usize));
    let mut partitions = Vec::from_iter(partitions).into_iter().flatten().peekable();
    let sum_up = |text: &[u8]| {
        for piece in text.split_inclusive(|&byte| byte == b'\n') {
            let Some(runs) = partitions.peek().and_then(|partition| lacking.get_mut(partition))
            else {
                return;
            };
            let Some((index, lines)) = runs.front_mut() else { return };
            sums[*index].update(piece);
            if piece.ends_with(b"\n") {
                *lines = lines.saturating_sub(1);
                runs.pop_front_if(|(_, lines)| *lines == 0);
                partitions.next();
            }
        }
    };
    let read =
        contents::read_through(store, &new.staged, Compression::of_file(&new.name), sum_up).await?;
    let mut whole = Hasher::new();
    sums.iter().for_each(|sum| whole.combine(sum));
    let is_whole = read.is_ok_and(|crc32| crc32 == new.crc32)
        && (new.lines(), new.offsets()) == (lost.lines(), lost.offsets());
    Ok(is_whole && whole.finalize() == lost.plain_crc32.unwrap_or(lost.crc32))
}
