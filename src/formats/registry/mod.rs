//! The Schema Registry, which the Avro, Protobuf and JSON formats share.
//!
//! A format finds the id of a message's schema with [`FoundId`], and passes it to its [`Registry`].
//! That returns the schema, compiled by the format's own function.
//!
//! - [`keys`] declares the settings.
//! - [`frame`] finds the schema id in a message.
//! - [`cache`] holds the responses for all tasks, and [`client`] sends the requests.
//! - [`source`] is what a format gets to compile.

mod cache;
mod client;
mod frame;
pub(crate) mod keys;
mod source;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use self::cache::SchemaCache;
use self::client::RegistrySettings;
pub(crate) use self::frame::{
    FRAME_LENGTH, FoundId, Framing, SchemaId, missing_id_error, schema_setting,
};
pub(crate) use self::source::{NamedSchema, SchemaSource, SchemaType};
use crate::base::{Error, Result};
use crate::config::Section;
use crate::records::decoder::Part;

/// A Schema Registry whose schemas of one type are compiled to `T`.
///
/// Give each task a clone. Clones share the schemas that they have fetched.
pub(crate) struct Registry<T> {
    cache: Arc<SchemaCache<T>>,
    /// The type that the schemas must have, if any.
    schema_type: Option<SchemaType>,
    /// False in local mode and in tests. Clones share it.
    has_servers: Arc<AtomicBool>,
    /// The schemas that this clone has used. Looking one up here takes no lock.
    used: Vec<UsedSchema<T>>,
}

/// The schema for an id in the keys or the values of a topic.
struct UsedSchema<T> {
    topic: Box<str>,
    part: Part,
    id: SchemaId,
    schema: Arc<T>,
}

impl<T> Clone for Registry<T> {
    fn clone(&self) -> Self {
        Self {
            cache: self.cache.clone(),
            schema_type: self.schema_type,
            has_servers: self.has_servers.clone(),
            used: Vec::new(),
        }
    }
}

impl Registry<SchemaType> {
    /// Returns a registry that only tells the type of each schema, or `None` if `[parse]` has no
    /// `registry`.
    pub fn of_types(parse: &Section) -> Result<Option<Self>> {
        Self::new(parse, None, |source| Ok(source.schema_type))
    }
}

impl<T: Send + Sync + 'static> Registry<T> {
    /// Returns `None` if `[parse]` has no `registry`. Contacts no server.
    ///
    /// `compile` runs once for each schema. Its error says why the schema is not valid.
    pub fn from_section(
        parse: &Section,
        schema_type: SchemaType,
        compile: impl Fn(&SchemaSource) -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Option<Self>> {
        Self::new(parse, Some(schema_type), compile)
    }

    fn new(
        parse: &Section,
        schema_type: Option<SchemaType>,
        compile: impl Fn(&SchemaSource) -> Result<T, String> + Send + Sync + 'static,
    ) -> Result<Option<Self>> {
        let Some(settings) = RegistrySettings::from_section(parse)? else { return Ok(None) };
        Ok(Some(Self {
            cache: Arc::new(SchemaCache::new(settings, schema_type, Box::new(compile))),
            schema_type,
            has_servers: Arc::new(true.into()),
            used: Vec::new(),
        }))
    }

    /// Checks that the registry responds and accepts the credentials. Blocks until the request
    /// ends.
    pub fn check(&self) -> Result<()> {
        self.cache.check()
    }

    /// Says whether the topology runs against servers. If not, a lookup blocks until the registry
    /// responds, and an outage is fatal.
    pub fn set_has_servers(&self, has_servers: bool) {
        self.has_servers.store(has_servers, Relaxed);
    }

    pub fn has_servers(&self) -> bool {
        self.has_servers.load(Relaxed)
    }

    /// Returns the schema for an id. It takes no lock if this clone has used the schema before.
    ///
    /// The error is a `reject` if the schema is unknown, of another type or not valid, and
    /// `unavailable` during an outage.
    #[inline]
    pub fn schema(&mut self, topic: &str, part: Part, id: SchemaId) -> Result<&Arc<T>> {
        let is_match =
            |used: &UsedSchema<T>| used.id == id && used.part == part && *used.topic == *topic;
        let index = match self.used.iter().position(is_match) {
            Some(index) => index,
            None => {
                let schema = self.fetch(topic, part, id)?;
                self.used.push(UsedSchema { topic: topic.into(), part, id, schema });
                self.used.len() - 1
            }
        };
        Ok(&self.used[index].schema)
    }

    /// Like [`schema`](Self::schema), for callers that share one clone. It takes a lock.
    pub fn fetch(&self, topic: &str, part: Part, id: SchemaId) -> Result<Arc<T>> {
        // A numeric id is unique only within one of the registry's contexts, and the registry finds
        // the context from the subject.
        let subject = format!("{topic}-{}", part.name());
        let has_servers = self.has_servers();
        match self.cache.schema(subject, id, !has_servers) {
            // Local mode must finish, so it does not wait for a registry that is down.
            Err(error) if error.is_unavailable() && !has_servers => {
                let advice = self.schema_type.unwrap_or(SchemaType::Json).advice_for_local_mode();
                Err(Error::fatal(format!("{error}. {advice}")))
            }
            found => found,
        }
    }
}
