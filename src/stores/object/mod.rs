//! A [`Store`] over the traits of the `object_store` crate, for services that have no rename. S3 is
//! the only such service, and `s3::open` creates the store.
//!
//! A small file is put on the condition that its key is free. A data file is a multipart upload to
//! its final key, and is published by completing that upload. Until then its staged name holds a
//! *marker*: a small object that names the upload, so that deleting the staged file can abort the
//! upload.
//!
//! - `provider`: the trait that each service implements. See `stores::s3` for an example.
//! - `upload`: writes a staged file, and aborts one that is deleted.

mod provider;
mod upload;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path;
use object_store::{Error as ClientError, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use tokio::sync::OnceCell;

pub(super) use self::provider::{ObjectErrorKind, ObjectProvider};
use self::upload::ObjectUpload;
use crate::base::{Error, Result};
use crate::stores::{
    FolderEntry, Multipart, PublishOutcome, STAGED, Store, Upload, temporary_name,
};

const DELETES_AT_ONCE: usize = 16;

/// The objects under one prefix of a bucket.
pub(super) struct ObjectStorage<P> {
    /// Shared with the store's uploads.
    provider: Arc<P>,
    /// The prefix of all keys: empty, or with a slash before each name.
    root: String,
    /// Set once the service has been seen to honour conditional puts.
    conditional_puts_work: OnceCell<()>,
}

impl<P: ObjectProvider> ObjectStorage<P> {
    pub fn new(provider: P, root: String) -> Self {
        Self { provider: Arc::new(provider), root, conditional_puts_work: OnceCell::new() }
    }

    fn client(&self) -> &P::Client {
        self.provider.client()
    }

    /// Returns the key for a path within the store.
    fn key(&self, path: &str) -> Result<Path> {
        // `Path::from` would escape the `%` of Hive's escapes again.
        Path::parse(format!("{}/{path}", self.root)).map_err(Error::fatal)
    }

    /// Converts the result of a request about `key`.
    fn explain<T>(&self, key: &Path, result: object_store::Result<T>) -> Result<T> {
        explain(&*self.provider, key, result)
    }

    /// Converts the result of a request about `key`, and turns a missing object into `None`.
    fn if_found<T>(&self, key: &Path, result: object_store::Result<T>) -> Result<Option<T>> {
        match result {
            Err(error @ ClientError::NotFound { .. })
                if P::classify(&error) != Some(ObjectErrorKind::BucketMissing) =>
            {
                Ok(None)
            }
            result => self.explain(key, result).map(Some),
        }
    }

    async fn get(&self, key: &Path) -> Result<Option<Bytes>> {
        let content = async { self.client().get(key).await?.bytes().await };
        self.if_found(key, content.await)
    }

    async fn head(&self, key: &Path) -> Result<Option<ObjectMeta>> {
        self.if_found(key, self.client().head(key).await)
    }

    /// Creates an object unless its key is taken. Returns whether the object was created.
    async fn put_if_free(&self, key: &Path, content: Bytes) -> Result<bool> {
        let client = self.provider.client_without_retries();
        match client.put_opts(key, content.into(), PutMode::Create.into()).await {
            // This error is also returned while another put to the key is under way, which may yet fail.
            Err(ClientError::AlreadyExists { .. }) => match self.head(key).await? {
                Some(_) => Ok(false),
                None => {
                    Err(Error::unavailable(format!("{} is being written", self.provider.url(key))))
                }
            },
            result => self.explain(key, result).map(|_| true),
        }
    }

    /// Deletes one object, if it exists.
    async fn delete_object(&self, key: &Path) -> Result<()> {
        self.if_found(key, self.client().delete(key).await).map(drop)
    }

    /// Deletes one object. If the object is the marker of a staged file, its upload is aborted first,
    /// so that no upload is left without a marker.
    async fn delete_file(&self, key: Path) -> Result<()> {
        if key.as_ref().ends_with(STAGED) && !upload::abort(self, &key).await? {
            return Ok(());
        }
        self.delete_object(&key).await
    }

    /// Fails if the service ignores the condition of a put, as some do. Two workers could then both
    /// write the same numbered entry of a ledger.
    async fn test_conditional_put(&self) -> Result<()> {
        let key = self.key(&temporary_name("probe"))?;
        self.put_if_free(&key, Bytes::new()).await?;
        let has_overwritten = self.put_if_free(&key, Bytes::new()).await?;
        self.delete_object(&key).await?;
        if has_overwritten {
            return Err(Error::fatal(format!(
                "{} ignores `If-None-Match` on a put, so files there could not be exactly once. \
                 Use a store that has conditional puts, such as Amazon S3 or a recent MinIO",
                self.provider.url(&self.key("")?)
            )));
        }
        Ok(())
    }
}

/// Converts the result of a request about `key`, with the provider's explanation of an error.
fn explain<P: ObjectProvider, T>(
    provider: &P,
    key: &Path,
    result: object_store::Result<T>,
) -> Result<T> {
    result.map_err(|error| P::explain(&provider.url(key), &error))
}

#[async_trait]
impl<P: ObjectProvider> Store for ObjectStorage<P> {
    async fn check(&self) -> Result<()> {
        self.conditional_puts_work.get_or_try_init(|| self.test_conditional_put()).await.copied()
    }

    fn part_size(&self) -> usize {
        P::PART_SIZE
    }

    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.get(&self.key(path)?).await
    }

    async fn read_part(&self, path: &str, start: u64, length: usize) -> Result<Option<Bytes>> {
        let key = self.key(path)?;
        let range = start..start.saturating_add(length as u64);
        match self.client().get_range(&key, range).await {
            Err(error) if P::classify(&error) == Some(ObjectErrorKind::RangePastEnd) => {
                Ok(Some(Bytes::new()))
            }
            result => self.if_found(&key, result),
        }
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        let object = self.head(&self.key(path)?).await?;
        Ok(object.map(|object| object.size))
    }

    async fn size_and_modified(&self, path: &str) -> Result<Option<(u64, i64)>> {
        let object = self.head(&self.key(path)?).await?;
        Ok(object.map(|object| (object.size, object.last_modified.timestamp_millis())))
    }

    async fn entries(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        let folder = self.key(folder)?;
        let listing = self.client().list_with_delimiter(Some(&folder)).await;
        let listing = self.explain(&folder, listing)?;

        let entry = |key: &Path, size, modified_ms| {
            // Other tools mark a folder with an empty object that has the folder's own key.
            if *key == folder {
                return None;
            }
            Some(FolderEntry { name: key.filename()?.to_owned(), size, modified_ms })
        };
        let folders = listing.common_prefixes.iter().filter_map(|key| entry(key, None, 0));
        let files = listing.objects.iter().filter_map(|object| {
            entry(&object.location, Some(object.size), object.last_modified.timestamp_millis())
        });
        Ok(folders.chain(files).collect())
    }

    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        self.check().await?;
        self.put_if_free(&self.key(path)?, content).await
    }

    async fn stage(&self, path: &str, name: &str) -> Result<Box<dyn Upload>> {
        let marker_key = self.key(path)?;
        let key = self.key(name)?;
        let upload = ObjectUpload::begin(self.provider.clone(), &marker_key, key).await?;
        Ok(Box::new(upload))
    }

    async fn publish(
        &self,
        staged: &str,
        name: &str,
        upload: Option<&Multipart>,
    ) -> Result<PublishOutcome> {
        let key = self.key(name)?;
        // Completing an upload would overwrite an object. No other writer uses this key, so checking
        // first is enough.
        if self.head(&key).await?.is_some() {
            return Ok(PublishOutcome::TargetExists);
        }
        // A ledger that was copied here from a file system names no uploads.
        let Some(Multipart { id, parts }) = upload else {
            return Ok(PublishOutcome::SourceMissing);
        };

        let parts = parts.iter().map(|part| PartId { content_id: part.clone() }).collect();
        let outcome = match self.client().complete_multipart(&key, id, parts).await {
            Err(error) if P::classify(&error) == Some(ObjectErrorKind::UploadMissing) => {
                PublishOutcome::SourceMissing
            }
            result => self.explain(&key, result).map(|_| PublishOutcome::Done)?,
        };
        self.delete_object(&self.key(staged)?).await?;
        Ok(outcome)
    }

    async fn delete(&self, path: &str) -> Result<()> {
        let key = self.key(path)?;
        let inside = self.client().list(Some(&key)).map_ok(|object| object.location);
        let mut keys: Vec<Path> = self.explain(&key, inside.try_collect().await)?;
        // With nothing inside it, the path is a single file, or is missing.
        if keys.is_empty() {
            keys.push(key);
        }
        let deletes = Vec::from_iter(keys.into_iter().map(|key| self.delete_file(key)));
        stream::iter(deletes).buffer_unordered(DELETES_AT_ONCE).try_collect().await
    }
}
