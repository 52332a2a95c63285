//! Records that hang a bolt or end the process. The [`watchdog`] sees it happen, and has it noted
//! with the partition's offset before the process is gone. So only what a call did counts against
//! a record, and a kill from outside never does.

mod last_breath;
mod watchdog;

use serde::{Deserialize, Serialize};

pub(super) use self::watchdog::Watchdog;

/// After so many times, a record is rejected unseen.
const STRIKES: u32 = 3;
/// Kafka keeps 4 KiB of metadata with an offset.
const MOST_BYTES: usize = 3000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Harm {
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
pub(super) struct Suspects(Vec<Suspect>);

impl Suspects {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn any_before(&self, position: i64) -> bool {
        self.0.first().is_some_and(|first| first.0 < position)
    }

    pub fn forget_before(&mut self, position: i64) {
        self.0.retain(|suspect| suspect.0 >= position);
    }

    pub fn strike(&mut self, offset: i64, component: &str, harm: Harm) {
        match self.0.iter_mut().find(|known| known.0 == offset && known.1 == component) {
            Some(known) => (known.2, known.3) = (harm, known.3.saturating_add(1)),
            None => self.0.push(Suspect(offset, component.to_owned(), harm, 1)),
        }
        self.0.sort_by_key(|suspect| suspect.0);
        while self.0.iter().map(|suspect| suspect.1.len() + 40).sum::<usize>() > MOST_BYTES {
            self.0.pop();
        }
    }

    /// Takes back one strike, whose call has returned after all.
    pub fn acquit(&mut self, offset: i64, component: &str) {
        let own = self.0.iter_mut().filter(|known| known.0 == offset && known.1 == component);
        own.for_each(|known| known.3 = known.3.saturating_sub(1));
        self.0.retain(|known| known.3 > 0);
    }

    /// Each with its component, and the error for its dead letter.
    pub fn condemned(&self) -> impl Iterator<Item = (i64, &str, String)> {
        self.0.iter().filter(|suspect| suspect.3 >= STRIKES).map(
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
