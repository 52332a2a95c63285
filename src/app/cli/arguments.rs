//! The command tree, as clap definitions. Doc comments on commands and flags are the `--help` text,
//! and docs/reference/commands.md is generated from them. Renaming a variant or a field renames its
//! command or flag.
//!
//! `cli/mod.rs` parses `ToolCommand` for the `topology` program, and `ProgramCommand` for a user's
//! program. `forward` passes a `TopologyCommand` from the first to the second, so both must accept
//! its flags. Other flags are defined next to their commands, as in `ops::arguments` and
//! `deploy::arguments`.

use super::watch::{DEFAULT_ADDRESS, WatchCommand};
use std::path::{Path, PathBuf};

use clap::{Args, Parser, Subcommand};

use super::call::CallArgs;
use super::deploy::arguments::{DeployCommand, SubmitArgs};
use super::ops::arguments as ops;
use crate::config::DEFAULT_FILE;

/// The default for `--config`, if the program was started through `main_with_settings`.
pub(super) static DEFAULT_SETTINGS_PATH: std::sync::OnceLock<&str> = std::sync::OnceLock::new();

/// Runs stream topologies that read Kafka and write Cassandra rows and exactly-once files
#[derive(Parser)]
#[command(name = "topology", version)]
#[command(
    after_help = "Exit status: 0 on success, 1 if the command failed or found a fault, 2 for invalid usage or settings."
)]
pub(super) struct Arguments<C: Subcommand> {
    #[command(subcommand)]
    pub command: C,
}

/// The commands of a user's program, which has its topology compiled in.
#[derive(Subcommand)]
pub(super) enum ProgramCommand {
    #[command(flatten)]
    OnTopology(TopologyCommand<ConfigFlag>),
    /// Call a DRPC function and print its result
    Call(CallArgs),
    #[command(flatten)]
    Deploy(DeployCommand),
    #[command(flatten)]
    Watch(WatchCommand),
}

/// The commands of the `topology` program itself.
#[derive(Subcommand)]
pub(super) enum ToolCommand {
    /// Create a Rust crate with an example topology, settings, sample input and a test
    New(NewArgs),
    /// Print shell completions, or the JSON Schema of the settings for an editor
    Completions(super::completions::CompletionsArgs),
    #[command(flatten)]
    OnTopology(TopologyCommand<TopologyArgs>),
    /// Send HTTP requests, log lines and uploads to Kafka, as set in a TOML file's [[listen]]
    /// sections
    Listen {
        #[command(flatten)]
        common: CommonArgs<TopologyArgs>,
        /// Stop after reading the existing logs and uploads
        #[arg(long)]
        until_end: bool,
    },
    /// Call a DRPC function and print its result
    Call(CallArgs),
    #[command(flatten)]
    Deploy(DeployCommand),
    #[command(flatten)]
    Watch(WatchCommand),
}

/// The arguments of `topology new`.
#[derive(Args)]
pub(super) struct NewArgs {
    /// The folder to create the crate in, which must be new or empty
    #[arg(value_name = "DIR")]
    pub dir: PathBuf,
    /// The name of the crate and of its topology [default: the folder's name]
    #[arg(long)]
    pub name: Option<String>,
    /// The folder with the rainband source to depend on [default: where this program was installed
    /// from]
    #[arg(long, value_name = "DIR")]
    pub source: Option<PathBuf>,
    /// Print the result as one line of JSON
    #[arg(long)]
    pub json: bool,
}

/// The commands that need the topology's definition. `L` is how they locate its settings.
#[derive(Subcommand)]
pub(super) enum TopologyCommand<L: SettingsPath> {
    /// Run the topology on input files, without any servers
    Local {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        input: InputArgs,
        /// The folder for output files, tables and dead letters [default: out/NAME]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
        /// Serve the web page, and keep it up after the run until Ctrl-C
        #[arg(long)]
        ui: bool,
        /// The address that --ui listens on
        #[arg(long, value_name = "ADDRESS", default_value = DEFAULT_ADDRESS, requires = "ui", value_parser = crate::config::units::listen_address)]
        http: std::net::SocketAddr,
    },
    /// Run one worker in the foreground; on SIGTERM or Ctrl-C it drains and publishes its files
    Run {
        #[command(flatten)]
        common: CommonArgs<L>,
        /// Stop on reaching the end offsets that the partitions had at startup
        #[arg(long)]
        until_end: bool,
        /// Report to a supervisor through this file, and stop when standard input closes
        // The flag must keep the name `leash`. A supervisor passes it to the stored program of each
        // version, and that program may be built with an older or newer rainband.
        #[arg(long = "leash", value_name = "LEASH", hide = true)]
        supervisor: Option<PathBuf>,
    },
    /// Check the settings, the graph and the connections to servers
    Validate {
        #[command(flatten)]
        common: CommonArgs<L>,
        /// Skip the checks that contact a server
        #[arg(long)]
        offline: bool,
        /// Print only the graph, as a Mermaid diagram
        #[arg(long)]
        mermaid: bool,
        /// Check that the topology can run on this many workers
        #[arg(long, value_name = "N", default_value_t = 1)]
        workers: u32,
    },
    /// Infer an Avro schema for a file sink from sample input, or print a CREATE TABLE statement
    Schema {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        request: super::schema::SchemaArgs,
    },
    /// Send the lines of input files to the topology's Kafka topic
    Produce {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        input: InputArgs,
        /// The number of partitions, if the topic has to be created
        #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(i32).range(1..))]
        partitions: i32,
    },
    /// Start the topology in the background under supervision, or update it if it is running
    Submit {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        submit: SubmitArgs,
    },
    /// Check that every offset is accounted for, and that the files match the ledger
    Audit {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        audit: ops::AuditArgs,
    },
    /// Show what happened to one record
    #[command(allow_missing_positional = true)]
    Trace {
        #[command(flatten)]
        common: CommonArgs<L>,
        /// The record to trace, such as clicks:0:17
        #[arg(value_name = "TOPIC:PARTITION:OFFSET", value_parser = ops::record)]
        record: (String, i32, i64),
    },
    /// Process records again: a range, the records of missing files, or dead letters
    Replay {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        replay: ops::ReplayArgs,
    },
    /// Move the committed offsets, or take them over from another consumer
    Seek {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        seek: ops::SeekArgs,
    },
    /// Let the topology resume under the same name after its output location has changed
    Adopt {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        adopt: ops::AdoptArgs,
    },
    /// Record in the ledger that missing or changed files were deleted or replaced on purpose
    MarkRemoved {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        removal: ops::MarkRemovedArgs,
    },
    /// List rejected records by component and error, or export or dismiss them
    DeadLetters {
        #[command(flatten)]
        common: CommonArgs<L>,
        #[command(flatten)]
        dead_letters: ops::DeadLettersArgs,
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

/// The arguments that every `TopologyCommand` takes.
#[derive(Args)]
pub(super) struct CommonArgs<L: SettingsPath> {
    #[command(flatten)]
    pub settings: L,
    /// Override a setting, such as kafka.brokers=host:9092
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Use the program, the settings and the variables of the topology submitted on this host under
    /// this name
    #[arg(long, value_name = "NAME", conflicts_with_all = ["config", "like_worker"])]
    pub name: Option<String>,
    /// Use the variables and the --set flags of your running worker with this process id
    #[arg(long, value_name = "PID")]
    pub like_worker: Option<u32>,
    /// Read the settings as a stored, submitted version. Newer programs pass this flag to stored
    /// older ones
    #[arg(long, hide = true)]
    pub submitted: bool,
    /// Print the result as one line of JSON
    #[arg(long)]
    pub json: bool,
}

/// The arguments that name input files, for `local`, `produce` and `schema`.
#[derive(Args)]
pub(super) struct InputArgs {
    /// A file with one message per line, plain or gzipped, or - for standard input; repeat for more
    /// partitions [default: local.input]
    #[arg(long = "input", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Read each line as a JSON object with topic, partition, key, timestamp, headers, and value or
    /// value_base64
    #[arg(long)]
    pub envelope: bool,
    /// The topic for messages that do not name one [default: the topology's first topic]
    #[arg(long)]
    pub topic: Option<String>,
}

/// Arguments that give the path of the settings file.
pub(super) trait SettingsPath: Args {
    fn path(&self) -> &Path;
}

/// How the `topology` program is told which topology to use.
#[derive(Args)]
pub(super) struct TopologyArgs {
    /// A TOML file, a crate's folder, a built binary, or the name of a topology submitted on this
    /// host
    #[arg(value_name = "TOPOLOGY", required_unless_present_any = ["config", "name"], conflicts_with = "name")]
    pub topology: Option<PathBuf>,
    /// The settings file for a crate or a binary [default: its topology.toml]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl SettingsPath for TopologyArgs {
    fn path(&self) -> &Path {
        self.topology.as_deref().or(self.config.as_deref()).unwrap_or(Path::new(DEFAULT_FILE))
    }
}

/// How a user's program is told where its settings are.
#[derive(Args)]
pub(super) struct ConfigFlag {
    /// The settings file
    #[arg(long, value_name = "FILE", default_value = DEFAULT_SETTINGS_PATH.get().copied().unwrap_or(DEFAULT_FILE))]
    config: PathBuf,
}

impl SettingsPath for ConfigFlag {
    fn path(&self) -> &Path {
        &self.config
    }
}
