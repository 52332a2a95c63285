pub mod cassandra;
mod http;
pub mod kafka;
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

pub const TOPOLOGY: &str = env!("CARGO_BIN_EXE_topology");

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn example(name: &str) -> PathBuf {
    Path::new(TOPOLOGY).with_file_name("examples").join(name)
}

/// What a program that must succeed has printed.
pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn stack(arguments: &[&str]) -> String {
    stdout_of(Command::new(repository("scripts/stack")).args(arguments))
}

/// The folder that `scripts/certificates` describes.
pub fn certificates() -> PathBuf {
    stdout_of(&mut Command::new(repository("scripts/certificates"))).trim_end().into()
}

pub fn signal(process: u32, name: &str) {
    stdout_of(Command::new("sh").args(["-c", "kill -s $0 $1", name, &process.to_string()]));
}

pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(180), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Sends numbered rounds for as long as `story` goes on, and gives their count.
pub fn under_load(pause: Duration, send: impl Fn(i64) + Sync, scenario: impl FnOnce()) -> i64 {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let rounds = (0..).take_while(|_| !is_over.load(Relaxed));
            rounds.fold(0, |_, round| {
                send(round);
                std::thread::sleep(pause);
                round + 1
            })
        });
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(scenario));
        is_over.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        load.join().unwrap()
    })
}

/// The status and the body.
pub fn get(address: &str, path: &str) -> (u16, String) {
    match http::get(&format!("http://{address}{path}")) {
        Ok((status, body)) => (status, String::from_utf8(body).unwrap()),
        Err(error) => (0, format!("{error:?}")),
    }
}

/// Runs curl, and gives the status and the body. The status is 0 if there was no answer.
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
    // Below those that the kernel hands out, so that no connection takes it meanwhile.
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let next = || (20_000 + std::process::id() % 100 * 100 + NEXT.fetch_add(1, Relaxed)) as u16;
    std::iter::repeat_with(next)
        .find(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

pub fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_else(|error| panic!("{error} in {text:?}"))
}

/// Files by their paths below a folder.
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
                    folders.push(path)
                } else {
                    drop(files.insert(name, fs::read(path).unwrap()))
                }
            }
        }
        Self(files)
    }

    /// A folder in the HDFS that `flags` of `scripts/stack` choose.
    pub fn fetch(flags: &[&str], folder: &str) -> Self {
        let copy = tempfile::tempdir().unwrap();
        let target = copy.path().join("copy");
        stack(&[flags, &["hdfs", "-get", "-t", "8", folder, target.to_str().unwrap()]].concat());
        Self::read(&target)
    }

    /// What a reader such as Hive sees.
    pub fn data(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let is_visible = |path: &str| path.split('/').all(|name| !name.starts_with(['_', '.']));
        self.0
            .iter()
            .filter(move |(path, _)| is_visible(path))
            .map(|(path, data)| (&**path, &**data))
    }

    /// In the order of the files' names.
    pub fn lines(&self) -> Vec<&str> {
        self.data()
            .flat_map(|(_, data)| str::from_utf8(data).unwrap().split_terminator('\n'))
            .collect()
    }

    /// The `id` of each line, sorted.
    pub fn ids(&self) -> Vec<i64> {
        let mut ids: Vec<_> =
            self.lines().iter().map(|line| json(line)["id"].as_i64().unwrap()).collect();
        ids.sort();
        ids
    }

    /// The folder of each `id`.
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

    /// For lines with provenance.
    #[track_caller]
    pub fn assert_in_offset_order(&self, partitions: i64) {
        let lines = Vec::from_iter(self.lines().into_iter().map(json));
        for partition in 0..partitions {
            let own = lines.iter().filter(|line| line["_partition"] == partition);
            assert!(own.map(|line| line["_offset"].as_i64()).is_sorted(), "partition {partition}");
        }
    }

    pub fn staged(&self) -> Vec<&String> {
        self.0.keys().filter(|path| path.starts_with("_staging")).collect()
    }
}

/// A topology with a folder and a name of its own. The name is also that of its topic, its group,
/// its table and its folder in HDFS.
pub struct Job {
    pub name: String,
    dir: tempfile::TempDir,
    /// Keeps a test that stops a server from running beside this one.
    _servers: Option<RwLockReadGuard<'static, ()>>,
}

static SERVERS: RwLock<()> = RwLock::new(());

/// A `[files]` section on HDFS, to which a test may add lines.
pub const HDFS: &str = "[files]\nurl = 'hdfs://127.0.0.1:8020/tests/NAME'\n";

/// A line of `[kafka]` by which a worker takes a killed one's place at once. A short session would
/// do that too, but a busy machine can lose one, and counts are then off.
pub const STATIC_MEMBER: &str = "properties = { 'group.instance.id' = 'one' }\n";

impl Job {
    /// `settings` go on from within `[kafka]`, and `NAME` in them is replaced.
    pub fn new(settings: &str) -> Self {
        Self { _servers: Some(SERVERS.read()), ..Self::without_lock(settings) }
    }

    /// For a test that stops a server. It waits until no other job is there.
    pub fn exclusive(settings: &str) -> (Self, RwLockWriteGuard<'static, ()>) {
        // Waiting in line would block a test that holds one job and makes another.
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

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text.replace("NAME", &self.name)).unwrap();
    }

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

    /// `arguments` are a command and its flags, with spaces between them.
    pub fn start(&self, arguments: &str) -> Process {
        self.start_with(arguments, &[])
    }

    /// The same with variables.
    pub fn start_with(&self, arguments: &str, variables: &[(&str, &Path)]) -> Process {
        let arguments = arguments.replace("NAME", &self.name);
        let (command, flags) = arguments.split_once(' ').unwrap_or((&arguments, ""));
        let mut program = Command::new(TOPOLOGY);
        program.args([command, "job.toml"]).args(flags.split_whitespace());
        self.start_program(program.envs(variables.iter().copied()))
    }

    /// The same with one of the examples.
    pub fn start_example(&self, name: &str, arguments: &str) -> Process {
        let arguments = arguments.replace("NAME", &self.name);
        self.start_program(
            Command::new(example(name)).args(arguments.split(' ')).args(["--config", "job.toml"]),
        )
    }

    /// Gives the report of a command that must exit 1.
    pub fn failure(&self, arguments: &str) -> Value {
        let mut process = self.start(&format!("{arguments} --json"));
        assert_eq!(process.status(), Some(1));
        json(&process.output())
    }

    /// What a command that must succeed prints for people.
    pub fn text(&self, arguments: &str) -> String {
        let mut process = self.start(arguments);
        assert_eq!(process.status(), Some(0));
        process.output().replace(&self.name, "NAME")
    }

    /// Gives the report of a command that must succeed.
    pub fn report(&self, arguments: &str) -> Value {
        self.start(&format!("{arguments} --json")).report()
    }

    pub fn run_to_end(&self) -> Value {
        self.report("run --until-end")
    }

    /// Runs local mode over lines of input, into `out`.
    pub fn local(&self, flags: &str, lines: &[impl ToString]) -> Value {
        self.write(
            "input.jsonl",
            &lines.iter().map(|line| line.to_string() + "\n").collect::<String>(),
        );
        self.report(format!("local --input input.jsonl --out out {flags}").trim_end())
    }

    pub fn local_lines(&self, name: &str) -> Vec<Value> {
        fs::read_to_string(self.path("out").join(name)).unwrap().lines().map(json).collect()
    }

    /// Those of the dead letters of local mode.
    pub fn local_errors(&self) -> Vec<String> {
        let dead_letters = self.local_lines("dead-letters.jsonl");
        dead_letters
            .iter()
            .map(|dead_letter| dead_letter["error"].as_str().unwrap().to_owned())
            .collect()
    }

    /// The job's folder in HDFS, as WebHDFS serves it.
    pub fn hdfs(&self) -> FileTree {
        webhdfs::fetch(&format!("/tests/{}", self.name))
    }

    /// The same by Hadoop's own client, which takes seconds to start, but any name and many files.
    pub fn hdfs_via_hadoop_cli(&self) -> FileTree {
        FileTree::fetch(&[], &format!("/tests/{}", self.name))
    }
}

/// Dropping it is `kill -9`.
pub struct Process {
    child: Child,
    out: PathBuf,
    log: PathBuf,
}

impl Process {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.out).unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits until a worker says where it listens.
    pub fn http(&mut self) -> String {
        self.await_log("/metrics");
        self.log().split("http://").nth(1).unwrap().split('/').next().unwrap().to_owned()
    }

    /// Waits until a component says where it listens, and gives that URL.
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

    pub fn await_log(&mut self, text: &str) {
        wait_until(text, || !self.is_running() || self.log().contains(text));
        assert!(self.log().contains(text), "it ended without saying {text:?}");
    }

    pub fn signal(&self, name: &str) {
        signal(self.id(), name);
    }

    pub fn status(&mut self) -> Option<i32> {
        wait_until("the process ends", || !self.is_running());
        self.child.wait().unwrap().code()
    }

    pub fn report(&mut self) -> Value {
        assert_eq!(self.status(), Some(0));
        json(&self.output())
    }

    pub fn terminate(mut self) -> Value {
        self.signal("TERM");
        self.report()
    }

    /// Checks the exit status, and that the log has each of `parts`.
    pub fn exits(&mut self, status: i32, parts: &[&str]) {
        assert_eq!(self.status(), Some(status));
        parts.iter().for_each(|part| assert!(self.log().contains(part), "the log lacks {part:?}"));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
        // It is shown if the test fails.
        println!(
            "--- process {}\n{}",
            self.child.id(),
            fs::read_to_string(&self.log).unwrap_or_default()
        );
    }
}
