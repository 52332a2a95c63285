//! `submit`, and the commands that change a submitted topology.

pub(super) mod arguments;

use std::path::Path;

use serde_json::json;

use self::arguments::{ChangeArgs, DeployCommand, SubmitArgs, worker_range};
use super::{overview, report, validate};
use crate::app::deploy::host::{Host, supervisor};
use crate::app::deploy::{Autoscale, AutoscaleReport, DeploymentChange, Goal, PodChoices, Version};
use crate::base::{Error, Result};
use crate::config::StoredSettings;
use crate::setup::Setup;

pub(super) async fn submit(
    mut setup: Setup,
    build_setup: impl Fn() -> Result<Setup>,
    (settings, path): (StoredSettings, &Path),
    submit: &SubmitArgs,
    json: bool,
) -> Result<()> {
    let SubmitArgs { location, image, secret, cpu, memory, dry_run, .. } = submit;
    let workers = worker_range(submit.workers, submit.scale_on, location)?;
    let platform = location.platform()?;
    let is_cluster = location.is_kubernetes();
    let pod = PodChoices { secret: secret.clone(), cpu: cpu.clone(), memory: memory.clone() };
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
    setup.options.is_supervised = true;
    setup.options.allows_orphans = submit.allow_orphans;
    // A cluster's servers are seldom in reach from here. Its workers check them as they start.
    let validation =
        validate::examine(&setup, is_cluster, workers.map_or(1, |workers| workers.most)).await;
    validation.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    let listens = settings.toml.parse::<toml::Table>().is_ok_and(|all| all.contains_key("listen"));
    if listens && !setup.topology.has_user_spout() {
        tracing::warn!(
            "its `[[listen]]` will not run; submit that from a file with no steps or sinks"
        );
    }
    validation.verdict?;
    let version = Version::new(&setup, settings, program, base, pod);
    if let Some(url) = version.footprint.local_urls().next().filter(|_| is_cluster) {
        let why = format!("{url} would be inside a Pod, and lost with it");
        match dry_run {
            true => tracing::warn!("{why}; add a volume that all Pods share"),
            false => {
                return Err(Error::settings(format!(
                    "{why}. Use HDFS, or add a volume to what --dry-run prints"
                )));
            }
        }
    }
    if *dry_run {
        let goal = workers.into_iter().fold(Goal::first(version.number), Goal::with);
        let manifests = location.kubernetes().manifests(&version, goal)?;
        report::print(if json { json!({ "manifests": manifests }).to_string() } else { manifests });
        return Ok(());
    }
    let name = setup.topology.shown_name();
    let change = DeploymentChange::begin(&*platform, name, submit.wait.timeout)?;
    // First, since this error lists all that the update would leave behind.
    change.check_orphans(&version, submit.allow_orphans)?;
    if !is_cluster {
        validate::check_stored(&setup, build_setup).await?;
    }
    tracing::info!("`{name}` is valid; waiting for its workers");
    tell(name, change.submit(version, workers, submit.allow_orphans)?, json);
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
        DeployCommand::Deactivate(args) => change(args, |c| c.adjust(|goal| goal.active = false)),
        DeployCommand::Activate(args) => change(args, |c| c.adjust(|goal| goal.active = true)),
        DeployCommand::Rebalance { args, workers, scale_on } => {
            let workers = worker_range(Some(*workers), *scale_on, &args.target.location)?;
            change(args, |c| c.adjust(|goal| *goal = workers.into_iter().fold(*goal, Goal::with)))
        }
        DeployCommand::Rollback { args, version, allow_orphans } => {
            change(args, |c| c.roll_back(*version, *allow_orphans))
        }
        DeployCommand::Kill(ChangeArgs { target, wait }) => {
            let platform = target.location.platform()?;
            let name = &target.name;
            let _lock = platform.lock(name)?;
            platform.remove(name, wait.timeout)?;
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

fn change(args: &ChangeArgs, change: impl FnOnce(&DeploymentChange) -> Result<Goal>) -> Result<()> {
    let target = &args.target;
    let platform = args.target.location.platform()?;
    let goal = change(&DeploymentChange::begin(&*platform, &target.name, args.wait.timeout)?)?;
    tell(&target.name, goal, target.json);
    Ok(())
}

fn tell(name: &str, Goal { version, workers, autoscale, active }: Goal, json: bool) {
    let state = if active { "running" } else { "deactivated" };
    let plural = if workers == 1 { "" } else { "s" };
    report::print(match json {
        true => {
            json!({ "name": name, "state": state, "version": version, "wanted_workers": workers, "autoscale": autoscale.map(AutoscaleReport::from) })
                .to_string()
        }
        false if let Some(Autoscale { most, signal }) = autoscale => {
            format!("`{name}` is {state}: version {version}, {workers} to {most} workers, for {signal}")
        }
        false => format!("`{name}` is {state}: version {version}, {workers} worker{plural}"),
    });
}
