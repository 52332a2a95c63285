//! The whole terminal, for as long as `top` runs.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::base::Result;

/// The other screen, with no cursor and no wrapping; and back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const WAIT_TENTHS: u8 = 10;

pub(super) enum KeyPress {
    Quit,
    Up,
    Down,
    Other(u8),
}

pub(super) struct Screen {
    /// `None` if the input is no terminal.
    before: Option<Termios>,
    is_over: Arc<AtomicBool>,
}

impl Screen {
    pub fn open() -> Result<Self> {
        let screen = Self { before: termios::tcgetattr(io::stdin()).ok(), is_over: Arc::default() };
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGQUIT] {
            signal_hook::flag::register(signal, screen.is_over.clone())?;
        }
        if let Some(mut modes) = screen.before.clone() {
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            modes.special_codes[SpecialCodeIndex::VMIN] = 0;
            modes.special_codes[SpecialCodeIndex::VTIME] = WAIT_TENTHS;
            // Ctrl-Z would leave the shell on this screen.
            modes.special_codes[SpecialCodeIndex::VSUSP] = 0;
            termios::tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        }
        show(ENTER);
        Ok(screen)
    }

    /// Leaves out the first lines of the body, and gives how many that could be.
    pub fn draw(&mut self, body: &str, skipped: usize, footer: &str) -> usize {
        let rows = termios::tcgetwinsize(io::stdout())
            .ok()
            .map(|size| size.ws_row)
            .filter(|&rows| rows > 1);
        let room = usize::from(rows.unwrap_or(24)) - 1;
        let skipped = skipped.min(body.lines().count().saturating_sub(room));
        let lines = body.lines().skip(skipped).chain(std::iter::repeat("")).take(room);
        show(&format!(
            "\x1b[H{}\x1b[7m {footer} \x1b[m\x1b[K",
            String::from_iter(lines.map(|line| format!("\x1b[K{line}\n")))
        ));
        skipped
    }

    /// Waits a second at most.
    pub fn key(&mut self) -> Option<KeyPress> {
        let mut bytes = [0; 8];
        let count =
            self.before.as_ref().and_then(|_| rustix::io::read(io::stdin(), &mut bytes).ok());
        if count.is_none() && !self.is_over.load(Relaxed) {
            std::thread::sleep(Duration::from_millis(100) * WAIT_TENTHS.into());
        }
        match &bytes[..count.unwrap_or(0)] {
            _ if self.is_over.load(Relaxed) => Some(KeyPress::Quit),
            b"q" | b"\x1b" => Some(KeyPress::Quit),
            b"k" | b"\x1b[A" => Some(KeyPress::Up),
            b"j" | b"\x1b[B" => Some(KeyPress::Down),
            other => other.first().copied().map(KeyPress::Other),
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        show(LEAVE);
        if let Some(before) = &self.before {
            _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, before);
        }
    }
}

fn show(text: &str) {
    let mut out = io::stdout().lock();
    drop(out.write_all(text.as_bytes()).and_then(|()| out.flush()));
}
