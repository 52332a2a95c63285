use super::watch::{DEFAULT_ADDRESS, WatchCommand};
use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};

use super::call::CallArgs;
use super::deploy::arguments::{DeployCommand, SubmitArgs};
use super::ops::arguments as admin;
use crate::config::DEFAULT_FILE;

/// Where a program has its settings, if not in the usual place.
pub(super) static DEFAULT_SETTINGS_PATH: std::sync::OnceLock<&str> = std::sync::OnceLock::new();

/// Runs stream topologies: Kafka in, Cassandra rows and exactly-once files out
#[derive(Parser)]
#[command(name = "topology", version)]
#[command(
    after_help = "Exit status: 0 fine, 1 failed or found a fault, 2 wrong usage or settings."
)]
pub(super) struct Arguments<C: Subcommand> {
    #[command(subcommand)]
    pub command: C,
}

/// The commands of a program that has its topology built in.
#[derive(Subcommand)]
pub(super) enum ProgramCommand {
    #[command(flatten)]
    OnTopology(TopologyCommand<ConfigFlag>),
    /// Call a DRPC function, and print its result
    Call(CallArgs),
    #[command(flatten)]
    Deploy(DeployCommand),
    #[command(flatten)]
    Watch(WatchCommand),
}

/// The commands of `topology` itself.
#[derive(Subcommand)]
pub(super) enum ToolCommand {
    /// Make a crate with a topology, its settings, a sample and a test
    New(NewArgs),
    /// Print the completions for a shell, or for an editor the JSON Schema of the settings
    Completions(super::completions::CompletionsArgs),
    #[command(flatten)]
    OnTopology(TopologyCommand<TopologyArgs>),
    /// Feed Kafka from the [[listen]] sections of a TOML file: HTTP, logs and uploads
    Listen {
        #[command(flatten)]
        common: CommonArgs<TopologyArgs>,
        /// Stop when the logs and uploads that are there have been read
        #[arg(long)]
        until_end: bool,
    },
    /// Call a DRPC function, and print its result
    Call(CallArgs),
    #[command(flatten)]
    Deploy(DeployCommand),
    #[command(flatten)]
    Watch(WatchCommand),
}

#[derive(Args)]
pub(super) struct NewArgs {
    /// A folder that is new or empty
    #[arg(value_name = "DIR")]
    pub dir: PathBuf,
    /// The name of the crate and of its topology [default: the folder's]
    #[arg(long)]
    pub name: Option<String>,
    /// A folder with the source of rainband [default: where this program was installed from]
    #[arg(long, value_name = "DIR")]
    pub source: Option<PathBuf>,
    /// Report as one line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(super) enum TopologyCommand<L: SettingsPath> {
    /// Run with no servers, to the end of the input
    Local {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        input: InputArgs,
        /// Where files, tables and dead letters go [default: out/NAME]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Serve the page, and keep doing so after the end, until Ctrl-C
        #[arg(long)]
        ui: bool,
        /// Where --ui listens
        #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_ADDRESS, requires = "ui", value_parser = crate::config::units::listen_address)]
        http: std::net::SocketAddr,
    },
    /// Run one worker; SIGTERM and Ctrl-C drain and publish
    Run {
        #[command(flatten)]
        common: CommonArgs<L>,
        /// Stop at the offsets that are newest at the start
        #[arg(long)]
        until_end: bool,
        /// Report to a supervisor in this file, and stop when standard input ends
        #[arg(long = "leash", value_name = "LEASH", hide = true)]
        supervisor: Option<PathBuf>,
    },
    /// Check the settings, the graph and the servers
    Validate {
        #[command(flatten)]
        common: CommonArgs<L>,
        /// Contact no server
        #[arg(long)]
        offline: bool,
        /// Print only the graph, as Mermaid
        #[arg(long)]
        mermaid: bool,
        /// Check that it can run on this many workers
        #[arg(long, value_name = "N", default_value_t = 1)]
        workers: u32,
    },
    /// Propose an Avro schema for a file sink from a sample, or print its CREATE TABLE
    Schema {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        request: super::schema::SchemaArgs,
    },
    /// Send input to the topology's Kafka topic
    Produce {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        input: InputArgs,
        /// The partitions of the topic, if it has to be created
        #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(i32).range(1..))]
        partitions: i32,
    },
    /// Start it detached and supervised, or update it
    Submit {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        submit: SubmitArgs,
    },
    /// Account for every offset, and check the files against the ledger
    Audit {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        audit: admin::AuditArgs,
    },
    /// Tell what became of one record
    #[command(allow_missing_positional = true)]
    Trace {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[arg(value_name = "TOPIC:PARTITION:OFFSET", value_parser = admin::record)]
        record: (String, i32, i64),
    },
    /// Run records again: a range, the missing files, or the dead letters
    Replay {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        replay: admin::ReplayArgs,
    },
    /// Move positions, or take over from another consumer
    Seek {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        seek: admin::SeekArgs,
    },
    /// Go on under this name although the topology now writes elsewhere
    Adopt {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        adopt: admin::AdoptArgs,
    },
    /// Record that missing or changed files were expired or replaced on purpose
    MarkRemoved {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        removal: admin::MarkRemovedArgs,
    },
    /// List the rejected records by component and error, export them, or dismiss them
    DeadLetters {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        dead_letters: admin::DeadLettersArgs,
    },
}

impl<L: SettingsPath> TopologyCommand<L> {
    pub fn common(&self) -> &CommonArgs<L> {
        match self {
            Self::Local { common, .. }
            | Self::Run { common, .. }
            | Self::Validate { common, .. }
            | Self::Schema { common, .. }
            | Self::Produce { common, .. }
            | Self::Submit { common, .. }
            | Self::Audit { common, .. }
            | Self::Trace { common, .. }
            | Self::Replay { common, .. }
            | Self::Seek { common, .. }
            | Self::Adopt { common, .. }
            | Self::MarkRemoved { common, .. }
            | Self::DeadLetters { common, .. } => common,
        }
    }
}

#[derive(Args)]
pub(super) struct CommonArgs<L: SettingsPath> {
    #[command(flatten)]
    pub settings: L,
    /// Override a setting, such as kafka.brokers=host:9092
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// The settings are those of a submitted version. Later programs give it to stored ones
    #[arg(long, hide = true)]
    pub submitted: bool,
    /// Report as one line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(super) struct InputArgs {
    /// A file with one message on each line, perhaps gzipped, or - for standard input; repeat it for
    /// more partitions [default: local.input]
    #[arg(long = "input", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Each line is a JSON object with topic, partition, key, timestamp, headers, and value or
    /// value_base64
    #[arg(long)]
    pub envelope: bool,
    /// The topic of messages that name none [default: the topology's first]
    #[arg(long)]
    pub topic: Option<String>,
}

/// How a program is told where its settings are.
pub(super) trait SettingsPath: Args {
    fn path(&self) -> &Path;
}

#[derive(Args)]
pub(super) struct TopologyArgs {
    /// A TOML file, a crate's folder, a built binary, or the name of one that is submitted on this host
    #[arg(value_name = "TOPOLOGY", required_unless_present = "config")]
    pub topology: Option<PathBuf>,
    /// The settings of a crate or a binary [default: its topology.toml]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl SettingsPath for TopologyArgs {
    fn path(&self) -> &Path {
        self.topology.as_deref().or(self.config.as_deref()).unwrap_or(Path::new(DEFAULT_FILE))
    }
}

#[derive(Args)]
pub(super) struct ConfigFlag {
    /// The settings
    #[arg(long, value_name = "FILE", default_value = DEFAULT_SETTINGS_PATH.get().copied().unwrap_or(DEFAULT_FILE))]
    config: PathBuf,
}

impl SettingsPath for ConfigFlag {
    fn path(&self) -> &Path {
        &self.config
    }
}
