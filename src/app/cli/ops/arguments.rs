use std::net::SocketAddr;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};

use crate::config::units;
use crate::connectors::kafka::topic_name;
use crate::ops::seek::Target;
use crate::records::json::time;
use crate::spi::source::LogPoint;
use crate::stores::location::parse_url;

/// A time, or so long before the present.
#[derive(Clone, Copy)]
pub(crate) enum TimeArg {
    At(i64),
    Ago(Duration),
}

#[derive(Args)]
pub(in crate::app::cli) struct SelectionArgs {
    /// Only this topic; repeat it for more
    #[arg(long = "topic", value_name = "TOPIC", value_parser = topic_name)]
    pub topics: Vec<String>,
    /// From this Kafka timestamp on, such as 2031-03-09T12:00:00Z, or 2h for so long ago
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub since: Option<TimeArg>,
    /// Up to and with this Kafka timestamp, or this whole day in UTC
    #[arg(long, value_name = "TIME", value_parser = last_moment)]
    pub until: Option<TimeArg>,
}

#[derive(Args)]
#[group(id = "options")]
pub(in crate::app::cli) struct AuditArgs {
    #[command(flatten)]
    pub selection: SelectionArgs,
    /// Also read each file, and check its checksum and its lines
    #[arg(long)]
    pub deep: bool,
    /// Keep running, audit this often, and serve the findings as metrics
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    pub every: Option<Duration>,
    /// Where --every serves /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9190", requires = "every", value_parser = crate::config::units::listen_address)]
    pub http: SocketAddr,
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["offsets", "since", "until", "missing", "dead_letters"])))]
#[group(id = "options")]
pub(in crate::app::cli) struct ReplayArgs {
    /// These offsets, with both ends; repeat it for more
    #[arg(long, value_name = "TOPIC:PARTITION:FROM-TO", value_parser = offsets, conflicts_with_all = ["since", "until", "topics", "missing", "dead_letters"])]
    pub offsets: Vec<(String, i32, Range<i64>)>,
    #[command(flatten)]
    pub selection: SelectionArgs,
    /// Where the files of a replay by offsets or by time go. Other sinks need none
    #[arg(long, value_name = "URL", value_parser = parse_url, conflicts_with_all = ["missing", "dead_letters"])]
    pub into: Option<String>,
    /// Write only to this sink; repeat it for more [default: all]
    #[arg(long = "sink", value_name = "NAME", conflicts_with_all = ["missing", "dead_letters"])]
    pub sinks: Vec<String>,
    /// Let dedup judge anew, and not as the ledger says it did
    #[arg(long, conflicts_with_all = ["missing", "dead_letters"])]
    pub dedup_anew: bool,
    /// Show the files that are missing, and with --execute rebuild them
    #[arg(long, conflicts_with_all = ["dead_letters", "overwrite"])]
    pub missing: bool,
    /// With --missing, only this file, even if its folder has foreign files; repeat it for more
    #[arg(long = "file", value_name = "PATH", requires = "missing")]
    pub files: Vec<String>,
    /// With --missing, only the files below this folder; repeat it for more
    #[arg(long = "folder", value_name = "PATH", requires = "missing")]
    pub folders: Vec<String>,
    /// With --missing, write the files. Without this, it only shows them
    #[arg(long, requires = "missing")]
    pub execute: bool,
    /// Run the rejected records again, into the sinks that they missed
    #[arg(long)]
    pub dead_letters: bool,
    /// Only the dead letters of this component
    #[arg(long, value_name = "NAME", requires = "dead_letters", conflicts_with_all = ["into", "missing", "offsets"])]
    pub component: Option<String>,
    /// With --dead-letters, only the records in this file, as it has them. `dead-letters --export` writes one to correct
    #[arg(long, value_name = "FILE", requires = "dead_letters", conflicts_with_all = ["into", "missing", "offsets"])]
    pub from: Option<PathBuf>,
    /// Let the rows replace what a table has, even if that is newer
    #[arg(long)]
    pub overwrite: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("target").args(["to", "from_group", "from_connect_dir"])))]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["to", "from_group", "from_connect_dir", "empty_state"])))]
#[group(id = "options")]
pub(in crate::app::cli) struct SeekArgs {
    /// earliest, latest, an offset, a time, or 2h for so long ago
    #[arg(long, value_name = "WHERE", value_parser = destination)]
    pub to: Option<(String, SeekDestination)>,
    /// Go on where this consumer group has stopped
    #[arg(long, value_name = "GROUP")]
    pub from_group: Option<String>,
    /// Go on where the files of Kafka Connect's HDFS sink end, under its topics.dir
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    pub from_connect_dir: Option<String>,
    /// Empty the state, as a seek backwards always does
    #[arg(long)]
    pub empty_state: bool,
    /// Only this topic; repeat it for more
    #[arg(long = "topic", value_name = "TOPIC", value_parser = topic_name)]
    pub topics: Vec<String>,
    /// Only this partition; repeat it for more
    #[arg(long = "partition", value_name = "N", value_delimiter = ',')]
    pub partitions: Vec<i32>,
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Do it. Without this, it only shows what would move
    #[arg(long)]
    pub execute: bool,
}

#[derive(Args)]
#[group(id = "options")]
pub(in crate::app::cli) struct AdoptArgs {
    /// Read the topics again from their start, with empty state, instead of going on
    #[arg(long)]
    pub start_again: bool,
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Do it. Without this, it only shows where each partition would go on
    #[arg(long)]
    pub execute: bool,
}

#[derive(Args)]
#[command(group(ArgGroup::new("what").required(true).multiple(true).args(["files", "folders", "since", "until"])))]
#[group(id = "options")]
pub(in crate::app::cli) struct MarkRemovedArgs {
    /// This file; repeat it for more
    #[arg(long = "file", value_name = "PATH")]
    pub files: Vec<String>,
    /// The files below this folder; repeat it for more
    #[arg(long = "folder", value_name = "PATH")]
    pub folders: Vec<String>,
    #[command(flatten)]
    pub selection: SelectionArgs,
    /// The files were compacted or rewritten, and the foreign files there replace them [default: expired]
    #[arg(long)]
    pub replaced: bool,
    /// Also find files that were rewritten at the same size
    #[arg(long)]
    pub deep: bool,
    /// Why, for the ledger
    #[arg(long, value_name = "TEXT")]
    pub reason: String,
    /// Do it. Without this, it only shows the files
    #[arg(long)]
    pub execute: bool,
}

#[derive(Args)]
#[group(id = "options")]
pub(in crate::app::cli) struct DeadLettersArgs {
    #[command(flatten)]
    pub selection: SelectionArgs,
    /// Only those of this component
    #[arg(long, value_name = "NAME")]
    pub component: Option<String>,
    /// Only the letters of this record; repeat it for more
    #[arg(long = "record", value_name = "TOPIC:PARTITION:OFFSET", value_parser = record)]
    pub records: Vec<(String, i32, i64)>,
    /// How many examples each group gets
    #[arg(long, value_name = "N", default_value_t = 2)]
    pub examples: usize,
    /// Also show the masked and dropped values that letters keep for their replay
    #[arg(long, conflicts_with = "dismiss")]
    pub reveal: bool,
    /// Write the open letters to this new file, to be corrected for `replay --dead-letters --from`
    #[arg(long, value_name = "FILE", conflicts_with = "dismiss")]
    pub export: Option<PathBuf>,
    /// Close the open letters without a replay
    #[arg(long, requires = "reason")]
    pub dismiss: bool,
    /// With --dismiss, why. `trace` shows it
    #[arg(long, value_name = "TEXT", requires = "dismiss", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub reason: Option<String>,
    /// With --dismiss, do it. Without this, it only counts the letters
    #[arg(long, requires = "dismiss")]
    pub execute: bool,
}

#[derive(Clone)]
pub(crate) enum SeekDestination {
    Known(Target),
    Time(TimeArg),
}

pub(crate) fn moment(text: &str) -> Result<TimeArg, String> {
    let at = time::from_text(text).map(|time| TimeArg::At(time.as_millisecond().max(0)));
    at.or(units::duration(text).ok().map(TimeArg::Ago))
        .ok_or_else(|| format!("write {}, or 2h for so long ago", time::FORMS))
}

fn last_moment(text: &str) -> Result<TimeArg, String> {
    let is_day = jiff::civil::Date::strptime("%Y-%m-%d", text.trim()).is_ok();
    moment(&if is_day { format!("{}T23:59:59.999Z", text.trim()) } else { text.to_owned() })
}

pub(crate) fn destination(text: &str) -> Result<(String, SeekDestination), String> {
    let destination = match (text.to_ascii_lowercase().as_str(), offset(text)) {
        ("earliest", _) => SeekDestination::Known(Target::Point(LogPoint::Earliest)),
        ("latest", _) => SeekDestination::Known(Target::Point(LogPoint::Latest)),
        (_, Some(offset)) => SeekDestination::Known(Target::Offset(offset)),
        _ => SeekDestination::Time(moment(text).map_err(|_| "write earliest, latest, an offset, a time such as 2031-03-09T23:59:59Z, or 2h for so long ago")?),
    };
    Ok((text.to_owned(), destination))
}

fn offset(text: &str) -> Option<i64> {
    text.trim().parse().ok().filter(|offset| (0..i64::MAX - 1).contains(offset))
}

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

pub(crate) fn record(text: &str) -> Result<(String, i32, i64), &'static str> {
    let one = offsets(text).ok().filter(|(.., range)| range.end - range.start == 1);
    one.map(|(topic, partition, range)| (topic, partition, range.start))
        .ok_or("write a topic, a partition and an offset, such as clicks:0:17")
}
