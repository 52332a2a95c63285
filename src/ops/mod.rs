//! What an operator does beside the workers: audit, trace, replay, seek, adopt, and look into the dead
//! letters. All of it goes through the same traits as the engine, so it runs in the simulation too.

pub(crate) mod adopt;
pub(crate) mod audit;
mod context;
pub(crate) mod dead_letters;
mod file_selection;
mod lead_in;
pub(crate) mod removal;
pub(crate) mod replay;
pub(crate) mod sample;
mod scan;
pub(crate) mod seek;
pub(crate) mod trace;

pub(crate) use context::{AdminContext, TimeRange};
pub(crate) use file_selection::FileSelection;
