//! A sink for servers that take or refuse a batch as a whole. A refused batch is halved until its
//! bad records stand alone, so each of those costs one record.

use futures::future::BoxFuture;
use regex::Regex;
use serde::Serialize;

use super::outbox::Outbox;
use crate::api::{Context, Sink, SinkOptions, Unacked};
use crate::base::{Error, ErrorKind, Result};
use crate::tuple::{Record, Tuple};

/// A batch ends once it has this many bytes.
const BATCH_BYTES: usize = 1 << 20;

pub(super) trait Writer: Send + Sync + 'static {
    type Row: Send + Sync;

    fn options(&self) -> SinkOptions;
    fn topics(&self) -> Option<&Regex>;
    /// Makes sure of the server, and learns from it what `row` needs.
    fn connect(&self, context: &Context) -> impl Future<Output = Result<()>> + Send;
    /// Learns of changes on the server, before the rows of a call are made.
    fn refresh(&self) -> impl Future<Output = Result<()>> + Send {
        async { Ok(()) }
    }

    /// The JSON that local mode leaves for it.
    fn show<T: Serialize + Record>(&self, tuple: Tuple<'_, T>) -> Result<String>;
    /// With its size. `earlier` are the rows before it in the same call.
    fn row<T: Serialize + Record>(
        &self,
        tuple: Tuple<'_, T>,
        earlier: &[Self::Row],
    ) -> Result<(Self::Row, usize)>;
    fn most_rows(&self) -> usize;
    /// Whether a call must end before the next begins.
    fn keeps_order(&self) -> bool;
    fn send(&self, rows: &[Self::Row]) -> impl Future<Output = Result<()>> + Send;
}

pub(super) struct Batched<W> {
    writer: W,
    outbox: Option<Outbox>,
    turn: tokio::sync::Mutex<()>,
}

impl<W: Writer> Batched<W> {
    pub fn new(writer: W) -> Self {
        Self { writer, outbox: None, turn: Default::default() }
    }

    /// After an outage, the rest is not tried.
    fn send<'a, T: Record>(
        &'a self,
        rows: &'a [W::Row],
        mut tuples: Vec<Unacked<T>>,
        outage: &'a mut Option<Error>,
    ) -> BoxFuture<'a, ()> {
        Box::pin(async move {
            let result = match outage.clone() {
                // Their partition has left, and its next holder may have written newer values.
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

impl<T: Serialize + Record, W: Writer> Sink<T> for Batched<W> {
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
        self.outbox = Outbox::open(context)?;
        Sink::<T>::check(self, context).await
    }

    async fn write(&self, tuple: Tuple<'_, T>) -> Result<()> {
        match &self.outbox {
            Some(outbox) => outbox.add(&self.writer.show(tuple)?),
            None => self.writer.send(&[self.writer.row(tuple, &[])?.0]).await,
        }
    }

    async fn write_batch(&self, tuples: Vec<Unacked<T>>) {
        if self.outbox.is_some() {
            return crate::api::write_each(self, tuples).await;
        }
        if let Err(error) = self.writer.refresh().await {
            return tuples.into_iter().for_each(|tuple| tuple.fail(error.clone()));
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
                        batch.len() < self.writer.most_rows() && bytes + size <= BATCH_BYTES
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
        let batches = Vec::from_iter(
            batches
                .into_iter()
                .map(|batch| (rest.split_off(..batch.len()).unwrap_or_default(), batch)),
        );
        if self.writer.keeps_order() {
            let _turn = self.turn.lock().await;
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
