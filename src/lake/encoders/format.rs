//! How the engine sees the format of files.

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

use crate::base::Result;
use crate::stores::OpenStore;

#[derive(Clone)]
pub(crate) enum FileFormat {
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
#[async_trait]
pub(crate) trait RowFormat: Send + Sync {
    fn extension(&self) -> &'static str;

    fn begin(self: Arc<Self>, topic: &str) -> Box<dyn FileEncoder>;

    /// One that writes the same rows as lines of JSON, for tests to read.
    fn as_json(&self) -> Arc<dyn RowFormat>;

    /// Reads which columns the topic's files have so far, before any of its records is encoded.
    async fn load_columns(
        &self,
        topic: &str,
        open: &OpenStore,
        ledger: &dyn PastFiles,
    ) -> Result<()>;

    /// Records the columns of the topic's new files, before those are committed. It fails as `unavailable`
    /// if another worker has given one of them another type, and the files must then be written again.
    async fn save_columns(&self, topic: &str, open: &OpenStore) -> Result<()>;
}

/// The files that a topic's ledger has published, which may since have been moved away.
#[async_trait]
pub(crate) trait PastFiles: Sync {
    /// Whether the name of one under `url` is wanted.
    async fn has(
        &self,
        url: &str,
        is_wanted: &(dyn for<'n> Fn(&'n str) -> bool + Sync),
    ) -> Result<bool>;
}

/// Turns the lines of one file into its bytes. It fails on no line that the sink has encoded.
pub(crate) trait FileEncoder: Send {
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

    fn held(&self) -> BufferedSize {
        BufferedSize::default()
    }
}

/// What a packer has taken and not given back.
#[derive(Clone, Copy, Default)]
pub(crate) struct BufferedSize {
    /// About what it will add to the file.
    pub size: u64,
    pub memory: usize,
}
