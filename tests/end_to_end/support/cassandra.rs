//! A Cassandra client for the tests, and jobs that write to a table of their own in the keyspace
//! `tests`.

use std::sync::LazyLock;

use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::{Job, json, wait_until};

pub const KEYSPACE: &str = "CREATE KEYSPACE IF NOT EXISTS tests WITH replication = \
                            {'class': 'SimpleStrategy', 'replication_factor': 1};";

/// A blocking connection to one of the test servers.
pub struct Cassandra {
    runtime: Runtime,
    session: Session,
}

/// The server that needs no credentials.
pub static CASSANDRA: LazyLock<Cassandra> =
    LazyLock::new(|| Cassandra::connect(9042).expect("run scripts/test"));

impl Cassandra {
    /// Connects to the server that requires a password, on port 9142. Retries, since that server
    /// creates its user a moment after it starts.
    pub fn authenticated() -> Self {
        let mut authenticated = None;
        wait_until("the locked server has its user", || {
            authenticated = Self::connect(9142);
            authenticated.is_some()
        });
        authenticated.unwrap()
    }

    fn connect(port: u16) -> Option<Self> {
        let runtime = Runtime::new().unwrap();
        let builder = SessionBuilder::new()
            .known_node(format!("127.0.0.1:{port}"))
            .user("cassandra", "cassandra");
        let session = runtime.block_on(builder.build()).ok()?;
        Some(Self { runtime, session })
    }

    /// Runs a CQL statement, in which `NAME` is replaced by the job's table.
    pub fn execute(&self, job: &Job, statement: &str) {
        let statement = statement.replace("NAME", &format!("tests.{}", job.name));
        self.runtime.block_on(self.session.query_unpaged(statement, ())).unwrap();
    }

    /// Returns the job's rows as the server formats them for `SELECT JSON`. `rest` follows the
    /// table's name in the query.
    pub fn texts(&self, job: &Job, columns: &str, rest: &str) -> Vec<String> {
        self.texts_of(&job.name, columns, rest)
    }

    /// Like [`texts`](Self::texts), for any table of the keyspace `tests`.
    pub fn texts_of(&self, table: &str, columns: &str, rest: &str) -> Vec<String> {
        let query = format!("SELECT JSON {columns} FROM tests.{table} {rest}");
        let rows = self
            .runtime
            .block_on(self.session.query_unpaged(query, ()))
            .unwrap()
            .into_rows_result()
            .unwrap();
        rows.rows::<(String,)>().unwrap().map(|row| row.unwrap().0).collect()
    }

    /// Returns the job's rows, sorted by `id`.
    pub fn rows(&self, job: &Job, columns: &str) -> Vec<Value> {
        let mut rows: Vec<_> = self.texts(job, columns, "").iter().map(|text| json(text)).collect();
        rows.sort_by_cached_key(|row| (row["id"].as_i64(), row["id"].to_string()));
        rows
    }
}

/// Returns a job that writes to a new table with these columns. `settings` are appended inside
/// `[cassandra]`.
pub fn job_with_table(columns: &str, settings: &str) -> Job {
    let job = Job::new(&format!(
        "[cassandra]\nhosts = ['127.0.0.1:9042']\ntable = 'tests.NAME'\nschema = 'schema.cql'\n{settings}"
    ));
    job.write("schema.cql", &format!("{KEYSPACE}\nCREATE TABLE tests.NAME ({columns});"));
    job
}
