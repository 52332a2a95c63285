//! The schemas that a worker knows. Each is fetched once, on a thread of its own, so that a
//! registry that hangs holds up only the partitions that need it.

mod client;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use self::client::Client;
pub(super) use self::client::Settings;
use crate::base::{Error, ErrorKind, Result};
use crate::net::client_runtime::ClientRuntime;
use crate::records::avro::WriterSchema;

/// How long after a request began a bolt waits for it, before it parks its tuples.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long an outage is believed, and an id stays unknown.
const OUTAGE_HOLDS: Duration = Duration::from_millis(500);
const REJECT_HOLDS: Duration = Duration::from_secs(30);

pub(super) struct Registry {
    settings: Settings,
    /// Made on first use, since a submit may be made without its certificates.
    client: OnceLock<Result<(Arc<Client>, ClientRuntime)>>,
    known: Arc<(Mutex<BTreeMap<SchemaKey, Entry>>, Condvar)>,
}

/// A subject and an id.
type SchemaKey = (String, u32);

enum Entry {
    /// With the outage that the last request met.
    Asked(Instant, Option<Error>),
    Failed(Instant, Error),
    Found(Arc<WriterSchema>),
}

impl Registry {
    pub fn new(settings: Settings) -> Self {
        Self { settings, client: OnceLock::new(), known: Arc::default() }
    }

    fn client(&self) -> Result<&(Arc<Client>, ClientRuntime)> {
        let connect =
            || Ok((Client::new(self.settings.clone())?.into(), ClientRuntime::new("registry")?));
        let fatal = |error: &Error| {
            if error.is_in_settings() { error.clone() } else { Error::fatal(error) }
        };
        self.client.get_or_init(connect).as_ref().map_err(fatal)
    }

    pub fn check(&self) -> Result<()> {
        let (client, runtime) = self.client()?;
        let client = client.clone();
        let (sender, answer) = std::sync::mpsc::channel();
        runtime.handle.spawn(async move { sender.send(client.check().await) });
        answer.recv().map_err(Error::fatal)?
    }

    /// Unless it `is_patient`, a slow answer is an outage.
    pub fn schema(&self, subject: &str, id: u32, is_patient: bool) -> Result<Arc<WriterSchema>> {
        let key = (subject.to_owned(), id);
        let (known, changed) = &*self.known;
        let mut known = known.lock();
        loop {
            match known.get(&key) {
                Some(Entry::Found(writer)) => return Ok(writer.clone()),
                Some(Entry::Failed(at, error)) if holds(*at, error) => return Err(error.clone()),
                Some(Entry::Asked(..)) if is_patient => changed.wait(&mut known),
                // During an outage, nobody waits.
                Some(Entry::Asked(_, Some(outage))) => return Err(outage.clone()),
                Some(&Entry::Asked(at, None)) => {
                    if changed.wait_until(&mut known, at + PATIENCE).timed_out() {
                        return Err(Error::unavailable(format!(
                            "the schema registry is slow to give the id {id}"
                        )));
                    }
                }
                stale => {
                    let outage = match stale {
                        Some(Entry::Failed(_, error)) if error.is_unavailable() => {
                            Some(error.clone())
                        }
                        _ => None,
                    };
                    self.ask(key.clone())?;
                    // Any bytes can pass for an id, so those that failed must not pile up.
                    known.retain(|_, entry| !matches!(entry, Entry::Failed(at, _) if at.elapsed() > 2 * REJECT_HOLDS));
                    known.insert(key.clone(), Entry::Asked(Instant::now(), outage));
                }
            }
        }
    }

    fn ask(&self, key: SchemaKey) -> Result<()> {
        let (client, runtime) = self.client()?;
        let client = client.clone();
        let known = self.known.clone();
        runtime.handle.spawn(async move {
            let entry = match client.schema(&key.0, key.1).await {
                Ok(writer) => Entry::Found(writer.into()),
                Err(error) => Entry::Failed(Instant::now(), error),
            };
            known.0.lock().insert(key, entry);
            known.1.notify_all();
        });
        Ok(())
    }
}

fn holds(since: Instant, error: &Error) -> bool {
    since.elapsed()
        < if error.kind() == ErrorKind::Unavailable { OUTAGE_HOLDS } else { REJECT_HOLDS }
}
