//! How the tuples of a stream are shared among the tasks of the next bolt.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::Stream;
use super::builder::StreamSpec;
use crate::base::{Error, catch_panic};
use crate::tuple::batch::{Batch, Item};
use crate::tuple::{Record, Tuple};

/// Each task is a thread.
pub(super) const MOST_TASKS: usize = 1024;

/// Marks a [`Stream`] with the default grouping: each partition has its own copy of the next
/// bolt, which gets its tuples in order.
pub enum Ungrouped {}

/// Marks a [`Stream`] whose next bolt runs as several tasks, each on a thread of its own.
pub enum Grouped {}

/// The groupings that stateful bolts, async bolts and sinks take: [`Ungrouped`] alone.
#[diagnostic::on_unimplemented(
    message = "a stateful bolt, an async bolt or a sink cannot follow a grouping",
    label = "take the grouping before this away",
    note = "state belongs to a partition; async bolts and sinks already work on many tuples at a time"
)]
pub trait KeepsPartitions: sealed::Sealed {}

impl KeepsPartitions for Ungrouped {}

mod sealed {
    pub trait Sealed {}

    impl Sealed for super::Ungrouped {}
}

#[derive(Clone)]
pub(crate) struct Grouping {
    pub name: &'static str,
    pub tasks: usize,
    /// Whether its meaning changes with the number of workers, and the user has not allowed for it.
    pub needs_one_worker: bool,
    rule: Arc<RouteFn>,
}

/// Takes a batch and a lane's count of shuffled tuples.
type RouteFn = dyn Fn(&Batch, &mut usize, &mut Routes) + Send + Sync;

#[derive(Default)]
pub(crate) struct Routes {
    pub by_task: Vec<Vec<Item>>,
    /// Tuples for which no task was chosen.
    pub dropped: Vec<Item>,
    pub failed: Vec<(Item, Error)>,
}

impl Routes {
    fn send(&mut self, item: Item, task: usize) {
        let tasks = self.by_task.len();
        match self.by_task.get_mut(task) {
            Some(items) if items.last() == Some(&item) => {}
            Some(items) => items.push(item),
            None => {
                let why = format!("task {task} was chosen, but its tasks are 0 to {}", tasks - 1);
                self.failed.push((item, Error::fatal(why)));
            }
        }
    }
}

impl Grouping {
    pub fn route(&self, batch: &Batch, shuffled: &mut usize) -> Routes {
        let mut routes = Routes { by_task: vec![Vec::new(); self.tasks], ..Routes::default() };
        (self.rule)(batch, shuffled, &mut routes);
        routes
    }
}

/// Runs of neighbours cost less than single tuples, and come out as even.
fn shuffle(batch: &Batch, shuffled: &mut usize, routes: &mut Routes) {
    let tasks = routes.by_task.len();
    let mut rest = &batch.items[..];
    for left in (1..=tasks).rev() {
        let (run, later) = rest.split_at(rest.len().div_ceil(left));
        routes.by_task[(*shuffled + tasks - left) % tasks].extend(run);
        rest = later;
    }
    *shuffled = (*shuffled + batch.items.len()) % tasks;
}

fn direct(batch: &Batch, _: &mut usize, routes: &mut Routes) {
    for &item in &batch.items {
        match batch.lineage.as_ref().and_then(|lineage| lineage.target(item.record)) {
            Some(task) => routes.send(item, task),
            None => {
                let why =
                    "it has the direct grouping, so the bolt before it must use `emit_direct`";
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

/// Groupings. Each holds for the next bolt alone, which then runs as `tasks` copies in each
/// worker. Files and stateful bolts further on still get every tuple once and in order.
///
/// ```
/// use rainband::Stream;
///
/// fn lengths(lines: Stream<String>) -> Stream<usize> {
///     lines.shuffle(4).map("measure", |line| line.chars().count())
/// }
/// ```
impl<'a, T: Record> Stream<'a, T> {
    /// Shares tuples evenly.
    pub fn shuffle(self, tasks: usize) -> Stream<'a, T, Grouped> {
        self.group("shuffle", tasks, shuffle)
    }

    /// Sends all tuples of a partition to one task, for a bolt too costly to have one for each.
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

    /// The same for a computed key, such as a tuple of several fields.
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

    /// Sends each tuple to the task that [`Emitter::emit_direct`](crate::Emitter::emit_direct)
    /// named.
    pub fn direct(self, tasks: usize) -> Stream<'a, T, Grouped> {
        self.group("direct", tasks, direct)
    }

    /// Sends each tuple to the tasks that `choose` gives, counted from 0. None drops it.
    pub fn custom<I: IntoIterator<Item = usize>>(
        self,
        tasks: usize,
        choose: impl Fn(Tuple<'_, T>) -> I + Send + Sync + 'static,
    ) -> Stream<'a, T, Grouped> {
        self.choose("custom", tasks, choose)
    }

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
                    Err(panic) => routes.failed.push((item, panic.context("its grouping"))),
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
        rule: impl Fn(&Batch, &mut usize, &mut Routes) + Send + Sync + 'static,
    ) -> Stream<'a, T, Grouped> {
        let needs_one_worker = matches!(name, "fields" | "all" | "global");
        let grouping = Grouping { name, tasks, needs_one_worker, rule: Arc::new(rule) };
        self.rewire(StreamSpec { grouping: Some(grouping), ..self.wire() })
    }
}

impl<T: Record> Stream<'_, T, Grouped> {
    /// Says that it is fine for `fields`, `all` or `global` to hold only within each worker.
    /// Groupings never send a tuple to another worker, so without this, `submit` refuses several.
    pub fn per_worker(self) -> Self {
        let mut wire = self.wire();
        wire.grouping.iter_mut().for_each(|grouping| grouping.needs_one_worker = false);
        self.rewire(wire)
    }
}
