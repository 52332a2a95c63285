//! Detects poison records: records that hang a bolt, exhaust the memory, or end the process.
//!
//! When a call fails in one of those ways, its record becomes a **suspect** and gets a **strike**.
//! The suspects are stored in the metadata of the partition's committed offset before the process
//! ends. After three strikes, the next worker rejects the record without calling the component. Only
//! what a call itself did counts against a record, so a kill from outside never does.
//!
//! Strikes are given only in a worker that runs the watchdog (`WorkerOptions::is_guarded`), and only
//! for a spout whose messages keep their offsets when they are read again. The topic coordinator
//! loads the suspects when it starts a partition.
//!
//! - This file: [`Suspects`], the stored list.
//! - [`watchdog`]: the thread that watches calls, and records strikes.
//! - [`crash_handler`]: keeps a crashing process alive until the strike is stored.

mod crash_handler;
mod watchdog;

use serde::{Deserialize, Serialize};

pub(crate) use self::watchdog::Watchdog;
use crate::base::{Error, Result, counted};
use crate::spi::two_phase::WriterInfo;

/// After this many strikes, a record is rejected without being processed.
const STRIKES: u32 = 3;
/// The maximum number of suspects in a partition. Kafka keeps 4 KiB of metadata with an offset, and
/// a component's name may have 100 bytes.
const MAX_SUSPECTS: usize = 20;

/// How a call of a component has ended the worker or made it unusable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallFailure {
    Crash,
    Exit,
    Hang,
    Memory,
}

impl CallFailure {
    /// Returns the failure as a verb phrase, for messages.
    fn description(self) -> &'static str {
        match self {
            Self::Crash => "crashed the process",
            Self::Exit => "made the process exit",
            Self::Hang => "hung",
            Self::Memory => "took more memory than `worker.memory`",
        }
    }
}

/// A record whose call has ended a worker or made it unusable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredSuspect", into = "StoredSuspect")]
struct Suspect {
    offset: i64,
    component: String,
    /// The cause of the latest strike.
    failure: CallFailure,
    strikes: u32,
}

/// A [`Suspect`] is stored as a JSON array, to save space in the offset's metadata.
type StoredSuspect = (i64, String, CallFailure, u32);

impl From<StoredSuspect> for Suspect {
    fn from((offset, component, failure, strikes): StoredSuspect) -> Self {
        Self { offset, component, failure, strikes }
    }
}

impl From<Suspect> for StoredSuspect {
    fn from(Suspect { offset, component, failure, strikes }: Suspect) -> Self {
        (offset, component, failure, strikes)
    }
}

impl Suspect {
    fn is(&self, offset: i64, component: &str) -> bool {
        self.offset == offset && self.component == component
    }
}

/// The suspects of one partition, at or after its committed offset.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Suspects {
    /// The version of the program and the settings under which the calls failed. Any other version
    /// starts without suspects.
    #[serde(rename = "of")]
    writer_info: WriterInfo,
    /// Sorted by offset.
    records: Vec<Suspect>,
}

impl Suspects {
    /// Returns the stored suspects that still apply to a worker that resumes from `position`.
    ///
    /// Fails if the list is full. No further suspect could be stored, so the worker could crash on
    /// the same record for ever.
    pub fn carry_over(
        stored: Option<&Self>,
        position: i64,
        writer_info: &WriterInfo,
    ) -> Result<Self> {
        let mut suspects = match stored {
            Some(stored) if stored.writer_info == *writer_info => stored.clone(),
            _ => Self { writer_info: writer_info.clone(), records: Vec::new() },
        };
        suspects.forget_before(position);
        match suspects.records.get(MAX_SUSPECTS - 1) {
            None => Ok(suspects),
            Some(Suspect { offset, component, .. }) => Err(Error::fatal(format!(
                "{MAX_SUSPECTS} records since the last commit have ended the process, the last \
                 at offset {offset} in `{component}`. Fix that component, and submit it or run \
                 `seek --partition N --to {position}`"
            ))),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn any_before(&self, position: i64) -> bool {
        self.records.first().is_some_and(|first| first.offset < position)
    }

    pub fn forget_before(&mut self, position: i64) {
        self.records.retain(|suspect| suspect.offset >= position);
    }

    /// Adds a strike against the record at `offset` in `component`.
    pub fn add_strike(&mut self, offset: i64, component: &str, failure: CallFailure) {
        match self.records.iter_mut().find(|suspect| suspect.is(offset, component)) {
            Some(suspect) => {
                suspect.failure = failure;
                suspect.strikes = suspect.strikes.saturating_add(1);
            }
            None => {
                let component = component.to_owned();
                self.records.push(Suspect { offset, component, failure, strikes: 1 });
            }
        }
        self.records.sort_by_key(|suspect| suspect.offset);
        self.records.truncate(MAX_SUSPECTS);
    }

    /// Removes one strike, because the call has returned after all.
    pub fn remove_strike(&mut self, offset: i64, component: &str) {
        for suspect in self.records.iter_mut().filter(|suspect| suspect.is(offset, component)) {
            suspect.strikes = suspect.strikes.saturating_sub(1);
        }
        self.records.retain(|suspect| suspect.strikes > 0);
    }

    /// Returns the records that have enough strikes to be rejected: each offset, with its component
    /// and the error message for its dead letter.
    pub fn poison_records(&self) -> impl Iterator<Item = (i64, &str, String)> {
        let poison = self.records.iter().filter(|suspect| suspect.strikes >= STRIKES);
        poison.map(|Suspect { offset, component, failure, strikes }| {
            let error = format!(
                "the call for this record {} {}",
                failure.description(),
                counted(*strikes, "time")
            );
            (*offset, component.as_str(), error)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suspects_fit_the_metadata_and_hold_for_one_version_until_they_are_too_many() {
        let writer_info = WriterInfo::default();
        let name = "n".repeat(100);
        let mut suspects = Suspects::carry_over(None, 0, &writer_info).unwrap();
        [7, 7, 7, 8, 8, 8]
            .into_iter()
            .for_each(|offset| suspects.add_strike(offset, &name, CallFailure::Hang));
        suspects.remove_strike(8, &name);
        let poison_records = |position, writer_info: &WriterInfo| {
            Suspects::carry_over(Some(&suspects), position, writer_info)
                .unwrap()
                .poison_records()
                .count()
        };
        assert_eq!(
            [
                poison_records(7, &writer_info),
                poison_records(8, &writer_info),
                poison_records(7, &WriterInfo { version: Some(2), ..writer_info.clone() })
            ],
            [1, 0, 0]
        );
        (0..50).for_each(|back| suspects.add_strike(i64::MAX - back, &name, CallFailure::Memory));
        assert!(serde_json::to_string(&suspects).unwrap().len() < 3200);
        assert!(Suspects::carry_over(Some(&suspects), 0, &writer_info).is_err());
    }
}
