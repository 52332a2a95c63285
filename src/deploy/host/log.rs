//! One log for all workers of a topology and for its supervisor.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::POLL;
use super::folder::Folder;
use crate::component::Result;
use crate::setup::Operations;

/// How many files there are at most.
const FILES: usize = 5;
/// A longer line is split.
const LONGEST_LINE: u64 = 64 << 10;

#[derive(Clone)]
pub(super) struct Log(Arc<Mutex<Writer>>);

struct Writer {
    folder: Folder,
    operations: Operations,
    /// With its size.
    file: Option<(File, u64)>,
}

impl Log {
    pub fn new(folder: Folder) -> Self {
        Self(Arc::new(Mutex::new(Writer { folder, operations: Operations::default(), file: None })))
    }

    pub fn set(&self, operations: &Operations) {
        self.0.lock().operations = operations.clone();
    }

    /// A line of the supervisor's own.
    pub fn say(&self, level: &str, message: impl std::fmt::Display) {
        let (time, mut writer) = (format!("{:.6}", jiff::Timestamp::now()), self.0.lock());
        let line = match writer.operations.logs_json {
            true => serde_json::json!({ "timestamp": time, "level": level, "message": message.to_string() }).to_string(),
            false => format!("{time} {level:>5} {}", message.to_string().replace('\n', ". ")),
        };
        writer.write("supervisor", &line);
    }

    /// Copies a worker's output until it ends, on a thread of its own.
    pub fn copy(&self, worker: &str, output: impl Read + Send + 'static) -> io::Result<()> {
        let (log, worker, mut output) = (self.clone(), worker.to_owned(), BufReader::new(output));
        let copy = move || {
            let mut line = Vec::new();
            while (&mut output)
                .take(LONGEST_LINE)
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

impl Writer {
    fn write(&mut self, worker: &str, line: &str) {
        let line = if self.operations.logs_json {
            let plain = |_| Map::from_iter([("message".to_owned(), line.into())]);
            let mut fields: Map<String, Value> = serde_json::from_str(line).unwrap_or_else(plain);
            fields.insert("worker".to_owned(), worker.into());
            format!("{}\n", Value::Object(fields))
        } else {
            format!("[{worker}] {line}\n")
        };
        // A full disk must not stop the workers.
        if self.append(line.as_bytes()).is_err() {
            self.file = None;
        }
    }

    fn append(&mut self, line: &[u8]) -> io::Result<()> {
        if self.file.take_if(|(_, size)| *size >= self.operations.log_size).is_some() {
            (1..FILES)
                .rev()
                .for_each(|age| drop(fs::rename(self.folder.log(age - 1), self.folder.log(age))));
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

/// Prints the last lines, and follows across rotations until the topology is killed.
pub(super) fn print(folder: &Folder, tail: usize, follows: bool) -> Result<()> {
    let (mut lines, mut newest) = (VecDeque::new(), None);
    for file in (0..FILES).rev().filter_map(|age| File::open(folder.log(age)).ok()) {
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
        let mut goes_on = follows;
        while goes_on {
            std::thread::sleep(POLL);
            goes_on = folder.exists();
            let inode = |file: &File| file.metadata().map(|metadata| metadata.ino()).ok();
            let present =
                Vec::from_iter((0..FILES).filter_map(|age| File::open(folder.log(age)).ok()));
            let later = present
                .into_iter()
                .take_while(|file| inode(file) != newest.as_ref().and_then(inode));
            for mut file in newest
                .iter()
                .flat_map(File::try_clone)
                .chain(Vec::from_iter(later).into_iter().rev())
                .collect::<Vec<_>>()
            {
                io::copy(&mut file, &mut out)?;
                newest = Some(file);
            }
        }
        Ok(())
    };
    match print() {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
