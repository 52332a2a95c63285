//! The flags of `audit`, `replay`, `seek`, `adopt`, `mark-removed` and `dead-letters`, and the
//! parsers of their values. Doc comments on flags are the `--help` text.
//!
//! `cli::ops` turns these into requests, and the fuzz targets also call the parsers. A relative
//! time such as `2h` stays a duration here, and is resolved when the command runs.

use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};

use crate::config::units;
use crate::connectors::kafka::topic_name;
use crate::ops::seek::SeekTarget;
use crate::records::json::time;
use crate::spi::source::LogPoint;
use crate::stores::location::parse_url;

/// A time on the command line: milliseconds since the epoch, or a duration before now.
#[derive(Clone, Copy)]
pub(crate) enum TimeArg {
    At(i64),
    Ago(Duration),
}

/// The flags that select records by topic and by Kafka timestamp.
#[derive(Args)]
pub(in crate::app::cli) struct SelectionArgs {
    /// Include only this topic; repeatable
    #[arg(long = "topic", value_name = "TOPIC", value_parser = topic_name)]
    pub topics: Vec<String>,
    /// Start at this time, such as 2031-03-09T12:00:00Z, or 2h for two hours ago. Records are
    /// selected by Kafka timestamp, and files in time folders by the time that chose their folder
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub since: Option<TimeArg>,
    /// End at this time, inclusive; a date includes that whole day in UTC
    #[arg(long, value_name = "TIME", value_parser = last_moment)]
    pub until: Option<TimeArg>,
}

/// The flags of `audit`.
#[derive(Args)]
#[group(id = "options")]
pub(in crate::app::cli) struct AuditArgs {
    #[command(flatten)]
    pub selection: SelectionArgs,
    /// Also read every file, and verify its checksum and its number of records
    #[arg(long)]
    pub deep: bool,
    /// Keep running, repeat the audit at this interval, and serve the results as metrics
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    pub every: Option<Duration>,
    /// The address on which --every serves /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9190", requires = "every", value_parser = crate::config::units::listen_address)]
    pub http: SocketAddr,
}

/// The flags of `replay`.
#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["offsets", "since", "until", "missing", "dead_letters"])))]
#[group(id = "options")]
pub(in crate::app::cli) struct ReplayArgs {
    /// Replay this range of offsets, including both ends; repeatable
    #[arg(long, value_name = "TOPIC:PARTITION:FROM-TO", value_parser = offsets, conflicts_with_all = ["since", "until", "topics", "missing", "dead_letters"])]
    pub offsets: Vec<(String, i32, Range<i64>)>,
    #[command(flatten)]
    pub selection: SelectionArgs,
    /// Where file sinks write in a replay by offsets or by time. Not needed for other sinks
    #[arg(long, value_name = "URL", value_parser = parse_url, conflicts_with_all = ["missing", "dead_letters"])]
    pub into: Option<String>,
    /// Write only to this sink; repeatable [default: all sinks]
    #[arg(long = "sink", value_name = "NAME", conflicts_with_all = ["missing", "dead_letters"])]
    pub sinks: Vec<String>,
    /// Deduplicate the records again, instead of repeating the decisions recorded in the ledger
    #[arg(long, conflicts_with_all = ["missing", "dead_letters"])]
    pub dedup_anew: bool,
    /// List the published files that are missing; with --execute, rebuild them
    #[arg(long, conflicts_with_all = ["dead_letters", "overwrite"])]
    pub missing: bool,
    /// With --missing, rebuild only this file, even if an unknown file in its folder may have
    /// replaced it; repeatable
    #[arg(long = "file", value_name = "PATH", requires = "missing")]
    pub files: Vec<String>,
    /// With --missing, only the files under this folder; repeatable
    #[arg(long = "folder", value_name = "PATH", requires = "missing")]
    pub folders: Vec<String>,
    /// With --missing, rebuild the files instead of only listing them
    #[arg(long, requires = "missing")]
    pub execute: bool,
    /// Process the rejected records again, and write them to the sinks that they missed
    #[arg(long)]
    pub dead_letters: bool,
    /// With --dead-letters, only the records that this component rejected
    #[arg(long, value_name = "NAME", requires = "dead_letters", conflicts_with_all = ["into", "missing", "offsets"])]
    pub component: Option<String>,
    /// With --dead-letters, replay only the corrected records in this file, which `dead-letters
    /// --export` creates
    #[arg(long, value_name = "FILE", requires = "dead_letters", conflicts_with_all = ["into", "missing", "offsets"])]
    pub from: Option<PathBuf>,
    /// Let replayed rows overwrite rows in the table, even newer ones
    #[arg(long)]
    pub overwrite: bool,
}

/// The flags of `seek`.
#[derive(Args)]
#[command(group(ArgGroup::new("target").args(["to", "from_group", "from_connect_dir"])))]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["to", "from_group", "from_connect_dir", "empty_state"])))]
#[group(id = "options")]
pub(in crate::app::cli) struct SeekArgs {
    /// Where to move to: earliest, latest, an offset, a time, or a duration such as 2h for two
    /// hours ago
    #[arg(long, value_name = "WHERE", value_parser = destination)]
    pub to: Option<(String, SeekDestination)>,
    /// Continue from the committed offsets of this consumer group
    #[arg(long, value_name = "GROUP")]
    pub from_group: Option<String>,
    /// Continue after the last files that Kafka Connect's HDFS sink wrote under this topics.dir
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub from_connect_dir: Option<String>,
    /// Clear the state of stateful bolts; a backward seek always does this
    #[arg(long)]
    pub empty_state: bool,
    /// Include only this topic; repeatable
    #[arg(long = "topic", value_name = "TOPIC", value_parser = topic_name)]
    pub topics: Vec<String>,
    /// Include only this partition; repeatable
    #[arg(long = "partition", value_name = "N", value_delimiter = ',')]
    pub partitions: Vec<i32>,
    /// The reason, to be recorded in the ledger
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Apply the seek instead of only showing what would move
    #[arg(long)]
    pub execute: bool,
}

/// The flags of `adopt`.
#[derive(Args)]
#[group(id = "options")]
pub(in crate::app::cli) struct AdoptArgs {
    /// Read the topics again from the beginning with empty state, instead of resuming
    #[arg(long)]
    pub start_again: bool,
    /// The reason, to be recorded in the ledger
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Apply the change instead of only showing where each partition would resume
    #[arg(long)]
    pub execute: bool,
}

/// The flags of `mark-removed`.
#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["files", "folders", "since", "until"])))]
#[group(id = "options")]
pub(in crate::app::cli) struct MarkRemovedArgs {
    /// Mark this file; repeatable
    #[arg(long = "file", value_name = "PATH")]
    pub files: Vec<String>,
    /// Mark the files under this folder; repeatable
    #[arg(long = "folder", value_name = "PATH")]
    pub folders: Vec<String>,
    #[command(flatten)]
    pub selection: SelectionArgs,
    /// Mark the files as replaced by the other files in their folders, as after a compaction
    /// [default: mark them as expired]
    #[arg(long)]
    pub replaced: bool,
    /// Also read the files, to find those that were rewritten with the same size
    #[arg(long)]
    pub deep: bool,
    /// The reason, to be recorded in the ledger
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
    /// Mark the files instead of only listing them
    #[arg(long)]
    pub execute: bool,
}

/// The flags of `dead-letters`.
#[derive(Args)]
#[group(id = "options")]
pub(in crate::app::cli) struct DeadLettersArgs {
    #[command(flatten)]
    pub selection: SelectionArgs,
    /// Include only the records that this component rejected
    #[arg(long, value_name = "NAME")]
    pub component: Option<String>,
    /// Include only the dead letters of this record; repeatable
    #[arg(long = "record", value_name = "TOPIC:PARTITION:OFFSET", value_parser = record)]
    pub records: Vec<(String, i32, i64)>,
    /// The number of examples to show for each component and error
    #[arg(long, value_name = "N", default_value_t = 2)]
    pub examples: usize,
    /// Also show the masked and dropped values that dead letters keep for replay
    #[arg(long, conflicts_with = "dismiss")]
    pub reveal: bool,
    /// Write the open dead letters to this new file, to correct them for `replay --dead-letters
    /// --from`
    #[arg(long, value_name = "FILE", conflicts_with = "dismiss")]
    pub export: Option<PathBuf>,
    /// Close the open dead letters without replaying them
    #[arg(long, requires = "reason")]
    pub dismiss: bool,
    /// With --dismiss, the reason, which `trace` shows
    #[arg(long, value_name = "TEXT", requires = "dismiss", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub reason: Option<String>,
    /// With --dismiss, close the dead letters instead of only counting them
    #[arg(long, requires = "dismiss")]
    pub execute: bool,
}

/// The parsed value of `seek --to`. A relative time is resolved only when the seek runs.
#[derive(Clone)]
pub(crate) enum SeekDestination {
    Fixed(SeekTarget),
    Time(TimeArg),
}

/// Parses a time, or a duration that means that long ago.
pub(crate) fn moment(text: &str) -> Result<TimeArg, String> {
    let at = time::from_text(text).map(|time| TimeArg::At(time.as_millisecond().max(0)));
    at.or(units::duration(text).ok().map(TimeArg::Ago))
        .ok_or_else(|| format!("write {}, or a duration such as 2h for that long ago", time::FORMS))
}

/// Parses the end of a period. A date means the last millisecond of that day in UTC.
fn last_moment(text: &str) -> Result<TimeArg, String> {
    let is_day = jiff::civil::Date::strptime("%Y-%m-%d", text.trim()).is_ok();
    moment(&if is_day { format!("{}T23:59:59.999Z", text.trim()) } else { text.to_owned() })
}

/// Parses `seek --to`. Also returns the text, which is recorded in the ledger.
pub(crate) fn destination(text: &str) -> Result<(String, SeekDestination), String> {
    let destination = match (text.to_ascii_lowercase().as_str(), offset(text)) {
        ("earliest", _) => SeekDestination::Fixed(SeekTarget::Point(LogPoint::Earliest)),
        ("latest", _) => SeekDestination::Fixed(SeekTarget::Point(LogPoint::Latest)),
        (_, Some(offset)) => SeekDestination::Fixed(SeekTarget::Offset(offset)),
        _ => SeekDestination::Time(moment(text).map_err(|_| "write earliest, latest, an offset, a time such as 2031-03-09T23:59:59Z, or a duration such as 2h for that long ago")?),
    };
    Ok((text.to_owned(), destination))
}

fn offset(text: &str) -> Option<i64> {
    text.trim().parse().ok().filter(|offset| (0..i64::MAX - 1).contains(offset))
}

/// Parses `TOPIC:PARTITION:FROM-TO`, which includes both ends, or a single offset, into a topic, a
/// partition and a half-open range.
pub(crate) fn offsets(text: &str) -> Result<(String, i32, Range<i64>), &'static str> {
    let parse = || {
        let [topic, partition, range] = Vec::from_iter(text.trim().split(':'))[..] else {
            return None;
        };
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let partition = partition.parse().ok().filter(|p| (0..i32::MAX).contains(p))?;
        let range = offset(first)?..offset(last)? + 1;
        (!range.is_empty()).then_some((topic_name(topic).ok()?, partition, range))
    };
    parse()
        .ok_or("write a topic, a partition and the first and last offset, such as clicks:0:100-199")
}

/// Parses `TOPIC:PARTITION:OFFSET`.
pub(crate) fn record(text: &str) -> Result<(String, i32, i64), &'static str> {
    let one = offsets(text).ok().filter(|(.., range)| range.end - range.start == 1);
    one.map(|(topic, partition, range)| (topic, partition, range.start))
        .ok_or("write a topic, a partition and an offset, such as clicks:0:17")
}
