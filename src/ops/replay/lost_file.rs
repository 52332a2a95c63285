//! Rebuilds one missing file for `replay --missing`. The file's records are replayed into a scratch
//! folder. If the result has the same lines as the ledger's checksum describes, a repair entry commits
//! it, and it is published under the lost file's name. Otherwise the file is refused, and the live
//! ledger does not change.

use std::time::Duration;

use super::obstacles::{depends_on_others, repartition_refusal};
use super::original_run::OriginalRun;
use super::run::{ReplayRun, stop_ticks};
use super::same_lines::has_same_lines;
use super::source::RecordSupply;
use super::{Reopen, ReplayPlan};
use crate::base::Result;
use crate::lake::encoders::format::FileFormat;
use crate::lake::encoders::jsonl::Compression;
use crate::lake::ledger::{
    AppendOutcome, CommitEntry, FileRecord, History, HistoryEntry, Ledger, LedgerEntry, OffsetRun,
    RepairEntry,
};
use crate::ops::AdminContext;
use crate::stores::{STAGED, Store};
use crate::topology::NodeKind;

/// The name of the replay that rebuilds files. Its staging folder is the scratch space.
pub(super) const REPAIR_JOB: &str = "repair";

/// The reason for a refusal when a concurrent repair has deleted the scratch folder.
const CLEARED: &str = "another run of this replay has deleted the rebuilt file; try again";

/// A value, or the reason why a file cannot be rebuilt. A refusal is reported and the command goes
/// on, whereas an error ends the command.
pub(super) type OrRefusal<T> = std::result::Result<T, String>;

/// A committed file that is missing from the store.
pub(super) struct LostFile<'a> {
    pub admin: &'a AdminContext,
    pub topic: &'a str,
    /// The ledger entry that first committed the file.
    pub history_entry: &'a HistoryEntry,
    /// The commit in `history_entry`.
    pub commit: &'a CommitEntry,
    pub file: &'a FileRecord,
    /// The URL of the file's sink.
    pub url: &'a str,
    /// The staged path by which the repair entry names the file. If the file was rebuilt before,
    /// this is the staged path of its latest replacement.
    pub staged: String,
}

impl LostFile<'_> {
    /// Rebuilds the file, appends a repair entry to `ledger`, and publishes the new file.
    pub async fn repair(&self, reopen: &impl Reopen, ledger: &mut Ledger) -> Result<OrRefusal<()>> {
        let store = (self.admin.open)(self.url)?;
        let scratch = self.admin.layout(self.topic).replay(REPAIR_JOB).staging();
        let mut outcome = self.rebuild(reopen, &*store, &scratch).await?;
        if let Ok(replacement) = outcome.clone() {
            let by = self.admin.options.writer_info.clone();
            let entry =
                LedgerEntry::Repair(RepairEntry { missing: self.staged.clone(), by, replacement });
            match ledger.append(&entry).await? {
                AppendOutcome::At(_) => ledger.publish(entry.files()).await?,
                AppendOutcome::Refused(why) => return Ok(Err(why)),
            }
            if store.size(&self.file.name).await?.is_none() {
                outcome = Err(CLEARED.to_owned());
            }
        }
        store.delete(&scratch).await?;
        Ok(outcome.map(drop))
    }

    /// Returns a plan that runs the file's records into the file's sink only.
    pub fn plan(&self) -> ReplayPlan {
        ReplayPlan {
            topic_id: self.history_entry.topic_id.clone(),
            offsets: self.file.offsets(),
            sinks: vec![self.file.sink.clone()],
            ..ReplayPlan::default()
        }
    }

    /// Replays the file's records into the hidden folder `scratch`. Returns the new files that
    /// belong in the same folder as the lost one.
    async fn rerun(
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

        // Redirect all file sinks to the scratch folder, and lift their size and age limits, so
        // that one file results.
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
        // `|_| false`: dedup's decisions on whole messages are not needed. The plan has only the offsets
        // that were in the file, and the run bypasses dedup.
        original.learn(&admin.topology, &plan, self.history_entry, |_| false);
        let topic = self.topic.to_owned();
        let name = REPAIR_JOB.to_owned();
        let supply = RecordSupply::Log(earliest);
        ReplayRun {
            topic,
            name,
            home: home.clone(),
            plan,
            supply,
            original,
            is_repair: true,
            rewrite: None,
        }
        .run(admin)
        .await?;

        let layout = self.admin.layout(self.topic).replay(REPAIR_JOB);
        let mut history = History::new((self.admin.open)(&home)?, layout);
        let mut new_files = Vec::new();
        while let Some(history_entry) = history.next().await? {
            new_files.extend(
                history_entry
                    .entry
                    .files()
                    .iter()
                    .filter(|new| new.folder() == file.folder())
                    .cloned(),
            );
        }
        Ok(Ok(new_files))
    }

    /// Builds a replacement in `scratch`, and returns its record if it has the same lines as the
    /// lost file.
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
        let mut new_files = self.rerun(admin, scratch, &format).await?;
        // A new schema version in the middle of the records has started a second file. `format` has
        // learned all versions in the first run, so a second run writes one file for them.
        if matches!((&new_files, &format), (Ok(files), FileFormat::Rows(_)) if files.len() > 1) {
            store.delete(scratch).await?;
            new_files = self.rerun(reopen()?, scratch, &format).await?;
        }
        let new_files = match new_files {
            Ok(new_files) => new_files,
            Err(why) => return Ok(Err(why)),
        };
        // Elements of one message whose schemas do not merge, such as the branches of an Avro union,
        // have a file for each schema. Only one of those has the lost file's rows.
        let has_same_extension =
            |new: &FileRecord| new.name.rsplit('.').next() == file.name.rsplit('.').next();
        for new in new_files.into_iter().filter(has_same_extension) {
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
        let writer = &self.commit.by;
        let by_version = match writer.version {
            Some(version) => format!(", which version {version} wrote"),
            None => String::new(),
        };
        let cause = if writer.settings == settings {
            "a bolt has changed or is not deterministic, or compaction has removed records"
        } else {
            "the settings have changed. Run the replay with the original settings"
        };
        Ok(Err(format!("the rebuilt file would differ from the lost file{by_version}: {cause}")))
    }

    /// Checks that the topology and the source can produce the file again. Returns the earliest
    /// offset of each partition.
    pub async fn check(
        &self,
        admin: &AdminContext,
        plan: &ReplayPlan,
    ) -> Result<OrRefusal<Vec<i64>>> {
        let topology = &admin.topology;
        let topic = self.topic;
        let sink = &self.file.sink;
        let Some(node) = topology
            .find(sink)
            .filter(|&node| matches!(topology.nodes[node].kind, NodeKind::TwoPhaseSink(_)))
        else {
            return Ok(Err(format!("the topology has no file sink `{sink}` any more")));
        };
        if let Some(repartition) = topology.repartition_through(topic) {
            return Ok(Err(repartition_refusal(topology, repartition)));
        }
        if let Some(why) = depends_on_others(topology.upstream(node)) {
            return Ok(Err(why));
        }
        if let Err(error) = admin.require_rereadable(topic) {
            return Ok(Err(error.to_string()));
        }
        if self.file.runs.iter().any(|run| run.first_offset == OffsetRun::TICKS) {
            return Ok(Err(
                "the file has lines that ticks emitted, and ticks cannot be replayed".to_owned()
            ));
        }

        let bounds = admin.bounds(topic).await?;
        if bounds.id != plan.topic_id {
            return Ok(Err(format!(
                "the file's records were in an earlier topic `{topic}`, which was deleted"
            )));
        }
        for (&partition, offsets) in &plan.offsets {
            let (earliest, latest) = bounds.of_partition(topic, partition)?;
            let gone = offsets.without(&(earliest..latest).into());
            if !gone.is_empty() {
                return Ok(Err(format!(
                    "retention has removed {} of {topic}:{partition}",
                    gone.in_words()
                )));
            }
        }
        Ok(Ok(bounds.earliest))
    }
}

/// Copies a rebuilt file into a new upload with the lost file's name. An object store can complete
/// an upload only under the name that it began with.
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
