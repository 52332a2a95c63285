//! `submit`, and the commands that act on a submitted topology.
//!
//! This module validates the flags in `arguments` and prints the results. `app::deploy` makes the
//! changes, and `cli::overview` prints `list`, `status` and `history`.
//!
//! `execute` calls `submit`, which needs the topology's definition, and `cli/mod.rs` calls
//! `run_command` for the rest. `submit` stores nothing unless the validation passes. For
//! Kubernetes, that validation contacts no server.

pub(super) mod arguments;

use std::path::Path;

use serde_json::json;

use self::arguments::{ChangeArgs, DeployCommand, SubmitArgs, worker_range};
use super::{overview, report, validate};
use crate::app::deploy::host::{Host, supervisor};
use crate::app::deploy::{
    Autoscale, AutoscaleReport, DeploymentChange, Goal, PodChoices, StepLog, Version,
};
use crate::base::{Error, Result};
use crate::config::StoredSettings;
use crate::setup::Setup;

/// Validates the topology, stores it as a new version, and waits until its workers are ready.
/// `settings` are the settings to store, read from `path`. With `--dry-run`, only prints the
/// Kubernetes manifests.
pub(super) async fn submit(
    mut setup: Setup,
    build_setup: impl Fn() -> Result<Setup>,
    settings: StoredSettings,
    path: &Path,
    submit: &SubmitArgs,
    json: bool,
) -> Result<()> {
    let SubmitArgs { location, image, secret, cpu, memory, dry_run, .. } = submit;
    let workers = worker_range(submit.workers, submit.scale_on, location)?;
    let platform = location.platform()?;
    let is_cluster = location.is_kubernetes();
    let pod = PodChoices { secret: secret.clone(), cpu: cpu.clone(), memory: memory.clone() };
    // On Kubernetes the program is an image. On a host it is this executable, and relative paths
    // in the settings start from the settings' folder.
    let (program, base) = match image {
        Some(image) if is_cluster => (image.clone(), None),
        None if is_cluster => {
            return Err(Error::settings(
                "Kubernetes needs --image; build one from the Dockerfile, and push it",
            ));
        }
        None if !dry_run && pod == PodChoices::default() => {
            (Host::program()?, Some(std::path::absolute(path)?.with_file_name("")))
        }
        _ => {
            return Err(Error::settings(
                "--image, --secret, --cpu, --memory and --dry-run are for --to kubernetes",
            ));
        }
    };

    let steps = StepLog::start();
    if !dry_run {
        steps.print(format!("validating `{}`", setup.topology.shown_name()));
    }
    setup.options.is_supervised = true;
    setup.options.allows_orphans = submit.allow_orphans;
    // For a cluster the validation is offline, because its servers are rarely reachable from this
    // machine. The workers check the servers when they start.
    let max_workers = workers.map_or(1, |workers| workers.max);
    let validation = validate::validate_except_stored(&setup, is_cluster, max_workers).await;
    validation.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let listens = settings.toml.parse::<toml::Table>().is_ok_and(|all| all.contains_key("listen"));
    if listens && !setup.topology.has_user_spout() {
        tracing::warn!(
            "this file's `[[listen]]` will not run; submit that section from a file with no steps or sinks"
        );
    }
    validation.result?;

    let version = Version::new(&setup, settings, program, base, pod);
    if let Some(url) = version.footprint.local_urls().next().filter(|_| is_cluster) {
        let why = format!("{url} would be inside a Pod, and lost with it");
        if !dry_run {
            return Err(Error::settings(format!(
                "{why}. Use HDFS, or add a volume to what --dry-run prints"
            )));
        }
        tracing::warn!("{why}; add a volume that all Pods share");
    }
    if *dry_run {
        let goal = Goal::first(version.number);
        let goal = workers.map_or(goal, |workers| goal.with(workers));
        let manifests = location.kubernetes().manifests(&version, goal)?;
        report::print(if json { json!({ "manifests": manifests }).to_string() } else { manifests });
        return Ok(());
    }

    let name = setup.topology.shown_name();
    let change = DeploymentChange::begin(&*platform, name, submit.wait.timeout, &steps)?;
    // This check comes before `check_stored`, because its error lists everything that the update
    // would abandon.
    change.check_orphans(&version, submit.allow_orphans)?;
    if !is_cluster {
        steps.print("checking the stored offsets and state");
        validate::check_stored(&setup, build_setup).await?;
    }
    let goal = change.submit(version, workers, submit.allow_orphans)?;
    print_goal(name, goal, json);
    Ok(())
}

pub(super) fn run_command(operation: &DeployCommand) -> Result<()> {
    match operation {
        DeployCommand::List { location, json } => overview::list(location.platform()?, *json),
        DeployCommand::Status(target) => {
            overview::status(target.location.platform()?, &target.name, target.json)
        }
        DeployCommand::History(target) => {
            overview::history(&*target.location.platform()?, &target.name, target.json)
        }
        DeployCommand::Logs { target, .. } if target.json => Err(Error::settings(
            "a log is printed as it is; for JSON, submit with `--set worker.log=json`",
        )),
        DeployCommand::Logs { target, .. } if target.location.looks_like_line_count() => {
            Err(Error::settings(
                "-n is a namespace of Kubernetes; use --tail for the last lines, or add --to kubernetes",
            ))
        }
        DeployCommand::Logs { target, follow, tail } => {
            target.location.platform()?.print_logs(&target.name, *tail as usize, *follow)
        }
        DeployCommand::Deactivate(args) => {
            apply_change(args, |change| change.adjust(|goal| goal.active = false))
        }
        DeployCommand::Activate(args) => {
            apply_change(args, |change| change.adjust(|goal| goal.active = true))
        }
        DeployCommand::Rebalance { args, workers, scale_on } => {
            let workers = worker_range(Some(*workers), *scale_on, &args.target.location)?;
            apply_change(args, |change| {
                change.adjust(|goal| *goal = workers.map_or(*goal, |workers| goal.with(workers)))
            })
        }
        DeployCommand::Rollback { args, version, allow_orphans } => {
            apply_change(args, |change| change.roll_back(*version, *allow_orphans))
        }
        DeployCommand::Kill(ChangeArgs { target, wait }) => {
            let platform = target.location.platform()?;
            let name = &target.name;
            let _lock = platform.lock(name)?;
            platform.remove(name, wait.timeout, &StepLog::start())?;
            let text = format!("`{name}` is killed. Its files, rows, offsets and state stay");
            report::print(if target.json {
                json!({ "name": name, "state": "killed" }).to_string()
            } else {
                text
            });
            Ok(())
        }
        DeployCommand::Supervise { name, detached } => {
            supervisor::run(&Host::new()?, name, *detached)
        }
    }
}

/// Locks the topology, applies `apply` to it, and prints the result.
fn apply_change(
    args: &ChangeArgs,
    apply: impl FnOnce(&DeploymentChange) -> Result<Goal>,
) -> Result<()> {
    let target = &args.target;
    let platform = target.location.platform()?;
    let steps = StepLog::start();
    let change = DeploymentChange::begin(&*platform, &target.name, args.wait.timeout, &steps)?;
    let goal = apply(&change)?;
    print_goal(&target.name, goal, target.json);
    Ok(())
}

fn print_goal(name: &str, goal: Goal, json: bool) {
    let Goal { version, workers, autoscale, active } = goal;
    let state = if active { "running" } else { "deactivated" };
    if json {
        report::print(json!({
            "name": name,
            "state": state,
            "version": version,
            "wanted_workers": workers,
            "autoscale": autoscale.map(AutoscaleReport::from),
        }));
        return;
    }

    let workers = match autoscale {
        Some(Autoscale { max, signal }) => format!("{workers} to {max} workers, for {signal}"),
        None if workers == 1 => "1 worker".to_owned(),
        None => format!("{workers} workers"),
    };
    report::print(format!("`{name}` is {state}: version {version}, {workers}"));
}
