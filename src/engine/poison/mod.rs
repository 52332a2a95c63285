//! Records that hang a bolt or end the process. The [`watchdog`] sees it happen, and has it noted
//! with the partition's offset before the process is gone. So only what a call did counts against
//! a record, and a kill from outside never does.

mod crash_handler;
mod watchdog;

use serde::{Deserialize, Serialize};

pub(crate) use self::watchdog::Watchdog;
use crate::base::{Error, Result};
use crate::spi::two_phase::WriterInfo;

/// After so many times, a record is rejected unseen.
const STRIKES: u32 = 3;
/// Kafka keeps 4 KiB of metadata with an offset, and a component's name may have 100 bytes.
const MOST_SUSPECTS: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Harm {
    Crash,
    Exit,
    Hang,
    Memory,
}

impl Harm {
    fn deed(self) -> &'static str {
        match self {
            Self::Crash => "crashed the process",
            Self::Exit => "made the process exit",
            Self::Hang => "hung",
            Self::Memory => "took more memory than `worker.memory`",
        }
    }
}

/// An offset, the component that it was in, what it last did there, and how often.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Suspect(i64, String, Harm, u32);

/// Those of one partition, at or after its position.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Suspects {
    /// What they did their harm in. Another version gives them another chance.
    of: WriterInfo,
    records: Vec<Suspect>,
}

impl Suspects {
    /// Those that a worker begins with. If no more can be noted, it would die for ever.
    pub fn carry_over(stored: Option<&Self>, position: i64, maker: &WriterInfo) -> Result<Self> {
        let blank = Self { of: maker.clone(), records: Vec::new() };
        let mut suspects = stored.filter(|stored| stored.of == *maker).cloned().unwrap_or(blank);
        suspects.forget_before(position);
        match suspects.records.get(MOST_SUSPECTS - 1) {
            None => Ok(suspects),
            Some(Suspect(offset, component, ..)) => Err(Error::fatal(format!(
                "{MOST_SUSPECTS} records since the last commit have ended the process, the last at offset {offset} in `{component}`. \
                 Fix that component, and submit it or run `seek --partition N --to {position}`"
            ))),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn any_before(&self, position: i64) -> bool {
        self.records.first().is_some_and(|first| first.0 < position)
    }

    pub fn forget_before(&mut self, position: i64) {
        self.records.retain(|suspect| suspect.0 >= position);
    }

    pub fn strike(&mut self, offset: i64, component: &str, harm: Harm) {
        match self.records.iter_mut().find(|known| known.0 == offset && known.1 == component) {
            Some(known) => (known.2, known.3) = (harm, known.3.saturating_add(1)),
            None => self.records.push(Suspect(offset, component.to_owned(), harm, 1)),
        }
        self.records.sort_by_key(|suspect| suspect.0);
        self.records.truncate(MOST_SUSPECTS);
    }

    /// Takes back one strike, whose call has returned after all.
    pub fn acquit(&mut self, offset: i64, component: &str) {
        let own = self.records.iter_mut().filter(|known| known.0 == offset && known.1 == component);
        own.for_each(|known| known.3 = known.3.saturating_sub(1));
        self.records.retain(|known| known.3 > 0);
    }

    /// Each with its component, and the error for its dead letter.
    pub fn condemned(&self) -> impl Iterator<Item = (i64, &str, String)> {
        self.records.iter().filter(|suspect| suspect.3 >= STRIKES).map(
            |Suspect(offset, component, harm, times)| {
                (
                    *offset,
                    &**component,
                    format!("the call for this record {} {times} times", harm.deed()),
                )
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suspects_fit_the_metadata_and_hold_for_one_version_until_they_are_too_many() {
        let maker = WriterInfo::default();
        let name = "n".repeat(100);
        let mut suspects = Suspects::carry_over(None, 0, &maker).unwrap();
        [7, 7, 7, 8, 8, 8]
            .into_iter()
            .for_each(|offset| suspects.strike(offset, &name, Harm::Hang));
        suspects.acquit(8, &name);
        let condemned = |position, maker: &WriterInfo| {
            Suspects::carry_over(Some(&suspects), position, maker).unwrap().condemned().count()
        };
        assert_eq!(
            [
                condemned(7, &maker),
                condemned(8, &maker),
                condemned(7, &WriterInfo { version: Some(2), ..maker.clone() })
            ],
            [1, 0, 0]
        );
        (0..50).for_each(|back| suspects.strike(i64::MAX - back, &name, Harm::Memory));
        assert!(serde_json::to_string(&suspects).unwrap().len() < 3200);
        assert!(Suspects::carry_over(Some(&suspects), 0, &maker).is_err());
    }
}
