//! The translated schemas that all tasks of a `[parse]` section share, by their text. Messages bring
//! their own schemas, so a producer can send any number of them, and the cache must be bounded.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::schema::ConnectSchema;
use crate::base::{Error, Result};

/// The most bytes of schema text in the cache. That is enough for over a thousand of Debezium's.
const MAX_BYTES: usize = 8 << 20;
/// What a schema counts for at least, since a short one takes more memory than its text.
const MIN_BYTES: usize = 2048;

/// Translates each schema once. When it is full, it is emptied.
#[derive(Default)]
pub(super) struct SchemaCache(Mutex<Entries>);

/// The contents of a [`SchemaCache`].
#[derive(Default)]
struct Entries {
    by_hash: BTreeMap<u64, Arc<ConnectSchema>>,
    bytes: usize,
}

impl SchemaCache {
    /// Returns the schema with this JSON text, or a `reject` error that says what is wrong with it.
    pub fn get(&self, text: &str) -> Result<Arc<ConnectSchema>> {
        let hash = xxh3_64(text.as_bytes());
        let known = self.0.lock().by_hash.get(&hash).cloned();
        if let Some(known) = known.filter(|known| known.text == text) {
            return Ok(known);
        }
        let schema = ConnectSchema::parse(text)
            .map_err(|why| Error::reject(format!("the envelope's schema cannot be used: {why}")))?;
        let schema = Arc::new(schema);
        let size = text.len().max(MIN_BYTES);
        let mut entries = self.0.lock();
        if entries.bytes + size > MAX_BYTES {
            *entries = Entries::default();
        }
        entries.bytes += size;
        entries.by_hash.insert(hash, schema.clone());
        Ok(schema)
    }
}

#[test]
fn a_schema_is_translated_once_and_endless_schemas_take_bounded_memory() {
    let cache = SchemaCache::default();
    let text = |number| format!(r#"{{"type":"int32","version":{number}}}"#);
    assert!(Arc::ptr_eq(&cache.get(&text(0)).unwrap(), &cache.get(&text(0)).unwrap()));
    let capacity = MAX_BYTES / MIN_BYTES;
    for number in 0..capacity + 10 {
        cache.get(&text(number)).unwrap();
    }
    assert_eq!(cache.0.lock().by_hash.len(), 10);
}
