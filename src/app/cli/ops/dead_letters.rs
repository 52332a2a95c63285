//! `topology dead-letters`, which lists, exports or dismisses dead letters through
//! `crate::ops::dead_letters`. A dismissal changes nothing without `--execute`, and an export never
//! overwrites a file. Also reads the file of corrected records that `replay --dead-letters --from`
//! takes.

use std::io::{BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use serde_json::json;

use super::{arguments, print_result, text};
use crate::api::replay_hooks::PartitionOffset;
use crate::base::{Error, Result, counted};
use crate::local::input::{InputFile, open_envelope};
use crate::ops::dead_letters::{DeadLetterFilter, Dismissal};
use crate::ops::replay::{
    Correction, Corrections, DeadLetterReplayRequest, Reopen, ReplayReport, replay_dead_letters,
};
use crate::ops::{AdminContext, dead_letters};
use crate::tuple::message::OwnedMessage;

/// The most rejects that are read only for a note, since each takes memory.
const MAX_COUNTED_REJECTS: usize = 200_000;

pub(in crate::app::cli) async fn dead_letters(
    admin: &AdminContext,
    arguments: &arguments::DeadLettersArgs,
    json: bool,
) -> Result<()> {
    let selection = DeadLetterFilter {
        topics: arguments.selection.topics.clone(),
        component: arguments.component.clone(),
        records: arguments.records.clone(),
        period: arguments.selection.period()?,
    };
    // clap accepts `--reason` only together with `--dismiss`, and the reverse.
    if let Some(reason) = arguments.reason.clone() {
        let dismissal = Dismissal {
            user: crate::app::deploy::user(),
            reason,
            at_ms: admin.scheduler.wall_ms(),
        };
        return print_result(
            &dead_letters::dismiss(admin, &selection, &dismissal, arguments.execute).await?,
            json,
            text::dismissed,
        );
    }
    if let Some(path) = &arguments.export {
        let lines = dead_letters::export(admin, &selection, arguments.reveal).await?;
        write_new_file(path, &lines)
            .map_err(|error| Error::settings(format!("{}: {error}", path.display())))?;
        let mut message = format!("{} in {}.", counted(lines.len(), "dead letter"), path.display());
        if let Some(note) = note_on_uncommitted(admin, &selection).await {
            message += &format!("\n\nnote: {note}");
        }
        return print_result(&json!({ "exported": lines.len() }), json, |_| message);
    }
    let request = dead_letters::ListingRequest {
        selection,
        examples: arguments.examples,
        reveals: arguments.reveal,
        max_rejects: None,
    };
    print_result(&dead_letters::list(admin, &request).await?, json, text::dead_letters)
}

/// Replays dead letters, and says how many were left because they are not committed yet.
pub(super) async fn replay(
    reopen: impl Reopen,
    request: &DeadLetterReplayRequest,
) -> Result<ReplayReport> {
    let mut report = replay_dead_letters(&reopen, request).await?;
    if let Ok(admin) = reopen() {
        report.notes.extend(note_on_uncommitted(&admin, &request.selection).await);
    }
    Ok(report)
}

/// Returns a note if any selected dead letters are not committed yet. The command has done its work
/// by then, so a failure to count them must not hide its result.
async fn note_on_uncommitted(admin: &AdminContext, selection: &DeadLetterFilter) -> Option<String> {
    let request = dead_letters::ListingRequest {
        selection: selection.clone(),
        max_rejects: Some(MAX_COUNTED_REJECTS),
        ..Default::default()
    };
    let listing = dead_letters::list(admin, &request).await.ok()?;
    let is_worth_a_note = listing.uncommitted > 0 && !listing.is_partial;
    is_worth_a_note.then(|| text::left_uncommitted(listing.uncommitted))
}

/// Fails if the file exists, because it may hold a user's corrections. Only the owner can read the
/// new file, because the lines may contain masked values.
fn write_new_file(path: &Path, lines: &[String]) -> std::io::Result<()> {
    let mut file = BufWriter::new(
        std::fs::File::options().write(true).create_new(true).mode(0o600).open(path)?,
    );
    lines.iter().try_for_each(|line| writeln!(file, "{line}"))?;
    file.flush()
}

/// Reads a file with one corrected record per line. A record may appear twice only with the same
/// correction.
pub(super) fn read_corrections(path: &Path) -> Result<Corrections> {
    let file = InputFile::open(path)?;
    let mut corrections = Corrections::new();
    for line in file.lines()? {
        let (number, line) = line?;
        let (record, correction) =
            read_correction(&line).map_err(|why| file.error_at(number, why))?;
        if *corrections.entry(record).or_insert_with(|| correction.clone()) != correction {
            return Err(
                file.error_at(number, "an earlier line has another message for the same record")
            );
        }
    }
    Ok(corrections)
}

/// Parses one line into the record's topic, partition and offset, and its correction. If the line
/// has no key or no headers, the record keeps its own.
fn read_correction(line: &[u8]) -> Result<((String, PartitionOffset), Correction), String> {
    let mut message = OwnedMessage::default();
    open_envelope(line, &mut message)?;
    let members = crate::records::json::JsonField::parse(line)
        .and_then(|line| line.members())
        .unwrap_or_default();
    let member =
        |wanted: &str| members.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
    let has = |name: &str| member(name).is_some() || member(&format!("{name}_base64")).is_some();
    let offset = member("offset").and_then(|offset| offset.0.parse().ok());
    let partition_offset = message.partition.zip(offset).filter(|_| has("topic"));
    let partition_offset = partition_offset
        .ok_or("a line needs the `topic`, `partition` and `offset` of its record")?;
    // Lines written by local mode include the `rainband.` headers of the dead letter, which are not
    // part of the record.
    let is_dead_letter = message.headers.iter().any(|(name, _)| name == "rainband.version");
    message.headers.retain(|(name, _)| !(is_dead_letter && name.starts_with("rainband.")));
    let correction = Correction {
        value: message.value,
        key: has("key").then_some(message.key),
        headers: has("headers").then_some(message.headers),
    };
    Ok(((message.topic.to_string(), partition_offset), correction))
}
