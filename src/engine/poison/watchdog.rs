//! A thread that checks which call each other thread is in, ten times a second.
//!
//! If a call hangs, takes too much memory or crashes, the watchdog adds a *strike* to the call's
//! record (see [`poison`](super)), and commits the partition's *suspects*, its records with strikes,
//! to the consumer group. A call that returns after all loses its strike. A call that hangs for twice
//! the time limit stops the worker.
//!
//! The worker starts the watchdog if `WorkerOptions::is_guarded` is set. The watchdog has its own
//! thread, so that users' code cannot block it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::{CallFailure, Suspects, crash_handler};
use crate::base::call_tracker::{CallTracker, TrackedCall};
use crate::base::{Error, Result};
use crate::engine::Engine;

/// The interval between checks. Time is counted in checks, so a process that was paused does not
/// report a hang when it resumes.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// No shorter call counts as a hang. On a busy machine, a thread may wait for a core for longer
/// than a short message timeout.
const SHORTEST_HANG: Duration = Duration::from_secs(3);

/// A handle to the watchdog's thread. Dropping the handle ends the thread.
pub(crate) struct Watchdog(#[expect(dead_code, reason = "held for its drop")] Sender<()>);

impl Watchdog {
    pub fn start(engine: Arc<Engine>) -> Result<Self> {
        crash_handler::install();
        let (alive, dropped) = crossbeam_channel::bounded(0);
        let serve = move || {
            let mut watches: Vec<WatchedCall> = Vec::new();
            while dropped.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let threads = CallTracker::all();
                watches.resize_with(threads.len(), WatchedCall::default);
                // Memory is measured for the whole process, so growth counts against a call only if
                // no other call is running long and no state is loading.
                let long_calls = watches.iter().filter(|watch| !watch.elapsed.is_zero()).count();
                let is_alone = long_calls == 1 && !engine.live.is_loading();
                for (watch, thread) in watches.iter_mut().zip(threads) {
                    watch.check(thread, &engine, is_alone);
                }
                *engine.live.hangs.lock() =
                    watches.iter().filter_map(|watch| watch.hang.clone()).collect();
            }
        };
        std::thread::Builder::new()
            .name("watchdog".to_owned())
            .spawn(serve)
            .map_err(Error::fatal)?;
        Ok(Self(alive))
    }
}

/// What the watchdog knows about one thread's current call.
#[derive(Default)]
struct WatchedCall {
    call: Option<TrackedCall>,
    elapsed: Duration,
    /// The process's memory when the call became the only long call.
    memory_before: Option<usize>,
    /// Whether the call has been given a strike.
    has_strike: bool,
    /// If the call hangs, its component's name and a message that describes the hang.
    hang: Option<(String, String)>,
}

impl WatchedCall {
    /// Checks one thread. `is_alone` is whether growth of the memory can be attributed to its call.
    fn check(&mut self, thread: &'static CallTracker, engine: &Engine, is_alone: bool) {
        let fatal_signal = thread.fatal_signal.load(SeqCst);
        if thread.call() != self.call {
            let ended = std::mem::replace(self, Self { call: thread.call(), ..Self::default() });
            if let Some(call) = ended.call.filter(|_| ended.has_strike) {
                tracing::info!("the call of {} has returned", describe(call, engine));
                update_suspects(
                    call,
                    engine,
                    |suspects, offset, name| suspects.remove_strike(offset, name),
                    || {},
                );
            }
            if fatal_signal == 0 {
                return;
            }
        }

        let Some(call) = self.call else { return };
        self.elapsed += CHECK_INTERVAL;
        if fatal_signal != 0 {
            let failure = if fatal_signal == crash_handler::EXIT {
                CallFailure::Exit
            } else {
                CallFailure::Crash
            };
            return self.report_failure(call, failure, engine, move || {
                thread.fatal_signal.store(0, SeqCst)
            });
        }

        // The kernel kills a process that is out of memory without warning, so the strike is stored
        // before that happens.
        let memory = resident_memory();
        self.memory_before = self.memory_before.filter(|_| is_alone).or(memory);
        if memory > self.memory_before.map(|before| before.saturating_add(engine.options.memory)) {
            self.report_failure(call, CallFailure::Memory, engine, || {});
        }

        let limit = engine.options.message_timeout.max(SHORTEST_HANG);
        if self.elapsed >= limit && self.hang.is_none() {
            let what =
                format!("{} hangs: its call has not returned in {limit:?}", describe(call, engine));
            self.hang = Some((engine.name(call.node).to_owned(), what));
            self.report_failure(call, CallFailure::Hang, engine, || {});
        }

        // A thread cannot be stopped from outside, so only a new process can resume its partitions.
        // The worker is failed once, at twice the limit.
        let fatal_after = limit.saturating_mul(2);
        if (fatal_after..fatal_after.saturating_add(CHECK_INTERVAL)).contains(&self.elapsed) {
            engine.fail(Error::fatal(format!(
                "{} has hung for {:?}. Start the worker again. If such long calls are expected, \
                 raise `worker.message_timeout`",
                describe(call, engine),
                self.elapsed
            )));
        }
    }

    /// Reports the failure and stores a strike, and then calls `then`. A call gets only one strike,
    /// whatever else it does later, and `then` is called only with that strike.
    fn report_failure(
        &mut self,
        call: TrackedCall,
        failure: CallFailure,
        engine: &Engine,
        then: impl FnOnce() + Send + 'static,
    ) {
        let had_strike = std::mem::replace(&mut self.has_strike, true);
        if !had_strike || failure == CallFailure::Hang {
            let what = format!("{} {}", describe(call, engine), failure.description());
            tracing::error!("{what}");
            engine.live.note_error(what);
        }
        if !had_strike {
            update_suspects(
                call,
                engine,
                |suspects, offset, name| suspects.add_strike(offset, name, failure),
                then,
            );
        }
    }
}

/// Describes a call for messages, as in "`parse` on orders:3:1200".
fn describe(call: TrackedCall, engine: &Engine) -> String {
    let record = call.record.and_then(|(task_id, offset)| {
        let (group, partition) = engine.partition_tasks.lock().get(&task_id)?.clone();
        Some(format!(" on {}:{partition}:{offset}", group.topic))
    });
    format!("`{}`{}", engine.name(call.node), record.unwrap_or_default())
}

/// Applies `change` to the suspects of the call's partition, tries once to store them, and then
/// calls `then`.
fn update_suspects(
    call: TrackedCall,
    engine: &Engine,
    change: impl FnOnce(&mut Suspects, i64, &str),
    then: impl FnOnce() + Send + 'static,
) {
    let Some((task_id, offset)) = call.record.filter(|_| !engine.is_dead_letters(call.node)) else {
        return then();
    };
    let task = engine.partition_tasks.lock().get(&task_id).cloned();
    let Some((group, partition)) = task else { return then() };
    // After a crash, a queue's offsets refer to different messages.
    let (_, spout) = &engine.topology.spouts[group.spout];
    if !spout.has_positions {
        return then();
    }

    group.edit_suspects(partition, |suspects| change(suspects, offset, engine.name(call.node)));
    let store = async move {
        if let Err(error) = group.commit(&[partition].into()).await {
            tracing::warn!(
                "the suspect record could not be stored with the committed offset: {error}"
            );
        }
        then();
    };
    engine.scheduler.spawn(store).forget();
}

/// Returns the resident memory of the process, in bytes.
fn resident_memory() -> Option<usize> {
    let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
    let pages: usize = sizes.split(' ').nth(1)?.parse().ok()?;
    Some(pages * rustix::param::page_size())
}
