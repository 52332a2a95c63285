//! The rotating log that a topology's workers and supervisor share.
//!
//! Only the supervisor's process writes it: it copies each worker's output from a pipe, and labels
//! each line with its source. A line that cannot be written is lost, and stops nothing.
//! `topology logs` reads it through `print`.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::POLL;
use super::folder::TopologyFolder;
use crate::base::Result;
use crate::setup::MonitoringSettings;

/// The number of log files that are kept, including the current file.
const MAX_FILES: usize = 5;
/// A longer line is split.
const MAX_LINE_BYTES: u64 = 64 << 10;

/// A handle for writing the log from several threads.
#[derive(Clone)]
pub(super) struct TopologyLog(Arc<Mutex<RotatingWriter>>);

/// Appends to the current file, and rotates the files when it reaches `log_size`.
struct RotatingWriter {
    folder: TopologyFolder,
    monitoring: MonitoringSettings,
    /// The current file, if it is open, and its size in bytes.
    file: Option<(File, u64)>,
}

impl TopologyLog {
    pub fn new(folder: TopologyFolder) -> Self {
        Self(Arc::new(Mutex::new(RotatingWriter {
            folder,
            monitoring: MonitoringSettings::default(),
            file: None,
        })))
    }

    /// Sets the log's format and file size from a version's settings.
    pub fn configure(&self, monitoring: &MonitoringSettings) {
        self.0.lock().monitoring = monitoring.clone();
    }

    /// Writes a line from the supervisor.
    pub fn write_own(&self, level: &str, message: impl std::fmt::Display) {
        let time = format!("{:.6}", jiff::Timestamp::now());
        let mut writer = self.0.lock();
        let line = match writer.monitoring.logs_json {
            true => serde_json::json!({ "timestamp": time, "level": level, "message": message.to_string() }).to_string(),
            false => format!("{time} {level:>5} {}", message.to_string().replace('\n', ". ")),
        };
        writer.write("supervisor", &line);
    }

    /// Starts a thread that copies a worker's output to the log until the output ends.
    pub fn copy(&self, worker: &str, output: impl Read + Send + 'static) -> io::Result<()> {
        let log = self.clone();
        let worker = worker.to_owned();
        let mut output = BufReader::new(output);
        let copy = move || {
            let mut line = Vec::new();
            while (&mut output)
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut line)
                .is_ok_and(|read| read > 0)
            {
                log.0.lock().write(&worker, String::from_utf8_lossy(&line).trim_end());
                line.clear();
            }
        };
        std::thread::Builder::new().spawn(copy).map(drop)
    }
}

impl RotatingWriter {
    fn write(&mut self, worker: &str, line: &str) {
        let line = if self.monitoring.logs_json {
            let plain = |_| Map::from_iter([("message".to_owned(), line.into())]);
            let mut fields: Map<String, Value> = serde_json::from_str(line).unwrap_or_else(plain);
            fields.insert("worker".to_owned(), worker.into());
            format!("{}\n", Value::Object(fields))
        } else {
            format!("[{worker}] {line}\n")
        };
        // A full disk must not stop the workers. The file is reopened for the next line.
        if self.append(line.as_bytes()).is_err() {
            self.file = None;
        }
    }

    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        if self.file.take_if(|(_, size)| *size >= self.monitoring.log_size).is_some() {
            for age in (1..MAX_FILES).rev() {
                _ = fs::rename(self.folder.log(age - 1), self.folder.log(age));
            }
        }
        let (file, size) = match &mut self.file {
            Some(open) => open,
            None => {
                let file = File::options().append(true).create(true).open(self.folder.log(0))?;
                let size = file.metadata()?.len();
                self.file.insert((file, size))
            }
        };
        *size += line.len() as u64;
        file.write_all(line)
    }
}

/// Opens all log files, newest first. A concurrent rotation could duplicate or reorder them, so
/// this repeats until two attempts in a row find the same files.
fn open_all(folder: &TopologyFolder) -> Vec<File> {
    let open_each =
        || Vec::from_iter((0..MAX_FILES).filter_map(|age| File::open(folder.log(age)).ok()));
    let mut files = open_each();
    loop {
        let again = open_each();
        if files.iter().map(inode).eq(again.iter().map(inode)) {
            return files;
        }
        files = again;
    }
}

fn inode(file: &File) -> Option<u64> {
    file.metadata().map(|metadata| metadata.ino()).ok()
}

/// Copies the unread part of `newest`, and all files that are newer, to `out`. Sets `newest` to the
/// last file copied.
fn copy_new_lines(
    folder: &TopologyFolder,
    newest: &mut Option<File>,
    out: &mut impl Write,
) -> io::Result<()> {
    let mut files = open_all(folder);
    let known_inode = newest.as_ref().and_then(inode);
    files.truncate(files.iter().take_while(|file| inode(file) != known_inode).count());
    for mut file in newest.take().into_iter().chain(files.into_iter().rev()) {
        io::copy(&mut file, out)?;
        *newest = Some(file);
    }
    Ok(())
}

/// Prints the last `tail` lines. If `follows` is set, keeps printing across rotations until the
/// topology is killed.
pub(super) fn print(folder: &TopologyFolder, tail: usize, follows: bool) -> Result<()> {
    let mut lines = VecDeque::new();
    let mut newest = None;
    for file in open_all(folder).into_iter().rev() {
        for line in BufReader::new(&file).split(b'\n') {
            lines.push_back(line?);
            if lines.len() > tail {
                lines.pop_front();
            }
        }
        newest = Some(file);
    }
    let mut out = io::stdout().lock();
    let mut print = || -> io::Result<()> {
        lines.iter().try_for_each(|line| out.write_all(line).and_then(|()| writeln!(out)))?;
        let mut keep_following = follows;
        while keep_following {
            std::thread::sleep(POLL);
            keep_following = folder.exists();
            copy_new_lines(folder, &mut newest, &mut out)?;
        }
        Ok(())
    };
    match print() {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_follower_sees_no_line_twice_or_out_of_order_however_fast_the_log_rotates() {
        let dir = tempfile::tempdir().unwrap();
        let folder = TopologyFolder(dir.path().to_owned());
        let log = TopologyLog::new(folder.clone());
        log.configure(&MonitoringSettings { log_size: 1, ..MonitoringSettings::default() });
        let writer = std::thread::spawn(move || {
            (0..5000).for_each(|line| log.0.lock().write("w", &line.to_string()));
        });
        let mut newest = None;
        let mut out = Vec::new();
        let mut keep_following = true;
        while keep_following {
            keep_following = !writer.is_finished();
            copy_new_lines(&folder, &mut newest, &mut out).unwrap();
        }
        let number = |line: &str| line["[w] ".len()..].parse::<u32>().unwrap();
        let numbers = Vec::from_iter(str::from_utf8(&out).unwrap().lines().map(number));
        assert!(numbers.is_sorted_by(|a, b| a < b) && numbers.ends_with(&[4999]), "{numbers:?}");
    }
}
