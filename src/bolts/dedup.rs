//! The public [`Dedup`] builder, and the hashing of its keys. This module adds the dedup node to a
//! topology, for a user's code and for `[dedup]`. The partition task calls the hasher, and
//! [`crate::dedup`] stores the hashes and decides which records are duplicates.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::ParsedKey;
use crate::base::{Error, ErrorKind, call_tracker};
use crate::dedup::key::{KeyDefinition, KeyHash};
use crate::records::Parsed;
use crate::records::json::FieldPath;
use crate::records::key::{KeyWriterBuilder, WriteKey};
use crate::topology::dedup::{DedupSpec, KeyHasher};
use crate::topology::restartable_bolt::{BoltFactory, RestartableBolt};
use crate::topology::{
    DedupScope, KeepsPartitions, NodeKind, NodeRole, StatefulLogic, StatefulNode, Stream,
};
use crate::tuple::Record;
use crate::tuple::batch::{Batch, Item};

const KEY: KeyWriterBuilder = KeyWriterBuilder("dedup");

/// Drops duplicate records. A record is a duplicate if a kept record in its `DedupScope` has the
/// same key, and their timestamps are less than a window apart.
///
/// - A duplicate does not extend the window.
/// - A record that became a dead letter, and that no sink wrote, does not reserve its key.
/// - Keys that outgrow `worker.state_memory` are moved to the local disk.
///
/// ```
/// use std::time::Duration;
/// use rainband::{Dedup, DedupScope, Stream};
///
/// fn distinct(words: Stream<String>) -> Stream<String> {
///     let by_word = Dedup::by_value(|word: &String| word.to_lowercase()).version(2);
///     words.dedup_with("distinct", by_word.window(Duration::from_secs(600)).scope(DedupScope::Global))
/// }
/// ```
#[must_use]
pub struct Dedup<T> {
    write_key: WriteKey<T>,
    /// The paths of the key's fields. Empty if the key comes from a closure.
    fields: Vec<String>,
    version: u32,
    window: Duration,
    scope: DedupScope,
    max_keys: Option<usize>,
}

impl<T: Record> Dedup<T> {
    fn new(write_key: WriteKey<T>) -> Self {
        Self {
            write_key,
            fields: Vec::new(),
            version: 0,
            window: Duration::from_secs(3600),
            scope: DedupScope::Auto,
            max_keys: None,
        }
    }

    /// Uses a part of the record as the key.
    pub fn by<K: Serialize + ?Sized>(key: impl Fn(&T) -> &K + Send + Sync + 'static) -> Self {
        Self::new(KEY.part(key))
    }

    /// Uses a computed value as the key, such as a tuple of several fields.
    pub fn by_value<K: Serialize>(key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self::new(KEY.value(key))
    }

    /// Sets the window. Records with the same key are duplicates if their timestamps are less than
    /// this apart. The default is an hour.
    pub fn window(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// Sets where to look for duplicates. The default is [`DedupScope::Auto`].
    pub fn scope(self, scope: DedupScope) -> Self {
        Self { scope, ..self }
    }

    /// Sets the version of the key. Raise it when you change what the key's closure returns: keys
    /// that were stored under another version never match. The default is 0.
    ///
    /// A key of field paths needs no version, since a change of the paths is detected.
    pub fn version(self, version: u32) -> Self {
        Self { version, ..self }
    }

    /// Keeps only about this many of the newest keys for each partition. By default there is no
    /// limit.
    ///
    /// A key that is removed before its window ends is counted as evicted, and its duplicates are
    /// no longer dropped.
    pub fn max_keys(self, max_keys: usize) -> Self {
        Self { max_keys: Some(max_keys.max(1)), ..self }
    }
}

impl<T: Serialize + Record> Dedup<T> {
    /// Uses one or more fields as the key. A record is rejected if any of them is absent or null, or if
    /// all are empty strings.
    pub fn by_fields(fields: Vec<FieldPath>) -> Self {
        let paths = fields.iter().map(FieldPath::to_string).collect();
        Self { fields: paths, ..Self::new(KEY.identifying_fields(fields)) }
    }
}

impl Dedup<Parsed> {
    /// Uses the key of a `[dedup]` section.
    pub(crate) fn by_parsed_key(key: ParsedKey) -> Self {
        let by_fields = Self::by_fields(key.fields.clone());
        Self { write_key: key.writer(by_fields.write_key.clone()), ..by_fields }
    }
}

/// Hashes the keys of records of the type `T`, for the engine, which does not know that type.
struct TypedKeyHasher<T> {
    write_key: RestartableBolt<WriteKey<T>>,
    definition: KeyDefinition,
}

impl<T: Record> KeyHasher for TypedKeyHasher<T> {
    fn hash(
        &mut self,
        input: &mut Batch,
        needs_no_key: &dyn Fn(Item) -> bool,
        hashes: &mut Vec<Option<KeyHash>>,
        rejected: &mut Vec<(Item, Error)>,
    ) -> Option<(u32, Error)> {
        let rejected_before = rejected.len();
        let tuple = input.tuples::<T>();
        let mut json = Vec::new();
        let mut failure = None;
        for &item in &input.items {
            call_tracker::begin_call(input.block.offset_of(item.root));
            json.clear();
            match self.write_key.call(|write_key| write_key(tuple(item), &mut json)) {
                Ok(()) => hashes.push(Some(self.definition.hash(&json))),
                Err(_) if needs_no_key(item) => hashes.push(None),
                Err(error) if item.element.is_some() && error.kind() == ErrorKind::Reject => {
                    rejected.push((item, error));
                }
                Err(error) => {
                    failure = Some((item.root, error));
                    break;
                }
            }
        }
        call_tracker::begin_call(None);
        drop(tuple);

        if rejected.len() > rejected_before {
            let mut keyless = rejected[rejected_before..].iter().map(|(item, _)| item).peekable();
            input.items.retain(|item| keyless.next_if_eq(&item).is_none());
        }
        failure
    }
}

impl<'a, T: Record, G> Stream<'a, T, G> {
    /// Drops the records that repeat a key within `window`. See [`Dedup`].
    pub fn dedup<K: Serialize + ?Sized>(
        self,
        name: &str,
        key: impl Fn(&T) -> &K + Send + Sync + 'static,
        window: Duration,
    ) -> Stream<'a, T>
    where
        G: KeepsPartitions,
    {
        self.dedup_with(name, Dedup::by(key).window(window))
    }

    /// Like [`dedup`](Self::dedup), with all the options of [`Dedup`].
    pub fn dedup_with(self, name: &str, dedup: Dedup<T>) -> Stream<'a, T>
    where
        G: KeepsPartitions,
    {
        let Dedup { write_key, fields, version, window, scope, max_keys } = dedup;
        let definition = KeyDefinition::new(&fields, version);
        let factory = Arc::new(BoltFactory::without_hooks(move || write_key.clone()));
        let spec = DedupSpec {
            hasher: Arc::new(move |context| {
                Box::new(TypedKeyHasher {
                    write_key: RestartableBolt::new(&factory, context),
                    definition,
                })
            }),
            definition,
            // Timestamps are whole milliseconds.
            window_ms: i64::try_from(window.as_nanos().div_ceil(1_000_000)).unwrap_or(i64::MAX),
            scope,
        };
        // The builder assigns the real `stage`.
        let node = StatefulNode {
            logic: StatefulLogic::Dedup(spec),
            stage: 0,
            max_keys,
            role: NodeRole::Dedup,
        };
        self.add(name, Ok(NodeKind::Stateful(node)))
    }
}
