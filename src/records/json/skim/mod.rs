//! The fast path for JSON: validates an ordinary object and locates its top-level members, with the
//! widest vector instructions that the processor has. `Json::parse` and `JsonField` call it first.
//! It reports no errors: text that it declines goes to serde_json, which accepts it or says what is
//! wrong. So it may decline valid JSON, but must never accept text that serde_json refuses.

#[cfg(test)]
pub(crate) mod tests;

use std::ops::Range;

use fearless_simd::{Level, dispatch, prelude::*, u8x16, u8x64};

/// How many bytes are searched at once.
const WINDOW: usize = 64;
/// The deepest nesting that is accepted, since the stack of open brackets is the bits of one `u64`.
const MAX_DEPTH: u32 = u64::BITS - 1;

/// What [`skim`] has learned about an object, besides its members.
pub(super) struct Skimmed {
    /// Whether the text has no line break, so that a file sink need not search for any.
    pub is_one_line: bool,
}

/// Calls `found` with the byte ranges of each member's name and value.
///
/// Returns `None` if `text` is not one object, nests deeply, or has an escape in a top-level name.
/// `found` may already have been called for some members.
pub(super) fn skim(text: &str, found: impl FnMut(Range<usize>, Range<usize>)) -> Option<Skimmed> {
    skim_with(Level::new(), text, found)
}

fn skim_with(
    level: Level,
    text: &str,
    found: impl FnMut(Range<usize>, Range<usize>),
) -> Option<Skimmed> {
    dispatch!(level, simd => Skimmer::new(simd, text.as_bytes()).object(found))
}

/// A position in the text. Its methods return `None` to decline the text. They must be inlined, so
/// that they are compiled for the instruction set `S`.
struct Skimmer<'a, S> {
    simd: S,
    text: &'a [u8],
    /// The offset of the next byte to read.
    at: usize,
    /// The offset at which the window ends. The window is the [`WINDOW`] bytes that were searched
    /// last.
    searched: usize,
    /// A bit for each quote, backslash and control character in the window.
    stops: u64,
    has_line_break: bool,
}

impl<'a, S: Simd> Skimmer<'a, S> {
    #[inline(always)]
    fn new(simd: S, text: &'a [u8]) -> Self {
        Self { simd, text, at: 0, searched: 0, stops: 0, has_line_break: false }
    }

    /// Reads the whole text as one object.
    #[inline(always)]
    fn object(mut self, mut found: impl FnMut(Range<usize>, Range<usize>)) -> Option<Skimmed> {
        self.expect(b'{')?;
        let mut has_more = !self.consume(b'}');
        while has_more {
            self.expect(b'"')?;
            let name = self.at..self.next_stop()?;
            (self.text[name.end] == b'"').then_some(())?;
            self.expect(b':')?;
            self.peek()?;
            let start = self.at;
            self.value()?;
            found(name, start..self.at);
            has_more = self.consume(b',');
            if !has_more {
                self.expect(b'}')?;
            }
        }
        self.peek().is_none().then_some(Skimmed { is_one_line: !self.has_line_break })
    }

    /// Skips one value, with everything that is nested in it.
    #[inline(always)]
    fn value(&mut self) -> Option<()> {
        // A stack of bits below a leading 1: a 1 for each open object, and a 0 for each open array.
        let mut open = 1u64;
        loop {
            match self.next()? {
                b'"' => self.string()?,
                b'{' if self.consume(b'}') => {}
                b'[' if self.consume(b']') => {}
                b'{' | b'[' if open >> MAX_DEPTH != 0 => return None,
                b'{' => {
                    open = open << 1 | 1;
                    self.name()?;
                    continue;
                }
                b'[' => {
                    open <<= 1;
                    continue;
                }
                b't' => self.word(b"rue")?,
                b'f' => self.word(b"alse")?,
                b'n' => self.word(b"ull")?,
                first => self.number(first)?,
            }
            loop {
                if open == 1 {
                    return Some(());
                }
                match (self.next()?, open & 1) {
                    (b',', 0) => break,
                    (b',', _) => break self.name()?,
                    (b']', 0) | (b'}', 1) => open >>= 1,
                    _ => return None,
                }
            }
        }
    }

    /// Skips the name of a nested member, and its colon.
    #[inline(always)]
    fn name(&mut self) -> Option<()> {
        self.expect(b'"')?;
        self.string()?;
        self.expect(b':')
    }

    /// Skips the rest of a string, after its opening quote.
    #[inline(always)]
    fn string(&mut self) -> Option<()> {
        loop {
            let stop = self.next_stop()?;
            match self.text[stop] {
                b'"' => return Some(()),
                b'\\' => self.at += escape_length(&self.text[self.at..])?,
                _ => return None,
            }
        }
    }

    /// Moves past the next quote, backslash or control character, and returns its offset.
    #[inline(always)]
    fn next_stop(&mut self) -> Option<usize> {
        loop {
            if self.at < self.searched {
                let ahead = self.stops >> (self.at + WINDOW - self.searched);
                if ahead != 0 {
                    self.at += ahead.trailing_zeros() as usize + 1;
                    return Some(self.at - 1);
                }
                self.at = self.searched;
            }
            self.search()?;
        }
    }

    /// Searches the next window, which begins at the current offset. Near the end of the text it
    /// begins earlier, so that it ends with the text.
    #[inline(always)]
    fn search(&mut self) -> Option<()> {
        (self.at < self.text.len()).then_some(())?;
        self.searched = (self.at + WINDOW).min(self.text.len());
        let bytes = match self.text[..self.searched].last_chunk::<WINDOW>() {
            Some(window) => u8x64::from_slice(self.simd, window),
            None => {
                let mut padded = [b' '; WINDOW];
                padded[WINDOW - self.text.len()..].copy_from_slice(self.text);
                u8x64::from_slice(self.simd, &padded)
            }
        };
        self.stops =
            (bytes.simd_eq(b'"') | bytes.simd_eq(b'\\') | bytes.simd_lt(b' ')).to_bitmask();
        Some(())
    }

    /// Skips the rest of a number that begins with the byte `first`.
    #[inline(always)]
    fn number(&mut self, mut first: u8) -> Option<()> {
        if first == b'-' {
            first = *self.text.get(self.at)?;
            self.at += 1;
        }
        match first {
            b'0' => {}
            b'1'..=b'9' => {
                // Further digits are optional.
                self.digits();
            }
            _ => return None,
        }
        if self.consume_one_of(b".") {
            self.digits()?;
        }
        if self.consume_one_of(b"eE") {
            self.consume_one_of(b"+-");
            self.digits()?;
        }
        Some(())
    }

    /// Skips a run of digits. Returns `None` if there is no digit.
    #[inline(always)]
    fn digits(&mut self) -> Option<()> {
        let start = self.at;
        // Numbers differ in length, so the processor would often mispredict the end of a loop by
        // bytes.
        while let Some(chunk) = self.text[self.at..].first_chunk::<16>() {
            let values = u8x16::from_slice(self.simd, chunk) - b'0';
            let count = values.simd_lt(10).to_bitmask().trailing_ones() as usize;
            self.at += count;
            if count < chunk.len() {
                return (self.at > start).then_some(());
            }
        }
        self.at += self.text[self.at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (self.at > start).then_some(())
    }

    /// Moves past the very next byte if it is among `bytes`, and returns whether it was.
    #[inline(always)]
    fn consume_one_of<const N: usize>(&mut self, bytes: &[u8; N]) -> bool {
        let is_there = self.text.get(self.at).is_some_and(|next| bytes.iter().any(|b| b == next));
        if is_there {
            self.at += 1;
        }
        is_there
    }

    /// Skips the `rest` of `true`, `false` or `null`.
    #[inline(always)]
    fn word<const N: usize>(&mut self, rest: &[u8; N]) -> Option<()> {
        (self.text[self.at..].first_chunk()? == rest).then(|| self.at += N)
    }

    /// Skips white space, and returns the next byte without moving past it.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            let byte = *self.text.get(self.at)?;
            if byte > b' ' || !matches!(byte, b' ' | b'\t' | b'\n' | b'\r') {
                return Some(byte);
            }
            self.has_line_break |= matches!(byte, b'\n' | b'\r');
            self.at += 1;
        }
    }

    #[inline(always)]
    fn next(&mut self) -> Option<u8> {
        self.peek().inspect(|_| self.at += 1)
    }

    /// Moves past `byte` if it is next after any white space, and returns whether it was.
    #[inline(always)]
    fn consume(&mut self, byte: u8) -> bool {
        let is_there = self.text.get(self.at) == Some(&byte) || self.peek() == Some(byte);
        if is_there {
            self.at += 1;
        }
        is_there
    }

    #[inline(always)]
    fn expect(&mut self, byte: u8) -> Option<()> {
        self.consume(byte).then_some(())
    }
}

/// Returns the length of the escape at the start of `rest`, which is the text after a backslash.
fn escape_length(rest: &[u8]) -> Option<usize> {
    match rest.first()? {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(1),
        b'u' => rest.get(1..5)?.iter().all(u8::is_ascii_hexdigit).then_some(5),
        _ => None,
    }
}
