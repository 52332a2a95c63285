//! `audit`, `trace`, `replay`, `seek`, `adopt`, `mark-removed` and `dead-letters`.
//!
//! `execute` calls one function for each command. That function turns flags into a request for
//! `crate::ops`, which does the work, and prints the result. `validate`, `schema` and `run` also
//! use this module, to open an `AdminContext`.
//!
//! - `arguments`: the flags.
//! - `text`: the results as text, for when `--json` is not given.
//! - `dead_letters`: that command, and the file of corrections.

pub(crate) mod arguments;
mod dead_letters;
mod text;

pub(super) use self::dead_letters::dead_letters;

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use self::arguments::{SeekDestination, SelectionArgs, TimeArg};
use super::report;
use super::terminal::Terminal;
use crate::api::{Context, RunMode};
use crate::app::ui::AuditMetrics;
use crate::base::scheduler::Scheduler;
use crate::base::{Error, Result, counted};
use crate::lake::ledger::RemovalKind;
use crate::ops::dead_letters::DeadLetterFilter;
use crate::ops::seek::SeekTarget;
use crate::ops::{
    AdminContext, FileSelection, TimeRange, adopt, audit, removal, replay, seek, trace,
};
use crate::setup::Setup;
use crate::spi::source::{Connection, LogPoint};
use crate::stores::OpenStore;

/// Connects to the topology's real servers, for an operation in `crate::ops`.
pub(super) fn open_admin_context(mut setup: Setup) -> Result<AdminContext> {
    // A custom spout must stop at the end of its input instead of waiting for more records.
    setup.options.until_end = true;
    let scheduler = Scheduler::threaded(tokio::runtime::Handle::current());
    let context = setup.topology.context(RunMode::Servers, scheduler.clock());
    let open = crate::lake::sink::store_opener(&setup.topology);
    let connect = |spout| setup.connect(spout, &context, &scheduler, &open);
    let connections = (0..setup.topology.spouts.len()).map(connect).collect::<Result<_>>()?;
    Ok(admin_context(setup, context, scheduler, connections, open))
}

/// Builds an `AdminContext` from connections that are open already, such as the fakes of local
/// mode.
pub(super) fn admin_context(
    setup: Setup,
    context: Context,
    scheduler: Scheduler,
    connections: Vec<Connection>,
    open: OpenStore,
) -> AdminContext {
    let Setup { topology, options, storage, .. } = setup;
    AdminContext {
        topology,
        options,
        storage,
        context,
        scheduler,
        connections,
        open,
        progress: Arc::default(),
    }
}

fn print_result<T: Serialize>(
    result: &T,
    json: bool,
    as_text: impl FnOnce(&T) -> String,
) -> Result<()> {
    report::print(if json { serde_json::to_string(result)? } else { as_text(result) });
    Ok(())
}

impl TimeArg {
    /// Returns the time in milliseconds since the epoch.
    fn millis(self) -> i64 {
        let before = |ago: Duration| {
            (jiff::Timestamp::now().as_millisecond() as u128).saturating_sub(ago.as_millis())
        };
        match self {
            Self::At(time) => time,
            Self::Ago(ago) => before(ago) as i64,
        }
    }
}

impl SelectionArgs {
    fn period(&self) -> Result<TimeRange> {
        match (self.since.map(TimeArg::millis), self.until.map(TimeArg::millis)) {
            (Some(since), Some(until)) if since > until => {
                Err(Error::settings("--since is after --until; swap them"))
            }
            (since, until) => Ok(TimeRange { since, until }),
        }
    }
}

/// Audits once, and fails if there is a fault. With `--every`, repeats until a signal arrives and
/// serves the results as metrics.
pub(super) async fn audit(
    admin: &AdminContext,
    arguments: &arguments::AuditArgs,
    json: bool,
) -> Result<()> {
    let audit_once = async || {
        let topics = arguments.selection.topics.clone();
        let period = arguments.selection.period()?;
        let result =
            audit::audit(admin, &audit::AuditRequest { topics, period, is_deep: arguments.deep })
                .await?;
        print_result(&result, json, text::audit)?;
        if !json && let Some(repair) = replay::repair_of_missing(admin, &result).await {
            report::print(text::repair(&repair));
        }
        Ok::<_, Error>(result)
    };
    let Some(every) = arguments.every else {
        return match audit_once().await?.faults.len() {
            0 => Ok(()),
            faults => {
                Err(Error::fatal(format!("the audit has found {}", counted(faults, "fault"))))
            }
        };
    };
    let metrics = AuditMetrics::serve(arguments.http, admin.topology.shown_name()).await?;
    let repeat = async {
        loop {
            match audit_once().await {
                Ok(result) => metrics.set(result),
                Err(error) if error.is_in_settings() => return Err(error),
                Err(error) => {
                    tracing::error!("the audit could not be finished: {error}");
                    metrics.count_failure();
                }
            }
            admin.scheduler.sleep(every).await;
        }
    };
    let mut signals = super::signals::Signals::catch()?;
    tokio::select! {
        result = repeat => result,
        () = signals.any() => Ok(()),
    }
}

pub(super) async fn trace(
    admin: &AdminContext,
    (topic, partition, offset): &(String, i32, i64),
    json: bool,
) -> Result<()> {
    admin.spout(topic)?;
    let result = trace::trace(admin, topic, (*partition, *offset)).await?;
    print_result(&result, json, text::trace)?;
    if result.history.has_fault() {
        Err(Error::fatal("the record is not where it should be; run `audit`"))
    } else {
        Ok(())
    }
}

/// Runs one of the three kinds of replay. `build_version_setup` builds the topology with the
/// settings of an earlier submitted version, if this host still has them.
pub(super) async fn replay(
    build_setup: impl Fn() -> Result<Setup>,
    build_version_setup: impl Fn(u64) -> Result<Option<Setup>>,
    arguments: &arguments::ReplayArgs,
    terminal: &Terminal,
    json: bool,
) -> Result<()> {
    // Holds the task that draws the progress line of the most recently opened context.
    let progress_task = std::cell::Cell::new(None);
    let open = |setup| {
        let mut admin = open_admin_context(setup)?;
        // A replay runs a worker in this process, so it gets the watchdog for hangs and crashes.
        admin.options.is_guarded = true;
        let terminal = terminal.clone();
        let progress = admin.progress.clone();
        progress_task
            .set(Some(admin.scheduler.spawn(async move { terminal.show(&progress).await })));
        Ok(admin)
    };
    let reopen = || open(build_setup()?);
    let SelectionArgs { topics, since, until } = &arguments.selection;
    let topics = topics.clone();
    let period = arguments.selection.period()?;
    let overwrites = arguments.overwrite;

    let replayed = if arguments.missing {
        let files =
            FileSelection { files: arguments.files.clone(), folders: arguments.folders.clone() };
        let request = replay::RebuildRequest { topics, period, files, executes: arguments.execute };
        let reopen_version = |number| build_version_setup(number)?.map(open).transpose();
        replay::rebuild_missing(reopen, reopen_version, &request).await
    } else if arguments.dead_letters {
        let component = arguments.component.clone();
        let selection = DeadLetterFilter { topics, component, records: Vec::new(), period };
        let corrections =
            arguments.from.as_deref().map(dead_letters::read_corrections).transpose()?;
        let request = replay::DeadLetterReplayRequest { selection, corrections, overwrites };
        dead_letters::replay(reopen, &request).await
    } else {
        if [since, until].iter().any(|time| matches!(time, Some(TimeArg::Ago(_)))) {
            return Err(Error::settings(
                "give --since and --until as times, so that the same command can resume the same replay",
            ));
        }
        let mut range = replay::RangeRequest {
            period,
            topics,
            into: arguments.into.clone(),
            sinks: arguments.sinks.clone(),
            overwrites,
            dedups_anew: arguments.dedup_anew,
            ..Default::default()
        };
        for (topic, partition, offsets) in arguments.offsets.iter().cloned() {
            let partitions = range.offsets.entry(topic).or_default();
            partitions.entry(partition).or_default().add(&offsets.into());
        }
        replay::replay_range(reopen, &range).await
    };
    drop(progress_task);
    terminal.clear();
    let replayed = replayed?;
    print_result(&replayed, json, text::replay)?;
    if replayed.refused.is_empty() {
        Ok(())
    } else {
        Err(Error::fatal("some of the replay was refused"))
    }
}

pub(super) async fn seek(
    admin: &AdminContext,
    arguments: &arguments::SeekArgs,
    json: bool,
) -> Result<()> {
    let (target, flag) = match (&arguments.to, &arguments.from_group, &arguments.from_connect_dir) {
        (Some((text, SeekDestination::Fixed(target))), ..) => {
            (target.clone(), format!("--to {text}"))
        }
        (Some((text, SeekDestination::Time(time))), ..) => {
            (SeekTarget::Point(LogPoint::Time(time.millis())), format!("--to {text}"))
        }
        (_, Some(group), _) => (SeekTarget::Group(group.clone()), format!("--from-group {group}")),
        (.., Some(url)) => (SeekTarget::Connect(url.clone()), format!("--from-connect-dir {url}")),
        _ => (SeekTarget::Stay, "--empty-state".to_owned()),
    };

    let request = seek::SeekRequest {
        topics: arguments.topics.clone(),
        partitions: arguments.partitions.clone(),
        target,
        empties_state: arguments.empty_state,
        reason: ledger_reason(&format!("seek {flag}"), arguments.reason.as_deref()),
        executes: arguments.execute,
    };
    print_result(&seek::seek(admin, &request).await?, json, |result| {
        text::seek(result, admin.topology.ledger_url().is_some())
    })
}

/// Describes a command for the ledger, such as `seek --to latest, by ann@host: bad input`.
fn ledger_reason(command: &str, reason: Option<&str>) -> String {
    let why = reason.map_or(String::new(), |reason| format!(": {reason}"));
    format!("{command}, by {}{why}", crate::app::deploy::user())
}

pub(super) async fn adopt(
    admin: &AdminContext,
    arguments: &arguments::AdoptArgs,
    json: bool,
) -> Result<()> {
    let command = if arguments.start_again { "adopt --start-again" } else { "adopt" };
    let request = adopt::AdoptRequest {
        starts_again: arguments.start_again,
        reason: ledger_reason(command, arguments.reason.as_deref()),
        executes: arguments.execute,
    };
    print_result(&adopt::adopt(admin, &request).await?, json, text::adopt)
}

pub(super) async fn mark_removed(
    admin: &AdminContext,
    arguments: &arguments::MarkRemovedArgs,
    json: bool,
) -> Result<()> {
    let selection = &arguments.selection;
    let request = removal::RemovalRequest {
        audit: audit::AuditRequest {
            topics: selection.topics.clone(),
            period: selection.period()?,
            is_deep: arguments.deep,
        },
        files: FileSelection { files: arguments.files.clone(), folders: arguments.folders.clone() },
        kind: if arguments.replaced { RemovalKind::Replaced } else { RemovalKind::Expired },
        user: crate::app::deploy::user(),
        reason: arguments.reason.clone(),
        executes: arguments.execute,
    };
    print_result(&removal::mark_removed(admin, &request).await?, json, text::mark_removed)
}
