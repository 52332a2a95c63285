//! How the engine sees the format of files.

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;

use super::Result;

#[derive(Clone)]
pub(crate) enum Format {
    Lines(Compression),
    Rows(Arc<dyn RowFormat>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn extension(self) -> &'static str {
        match self {
            Self::None => "jsonl",
            Self::Gzip => "jsonl.gz",
            Self::Zstd => "jsonl.zst",
        }
    }

    pub fn of_file(name: &str) -> Self {
        let fits = |kind: &Self| name.ends_with(kind.extension());
        [Self::Gzip, Self::Zstd].into_iter().find(fits).unwrap_or(Self::None)
    }
}

/// What a row means. Only its sink looks into it.
pub(crate) type RowSchema = Arc<dyn Any + Send + Sync>;

/// A format whose files each have one schema. To the engine, its rows are lines like any other.
pub(crate) trait RowFormat: Send + Sync {
    fn extension(&self) -> &'static str;

    fn begin(self: Arc<Self>, topic: &str) -> Box<dyn Packer>;

    /// One that writes the same rows as lines of JSON, for tests to read.
    fn as_json(&self) -> Arc<dyn RowFormat>;
}

/// Turns the lines of one file into its bytes. It fails on no line that the sink has encoded.
pub(crate) trait Packer: Send {
    /// Says whether rows of this schema may come from now on. A new file admits any.
    fn admit(&mut self, _schema: &RowSchema) -> bool {
        true
    }

    fn pack(&mut self, lines: Vec<u8>) -> Result<Bytes>;

    /// Gives what it has held back.
    fn spill(&mut self) -> Result<Bytes> {
        Ok(Bytes::new())
    }

    fn finish(&mut self, lines: Vec<u8>) -> Result<Bytes>;

    fn held(&self) -> Held {
        Held::default()
    }
}

/// What a packer has taken and not given back.
#[derive(Clone, Copy, Default)]
pub(crate) struct Held {
    /// About what it will add to the file.
    pub size: u64,
    pub memory: usize,
}
