//! Tests that run cargo: `topology new`, the commands on a crate's folder, the compiler's messages
//! for the files in `tests/mistakes`, and the licences of the dependencies.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::json;

use crate::support::{FileTree, Job, TOPOLOGY, json, repository};

/// Runs a program in `folder`. New crates build into this crate's target folder, which has their
/// dependencies already.
fn run(program: impl AsRef<std::ffi::OsStr>, folder: &Path, arguments: &str) -> Output {
    let mut command = Command::new(program);
    let target = Path::new(TOPOLOGY).ancestors().nth(2).unwrap();
    // Build scripts would see that these variables have changed, and run again.
    let of_this_test =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars().filter(|(name, _)| of_this_test(name)) {
        command.env_remove(name);
    }
    command.args(arguments.split(' ')).current_dir(folder).env("CARGO_TARGET_DIR", target);
    command.output().unwrap()
}

/// Returns the standard output, followed by the log if the log has a warning.
#[track_caller]
fn assert_succeeds(program: impl AsRef<std::ffi::OsStr>, folder: &Path, arguments: &str) -> String {
    let output = run(program, folder, arguments);
    let [out, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{out}{log}");
    out + if log.contains("warning") { &log } else { "" }
}

#[track_caller]
fn assert_refused(folder: &Path, arguments: &str, status: i32, reason: &str) {
    let output = run(TOPOLOGY, folder, arguments);
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(status) && log.contains(reason), "{log}");
}

#[test]
fn a_new_crate_passes_its_tests_and_takes_the_commands() {
    let job = Job::new("");
    let here = job.path("");
    let folder = job.path("local");
    // The crate is called `local` on purpose: that is also the name of a command.
    assert_eq!(json(&assert_succeeds(TOPOLOGY, &here, "new local --json"))["name"], "local");
    let tested = assert_succeeds("cargo", &folder, "test");
    assert!(tested.contains("2 passed") && !tested.contains("warning"), "{tested}");
    assert_succeeds("cargo", &folder, "fmt --check");

    let report = json(&assert_succeeds(TOPOLOGY, &here, "local --json local --set files.path=all"));
    assert_eq!((&report["written"]["files"], &report["dropped"]), (&json!(5), &json!(1)));
    let tree = FileTree::read(&job.path("out/local/files/all"));
    assert_eq!(tree.lines().last(), Some(&r#"{"user":"ann","page":"/pricing","number":3}"#));
    assert!(
        assert_succeeds(TOPOLOGY, &folder, "validate . --offline").contains("`local` is valid")
    );
    assert_refused(&folder, "validate . --config missing.toml", 2, "missing.toml");

    fs::write(folder.join("src/main.rs"), "fn main() { broken }").unwrap();
    assert_refused(&folder, "local .", 1, "does not build");
}

#[test]
fn new_overwrites_nothing_and_a_wrong_target_is_named() {
    let job = Job::new("");
    let here = job.path("");
    assert_refused(&here, "new . --name fine", 2, "is there already");
    assert_refused(&here, "new job.toml --name fine", 2, "is there already");
    assert_refused(&here, "new 9lives", 2, "choose another with --name");
    assert_refused(&here, "new a.b", 2, "choose another with --name");
    assert_refused(&here, "new fine --source .", 2, "say where it is with --source");
    assert_eq!(Vec::from_iter(FileTree::read(&here).0.into_keys()), ["job.toml"]);
    assert_refused(&here, "local .", 2, "has no Cargo.toml");
    assert_refused(
        &here,
        "local job.toml --config job.toml",
        2,
        "--config is for a crate or a binary",
    );
}

/// Each file in `tests/mistakes` has one mistake. Its lines that begin with `//~` are phrases that
/// the compiler must print.
#[test]
fn wiring_mistakes_do_not_compile_and_the_message_says_why() {
    let job = Job::new("");
    assert_succeeds(TOPOLOGY, &job.path(""), "new mistakes");
    let folder = job.path("mistakes");
    let mistakes = FileTree::read(&repository("tests/mistakes")).0;
    assert!(mistakes.len() >= 9);
    for (name, source) in mistakes {
        let source = String::from_utf8(source).unwrap();
        fs::write(
            folder.join("src/main.rs"),
            format!("use rainband::*;\nfn main() {{}}\n{source}"),
        )
        .unwrap();
        let compiler_output = String::from_utf8(run("cargo", &folder, "build").stderr).unwrap();
        assert!(compiler_output.contains("due to 1 previous error"), "{name}: {compiler_output}");
        let phrases = Vec::from_iter(source.lines().filter_map(|line| line.strip_prefix("//~ ")));
        assert!(
            !phrases.is_empty() && phrases.iter().all(|p| compiler_output.contains(p)),
            "{name}: {compiler_output}"
        );
    }
}

#[test]
fn each_dependency_can_be_had_under_a_permissive_licence() {
    let permissive = [
        "MIT",
        "MIT-0",
        "Apache-2.0",
        "0BSD",
        "BSD-2-Clause",
        "BSD-3-Clause",
        "ISC",
        "Zlib",
        "BSL-1.0",
        "Unicode-3.0",
        "CC0-1.0",
        "CDLA-Permissive-2.0",
    ];
    let tree = assert_succeeds(
        "cargo",
        &repository(""),
        "tree --locked --edges normal --prefix none --no-dedupe --format {l}|{p}",
    );
    let is_fine = |licence: &str| {
        licence
            .split(" AND ")
            .all(|part| part.split([' ', '/', '(', ')']).any(|name| permissive.contains(&name)))
    };
    let others = std::collections::BTreeSet::from_iter(
        tree.lines().filter(|line| !is_fine(line.split('|').next().unwrap())),
    );
    assert!(others.is_empty() && tree.lines().count() > 100, "{others:#?}");
}

#[test]
fn a_new_crate_depends_on_where_the_program_was_installed_from() {
    let job = Job::new("");
    let root = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = root.path().join("bin/topology");
    fs::create_dir(root.path().join("bin")).unwrap();
    fs::hard_link(TOPOLOGY, &program).unwrap();
    let version = env!("CARGO_PKG_VERSION");
    for (name, source, dependency) in [
        (
            "a",
            "git+https://token@example.com/r.git?branch=main#5f0c",
            r#"{ git = "https://example.com/r.git", rev = "5f0c" }"#,
        ),
        ("b", "registry+https://example.com/index", &format!("\"{version}\"")),
    ] {
        let list = format!("[v1]\n'rainband {version} ({source})' = ['topology']");
        fs::write(root.path().join(".crates.toml"), list).unwrap();
        assert_succeeds(&program, &job.path(""), &format!("new {name}"));
        let read = |file: &str| fs::read_to_string(job.path(name).join(file)).unwrap();
        assert!(read("Cargo.toml").contains(&format!("\nrainband = {dependency}\n")));
        assert!(!read("Dockerfile").contains("rainband"));
    }
}
