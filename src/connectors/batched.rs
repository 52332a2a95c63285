//! The batching logic for servers that accept or refuse a batch as a whole. The SQL and REST sinks
//! implement [`BatchWriter`], and [`Batched`] turns that into a sink. A refused batch is split in
//! half repeatedly until each bad record is alone, so only the bad records fail. A batch counts as
//! refused after a `reject` or a `retry` error. After an outage or a fatal error it is not split, and
//! all its tuples fail.
//!
//! The engine calls `write_batch`. Without servers, as in local mode, nothing is sent, and each
//! record goes to `local_output`.

use std::collections::BTreeSet;

use futures::future::BoxFuture;
use regex::Regex;
use serde::Serialize;

use super::local_output::SentRecords;
use crate::api::{Context, Sink, SinkOptions, Unacked};
use crate::base::{Error, ErrorKind, Result};
use crate::tuple::{Record, Tuple};

/// The size limit of a batch. A single larger row gets a batch of its own.
const BATCH_BYTES: usize = 1 << 20;

/// The part of a batched sink that knows the server: how to make a row, and how to send rows.
pub(super) trait BatchWriter: Send + Sync + 'static {
    type Row: Send + Sync;

    fn options(&self) -> SinkOptions;
    /// The pattern of the source topics that this sink writes. `None` means all topics.
    fn topics(&self) -> Option<&Regex>;
    /// Learns how the worker runs, when the sink is opened.
    fn set_context(&mut self, _context: &Context) {}
    /// Prepares what `row` and `send` need, such as a table's columns. It checks that the server can
    /// be reached, if that has no effect there.
    fn connect(&self, context: &Context) -> impl Future<Output = Result<()>> + Send;
    /// Picks up changes on the server. Called before the rows of a `write_batch` call are made, for
    /// each topic of the call.
    fn refresh(&self, _topic: &str) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// Returns the JSON that local mode records in place of the row.
    fn show<T: Serialize + Record>(&self, tuple: Tuple<'_, T>) -> Result<String>;
    /// Converts a tuple into a row, and returns the row with its size in bytes. `earlier` holds the
    /// preceding rows of the same `write_batch` call.
    fn row<T: Serialize + Record>(
        &self,
        tuple: Tuple<'_, T>,
        earlier: &[Self::Row],
    ) -> Result<(Self::Row, usize)>;
    /// The limit on the number of rows in a batch.
    fn max_rows(&self) -> usize;
    /// Whether a batch must be finished before the next batch is sent.
    fn keeps_order(&self) -> bool;
    fn send(&self, rows: &[Self::Row]) -> impl Future<Output = Result<()>> + Send;
}

/// A sink that sends tuples in batches through a [`BatchWriter`].
pub(super) struct Batched<W> {
    writer: W,
    /// Set if there is no server to write to, as in local mode.
    local_output: Option<SentRecords>,
    /// Held while sending, if the writer keeps order.
    send_lock: tokio::sync::Mutex<()>,
}

impl<W: BatchWriter> Batched<W> {
    pub fn new(writer: W) -> Self {
        Self { writer, local_output: None, send_lock: Default::default() }
    }

    /// Sends one batch, splits it if it is refused, and acks or fails each tuple. After an outage or
    /// a fatal error, `outage` is set, and later batches that share it fail with that error without
    /// being sent. All batches of a call share it if the writer keeps order, and otherwise only the
    /// halves of one batch do.
    fn send<'a, T: Record>(
        &'a self,
        rows: &'a [W::Row],
        mut tuples: Vec<Unacked<T>>,
        outage: &'a mut Option<Error>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let result = match outage.clone() {
                // The tuples' partition was revoked, and its next owner may have written newer
                // values.
                None if !tuples.iter().any(Unacked::is_live) => return,
                Some(error) => Err(error),
                None => self.writer.send(rows).await,
            };
            match result.as_ref().map_err(Error::kind) {
                Err(ErrorKind::Reject | ErrorKind::Retry) if rows.len() > 1 => {
                    let (first, second) = rows.split_at(rows.len() / 2);
                    let later = tuples.split_off(first.len());
                    self.send(first, tuples, outage).await;
                    return self.send(second, later, outage).await;
                }
                Err(ErrorKind::Unavailable | ErrorKind::Fatal) => *outage = result.clone().err(),
                _ => {}
            }
            tuples.into_iter().for_each(|tuple| tuple.ack_or_fail(result.clone()));
        })
    }
}

impl<T: Serialize + Record, W: BatchWriter> Sink<T> for Batched<W> {
    fn options(&self) -> SinkOptions {
        self.writer.options().own_deadlines()
    }

    fn takes_topic(&self, topic: &str) -> bool {
        self.writer.topics().is_none_or(|topics| topics.is_match(topic))
    }

    async fn check(&self, context: &Context) -> Result<()> {
        if context.has_servers() { self.writer.connect(context).await } else { Ok(()) }
    }

    async fn open(&mut self, context: &Context) -> Result<()> {
        self.writer.set_context(context);
        self.local_output = SentRecords::open(context)?;
        Sink::<T>::check(self, context).await
    }

    async fn write(&self, tuple: Tuple<'_, T>) -> Result<()> {
        match &self.local_output {
            Some(local_output) => local_output.add(&self.writer.show(tuple)?),
            None => self.writer.send(&[self.writer.row(tuple, &[])?.0]).await,
        }
    }

    async fn write_batch(&self, tuples: Vec<Unacked<T>>) {
        if self.local_output.is_some() {
            return crate::api::write_each(self, tuples).await;
        }
        // Only behind a repartition does a call have several topics.
        let topics = BTreeSet::from_iter(tuples.iter().map(|tuple| tuple.tuple().topic()));
        for topic in Vec::from_iter(topics.into_iter().map(str::to_owned)) {
            if let Err(error) = self.writer.refresh(&topic).await {
                return tuples.into_iter().for_each(|tuple| tuple.fail(error.clone()));
            }
        }
        let mut rows = Vec::new();
        let mut batches = Vec::<Vec<Unacked<T>>>::new();
        let mut bytes = 0;
        for tuple in tuples {
            match self.writer.row(tuple.tuple(), &rows) {
                Err(error) => tuple.fail(error),
                Ok((row, size)) => {
                    rows.push(row);
                    match batches.last_mut().filter(|batch| {
                        batch.len() < self.writer.max_rows() && bytes + size <= BATCH_BYTES
                    }) {
                        Some(batch) => batch.push(tuple),
                        None => {
                            batches.push(vec![tuple]);
                            bytes = 0;
                        }
                    }
                    bytes += size;
                }
            }
        }
        let mut rest = &rows[..];
        let with_rows = |batch: Vec<Unacked<T>>| {
            let rows = rest.split_off(..batch.len()).unwrap_or_default();
            (rows, batch)
        };
        let batches = Vec::from_iter(batches.into_iter().map(with_rows));

        if self.writer.keeps_order() {
            let _guard = self.send_lock.lock().await;
            let mut outage = None;
            for (rows, batch) in batches {
                self.send(rows, batch, &mut outage).await;
            }
        } else {
            futures::future::join_all(
                batches
                    .into_iter()
                    .map(|(rows, batch)| async move { self.send(rows, batch, &mut None).await }),
            )
            .await;
        }
    }
}
