//! What became of one record.

use serde::Serialize;

use super::AdminContext;
use super::dead_letters::{DeadLetterReader, DeadLetterRound, Dismissal};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::{Error, Result};
use crate::engine::observe::status::time_text;
use crate::lake::ledger::{
    CommitEntry, FileRecord, HistoryPage, LedgerEntry, Presence, RemovalEntry, RemovalKind,
    WriterInfo, locate,
};
use crate::repartition::stamp::ProducerId;
use crate::topology::RepartitionSpec;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Trace {
    /// The component that reads its topic.
    pub spout: String,
    /// In the order in which they happened. There are several for a record that was read again.
    pub passes: Vec<Pass>,
    /// Where its partition is committed, and where it ends.
    pub position: Option<i64>,
    pub end: Option<i64>,
    /// In the topic of a repartition, the record that sent it, as `TOPIC:PARTITION:OFFSET`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent_by: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub onward: Vec<OnwardTuple>,
}

/// A tuple of the record behind a repartition.
#[derive(Debug, Serialize)]
pub(crate) struct OnwardTuple {
    pub repartition: String,
    /// Both are known once the other side has committed it.
    pub record: Option<String>,
    pub trace: Option<Trace>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Pass {
    pub fate: Fate,
    /// The number of the ledger's entry, when it was written, and by what.
    pub entry: Option<u64>,
    pub at: Option<String>,
    pub written_by: Option<WrittenBy>,
    /// The replay of dead letters whose ledger that is.
    pub replay: Option<String>,
    /// Whether it was in an earlier topic of this name.
    pub earlier_topic: bool,
    #[serde(skip)]
    topic_id: String,
    pub files: Vec<FileLines>,
    pub stored: Vec<String>,
    pub dropped: Vec<String>,
    pub rejected: Vec<TracedReject>,
    /// For a gap, a seek or a dismissal.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Fate {
    Rejected,
    Delivered,
    Dropped,
    NoMessage,
    Gap,
    Skipped,
    /// A person has closed its dead letter without a replay.
    Dismissed,
    #[default]
    Unaccounted,
    /// Without a ledger, this is all that is known.
    Committed,
    BeforeStart,
    Uncommitted,
    /// The source has no such offset yet.
    Unwritten,
}

#[derive(Debug, Serialize)]
pub(crate) struct FileLines {
    pub sink: String,
    pub file: String,
    /// Counted from 1.
    pub lines: Vec<u64>,
    /// What has rebuilt it, if it was lost.
    pub rebuilt_by: Option<WrittenBy>,
    #[serde(rename = "staged")]
    pub is_staged: bool,
    #[serde(rename = "missing")]
    pub is_missing: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed: Option<RemovalNote>,
    #[serde(skip)]
    paths: (String, String, String),
}

/// Who has marked a file as removed on purpose, when and why.
#[derive(Debug, Serialize)]
pub(crate) struct RemovalNote {
    pub kind: RemovalKind,
    pub user: String,
    pub reason: String,
    pub at: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct WrittenBy {
    pub rainband: String,
    /// The topology's in `history`, if it was submitted.
    pub version: Option<u64>,
    pub settings: String,
}

impl WrittenBy {
    fn of(WriterInfo { program, version, settings }: &WriterInfo) -> Self {
        Self { rainband: program.clone(), version: *version, settings: settings.clone() }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct TracedReject {
    pub component: String,
    /// From its dead letter.
    pub error: Option<String>,
}

impl Trace {
    pub fn has_fault(&self) -> bool {
        self.onward.iter().filter_map(|onward| onward.trace.as_ref()).any(Self::has_fault)
            || self.passes.iter().any(|pass| {
                pass.fate == Fate::Unaccounted || pass.files.iter().any(|file| file.is_missing)
            })
    }
}

pub(crate) async fn trace(
    admin: &AdminContext,
    topic: &str,
    place @ (partition, offset): PartitionOffset,
) -> Result<Trace> {
    let log = admin.peek_bounds(topic).await?;
    let mut trace = Trace::default();
    trace.spout =
        admin.topology.nodes[admin.topology.spouts[admin.spout(topic)?].0].name.to_string();
    let mut topic_id = log.as_ref().map(|log| log.id.clone());
    trace.end =
        log.as_ref().map(|log| log.bounds(topic, partition)).transpose()?.map(|(_, end)| end);
    let history = admin.history(topic)?;
    let has_ledger = history.is_some();
    let mut removals = Vec::new();
    if let Some(mut history) = history {
        while let Some(page) = history.next().await? {
            follow(admin, &page, place, &mut trace.passes);
            trace.sent_by = sender(&page, place).or(trace.sent_by);
            if let LedgerEntry::Removal(removal) = page.entry {
                removals.push((removal, page.written_ms));
            }
        }
        let ledger_state = history.standing();
        if ledger_state
            .identity()
            .is_some_and(|known| topic_id.as_ref().is_none_or(|id| known.matches(id)))
        {
            topic_id.clone_from(&ledger_state.topic_id);
        }
        trace.position = ledger_state
            .positions
            .get(&partition)
            .filter(|_| ledger_state.topic_id == topic_id)
            .map(|at| at.offset);
    } else {
        // A spout of the user's own is not asked, but can have no more.
        let unknown =
            if admin.is_custom_spout(topic) { partition.min(u16::MAX.into()) + 1 } else { 0 };
        let partitions = log.as_ref().map_or(unknown, |log| log.partitions());
        let stored = admin.stored_offsets(topic, partitions).await?;
        trace.position = stored.position(partition).map(|at| at.offset);
        topic_id = topic_id.map(|id| stored.identify(None, &id).map_or(id, |known| known.id));
    }
    if topic_id.is_none() && !admin.is_custom_spout(topic) {
        return Err(Error::fatal(format!("the topic `{topic}` does not exist")));
    }
    trace
        .passes
        .iter_mut()
        .for_each(|pass| pass.earlier_topic = Some(&pass.topic_id) != topic_id.as_ref());
    let fate = match trace.position.is_some_and(|position| offset < position) {
        true if trace.passes.iter().any(|pass| !pass.earlier_topic) => None,
        true if has_ledger => Some(Fate::BeforeStart),
        true => Some(Fate::Committed),
        false if trace.end.is_some_and(|end| offset >= end) => Some(Fate::Unwritten),
        false => Some(Fate::Uncommitted),
    };
    trace.passes.extend(fate.map(|fate| Pass {
        fate,
        topic_id: topic_id.clone().unwrap_or_default(),
        ..Pass::default()
    }));
    add_replays(admin, topic, place, &mut trace.passes).await?;
    add_errors(admin, topic, place, &mut trace.passes).await?;
    for file in trace.passes.iter_mut().flat_map(|pass| &mut pass.files) {
        let (url, staged, name) = &file.paths;
        let presence = locate(&*(admin.open)(url)?, staged, name).await?;
        file.is_staged = presence == Presence::Staged;
        file.is_missing = presence == Presence::Missing;
        let names_it = |(removal, _): &&(RemovalEntry, i64)| {
            removal.files.iter().any(|own| own.name == *name && own.under(admin.home()).0 == *url)
        };
        if let Some((RemovalEntry { kind, user, reason, .. }, written_ms)) =
            removals.iter().rfind(names_it)
        {
            let at = time_text(*written_ms);
            file.removed =
                Some(RemovalNote { kind: *kind, user: user.clone(), reason: reason.clone(), at });
            file.is_missing = false;
        }
    }
    for repartition in admin
        .topology
        .repartitions
        .iter()
        .filter(|repartition| admin.topology.sends_to(topic, repartition))
    {
        cross(admin, repartition, (topic, topic_id.as_deref(), place), &mut trace).await?;
    }
    Ok(trace)
}

fn sender(page: &HistoryPage, (partition, offset): PartitionOffset) -> Option<String> {
    let LedgerEntry::Commit(commit) = &page.entry else { return None };
    let span =
        commit.partitions.get(&partition).filter(|span| (span.from..span.to).contains(&offset))?;
    span.arrivals.iter().find_map(|(producer, arrivals)| {
        let from = arrivals.iter().find(|arrival| arrival.offset == offset)?.from;
        let producer = ProducerId::parse(producer)?;
        Some(format!("{}:{}:{from}", producer.topic, producer.partition))
    })
}

/// Finds the record's tuples in the ledger of a repartition, and traces each.
async fn cross(
    admin: &AdminContext,
    repartition: &RepartitionSpec,
    (topic, topic_id, (partition, offset)): (&str, Option<&str>, PartitionOffset),
    so_far: &mut Trace,
) -> Result<()> {
    let own = admin.topology.topic_of(repartition);
    let name = admin.topology.nodes[repartition.sender].name.to_string();
    let Some(mut history) = admin.history(own)? else { return Ok(()) };
    let is_meant = |producer: ProducerId<'_>| {
        (producer.topic, Some(producer.topic_id), producer.partition)
            == (topic, topic_id, partition)
    };
    let mut places = Vec::new();
    while let Some(page) = history.next().await? {
        let LedgerEntry::Commit(commit) = &page.entry else { continue };
        for (&there, span) in &commit.partitions {
            let meant = span
                .arrivals
                .iter()
                .filter(|(producer, _)| ProducerId::parse(producer).is_some_and(is_meant));
            let arrivals = meant
                .flat_map(|(_, arrivals)| arrivals.iter())
                .filter(|arrival| arrival.from == offset);
            places.extend(arrivals.map(|arrival| (there, arrival.offset)));
        }
    }
    if places.is_empty() && so_far.passes.iter().any(|pass| pass.stored.contains(&name)) {
        so_far.onward.push(OnwardTuple { repartition: name.clone(), record: None, trace: None });
    }
    for place in places {
        let record = Some(format!("{own}:{}:{}", place.0, place.1));
        let trace = Some(Box::pin(trace(admin, own, place)).await?);
        so_far.onward.push(OnwardTuple { repartition: name.clone(), record, trace });
    }
    Ok(())
}

fn follow(
    admin: &AdminContext,
    page: &HistoryPage,
    place @ (partition, offset): PartitionOffset,
    passes: &mut Vec<Pass>,
) {
    let mut pass = Pass {
        entry: Some(page.number),
        at: Some(time_text(page.written_ms)),
        topic_id: page.topic_id.clone(),
        ..Pass::default()
    };
    let from = page.before.get(&partition).map_or(i64::MAX, |before| before.offset);
    match &page.entry {
        LedgerEntry::Commit(commit)
            if commit
                .partitions
                .get(&partition)
                .is_some_and(|span| (from.min(span.from)..span.to).contains(&offset)) =>
        {
            read_commit(admin, commit, place, &mut pass);
        }
        LedgerEntry::Gap(gap)
            if gap.partition == partition && (gap.from..gap.to).contains(&offset) =>
        {
            pass.fate = Fate::Gap;
            pass.reason = Some(gap.reason.clone());
        }
        LedgerEntry::Seek(seek)
            if seek.offsets.get(&partition).is_some_and(|&to| (from..to).contains(&offset)) =>
        {
            pass.fate = Fate::Skipped;
            pass.reason = Some(seek.reason.clone());
        }
        LedgerEntry::Adopt(adopt)
            if adopt
                .positions
                .get(&partition)
                .is_some_and(|to| (from..to.offset).contains(&offset)) =>
        {
            pass.fate = Fate::Skipped;
            pass.reason = Some(adopt.reason.clone());
        }
        LedgerEntry::Repair(repair) => {
            let mut files = passes.iter_mut().flat_map(|pass| &mut pass.files);
            if let Some(lost) = files.find(|file| file.paths.1 == repair.missing) {
                *lost = FileLines {
                    rebuilt_by: Some(WrittenBy::of(&repair.by)),
                    ..lines_in(admin, &repair.replacement, place)
                };
            }
            return;
        }
        _ => return,
    }
    passes.push(pass);
}

fn read_commit(
    admin: &AdminContext,
    commit: &CommitEntry,
    place @ (partition, offset): PartitionOffset,
    pass: &mut Pass,
) {
    let span = &commit.partitions[&partition];
    let [stored, dropped, rejected] = [&span.stored, &span.dropped, &span.rejected].map(|sets| {
        Vec::from_iter(
            sets.iter()
                .filter(|(_, offsets)| offsets.contains(offset))
                .map(|(component, _)| component.clone()),
        )
    });
    let files = commit.files.iter().map(|file| lines_in(admin, file, place));
    pass.files = files.filter(|file| !file.lines.is_empty()).collect();
    pass.fate = match () {
        () if !rejected.is_empty() => Fate::Rejected,
        () if !stored.is_empty() || !pass.files.is_empty() => Fate::Delivered,
        () if !dropped.is_empty() => Fate::Dropped,
        () if span.absent.contains(offset) => Fate::NoMessage,
        () => Fate::Unaccounted,
    };
    pass.rejected =
        rejected.into_iter().map(|component| TracedReject { component, error: None }).collect();
    pass.stored = stored;
    pass.dropped = dropped;
    pass.written_by = Some(WrittenBy::of(&commit.by));
}

fn lines_in(
    admin: &AdminContext,
    file: &FileRecord,
    (partition, offset): PartitionOffset,
) -> FileLines {
    let mut lines = Vec::new();
    let mut first_line = 1u64;
    for run in &file.runs {
        if run.0 == partition && run.offsets().contains(&offset) {
            lines.push(first_line.saturating_add(offset.abs_diff(run.1)));
        }
        first_line = first_line.saturating_add(run.lines());
    }
    let url = file.url.as_deref().unwrap_or(admin.home());
    FileLines {
        sink: file.sink.clone(),
        file: format!("{url}/{}", file.name),
        lines,
        rebuilt_by: None,
        is_staged: false,
        is_missing: false,
        removed: None,
        paths: (url.to_owned(), file.staged.clone(), file.name.clone()),
    }
}

async fn add_replays(
    admin: &AdminContext,
    topic: &str,
    place: PartitionOffset,
    passes: &mut Vec<Pass>,
) -> Result<()> {
    for round in
        DeadLetterRound::all(admin, topic).await?.into_iter().filter(|round| round.plan.has(place))
    {
        if let Some(Dismissal { user, reason, at_ms }) = &round.plan.dismissal {
            passes.push(Pass {
                fate: Fate::Dismissed,
                at: Some(time_text(*at_ms)),
                reason: Some(format!("by {user}: {reason}")),
                topic_id: round.plan.topic_id.clone(),
                ..Pass::default()
            });
            continue;
        }
        let mut history = round.history(admin)?;
        let known = passes.len();
        while let Some(page) = history.next().await? {
            follow(admin, &page, place, passes);
        }
        passes[known..].iter_mut().for_each(|pass| pass.replay = Some(round.name.clone()));
    }
    Ok(())
}

/// The first pass gets the oldest letter's error, and replays get the newest one's.
async fn add_errors(
    admin: &AdminContext,
    topic: &str,
    place: PartitionOffset,
    passes: &mut [Pass],
) -> Result<()> {
    if !passes.iter().any(|pass| matches!(pass.fate, Fate::Rejected | Fate::Committed)) {
        return Ok(());
    }
    let mut letters = DeadLetterReader::open(admin, admin.spout(topic)?).await?;
    while let Some(letter) = letters.next().await? {
        let is_meant = letter.topic == topic && letter.place == place && !letter.is_tick;
        for pass in passes.iter_mut().filter(|pass| is_meant && pass.topic_id == letter.topic_id) {
            match pass.rejected.iter_mut().find(|reject| reject.component == letter.component) {
                Some(reject) if reject.error.is_none() || pass.replay.is_some() => {
                    reject.error = Some(letter.error.clone())
                }
                None if pass.fate == Fate::Committed => {
                    pass.rejected.push(TracedReject {
                        component: letter.component.clone(),
                        error: Some(letter.error.clone()),
                    });
                }
                _ => {}
            }
        }
    }
    Ok(())
}
