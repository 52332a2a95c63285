//! The flags of `submit` and of the commands that act on a submitted topology. Doc comments on
//! commands and flags are the `--help` text.
//!
//! `PlatformArgs` also opens the platform that the flags name. `cli::watch` reuses it, and the
//! parser `name`.

use std::time::Duration;

use clap::{Args, Subcommand, ValueEnum};

use crate::app::deploy::host::Host;
use crate::app::deploy::kubernetes::{Kubectl, Kubernetes};
use crate::app::deploy::{Platform, ScaleSignal, WorkerRange};
use crate::base::{Error, Result};
use crate::config::{Config, units};
use crate::topology::check_name;

/// Combines `--workers` and `--scale-on`. A range needs Kubernetes, which provides the autoscaler,
/// and `--scale-on` needs a range.
pub(super) fn worker_range(
    workers: Option<WorkerRange>,
    signal: Option<ScaleSignal>,
    location: &PlatformArgs,
) -> Result<Option<WorkerRange>> {
    let is_range = workers.is_some_and(|workers| workers.max > workers.min);
    if is_range && !location.is_kubernetes() {
        return Err(Error::settings("a range of workers is for --to kubernetes; give one number"));
    }
    if !is_range && signal.is_some() {
        return Err(Error::settings("--scale-on needs a range, such as --workers 2..10"));
    }
    Ok(workers.map(|workers| WorkerRange { signal, ..workers }))
}

/// The flags of `submit`.
#[derive(Args)]
#[group(skip)]
pub(in crate::app::cli) struct SubmitArgs {
    /// The number of workers, or on Kubernetes a range to autoscale in [default: unchanged, or 1]
    #[arg(long, value_name = "N|MIN..MAX")]
    pub workers: Option<WorkerRange>,
    /// Kubernetes: the autoscaler's metric and target, such as cpu=70% or lag=30s [default: unchanged, or cpu]
    #[arg(long, value_name = "SIGNAL")]
    pub scale_on: Option<ScaleSignal>,
    #[command(flatten)]
    pub location: PlatformArgs,
    #[command(flatten)]
    pub wait: TimeoutArgs,
    /// Update even if the new version would abandon state, committed offsets or a ledger
    #[arg(long)]
    pub allow_orphans: bool,
    /// Kubernetes: the container image, with the program at /usr/local/bin/topology
    #[arg(long)]
    pub image: Option<String>,
    /// Kubernetes: the Secret with the variables and files that the settings use [default: the
    /// topology's name, if that Secret exists]
    #[arg(long, value_name = "NAME")]
    pub secret: Option<String>,
    /// Kubernetes: the CPU request of each Pod [default: 1]
    #[arg(long, value_name = "QUANTITY")]
    pub cpu: Option<String>,
    /// Kubernetes: the memory request and limit of each Pod [default: 2 x worker.memory +
    /// worker.state_memory + 256Mi]
    #[arg(long, value_name = "QUANTITY")]
    pub memory: Option<String>,
    /// Kubernetes: print the manifests without contacting the cluster
    #[arg(long)]
    pub dry_run: bool,
}

/// The commands that act on submitted topologies, and so need no topology definition.
#[derive(Subcommand)]
pub(in crate::app::cli) enum DeployCommand {
    /// List the submitted topologies
    List {
        #[command(flatten)]
        location: PlatformArgs,
        /// Print the result as one line of JSON
        #[arg(long)]
        json: bool,
    },
    /// Show whether a topology is keeping up with its input, and if not, why
    Status(NameArgs),
    /// Print the log of a topology's workers
    #[command(mut_arg("json", |json| json.hide(true)))]
    Logs {
        #[command(flatten)]
        target: NameArgs,
        /// Keep printing new lines as they are written
        #[arg(short, long)]
        follow: bool,
        /// The number of recent lines to print
        #[arg(long, value_name = "N", default_value_t = 200)]
        tail: u32,
    },
    /// List a topology's versions: who submitted each, when, and what changed
    History(NameArgs),
    /// Drain and stop a topology's workers, but keep it submitted
    Deactivate(ChangeArgs),
    /// Start the workers of a deactivated topology
    Activate(ChangeArgs),
    /// Change a topology's number of workers
    Rebalance {
        #[command(flatten)]
        args: ChangeArgs,
        /// The number of workers, or on Kubernetes a range to autoscale in
        #[arg(long, value_name = "N|MIN..MAX")]
        workers: WorkerRange,
        /// Kubernetes: the autoscaler's metric and target, such as cpu=70% or lag=30s [default: unchanged, or cpu]
        #[arg(long, value_name = "SIGNAL")]
        scale_on: Option<ScaleSignal>,
    },
    /// Return a topology to an earlier version
    Rollback {
        #[command(flatten)]
        args: ChangeArgs,
        /// The version to return to [default: the latest that was ready and differs from the
        /// current one]
        #[arg(long, value_name = "N")]
        version: Option<u64>,
        /// Roll back even if that would abandon state, committed offsets or a ledger
        #[arg(long)]
        allow_orphans: bool,
    },
    /// Drain and stop a topology, and delete its versions and logs. Its data is kept
    Kill(ChangeArgs),
    /// Run the supervisor of a topology on this host in the foreground, as systemd needs
    Supervise {
        /// The name of the topology, or its TOML file
        #[arg(value_parser = name)]
        name: String,
        /// Run as the background supervisor that `submit` starts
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

/// Parses an argument that is a topology's name, or a TOML file from which the name is read.
pub(in crate::app::cli) fn name(text: &str) -> Result<String, String> {
    let name = match text.ends_with(".toml") {
        true => Config::name_in(text.as_ref()).map_err(|error| error.to_string())?,
        false => text.to_owned(),
    };
    check_name(&name).map_err(|why| format!("the {why}; see `topology list`"))?;
    Ok(name)
}

/// The arguments that identify a submitted topology.
#[derive(Args)]
pub(in crate::app::cli) struct NameArgs {
    /// The name of the topology, or its TOML file
    #[arg(value_parser = name)]
    pub name: String,
    #[command(flatten)]
    pub location: PlatformArgs,
    /// Print the result as one line of JSON
    #[arg(long)]
    pub json: bool,
}

/// The arguments of a command that changes a submitted topology and waits for the result.
#[derive(Args)]
pub(in crate::app::cli) struct ChangeArgs {
    #[command(flatten)]
    pub target: NameArgs,
    #[command(flatten)]
    pub wait: TimeoutArgs,
}

/// The `--timeout` flag.
#[derive(Args)]
pub(in crate::app::cli) struct TimeoutArgs {
    /// How long to wait for each worker to become ready
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = units::duration)]
    pub timeout: Duration,
}

/// The values of `--to`.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PlatformKind {
    Host,
    Kubernetes,
}

/// The flags that choose the platform: this host or a Kubernetes cluster.
#[derive(Args)]
pub(in crate::app::cli) struct PlatformArgs {
    /// Where the topology runs [default: host, or kubernetes if --namespace or --context is given]
    #[arg(long, value_name = "PLATFORM")]
    to: Option<PlatformKind>,
    /// The Kubernetes namespace [default: the context's namespace]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The kubeconfig context [default: the current context]
    #[arg(long)]
    context: Option<String>,
}

impl PlatformArgs {
    fn has_cluster_flags(&self) -> bool {
        self.namespace.is_some() || self.context.is_some()
    }

    /// Whether the user probably wrote `-n 5` to mean five lines, as `tail` takes it.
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
