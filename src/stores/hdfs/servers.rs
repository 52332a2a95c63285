//! Watches the servers of HDFS for the worker's status, and tells a silent NameNode from a silent
//! DataNode.
//!
//! A call that reads or writes a file's content talks to both, and the client does not reveal which
//! of them it is waiting for, nor the DataNode's address. So when such a call is slow, the NameNode is
//! asked a question of its own. If the NameNode answers, the call is waiting for a DataNode.

use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use hdfs_native::{Client, HdfsError};
use tokio::time::timeout;

use crate::base::server_watch::{ClientId, RequestEnd, ServerWatch};

/// How long a call that involves DataNodes may take before the NameNode is asked.
const PROBE_DELAY: Duration = Duration::from_secs(1);

/// The servers that a call needs.
#[derive(Clone, Copy)]
pub(super) enum CallTarget {
    NameNode,
    /// DataNodes, and possibly the NameNode too.
    DataNodes,
}

/// The watches of one store.
pub(super) struct HdfsServers {
    name_node: ServerWatch,
    data_nodes: ServerWatch,
}

impl HdfsServers {
    /// `authority` is the NameNode's host and port, or a nameservice.
    pub fn new(authority: &str, client: &ClientId) -> Self {
        Self {
            name_node: ServerWatch::new(client.clone(), authority),
            data_nodes: ServerWatch::new(client.clone(), format!("a DataNode of {authority}")),
        }
    }

    /// Awaits `call`, which is a call of `client`.
    pub async fn watch<T>(
        &self,
        target: CallTarget,
        client: &Client,
        call: impl Future<Output = hdfs_native::Result<T>>,
    ) -> hdfs_native::Result<T> {
        if let CallTarget::NameNode = target {
            return watch_call(&self.name_node, call).await;
        }
        let mut call = pin!(call);
        // A quick call is no sign of life, because a write may only have filled a buffer.
        if let Ok(result) = timeout(PROBE_DELAY, &mut call).await {
            return result;
        }
        let probe = Box::pin(watch_call(&self.name_node, client.get_file_info("/")));
        match select(call, probe).await {
            Either::Left((result, _)) => result,
            Either::Right((_, call)) => watch_call(&self.data_nodes, call).await,
        }
    }

    /// Records that a file has been written to its end, which takes the answers of its DataNodes.
    pub fn note_closed_file(&self) {
        self.data_nodes.note_answer();
    }
}

async fn watch_call<T>(
    watch: &ServerWatch,
    call: impl Future<Output = hdfs_native::Result<T>>,
) -> hdfs_native::Result<T> {
    let mut pending = watch.begin();
    let result = call.await;
    pending.ends_as(match result {
        Err(HdfsError::IOError(_) | HdfsError::DataTransferError(_)) => RequestEnd::Failed,
        _ => RequestEnd::Answered,
    });
    result
}
