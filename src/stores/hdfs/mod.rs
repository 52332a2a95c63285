//! A store on HDFS, which publishes a file by renaming it. `location` opens it for `hdfs://` URLs.
//! `explain` turns the client's errors into ours, and `servers` notices which server has stopped
//! answering.
//!
//! The HDFS client waits minutes for a hung call, and all other calls wait behind that one. So each
//! call gets a deadline here, and the client is replaced when a call misses its deadline.

mod explain;
mod servers;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::servers::{CallTarget, HdfsServers};
use crate::base::server_watch::ClientId;
use crate::base::{Error, Result};
use crate::net::client_runtime::ClientRuntime;
use crate::stores::{FolderEntry, Multipart, PublishOutcome, Store, StoreAccess, Upload};

/// The time limit of each call.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// After this long without an answer, the log shows that HDFS is slow.
const SLOW: Duration = Duration::from_secs(5);
/// How many calls of `read_part` and `create` run at once. Each takes a connection to a DataNode.
const SMALL_FILES: usize = 32;
/// The Hadoop property that makes the client use SASL with DataNodes.
const PROTECTION: &str = "dfs.data.transfer.protection";
/// The Hadoop property that lets the client use a NameNode without Kerberos.
const FALLBACK: &str = "ipc.client.fallback-to-simple-auth-allowed";
const FAILOVER_PROVIDER: &str =
    "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";

/// The files under one folder of HDFS.
#[derive(Clone)]
pub(crate) struct Hdfs(Arc<HdfsState>);

/// What a store and its uploads share.
struct HdfsState {
    /// `hdfs://` and the NameNode or nameservice.
    url: String,
    root: String,
    access: StoreAccess,
    /// Whether any call has succeeded, which shows that the credentials were valid.
    has_answered: AtomicBool,
    small_files: Semaphore,
    servers: HdfsServers,
    /// `None` before the first call, and after a missed deadline.
    session: Mutex<Option<Arc<HdfsSession>>>,
    /// When a slow call was last logged.
    last_warning: Mutex<Option<std::time::Instant>>,
}

/// An HDFS client with a runtime of its own. The client's tasks would keep the client and its
/// connections alive for ever, but they end when the runtime is dropped.
struct HdfsSession {
    client: Client,
    _runtime: ClientRuntime,
}

impl Hdfs {
    pub fn new(authority: &str, root: String, mut access: StoreAccess, client: &ClientId) -> Self {
        let properties = &mut access.properties;
        // Never reads from an observer NameNode, whose stale answer could make a taken ledger number look free.
        let provider = format!("dfs.client.failover.proxy.provider.{authority}");
        properties.insert(provider, FAILOVER_PROVIDER.to_owned());
        // A new client must not always begin with the NameNode that hung the last one.
        properties
            .entry(format!("dfs.client.failover.random.order.{authority}"))
            .or_insert("true".into());
        // Makes the client ask the NameNode how to authenticate. A client that does not ask hangs on a
        // NameNode with Kerberos.
        properties.entry("hadoop.security.authentication".into()).or_insert("kerberos".into());
        // Without this fallback, the client refuses a NameNode that has no Kerberos.
        properties.entry(FALLBACK.into()).or_insert("true".into());
        if access.kerberos.is_some() {
            // The client only checks that the property is set, and takes the best protection that a
            // DataNode offers.
            properties.entry(PROTECTION.into()).or_insert("privacy".into());
        }
        Self(Arc::new(HdfsState {
            url: format!("hdfs://{authority}"),
            root,
            access,
            has_answered: AtomicBool::new(false),
            small_files: Semaphore::new(SMALL_FILES),
            servers: HdfsServers::new(authority, client),
            session: Mutex::default(),
            last_warning: Mutex::default(),
        }))
    }

    /// Returns the absolute HDFS path for a path within the store.
    fn path(&self, path: &str) -> String {
        match path {
            "" if !self.0.root.is_empty() => self.0.root.clone(),
            _ => format!("{}/{path}", self.0.root),
        }
    }

    /// Returns the current session, and creates one if there is none.
    fn session(&self) -> Result<Arc<HdfsSession>> {
        let mut slot = self.0.session.lock();
        if let Some(session) = &*slot {
            return Ok(session.clone());
        }
        let runtime = ClientRuntime::new("hdfs")
            .map_err(|error| Error::unavailable(format!("{}: {error}", self.0.url)))?;
        let mut builder = ClientBuilder::new()
            .with_url(&self.0.url)
            .with_config(self.0.access.properties.clone())
            .with_io_runtime(runtime.handle.clone());
        if let Some(kerberos) = &self.0.access.kerberos {
            builder = builder.with_kerberos_principal(&kerberos.principal);
            if let Some(keytab) = &kerberos.keytab {
                builder = builder.with_kerberos_keytab(format!("FILE:{}", keytab.display()));
            }
        }
        let client = builder.build().map_err(|error| {
            let fix = "Give the NameNode's port in `url`, or set HADOOP_CONF_DIR";
            Error::fatal(format!("{}: {error}. {fix}", self.0.url))
        })?;
        Ok(slot.insert(Arc::new(HdfsSession { client, _runtime: runtime })).clone())
    }

    /// Awaits `call`, and fails if it misses the deadline. The store then forgets `session`, so that
    /// the next call gets a new client.
    async fn with_deadline<T>(
        &self,
        session: &Arc<HdfsSession>,
        path: &str,
        target: CallTarget,
        call: impl Future<Output = hdfs_native::Result<T>>,
    ) -> Result<hdfs_native::Result<T>> {
        let mut call = std::pin::pin!(self.0.servers.watch(target, &session.client, call));
        if let Ok(answer) = timeout(SLOW, &mut call).await {
            return Ok(answer);
        }
        self.warn_of_slow_call();
        timeout(CALL_TIMEOUT - SLOW, call).await.map_err(|_| {
            self.0.session.lock().take_if(|current| Arc::ptr_eq(current, session));
            Error::unavailable(format!("{}{path}: no answer in {CALL_TIMEOUT:?}", self.0.url))
        })
    }

    fn warn_of_slow_call(&self) {
        let mut last = self.0.last_warning.lock();
        if last.is_none_or(|last| last.elapsed() > 10 * CALL_TIMEOUT) {
            *last = Some(std::time::Instant::now());
            tracing::warn!("HDFS at {} has not answered for {SLOW:?}; is it running?", self.0.url);
        }
    }

    /// Converts an error of the client. Failed authentication is fatal only if no call has ever
    /// succeeded: credentials that have worked may work again, once the KDC is back or a ticket is renewed.
    fn explain(&self, path: &str, error: &HdfsError) -> Error {
        let place = format!("{}{path}", self.0.url);
        match explain::authentication_failure(error, self.0.access.kerberos.as_ref()) {
            Some(why) if self.0.has_answered.load(Relaxed) => {
                Error::unavailable(format!("{place}: {why}"))
            }
            Some(why) => Error::fatal(format!("{place}: {why}")),
            None if explain::is_hang_up(error)
                && !self.0.access.properties.contains_key(PROTECTION) =>
            {
                let fix =
                    format!("With Kerberos, DataNodes need HADOOP_CONF_DIR or `{PROTECTION}`");
                Error::unavailable(format!("{}. {fix}", explain::explain(&place, error)))
            }
            None => explain::explain(&place, error),
        }
    }

    /// Makes a call to the NameNode.
    async fn call<T>(
        &self,
        path: &str,
        call: impl AsyncFnOnce(&Client) -> hdfs_native::Result<T>,
    ) -> Result<T> {
        self.call_to(CallTarget::NameNode, path, call).await
    }

    /// Makes a call about `path` with the current client, within the deadline.
    async fn call_to<T>(
        &self,
        target: CallTarget,
        path: &str,
        call: impl AsyncFnOnce(&Client) -> hdfs_native::Result<T>,
    ) -> Result<T> {
        let session = self.session()?;
        let answer = self.with_deadline(&session, path, target, call(&session.client)).await?;
        self.0.has_answered.fetch_or(answer.is_ok(), Relaxed);
        answer.map_err(|error| self.explain(path, &error))
    }
}

/// Turns "not found" into `None`.
fn if_found<T>(result: hdfs_native::Result<T>) -> hdfs_native::Result<Option<T>> {
    match result {
        Err(HdfsError::FileNotFound(_)) => Ok(None),
        result => result.map(Some),
    }
}

/// Renames a file, unless the target exists. HDFS reports a missing source and a missing folder of the
/// target in the same way, so both come back as `SourceMissing`.
async fn rename(client: &Client, from: &str, to: &str) -> hdfs_native::Result<PublishOutcome> {
    // `false` forbids overwriting the target.
    match if_found(client.rename(from, to, false).await) {
        Err(HdfsError::AlreadyExists(_)) => Ok(PublishOutcome::TargetExists),
        result => {
            result.map(|done| done.map_or(PublishOutcome::SourceMissing, |()| PublishOutcome::Done))
        }
    }
}

#[async_trait]
impl Store for Hdfs {
    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.read_part(path, 0, usize::MAX).await
    }

    async fn read_part(&self, path: &str, start: u64, length: usize) -> Result<Option<Bytes>> {
        let _permit = self.0.small_files.acquire().await?;
        let path = self.path(path);
        self.call_to(CallTarget::DataNodes, &path, async |client| {
            let Some(file) = if_found(client.read(&path).await)? else { return Ok(None) };
            match length.min(file.file_length().saturating_sub(start as usize)) {
                0 => Ok(Some(Bytes::new())),
                length => file.read_range(start as usize, length).await.map(Some),
            }
        })
        .await
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        Ok(self.size_and_modified(path).await?.map(|(size, _)| size))
    }

    async fn size_and_modified(&self, path: &str) -> Result<Option<(u64, i64)>> {
        let path = self.path(path);
        let status = self.call(&path, async |client| if_found(client.get_file_info(&path).await));
        Ok(status.await?.map(|status| (status.length as u64, status.modification_time as i64)))
    }

    async fn entries(&self, folder: &str) -> Result<Vec<FolderEntry>> {
        let path = self.path(folder);
        // `false` leaves out the content of subfolders.
        let files =
            self.call(&path, async |client| if_found(client.list_status(&path, false).await));
        let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        let files = files.await?.into_iter().flatten();
        Ok(files
            .map(|file| FolderEntry {
                name: name(&file.path),
                size: (!file.isdir).then_some(file.length as u64),
                modified_ms: file.modification_time as i64,
            })
            .collect())
    }

    /// HDFS shows a new file at once, while it is still empty. So the file is written under a
    /// temporary name, and then renamed.
    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        let _permit = self.0.small_files.acquire().await?;
        let temporary = crate::stores::temporary_name(path);
        let length = content.len() as u64;
        let mut file = self.stage(&temporary, path).await?;
        file.write(content).await?;
        file.finish().await?;
        let from = self.path(&temporary);
        let to = self.path(path);
        let lost =
            || Error::unavailable(format!("{}{from} was not written completely", self.0.url));
        if self.size(&temporary).await? != Some(length) {
            return Err(lost());
        }
        match self.call(&to, async |client| rename(client, &from, &to).await).await? {
            PublishOutcome::Done => Ok(true),
            PublishOutcome::TargetExists => self.delete(&temporary).await.map(|()| false),
            PublishOutcome::SourceMissing => Err(lost()),
        }
    }

    async fn stage(&self, path: &str, _name: &str) -> Result<Box<dyn Upload>> {
        let path = self.path(path);
        let session = self.session()?;
        let created = self.with_deadline(
            &session,
            &path,
            CallTarget::NameNode,
            session.client.create(&path, WriteOptions::default()),
        );
        let writer = Some(created.await?.map_err(|error| self.explain(&path, &error))?);
        let runtime = Handle::current();
        Ok(Box::new(HdfsUpload { hdfs: self.clone(), session, path, writer, runtime }))
    }

    async fn publish(&self, from: &str, to: &str, _: Option<&Multipart>) -> Result<PublishOutcome> {
        let from = self.path(from);
        let to = self.path(to);
        self.call(&to, async |client| {
            let renamed = rename(client, &from, &to).await?;
            if renamed != PublishOutcome::SourceMissing
                || if_found(client.get_file_info(&from).await)?.is_none()
            {
                return Ok(renamed);
            }
            // The source exists, so the target's folder is what is missing.
            let folder = to.rsplit_once('/').map_or("/", |(folder, _)| folder);
            // The client applies Hadoop's umask, which by default leaves 755. `true` creates missing
            // parents too.
            client.mkdirs(folder, 0o777, true).await?;
            rename(client, &from, &to).await
        })
        .await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        let path = self.path(path);
        // `true` deletes a folder with its content.
        self.call(&path, async |client| client.delete(&path, true).await).await.map(drop)
    }
}

/// A staged file on HDFS that is being written.
struct HdfsUpload {
    hdfs: Hdfs,
    session: Arc<HdfsSession>,
    path: String,
    /// `None` once the file is closed.
    writer: Option<FileWriter>,
    /// Where the writer is closed if the upload is dropped unfinished.
    runtime: Handle,
}

#[async_trait]
impl Upload for HdfsUpload {
    async fn write(&mut self, chunk: Bytes) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let written = self
            .hdfs
            .with_deadline(
                &self.session,
                &self.path,
                CallTarget::DataNodes,
                writer.write_bytes(chunk),
            )
            .await?;
        written.map(drop).map_err(|error| self.hdfs.explain(&self.path, &error))
    }

    async fn finish(&mut self) -> Result<Option<Multipart>> {
        let Some(writer) = &mut self.writer else { return Ok(None) };
        let closed = self
            .hdfs
            .with_deadline(&self.session, &self.path, CallTarget::DataNodes, writer.close())
            .await?;
        self.writer = None;
        closed.map_err(|error| self.hdfs.explain(&self.path, &error))?;
        self.hdfs.0.servers.note_closed_file();
        Ok(None)
    }
}

/// Closes an unfinished file. A writer that is dropped while open keeps its connection and its
/// heartbeat for ever.
impl Drop for HdfsUpload {
    fn drop(&mut self) {
        if let Some(mut writer) = self.writer.take() {
            let session = self.session.clone();
            self.runtime.spawn(async move {
                let _ = timeout(CALL_TIMEOUT, writer.close()).await;
                // The session's runtime has to outlive the writer.
                drop(writer);
                drop(session);
            });
        }
    }
}
