//! Amazon S3 and compatible services, as a provider for the store in `stores::object`. `location`
//! calls this module to open an `s3://` URL, and to check a file sink's settings against the limits
//! of S3.
//!
//! - `client`: builds the clients from `properties` and the `AWS_*` variables.
//! - `explain`: reads S3's error codes, and names the fix for those that a person has to fix.
//! - `watched_http`: notices when the service has stopped answering.

mod client;
mod explain;
mod watched_http;

use object_store::aws::AmazonS3;
use object_store::path::Path;

use self::client::{S3Clients, read_properties};
use super::object::{ObjectErrorKind, ObjectProvider, ObjectStorage};
use super::{Store, StoreAccess};
use crate::base::server_watch::ClientId;
use crate::base::{Error, Result};
use crate::config::Section;

/// The largest `roll_size`. An upload has at most 10,000 parts, and a file may exceed its roll size by half.
const MAX_ROLL_SIZE: u64 = 32 << 30;
/// The most bytes of the store's root and a folder together. A key may have 1,024 bytes, and the rest
/// is reserved for the file's name and for the hidden folder of a repair.
const MAX_FOLDER_LENGTH: usize = 600;

/// One bucket.
struct S3 {
    bucket: String,
    clients: S3Clients,
}

/// Returns the store for the objects under `root` in `bucket`, without making a request.
pub(super) fn open(
    bucket: String,
    root: String,
    access: &StoreAccess,
    client: &ClientId,
) -> Result<Box<dyn Store>> {
    let clients = S3Clients::new(&bucket, &access.properties, client)
        .map_err(|why| Error::fatal(format!("s3://{bucket}{root}: {why}")))?;
    Ok(Box::new(ObjectStorage::new(S3 { bucket, clients }, root)))
}

/// Checks a file sink's settings against the limits of S3. Returns the bytes that are left for the
/// path of a folder under `root`.
pub(super) fn check_sink_limits(
    settings: &Section,
    root: &str,
    access: &StoreAccess,
    roll_size: u64,
) -> Result<usize> {
    read_properties(&access.properties).map_err(|why| settings.error("properties", why))?;
    if roll_size > MAX_ROLL_SIZE {
        return Err(settings.error("roll_size", "can be at most 32GiB on S3"));
    }
    if root.len() > MAX_FOLDER_LENGTH / 2 {
        return Err(settings.error("url", "leaves too little of an S3 key for folders; shorten it"));
    }
    Ok(MAX_FOLDER_LENGTH - root.len())
}

impl ObjectProvider for S3 {
    type Client = AmazonS3;

    /// The smallest part that S3 accepts.
    const PART_SIZE: usize = 5 << 20;

    fn client(&self) -> &AmazonS3 {
        &self.clients.with_retries
    }

    fn client_without_retries(&self) -> &AmazonS3 {
        &self.clients.without_retries
    }

    fn url(&self, key: &Path) -> String {
        format!("s3://{}/{key}", self.bucket)
    }

    fn classify(error: &object_store::Error) -> Option<ObjectErrorKind> {
        match explain::error_code(error)?.as_str() {
            "NoSuchBucket" => Some(ObjectErrorKind::BucketMissing),
            "NoSuchUpload" => Some(ObjectErrorKind::UploadMissing),
            "InvalidRange" => Some(ObjectErrorKind::RangePastEnd),
            _ => None,
        }
    }

    fn explain(url: &str, error: &object_store::Error) -> Error {
        explain::explain(url, error)
    }
}
