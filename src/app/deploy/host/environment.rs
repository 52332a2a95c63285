//! Gives a command, such as `audit`, the environment variables of a submitted version.
//!
//! The variables may be secrets, so the supervisor keeps them only in memory. The command creates a
//! named pipe in the topology's folder, which only its owner can enter, and asks the supervisor to
//! write them there. They reach neither a disk nor a socket.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::files;
use super::folder::TopologyFolder;
use super::supervisor::{SupervisorCommand, SupervisorRequest};
use crate::base::Result;

/// How long a command waits for a supervisor, which may be frozen.
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);

/// The names and values of environment variables.
pub(crate) type Environment = Vec<(OsString, OsString)>;

/// The variables of each version, shared with the supervisor's thread that reads requests. That
/// thread can answer during a rollout too.
#[derive(Clone, Default)]
pub(super) struct RememberedEnvironments(Arc<Mutex<BTreeMap<u64, Environment>>>);

impl RememberedEnvironments {
    pub fn insert(&self, version: u64, environment: Environment) {
        self.0.lock().insert(version, environment);
    }

    /// Writes a version's variables to the pipe of the request `id`, on a thread of its own,
    /// because the command may never read them.
    pub fn send(&self, folder: &TopologyFolder, version: u64, id: u64) {
        let environment = self.0.lock().get(&version).cloned().unwrap_or_default();
        let path = folder.reply_pipe(id);
        let write = move || -> std::io::Result<()> {
            let line = serde_json::to_string(&environment)? + "\n";
            files::connect_to_pipe(&path)?.write_all(line.as_bytes())
        };
        _ = std::thread::Builder::new().spawn(write);
    }
}

/// Asks the supervisor for a version's variables. Returns none if no supervisor answers, and the
/// command then has only its own.
pub(super) fn request(folder: &TopologyFolder, version: u64) -> Result<Environment> {
    if !folder.is_supervised() || !folder.state()?.sends_environment {
        return Ok(Environment::new());
    }
    let id = fastrand::u64(..);
    let path = folder.reply_pipe(id);
    let pipe = files::listen_on_pipe(&path)?;
    let (sender, reply) = crossbeam_channel::bounded(1);
    std::thread::Builder::new().spawn(move || sender.send(BufReader::new(pipe).lines().next()))?;
    let sent =
        folder.send(&SupervisorRequest::new(SupervisorCommand::SendEnvironment { id, version }));
    let line = sent.ok().and_then(|()| reply.recv_timeout(REPLY_TIMEOUT).ok()??.ok());
    _ = std::fs::remove_file(&path);
    Ok(line.and_then(|line| serde_json::from_str(&line).ok()).unwrap_or_default())
}
