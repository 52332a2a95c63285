//! Lets an expression have integers beyond the range of CEL's `int`, such as an id of 20 digits.
//! CEL's parser refuses them.
//!
//! `expression` replaces each such integer with a name before it parses the text, and `rewrite`
//! replaces the name with the exact number. The name is as long as the integer, so the position of
//! a syntax error stays right.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// Matches the tokens of CEL that can contain digits.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let comment = r"//[^\n]*";
    let raw_string = r#"[bB]?[rR](?:'''.*?'''|""".*?"""|'[^']*'|"[^"]*")"#;
    let long_string = r#"[bB]?(?:'''(?:\\.|.)*?'''|"""(?:\\.|.)*?""")"#;
    let string = r#"[bB]?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"#;
    let quoted_name = "`[^`]*`";
    let double = r"[0-9]*\.[0-9]+(?:[eE][+-]?[0-9]+)?";
    let word = "[0-9A-Za-z_]+";
    let tokens = [comment, raw_string, long_string, string, quoted_name, double, word];
    Regex::new(&format!("(?s){}", tokens.join("|"))).expect("it is valid")
});

/// The long integers of one expression.
pub(super) struct LongIntegers {
    /// The expression's text, with a name in place of each long integer.
    pub text: String,
    digits_by_name: BTreeMap<String, String>,
}

impl LongIntegers {
    pub fn extract(text: &str) -> Self {
        let mut digits_by_name = BTreeMap::new();
        let replace = |token: &Captures<'_>| {
            let token = &token[0];
            let is_integer = token.bytes().all(|byte| byte.is_ascii_digit());
            if !is_integer || token.parse::<i64>().is_ok() {
                return token.to_owned();
            }
            let name = format!("_{:0width$}", digits_by_name.len(), width = token.len() - 1);
            digits_by_name.insert(name.clone(), token.trim_start_matches('0').to_owned());
            name
        };
        let text = TOKEN.replace_all(text, replace).into_owned();
        Self { text, digits_by_name }
    }

    /// Returns the digits of the integer that `name` stands for.
    pub fn digits(&self, name: &str) -> Option<&str> {
        self.digits_by_name.get(name).map(String::as_str)
    }
}
