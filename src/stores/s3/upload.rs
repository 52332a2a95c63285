//! A staged file on S3: a multipart upload to its final key, which nobody sees until it is
//! completed, and a marker at its staged name, by which clean-up finds it.

use async_trait::async_trait;
use bytes::Bytes;
use object_store::multipart::MultipartStore;
use object_store::path::Path;
use object_store::{ObjectStoreExt, PutPayload};
use serde::{Deserialize, Serialize};

use super::S3;
use super::explain::if_found;
use crate::base::versioned::Unreadable;
use crate::base::{Error, Result, versioned};
use crate::stores::{Multipart, Upload};

/// The least that S3 takes. Some stores also want all parts but the last to be equal.
pub(super) const PART: usize = 5 << 20;
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Marker {
    version: u32,
    key: String,
    upload_id: String,
}

pub(super) struct S3Upload {
    s3: S3,
    key: Path,
    sent: Multipart,
    /// The pieces of the next part, and their size.
    pieces: Vec<Bytes>,
    size: usize,
}

impl S3Upload {
    pub async fn begin(s3: S3, staged: &Path, key: Path) -> Result<Self> {
        let id = s3.answer(&key, s3.client().create_multipart(&key).await)?;
        let marker = Marker { version: VERSION, key: key.to_string(), upload_id: id.clone() };
        let marker = serde_json::to_vec(&marker).map_err(Error::fatal)?;
        s3.answer(staged, s3.client().put(staged, marker.into()).await)?;
        Ok(Self { s3, key, sent: Multipart { id, parts: Vec::new() }, pieces: Vec::new(), size: 0 })
    }

    async fn send_part(&mut self) -> Result<()> {
        let part = PutPayload::from_iter(std::mem::take(&mut self.pieces));
        let Multipart { id, parts } = &mut self.sent;
        let sent = self.s3.client().put_part(&self.key, id, parts.len(), part).await;
        parts.push(self.s3.answer(&self.key, sent)?.content_id);
        self.size = 0;
        Ok(())
    }
}

#[async_trait]
impl Upload for S3Upload {
    async fn write(&mut self, chunk: Bytes) -> Result<()> {
        let mut rest = &chunk[..];
        while !rest.is_empty() {
            let (piece, after) = rest.split_at(rest.len().min(PART - self.size));
            // The engine sends no more while its chunks are kept, and a part takes many.
            self.pieces.push(Bytes::copy_from_slice(piece));
            self.size = self.size + piece.len();
            rest = after;
            if self.size == PART {
                self.send_part().await?;
            }
        }
        Ok(())
    }

    async fn finish(&mut self) -> Result<Option<Multipart>> {
        if self.size > 0 || self.sent.parts.is_empty() {
            self.send_part().await?;
        }
        Ok(Some(self.sent.clone()))
    }
}

/// Aborts the upload that a marker names, unless it is completed or gone. Says whether the marker may go.
pub(super) async fn abort(s3: &S3, staged: &Path) -> Result<bool> {
    let Some(bytes) = s3.get(staged).await? else { return Ok(true) };
    let marker = versioned::decode::<Marker>(&bytes, "version", VERSION);
    match marker.map(|marker| (Path::parse(marker.key), marker.upload_id)) {
        Ok((Ok(key), id)) => {
            s3.answer(&key, if_found(s3.client().abort_multipart(&key, &id).await))?;
        }
        // It is of a file that was never committed, so it need not hold the topic up.
        Err(Unreadable::Newer(version)) => {
            tracing::warn!("{}. It is left as it is", versioned::newer(s3.place(staged), version));
            return Ok(false);
        }
        _ => {
            tracing::warn!("{} cannot be read, so its upload is left unfinished", s3.place(staged))
        }
    }
    Ok(true)
}

#[test]
fn a_marker_of_format_1_opens_whole() {
    versioned::check_fixture("upload-marker-1.json", "version", |line| {
        let marker = versioned::decode::<Marker>(line, "version", VERSION);
        Ok(serde_json::to_vec(&marker.map_err(|why| why.explain("it", ""))?)?)
    });
}
