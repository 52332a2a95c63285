//! The traits for a user's own source: [`Spout`] for one with offsets, and [`QueueSpout`] for one
//! without.
//!
//! `connectors::custom_spout` adapts both to the engine's `Source`, and stores their offsets. The
//! built-in file spouts and listeners run the same way. The Kafka spout does not: it implements the
//! traits of `spi`.
//!
//! A message is committed or acked only once it and all earlier messages of its partition are done.

use super::Context;
use crate::base::{Error, Result};
use crate::tuple::NewMessage;

/// A source that can be read again from an offset, such as a log, a table or a file. File sinks and
/// state behind it are exactly once.
///
/// The spout's name in the topology serves as its topic name. By [default](SpoutOptions), one
/// worker reads all its partitions. Its offsets, state and dead letters are stored under the
/// setting `worker.storage`.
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
    /// Returns the next messages of a partition, from `offset` on, each with its offset.
    ///
    /// - `offset` is 0 at first, and afterwards one more than the last offset returned. So if
    ///   offsets are byte positions in a file, give each line the position of its last byte.
    /// - Offsets must rise, and may have holes. An offset must always hold the same message.
    /// - An empty list means that there are no messages at present, and `read` is called again
    ///   soon. Local mode and `--until-end` treat an empty list as the end of the input.
    /// - The call may wait for messages, and may be cancelled.
    /// - A `fatal` or `reject` error stops the worker. After any other error, `read` is called
    ///   again.
    fn read(
        &self,
        partition: i32,
        offset: i64,
    ) -> impl Future<Output = Result<Vec<(i64, NewMessage)>>> + Send;

    /// Returns the number of partitions. It is called once, after [`open`](Self::open). The default
    /// is 1.
    fn partitions(&self) -> u16 {
        1
    }

    /// Returns where and how the engine runs the spout.
    fn options(&self) -> SpoutOptions {
        SpoutOptions::default()
    }

    /// Is called for a rejected message, instead of writing a dead letter, if
    /// [`SpoutOptions::takes_rejects`] is set.
    fn reject(&self, _partition: i32, _offset: i64, _error: &Error) {}

    /// Is called when every message below `offset` is done. Only a replay or a seek reads those
    /// messages again. Local mode never calls it.
    fn commit(&self, _partition: i32, _offset: i64) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Connects, before the first read. If it returns an `unavailable` error, it is called again.
    fn open(&mut self, _context: &Context) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Is called when the worker shuts down gracefully.
    fn close(&self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// A source without offsets, such as a queue. Like a Storm spout, it is told to `ack` or `fail`
/// each message by its id.
///
/// Everything behind it is at least once. In other respects it works like a [`Spout`].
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
    /// What identifies a message in [`ack`](Self::ack) and [`fail`](Self::fail).
    type Id: Send + 'static;

    /// Returns the next messages, each with its id. Empty lists and errors are treated as in
    /// [`Spout::read`]. The call is cancelled only when the worker stops.
    fn next(&self) -> impl Future<Output = Result<Vec<(Self::Id, NewMessage)>>> + Send;

    /// Is called when a message is done: it is in its sinks and published files, is a dead letter,
    /// or was dropped on purpose.
    ///
    /// Calls may overlap, and each has 10 seconds. A `fatal` error stops the worker, and other
    /// errors are logged. Local mode acks nothing, and fails every message when it ends.
    fn ack(&self, id: Self::Id) -> impl Future<Output = Result<()>> + Send;

    /// Is called when the worker gives up an unfinished message, which the source should deliver
    /// again.
    ///
    /// This happens when files cannot be committed, and when the worker stops. It is not called for
    /// a failure in a bolt or a sink, because the worker then replays the message from memory.
    fn fail(&self, id: Self::Id) -> impl Future<Output = Result<()>> + Send;

    /// Returns where and how the engine runs the spout.
    fn options(&self) -> SpoutOptions {
        SpoutOptions::default()
    }

    /// Connects, before the first read. If it returns an `unavailable` error, it is called again.
    fn open(&mut self, _context: &Context) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Is called when the worker shuts down gracefully, after the last `ack` and `fail`.
    fn close(&self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }
}

/// Where and how the engine runs a [`Spout`] or a [`QueueSpout`]. By default, a topology with such
/// a spout runs on only one worker.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct SpoutOptions {
    pub(crate) placement: Placement,
    pub(crate) uses_local_input: bool,
    pub(crate) takes_rejects: bool,
    pub(crate) forgets: bool,
}

/// Which workers read a user's spout.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Placement {
    /// The topology has only one worker.
    #[default]
    OneWorker,
    /// One of many workers reads the spout, and another takes over if that worker fails.
    FailsOver,
    /// Each worker reads its own instance of the spout.
    EveryWorker,
}

impl SpoutOptions {
    /// Allows many workers, of which one at a time reads this spout. If that worker is silent for
    /// 10 seconds, another takes over. Every worker opens the spout, and all must share one
    /// `worker.storage`.
    pub fn fails_over(self) -> Self {
        Self { placement: Placement::FailsOver, ..self }
    }

    /// Makes each worker read its own instance of the spout. Use it for requests whose senders wait
    /// for an answer.
    ///
    /// No offsets are stored, and a message is done as soon as its tuples are. If the spout feeds a
    /// file sink or state, the topology runs on one worker, and files are published every second.
    pub fn every_worker(self) -> Self {
        Self { placement: Placement::EveryWorker, ..self }
    }

    /// Sets whether local mode and tests replace the spout with their own input, as they do for
    /// Kafka.
    pub fn stand_in(self, wanted: bool) -> Self {
        Self { uses_local_input: wanted, ..self }
    }

    /// Declares that the spout cannot return a message again once it is committed. Seeking
    /// backwards is then refused, and so is a replay of anything but dead letters.
    pub fn forgets(self) -> Self {
        Self { forgets: true, ..self }
    }

    /// Sends rejected messages to [`Spout::reject`] instead of the dead letters. It does not apply
    /// to a [`QueueSpout`].
    pub fn takes_rejects(self) -> Self {
        Self { takes_rejects: true, ..self }
    }
}
