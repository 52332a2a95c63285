//! Spouts that read the lines of files: growing [`logs`], and finished [`uploads`].
//!
//! An offset must always hold the same line. So before pieces of files are read, they are written into
//! a [`journal`], each with a span of offsets. Lines are numbered from the start of their piece's span.

mod cutter;
mod folder;
#[cfg(feature = "ftp")]
mod ftp;
mod journal;
pub(crate) mod keys;
mod logs;
mod remote;
mod rotation;
#[cfg(feature = "sftp")]
mod sftp;
mod spout;
mod upload_progress;
mod uploads;

use std::time::Duration;

pub use logs::LogSpout;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use uploads::UploadSpout;

use self::cutter::Cutter;
use crate::api::Context;
use crate::base::Result;

/// Where files come from. Its calls may block.
trait FileSource: Send + 'static {
    /// What it has handed out so far.
    type Memory: Clone + Default + PartialEq + Serialize + DeserializeOwned + Send + Sync;
    /// What it finds a piece by.
    type Place: Clone + Serialize + DeserializeOwned + Send + Sync;

    /// The format of its journal's pages.
    const VERSION: u32;

    fn poll(&self) -> Duration;
    /// Looks for what is not in `memory`, and notes it there.
    fn look(&mut self, memory: &mut Self::Memory, context: &Context) -> Result<Found<Self::Place>>;
    /// `None` if it is no longer there as it was.
    fn open(&mut self, piece: &Piece<Self::Place>) -> Result<Option<Cutter>>;
}

struct Found<Place> {
    pieces: Vec<Piece<Place>>,
    rest: Rest,
}

#[derive(Clone, Copy, PartialEq)]
enum Rest {
    Nothing,
    /// There are files that are not ready yet.
    Soon,
    /// It has handed out only a part.
    Now,
}

#[derive(Clone, Serialize, Deserialize)]
struct Piece<Place> {
    file: String,
    /// It has no more lines than this.
    span: i64,
    #[serde(flatten)]
    place: Place,
}
