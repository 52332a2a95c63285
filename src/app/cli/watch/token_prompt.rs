//! Asks the user for the workers' token, so that a `tap` command from the web page runs as given.
//! The token is a secret, so that command cannot contain it.

use std::io::{self, IsTerminal, Write};

use rustix::termios::{self, LocalModes, OptionalActions};

use crate::app::ui::Relay;
use crate::base::Result;

/// Gives `relay` a token from the terminal, if it has none and the workers of `name` require one.
pub(super) fn ask_if_needed(relay: &mut Relay, name: &str) -> Result<()> {
    let is_interactive = io::stdin().is_terminal() && io::stderr().is_terminal();
    if relay.token.is_some() || !is_interactive || !relay.is_token_refused(name) {
        return Ok(());
    }
    let saved_modes = termios::tcgetattr(io::stdin())?;
    let mut modes = saved_modes.clone();
    modes.local_modes.remove(LocalModes::ECHO);
    modes.local_modes.insert(LocalModes::ECHONL);
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
    _ = write!(io::stderr(), "Token of `{name}`: ");
    let line = io::stdin().lines().next().transpose();
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &saved_modes)?;
    relay.token = line?.map(|line| line.trim().to_owned()).filter(|token| !token.is_empty());
    Ok(())
}
