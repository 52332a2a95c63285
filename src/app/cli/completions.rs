//! `topology completions`: prints a shell's completion script, generated from the clap definitions,
//! or the JSON Schema with which an editor completes the settings.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::arguments::{Arguments, ToolCommand};
use super::report;
use crate::base::Result;
use crate::setup::json_schema::json_schema;

/// The arguments of `topology completions`.
#[derive(Args)]
pub(super) struct CompletionsArgs {
    /// The shell, or `editor` for the JSON Schema. In bash, run: source <(topology completions
    /// bash)
    #[arg(value_name = "FOR", value_parser = ["bash", "zsh", "fish", "elvish", "powershell", "editor"])]
    target: String,
}

impl CompletionsArgs {
    pub fn print(&self) -> Result<()> {
        let mut text = Vec::new();
        match self.target.parse::<Shell>() {
            // `generate` writes to a buffer because it panics if standard output is a closed pipe.
            Ok(shell) => clap_complete::generate(
                shell,
                &mut Arguments::<ToolCommand>::command(),
                "topology",
                &mut text,
            ),
            Err(_) => serde_json::to_writer_pretty(&mut text, &json_schema())?,
        }
        report::print(String::from_utf8_lossy(&text));
        Ok(())
    }
}
