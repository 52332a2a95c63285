//! Spouts of the user's own.

use super::Context;
use crate::base::{Error, Result};
use crate::tuple::NewMessage;

/// A source that can be read again from a position, as a log, a table or a file can. Files and
/// state behind it are exactly once.
///
/// Its name in the topology stands where Kafka has a topic. By [default](SpoutOptions) one worker reads
/// all its partitions, and keeps its positions, state and dead letters under the setting `worker.storage`.
///
/// ```
/// use rainband::{NewMessage, Result, Spout};
///
/// /// The numbers below a thousand.
/// struct Numbers;
///
/// impl Spout for Numbers {
///     async fn read(&self, _partition: i32, offset: i64) -> Result<Vec<(i64, NewMessage)>> {
///         Ok((offset..1000).take(100).map(|n| (n, NewMessage::new(n.to_string()))).collect())
///     }
/// }
/// ```
pub trait Spout: Send + Sync + 'static {
    /// Gives some messages from `offset` on, with their offsets, which rise and may have holes.
    /// `offset` is 0 at first, and then one more than the last that it gave. So if offsets are places
    /// in a file, give each line that of its last byte. An offset must always hold the same message.
    ///
    /// None means that there are none at present: it is asked again soon, but `local` and
    /// `--until-end` take that for the end. It may also wait for messages, and be cancelled.
    /// A `fatal` or `reject` error stops the worker, and after any other it is asked again.
    fn read(
        &self,
        partition: i32,
        offset: i64,
    ) -> impl Future<Output = Result<Vec<(i64, NewMessage)>>> + Send;

    /// How many partitions it has, asked once after [`open`](Self::open). The default is 1.
    fn partitions(&self) -> u16 {
        1
    }

    /// Where and how the engine runs it.
    fn options(&self) -> SpoutOptions {
        SpoutOptions::default()
    }

    /// Takes the place of a dead letter, if [`SpoutOptions::takes_rejects`] asks for that.
    fn reject(&self, _partition: i32, _offset: i64, _error: &Error) {}

    /// Says that all before `offset` is done. Only a replay or a seek reads it again. Local mode never says so.
    fn commit(&self, _partition: i32, _offset: i64) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Connects, before the first read. It is called again after an `unavailable` error.
    fn open(&mut self, _context: &Context) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Is called when the worker stops in good order.
    fn close(&self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// A source without positions, such as a queue: Storm's spout, with `ack(id)` and `fail(id)`.
/// All behind it is at least once. The rest is as for a [`Spout`].
///
/// ```
/// use std::collections::VecDeque;
/// use std::sync::Mutex;
///
/// use rainband::{NewMessage, QueueSpout, Result};
///
/// struct Jobs(Mutex<VecDeque<String>>);
///
/// impl QueueSpout for Jobs {
///     type Id = String;
///
///     async fn next(&self) -> Result<Vec<(String, NewMessage)>> {
///         let mut jobs = self.0.lock()?;
///         Ok(jobs.drain(..).map(|job| (job.clone(), NewMessage::new(job))).collect())
///     }
///
///     async fn ack(&self, _job: String) -> Result<()> {
///         Ok(())
///     }
///
///     async fn fail(&self, job: String) -> Result<()> {
///         self.0.lock()?.push_back(job);
///         Ok(())
///     }
/// }
/// ```
pub trait QueueSpout: Send + Sync + 'static {
    /// What it knows a message by.
    type Id: Send + 'static;

    /// Gives the next messages, as [`Spout::read`] does. It is cancelled only when the worker
    /// stops.
    fn next(&self) -> impl Future<Output = Result<Vec<(Self::Id, NewMessage)>>> + Send;

    /// The message is done: it is in its sinks and published files, in the dead letters, or
    /// dropped on purpose. Calls may overlap, and each has 10 seconds. A `fatal` error stops the
    /// worker, and others are logged. Local mode acks nothing, and fails it all at its end.
    fn ack(&self, id: Self::Id) -> impl Future<Output = Result<()>> + Send;

    /// The worker has let go of the message unfinished, so it should come again. That happens
    /// when files cannot be committed, and when the worker stops. A failure in a bolt or a sink
    /// needs no help from the spout: the worker replays the message from memory.
    fn fail(&self, id: Self::Id) -> impl Future<Output = Result<()>> + Send;

    /// Where and how the engine runs it.
    fn options(&self) -> SpoutOptions {
        SpoutOptions::default()
    }

    /// Connects, before the first read. It is called again after an `unavailable` error.
    fn open(&mut self, _context: &Context) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Is called when the worker stops in good order, after the last `ack` and `fail`.
    fn close(&self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// Where and how the engine runs a [`Spout`] or a [`QueueSpout`]. By default, its topology runs on
/// one worker only.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SpoutOptions {
    pub(crate) placement: Placement,
    pub(crate) uses_local_input: bool,
    pub(crate) takes_rejects: bool,
    pub(crate) forgets: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Placement {
    #[default]
    OneWorker,
    FailsOver,
    EveryWorker,
}

impl SpoutOptions {
    /// The topology may have many workers, and one at a time reads this spout. If that one is
    /// silent for 10 seconds, another takes over. All open it, and all must see one `worker.storage`.
    pub fn fails_over(self) -> Self {
        Self { placement: Placement::FailsOver, ..self }
    }

    /// Each worker reads a spout of its own, as for requests that wait for an answer. No position
    /// is stored, and a message is done as soon as its tuples are. If it feeds files or state, the
    /// topology runs on one worker, and those files are published every second.
    pub fn every_worker(self) -> Self {
        Self { placement: Placement::EveryWorker, ..self }
    }

    /// Local mode and tests do not run it, but give it their input, as they do for Kafka.
    pub fn stand_in(self, wanted: bool) -> Self {
        Self { uses_local_input: wanted, ..self }
    }

    /// It cannot give a message again once that is committed. So a seek back is refused, as is a replay
    /// of anything but dead letters.
    pub fn forgets(self) -> Self {
        Self { forgets: true, ..self }
    }

    /// Its rejected messages go to [`Spout::reject`], and are no dead letters. It is not for a queue.
    pub fn takes_rejects(self) -> Self {
        Self { takes_rejects: true, ..self }
    }
}
