//! The task that serves one key log for all of a worker's partitions that use it. A key log is the
//! Kafka partition where workers claim their records' keys, and the replica is this worker's copy of
//! it. [`crate::dedup`] describes the protocol.
//!
//! The task has one append in flight. Before it applies its own message to the replica, it reads and
//! applies whatever other workers appended in between. So a worker that is the log's only writer has
//! nothing to read once its replica is loaded. An error fails all of the worker's sessions in this
//! log, and the next request for a session loads the replica again.
//!
//! - This file: the main loop, and the handling of requests.
//! - [`open`]: loads the replica, and begins sessions.
//! - [`append`]: appends, reads and applies messages.
//! - [`upkeep`]: flushes, merges, expires and trims.

mod append;
mod open;
mod upkeep;

use std::io;
use std::ops::RangeInclusive;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::poll_fn;
use xxhash_rust::xxh3::xxh3_64;

use super::clock::ServerClock;
use super::entry_queue::EntryQueue;
use super::local_sessions::LocalSessions;
use super::{KeyLogRequest, KeyLogSpec, SessionEvent, SessionListener, SessionRequest};
use crate::base::Result;
use crate::base::scheduler::{Mailbox, Outage, Task};
use crate::dedup::entry::KeyLogEntry;
use crate::dedup::expiry::PartitionProgress;
use crate::dedup::index::{MergedRun, Runs};
use crate::dedup::replica::{Replica, ReplicaLimits};

/// How long an unused replica is kept. After a rebalance, a partition often comes straight back.
const LINGER: Duration = Duration::from_secs(60);
/// The interval between reads while a claim waits for another worker. The interval doubles after
/// each read, up to the upper bound.
const POLL_INTERVAL: RangeInclusive<Duration> =
    Duration::from_millis(2)..=Duration::from_millis(250);

/// Serves a key log for ever. A replica is created at the first request for a session, and is
/// dropped after an error or when it has been unused for [`LINGER`].
pub(super) async fn serve(spec: KeyLogSpec, mut requests: Mailbox<KeyLogRequest>) {
    loop {
        let KeyLogRequest::Open(request, listener) = requests.next().await else { continue };
        let mut task = LogTask::new(&spec);
        task.requested.push((*request, listener));
        if let Err(error) = task.run(&mut requests).await {
            task.local_sessions.fail_all(&error);
            for (_, listener) in &task.requested {
                listener(SessionEvent::Failed(error.clone()));
            }
        }
    }
}

/// The state of a key log's task while it has a replica.
struct LogTask<'a> {
    spec: &'a KeyLogSpec,
    /// The log's name in log lines and in `status`.
    name: String,
    replica: Replica,
    /// The sessions that were requested and have not begun yet.
    requested: Vec<(SessionRequest, SessionListener)>,
    local_sessions: LocalSessions,
    queue: EntryQueue,
    clock: ServerClock,
    /// The offset of the first message after the latest range of missing offsets.
    offset_after_gap: i64,
    /// The merge of runs that is in progress.
    merge: Option<Task<io::Result<MergedRun>>>,
    /// Set after a merge has failed, until the next upkeep.
    has_merge_failed: bool,
    /// The look-up of the partitions' progress that is in progress, for expiry.
    progress: Option<Task<Result<Vec<PartitionProgress>>>>,
    /// The callers that wait for an expiry pass.
    expiry_requests: Vec<oneshot::Sender<()>>,
    next_upkeep: Duration,
    /// When the replica was last at the end of the log.
    caught_up: Duration,
    poll_interval: Duration,
    upkeep_outage: Outage,
}

/// What the main loop can be woken by.
enum Wakeup {
    Request(KeyLogRequest),
    Merged(io::Result<MergedRun>),
    Progress(Result<Vec<PartitionProgress>>),
}

impl<'a> LogTask<'a> {
    fn new(spec: &'a KeyLogSpec) -> Self {
        let name = format!("the key log {}:{}", spec.topic_name, spec.partition);
        let folder = format!("{}-{}", spec.topic_name, spec.partition);
        // A topic's name may have 249 characters, and a folder's 255.
        let folder = format!("{:.200}-{:08x}", folder, xxh3_64(folder.as_bytes()) as u32);
        let limits = ReplicaLimits { window_ms: spec.window_ms, max_keys: spec.max_keys };
        let runs = Runs::empty(&spec.local, &spec.scheduler, &folder);
        Self {
            spec,
            replica: Replica::new(limits, runs, spec.local.memtables.share()),
            requested: Vec::new(),
            local_sessions: LocalSessions::default(),
            queue: EntryQueue::default(),
            clock: ServerClock::new(spec.scheduler.clone()),
            offset_after_gap: 0,
            merge: None,
            has_merge_failed: false,
            progress: None,
            expiry_requests: Vec::new(),
            next_upkeep: Duration::ZERO,
            caught_up: spec.scheduler.now(),
            poll_interval: *POLL_INTERVAL.start(),
            upkeep_outage: Outage::new(format!("trimming {name}")),
            name,
        }
    }

    /// The main loop. Returns when no partition has used the log for [`LINGER`].
    async fn run(&mut self, requests: &mut Mailbox<KeyLogRequest>) -> Result<()> {
        self.load_from_disk().await?;
        let scheduler = &self.spec.scheduler;
        let mut last_used = scheduler.now();
        loop {
            while let Some(wakeup) = self.next_wakeup(requests).now_or_never() {
                self.handle(wakeup).await?;
            }
            if !self.requested.is_empty() {
                self.open_sessions().await?;
            }

            let now = scheduler.now();
            let must_watch = self.queue.is_empty() && self.local_sessions.must_watch_the_log();
            if !self.local_sessions.is_empty() {
                last_used = now;
            }
            let heartbeats = self.local_sessions.take_heartbeats(now, &self.replica);
            for heartbeat in heartbeats {
                self.send(heartbeat);
            }

            if !self.queue.is_empty() {
                self.poll_interval = *POLL_INTERVAL.start();
                self.append_queued().await?;
            } else if must_watch && now >= self.caught_up + self.poll_interval {
                self.poll_interval = (2 * self.poll_interval).min(*POLL_INTERVAL.end());
                self.read_to_end().await?;
                self.evict_overdue_sessions();
            } else if now >= last_used + LINGER {
                return Ok(());
            } else {
                let poll = must_watch.then(|| self.caught_up + self.poll_interval);
                let times = [poll, self.local_sessions.next_heartbeat(&self.replica)];
                let until = times.into_iter().flatten().fold(self.next_upkeep, Duration::min);
                let is_expiry_requested = !self.expiry_requests.is_empty();
                let until = if is_expiry_requested { now } else { until };
                if let Some(wakeup) =
                    scheduler.before(Some(until), self.next_wakeup(requests)).await
                {
                    self.handle(wakeup).await?;
                }
            }

            if !self.expiry_requests.is_empty() || scheduler.now() >= self.next_upkeep {
                self.upkeep().await?;
            }
        }
    }

    async fn next_wakeup(&mut self, requests: &mut Mailbox<KeyLogRequest>) -> Wakeup {
        let mut request = std::pin::pin!(requests.next());
        poll_fn(|context| {
            if let Some(merged) = poll_task(&mut self.merge, context) {
                return Wakeup::Merged(merged).into();
            }
            if let Some(progress) = poll_task(&mut self.progress, context) {
                return Wakeup::Progress(progress).into();
            }
            request.poll_unpin(context).map(Wakeup::Request)
        })
        .await
    }

    async fn handle(&mut self, wakeup: Wakeup) -> Result<()> {
        match wakeup {
            Wakeup::Request(request) => self.take_request(request),
            Wakeup::Merged(merged) => self.finish_merge(merged),
            Wakeup::Progress(progress) => self.expire(progress).await?,
        }
        Ok(())
    }

    fn take_request(&mut self, request: KeyLogRequest) {
        match request {
            KeyLogRequest::Open(request, listener) => self.requested.push((*request, listener)),
            KeyLogRequest::Claim(token, claims) => {
                if let Some(local) = self.local_sessions.get_mut(token) {
                    let entry = local.entry_for(claims);
                    self.send(entry);
                }
            }
            KeyLogRequest::Resolve(token, resolution) => {
                self.send(KeyLogEntry::Resolved { token, resolution })
            }
            KeyLogRequest::CaughtUp(token) => {
                let sessions = &self.replica.sessions;
                if sessions.get(token).is_some_and(|own| sessions.before(&own.session).count() > 0)
                {
                    self.send(KeyLogEntry::Superseded { token });
                }
            }
            KeyLogRequest::Close(token) => {
                self.requested.retain(|(request, _)| request.session.token != token);
                self.queue.drop_claims_of(token);
                self.local_sessions.remove(token);
                if self.replica.sessions.get(token).is_some_and(|s| s.has_unresolved_claims()) {
                    self.send(KeyLogEntry::Evicted { token });
                }
            }
            KeyLogRequest::Expire(done) => self.expiry_requests.push(done),
        }
    }

    /// Queues an entry for the next append.
    fn send(&mut self, entry: KeyLogEntry) {
        self.queue.push(entry, self.spec.claims_per_message);
    }
}

/// Polls a spawned task. If it has ended, clears `task` and returns the result.
fn poll_task<T: 'static>(
    task: &mut Option<Task<T>>,
    context: &mut std::task::Context<'_>,
) -> Option<T> {
    let std::task::Poll::Ready(result) = task.as_mut()?.poll_unpin(context) else { return None };
    *task = None;
    Some(result)
}
