//! The compiled schemas of a Schema Registry, which all clones of a [`Registry`](super::Registry)
//! share. The [`client`](super::client) sends the requests.
//!
//! Schemas are fetched on a separate thread. A bolt waits only briefly for the response, so a
//! registry that hangs delays only the partitions that need a new schema. Local mode and tests wait
//! for the whole request instead. A schema that was found is cached for good, and an error only for a
//! while.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::client::{RegistryClient, RegistrySettings};
use super::{SchemaId, SchemaSource, SchemaType};
use crate::base::server_watch::ClientId;
use crate::base::{Error, ErrorKind, Result};
use crate::net::client_runtime::ClientRuntime;

/// How long after the start of a request a bolt waits for it. The lookup then fails as
/// `unavailable`, and the engine tries the bolt's tuples again later.
const MAX_WAIT: Duration = Duration::from_secs(1);
/// How long an outage is cached before the registry is asked again.
const OUTAGE_TTL: Duration = Duration::from_millis(500);
/// How long any other error, such as an unknown id, is cached.
const ERROR_TTL: Duration = Duration::from_secs(30);

/// A format's function that compiles a schema, or says why it is not valid.
type Compile<T> = Box<dyn Fn(&SchemaSource) -> Result<T, String> + Send + Sync>;

/// The responses of a Schema Registry.
pub(super) struct SchemaCache<T> {
    settings: RegistrySettings,
    /// Created on first use, because `submit` may run on a machine that lacks the TLS certificates.
    client: OnceLock<Result<(Arc<RegistryClient>, ClientRuntime)>>,
    shared: Arc<Lookups<T>>,
}

/// What the bolts share with the tasks that send requests.
struct Lookups<T> {
    schema_type: Option<SchemaType>,
    compile: Compile<T>,
    lookups: Mutex<BTreeMap<SchemaKey, SchemaLookup<T>>>,
    /// Notified whenever a request ends.
    request_ended: Condvar,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct SchemaKey {
    subject: String,
    id: SchemaId,
}

/// The state of the lookup of one schema.
enum SchemaLookup<T> {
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
    Found(Arc<T>),
}

impl<T: Send + Sync + 'static> SchemaCache<T> {
    pub fn new(
        settings: RegistrySettings,
        schema_type: Option<SchemaType>,
        compile: Compile<T>,
    ) -> Self {
        let shared = Lookups {
            schema_type,
            compile,
            lookups: Mutex::default(),
            request_ended: Condvar::new(),
        };
        Self { settings, client: OnceLock::new(), shared: Arc::new(shared) }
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
        subject: String,
        id: SchemaId,
        waits_for_response: bool,
    ) -> Result<Arc<T>> {
        let key = SchemaKey { subject, id };
        let request_ended = &self.shared.request_ended;
        let mut lookups = self.shared.lookups.lock();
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
                            "the schema registry is slow to return {}",
                            id.phrase()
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
        let shared = self.shared.clone();
        runtime.handle.spawn(async move {
            let source = client.schema(&key.subject, key.id, shared.schema_type).await;
            let invalid = |why| Error::reject(format!("{} is not valid: {why}", key.id.phrase()));
            let lookup = match source.and_then(|source| (shared.compile)(&source).map_err(invalid))
            {
                Ok(schema) => SchemaLookup::Found(schema.into()),
                Err(error) => {
                    let error = error.of_client(&ClientId::SchemaRegistry);
                    SchemaLookup::Failed { at: Instant::now(), error }
                }
            };
            shared.lookups.lock().insert(key, lookup);
            shared.request_ended.notify_all();
        });
        Ok(())
    }
}

/// Whether a cached error is recent enough to be returned without a new request.
fn is_fresh(failed_at: Instant, error: &Error) -> bool {
    let ttl = if error.kind() == ErrorKind::Unavailable { OUTAGE_TTL } else { ERROR_TTL };
    failed_at.elapsed() < ttl
}

fn is_old_failure<T>(lookup: &SchemaLookup<T>) -> bool {
    matches!(lookup, SchemaLookup::Failed { at, .. } if at.elapsed() > 2 * ERROR_TTL)
}
