//! A cache of the schemas in a Schema Registry. The Avro decoder looks schemas up here, and
//! [`client`] sends the requests.
//!
//! Schemas are fetched on a separate thread. A bolt waits only briefly for the response, so a
//! registry that hangs delays only the partitions that need a new schema. Local mode and tests wait
//! for the whole request instead. A schema that was found is cached for good, and an error only for a
//! while.

mod client;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use self::client::RegistryClient;
pub(super) use self::client::RegistrySettings;
use crate::base::server_watch::ClientId;
use crate::base::{Error, ErrorKind, Result};
use crate::net::client_runtime::ClientRuntime;
use crate::records::avro::WriterSchema;

/// How long after the start of a request a bolt waits for it. The lookup then fails as
/// `unavailable`, and the engine tries the bolt's tuples again later.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// How long an outage is cached before the registry is asked again.
const OUTAGE_TTL: Duration = Duration::from_millis(500);
/// How long any other error, such as an unknown id, is cached.
const ERROR_TTL: Duration = Duration::from_secs(30);

/// A Schema Registry, with a cache of its responses.
pub(super) struct Registry {
    settings: RegistrySettings,
    /// Created on first use, because `submit` may run on a machine that lacks the TLS certificates.
    client: OnceLock<Result<(Arc<RegistryClient>, ClientRuntime)>>,
    cache: Arc<RegistryCache>,
}

/// What the bolts share with the tasks that send requests.
#[derive(Default)]
struct RegistryCache {
    lookups: Mutex<BTreeMap<SchemaKey, SchemaLookup>>,
    /// Notified whenever a request ends.
    request_ended: Condvar,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct SchemaKey {
    subject: String,
    id: u32,
}

/// The state of the lookup of one schema.
enum SchemaLookup {
    /// A request is in flight. `outage` is the error of the previous request, if that was an
    /// outage.
    Pending {
        started: Instant,
        outage: Option<Error>,
    },
    Failed {
        at: Instant,
        error: Error,
    },
    Found(Arc<WriterSchema>),
}

impl Registry {
    pub fn new(settings: RegistrySettings) -> Self {
        Self { settings, client: OnceLock::new(), cache: Arc::default() }
    }

    fn client(&self) -> Result<&(Arc<RegistryClient>, ClientRuntime)> {
        let created = self.client.get_or_init(|| {
            let client = RegistryClient::new(self.settings.clone())?;
            let runtime = ClientRuntime::new("registry")?;
            Ok((Arc::new(client), runtime))
        });
        created.as_ref().map_err(|error| {
            if error.is_in_settings() { error.clone() } else { Error::fatal(error) }
        })
    }

    /// Checks that the registry responds and accepts the credentials. Blocks until the request
    /// ends.
    pub fn check(&self) -> Result<()> {
        let (client, runtime) = self.client()?;
        let client = client.clone();
        let (sender, receiver) = std::sync::mpsc::channel();
        runtime.handle.spawn(async move { sender.send(client.check().await) });
        receiver.recv().map_err(Error::fatal)?
    }

    /// Returns a schema from the cache, or fetches it.
    ///
    /// With `waits_for_response`, the call blocks until the request ends. Otherwise a request that
    /// takes longer than [`MAX_WAIT`] is reported as an outage, and continues in the background.
    pub fn schema(
        &self,
        subject: &str,
        id: u32,
        waits_for_response: bool,
    ) -> Result<Arc<WriterSchema>> {
        let key = SchemaKey { subject: subject.to_owned(), id };
        let request_ended = &self.cache.request_ended;
        let mut lookups = self.cache.lookups.lock();
        loop {
            match lookups.get(&key) {
                Some(SchemaLookup::Found(schema)) => return Ok(schema.clone()),
                Some(SchemaLookup::Failed { at, error }) if is_fresh(*at, error) => {
                    return Err(error.clone());
                }
                Some(SchemaLookup::Pending { .. }) if waits_for_response => {
                    request_ended.wait(&mut lookups)
                }
                // The previous request met an outage, so this one is not worth waiting for.
                Some(SchemaLookup::Pending { outage: Some(outage), .. }) => {
                    return Err(outage.clone());
                }
                Some(&SchemaLookup::Pending { started, outage: None }) => {
                    if request_ended.wait_until(&mut lookups, started + MAX_WAIT).timed_out() {
                        return Err(Error::unavailable(format!(
                            "the schema registry is slow to return the schema with the id {id}"
                        ))
                        .of_client(&ClientId::SchemaRegistry));
                    }
                }
                absent_or_expired => {
                    let outage = match absent_or_expired {
                        Some(SchemaLookup::Failed { error, .. }) if error.is_unavailable() => {
                            Some(error.clone())
                        }
                        _ => None,
                    };
                    self.start_request(key.clone())?;
                    // Any bytes can look like an id, so failed lookups must not accumulate.
                    lookups.retain(|_, lookup| !is_old_failure(lookup));
                    lookups.insert(
                        key.clone(),
                        SchemaLookup::Pending { started: Instant::now(), outage },
                    );
                }
            }
        }
    }

    /// Spawns a task that fetches a schema and stores the result in the cache.
    fn start_request(&self, key: SchemaKey) -> Result<()> {
        let (client, runtime) = self.client()?;
        let client = client.clone();
        let cache = self.cache.clone();
        runtime.handle.spawn(async move {
            let lookup = match client.schema(&key.subject, key.id).await {
                Ok(schema) => SchemaLookup::Found(schema.into()),
                Err(error) => {
                    let error = error.of_client(&ClientId::SchemaRegistry);
                    SchemaLookup::Failed { at: Instant::now(), error }
                }
            };
            cache.lookups.lock().insert(key, lookup);
            cache.request_ended.notify_all();
        });
        Ok(())
    }
}

/// Whether a cached error is recent enough to be returned without a new request.
fn is_fresh(failed_at: Instant, error: &Error) -> bool {
    let ttl = if error.kind() == ErrorKind::Unavailable { OUTAGE_TTL } else { ERROR_TTL };
    failed_at.elapsed() < ttl
}

fn is_old_failure(lookup: &SchemaLookup) -> bool {
    matches!(lookup, SchemaLookup::Failed { at, .. } if at.elapsed() > 2 * ERROR_TTL)
}
