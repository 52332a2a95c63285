use std::sync::LazyLock;

use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::{Job, json, wait_until};

pub const KEYSPACE: &str = "CREATE KEYSPACE IF NOT EXISTS tests WITH replication = \
                            {'class': 'SimpleStrategy', 'replication_factor': 1};";

pub struct Cassandra(Runtime, Session);

pub static CASSANDRA: LazyLock<Cassandra> =
    LazyLock::new(|| Cassandra::connect(9042).expect("run scripts/test"));

impl Cassandra {
    /// The server that asks for a password. It makes its user a moment after it starts.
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
        Some(Self(runtime, session))
    }

    /// `NAME` stands for the job's table.
    pub fn execute(&self, job: &Job, statement: &str) {
        let statement = statement.replace("NAME", &format!("tests.{}", job.name));
        self.0.block_on(self.1.query_unpaged(statement, ())).unwrap();
    }

    /// Rows as the server itself writes them in JSON.
    pub fn texts(&self, job: &Job, columns: &str, rest: &str) -> Vec<String> {
        let query = format!("SELECT JSON {columns} FROM tests.{} {rest}", job.name);
        let rows =
            self.0.block_on(self.1.query_unpaged(query, ())).unwrap().into_rows_result().unwrap();
        rows.rows::<(String,)>().unwrap().map(|row| row.unwrap().0).collect()
    }

    /// Sorted by `id`.
    pub fn rows(&self, job: &Job, columns: &str) -> Vec<Value> {
        let mut rows: Vec<_> = self.texts(job, columns, "").iter().map(|text| json(text)).collect();
        rows.sort_by_cached_key(|row| (row["id"].as_i64(), row["id"].to_string()));
        rows
    }
}

/// A job with a table of these columns. `settings` go on from within `[cassandra]`.
pub fn job_with_table(columns: &str, settings: &str) -> Job {
    let job = Job::new(&format!(
        "[cassandra]\nhosts = ['127.0.0.1:9042']\ntable = 'tests.NAME'\nschema = 'schema.cql'\n{settings}"
    ));
    job.write("schema.cql", &format!("{KEYSPACE}\nCREATE TABLE tests.NAME ({columns});"));
    job
}
