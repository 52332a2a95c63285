//! Basic bolts that are written as closures.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::graph::NodeKind;
use super::{Stream, operator};
use crate::api::{Bolt, Emitter};
use crate::base::Result;
use crate::tuple::{Record, Tuple};

/// It names the closure's own type, so that a tuple costs no dynamic call.
struct Closure<F, Out>(Arc<F>, PhantomData<fn() -> Out>);

impl<In: Record, Out: Record, F> Bolt<In> for Closure<F, Out>
where
    F: Fn(Tuple<'_, In>, &mut Emitter<Out>) -> Result<()> + Send + Sync + 'static,
{
    type Out = Out;

    fn process(&mut self, input: Tuple<'_, In>, out: &mut Emitter<Out>) -> Result<()> {
        (self.0)(input, out)
    }
}

impl<'a, T: Record, G> Stream<'a, T, G> {
    /// Turns each record into another.
    pub fn map<Out: Record>(
        self,
        name: &str,
        map: impl Fn(&T) -> Out + Send + Sync + 'static,
    ) -> Stream<'a, Out> {
        self.try_map(name, move |record| Ok(map(record)))
    }

    /// The same, where that may fail. The [`Error`](crate::Error) says what happens then.
    pub fn try_map<Out: Record>(
        self,
        name: &str,
        map: impl Fn(&T) -> Result<Out> + Send + Sync + 'static,
    ) -> Stream<'a, Out> {
        self.bolt_fn(name, move |tuple, out| map(&tuple).map(|record| out.emit(record)))
    }

    /// Keeps the records for which `keep` is true, and drops the others on purpose.
    pub fn filter(
        self,
        name: &str,
        keep: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> Stream<'a, T> {
        self.add(name, Ok(NodeKind::Bolt(operator::filter::<T>(move |tuple, _| keep(&tuple)))))
    }

    /// Drops the records whose [time](crate::Message::record_time) is over `age` behind the clock. The audit
    /// counts them under `name`. In `topology replay`, only what has expired before does so again.
    pub fn expire(self, name: &str, age: Duration) -> Stream<'a, T> {
        let age_ms = i64::try_from(age.as_millis()).unwrap_or(i64::MAX);
        let is_fresh = operator::filter::<T>(move |tuple, context| match &context.replay_hooks {
            Some(replay_hooks) => {
                let (_, partition, message) = tuple.as_read();
                replay_hooks
                    .passed(context.step(0).node, (partition, message.offset()))
                    .unwrap_or(true)
            }
            None => {
                context.clock().now_ms().saturating_sub(tuple.message().record_time()) <= age_ms
            }
        });
        let fresh: Stream<'a, T> = self.add(name, Ok(NodeKind::Bolt(is_fresh)));
        self.builder.with_node(fresh.wire().inputs[0].0, |node| node.expires = true);
        fresh
    }

    /// Turns each record into any number of others. What the closure returns cannot borrow from
    /// the record, so end an iterator over it in `.collect::<Vec<_>>()`.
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

    /// Adds a basic bolt from a closure that does what [`Bolt::process`] does.
    pub fn bolt_fn<Out: Record>(
        self,
        name: &str,
        process: impl Fn(Tuple<'_, T>, &mut Emitter<Out>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<'a, Out> {
        let process = Arc::new(process);
        self.bolt(name, move || Closure(process.clone(), PhantomData))
    }
}
