//! Full-screen terminal input and output for `top`, with ANSI escape sequences and termios.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::base::Result;

/// Switches to the alternate screen, hides the cursor and turns off line wrapping.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
/// Undoes `ENTER`.
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
/// How long a read waits for a key, in tenths of a second.
const WAIT_TENTHS: u8 = 10;

/// A key that the user pressed. A signal counts as `Quit`.
pub(super) enum KeyPress {
    Quit,
    Up,
    Down,
    Other(u8),
}

/// The terminal in full-screen mode. Dropping this restores the terminal.
pub(super) struct Screen {
    /// The terminal modes to restore. `None` if standard input is not a terminal.
    saved_modes: Option<Termios>,
    got_signal: Arc<AtomicBool>,
}

impl Screen {
    pub fn open() -> Result<Self> {
        let screen =
            Self { saved_modes: termios::tcgetattr(io::stdin()).ok(), got_signal: Arc::default() };
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
            signal_hook::flag::register(signal, screen.got_signal.clone())?;
        }
        if let Some(mut modes) = screen.saved_modes.clone() {
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            modes.special_codes[SpecialCodeIndex::VMIN] = 0;
            modes.special_codes[SpecialCodeIndex::VTIME] = WAIT_TENTHS;
            // Disable Ctrl-Z, which would leave the shell on the alternate screen.
            modes.special_codes[SpecialCodeIndex::VSUSP] = 0;
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        }
        write_stdout(ENTER);
        Ok(screen)
    }

    /// Draws `body` without its first `skipped` lines, above `footer`. Returns `skipped`, limited
    /// so that the body does not scroll past its end.
    pub fn draw(&mut self, body: &str, skipped: usize, footer: &str) -> usize {
        let rows = termios::tcgetwinsize(io::stdout())
            .ok()
            .map(|size| size.ws_row)
            .filter(|&rows| rows > 1);
        let body_rows = usize::from(rows.unwrap_or(24)) - 1;
        let skipped = skipped.min(body.lines().count().saturating_sub(body_rows));
        let lines = body.lines().skip(skipped).chain(std::iter::repeat("")).take(body_rows);
        write_stdout(&format!(
            "\x1b[H{}\x1b[7m {footer} \x1b[m\x1b[K",
            String::from_iter(lines.map(|line| format!("\x1b[K{line}\n")))
        ));
        skipped
    }

    /// Waits up to a second for a key.
    pub fn key(&mut self) -> Option<KeyPress> {
        let mut bytes = [0; 8];
        let count =
            self.saved_modes.as_ref().and_then(|_| rustix::io::read(io::stdin(), &mut bytes).ok());
        if count.is_none() && !self.got_signal.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(100) * WAIT_TENTHS.into());
        }
        match &bytes[..count.unwrap_or(0)] {
            _ if self.got_signal.load(Relaxed) => Some(KeyPress::Quit),
            b"q" | b"\x1b" => Some(KeyPress::Quit),
            b"k" | b"\x1b[A" => Some(KeyPress::Up),
            b"j" | b"\x1b[B" => Some(KeyPress::Down),
            other => other.first().copied().map(KeyPress::Other),
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        write_stdout(LEAVE);
        if let Some(saved_modes) = &self.saved_modes {
            _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, saved_modes);
        }
    }
}

fn write_stdout(text: &str) {
    let mut out = io::stdout().lock();
    _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
}
