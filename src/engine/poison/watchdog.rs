//! A thread that looks at what the others are in, and that users' code cannot hold up.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};

use super::{Harm, Suspects, crash_handler};
use crate::base::call_tracker::{CallTracker, TrackedCall};
use crate::base::{Error, Result};
use crate::engine::Engine;

/// Time is counted in looks, so a process that was frozen has no hang when it wakes.
const LOOK: Duration = Duration::from_millis(100);
/// On a busy machine, a thread may wait for a core for longer than a short message timeout.
const SHORTEST_HANG: Duration = Duration::from_secs(3);

/// Dropping it ends the thread.
pub(crate) struct Watchdog(#[expect(dead_code, reason = "held for its drop")] Sender<()>);

impl Watchdog {
    pub fn start(engine: Arc<Engine>) -> Result<Self> {
        crash_handler::install();
        let (alive, dropped) = crossbeam_channel::bounded(0);
        let serve = move || {
            let mut watches: Vec<Watch> = Vec::new();
            while dropped.recv_timeout(LOOK) == Err(RecvTimeoutError::Timeout) {
                let threads = CallTracker::all();
                watches.resize_with(threads.len(), Watch::default);
                // Memory is the whole process's, so it tells only against a call that has no rival.
                let rivals = watches.iter().filter(|watch| !watch.lasted.is_zero()).count();
                let is_alone = rivals == 1 && !engine.live.is_loading();
                watches
                    .iter_mut()
                    .zip(threads)
                    .for_each(|(watch, thread)| watch.look(thread, &engine, is_alone));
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

/// One thread's present call.
#[derive(Default)]
struct Watch {
    call: Option<TrackedCall>,
    lasted: Duration,
    memory_before: Option<usize>,
    is_accused: bool,
    /// Its component, and what to tell.
    hang: Option<(String, String)>,
}

impl Watch {
    fn look(&mut self, thread: &'static CallTracker, engine: &Engine, is_alone: bool) {
        let death = thread.fatal_signal.load(SeqCst);
        if thread.call() != self.call {
            let ended = std::mem::replace(self, Self { call: thread.call(), ..Self::default() });
            if let Some(call) = ended.call.filter(|_| ended.is_accused) {
                tracing::info!("the call of {} has returned", describe(call, engine));
                note(call, engine, |suspects, offset, name| suspects.acquit(offset, name), || {});
            }
            if death == 0 {
                return;
            }
        }
        let Some(call) = self.call else { return };
        self.lasted += LOOK;
        if death != 0 {
            let harm = if death == crash_handler::EXIT { Harm::Exit } else { Harm::Crash };
            return self.accuse(call, harm, engine, move || thread.fatal_signal.store(0, SeqCst));
        }
        // The kernel ends a process that is out of memory with no warning, so this is noted early.
        let memory = resident_memory();
        self.memory_before = self.memory_before.filter(|_| is_alone).or(memory);
        if memory > self.memory_before.map(|before| before.saturating_add(engine.options.memory)) {
            self.accuse(call, Harm::Memory, engine, || {});
        }
        let limit = engine.options.message_timeout.max(SHORTEST_HANG);
        if self.lasted >= limit && self.hang.is_none() {
            let what =
                format!("{} hangs: its call has not returned in {limit:?}", describe(call, engine));
            self.hang = Some((engine.name(call.node).to_owned(), what));
            self.accuse(call, Harm::Hang, engine, || {});
        }
        // No thread can be ended from outside, so only a new process gets its partitions going.
        if (limit.saturating_mul(2)..limit.saturating_mul(2).saturating_add(LOOK))
            .contains(&self.lasted)
        {
            engine.fail(Error::fatal(format!(
                "{} has hung for {:?}. Start the worker again. If such calls are in order, raise `worker.message_timeout`",
                describe(call, engine), self.lasted
            )));
        }
    }

    /// A call counts once, whatever else it does.
    fn accuse(
        &mut self,
        call: TrackedCall,
        harm: Harm,
        engine: &Engine,
        then: impl FnOnce() + Send + 'static,
    ) {
        let is_again = std::mem::replace(&mut self.is_accused, true);
        if !is_again || harm == Harm::Hang {
            let what = format!("{} {}", describe(call, engine), harm.deed());
            tracing::error!("{what}");
            engine.live.note_error(what);
        }
        if !is_again {
            note(call, engine, |suspects, offset, name| suspects.strike(offset, name, harm), then);
        }
    }
}

fn describe(call: TrackedCall, engine: &Engine) -> String {
    let record = call.record.and_then(|(task_id, offset)| {
        let (group, partition) = engine.partition_tasks.lock().get(&task_id)?.clone();
        Some(format!(" on {}:{partition}:{offset}", group.topic))
    });
    format!("`{}`{}", engine.name(call.node), record.unwrap_or_default())
}

/// Changes the suspects of the call's partition, and tries once to store them.
fn note(
    call: TrackedCall,
    engine: &Engine,
    change: impl FnOnce(&mut Suspects, i64, &str),
    then: impl FnOnce() + Send + 'static,
) {
    let record = call.record.filter(|_| !engine.is_dead_letters(call.node));
    let found = record.and_then(|(task_id, offset)| {
        Some((engine.partition_tasks.lock().get(&task_id)?.clone(), offset))
    });
    // A queue's offsets stand for other messages after a crash.
    let found = found.filter(|((group, _), _)| engine.topology.spouts[group.spout].1.has_positions);
    let Some(((group, partition), offset)) = found else { return then() };
    group.edit_suspects(partition, |suspects| change(suspects, offset, engine.name(call.node)));
    let store = async move {
        if let Err(error) = group.commit(&[partition].into()).await {
            tracing::warn!("that could not be noted with the offset: {error}");
        }
        then();
    };
    engine.scheduler.spawn(store).forget();
}

fn resident_memory() -> Option<usize> {
    let sizes = std::fs::read_to_string("/proc/self/statm").ok()?;
    Some(sizes.split(' ').nth(1)?.parse::<usize>().ok()? * rustix::param::page_size())
}
