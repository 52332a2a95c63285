//! The methods of [`Stream`] that make a basic bolt from a closure, such as `map` and `filter`.
//!
//! Most wrap the closure in a [`Bolt`]. `filter` and `expire` use an operator of their own, which
//! does not copy records. Either way the operator catches a panic of the closure, and fails that
//! tuple. All instances of a bolt share its one closure.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::node::NodeKind;
use super::{Stream, operator};
use crate::api::{Bolt, Emitter};
use crate::base::Result;
use crate::tuple::{Record, Tuple};

/// A bolt that calls a closure. It is generic over the closure's type, so that a tuple costs no
/// dynamic call.
struct ClosureBolt<F, Out>(Arc<F>, PhantomData<fn() -> Out>);

impl<In: Record, Out: Record, F> Bolt<In> for ClosureBolt<F, Out>
where
    F: Fn(Tuple<'_, In>, &mut Emitter<Out>) -> Result<()> + Send + Sync + 'static,
{
    type Out = Out;

    fn process(&mut self, input: Tuple<'_, In>, out: &mut Emitter<Out>) -> Result<()> {
        (self.0)(input, out)
    }
}

impl<'a, T: Record, G> Stream<'a, T, G> {
    /// Converts each record into another.
    pub fn map<Out: Record>(
        self,
        name: &str,
        map: impl Fn(&T) -> Out + Send + Sync + 'static,
    ) -> Stream<'a, Out> {
        self.try_map(name, move |record| Ok(map(record)))
    }

    /// Like [`map`](Self::map), but the conversion may fail. The kind of the
    /// [`Error`](crate::Error) decides what happens then.
    pub fn try_map<Out: Record>(
        self,
        name: &str,
        map: impl Fn(&T) -> Result<Out> + Send + Sync + 'static,
    ) -> Stream<'a, Out> {
        self.bolt_fn(name, move |tuple, out| map(&tuple).map(|record| out.emit(record)))
    }

    /// Keeps the records for which `keep` returns true, and drops the others on purpose.
    pub fn filter(
        self,
        name: &str,
        keep: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> Stream<'a, T> {
        self.add(name, Ok(NodeKind::Bolt(operator::filter::<T>(move |tuple, _| keep(&tuple)))))
    }

    /// Drops the records whose [record time](crate::Message::record_time) is more than `age` behind
    /// the clock.
    ///
    /// The audit counts them under `name`. The `replay` command ignores the clock, and drops only
    /// the records that expired in the original run.
    pub fn expire(self, name: &str, age: Duration) -> Stream<'a, T> {
        let age_ms = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
        let is_fresh = operator::filter::<T>(move |tuple, context| match &context.replay_hooks {
            Some(replay_hooks) => {
                let (_, partition, message) = tuple.as_read();
                let record = (partition, message.offset());
                replay_hooks.passed(context.node(), record, None).unwrap_or(true)
            }
            None => {
                context.clock().now_ms().saturating_sub(tuple.message().record_time()) <= age_ms
            }
        });
        let fresh: Stream<'a, T> = self.add(name, Ok(NodeKind::Bolt(is_fresh)));
        self.builder.with_node(fresh.node(), |node| node.expires = true);
        fresh
    }

    /// Converts each record into any number of records.
    ///
    /// The closure's result cannot borrow from the record. If it is an iterator over the record,
    /// end it with `.collect::<Vec<_>>()`.
    pub fn flat_map<I: IntoIterator<Item: Record>>(
        self,
        name: &str,
        map: impl Fn(&T) -> I + Send + Sync + 'static,
    ) -> Stream<'a, I::Item> {
        self.bolt_fn(name, move |tuple, out| {
            map(&tuple).into_iter().for_each(|record| out.emit(record));
            Ok(())
        })
    }

    /// Adds a basic bolt from a closure, which takes the place of [`Bolt::process`].
    pub fn bolt_fn<Out: Record>(
        self,
        name: &str,
        process: impl Fn(Tuple<'_, T>, &mut Emitter<Out>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<'a, Out> {
        let process = Arc::new(process);
        self.bolt(name, move || ClosureBolt(process.clone(), PhantomData))
    }
}
