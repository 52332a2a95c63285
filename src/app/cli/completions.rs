//! `topology completions`.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::arguments::{Arguments, ToolCommand};
use super::report;
use crate::base::Result;
use crate::setup::json_schema::json_schema;

#[derive(Args)]
pub(super) struct CompletionsArgs {
    /// What they are for. In bash: source <(topology completions bash)
    #[arg(value_name = "FOR", value_parser = ["bash", "zsh", "fish", "elvish", "powershell", "editor"])]
    target: String,
}

impl CompletionsArgs {
    pub fn print(&self) -> Result<()> {
        let mut text = Vec::new();
        match self.target.parse::<Shell>() {
            // Straight to standard output, it would panic where the reader has gone.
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
