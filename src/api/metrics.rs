//! The counters and gauges that users define.
//!
//! They belong to a topology and not to the process, so that tests can run concurrently. The engine
//! reads them for its metrics and for the closing summary.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

/// A metric that only grows. Get one from [`Builder::counter`](crate::Builder::counter) or
/// [`Context::counter`](crate::Context::counter).
///
/// A counter starts at 0 whenever a worker starts. A record that is replayed is counted again.
#[derive(Clone, Debug, Default)]
pub struct Counter(Arc<AtomicU64>);

impl Counter {
    /// Increases the counter by `amount`.
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }
}

/// A metric that can go up and down. Get one from [`Builder::gauge`](crate::Builder::gauge) or
/// [`Context::gauge`](crate::Context::gauge).
#[derive(Clone, Debug, Default)]
pub struct Gauge(Arc<AtomicU64>);

impl Gauge {
    /// Replaces the value.
    pub fn set(&self, value: f64) {
        self.0.store(value.to_bits(), Relaxed);
    }
}

/// All counters and gauges of one topology, by name.
#[derive(Default)]
pub(crate) struct Metrics {
    counters: Mutex<BTreeMap<String, Counter>>,
    gauges: Mutex<BTreeMap<String, Gauge>>,
}

impl Metrics {
    pub fn counter(&self, name: &str) -> Counter {
        self.counters.lock().entry(name.to_owned()).or_default().clone()
    }

    pub fn gauge(&self, name: &str) -> Gauge {
        self.gauges.lock().entry(name.to_owned()).or_default().clone()
    }

    pub fn counter_values(&self) -> BTreeMap<String, u64> {
        let counters = self.counters.lock();
        counters.iter().map(|(name, count)| (name.clone(), count.0.load(Relaxed))).collect()
    }

    pub fn gauge_values(&self) -> BTreeMap<String, f64> {
        let value = |gauge: &Gauge| f64::from_bits(gauge.0.load(Relaxed));
        self.gauges.lock().iter().map(|(name, gauge)| (name.clone(), value(gauge))).collect()
    }
}
