//! Tests of Avro input and of Parquet and Avro files, checked against other implementations.
//! Confluent's serializer writes the input, and Spark, Polars, pyarrow, DuckDB and fastavro read
//! the output. This file has the helpers that call those through Python.
//!
//! - `formats` tests types, schema versions and shaping.
//! - `registry` tests the Schema Registry client, against the mock in `registry.py`.
//! - `framings` tests the headers and encodings that Avro and JSON come in, as `framings.py` writes them.
//! - `producers` tests Avro, Protobuf and JSON Schema through a real registry.
//! - `readers` tests that tables stay readable while their schemas change.
//! - `csv_and_bytes` tests Parquet from CSV and from raw messages, and keys of another format.
//! - `inferred` tests columns that are inferred from JSON.
//! - `faults` tests kills and freezes.

mod csv_and_bytes;
mod faults;
mod formats;
mod framings;
mod inferred;
mod producers;
mod readers;
mod registry;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::program;
use crate::support::{FileTree, Job, Process, certificates, repository, stdout_of, wait_until};

fn python(script: &str) -> Command {
    let mut python = Command::new(program("PYTHON"));
    python.arg("-B").arg(repository("tests/extra/lake").join(script));
    python
}

/// Runs a command of `clients.py`, and returns its output.
fn clients(arguments: &[&str]) -> String {
    stdout_of(python("clients.py").args(arguments))
}

/// A job that reads Avro, with a mock Schema Registry of its own at `url`.
struct AvroJob {
    job: Job,
    url: String,
    _registry: Process,
}

impl AvroJob {
    /// `settings` are appended inside `[parse]`.
    fn new(settings: &str) -> Self {
        Self::with_tls(&[], settings)
    }

    /// Like [`AvroJob::new`]. `tls` are the last arguments of `registry.py`.
    fn with_tls(tls: &[&Path], settings: &str) -> Self {
        let job = Job::new(&format!("[parse]\nformat = 'avro'\nregistry = 'REGISTRY'\n{settings}"));
        let registry = job.start_program(python("registry.py").arg(job.path("")).args(tls));
        wait_until("the registry listens", || registry.output().ends_with('\n'));
        let scheme = if tls.is_empty() { "http" } else { "https" };
        let url = format!("{scheme}://127.0.0.1:{}", registry.output().trim());
        job.write(
            "job.toml",
            &fs::read_to_string(job.path("job.toml")).unwrap().replace("REGISTRY", &url),
        );
        Self { job, url, _registry: registry }
    }

    /// Produces records with Confluent's serializer. Each is an index into `schemas`, a partition
    /// and a value.
    fn send(&self, schemas: &[Value], records: impl IntoIterator<Item = (usize, i32, Value)>) {
        let plan = json!({ "schemas": schemas, "records": Vec::from_iter(records) });
        self.job.write("plan.json", &plan.to_string());
        let mut send = python("clients.py");
        send.args(["send", &self.url, &self.job.name]).arg(self.job.path("plan.json"));
        stdout_of(send.args(self.url.starts_with("https").then(|| certificates().join("ca.pem"))));
    }
}

/// Returns the Avro schema of a record with these fields.
fn record(name: &str, fields: &[(&str, Value)]) -> Value {
    let fields = fields.iter().map(|(name, kind)| json!({ "name": name, "type": kind }));
    json!({ "type": "record", "name": name, "fields": Vec::from_iter(fields) })
}

/// A Parquet or Avro file as pyarrow or fastavro reads it. `groups` is the number of Parquet row
/// groups.
#[derive(Debug, Deserialize)]
struct DataFile {
    codec: String,
    rows: Vec<Value>,
    groups: Option<usize>,
}

/// Reads the Parquet and Avro files below a folder, and returns them by their paths.
fn read(folder: &Path) -> BTreeMap<String, DataFile> {
    serde_json::from_str(&clients(&["read", folder.to_str().unwrap()])).unwrap()
}

fn read_tree(tree: &FileTree) -> BTreeMap<String, DataFile> {
    let copy = tempfile::tempdir().unwrap();
    for (name, content) in tree.data() {
        fs::create_dir_all(copy.path().join(name).parent().unwrap()).unwrap();
        fs::write(copy.path().join(name), content).unwrap();
    }
    read(copy.path())
}

/// Returns the rows of the files whose paths begin with `prefix`, in the order of the paths.
fn rows<'a>(files: &'a BTreeMap<String, DataFile>, prefix: &str) -> Vec<&'a Value> {
    files
        .iter()
        .filter(|(name, _)| name.starts_with(prefix))
        .flat_map(|(_, file)| &file.rows)
        .collect()
}

/// Returns the settings of a file sink that writes to `data/{name}` in the job's folder.
fn sink(name: &str, format: &str, more: &str) -> String {
    format!(
        "[[files]]\nname = '{name}'\nurl = 'file://./data'\npath = '{name}'\nformat = '{format}'\n{more}\n"
    )
}
