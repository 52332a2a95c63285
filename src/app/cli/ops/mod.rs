//! `audit`, `trace`, `replay`, `seek`, `adopt`, `mark-removed` and `dead-letters`.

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
use crate::base::{Error, Result};
use crate::lake::ledger::RemovalKind;
use crate::ops::dead_letters::LetterFilter;
use crate::ops::seek::Target;
use crate::ops::{AdminContext, FileSelection, Period, adopt, audit, removal, replay, seek, trace};
use crate::setup::Setup;
use crate::spi::source::{Connection, LogPoint};
use crate::stores::OpenStore;

pub(super) fn open_admin_context(mut setup: Setup) -> Result<AdminContext> {
    // A spout of the user's own must not wait for records that it does not have.
    setup.options.until_end = true;
    let scheduler = Scheduler::threaded(tokio::runtime::Handle::current());
    let context = setup.topology.context(RunMode::Servers, scheduler.clock());
    let open = crate::lake::sink::store_opener(&setup.topology);
    let connect = |spout| setup.connect(spout, &context, &scheduler, &open);
    let connections = (0..setup.topology.spouts.len()).map(connect).collect::<Result<_>>()?;
    Ok(admin_context(setup, (context, scheduler), connections, open))
}

pub(super) fn admin_context(
    setup: Setup,
    (context, scheduler): (Context, Scheduler),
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

fn show<T: Serialize>(found: &T, json: bool, as_text: impl FnOnce(&T) -> String) -> Result<()> {
    report::print(if json { serde_json::to_string(found)? } else { as_text(found) });
    Ok(())
}

impl TimeArg {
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
    fn period(&self) -> Result<Period> {
        match (self.since.map(TimeArg::millis), self.until.map(TimeArg::millis)) {
            (Some(since), Some(until)) if since > until => {
                Err(Error::settings("--since is after --until; swap them"))
            }
            (since, until) => Ok(Period { since, until }),
        }
    }
}

pub(super) async fn audit(
    admin: &AdminContext,
    arguments: &arguments::AuditArgs,
    json: bool,
) -> Result<()> {
    let once = async || {
        let topics = arguments.selection.topics.clone();
        let period = arguments.selection.period()?;
        let found =
            audit::audit(admin, &audit::Request { topics, period, is_deep: arguments.deep })
                .await?;
        show(&found, json, |found| text::audit(found, admin.topology.ledger_url().is_some()))
            .map(|()| found)
    };
    let Some(every) = arguments.every else {
        return match once().await?.faults.len() {
            0 => Ok(()),
            faults => Err(Error::fatal(format!(
                "the audit has found {}",
                text::counted(faults as u64, "fault")
            ))),
        };
    };
    let findings = AuditMetrics::serve(arguments.http, admin.topology.shown_name()).await?;
    let repeat = async {
        loop {
            match once().await {
                Ok(found) => findings.set(found),
                Err(error) if error.is_in_settings() => return Err(error),
                Err(error) => {
                    tracing::error!("the audit could not be finished: {error}");
                    findings.count_failure();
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
    let found = trace::trace(admin, topic, (*partition, *offset)).await?;
    show(&found, json, |found| text::trace(found, &format!("{topic}:{partition}:{offset}")))?;
    if found.has_fault() {
        Err(Error::fatal("the record is not where it should be; run `audit`"))
    } else {
        Ok(())
    }
}

/// `set_up_version` gives the topology with the settings of a submitted version, if this host has them.
pub(super) async fn replay(
    set_up: impl Fn() -> Result<Setup>,
    set_up_version: impl Fn(u64) -> Result<Option<Setup>>,
    arguments: &arguments::ReplayArgs,
    terminal: &Terminal,
    json: bool,
) -> Result<()> {
    let shown = std::cell::Cell::new(None);
    let open = |setup| {
        let mut admin = open_admin_context(setup)?;
        admin.options.is_guarded = true;
        let terminal = terminal.clone();
        let progress = admin.progress.clone();
        shown.set(Some(admin.scheduler.spawn(async move { terminal.show(&progress).await })));
        Ok(admin)
    };
    let reopen = || open(set_up()?);
    let SelectionArgs { topics, since, until } = &arguments.selection;
    let topics = topics.clone();
    let period = arguments.selection.period()?;
    let overwrites = arguments.overwrite;
    let is_range = !arguments.missing && !arguments.dead_letters;
    let replayed = match is_range {
        true if [since, until].iter().any(|moment| matches!(moment, Some(TimeArg::Ago(_)))) => {
            return Err(Error::settings(
                "give --since and --until as times, so that the same command can resume the same replay",
            ));
        }
        true => {
            let mut range = replay::Range {
                period,
                topics,
                into: arguments.into.clone(),
                sinks: arguments.sinks.clone(),
                overwrites,
                dedups_anew: arguments.dedup_anew,
                ..Default::default()
            };
            for (topic, partition, offsets) in arguments.offsets.iter().cloned() {
                range
                    .offsets
                    .entry(topic)
                    .or_default()
                    .entry(partition)
                    .or_default()
                    .add(&offsets.into());
            }
            replay::replay_range(reopen, &range).await
        }
        false if arguments.missing => {
            let files = FileSelection {
                files: arguments.files.clone(),
                folders: arguments.folders.clone(),
            };
            let request = replay::Missing { topics, period, files, executes: arguments.execute };
            let reopen_version = |number| set_up_version(number)?.map(open).transpose();
            replay::rebuild_missing(reopen, reopen_version, &request).await
        }
        false => {
            let selection = LetterFilter {
                topics,
                component: arguments.component.clone(),
                records: Vec::new(),
                period,
            };
            let corrections =
                arguments.from.as_deref().map(dead_letters::read_corrections).transpose()?;
            replay::replay_letters(
                reopen,
                &replay::LetterRequest { selection, corrections, overwrites },
            )
            .await
        }
    };
    drop(shown);
    terminal.clear();
    let replayed = replayed?;
    show(&replayed, json, text::replay)?;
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
    let (target, asked) = match (&arguments.to, &arguments.from_group, &arguments.from_connect_dir)
    {
        (Some((text, SeekDestination::Known(target))), ..) => {
            (target.clone(), format!("--to {text}"))
        }
        (Some((text, SeekDestination::Time(time))), ..) => {
            (Target::Point(LogPoint::Time(time.millis())), format!("--to {text}"))
        }
        (_, Some(group), _) => (Target::Group(group.clone()), format!("--from-group {group}")),
        (.., Some(url)) => (Target::Connect(url.clone()), format!("--from-connect-dir {url}")),
        _ => (Target::Stay, "--empty-state".to_owned()),
    };

    let request = seek::Request {
        topics: arguments.topics.clone(),
        partitions: arguments.partitions.clone(),
        target,
        empties_state: arguments.empty_state,
        reason: signed(&format!("seek {asked}"), arguments.reason.as_deref()),
        executes: arguments.execute,
    };
    show(&seek::seek(admin, &request).await?, json, |sought| {
        text::seek(sought, admin.topology.ledger_url().is_some())
    })
}

/// A command with its user and their reason, for the ledger.
fn signed(command: &str, reason: Option<&str>) -> String {
    let why = reason.map_or(String::new(), |reason| format!(": {reason}"));
    format!("{command}, by {}{why}", crate::app::deploy::user())
}

pub(super) async fn adopt(
    admin: &AdminContext,
    arguments: &arguments::AdoptArgs,
    json: bool,
) -> Result<()> {
    let command = if arguments.start_again { "adopt --start-again" } else { "adopt" };
    let request = adopt::Request {
        starts_again: arguments.start_again,
        reason: signed(command, arguments.reason.as_deref()),
        executes: arguments.execute,
    };
    show(&adopt::adopt(admin, &request).await?, json, text::adopt)
}

pub(super) async fn mark_removed(
    admin: &AdminContext,
    arguments: &arguments::MarkRemovedArgs,
    json: bool,
) -> Result<()> {
    let selection = &arguments.selection;
    let request = removal::Request {
        audit: audit::Request {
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
    show(&removal::mark_removed(admin, &request).await?, json, text::mark_removed)
}
