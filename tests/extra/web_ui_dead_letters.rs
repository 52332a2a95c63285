//! Tests of the Dead letters view, of the commands that the page offers, and of queries that fail or
//! are abandoned. Each command runs in a shell exactly as the page gives it.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::browser::{Browser, ENTER};
use crate::support::kafka::Topic;
use crate::support::stalling_proxy::StallingProxy;
use crate::support::submitted::Submitted;
use crate::support::{FileTree, Job, Process, curl, example, get, json, wait_until};

const TOKEN: &str = "open-sesame";
const COUNT: &str = "#health a[href$=dead-letters]";

/// Starts `line` in a shell that has none of the topology's variables, and is in another folder.
fn shell(job: &Job, line: &str) -> Process {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("cd / && exec {line}")]).env_clear();
    job.start_program(shell.env("PATH", std::env::var_os("PATH").unwrap()))
}

/// Waits for the page to offer a command within `selector`, and returns the command.
fn offered(browser: &Browser, selector: &str) -> String {
    let selector = format!("{selector} .command code");
    wait_until("a command is offered", || browser.count(&selector) > 0);
    browser.text(&selector)
}

/// Returns a command of the overview as the page would give it.
fn command_line(browser: &Browser, job: &Job, command: &str) -> String {
    let script = "const [name, verb] = arguments; \
        const overview = await (await fetch(`api/topologies/${name}`)).json(); \
        return (await import('./commands.js')).offer({ overview }, verb).firstChild.textContent";
    let order = json!({ "script": script, "args": [job.name, command] });
    browser.send("execute/sync", &order).as_str().unwrap().to_owned()
}

/// Returns the address of a `ui` that was started with `--json`.
fn address_of(ui: &Process) -> String {
    wait_until("the page is served", || ui.output().ends_with('\n'));
    let url = json(&ui.output())["url"].as_str().unwrap().replace("http://", "");
    url.trim_end_matches('/').to_owned()
}

fn await_count(browser: &Browser, count: &str) {
    wait_until(&format!("the count is {count}"), || browser.text(COUNT) == count);
}

/// Waits until `status` and `top` show `count` in the component's DEAD LETTERS column.
fn await_count_in_the_terminal(topology: &Submitted, component: &str, count: &str) {
    for command in ["status NAME", "top NAME"] {
        wait_until(&format!("`{command}` shows {count} dead letters"), || {
            let mut process = topology.start(command);
            process.status();
            let output = process.output();
            let row = output.lines().find(|row| row.starts_with(&format!("{component} ")));
            row.is_some_and(|row| row.split_whitespace().nth(6) == Some(count))
        });
    }
}

#[test]
fn rejects_show_before_their_commit_count_once_and_are_repaired_by_the_offered_commands() {
    let namenode = StallingProxy::to("127.0.0.1:8020");
    let sink = |name: &str| {
        format!(
            "[[files]]\nname = '{name}'\nurl = 'hdfs://${{LAKE}}/tests/NAME'\n\
             path = '{name}/{{time:%Y}}'\ntime_field = '${{FIELD:-at}}'\n"
        )
    };
    let job = Job::new(&format!("{}{}[worker]\ntoken = '${{SECRET}}'", sink("a"), sink("b")));
    let topic = Topic::create(&job.name, 2);
    let topology = Submitted::new(job, "", "");
    let job = &topology.job;
    let name = &job.name;
    let mut submit = topology.command("submit job.toml --workers 2 --json");
    submit.env("LAKE", namenode.address.to_string()).env("SECRET", TOKEN);
    job.start_program(&mut submit).report();
    let mut ui = topology.command("ui --http 0 --json");
    let ui = job.start_program(ui.env("RAINBAND_TOKEN", TOKEN));
    let address = address_of(&ui);
    let browser = Browser::open(job, &format!("http://{address}/#/{name}/files"));
    await_count(&browser, "0 dead letters");

    // Both sinks reject each of three records. A good record opens files in each partition, so
    // nothing is committed for minutes.
    let good = json!({ "at": "2031-03-09T12:00:00Z" });
    let bad =
        |at: &str, text: &str| json!({ "at": at, "good": "2031-03-09T12:00:00Z", "text": text });
    topic.send(0, [bad("soon", &"long ".repeat(100)), bad("late", ""), good.clone()]);
    topic.send(1, [bad("never", ""), good]);
    await_count(&browser, "3 dead letters");
    browser.click(COUNT);
    browser.type_into("#view input[name=token]", &format!("{TOKEN}{ENTER}"));
    browser
        .await_text(".totals", "3 records can be replayed or dismissed only after the next commit");
    assert_eq!([".group", "#view .command"].map(|shown| browser.count(shown)), [2, 0]);
    browser.await_text(".group", "… (cut");
    browser.screenshot("dead-letters-uncommitted");
    let dead_letters = command_line(&browser, job, "dead-letters");
    let mut listing = shell(job, &dead_letters);
    listing.exits(0, &[]);
    assert!(listing.output().ends_with("3 open dead letters, of which 3 are not committed yet.\n"));
    let mut early = shell(job, &(command_line(&browser, job, "replay") + " --dead-letters"));
    early.exits(0, &[]);
    assert!(early.output().contains("3 dead letters are not committed yet"));
    let mut export = shell(job, &format!("{dead_letters} --export {:?}", job.path("early.jsonl")));
    export.exits(0, &[]);
    assert!(export.output().contains("3 dead letters are not committed yet"));
    browser.click("nav a[href$=flow]");
    browser.click(".node[data-name=a]");
    browser.await_text("aside", "Dead letters 3");
    await_count_in_the_terminal(&topology, "a", "3");
    browser.click("nav a[href$=dead-letters]");
    browser.await_text(".totals", "3 records open");

    // A restart commits. While no worker runs, the view has an error, which clears by itself.
    topology.report("deactivate NAME");
    browser.click("#view .tools button");
    browser.await_text("#view", "No answer");
    await_count(&browser, "– dead letters");
    shell(job, &offered(&browser, "#health")).exits(0, &[]);
    // The new worker's first count and its first listing read the dead letters at the same time.
    wait_until("the dead letters are listed", || {
        assert!(!browser.text("#view").contains("takes longer"));
        browser.count(".totals") > 0
    });
    let replay = offered(&browser, "#view");
    assert_eq!(browser.text(COUNT), "3 dead letters");
    browser.screenshot("dead-letters-committed");
    let mut again = shell(job, &replay);
    again.exits(0, &[]);
    assert!(again.output().contains("3 were rejected again"));
    let dismiss =
        format!("{dead_letters} --record {name}:1:0 --dismiss --reason x --execute --json");
    assert_eq!(shell(job, &dismiss).report()["dismissed"], 1);
    browser.await_text(".totals", "2 records open");
    assert_eq!(browser.text(COUNT), "2 dead letters");
    await_count_in_the_terminal(&topology, "a", "2");

    // The settings ignore the shell's variables, whether the workers have others or lack them.
    let mut in_other_shell = shell(job, &format!("env LAKE=other FIELD=good {replay}"));
    in_other_shell.exits(0, &["take `FIELD` and `LAKE` from the workers"]);
    assert!(in_other_shell.output().contains("2 were rejected again"));
    browser.click("nav a[href$=files]");
    let fix = "--set files.a.time_field=good --set files.b.time_field=good";
    shell(job, &format!("{replay} {fix}")).exits(0, &[]);
    await_count(&browser, "0 dead letters");
    let trace = command_line(&browser, job, "trace");
    shell(job, &format!("{trace} {name}:0:0")).exits(0, &[]);
    for command in ["audit", "status", "history", "logs", "list"] {
        shell(job, &command_line(&browser, job, command)).exits(0, &[]);
    }
    check_tap_asks_for_the_token(job, &command_line(&browser, job, "tap"));
    assert!(!get(&address, &format!("/api/topologies/{name}")).1.contains(TOKEN));
    let mut search = Command::new("grep");
    search.args(["-rq", "--devices=skip", "--exclude-dir=programs", TOKEN, "state"]);
    job.start_program(&mut search).exits(1, &[]);

    namenode.stall();
    check_abandoned_queries_are_cancelled(&browser, &address, name);
    namenode.resume();
    assert_eq!(browser.errors(), [Value::Null; 0]);
}

/// Runs `tap` in a terminal, and types the token when it is asked for.
fn check_tap_asks_for_the_token(job: &Job, tap: &str) {
    let script = "{ until grep -qs 'Token of' screen; do sleep 0.1; done; echo $1; } | script -qefc \"$0 kafka --for 1ms\" screen";
    job.start_program(Command::new("sh").args(["-c", script, tap, TOKEN])).exits(0, &[]);
    assert!(!fs::read_to_string(job.path("screen")).unwrap().contains(TOKEN));
}

/// Abandons more queries than may wait, each of which hangs in HDFS.
fn check_abandoned_queries_are_cancelled(browser: &Browser, address: &str, name: &str) {
    let ask = |query: &str| {
        let url = format!("http://{address}/api/topologies/{name}/{query}");
        let (status, _) = curl(&["-m", "1", "-H", &format!("Authorization: Bearer {TOKEN}"), &url]);
        assert_ne!(status, 429, "abandoned queries are still waiting");
        status
    };
    for _ in 0..3 {
        browser.click("nav a[href$=audit]");
        browser.await_text("#view", "Checking the ledger");
        browser.click("nav a[href$=dead-letters]");
        browser.await_text("#view", "Reading the dead letters");
    }
    // The worker refuses this trace without calling HDFS, but only once it has no earlier query.
    wait_until("a query occupies the worker", || ask("trace") == 0);
    browser.click("nav a[href$=files]");
    wait_until("the worker is free", || ask("trace") == 400);
}

#[test]
fn a_plain_worker_offers_commands_with_its_variables_and_overrides() {
    let job = Job::new("[files]\nurl = 'file://./${FOLDER}'\nroll_age = '1s'");
    let topic = Topic::create(&job.name, 1);
    let name = &job.name;
    let mut worker = job.start_with(
        "run --json --set worker.http=0 --set=files.path=hidden-value",
        &[("FOLDER", "data".as_ref())],
    );
    topic.send(0, [r#"{"id":1}"#, "broken"]);
    wait_until("the file is published", || topic.has_no_lag(name));
    topic.send_ids(0, 2..3);
    wait_until("a second file is published", || topic.has_no_lag(name));

    // Kafka has the records of only the second file.
    fs::remove_dir_all(job.path("data/hidden-value")).unwrap();
    topic.delete_records_below(1);
    let browser = Browser::open(&job, &format!("http://{}/#/{name}/audit", worker.http()));
    let rebuild = offered(&browser, "#view");
    browser.await_text(".refusal", "retention has removed");
    browser.screenshot("audit-repair");
    shell(&job, &format!("env FOLDER=other {rebuild}")).exits(0, &[]);
    assert_eq!(FileTree::read(&job.path("data/hidden-value")).ids(), [2]);

    await_count(&browser, "1 dead letter");
    browser.click(COUNT);
    browser.await_text(".totals", "1 record open");
    let replay = offered(&browser, "#view");
    assert!(!replay.contains("hidden-value"));
    shell(&job, &replay).exits(0, &[]);
    let trace = command_line(&browser, &job, "trace");
    shell(&job, &format!("{trace} {name}:0:2")).exits(0, &[]);

    browser.click("nav a[href$=flow]");
    browser.click(".node[data-name=kafka]");
    browser.type_into("aside input[name=filter]", "-1 < message.offset");
    browser.await_text("aside .command", "message.offset");
    let tap = shell(&job, &offered(&browser, "aside"));
    wait_until("a record is sampled", || {
        topic.send_ids(0, 7..8);
        tap.output().contains(name)
    });
    assert_eq!(worker.terminate()["dead_letters"], 1);
    shell(&job, &rebuild).exits(2, &["has ended"]);
    let of_this_test = format!("audit --like-worker {}", std::process::id());
    job.start(&of_this_test).exits(2, &["is not a worker"]);
}

#[test]
fn a_rust_program_offers_its_own_commands_and_no_replay_that_would_be_refused() {
    let job = Job::new("[files]\nurl = 'file://./${FOLDER}'\nroll_age = '1s'");
    let topic = Topic::create(&job.name, 1);
    topic.send(0, [r#"{"id":1}"#, "broken"]);
    let topology = Submitted::new(job, "", "");
    let job = &topology.job;
    let name = &job.name;
    let start = |arguments: &str| {
        let mut program = Command::new(example("poison"));
        program.args(arguments.split(' ')).env("XDG_STATE_HOME", job.path("state"));
        job.start_program(program.env("FOLDER", "data"))
    };
    start("submit --config job.toml --json").report();
    wait_until("the files are published", || topic.has_no_lag(name));
    fs::remove_dir_all(job.path("data").join(name)).unwrap();

    let ui = start("ui --http 0 --json");
    let browser = Browser::open(job, &format!("http://{}/#/{name}/dead-letters", address_of(&ui)));
    browser.await_text(".refusal", "A replay would refuse 1 dead letter: stateful has state");
    assert_eq!(browser.count("#view .command"), 0);
    assert_eq!(
        shell(job, &(command_line(&browser, job, "dead-letters") + " --json")).report()["open"],
        1
    );

    browser.click("nav a[href$=audit]");
    browser.await_text(".audit .refusal", "stateful has state");
    assert_eq!(browser.count("#view .command"), 0);
    let mut audit = shell(job, &command_line(&browser, job, "audit"));
    audit.exits(1, &[]);
    assert!(audit.output().contains("cannot rebuild: file://"));

    // The worker's own page offers commands too.
    let worker = topology.status()["workers"][0]["address"].take();
    browser.send("url", &json!({ "url": format!("http://{}/", worker.as_str().unwrap()) }));
    shell(job, &command_line(&browser, job, "dead-letters")).exits(0, &[]);
}

#[test]
fn the_summary_counts_a_record_once_that_two_sinks_reject() {
    let sink = |name: &str| {
        format!(
            "[[files]]\nname = '{name}'\nurl = 'file:///x'\npath = '{name}/{{time:%Y}}'\ntime_field = 'at'\n"
        )
    };
    let job = Job::new(&(sink("a") + &sink("b")));
    assert_eq!(job.local("", &[json!({ "at": "soon" })])["dead_letters"], 1);
    assert_eq!(job.local_errors().len(), 2);
}
