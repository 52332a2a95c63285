//! `topology schema`: infers an Avro schema or a `CREATE TABLE` statement for a file sink.
//!
//! It runs a sample through the topology in memory, with each file sink replaced by a sampler from
//! `lake::table` and each other sink by one that only acks, so no sink writes anything. The bolts
//! do run. The sample comes from input files or, with `--newest`, from Kafka. `--ddl` for a sink
//! that has a schema needs no sample.

use std::sync::Arc;

use clap::Args;
use serde_json::json;

use super::arguments::InputArgs;
use super::ops::open_admin_context;
use super::{report, run};
use crate::api::RunMode;
use crate::base::scheduler::Scheduler;
use crate::base::{Error, Result, counted};
use crate::engine::{Worker, WorkerProgress};
use crate::lake::LakeConnector;
use crate::lake::node::FileSinkNode;
use crate::lake::table::SinkTable;
use crate::lake::table::ddl::DdlDialect;
use crate::local::Spool;
use crate::ops::sample;
use crate::setup::Setup;
use crate::topology::{NodeKind, Topology};

/// The flags of `topology schema`.
#[derive(Args)]
pub(super) struct SchemaArgs {
    #[command(flatten)]
    input: InputArgs,
    /// Use the newest N messages of each Kafka topic as the sample
    #[arg(long, value_name = "N", conflicts_with = "files", value_parser = clap::value_parser!(u32).range(1..))]
    newest: Option<u32>,
    /// The file sink to describe, if the topology has several
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// Print a CREATE TABLE statement in this SQL dialect instead of an Avro schema
    #[arg(long, value_name = "DIALECT")]
    ddl: Option<DdlDialect>,
    /// The name of the table, such as lake.clicks [default: the topology's name]
    #[arg(long, value_name = "NAME", requires = "ddl")]
    table: Option<String>,
}

/// Runs the command. `define` builds a new instance of the topology.
pub(super) async fn describe(
    define: impl Fn() -> Result<Setup>,
    request: &SchemaArgs,
    json: bool,
) -> Result<()> {
    let mut setup = define()?;
    let name = setup.topology.shown_name().replace('-', "_");
    let table = take_table(&mut setup.topology, request.sink.as_deref())?;
    let mut topics = setup.topology.input_spouts().flat_map(|(_, spout)| spout.topics());
    let only_topic = topics.next().filter(|_| topics.next().is_none()).cloned();
    drop(topics);
    let topic = request.input.topic.clone().or(only_topic);

    // DDL for a sink that has a schema needs no sample.
    if request.ddl.is_none() || !table.has_schema() {
        let messages = match request.newest {
            Some(count) => {
                let newest = sample::newest(
                    &open_admin_context(define()?)?,
                    request.input.topic.as_slice(),
                    count,
                )
                .await?;
                Spool::fill(newest.into_iter().map(|message| Ok((0, message))))?
            }
            None if setup.topology.input_spouts().next().is_none() => Spool::default(),
            None => Spool::fill(run::open_input(&setup, &request.input)?.iter())?,
        };
        let rejected = run_sample(setup, messages).await?;
        if request.ddl.is_some() && request.newest.is_some() {
            let admin = open_admin_context(define()?)?;
            table.read_stored_columns(topic.as_deref(), &admin.open).await?;
        }
        if rejected > 0 {
            tracing::warn!(
                "the schema leaves out {} of the sample",
                counted(rejected, "rejected record")
            );
        }
    }

    let records = table.records();
    if let Some(dialect) = request.ddl {
        let ddl =
            table.ddl(dialect, request.table.as_deref().unwrap_or(&name), topic.as_deref())?;
        report::print(if json {
            json!({ "ddl": ddl, "records": records }).to_string()
        } else {
            ddl
        });
        return Ok(());
    }

    let proposal = table.proposal(&name)?;
    if let Some(why) = table.objection(&proposal) {
        tracing::warn!("{why}; rename or drop it in `[shape]`");
    }
    let text = &proposal.text;
    report::print(if json {
        format!(
            r#"{{"schema":{},"records":{records}}}"#,
            serde_json::from_str::<serde_json::Value>(text)?
        )
    } else {
        indent(text)
    });
    Ok(())
}

/// Returns the table of the chosen file sink. Replaces every file sink with a sampler, and every
/// other sink with one that only acks, so that running the topology writes nothing.
fn take_table(topology: &mut Topology, wanted: Option<&str>) -> Result<Box<SinkTable>> {
    let names =
        Vec::from_iter(topology.file_sinks().map(|(id, _)| topology.nodes[id].name.clone()));
    let name = match (wanted, &names[..]) {
        (_, []) => {
            return Err(Error::settings("the topology has no file sink; add a `[files]` section"));
        }
        (None, [only]) => only,
        _ => names.iter().find(|name| Some(&***name) == wanted).ok_or_else(|| {
            Error::settings(format!("name a file sink with --sink: {}", names.join(", ")))
        })?,
    };
    let mut chosen = None;
    for node in topology.nodes.iter_mut().filter(|node| node.is_sink()) {
        node.kind = match std::mem::replace(&mut node.kind, NodeKind::Spout) {
            NodeKind::TwoPhaseSink(sink) => {
                let sink = FileSinkNode::downcast(sink.spec)
                    .ok_or_else(|| Error::fatal("the file sink has no table"))?;
                let table = Box::new(sink.table);
                let sampler = table.sampler();
                if chosen.is_none() && node.name == *name {
                    chosen = Some(table);
                }
                NodeKind::Sink(sampler)
            }
            NodeKind::Sink(sink) => NodeKind::Sink(crate::local::acking(sink)),
            other => other,
        };
    }
    chosen.ok_or_else(|| Error::fatal("the sink is gone"))
}

/// Runs the topology on `messages` in memory, and returns the number of rejected records.
async fn run_sample(mut setup: Setup, messages: Spool) -> Result<u64> {
    let scheduler = Scheduler::threaded(tokio::runtime::Handle::current());
    let progress = Arc::new(WorkerProgress::default());
    setup.options.until_end = true;
    setup.options.reject_limit = None;
    let context = setup.topology.context(RunMode::Local(None, Arc::default()), scheduler.clock());
    let connections = crate::local::in_memory(&mut setup, &context, &scheduler, messages)?;
    let Setup { topology, options, .. } = setup;
    let open_store = Arc::new(|_: &str| Err(Error::fatal("a sample is written nowhere")));
    let two_phase = LakeConnector::new(&topology, open_store);
    let worker = Worker {
        topology,
        options,
        context,
        scheduler,
        connections,
        two_phase,
        progress: progress.clone(),
        probe: None,
    };
    worker.run(std::future::pending()).await?;
    Ok(progress.summary().dead_letters)
}

/// Puts each field of a compact schema on a line of its own.
fn indent(schema: &str) -> String {
    if schema.contains('\n') {
        return schema.to_owned();
    }
    let mut out = String::new();
    // The nesting depth of each `"fields"` array that is open.
    let mut field_list_depths = Vec::new();
    let mut depth = 0;
    let mut is_quoted = false;
    let mut is_escaped = false;
    for c in schema.chars() {
        let line = |levels: usize| format!("\n{}", "  ".repeat(levels));
        match c {
            _ if is_quoted => {
                is_quoted = c != '"' || is_escaped;
                is_escaped = c == '\\' && !is_escaped;
            }
            '"' => is_quoted = true,
            '[' | '{' => {
                if field_list_depths.last() == Some(&depth) {
                    out += &line(field_list_depths.len());
                }
                depth += 1;
                if c == '[' && out.ends_with("\"fields\":") {
                    field_list_depths.push(depth);
                }
            }
            ']' | '}' => {
                if field_list_depths.pop_if(|at| *at == depth).is_some() {
                    out += &line(field_list_depths.len());
                }
                depth -= 1;
            }
            _ => {}
        }
        out.push(c);
    }
    out
}
