//! The harness of the end-to-end tests, which `tests/extra` uses too.
//!
//! A test makes a [`Job`], which is a `job.toml` in a temporary folder, starts commands on it as
//! [`Process`]es, and reads the output back as a [`FileTree`]. In settings and arguments, `NAME` is
//! replaced by the job's random name, so that tests can share the servers.
//!
//! - `kafka` creates, fills and inspects topics.
//! - `cassandra` creates tables and reads their rows.
//! - `outages` waits for outages in a worker's status.
//! - `stalling_proxy` makes a server hang for one client.
//! - `submitted` controls a topology that runs under `topology submit`.
//! - `webhdfs` downloads a folder from HDFS.

pub mod cassandra;
pub mod changes;
mod http;
pub mod kafka;
pub mod outages;
pub mod stalling_proxy;
pub mod submitted;
mod webhdfs;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use serde_json::Value;

/// The path of the built `topology` program.
pub const TOPOLOGY: &str = env!("CARGO_BIN_EXE_topology");

/// Resolves a path relative to the repository's root.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Returns the path of a built example, such as one from `tests/topologies`.
pub fn example(name: &str) -> PathBuf {
    Path::new(TOPOLOGY).with_file_name("examples").join(name)
}

/// Runs a command that must succeed, and returns its standard output.
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs `scripts/stack`, which controls the test servers, and returns its standard output.
pub fn stack(arguments: &[&str]) -> String {
    stdout_of(Command::new(repository("scripts/stack")).args(arguments))
}

/// Returns the folder of the test certificates. `scripts/certificates` lists them.
pub fn certificates() -> PathBuf {
    stdout_of(&mut Command::new(repository("scripts/certificates"))).trim_end().into()
}

pub fn signal(process: u32, name: &str) {
    stdout_of(Command::new("sh").args(["-c", "kill -s $0 $1", name, &process.to_string()]));
}

/// Polls `condition`, and panics if it is still false after three minutes.
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(180), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Calls `send` with the round numbers 0, 1, 2 and so on for as long as `scenario` runs. Returns
/// the number of rounds.
pub fn under_load(pause: Duration, send: impl Fn(i64) + Sync, scenario: impl FnOnce()) -> i64 {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let mut rounds = 0;
            while !is_over.load(Relaxed) {
                send(rounds);
                std::thread::sleep(pause);
                rounds += 1;
            }
            rounds
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(scenario));
        is_over.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        load.join().unwrap()
    })
}

/// Sends an HTTP GET, and returns the status and the body. The status is 0 if there was no answer.
pub fn get(address: &str, path: &str) -> (u16, String) {
    match http::get(&format!("http://{address}{path}")) {
        Ok((status, body)) => (status, String::from_utf8(body).unwrap()),
        Err(error) => (0, format!("{error:?}")),
    }
}

/// Runs curl, and returns the status and the body. The status is 0 if there was no answer.
pub fn curl(arguments: &[&str]) -> (u16, String) {
    let output = Command::new("curl")
        .args(["-s", "--noproxy", "*", "-m", "120", "-w", "\n%{http_code}"])
        .args(arguments)
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let (body, status) = text.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), body.trim_end().to_owned())
}

pub fn free_port() -> u16 {
    // These ports are below the ephemeral range, so no outgoing connection takes one before its
    // use.
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next = || (20_000 + std::process::id() % 100 * 100 + NEXT.fetch_add(1, Relaxed)) as u16;
    std::iter::repeat_with(next)
        .find(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

pub fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text:?}"))
}

/// The contents of all files below a folder, by their relative paths.
#[derive(Debug)]
pub struct FileTree(pub BTreeMap<String, Vec<u8>>);

impl FileTree {
    pub fn read(root: &Path) -> Self {
        let mut files = BTreeMap::new();
        let mut folders = vec![root.to_owned()];
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let name = path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
                if path.is_dir() {
                    folders.push(path);
                } else {
                    files.insert(name, fs::read(path).unwrap());
                }
            }
        }
        Self(files)
    }

    /// Downloads a folder from HDFS. `flags` go to `scripts/stack`, and choose the cluster.
    pub fn fetch(flags: &[&str], folder: &str) -> Self {
        let copy = tempfile::tempdir().unwrap();
        let target = copy.path().join("copy");
        stack(&[flags, &["hdfs", "-get", "-t", "8", folder, target.to_str().unwrap()]].concat());
        Self::read(&target)
    }

    /// Returns the files that a reader such as Hive sees: no name in their path begins with `_` or
    /// `.`.
    pub fn data(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let is_visible = |path: &str| path.split('/').all(|name| !name.starts_with(['_', '.']));
        self.0
            .iter()
            .filter(move |(path, _)| is_visible(path))
            .map(|(path, data)| (&**path, &**data))
    }

    /// Returns the lines of the data files, in the order of the files' names.
    pub fn lines(&self) -> Vec<&str> {
        self.data()
            .flat_map(|(_, data)| str::from_utf8(data).unwrap().split_terminator('\n'))
            .collect()
    }

    /// Returns the `id` field of each line, sorted.
    pub fn ids(&self) -> Vec<i64> {
        let mut ids: Vec<_> =
            self.lines().iter().map(|line| json(line)["id"].as_i64().unwrap()).collect();
        ids.sort();
        ids
    }

    /// Returns the folder of each `id`. Panics if an `id` occurs twice.
    pub fn folders(&self) -> BTreeMap<i64, &str> {
        let mut folders = BTreeMap::new();
        for (path, data) in self.data() {
            for line in str::from_utf8(data).unwrap().lines() {
                let id = json(line)["id"].as_i64().unwrap();
                assert_eq!(
                    folders.insert(id, path.rsplit_once('/').unwrap().0),
                    None,
                    "{id} twice"
                );
            }
        }
        folders
    }

    /// Checks that each partition's lines are in offset order. The sink must have `provenance =
    /// true`.
    #[track_caller]
    pub fn assert_in_offset_order(&self, partitions: i64) {
        let lines = Vec::from_iter(self.lines().into_iter().map(json));
        for partition in 0..partitions {
            let own = lines.iter().filter(|line| line["_partition"] == partition);
            assert!(own.map(|line| line["_offset"].as_i64()).is_sorted(), "partition {partition}");
        }
    }

    /// Returns the paths of the files that are written but not published.
    pub fn staged(&self) -> Vec<&String> {
        self.0.keys().filter(|path| path.starts_with("_staging")).collect()
    }
}

/// A topology's settings in a temporary folder, under a random name. The name is also that of its
/// topic, its consumer group, its table and its folder in HDFS.
pub struct Job {
    pub name: String,
    dir: tempfile::TempDir,
    /// Keeps a test that stops a server from running beside this one.
    _servers: Option<RwLockReadGuard<'static, ()>>,
}

/// Each job holds this lock for reading. A test that stops a server holds it for writing.
static SERVERS: RwLock<()> = RwLock::new(());

/// A `[files]` section on HDFS, to which a test may add lines.
pub const HDFS: &str = "[files]\nurl = 'hdfs://127.0.0.1:8020/tests/NAME'\n";

/// A line of `[kafka]` for static membership, so that a new worker replaces a killed worker at
/// once. A short session timeout would do that too, but a busy machine can let a session expire,
/// and the counts in a report are then wrong.
pub const STATIC_MEMBER: &str = "properties = { 'group.instance.id' = 'one' }\n";

impl Job {
    /// Writes `job.toml`. `settings` are appended inside its `[kafka]` section, and may open
    /// others.
    pub fn new(settings: &str) -> Self {
        Self { _servers: Some(SERVERS.read()), ..Self::without_lock(settings) }
    }

    /// Like [`Job::new`], for a test that stops a server. Waits until no other job exists.
    pub fn exclusive(settings: &str) -> (Self, RwLockWriteGuard<'static, ()>) {
        // A queued writer blocks new readers, which would deadlock a test that holds one job and
        // makes another.
        loop {
            match SERVERS.try_write() {
                Some(exclusive) => return (Self::without_lock(settings), exclusive),
                None => std::thread::sleep(Duration::from_millis(200)),
            }
        }
    }

    fn without_lock(settings: &str) -> Self {
        let job = Self {
            name: format!("t{:012x}", fastrand::u64(..1 << 48)),
            dir: tempfile::tempdir().unwrap(),
            _servers: None,
        };
        let topics = if settings.contains("pattern =") { "" } else { "topics = ['NAME']" };
        job.write(
            "job.toml",
            &format!("name = 'NAME'\n[kafka]\nbrokers = '127.0.0.1:9092'\n{topics}\n{settings}"),
        );
        job
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a file into the job's folder, with `NAME` replaced.
    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text.replace("NAME", &self.name)).unwrap();
    }

    /// Starts a command in the job's folder, with its output and its log going to files there.
    pub fn start_program(&self, command: &mut Command) -> Process {
        static STARTED: AtomicU32 = AtomicU32::new(0);
        let number = STARTED.fetch_add(1, Relaxed);
        let out = self.path(&format!("{number}.out"));
        let log = self.path(&format!("{number}.log"));
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command.env("XDG_CACHE_HOME", self.path("cache"));
        command.stdout(File::create(&out).unwrap()).stderr(File::create(&log).unwrap());
        Process { child: command.spawn().unwrap(), out, log }
    }

    /// Starts `topology` on `job.toml`. `arguments` are a command and its flags, separated by
    /// spaces.
    pub fn start(&self, arguments: &str) -> Process {
        self.start_with(arguments, &[])
    }

    /// Like [`Job::start`], with extra environment variables.
    pub fn start_with(&self, arguments: &str, variables: &[(&str, &Path)]) -> Process {
        let arguments = arguments.replace("NAME", &self.name);
        let (command, flags) = arguments.split_once(' ').unwrap_or((&arguments, ""));
        let mut program = Command::new(TOPOLOGY);
        program.args([command, "job.toml"]).args(flags.split_whitespace());
        self.start_program(program.envs(variables.iter().copied()))
    }

    /// Like [`Job::start`], with the example program `name` in place of `topology`.
    pub fn start_example(&self, name: &str, arguments: &str) -> Process {
        let arguments = arguments.replace("NAME", &self.name);
        self.start_program(
            Command::new(example(name)).args(arguments.split(' ')).args(["--config", "job.toml"]),
        )
    }

    /// Runs a command that must exit with 1, and returns its JSON report.
    pub fn failure(&self, arguments: &str) -> Value {
        let mut process = self.start(&format!("{arguments} --json"));
        assert_eq!(process.status(), Some(1));
        json(&process.output())
    }

    /// Runs a command that must succeed, and returns its text output, with the job's name as
    /// `NAME`.
    pub fn text(&self, arguments: &str) -> String {
        let mut process = self.start(arguments);
        assert_eq!(process.status(), Some(0));
        process.output().replace(&self.name, "NAME")
    }

    /// Runs a command that must succeed, and returns its JSON report.
    pub fn report(&self, arguments: &str) -> Value {
        self.start(&format!("{arguments} --json")).report()
    }

    /// Runs a worker until it has committed the end of each partition, and returns its report.
    pub fn run_to_end(&self) -> Value {
        self.report("run --until-end")
    }

    /// Runs local mode on `lines`, with its output in the folder `out`, and returns its report.
    pub fn local(&self, flags: &str, lines: &[impl ToString]) -> Value {
        self.write(
            "input.jsonl",
            &lines.iter().map(|line| line.to_string() + "\n").collect::<String>(),
        );
        self.report(format!("local --input input.jsonl --out out {flags}").trim_end())
    }

    /// Parses a JSON Lines file of local mode's output.
    pub fn local_lines(&self, name: &str) -> Vec<Value> {
        fs::read_to_string(self.path("out").join(name)).unwrap().lines().map(json).collect()
    }

    /// Returns the error of each dead letter of local mode.
    pub fn local_errors(&self) -> Vec<String> {
        let dead_letters = self.local_lines("dead-letters.jsonl");
        dead_letters
            .iter()
            .map(|dead_letter| dead_letter["error"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Downloads the job's folder in HDFS through WebHDFS.
    pub fn hdfs(&self) -> FileTree {
        webhdfs::fetch(&format!("/tests/{}", self.name))
    }

    /// Like [`Job::hdfs`], through Hadoop's own client. That client takes seconds to start, but
    /// handles any file name and many files.
    pub fn hdfs_via_hadoop_cli(&self) -> FileTree {
        FileTree::fetch(&[], &format!("/tests/{}", self.name))
    }
}

/// A running program. Dropping the value kills the program with SIGKILL, which is how tests crash a
/// worker.
pub struct Process {
    child: Child,
    out: PathBuf,
    log: PathBuf,
}

impl Process {
    /// Returns the standard error so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Returns the standard output so far.
    pub fn output(&self) -> String {
        fs::read_to_string(&self.out).unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits until the worker logs the address of its metrics and status server, and returns
    /// `host:port`.
    pub fn http(&mut self) -> String {
        self.await_log("/metrics");
        self.log().split("http://").nth(1).unwrap().split('/').next().unwrap().to_owned()
    }

    /// Waits until a component, such as an HTTP listener, logs its URL, and returns the URL.
    pub fn url(&mut self) -> String {
        self.await_log("listens on ");
        self.log()
            .split("listens on ")
            .nth(1)
            .unwrap()
            .split_whitespace()
            .next()
            .unwrap()
            .to_owned()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits until the log contains `text`. Panics if the process ends first.
    pub fn await_log(&mut self, text: &str) {
        wait_until(text, || !self.is_running() || self.log().contains(text));
        assert!(self.log().contains(text), "it ended without saying {text:?}");
    }

    pub fn signal(&self, name: &str) {
        signal(self.id(), name);
    }

    /// Waits for the process to end, and returns its exit code, or `None` if a signal ended it.
    pub fn status(&mut self) -> Option<i32> {
        wait_until("the process ends", || !self.is_running());
        self.child.wait().unwrap().code()
    }

    /// Waits for the process to succeed, and parses its output as JSON.
    pub fn report(&mut self) -> Value {
        assert_eq!(self.status(), Some(0));
        json(&self.output())
    }

    /// Stops the process with SIGTERM, and returns its JSON report.
    pub fn terminate(mut self) -> Value {
        self.signal("TERM");
        self.report()
    }

    /// Waits for the process to end, and checks its exit code and that its log contains each of
    /// `parts`.
    pub fn exits(&mut self, status: i32, parts: &[&str]) {
        assert_eq!(self.status(), Some(status));
        parts.iter().for_each(|part| assert!(self.log().contains(part), "the log lacks {part:?}"));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
        // The test runner shows this output only if the test fails.
        println!(
            "--- process {}\n{}",
            self.child.id(),
            fs::read_to_string(&self.log).unwrap_or_default()
        );
    }
}
