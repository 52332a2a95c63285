//! The operator of a file sink's node: it encodes a batch of tuples into [`EncodedLines`], which
//! are lines of JSON or, for Parquet and Avro files, Avro rows.
//!
//! A partition task runs the operator like a bolt, with one dynamic call for each batch. The
//! operator is generic over the encoder, so the call for each record is static.

use std::marker::PhantomData;
use std::sync::Arc;

use super::encoded_lines::{Encode, EncodedLines};
use crate::topology::Factory;
use crate::topology::operator::{BatchOutcome, Operator, run_each};
use crate::topology::restartable_bolt::{BoltFactory, Lifecycle, RestartableBolt};
use crate::tuple::Record;
use crate::tuple::batch::Batch;
use crate::tuple::emitted::{OutputRecords, Port};

/// The most bytes that are reserved for a batch's lines in advance.
const MAX_RESERVED_BYTES: usize = 1 << 20;

/// Runs the encoder `E` over batches of `In`.
struct EncodeOperator<E, In> {
    encoder: RestartableBolt<E>,
    /// The mean bytes per line in the last batch, so that the next buffer seldom has to grow.
    line_length: usize,
    input: PhantomData<fn(In)>,
}

/// Returns a factory of operators, each with its own encoder from `new_encoder`.
pub(crate) fn encode_operator<In: Record, E: Encode<In>>(
    new_encoder: impl Fn() -> E + Send + Sync + 'static,
) -> Factory<dyn Operator> {
    let factory = Arc::new(BoltFactory::without_hooks(new_encoder));
    Arc::new(move |context| {
        let encoder = RestartableBolt::new(&factory, context);
        Box::new(EncodeOperator { encoder, line_length: 0, input: PhantomData })
    })
}

impl<In: Record, E: Encode<In>> Operator for EncodeOperator<E, In> {
    fn run(&mut self, input: &Batch, max_bytes: usize) -> BatchOutcome {
        let tuple = input.tuples::<In>();
        let count = input.items.len();
        // A sixteenth extra avoids regrowing the buffer when lines are a little longer than before.
        let expected_bytes = count * self.line_length * 17 / 16;
        let reserved_bytes = expected_bytes.min(max_bytes).min(MAX_RESERVED_BYTES);
        let mut lines = EncodedLines::with_capacity(count, reserved_bytes);
        let mut sources = Vec::with_capacity(count);

        let outcome = run_each(input, max_bytes, |index, item, output_bytes| {
            // `call` turns a panic into an error, and `run_each` records an error against this tuple.
            self.encoder.call(|encoder| lines.push(encoder, tuple(item)))?;
            *output_bytes = lines.bytes();
            sources.push(index as u32);
            // `true`: the tuple has emitted something, and so does not count as dropped.
            Ok(true)
        });
        self.line_length = lines.mean_length();

        let records = Arc::new(lines);
        let targets = Arc::default();
        let output = OutputRecords { port: Port::MAIN, records, sources, targets };
        let lines = output.into_batch(input, self.encoder.context.step(input.stage));
        BatchOutcome { emitted: vec![lines], ..outcome }
    }

    fn lifecycle(&mut self) -> &mut dyn Lifecycle {
        &mut self.encoder
    }
}
