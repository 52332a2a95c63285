//! A partition's way to a key log. Each log that a worker uses has one [`task`], which all of the
//! worker's partitions share.

mod clients;
mod clock;
mod outbox;
mod task;

use std::sync::Arc;
use std::time::Duration;

use futures::channel::oneshot;
use futures::future::BoxFuture;

use super::entry::{Claim, Resolution, Session, Source};
use super::key::Key;
use super::time::PartitionProgress;
use crate::base::scheduler::{Scheduler, Sender, mailbox};
use crate::base::{Error, Result};
use crate::spi::changelog::{Changelog, ChangelogId};
use crate::state::local::LocalState;

/// Looks up how far the partitions have come that could bring a copy of one of the log's keys.
/// The argument is the time now, by the clock of the log's server.
pub(crate) type FindProgress =
    Box<dyn Fn(i64) -> BoxFuture<'static, Result<Vec<PartitionProgress>>> + Send + Sync>;

pub(crate) struct LogSpec {
    pub changelog: Arc<dyn Changelog>,
    pub id: ChangelogId,
    pub partition: i32,
    /// Whether several source partitions use it.
    pub is_shared: bool,
    /// The name of its Kafka topic, which also names its folder on the local disk.
    pub topic_name: String,
    pub window_ms: i64,
    pub max_keys: Option<usize>,
    /// The most claims in one message.
    pub claims_per_message: usize,
    /// `None` where no key may expire, as in a replay.
    pub find_progress: Option<FindProgress>,
    /// Is told how many keys `max_keys` has evicted before their window was over.
    pub count_evictions: Box<dyn Fn(u64) + Send + Sync>,
    pub local: Arc<LocalState>,
    pub scheduler: Scheduler,
}

/// What it takes to begin a session.
pub(crate) struct Opening {
    /// The task fills in its number.
    pub session: Session,
    /// Whether the session that it resumes has written to this log. If the log does not know that
    /// one, it has lost messages.
    pub expects_history: bool,
    /// Set where claims could wait for one another in a circle, through a join or a second log.
    /// The session then evicts another that it has waited for this long, even one that is running.
    pub resolution_timeout: Option<Duration>,
    pub imports: Vec<Import>,
    /// Runs once the session is in the log, and fails if its checkpoint is no longer the latest.
    pub check_checkpoint: BoxFuture<'static, Result<()>>,
    /// What it fails with if the log has lost messages.
    pub error_if_lost: Error,
}

/// Keys in a changelog of format 1, which go into the log before the session's first claim.
pub(crate) struct Import {
    /// Names the import's session. Every worker derives the same token, so an import is done once.
    pub token: u64,
    pub source: Source,
    pub keys: BoxFuture<'static, Result<Vec<Key>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Verdict {
    Keep,
    Drop,
    /// Another verdict follows. If the claim waits for one of its own session, this has its number.
    Wait(Option<u64>),
}

/// What a session has come to know from the log.
#[derive(Default)]
pub(crate) struct Update {
    /// The claims below this number are judged. Those that `verdicts` does not name are to be kept.
    pub judged: u64,
    /// By number, the verdicts other than a plain `Keep`, and the later ones for claims that waited.
    pub verdicts: Vec<(u64, Verdict)>,
    /// The resolutions of the claims below this number are durable.
    pub resolved: u64,
}

pub(crate) enum Notice {
    /// The replica is loaded. With the time at which the partition last brought keys of its own here.
    Opened {
        latest_arrival_ms: Option<i64>,
    },
    Update(Update),
    /// The session is over. After an `unavailable` error, the partition resumes from its checkpoint.
    Failed(Error),
}

type Listener = Box<dyn Fn(Notice) + Send + Sync>;

/// Claims in the order of their roots.
#[derive(Default)]
pub(crate) struct Claims {
    pub claims: Vec<Claim>,
    pub arrival_ms: i64,
    /// By index, the [markers](Key::of_letter) of replayed letters that have passed the dedup before.
    pub letters: Vec<(usize, Key)>,
}

enum Request {
    Open(Box<Opening>, Listener),
    Claim(u64, Claims),
    Resolve(u64, Resolution),
    CaughtUp(u64),
    Close(u64),
    /// Forget what has expired now, and drop the sender when that is done.
    Expire(oneshot::Sender<()>),
}

#[derive(Clone)]
pub(crate) struct KeyLog(Sender<Request>);

impl KeyLog {
    /// Gives the way to a log, and its task, which never ends.
    pub fn new(spec: LogSpec) -> (Self, impl Future<Output = ()> + Send) {
        let (sender, requests) = mailbox();
        (Self(sender), task::serve(spec, requests))
    }

    pub fn open(
        &self,
        opening: Opening,
        listener: impl Fn(Notice) + Send + Sync + 'static,
    ) -> OpenSession {
        let token = opening.session.token;
        self.0.send(Request::Open(Box::new(opening), Box::new(listener)));
        OpenSession { log: self.0.clone(), token }
    }

    pub fn expire(&self) -> impl Future<Output = ()> + use<> {
        let (done, is_done) = oneshot::channel();
        self.0.send(Request::Expire(done));
        async { _ = is_done.await }
    }
}

/// Dropping it withdraws its unresolved claims.
pub(crate) struct OpenSession {
    log: Sender<Request>,
    token: u64,
}

impl OpenSession {
    pub fn claim(&self, claims: Claims) {
        self.log.send(Request::Claim(self.token, claims));
    }

    /// Says that the partition has settled all that its earlier sessions can have read.
    pub fn note_caught_up(&self) {
        self.log.send(Request::CaughtUp(self.token));
    }

    pub fn resolve(&self, resolution: Resolution) {
        self.log.send(Request::Resolve(self.token, resolution));
    }
}

impl Drop for OpenSession {
    fn drop(&mut self) {
        self.log.send(Request::Close(self.token));
    }
}
