//! `local`, `run` and `produce`.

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
use crate::app::deploy::host::SupervisorLink;
use crate::app::ui;
use crate::app::ui::InProcessWorker;
use crate::base::scheduler::Scheduler;
use crate::base::{Error, Result};
use crate::engine::{Summary, Worker, WorkerOptions, WorkerProgress};
use crate::local::Spool;
use crate::local::input::Messages;
use crate::setup::Setup;
use crate::spi::source::{Connection, InputMessages};
use crate::stores::OpenStore;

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
    crate::local::feed_listeners(&mut setup.topology);
    let needs_input = setup.topology.input_spouts().next().is_some() || !input.files.is_empty();
    let messages = if needs_input {
        Spool::fill(open_input(&setup, input)?.iter())?
    } else {
        Spool::default()
    };
    // Before the last run's output is cleared away.
    let offline = setup.topology.context(RunMode::Offline, scheduler.clock());
    super::validate::check_sinks(&setup.topology, &offline).await.into_iter().try_for_each(Err)?;
    setup.options.until_end = true;
    let mode = RunMode::Local(Some(out.clone()), Arc::default());
    let context = setup.topology.context(mode, scheduler.clock());
    let progress = Arc::<WorkerProgress>::default();
    let (admin_queries, inquiries) = ui::inquiries();
    let own = page.map(|_| {
        Arc::new(
            InProcessWorker::new(&setup.topology, progress.clone(), admin_queries)
                .keeping_samples(),
        )
    });
    if let Some((address, own)) = page.zip(own.clone()) {
        ui::serve_worker(address, setup.token.clone(), own, "Give another --http").await?;
        setup.options.is_watched = true;
    }
    let (servers, open) = crate::local::stand_ins(&setup, &scheduler, messages, &out)?;
    let connections = servers.connect(&mut setup, &context)?;
    let admin = || {
        let mut setup = build_setup()?;
        crate::local::feed_listeners(&mut setup.topology);
        let connections = servers.connect(&mut setup, &context)?;
        Ok(admin_context(setup, (context.clone(), scheduler.clone()), connections, open.clone()))
    };
    let run = async {
        let (summary, result) = work(
            setup,
            (context.clone(), scheduler.clone()),
            (connections, open.clone()),
            progress,
            (Signals::catch()?, None),
            terminal,
        )
        .await?;
        let result = result.and(crate::local::list_own_files(&out));
        let mut end = Signals::catch()?;
        let result = conclude(&summary, Some(&out), result, json);
        if let Some(own) = own {
            own.end(result.as_ref().err());
            tracing::info!("the page stays up until Ctrl-C");
            end.any().await;
        }
        result
    };
    tokio::select! {
        result = run => result,
        never = inquiries.serve(admin) => match never {},
    }
}

pub(super) async fn on_servers(
    mut setup: Setup,
    build_setup: impl Fn() -> Result<Setup>,
    until_end: bool,
    supervisor: Option<&SupervisorLink>,
    terminal: &Terminal,
    json: bool,
) -> Result<()> {
    setup.options.until_end = until_end;
    // Whoever sees it serve may stop it, and expects status 0.
    let signals = Signals::catch()?;
    let progress = Arc::<WorkerProgress>::default();
    let (admin_queries, inquiries) = ui::inquiries();
    if let Some(address) = setup.monitoring.http {
        let own = Arc::new(InProcessWorker::new(&setup.topology, progress.clone(), admin_queries));
        let address =
            ui::serve_worker(address, setup.token.clone(), own, "Set another `worker.http`")
                .await?;
        supervisor.inspect(|supervisor| supervisor.report_address(address));
        setup.options.is_watched = true;
    }
    let scheduler = Scheduler::threaded(tokio::runtime::Handle::current());
    let context = setup.topology.context(RunMode::Servers, scheduler.clock());
    let open = crate::lake::sink::store_opener(&setup.topology);
    let connect = |spout| setup.connect(spout, &context, &scheduler, &open);
    let connections = (0..setup.topology.spouts.len()).map(connect).collect::<Result<_>>()?;
    let logs_json = setup.monitoring.logs_json;
    let (summary, result) = tokio::select! {
        ending = work(setup, (context, scheduler), (connections, open), progress, (signals, supervisor), terminal) => ending?,
        never = inquiries.serve(|| open_admin_context(build_setup()?)) => match never {},
    };
    let json = json || logs_json || supervisor.is_some();
    conclude(&summary, None, result, json)
}

pub(super) fn open_input(setup: &Setup, input: &InputArgs) -> Result<Messages> {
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
    Messages::open(&setup.topology, files, input.topic.as_deref(), envelope)
}

/// A failure before anything was read needs no summary.
fn conclude(summary: &Summary, out: Option<&Path>, result: Result<()>, json: bool) -> Result<()> {
    if result.is_ok() || summary.read > 0 {
        report::summary(summary, out, result.as_ref().err(), json);
    }
    result
}

async fn work(
    setup: Setup,
    (context, scheduler): (Context, Scheduler),
    (connections, open_store): (Vec<Connection>, OpenStore),
    progress: Arc<WorkerProgress>,
    (mut signals, supervisor): (Signals, Option<&SupervisorLink>),
    terminal: &Terminal,
) -> Result<(Summary, Result<()>)> {
    let (stop, stopped) = futures::channel::oneshot::channel::<()>();
    let stopped_twice = async {
        tokio::select! {
            () = signals.any() => {}
            Some(()) = OptionFuture::from(supervisor.map(SupervisorLink::stop_requested)) => {}
        }
        tracing::info!(
            "draining{}",
            if supervisor.is_some() { "" } else { "; press Ctrl-C to stop at once" }
        );
        drop(stop);
        signals.interrupt().await;
    };
    let Setup { topology, options, .. } = setup;
    let worker = Worker {
        topology,
        options: WorkerOptions { is_guarded: true, ..options },
        context,
        scheduler,
        connections,
        open_store,
        progress: progress.clone(),
        probe: None,
    };
    let result = tokio::select! {
        result = worker.run(futures::FutureExt::map(stopped, drop)) => result,
        () = stopped_twice => Err(Error::fatal("stopped without draining; the next worker reads the rest again")),
        () = terminal.show(&progress) => Ok(()),
    };
    terminal.clear();
    Ok((progress.summary(), result))
}

pub(super) async fn produce(
    setup: Setup,
    input: &InputArgs,
    partitions: i32,
    terminal: &Terminal,
    json: bool,
) -> Result<()> {
    let input = open_input(&setup, input)?;
    // All lines are checked first, since nothing that is sent can be taken back.
    let mut topics: BTreeMap<Arc<str>, i32> = BTreeMap::new();
    let mut total = 0;
    for message in input.iter() {
        let (_, message) = message?;
        let named = topics.entry(message.topic).or_default();
        *named = message.partition.map_or(*named, |partition| (partition + 1).max(*named));
        total += 1;
    }
    terminal.expect(total);
    let mut sent = BTreeMap::new();
    for (spout, connector) in setup.topology.input_spouts() {
        let mut topics = topics.clone();
        topics.retain(|topic, _| connector.reads(topic));
        let own = input.iter().filter(|read| {
            read.as_ref().map_or(true, |(_, message)| connector.reads(&message.topic))
        });
        let own = InputMessages { topics, messages: Box::new(own) };
        let needs = setup.options.needs(&setup.topology, spout);
        sent.extend(
            connector.produce(needs, own, partitions, &|count| terminal.advance(count)).await?,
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
