//! The interface between partitions and a key log, which is the Kafka partition where workers claim
//! the keys of their records. [`dedup`](super) defines claims, resolutions and sessions.
//!
//! A worker runs one task for each key log that it uses, and its partitions that use the log share
//! that task. `engine::key_logs` starts the tasks. A partition opens a session through [`KeyLog`],
//! sends claims and resolutions through [`OpenSession`], and receives each [`SessionEvent`] through a
//! callback.
//!
//! - [`task`]: the task, which appends to the log, reads it and maintains the replica.
//! - [`local_sessions`]: the open sessions, and their verdicts.
//! - [`entry_queue`]: the entries that wait to be appended.
//! - [`clock`]: the clock of the log's server.

mod clock;
mod entry_queue;
mod local_sessions;
mod task;

use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::BoxFuture;

use super::entry::{Claim, Resolution, Session, SourcePartition};
use super::expiry::PartitionProgress;
use super::key::DedupKey;
use crate::base::scheduler::{Scheduler, Sender, mailbox};
use crate::base::{Error, Result};
use crate::spi::changelog::{Changelog, ChangelogId};
use crate::state::local::LocalState;

/// Looks up the committed progress of every partition that could bring a copy of one of the log's
/// keys. The argument is the current time on the log server's clock.
pub(crate) type FindProgress =
    Box<dyn Fn(i64) -> BoxFuture<'static, Result<Vec<PartitionProgress>>> + Send + Sync>;

/// The settings and resources of one key log's task.
pub(crate) struct KeyLogSpec {
    pub changelog: Arc<dyn Changelog>,
    pub id: ChangelogId,
    pub partition: i32,
    /// Whether several source partitions use the log.
    pub is_shared: bool,
    /// The name of the log's Kafka topic, which also names its folder on the local disk.
    pub topic_name: String,
    pub window_ms: i64,
    pub max_keys: Option<usize>,
    /// The maximum number of claims in one message.
    pub claims_per_message: usize,
    /// `None` if no key may expire, as in a replay.
    pub find_progress: Option<FindProgress>,
    /// Called with the number of keys that `max_keys` evicted before their window was over.
    pub count_evictions: Box<dyn Fn(u64) + Send + Sync>,
    pub local: Arc<LocalState>,
    pub scheduler: Scheduler,
}

/// A partition's request to begin a session.
pub(crate) struct SessionRequest {
    /// The new session. The task fills in its `start_offset`.
    pub session: Session,
    /// Whether the resumed session wrote to this log. If so, a log that does not know that session
    /// has lost messages.
    pub expects_history: bool,
    /// Set if claims could wait for each other in a cycle, through a join or a second log. This
    /// session then evicts a session that resolves nothing for this long while it is waited for,
    /// even if that session is running.
    pub resolution_timeout: Option<Duration>,
    pub imports: Vec<Import>,
    /// Runs once the session is in the log, and fails if its checkpoint is no longer the latest.
    pub check_checkpoint: BoxFuture<'static, Result<()>>,
    /// The error that ends the session if the log has lost messages.
    pub error_if_lost: Error,
}

/// Keys that the first release stored in a changelog (format 1), and that are copied into the log
/// before the session's first claim.
pub(crate) struct Import {
    /// The token of the import's own session. Every worker derives the same token, so the import
    /// happens once.
    pub token: u64,
    pub source: SourcePartition,
    pub keys: BoxFuture<'static, Result<Vec<DedupKey>>>,
}

/// What a partition must do with a claim's record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Keep,
    Drop,
    /// Hold the record until another verdict follows. If the earlier claim is of the same session,
    /// the value is its number.
    Wait(Option<u64>),
}

/// The new verdicts and durable resolutions of a session.
#[derive(Default)]
pub(crate) struct SessionUpdate {
    /// The claims numbered below this are judged. A claim that is not in `verdicts` is to be kept.
    pub judged: u64,
    /// Claim numbers with their verdicts. A first verdict of `Keep` is omitted, but a `Keep` after
    /// a `Wait` is listed.
    pub verdicts: Vec<(u64, Verdict)>,
    /// The resolutions of the claims below this number are durable.
    pub resolved: u64,
}

/// An event that a key log's task sends to a session's partition.
pub(crate) enum SessionEvent {
    /// The session has begun, and the replica is loaded.
    Opened {
        /// The arrival time of the partition's latest claim in this log that was not secondary.
        latest_arrival_ms: Option<i64>,
    },
    Update(SessionUpdate),
    /// The session is over. After an `unavailable` error, the partition resumes from its
    /// checkpoint.
    Failed(Error),
}

/// The callback that delivers events to a session's partition.
type SessionListener = Box<dyn Fn(SessionEvent) + Send + Sync>;

/// Claims that a partition wants to append, in the order of their roots.
#[derive(Default)]
pub(crate) struct NewClaims {
    pub claims: Vec<Claim>,
    /// The partition's time, from which the window of these keys is counted.
    pub arrival_ms: i64,
    /// The [markers](DedupKey::dead_letter_marker) of replayed dead letters that have passed the
    /// dedup before, each with its index in `claims`.
    pub markers: Vec<(usize, DedupKey)>,
}

/// A request to a key log's task. Each `u64` is a session's token.
enum KeyLogRequest {
    Open(Box<SessionRequest>, SessionListener),
    Claim(u64, NewClaims),
    Resolve(u64, Resolution),
    /// See `OpenSession::note_caught_up`.
    CaughtUp(u64),
    Close(u64),
    /// Runs an expiry pass at once. The task drops the sender when the pass is done.
    Expire(oneshot::Sender<()>),
}

/// A handle to the task of one key log.
#[derive(Clone)]
pub(crate) struct KeyLog(Sender<KeyLogRequest>);

impl KeyLog {
    /// Returns a handle and its task. The caller must spawn the task, which never ends.
    pub fn new(spec: KeyLogSpec) -> (Self, impl Future<Output = ()> + Send) {
        let (sender, requests) = mailbox();
        (Self(sender), task::serve(spec, requests))
    }

    /// Begins a session. `listener` receives the session's events.
    pub fn open(
        &self,
        request: SessionRequest,
        listener: impl Fn(SessionEvent) + Send + Sync + 'static,
    ) -> OpenSession {
        let token = request.session.token;
        self.0.send(KeyLogRequest::Open(Box::new(request), Box::new(listener)));
        OpenSession { log: self.0.clone(), token }
    }

    /// Requests an expiry pass, and returns a future that completes when the pass is done.
    pub fn expire(&self) -> impl Future<Output = ()> + use<> {
        let (done, is_done) = oneshot::channel();
        self.0.send(KeyLogRequest::Expire(done));
        async { _ = is_done.await }
    }
}

/// A partition's handle to its session. Dropping the handle withdraws the session's unresolved
/// claims.
pub(crate) struct OpenSession {
    log: Sender<KeyLogRequest>,
    token: u64,
}

impl OpenSession {
    pub fn claim(&self, claims: NewClaims) {
        self.log.send(KeyLogRequest::Claim(self.token, claims));
    }

    /// Reports that the partition has settled every record that its earlier sessions can have read.
    pub fn note_caught_up(&self) {
        self.log.send(KeyLogRequest::CaughtUp(self.token));
    }

    pub fn resolve(&self, resolution: Resolution) {
        self.log.send(KeyLogRequest::Resolve(self.token, resolution));
    }
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        self.log.send(KeyLogRequest::Close(self.token));
    }
}
