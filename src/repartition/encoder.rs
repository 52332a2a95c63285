//! The operator of a repartition's sender, which encodes each tuple for the topic.
//!
//! Encoding happens while the tuple can still fail, so that a record which cannot be sent is
//! rejected like any other. The partition task buffers the results, and later has `sender` add a
//! header (the stamp) to each and send it. `builder` supplies the function that encodes the record
//! and chooses its partition.

use std::marker::PhantomData;
use std::sync::Arc;

use super::stamp::OutboundTuple;
use crate::api::Emitter;
use crate::base::Result;
use crate::topology::Factory;
use crate::topology::operator::{BatchOutcome, Operator, run_each};
use crate::topology::restartable_bolt::{BoltFactory, Lifecycle, RestartableBolt};
use crate::tuple::batch::Batch;
use crate::tuple::{Record, Tuple};

/// Turns each tuple into an [`OutboundTuple`] with the function `F`.
struct OutboundEncoder<F, In>(RestartableBolt<Arc<F>>, PhantomData<fn(In)>);

/// Returns the sender's operator. `encode` receives an empty scratch buffer with each tuple.
pub(super) fn outbound_encoder<In: Record>(
    encode: impl Fn(Tuple<'_, In>, &mut Vec<u8>) -> Result<OutboundTuple> + Send + Sync + 'static,
) -> Factory<dyn Operator> {
    let encode = Arc::new(encode);
    let bolt_factory = Arc::new(BoltFactory::without_hooks(move || encode.clone()));
    Arc::new(move |context| {
        Box::new(OutboundEncoder(RestartableBolt::new(&bolt_factory, context), PhantomData))
    })
}

impl<In: Record, F: Fn(Tuple<'_, In>, &mut Vec<u8>) -> Result<OutboundTuple> + Send + Sync> Operator
    for OutboundEncoder<F, In>
{
    fn run(&mut self, input: &Batch, max_bytes: usize) -> BatchOutcome {
        let tuple = input.tuples::<In>();
        let mut out = Emitter::with_capacity(input.items.len());
        let mut buffer = Vec::new();
        let outcome = run_each(input, max_bytes, |index, item, output_bytes| {
            buffer.clear();
            let outbound = self.0.call(|encode| encode(tuple(item), &mut buffer))?;
            *output_bytes += outbound.value.len();
            out.emit(outbound);
            Ok(out.keep(index))
        });
        BatchOutcome {
            emitted: out.into_batches(input, self.0.context.step(input.stage)),
            ..outcome
        }
    }

    fn lifecycle(&mut self) -> &mut dyn Lifecycle {
        &mut self.0
    }
}
