//! What [`ObjectStorage`](super::ObjectStorage) needs from one cloud service, such as S3: its
//! clients, and the meaning of its errors. `stores::s3` has the only implementation.

use object_store::ObjectStore;
use object_store::multipart::MultipartStore;
use object_store::path::Path;

use crate::base::Error;

/// One bucket of an object storage service.
///
/// The service must support conditional puts (`PutMode::Create`), and must keep a multipart upload
/// invisible until it is completed.
pub(crate) trait ObjectProvider: Send + Sync + 'static {
    type Client: ObjectStore + MultipartStore;

    /// The size of each part of a multipart upload, except the last.
    const PART_SIZE: usize;

    /// Returns the client for most requests, which may retry for a short time.
    fn client(&self) -> &Self::Client;

    /// Returns a client that never repeats a request, for conditional puts. A repeated put could find
    /// the object that its first attempt created, and report that another writer has won.
    fn client_without_retries(&self) -> &Self::Client;

    /// Returns the URL of an object, for messages.
    fn url(&self, key: &Path) -> String;

    /// Recognizes the errors that the variants of `object_store::Error` do not tell apart.
    fn classify(error: &object_store::Error) -> Option<ObjectErrorKind>;

    /// Converts an error about the object at `url`. Errors that a person has to fix are fatal, and all
    /// others count as an outage. The message must not reveal credentials.
    fn explain(url: &str, error: &object_store::Error) -> Error;
}

/// An error of a service that the store handles in its own way.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ObjectErrorKind {
    /// The bucket does not exist, as opposed to one object.
    BucketMissing,
    /// The multipart upload does not exist: it was completed or aborted.
    UploadMissing,
    /// A read starts at or after the end of the object.
    RangePastEnd,
}
