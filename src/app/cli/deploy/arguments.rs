//! The arguments of `submit`, and of the commands on a submitted topology.

use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};

use crate::app::deploy::host::Host;
use crate::app::deploy::kubernetes::{Kubectl, Kubernetes};
use crate::app::deploy::{Platform, ScaleSignal, WorkerRange};
use crate::base::{Error, Result};
use crate::config::{Config, units};
use crate::topology::check_name;

/// An autoscaler is Kubernetes' own, and a signal needs a range.
pub(in crate::app::cli) fn worker_range(
    workers: Option<WorkerRange>,
    signal: Option<ScaleSignal>,
    location: &PlatformArgs,
) -> Result<Option<WorkerRange>> {
    match (workers.is_some_and(|workers| workers.most > workers.least), signal) {
        (true, _) if !location.is_kubernetes() => {
            Err(Error::settings("a range of workers is for --to kubernetes; give one number"))
        }
        (false, Some(_)) => {
            Err(Error::settings("--scale-on needs a range, such as --workers 2..10"))
        }
        _ => Ok(workers.map(|workers| WorkerRange { signal, ..workers })),
    }
}

#[derive(Args)]
#[group(skip)]
pub(in crate::app::cli) struct SubmitArgs {
    /// How many workers, or on Kubernetes a range for an autoscaler [default: as before, or 1]
    #[arg(long, value_name = "N|MIN..MAX")]
    pub workers: Option<WorkerRange>,
    /// Kubernetes: what the autoscaler keeps level, such as cpu=70% or lag=30s [default: as before, or cpu]
    #[arg(long, value_name = "SIGNAL")]
    pub scale_on: Option<ScaleSignal>,
    #[command(flatten)]
    pub location: PlatformArgs,
    #[command(flatten)]
    pub wait: TimeoutArgs,
    /// Update even if that leaves state, positions or a ledger behind
    #[arg(long)]
    pub allow_orphans: bool,
    /// Kubernetes: an image with the program at /usr/local/bin/topology
    #[arg(long)]
    pub image: Option<String>,
    /// Kubernetes: the Secret with the settings' variables and files [default: NAME, if it is there]
    #[arg(long, value_name = "NAME")]
    pub secret: Option<String>,
    /// Kubernetes: the CPU that each Pod asks for [default: 1]
    #[arg(long, value_name = "QUANTITY")]
    pub cpu: Option<String>,
    /// Kubernetes: each Pod's memory [default: twice worker.memory, worker.state_memory, and 256Mi]
    #[arg(long, value_name = "QUANTITY")]
    pub memory: Option<String>,
    /// Kubernetes: print the manifests, and ask no cluster
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Subcommand)]
pub(in crate::app::cli) enum DeployCommand {
    /// List the submitted topologies
    List {
        #[command(flatten)]
        location: PlatformArgs,
        /// Report as one line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Say whether a topology is keeping up, and if not, why
    Status(NameArgs),
    /// Print the log of its workers
    #[command(mut_arg("json", |json| json.hide(true)))]
    Logs {
        #[command(flatten)]
        target: NameArgs,
        /// Go on printing what is new
        #[arg(short, long)]
        follow: bool,
        /// How many of the last lines
        #[arg(long, value_name = "N", default_value_t = 200)]
        tail: u32,
    },
    /// List its versions: who submitted what, and when
    History(NameArgs),
    /// Drain and stop its workers, and keep the rest
    Deactivate(ChangeArgs),
    /// Start its workers again
    Activate(ChangeArgs),
    /// Change the number of its workers
    Rebalance {
        #[command(flatten)]
        args: ChangeArgs,
        /// How many workers, or on Kubernetes a range for an autoscaler
        #[arg(long, value_name = "N|MIN..MAX")]
        workers: WorkerRange,
        /// Kubernetes: what the autoscaler keeps level, such as cpu=70% or lag=30s [default: as before, or cpu]
        #[arg(long, value_name = "SIGNAL")]
        scale_on: Option<ScaleSignal>,
    },
    /// Submit an earlier version again
    Rollback {
        #[command(flatten)]
        args: ChangeArgs,
        /// Which [default: the last that was ready, and differs from the present one]
        #[arg(long, value_name = "N")]
        version: Option<u64>,
        /// Go back even if that leaves state, positions or a ledger behind
        #[arg(long)]
        allow_orphans: bool,
    },
    /// Drain and stop it, and forget its versions and logs. Its data stays
    Kill(ChangeArgs),
    /// Supervise a topology of this host in the foreground, for systemd
    Supervise {
        #[arg(value_parser = name)]
        name: String,
        #[arg(long, hide = true)]
        detached: bool,
    },
}

impl DeployCommand {
    pub fn is_json(&self) -> bool {
        match self {
            Self::List { json, .. } => *json,
            Self::Status(target) | Self::History(target) | Self::Logs { target, .. } => target.json,
            Self::Deactivate(args)
            | Self::Activate(args)
            | Self::Kill(args)
            | Self::Rebalance { args, .. }
            | Self::Rollback { args, .. } => args.target.json,
            Self::Supervise { .. } => false,
        }
    }
}

/// A name, or a TOML file that has one.
pub(in crate::app::cli) fn name(text: &str) -> Result<String, String> {
    let name = match text.ends_with(".toml") {
        true => Config::name_in(text.as_ref()).map_err(|error| error.to_string())?,
        false => text.to_owned(),
    };
    check_name(&name).map_err(|why| format!("the {why}; see `topology list`")).map(|()| name)
}

#[derive(Args)]
pub(in crate::app::cli) struct NameArgs {
    /// The name of the topology, or its TOML file
    #[arg(value_parser = name)]
    pub name: String,
    #[command(flatten)]
    pub location: PlatformArgs,
    /// Report as one line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(in crate::app::cli) struct ChangeArgs {
    #[command(flatten)]
    pub target: NameArgs,
    #[command(flatten)]
    pub wait: TimeoutArgs,
}

#[derive(Args)]
pub(in crate::app::cli) struct TimeoutArgs {
    /// How long a worker may take to be ready
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = units::duration)]
    pub timeout: Duration,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PlatformKind {
    Host,
    Kubernetes,
}

#[derive(Args)]
pub(in crate::app::cli) struct PlatformArgs {
    /// Where it runs [default: host, or kubernetes with --namespace or --context]
    #[arg(long, value_name = "PLATFORM")]
    to: Option<PlatformKind>,
    /// The Kubernetes namespace [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The context in the kubeconfig [default: the current one]
    #[arg(long)]
    context: Option<String>,
}

impl PlatformArgs {
    fn has_cluster_flags(&self) -> bool {
        self.namespace.is_some() || self.context.is_some()
    }

    /// As when `-n 5` is meant as it is for `tail`.
    pub fn looks_like_line_count(&self) -> bool {
        self.to.is_none() && self.namespace.as_ref().is_some_and(|name| name.parse::<u32>().is_ok())
    }

    pub fn is_kubernetes(&self) -> bool {
        self.to.map_or(self.has_cluster_flags(), |to| to == PlatformKind::Kubernetes)
    }

    pub fn kubernetes(&self) -> Kubernetes {
        Kubernetes(Kubectl { namespace: self.namespace.clone(), context: self.context.clone() })
    }

    pub fn platform(&self) -> Result<Box<dyn Platform>> {
        match (self.is_kubernetes(), self.has_cluster_flags()) {
            (true, _) => Ok(Box::new(self.kubernetes())),
            (false, false) => Ok(Box::new(Host::new()?)),
            (false, true) => {
                Err(Error::settings("--namespace and --context are for --to kubernetes"))
            }
        }
    }
}
