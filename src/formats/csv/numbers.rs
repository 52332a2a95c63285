//! Reads a number as spreadsheets write it, with a decimal comma or grouped thousands, and returns
//! its plain digits. `column` converts those to the column's type. No digit is changed here, and a
//! number with two meanings is refused.

/// What is known about the decimal mark of a message's numbers.
#[derive(Clone, Copy)]
pub(super) struct NumberStyle {
    /// `parse.decimal_mark`.
    pub declared_mark: Option<char>,
    /// Whether a point may well group thousands, so that `1.234` is ambiguous.
    pub suggests_comma: bool,
}

impl NumberStyle {
    /// Returns `text` with a point as its decimal mark and with no grouping. The error is a phrase
    /// to put after the column's name.
    pub fn plain(self, text: &str) -> Result<String, &'static str> {
        let mark = self.declared_mark.unwrap_or('.');
        let other_mark = if mark == '.' { ',' } else { '.' };
        let Some(plain) = with_mark(text, mark) else {
            return Err(match with_mark(text, other_mark) {
                None => "is not a number",
                Some(_) if mark == '.' => "has a decimal comma; set `parse.decimal_mark = \",\"`",
                Some(_) => "has a decimal point, but `parse.decimal_mark` is a comma",
            });
        };
        let is_doubtful =
            self.declared_mark.is_none() && (self.suggests_comma || text.contains(','));
        match is_doubtful && with_mark(text, other_mark).is_some_and(|other| other != plain) {
            true => Err("can be read as a fraction and as thousands; set `parse.decimal_mark`"),
            false => Ok(plain),
        }
    }
}

/// Returns the plain form of `text`, or `None` if it is not a number with this decimal mark.
fn with_mark(text: &str, mark: char) -> Option<String> {
    let unsigned = text.strip_prefix(['+', '-', '\u{2212}']).unwrap_or(text);
    let sign = if text.starts_with(['-', '\u{2212}']) { "-" } else { "" };
    let (digits, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
    let is_valid = is_digits(fraction)
        && !(whole.is_empty() && fraction.is_empty())
        && (exponent.is_empty() || exponent[1..].parse::<i32>().is_ok());
    let whole = ungrouped(whole).filter(|_| is_valid)?;
    let point = if fraction.is_empty() { "" } else { "." };
    Some(format!("{sign}{whole:0>1}{point}{fraction}{exponent}"))
}

/// Returns the digits of a whole number, which may be grouped as in `1,234,567` or `12,34,567`.
fn ungrouped(whole: &str) -> Option<String> {
    let Some(separator) = whole.chars().find(|c| !c.is_ascii_digit()) else {
        return Some(whole.to_owned());
    };
    let groups = Vec::from_iter(whole.split(separator));
    let [first, middle @ .., last] = &groups[..] else { return None };
    let is_grouped = ".,'\u{2019} \u{a0}\u{202f}".contains(separator)
        && groups.iter().all(|group| is_digits(group))
        && (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && middle.iter().all(|group| (2..=3).contains(&group.len()))
        && last.len() == 3;
    is_grouped.then(|| groups.concat())
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
