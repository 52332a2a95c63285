//! A staged file in an object store. The file is a multipart upload to its final key, which nobody
//! sees until the upload is completed. A marker at the staged name lets clean-up find the upload.
//!
//! `ObjectStorage::stage` begins the upload, and `finish` only sends its last part.
//! `ObjectStorage::publish` completes it, and `ObjectStorage::delete` aborts it.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload};
use serde::{Deserialize, Serialize};

use super::{ObjectProvider, ObjectStorage, explain};
use crate::base::versioned::Unreadable;
use crate::base::{Error, Result, versioned};
use crate::stores::{Multipart, Upload};

/// The format version of markers.
const VERSION: u32 = 1;

/// The content of the object at a file's staged name.
#[derive(Serialize, Deserialize)]
struct UploadMarker {
    version: u32,
    /// The file's final key.
    key: String,
    upload_id: String,
}

/// A multipart upload that is being written. All parts but the last have the same size, since some
/// services require that.
pub(super) struct ObjectUpload<P> {
    provider: Arc<P>,
    key: Path,
    /// The upload's id, and the parts sent so far.
    sent: Multipart,
    /// The pieces of the next part.
    buffered: Vec<Bytes>,
    buffered_size: usize,
}

impl<P: ObjectProvider> ObjectUpload<P> {
    /// Starts an upload to `key`, and then writes its marker at `marker_key`. A crash in between
    /// leaves an upload without parts, which clean-up cannot find.
    pub async fn begin(provider: Arc<P>, marker_key: &Path, key: Path) -> Result<Self> {
        let created = provider.client().create_multipart(&key).await;
        let id = explain(&*provider, &key, created)?;

        let marker = UploadMarker { version: VERSION, key: key.to_string(), upload_id: id.clone() };
        let marker = serde_json::to_vec(&marker).map_err(Error::fatal)?;
        let written = provider.client().put(marker_key, marker.into()).await;
        explain(&*provider, marker_key, written)?;

        let sent = Multipart { id, parts: Vec::new() };
        Ok(Self { provider, key, sent, buffered: Vec::new(), buffered_size: 0 })
    }

    async fn send_part(&mut self) -> Result<()> {
        let payload = PutPayload::from_iter(std::mem::take(&mut self.buffered));
        let Multipart { id, parts } = &mut self.sent;
        let result = self.provider.client().put_part(&self.key, id, parts.len(), payload).await;
        let part = explain(&*self.provider, &self.key, result)?;
        parts.push(part.content_id);
        self.buffered_size = 0;
        Ok(())
    }
}

#[async_trait]
impl<P: ObjectProvider> Upload for ObjectUpload<P> {
    async fn write(&mut self, chunk: Bytes) -> Result<()> {
        let mut rest = &chunk[..];
        while !rest.is_empty() {
            let room = P::PART_SIZE - self.buffered_size;
            let (piece, after) = rest.split_at(rest.len().min(room));
            // The piece is copied because the writer limits how many of its chunks are alive at once,
            // and one part takes more than that many.
            self.buffered.push(Bytes::copy_from_slice(piece));
            self.buffered_size += piece.len();
            rest = after;
            if self.buffered_size == P::PART_SIZE {
                self.send_part().await?;
            }
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<Option<Multipart>> {
        // An upload needs at least one part, even if that is empty.
        if self.buffered_size > 0 || self.sent.parts.is_empty() {
            self.send_part().await?;
        }
        Ok(Some(self.sent.clone()))
    }
}

/// Aborts the upload that the marker at `marker_key` names, unless that upload is completed or gone.
/// Returns whether the marker may be deleted.
pub(super) async fn abort<P: ObjectProvider>(
    store: &ObjectStorage<P>,
    marker_key: &Path,
) -> Result<bool> {
    let Some(bytes) = store.get(marker_key).await? else { return Ok(true) };
    let url = store.provider.url(marker_key);
    let marker = versioned::decode::<UploadMarker>(&bytes, "version", VERSION);
    match marker.map(|marker| (Path::parse(marker.key), marker.upload_id)) {
        Ok((Ok(key), id)) => {
            // An error names the marker, because the upload's key may have values of records in it.
            store.if_found(marker_key, store.client().abort_multipart(&key, &id).await)?;
        }
        // The marker belongs to a file that was never committed, so it is no reason to stop the topic.
        Err(Unreadable::Newer(version)) => {
            tracing::warn!("{}. It is left as it is", versioned::newer(url, version));
            return Ok(false);
        }
        _ => tracing::warn!("{url} cannot be read, so its upload is left unfinished"),
    }
    Ok(true)
}

#[test]
fn a_marker_of_format_1_is_read_without_loss() {
    versioned::check_fixture("upload-marker-1.json", "version", |line| {
        let marker = versioned::decode::<UploadMarker>(line, "version", VERSION);
        Ok(serde_json::to_vec(&marker.map_err(|why| why.explain("it", ""))?)?)
    });
}
