//! `local`, `run` and `produce`, which `execute` calls. `listen` and the workers of a submitted
//! topology also go through `run`.
//!
//! `local` and `run` each start one engine `Worker` and print its summary. `local` connects it to
//! the fakes of `crate::local`, which replace the previous output in the folder `--out`. `run`
//! connects it to real servers. `produce` sends input files to Kafka.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::OptionFuture;

use super::arguments::InputArgs;
use super::ops::{admin_context, open_admin_context};
use super::report;
use super::signals::Signals;
use super::terminal::Terminal;
use crate::api::{Context, RunMode};
use crate::app::deploy::host::{Host, SupervisorLink};
use crate::app::deploy::{CommandLines, Platform};
use crate::app::ui;
use crate::app::ui::InProcessWorker;
use crate::base::scheduler::Scheduler;
use crate::base::{Error, Result};
use crate::engine::{Summary, Worker, WorkerOptions, WorkerProgress};
use crate::lake::LakeConnector;
use crate::local::Spool;
use crate::local::input::InputFiles;
use crate::setup::Setup;
use crate::spi::source::{Connection, InputMessages};
use crate::stores::OpenStore;

/// `topology local`. If `page` is an address, the web page is served there, and stays up after the
/// run until a signal arrives.
pub(super) async fn local(
    mut setup: Setup,
    build_setup: impl Fn() -> Result<Setup>,
    input: &InputArgs,
    out: Option<PathBuf>,
    page: Option<SocketAddr>,
    terminal: &Terminal,
    json: bool,
) -> Result<()> {
    let out = out.unwrap_or_else(|| Path::new("out").join(setup.topology.shown_name()));
    let scheduler = Scheduler::threaded(tokio::runtime::Handle::current());
    crate::local::replace_listeners(&mut setup.topology);
    let needs_input = setup.topology.input_spouts().next().is_some() || !input.files.is_empty();
    let messages = if needs_input {
        Spool::fill(open_input(&setup, input)?.iter())?
    } else {
        Spool::default()
    };

    // Check the sinks first, because setting up the fakes deletes the previous run's output.
    let offline = setup.topology.context(RunMode::Offline, scheduler.clock());
    let sink_errors = super::validate::check_sinks_and_bolts(&setup.topology, &offline).await;
    if let Some(error) = sink_errors.into_iter().next() {
        return Err(error);
    }

    setup.options.until_end = true;
    let mode = RunMode::Local(Some(out.clone()), Arc::default());
    let context = setup.topology.context(mode, scheduler.clock());
    let progress = Arc::<WorkerProgress>::default();
    let (admin_queries, query_receiver) = ui::admin_query_channel();
    let page_backend = page.map(|_| {
        Arc::new(
            InProcessWorker::new(&setup.topology, progress.clone(), admin_queries)
                .keeping_samples(),
        )
    });
    if let Some((address, page_backend)) = page.zip(page_backend.clone()) {
        let address = ui::serve_worker(
            address,
            setup.token.clone(),
            page_backend.clone(),
            "Give another --http",
        )
        .await?;
        // No other process can reach the fake servers, so only `tap` is offered.
        page_backend.offer(CommandLines::of_this_worker(
            setup.topology.shown_name(),
            address,
            None,
        ));
        setup.options.is_watched = true;
    }
    let (servers, open) = crate::local::prepare_run(&setup, &scheduler, messages, &out)?;
    let connections = servers.connect(&mut setup, &context)?;

    // The page's audits, traces and dead letters use a second instance of the topology.
    let open_admin = || {
        let mut setup = build_setup()?;
        crate::local::replace_listeners(&mut setup.topology);
        let connections = servers.connect(&mut setup, &context)?;
        Ok(admin_context(setup, context.clone(), scheduler.clone(), connections, open.clone()))
    };
    let run = async {
        let worker = new_worker(
            setup,
            context.clone(),
            scheduler.clone(),
            connections,
            open.clone(),
            progress,
        );
        let (summary, result) = run_worker(worker, Signals::catch()?, None, terminal).await;
        let result = result.and(crate::local::list_own_files(&out));
        let mut signals = Signals::catch()?;
        let result = print_summary(&summary, Some(&out), result, json);
        if let Some(page_backend) = page_backend {
            page_backend.end(result.as_ref().err());
            tracing::info!("the page stays up until Ctrl-C");
            signals.any().await;
        }
        result
    };
    tokio::select! {
        result = run => result,
        never = query_receiver.serve(open_admin) => match never {},
    }
}

/// What has started a worker.
#[derive(Clone, Copy)]
pub(super) enum WorkerOrigin<'a> {
    Supervised(&'a SupervisorLink),
    Pod,
    /// A user, with the settings at this path.
    Settings(&'a Path),
}

impl WorkerOrigin<'_> {
    /// Returns the commands that the worker's own page offers.
    fn commands(self, name: &str, address: SocketAddr) -> CommandLines {
        match self {
            Self::Supervised(_) => Host::new().map(|host| host.commands(name)).unwrap_or_default(),
            // A Pod does not know how a user reaches its cluster.
            Self::Pod => CommandLines::default(),
            Self::Settings(path) => {
                // Other commands would build another topology from the settings of `listen`.
                let is_listener = std::env::args_os().nth(1).is_some_and(|verb| verb == "listen");
                CommandLines::of_this_worker(name, address, (!is_listener).then_some(path))
            }
        }
    }
}

/// `topology run`: one worker against real servers.
pub(super) async fn on_servers(
    mut setup: Setup,
    build_setup: impl Fn() -> Result<Setup>,
    until_end: bool,
    origin: WorkerOrigin<'_>,
    terminal: &Terminal,
    json: bool,
) -> Result<()> {
    setup.options.until_end = until_end;
    let supervisor = match origin {
        WorkerOrigin::Supervised(supervisor) => Some(supervisor),
        WorkerOrigin::Pod | WorkerOrigin::Settings(_) => None,
    };
    // Catch signals before serving HTTP. Whoever sees the port open may send SIGTERM at once, and
    // expects exit status 0.
    let signals = Signals::catch()?;
    let progress = Arc::<WorkerProgress>::default();
    let (admin_queries, query_receiver) = ui::admin_query_channel();
    if let Some(address) = setup.monitoring.http {
        let page_backend =
            Arc::new(InProcessWorker::new(&setup.topology, progress.clone(), admin_queries));
        let address = ui::serve_worker(
            address,
            setup.token.clone(),
            page_backend.clone(),
            "Set another `worker.http`",
        )
        .await?;
        page_backend.offer(origin.commands(setup.topology.shown_name(), address));
        if let Some(supervisor) = supervisor {
            supervisor.report_address(address);
        }
        setup.options.is_watched = true;
    }
    let scheduler = Scheduler::threaded(tokio::runtime::Handle::current());
    let context = setup.topology.context(RunMode::Servers, scheduler.clock());
    let open = crate::lake::sink::store_opener(&setup.topology);
    let connect = |spout| setup.connect(spout, &context, &scheduler, &open);
    let connections = (0..setup.topology.spouts.len()).map(connect).collect::<Result<_>>()?;
    let logs_json = setup.monitoring.logs_json;
    let worker = new_worker(setup, context, scheduler, connections, open, progress);
    let (summary, result) = tokio::select! {
        ending = run_worker(worker, signals, supervisor, terminal) => ending,
        never = query_receiver.serve(|| open_admin_context(build_setup()?)) => match never {},
    };
    let json = json || logs_json || supervisor.is_some();
    print_summary(&summary, None, result, json)
}

/// Opens the files of `--input`, or else those of the setting `local.input`.
pub(super) fn open_input(setup: &Setup, input: &InputArgs) -> Result<InputFiles> {
    if setup.topology.input_spouts().next().is_none() {
        return Err(Error::settings("the topology takes no input, since it has no Kafka spout"));
    }
    let (files, envelope) = match &input.files[..] {
        [] => (&setup.sample.files[..], input.envelope || setup.sample.has_envelopes),
        files => (files, input.envelope),
    };
    if files.is_empty() {
        return Err(Error::settings("there is no input; give --input FILE, or set `local.input`"));
    }
    InputFiles::open(&setup.topology, files, input.topic.as_deref(), envelope)
}

/// Prints the summary and returns `result`. A run that failed before reading anything gets no
/// summary.
fn print_summary(
    summary: &Summary,
    out: Option<&Path>,
    result: Result<()>,
    json: bool,
) -> Result<()> {
    if result.is_ok() || summary.read > 0 {
        report::summary(summary, out, result.as_ref().err(), json);
    }
    result
}

fn new_worker(
    setup: Setup,
    context: Context,
    scheduler: Scheduler,
    connections: Vec<Connection>,
    open_store: OpenStore,
    progress: Arc<WorkerProgress>,
) -> Worker {
    let Setup { topology, options, .. } = setup;
    let two_phase = LakeConnector::new(&topology, open_store);
    Worker {
        topology,
        options: WorkerOptions { is_guarded: true, ..options },
        context,
        scheduler,
        connections,
        two_phase,
        progress,
        probe: None,
    }
}

/// Runs the worker to its end while showing progress. The first signal, or the supervisor's
/// request, makes it drain. A further Ctrl-C stops it at once.
async fn run_worker(
    worker: Worker,
    mut signals: Signals,
    supervisor: Option<&SupervisorLink>,
    terminal: &Terminal,
) -> (Summary, Result<()>) {
    let progress = worker.progress.clone();
    let (stop, stopped) = futures::channel::oneshot::channel::<()>();
    let forced_stop = async {
        tokio::select! {
            () = signals.any() => {}
            Some(()) = OptionFuture::from(supervisor.map(SupervisorLink::stop_requested)) => {}
        }
        let hint = if supervisor.is_some() { "" } else { "; press Ctrl-C to stop at once" };
        tracing::info!("draining{hint}");
        drop(stop);
        signals.interrupt().await;
    };

    let result = tokio::select! {
        result = worker.run(futures::FutureExt::map(stopped, drop)) => result,
        () = forced_stop => Err(Error::fatal("stopped without draining; the next worker reads the rest again")),
        () = terminal.show(&progress) => Ok(()),
    };
    terminal.clear();
    (progress.summary(), result)
}

/// `topology produce`. `partitions` is the size of any topic that has to be created.
pub(super) async fn produce(
    setup: Setup,
    input: &InputArgs,
    partitions: i32,
    terminal: &Terminal,
    json: bool,
) -> Result<()> {
    let input = open_input(&setup, input)?;
    // Check every line before sending any, because a sent message cannot be taken back. This pass
    // also finds how many partitions each topic needs for the partitions that lines name.
    let mut topics: BTreeMap<Arc<str>, i32> = BTreeMap::new();
    let mut total = 0;
    for message in input.iter() {
        let (_, message) = message?;
        let needed = topics.entry(message.topic).or_default();
        if let Some(partition) = message.partition {
            *needed = (partition + 1).max(*needed);
        }
        total += 1;
    }
    terminal.expect(total);
    let mut sent = BTreeMap::new();
    for (spout, connector) in setup.topology.input_spouts() {
        let mut topics = topics.clone();
        topics.retain(|topic, _| connector.reads(topic));
        let messages = input.iter().filter(|read| {
            read.as_ref().map_or(true, |(_, message)| connector.reads(&message.topic))
        });
        let messages = InputMessages { topics, messages: Box::new(messages) };
        let needs = setup.options.needs(&setup.topology, spout);
        sent.extend(
            connector
                .produce(needs, messages, partitions, &|count| terminal.advance(count))
                .await?,
        );
    }
    terminal.clear();
    if json {
        report::print(serde_json::json!({ "sent": sent.values().sum::<u64>(), "topics": sent }));
    } else if sent.is_empty() {
        report::print("sent nothing: the input is empty");
    } else {
        sent.iter().for_each(|(topic, count)| report::print(format!("sent {count} to {topic}")));
    }
    Ok(())
}
