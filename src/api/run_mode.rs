//! Whether a topology runs against real servers, and what replaces them when it does not.
//!
//! Components learn the mode from their [`Context`](super::Context), and must themselves keep off
//! their servers. Only the Cassandra sink keeps fakes in [`LocalBackends`], where the test driver
//! reads them. The fake of Kafka is in `crate::local`.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

/// What the components of a topology may connect to.
pub(crate) enum RunMode {
    /// The real servers.
    Servers,
    /// Nothing, as in `validate --offline` and in the simulation.
    Offline,
    /// In-memory fakes. Local mode also has an output folder, and the test driver and `schema` have
    /// none.
    Local(Option<PathBuf>, Arc<LocalBackends>),
}

/// The in-memory fakes that connectors use in place of their servers, by name.
#[derive(Default)]
pub(crate) struct LocalBackends(Mutex<BTreeMap<String, Arc<dyn Any + Send + Sync>>>);

impl LocalBackends {
    /// Returns the fake with this name, and creates it on first use.
    pub fn get_or_default<T: Any + Default + Send + Sync>(&self, name: &str) -> Arc<T> {
        let mut all = self.0.lock();
        let found = all.entry(name.to_owned()).or_insert_with(|| Arc::new(T::default()));
        found.clone().downcast().expect("each connector has names of its own")
    }

    /// Returns all fakes of the type `T`, by name.
    pub fn all<T: Any + Send + Sync>(&self) -> BTreeMap<String, Arc<T>> {
        let all = self.0.lock().clone().into_iter();
        all.filter_map(|(name, any)| Some((name, any.downcast().ok()?))).collect()
    }
}
