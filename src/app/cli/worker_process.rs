//! Reads the arguments and the variables of a running worker from Linux's `/proc`, for
//! `--like-worker`.
//!
//! A command from the web page may be run after its worker has ended, when the process id belongs
//! to another process. Taking that process's variables would be unsafe: root may read those of any
//! user, and one such as `LD_PRELOAD` would run that user's code. So the process must be a `run`
//! command of the same user.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags};

use crate::app::deploy::host::Environment;
use crate::base::{Error, Result};

/// How a worker was started.
pub(super) struct WorkerProcess {
    /// The first argument is the program.
    pub arguments: Vec<OsString>,
    pub environment: Environment,
}

impl WorkerProcess {
    pub fn read(pid: u32) -> Result<Self> {
        let refusal = |why: &str| {
            Error::settings(format!(
                "--like-worker: the process {pid} {why}. Leave the flag out, and give the worker's variables and --set flags yourself"
            ))
        };
        let unreadable =
            |error: io::Error| refusal(&format!("has ended, or is not yours: {error}"));
        // All reads go through one open `/proc/PID`, so that they describe the same process even if
        // its id is reused meanwhile.
        let folder = File::open(format!("/proc/{pid}")).map_err(unreadable)?;
        let read = |name: &str| read_in(&folder, name).map_err(unreadable);

        let user = rustix::process::geteuid().as_raw();
        if !runs_as(&String::from_utf8_lossy(&read("status")?), user) {
            return Err(refusal("belongs to another user"));
        }
        let arguments = Vec::from_iter(split_at_nul(&read("cmdline")?).map(to_os_string));
        if arguments.get(1).is_none_or(|command| command != "run") {
            return Err(refusal("is not a worker that was started with `run`"));
        }
        let environment = split_at_nul(&read("environ")?).filter_map(split_variable).collect();
        Ok(Self { arguments, environment })
    }
}

fn read_in(folder: &File, name: &str) -> io::Result<Vec<u8>> {
    let file = rustix::fs::openat(folder, name, OFlags::RDONLY, Mode::empty())?;
    let mut bytes = Vec::new();
    File::from(file).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Whether the real, effective, saved and file system user ids in a `/proc/PID/status` are all
/// `user`. The owner of the files in `/proc/PID` is no proof, because Linux shows root as the owner
/// once a process has turned off its `dumpable` flag.
fn runs_as(status: &str, user: u32) -> bool {
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"));
    ids.is_some_and(|ids| ids.split_whitespace().all(|id| id.parse() == Ok(user)))
}

/// Splits a list in which each item ends with a NUL byte.
fn split_at_nul(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|&byte| byte == 0)
}

/// Splits `NAME=VALUE`.
fn split_variable(variable: &[u8]) -> Option<(OsString, OsString)> {
    let equals = variable.iter().position(|&byte| byte == b'=')?;
    Some((to_os_string(&variable[..equals]), to_os_string(&variable[equals + 1..])))
}

fn to_os_string(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).to_owned()
}

#[test]
fn a_process_is_the_users_only_if_all_its_user_ids_are() {
    let status = |ids: &str| format!("Name:\ttopology\nUid:\t{ids}\nGid:\t0\t0\t0\t0\n");
    assert!(runs_as(&status("0\t0\t0\t0"), 0));
    assert!(!runs_as(&status("1000\t1000\t1000\t1000"), 0));
    // A setuid program has the variables of the user who started it.
    assert!(!runs_as(&status("1000\t0\t0\t0"), 0));
    assert!(!runs_as("", 0));
}
