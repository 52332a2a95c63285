//! The command lines that the web page and the reports offer for a topology. Each runs as given, in
//! any shell of the same user on the machine that built it.
//!
//! A platform builds the lines of a submitted topology, and `cli::run` those of a worker's own page.
//! A command that cannot work for the topology is left out. The lines are public, so they hold no
//! variable of the settings and no `--set` value: `cli::forward` fetches those when a command runs.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde::Serialize;

use super::host::reachable;

/// The commands that take the name of a submitted topology.
const BY_NAME: [&str; 6] = ["status", "history", "logs", "activate", "rebalance", "tap"];
/// The commands that need the topology's definition.
const BY_DEFINITION: [&str; 4] = ["audit", "trace", "dead-letters", "replay"];

/// The words of each command that can be offered, by the command's name. Further arguments may be
/// appended to the words.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct CommandLines(BTreeMap<&'static str, Vec<String>>);

impl CommandLines {
    /// Returns the lines for a topology on this host. `state_home` is the value of
    /// `XDG_STATE_HOME`, if that variable is needed to find the topology.
    pub(super) fn on_host(name: &str, state_home: Option<&Path>) -> Self {
        let mut program = Vec::new();
        if let Some(folder) = state_home {
            program.extend(["env".to_owned(), format!("XDG_STATE_HOME={}", folder.display())]);
        }
        program.push(this_program());
        let mut commands = Self::default();
        commands.add_for_submitted(&program, name, &[]);
        // A user's program takes no bare name, and `topology` would prefer a crate of that name in
        // the current folder.
        commands.add_for_definition(&program, &[format!("--name={name}")]);
        commands
    }

    /// Returns the lines for the worker in this process, which was not submitted. `settings` is
    /// the path of its settings, if other commands can use them.
    pub fn of_this_worker(name: &str, address: SocketAddr, settings: Option<&Path>) -> Self {
        let program = [this_program()];
        let mut commands = Self::default();
        commands.add("tap", &program, &[name.to_owned(), format!("--at={}", reachable(address))]);
        let settings = settings.filter(|path| path.is_file());
        let settings = settings.and_then(|path| std::path::absolute(path).ok());
        // Only Linux lets a command read the variables of a worker.
        if let Some(settings) = settings.filter(|_| cfg!(target_os = "linux")) {
            let config = format!("--config={}", settings.display());
            let worker = format!("--like-worker={}", std::process::id());
            commands.add_for_definition(&program, &[config, worker]);
        }
        commands
    }

    /// Adds the commands that only need to reach the platform, which `flags` name.
    pub(super) fn add_for_submitted(&mut self, program: &[String], name: &str, flags: &[String]) {
        self.add("list", program, flags);
        let arguments = [&[name.to_owned()], flags].concat();
        BY_NAME.iter().for_each(|command| self.add(command, program, &arguments));
    }

    /// Adds the commands that need the topology's definition, which `arguments` locate.
    pub(super) fn add_for_definition(&mut self, program: &[String], arguments: &[String]) {
        BY_DEFINITION.iter().for_each(|command| self.add(command, program, arguments));
    }

    fn add(&mut self, command: &'static str, program: &[String], arguments: &[String]) {
        self.0.insert(command, [program, &[command.to_owned()], arguments].concat());
    }

    /// Returns the words of a command, if it can be offered.
    pub fn words(&self, command: &str) -> Option<Vec<String>> {
        self.0.get(command).cloned()
    }

    /// Returns a command as a line for a shell, or only its name if it cannot be offered.
    pub fn text(&self, command: &str) -> String {
        self.0.get(command).map_or(command.to_owned(), |words| shell_line(words))
    }
}

/// Joins the words of a command into a line for a POSIX shell.
pub(crate) fn shell_line(words: &[String]) -> String {
    Vec::from_iter(words.iter().map(|word| quoted(word))).join(" ")
}

/// Quotes a word for a POSIX shell if it needs that, as `command` in `dom.js` does.
fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_@%+=:,./-".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', "'\\''"))
}

/// Returns the word that starts this program: its file name if `PATH` leads to it, or else its path.
pub(super) fn this_program() -> String {
    static WORD: LazyLock<Option<String>> = LazyLock::new(|| {
        let program = std::env::current_exe().ok()?;
        // Linux adds this suffix once the file has been replaced, as by a new build.
        let program = PathBuf::from(program.to_str()?.trim_end_matches(" (deleted)"));
        let name = program.file_name()?;
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates = std::env::split_paths(&folders).map(|folder| folder.join(name));
        let found = candidates.find(|path| path.is_file()).filter(|path| path.is_absolute());
        let is_found =
            found.is_some_and(|path| path.canonicalize().is_ok_and(|path| path == program));
        Some(if is_found { name.to_str()? } else { program.to_str()? }.to_owned())
    });
    WORD.clone().unwrap_or("topology".to_owned())
}

#[test]
fn a_line_is_quoted_for_the_shell() {
    let mut commands = CommandLines::default();
    let flags = ["--context=ann's $HOME".to_owned()];
    commands.add_for_submitted(&["/my tools/topology".to_owned()], "clicks", &flags);
    assert_eq!(
        commands.text("logs"),
        r"'/my tools/topology' logs clicks '--context=ann'\''s $HOME'"
    );
}
