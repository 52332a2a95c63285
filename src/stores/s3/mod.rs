//! A store on S3, which has no rename: small files are put on the condition that their key is
//! free, and a large one is published by completing its upload.

mod client;
mod explain;
mod upload;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{Error as S3Error, ObjectStore, ObjectStoreExt, PutMode};
use tokio::sync::OnceCell;

use self::client::Clients;
pub(crate) use self::client::read_properties;
use self::explain::{explain, has_code, if_found};
use self::upload::{PART, S3Upload};
use crate::base::{Error, Result};
use crate::stores::{Listed, Multipart, Published, STAGED, Store, Upload};

/// An upload has at most 10,000 parts, and a file may run over by half.
pub(crate) const LARGEST_ROLL: u64 = 32 << 30;
/// For the root and a folder together. A key has 1,024 bytes, of which the file's name and the
/// hidden folder of a repair take the rest.
pub(crate) const LONGEST_FOLDER: usize = 600;
const DELETES_AT_ONCE: usize = 16;

#[derive(Clone)]
pub(crate) struct S3(Arc<Inner>);

struct Inner {
    bucket: String,
    /// Empty, or with a slash before each name.
    root: String,
    clients: Clients,
    honours_conditions: OnceCell<()>,
}

impl S3 {
    pub fn new(
        bucket: String,
        root: String,
        properties: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let clients = Clients::new(&bucket, properties)
            .map_err(|why| Error::fatal(format!("s3://{bucket}{root}: {why}")))?;
        Ok(Self(Arc::new(Inner { bucket, root, clients, honours_conditions: OnceCell::new() })))
    }

    fn client(&self) -> &AmazonS3 {
        &self.0.clients.patient
    }

    /// `Path::from` would escape the `%` of Hive's escapes again.
    fn key(&self, path: &str) -> Result<Path> {
        Path::parse(format!("{}/{path}", self.0.root)).map_err(Error::fatal)
    }

    fn place(&self, key: &Path) -> String {
        format!("s3://{}/{key}", self.0.bucket)
    }

    fn answer<T>(&self, key: &Path, result: object_store::Result<T>) -> Result<T> {
        result.map_err(|error| explain(&self.place(key), &error))
    }

    async fn get(&self, key: &Path) -> Result<Option<Bytes>> {
        let got = async { self.client().get(key).await?.bytes().await };
        self.answer(key, if_found(got.await))
    }

    async fn head(&self, key: &Path) -> Result<Option<u64>> {
        let found = self.answer(key, if_found(self.client().head(key).await))?;
        Ok(found.map(|object| object.size))
    }

    async fn put_if_free(&self, key: &Path, content: Bytes) -> Result<bool> {
        match self.0.clients.direct.put_opts(key, content.into(), PutMode::Create.into()).await {
            // S3 also says so of another put that is under way, and may yet fail.
            Err(S3Error::AlreadyExists { .. }) => match self.head(key).await? {
                Some(_) => Ok(false),
                None => Err(Error::unavailable(format!("{} is being written", self.place(key)))),
            },
            result => self.answer(key, result).map(|_| true),
        }
    }

    async fn remove(&self, key: &Path) -> Result<()> {
        self.answer(key, if_found(self.client().delete(key).await)).map(drop)
    }

    /// A marker goes last, so that no upload is left without one.
    async fn discard(&self, key: Path) -> Result<()> {
        if key.as_ref().ends_with(STAGED) && !upload::abort(self, &key).await? {
            return Ok(());
        }
        self.remove(&key).await
    }

    /// Some stores ignore the condition. Two workers could then both win one number of a ledger.
    async fn try_a_condition(&self) -> Result<()> {
        let key = self.key(&crate::stores::draft_of("probe"))?;
        self.put_if_free(&key, Bytes::new()).await?;
        let overwrites = self.put_if_free(&key, Bytes::new()).await?;
        self.remove(&key).await?;
        if overwrites {
            return Err(Error::fatal(format!(
                "{} ignores `If-None-Match` on a put, so files there could not be exactly once. \
                 Use a store that has conditional puts, such as Amazon S3 or a recent MinIO",
                self.place(&self.key("")?)
            )));
        }
        Ok(())
    }
}

#[async_trait]
impl Store for S3 {
    async fn check(&self) -> Result<()> {
        self.0.honours_conditions.get_or_try_init(|| self.try_a_condition()).await.copied()
    }

    fn part_size(&self) -> usize {
        PART
    }

    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.get(&self.key(path)?).await
    }

    async fn read_part(&self, path: &str, start: u64, length: usize) -> Result<Option<Bytes>> {
        let key = self.key(path)?;
        match self.client().get_range(&key, start..start.saturating_add(length as u64)).await {
            Err(error) if has_code(&error, "InvalidRange") => Ok(Some(Bytes::new())),
            result => self.answer(&key, if_found(result)),
        }
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        self.head(&self.key(path)?).await
    }

    async fn stamp(&self, path: &str) -> Result<Option<(u64, i64)>> {
        let key = self.key(path)?;
        Ok(self
            .answer(&key, if_found(self.client().head(&key).await))?
            .map(|object| (object.size, object.last_modified.timestamp_millis())))
    }

    async fn entries(&self, folder: &str) -> Result<Vec<Listed>> {
        let folder = self.key(folder)?;
        let listed =
            self.answer(&folder, self.client().list_with_delimiter(Some(&folder)).await)?;
        let folders = listed.common_prefixes.into_iter().map(|key| (key, None, 0));
        let files = listed.objects.into_iter().map(|object| {
            (object.location, Some(object.size), object.last_modified.timestamp_millis())
        });
        // Other tools mark a folder with an empty object of its own name.
        let inside = folders.chain(files).filter(|(key, ..)| *key != folder);
        Ok(inside
            .filter_map(|(key, size, modified_ms)| {
                Some(Listed { name: key.filename()?.to_owned(), size, modified_ms })
            })
            .collect())
    }

    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        self.check().await?;
        self.put_if_free(&self.key(path)?, content).await
    }

    async fn stage(&self, path: &str, name: &str) -> Result<Box<dyn Upload>> {
        Ok(Box::new(S3Upload::begin(self.clone(), &self.key(path)?, self.key(name)?).await?))
    }

    async fn publish(
        &self,
        staged: &str,
        name: &str,
        upload: Option<&Multipart>,
    ) -> Result<Published> {
        let key = self.key(name)?;
        // Completing would overwrite. No other writer uses this key, so looking first is enough.
        if self.head(&key).await?.is_some() {
            return Ok(Published::TargetExists);
        }
        // The ledger was copied here from a file system.
        let Some(Multipart { id, parts }) = upload else { return Ok(Published::SourceMissing) };
        let parts = parts.iter().map(|part| PartId { content_id: part.clone() }).collect();
        let published = match self.client().complete_multipart(&key, id, parts).await {
            Err(error) if has_code(&error, "NoSuchUpload") => Published::SourceMissing,
            result => self.answer(&key, result).map(|_| Published::Done)?,
        };
        self.remove(&self.key(staged)?).await.map(|()| published)
    }

    async fn delete(&self, path: &str) -> Result<()> {
        let key = self.key(path)?;
        let inside = self.client().list(Some(&key)).map_ok(|object| object.location);
        let mut keys: Vec<Path> = self.answer(&key, inside.try_collect().await)?;
        keys.extend(keys.is_empty().then_some(key));
        let deletes = Vec::from_iter(keys.into_iter().map(|key| self.discard(key)));
        stream::iter(deletes).buffer_unordered(DELETES_AT_ONCE).try_collect().await
    }
}
