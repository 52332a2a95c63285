//! Groupings: how the tuples of a stream are divided among the parallel tasks of the next bolt.
//!
//! The methods on [`Stream`] attach a [`Grouping`] to the next node. The partition task calls
//! [`Grouping::route`] for each batch. A grouping never sends a tuple to another worker; a
//! repartition does that.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::Stream;
use super::builder::StreamSpec;
use crate::base::{Error, catch_panic};
use crate::tuple::batch::{Batch, Item};
use crate::tuple::{Record, Tuple};

/// The most tasks that a grouping may have. Each task is a thread.
pub(super) const MAX_TASKS: usize = 1024;

/// Marks a [`Stream`] without a grouping, which is the default. Each partition has its own instance
/// of the next bolt, which receives that partition's tuples in order.
pub enum Ungrouped {}

/// Marks a [`Stream`] whose next bolt runs as several tasks, each on a thread of its own.
pub enum Grouped {}

/// The bound that keeps stateful bolts, async bolts and sinks from following a grouping. Only
/// [`Ungrouped`] implements it.
#[diagnostic::on_unimplemented(
    message = "a stateful bolt, an async bolt or a sink cannot follow a grouping",
    label = "remove the grouping before this call",
    note = "state belongs to a partition; async bolts and sinks already work on many tuples at a time"
)]
pub trait KeepsPartitions: sealed::Sealed {}

impl KeepsPartitions for Ungrouped {}

// Rust's sealed-trait pattern, which keeps users from implementing `KeepsPartitions`. It has nothing
// to do with sealed tuple trees.
mod sealed {
    pub trait Sealed {}

    impl Sealed for super::Ungrouped {}
}

/// The grouping of one bolt.
#[derive(Clone)]
pub(crate) struct Grouping {
    pub name: &'static str,
    pub tasks: usize,
    /// Whether the grouping means something else with several workers, and the user has not
    /// accepted that with [`per_worker`](Stream::per_worker).
    pub needs_one_worker: bool,
    route_fn: Arc<RouteFn>,
}

/// Adds the tuples of a batch to the routes. The `usize` is the task at which the partition's
/// shuffle continues.
type RouteFn = dyn Fn(&Batch, &mut usize, &mut Routes) + Send + Sync;

/// Where each tuple of one batch goes.
#[derive(Default)]
pub(crate) struct Routes {
    /// The tuples for each task.
    pub by_task: Vec<Vec<Item>>,
    /// Tuples for which no task was chosen.
    pub dropped: Vec<Item>,
    /// Tuples for which choosing a task failed.
    pub failed: Vec<(Item, Error)>,
}

impl Routes {
    /// Adds a tuple to a task's list, only once even if the task is chosen twice.
    fn send(&mut self, item: Item, task: usize) {
        let tasks = self.by_task.len();
        match self.by_task.get_mut(task) {
            Some(items) if items.last() == Some(&item) => {}
            Some(items) => items.push(item),
            None => {
                let why =
                    format!("task {task} was chosen, but the bolt's tasks are 0 to {}", tasks - 1);
                self.failed.push((item, Error::fatal(why)));
            }
        }
    }
}

impl Grouping {
    /// Divides a batch among the tasks. The caller keeps `next_task` between batches, for the
    /// shuffle.
    pub fn route(&self, batch: &Batch, next_task: &mut usize) -> Routes {
        let mut routes = Routes { by_task: vec![Vec::new(); self.tasks], ..Routes::default() };
        (self.route_fn)(batch, next_task, &mut routes);
        routes
    }
}

/// Gives each task one run of consecutive tuples, which is cheaper than alternating and just as
/// even.
fn shuffle(batch: &Batch, next_task: &mut usize, routes: &mut Routes) {
    let tasks = routes.by_task.len();
    let mut rest = &batch.items[..];
    for left in (1..=tasks).rev() {
        let (run, later) = rest.split_at(rest.len().div_ceil(left));
        routes.by_task[(*next_task + tasks - left) % tasks].extend(run);
        rest = later;
    }
    *next_task = (*next_task + batch.items.len()) % tasks;
}

fn direct(batch: &Batch, _: &mut usize, routes: &mut Routes) {
    for &item in &batch.items {
        match batch.lineage.as_ref().and_then(|lineage| lineage.target(item.record)) {
            Some(task) => routes.send(item, task),
            None => {
                let why = "this bolt has the direct grouping, so the bolt before it must use \
                           `emit_direct`";
                routes.failed.push((item, Error::fatal(why)));
            }
        }
    }
}

fn task_of(key: &(impl Hash + ?Sized), tasks: usize) -> [usize; 1] {
    let mut hasher = std::hash::DefaultHasher::new();
    key.hash(&mut hasher);
    [(hasher.finish() % tasks as u64) as usize]
}

/// Groupings. A grouping applies only to the next bolt, which then runs as `tasks` instances in
/// each worker. File sinks and stateful bolts further downstream still receive every tuple once and
/// in order.
///
/// ```
/// use rainband::Stream;
///
/// fn lengths(lines: Stream<String>) -> Stream<usize> {
///     lines.shuffle(4).map("measure", |line| line.chars().count())
/// }
/// ```
impl<'a, T: Record> Stream<'a, T> {
    /// Divides the tuples evenly among the tasks.
    pub fn shuffle(self, tasks: usize) -> Stream<'a, T, Grouped> {
        self.group("shuffle", tasks, shuffle)
    }

    /// Sends all tuples of a partition to the same task. Use it for a bolt that is too costly to
    /// have an instance for each partition.
    pub fn by_partition(self, tasks: usize) -> Stream<'a, T, Grouped> {
        self.group("by_partition", tasks, move |batch, _, routes| {
            let first = xxh3_64(batch.block.topic.as_bytes()) as u32 as usize;
            routes.by_task[(first + batch.block.partition as usize) % tasks].extend(&batch.items);
        })
    }

    /// Sends tuples with the same key to the same task.
    pub fn fields<K: Hash + ?Sized>(
        self,
        tasks: usize,
        key: impl Fn(&T) -> &K + Send + Sync + 'static,
    ) -> Stream<'a, T, Grouped> {
        self.choose("fields", tasks, move |tuple| task_of(key(&tuple), tasks))
    }

    /// Like [`fields`](Self::fields), but for a computed key, such as a tuple of several fields.
    pub fn fields_by_value<K: Hash>(
        self,
        tasks: usize,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Stream<'a, T, Grouped> {
        self.choose("fields", tasks, move |tuple| task_of(&key(&tuple), tasks))
    }

    /// Sends every tuple to every task.
    pub fn all(self, tasks: usize) -> Stream<'a, T, Grouped> {
        self.group("all", tasks, |batch, _, routes| routes.by_task.fill(batch.items.clone()))
    }

    /// Sends every tuple to a single task.
    pub fn global(self) -> Stream<'a, T, Grouped> {
        self.group("global", 1, |batch, _, routes| routes.by_task.fill(batch.items.clone()))
    }

    /// Sends each tuple to the task that the previous bolt named in
    /// [`Emitter::emit_direct`](crate::Emitter::emit_direct).
    pub fn direct(self, tasks: usize) -> Stream<'a, T, Grouped> {
        self.group("direct", tasks, direct)
    }

    /// Sends each tuple to the tasks that `choose` returns, counted from 0. If it returns no task,
    /// the tuple is dropped.
    pub fn custom<I: IntoIterator<Item = usize>>(
        self,
        tasks: usize,
        choose: impl Fn(Tuple<'_, T>) -> I + Send + Sync + 'static,
    ) -> Stream<'a, T, Grouped> {
        self.choose("custom", tasks, choose)
    }

    /// Adds a grouping that calls user code for each tuple.
    fn choose<I: IntoIterator<Item = usize>>(
        self,
        name: &'static str,
        tasks: usize,
        choose: impl Fn(Tuple<'_, T>) -> I + Send + Sync + 'static,
    ) -> Stream<'a, T, Grouped> {
        self.group(name, tasks, move |batch, _, routes| {
            let tuple = batch.tuples::<T>();
            let mut chosen = Vec::new();
            for &item in &batch.items {
                chosen.clear();
                match catch_panic(|| chosen.extend(choose(tuple(item)))) {
                    Err(panic) => routes.failed.push((item, panic.context("the bolt's grouping"))),
                    Ok(()) if chosen.is_empty() => routes.dropped.push(item),
                    Ok(()) => chosen.iter().for_each(|&task| routes.send(item, task)),
                }
            }
        })
    }

    fn group(
        self,
        name: &'static str,
        tasks: usize,
        route_fn: impl Fn(&Batch, &mut usize, &mut Routes) + Send + Sync + 'static,
    ) -> Stream<'a, T, Grouped> {
        let needs_one_worker = matches!(name, "fields" | "all" | "global");
        let grouping = Grouping { name, tasks, needs_one_worker, route_fn: Arc::new(route_fn) };
        self.with_spec(StreamSpec { grouping: Some(grouping), ..self.spec() })
    }
}

impl<T: Record> Stream<'_, T, Grouped> {
    /// Accepts that `fields`, `all` or `global` applies only within each worker.
    ///
    /// Groupings never send a tuple to another worker. Without this call, `submit` therefore
    /// refuses to run these three on several workers.
    pub fn per_worker(self) -> Self {
        let mut spec = self.spec();
        if let Some(grouping) = &mut spec.grouping {
            grouping.needs_one_worker = false;
        }
        self.with_spec(spec)
    }
}
