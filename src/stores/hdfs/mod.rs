//! A store on HDFS. The client waits minutes for a hung call, which blocks all others. So each call
//! gets a deadline here, and the client is replaced when one passes.

mod explain;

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

use crate::base::scheduler::Outage;
use crate::base::{Error, Result};
use crate::net::client_runtime::ClientRuntime;
use crate::stores::StoreAccess;
use crate::stores::{Listed, Multipart, Published, Store, Upload};

const DEADLINE: Duration = Duration::from_secs(30);
/// After this long without an answer, the log and the status say who is being waited for.
const SLOW: Duration = Duration::from_secs(5);
/// How many files of ledgers are read or written at once. Each takes a connection to a DataNode.
const SMALL_FILES: usize = 32;
const PROTECTION: &str = "dfs.data.transfer.protection";
const FALLBACK: &str = "ipc.client.fallback-to-simple-auth-allowed";
const FAILOVER_PROVIDER: &str =
    "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider";

#[derive(Clone)]
pub(crate) struct Hdfs(Arc<Inner>);

struct Inner {
    /// `hdfs://` and the NameNode or nameservice.
    url: String,
    root: String,
    access: StoreAccess,
    has_answered: AtomicBool,
    small_files: Semaphore,
    client: Mutex<Option<Arc<Session>>>,
    last_complaint: Mutex<Option<std::time::Instant>>,
}

/// A client's tasks keep it and its connections alive for ever. So it gets a runtime of its own,
/// and they end with that.
struct Session {
    client: Client,
    _runtime: ClientRuntime,
}

impl Hdfs {
    pub fn new(authority: &str, root: String, mut access: StoreAccess) -> Self {
        let properties = &mut access.properties;
        // An observer's stale answer could make a taken ledger number look free.
        let provider = format!("dfs.client.failover.proxy.provider.{authority}");
        properties.insert(provider, FAILOVER_PROVIDER.to_owned());
        // A new client must not always begin with the NameNode that hung the last one.
        properties
            .entry(format!("dfs.client.failover.random.order.{authority}"))
            .or_insert("true".into());
        // This asks the NameNode how to log in. A client that does not ask hangs on a secure one.
        properties.entry("hadoop.security.authentication".into()).or_insert("kerberos".into());
        // Without this fallback, the client refuses a NameNode that has no Kerberos.
        properties.entry(FALLBACK.into()).or_insert("true".into());
        if access.login.is_some() {
            // The client only looks whether it is set, and takes the best that a DataNode offers.
            properties.entry(PROTECTION.into()).or_insert("privacy".into());
        }
        let url = format!("hdfs://{authority}");
        let has_answered = AtomicBool::new(false);
        let client = Mutex::default();
        let last_complaint = Mutex::default();
        Self(Arc::new(Inner {
            url,
            root,
            access,
            has_answered,
            small_files: Semaphore::new(SMALL_FILES),
            client,
            last_complaint,
        }))
    }

    fn path(&self, path: &str) -> String {
        match path {
            "" if !self.0.root.is_empty() => self.0.root.clone(),
            _ => format!("{}/{path}", self.0.root),
        }
    }

    fn client(&self) -> Result<Arc<Session>> {
        let mut slot = self.0.client.lock();
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        let runtime = ClientRuntime::new("hdfs")
            .map_err(|error| Error::unavailable(format!("{}: {error}", self.0.url)))?;
        let mut builder = ClientBuilder::new()
            .with_url(&self.0.url)
            .with_config(self.0.access.properties.clone())
            .with_io_runtime(runtime.handle.clone());
        if let Some(login) = &self.0.access.login {
            builder = builder.with_kerberos_principal(&login.principal);
            if let Some(keytab) = &login.keytab {
                builder = builder.with_kerberos_keytab(format!("FILE:{}", keytab.display()));
            }
        }
        let client = builder.build().map_err(|error| {
            let fix = "Give the NameNode's port in `url`, or set HADOOP_CONF_DIR";
            Error::fatal(format!("{}: {error}. {fix}", self.0.url))
        })?;
        Ok(slot.insert(Arc::new(Session { client, _runtime: runtime })).clone())
    }

    /// The outer error is a missed deadline.
    async fn patiently<T>(
        &self,
        client: &Arc<Session>,
        path: &str,
        call: impl Future<Output = T>,
    ) -> Result<T> {
        let mut call = std::pin::pin!(call);
        if let Ok(answer) = timeout(SLOW, &mut call).await {
            return Ok(answer);
        }
        self.complain();
        let silence =
            |time| Error::unavailable(format!("{}{path}: no answer in {time:?}", self.0.url));
        let _shown = Outage::for_pending_call("a call to HDFS".to_owned(), silence(SLOW));
        timeout(DEADLINE - SLOW, call).await.map_err(|_| {
            self.0.client.lock().take_if(|current| Arc::ptr_eq(current, client));
            silence(DEADLINE)
        })
    }

    fn complain(&self) {
        let mut last = self.0.last_complaint.lock();
        if last.is_none_or(|last| last.elapsed() > 10 * DEADLINE) {
            *last = Some(std::time::Instant::now());
            tracing::warn!("HDFS at {} has not answered for {SLOW:?}; is it running?", self.0.url);
        }
    }

    /// A login that has worked may work again, once the KDC is back or a ticket is renewed.
    fn explain(&self, path: &str, error: &HdfsError) -> Error {
        let place = format!("{}{path}", self.0.url);
        match explain::refusal(error, self.0.access.login.as_ref()) {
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

    async fn call<T>(
        &self,
        path: &str,
        call: impl AsyncFnOnce(&Client) -> hdfs_native::Result<T>,
    ) -> Result<T> {
        let client = self.client()?;
        let answer = self.patiently(&client, path, call(&client.client)).await?;
        self.0.has_answered.fetch_or(answer.is_ok(), Relaxed);
        answer.map_err(|error| self.explain(path, &error))
    }
}

fn if_found<T>(result: hdfs_native::Result<T>) -> hdfs_native::Result<Option<T>> {
    match result {
        Err(HdfsError::FileNotFound(_)) => Ok(None),
        result => result.map(Some),
    }
}

/// A missing source and a missing folder for the target give the same error.
async fn rename(client: &Client, from: &str, to: &str) -> hdfs_native::Result<Published> {
    match if_found(client.rename(from, to, false).await) {
        Err(HdfsError::AlreadyExists(_)) => Ok(Published::TargetExists),
        result => result.map(|done| done.map_or(Published::SourceMissing, |()| Published::Done)),
    }
}

#[async_trait]
impl Store for Hdfs {
    async fn read(&self, path: &str) -> Result<Option<Bytes>> {
        self.read_part(path, 0, usize::MAX).await
    }

    async fn read_part(&self, path: &str, start: u64, length: usize) -> Result<Option<Bytes>> {
        let _turn = self.0.small_files.acquire().await?;
        let path = self.path(path);
        self.call(&path, async |client| {
            let Some(file) = if_found(client.read(&path).await)? else { return Ok(None) };
            match length.min(file.file_length().saturating_sub(start as usize)) {
                0 => Ok(Some(Bytes::new())),
                length => file.read_range(start as usize, length).await.map(Some),
            }
        })
        .await
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        Ok(self.stamp(path).await?.map(|(size, _)| size))
    }

    async fn stamp(&self, path: &str) -> Result<Option<(u64, i64)>> {
        let path = self.path(path);
        let status = self.call(&path, async |client| if_found(client.get_file_info(&path).await));
        Ok(status.await?.map(|status| (status.length as u64, status.modification_time as i64)))
    }

    async fn entries(&self, folder: &str) -> Result<Vec<Listed>> {
        let path = self.path(folder);
        let files =
            self.call(&path, async |client| if_found(client.list_status(&path, false).await));
        let name = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        let files = files.await?.into_iter().flatten();
        Ok(files
            .map(|file| Listed {
                name: name(&file.path),
                size: (!file.isdir).then_some(file.length as u64),
                modified_ms: file.modification_time as i64,
            })
            .collect())
    }

    /// Creating a file shows it at once, still empty. So it is written aside and renamed.
    async fn create(&self, path: &str, content: Bytes) -> Result<bool> {
        let _turn = self.0.small_files.acquire().await?;
        let draft = crate::stores::draft_of(path);
        let length = content.len() as u64;
        let mut file = self.stage(&draft, path).await?;
        file.write(content).await?;
        file.finish().await?;
        let from = self.path(&draft);
        let to = self.path(path);
        let lost = || Error::unavailable(format!("{}{from} was not written whole", self.0.url));
        if self.size(&draft).await? != Some(length) {
            return Err(lost());
        }
        match self.call(&to, async |client| rename(client, &from, &to).await).await? {
            Published::Done => Ok(true),
            Published::TargetExists => self.delete(&draft).await.map(|()| false),
            Published::SourceMissing => Err(lost()),
        }
    }

    async fn stage(&self, path: &str, _name: &str) -> Result<Box<dyn Upload>> {
        let path = self.path(path);
        let client = self.client()?;
        let created =
            self.patiently(&client, &path, client.client.create(&path, WriteOptions::default()));
        let writer = Some(created.await?.map_err(|error| self.explain(&path, &error))?);
        let runtime = Handle::current();
        Ok(Box::new(HdfsUpload { hdfs: self.clone(), client, path, writer, runtime }))
    }

    async fn publish(&self, from: &str, to: &str, _: Option<&Multipart>) -> Result<Published> {
        let from = self.path(from);
        let to = self.path(to);
        self.call(&to, async |client| {
            let renamed = rename(client, &from, &to).await?;
            if renamed != Published::SourceMissing
                || if_found(client.get_file_info(&from).await)?.is_none()
            {
                return Ok(renamed);
            }
            let folder = to.rsplit_once('/').map_or("/", |(folder, _)| folder);
            // The client applies Hadoop's umask, which by default leaves 755.
            client.mkdirs(folder, 0o777, true).await?;
            rename(client, &from, &to).await
        })
        .await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        let path = self.path(path);
        self.call(&path, async |client| client.delete(&path, true).await).await.map(drop)
    }
}

struct HdfsUpload {
    hdfs: Hdfs,
    client: Arc<Session>,
    path: String,
    /// `None` once it is closed.
    writer: Option<FileWriter>,
    runtime: Handle,
}

#[async_trait]
impl Upload for HdfsUpload {
    async fn write(&mut self, chunk: Bytes) -> Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        let written =
            self.hdfs.patiently(&self.client, &self.path, writer.write_bytes(chunk)).await?;
        written.map(drop).map_err(|error| self.hdfs.explain(&self.path, &error))
    }

    async fn finish(&mut self) -> Result<Option<Multipart>> {
        let Some(writer) = &mut self.writer else { return Ok(None) };
        let closed = self.hdfs.patiently(&self.client, &self.path, writer.close()).await?;
        self.writer = None;
        closed.map(|()| None).map_err(|error| self.hdfs.explain(&self.path, &error))
    }
}

/// A writer that is dropped open keeps its connection and its heartbeat for ever.
impl Drop for HdfsUpload {
    fn drop(&mut self) {
        if let Some(mut writer) = self.writer.take() {
            let session = self.client.clone();
            self.runtime.spawn(async move {
                drop((timeout(DEADLINE, writer.close()).await, writer, session))
            });
        }
    }
}
