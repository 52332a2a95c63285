//! Parses the CQL file of the `schema` setting, and the name in the `table` setting. `server.rs` runs
//! the file's statements to create a missing table, so a file with any statement but `CREATE` and
//! `USE` is refused.
//!
//! The sink's `check` and local mode take the table's columns from the file. Only `USE`, and the
//! parts of `CREATE TYPE` and of the wanted `CREATE TABLE` that define columns, are parsed.
//! Cassandra checks the rest.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use regex::Regex;
use scylla::frame::response::result::{CollectionType, ColumnType, UserDefinedType};

use super::table::{Column, CqlType, NATIVE_TYPES, Role, Table, TableName, is_unfrozen};
use crate::api::fill_in_topic;
use crate::base::{Error, Result, counted};
use crate::config::text;

/// How deeply types may nest.
const MAX_TYPE_DEPTH: usize = 32;

/// Matches one token. Group 1 is set if the token is a comment.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let comment = r"--[^\n]*|//[^\n]*|/\*(?s:.*?)\*/";
    let quoted = r#"'(?:[^']|'')*'|"(?:[^"]|"")*"|\$\$(?s:.*?)\$\$"#;
    Regex::new(&format!(r"({comment})|{quoted}|\w+|\S")).expect("the pattern is fixed")
});

/// The text of a CQL file that has only `CREATE` and `USE` statements.
#[derive(Clone)]
pub(super) struct CqlSchema {
    path: PathBuf,
    text: String,
}

type Tokens<'a> = Vec<regex::Match<'a>>;

impl CqlSchema {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(path, text::read(path)?)
    }

    pub fn parse(path: &Path, text: String) -> Result<Self> {
        let schema = Self { path: path.to_owned(), text };
        for first in schema.split().iter().map(|tokens| tokens[0]) {
            let word = first.as_str().to_ascii_uppercase();
            if !matches!(&*word, "CREATE" | "USE") {
                let location = schema.location(first.start());
                return Err(Error::settings(format!(
                    "{location}: a worker may run this file, so it may only create things; take the `{word}` out"
                )));
            }
        }
        Ok(schema)
    }

    /// Returns the file with a topic's name in place of `{topic}` and `{topic:last}`.
    pub fn for_topic(&self, topic: &str) -> Self {
        Self { path: self.path.clone(), text: fill_in_topic(&self.text, topic) }
    }

    /// Returns the tokens of each statement, without comments.
    fn split(&self) -> Vec<Tokens<'_>> {
        let code = TOKEN.captures_iter(&self.text).filter(|token| token.get(1).is_none());
        let tokens: Tokens<'_> = code.filter_map(|token| token.get(0)).collect();
        let statements = tokens.split(|token| token.as_str() == ";");
        statements.filter(|tokens| !tokens.is_empty()).map(<[_]>::to_vec).collect()
    }

    /// Returns `FILE:LINE` for a byte position in the text.
    fn location(&self, position: usize) -> String {
        format!("{}:{}", self.path.display(), text::line_at(self.text.as_bytes(), position))
    }

    /// Returns each statement's location (`FILE:LINE`) and text.
    pub fn statements(&self) -> Vec<(String, &str)> {
        let span = |tokens: Tokens<'_>| {
            let start = tokens[0].start();
            let end = tokens[tokens.len() - 1].end();
            (self.location(start), &self.text[start..end])
        };
        self.split().into_iter().map(span).collect()
    }

    /// Returns the columns of the table `wanted`. Fails if the file does not create that table.
    pub fn table(&self, wanted: &TableName) -> Result<Table> {
        self.find_table(wanted)?.ok_or_else(|| {
            Error::settings(format!(
                "{}: the file has no `CREATE TABLE {wanted}`",
                self.path.display()
            ))
        })
    }

    /// Returns the columns of the table `wanted`, if the file creates it.
    pub fn find_table(&self, wanted: &TableName) -> Result<Option<Table>> {
        let mut keyspace = wanted.keyspace.clone();
        let mut types = BTreeMap::new();
        let mut found = None;
        for tokens in self.split() {
            let mut parser =
                CqlParser { tokens: &tokens, next: 0, keyspace: &mut keyspace, types: &mut types };
            parser.statement(wanted, &mut found).map_err(|why| {
                let at = tokens[parser.next.min(tokens.len() - 1)].start();
                Error::settings(format!("{}: {why}", self.location(at)))
            })?;
        }
        Ok(found)
    }
}

/// Parses `keyspace.table`. As in CQL, unquoted names are converted to lower case.
pub(super) fn table_name(text: &str) -> Result<TableName, &'static str> {
    let tokens: Vec<&str> = TOKEN.find_iter(text).map(|token| token.as_str()).collect();
    let is_plain = |name: &String| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if let [keyspace, ".", table] = tokens[..]
        && let (Some(keyspace), Some(table)) =
            (name(keyspace).filter(is_plain), name(table).filter(is_plain))
    {
        return Ok(TableName { keyspace, table });
    }
    Err("write the keyspace and the table, such as \"shop.clicks\"")
}

fn name(token: &str) -> Option<String> {
    match token.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(quoted) => (!quoted.is_empty()).then(|| quoted.replace("\"\"", "\"")),
        None => token.starts_with(char::is_alphanumeric).then(|| token.to_lowercase()),
    }
}

/// A recursive-descent parser for one statement.
struct CqlParser<'a> {
    tokens: &'a [regex::Match<'a>],
    next: usize,
    /// The keyspace of unqualified names, which `USE` changes.
    keyspace: &'a mut String,
    /// The user-defined types so far, by keyspace and name.
    types: &'a mut BTreeMap<(String, String), Arc<UserDefinedType<'static>>>,
}

type Parsed<T> = Result<T, String>;

impl CqlParser<'_> {
    fn peek(&self) -> &str {
        self.tokens.get(self.next).map_or("", |token| token.as_str())
    }

    /// Consumes `words` if they come next, ignoring case, and returns whether they did.
    fn accept(&mut self, words: &str) -> bool {
        let mut ahead = self.tokens[self.next..].iter();
        let matches = words
            .split(' ')
            .all(|word| ahead.next().is_some_and(|t| t.as_str().eq_ignore_ascii_case(word)));
        self.next += if matches { words.split(' ').count() } else { 0 };
        matches
    }

    fn expected(&self, what: &str) -> String {
        match self.peek() {
            "" => format!("expected {what} before the end of the statement"),
            found => format!("expected {what}, not `{found}`"),
        }
    }

    fn expect(&mut self, word: &str) -> Parsed<()> {
        if self.accept(word) { Ok(()) } else { Err(self.expected(&format!("`{word}`"))) }
    }

    fn name(&mut self) -> Parsed<String> {
        name(self.peek()).ok_or_else(|| self.expected("a name")).inspect(|_| self.next += 1)
    }

    fn qualified_name(&mut self) -> Parsed<(String, String)> {
        let first = self.name()?;
        Ok(if self.accept(".") { (first, self.name()?) } else { (self.keyspace.clone(), first) })
    }

    /// Parses comma-separated items between `open` and `close`. A trailing comma is allowed.
    fn list<T>(
        &mut self,
        open: &str,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.expect(open)?;
        let mut items = vec![item(self)?];
        while self.accept(",") && self.peek() != close {
            items.push(item(self)?);
        }
        self.expect(close).map(|()| items)
    }

    fn statement(&mut self, wanted: &TableName, found: &mut Option<Table>) -> Parsed<()> {
        let is_wanted = |(keyspace, table)| TableName { keyspace, table } == *wanted;
        if self.accept("use") {
            *self.keyspace = self.name()?;
        } else if self.accept("create type") {
            self.accept("if not exists");
            let (keyspace, name) = self.qualified_name()?;
            let field_types = self.list("(", ")", |p| Ok((p.name()?.into(), p.kind(true, 0)?)))?;
            let kind = UserDefinedType {
                name: name.clone().into(),
                keyspace: keyspace.clone().into(),
                field_types,
            };
            self.types.insert((keyspace, name), Arc::new(kind));
        } else if self.accept("create table") || self.accept("create columnfamily") {
            self.accept("if not exists");
            if is_wanted(self.qualified_name()?) {
                // The types of the table's columns are looked up in the table's own keyspace.
                wanted.keyspace.clone_into(self.keyspace);
                found.get_or_insert(self.table()?);
            }
        }
        Ok(())
    }

    fn table(&mut self) -> Parsed<Table> {
        let mut columns: Vec<Column> = Vec::new();
        // Each `PRIMARY KEY` clause: the partition key's columns, then each clustering column.
        let mut keys: Vec<Vec<Vec<String>>> = Vec::new();
        self.list("(", ")", |p| {
            if p.accept("primary key") {
                let part = |p: &mut Self| match p.peek() {
                    "(" => p.list("(", ")", Self::name),
                    _ => Ok(vec![p.name()?]),
                };
                keys.push(p.list("(", ")", part)?);
                return Ok(());
            }
            let name = p.name()?;
            let kind = p.kind(false, 0)?;
            let role = if p.accept("static") { Role::Static } else { Role::Regular };
            p.skip_mask()?;
            if p.accept("primary key") {
                keys.push(vec![vec![name.clone()]]);
            }
            columns.push(Column { name, kind, role });
            Ok(())
        })?;
        if !self.peek().is_empty() && !self.accept("with") {
            return Err(self.expected("`WITH` or `;`"));
        }
        let [key] = &keys[..] else { return Err("the table needs one `PRIMARY KEY`".to_owned()) };
        let mut ordered = Vec::new();
        for (index, names) in key.iter().enumerate() {
            for name in names {
                let at = columns.iter().position(|column| column.name == *name);
                let at = at.ok_or_else(|| {
                    format!("the primary key names `{name}`, which is not a column")
                })?;
                let role = if index == 0 { Role::PartitionKey } else { Role::Clustering };
                ordered.push(Column { role, ..columns.remove(at) });
            }
        }

        ordered.append(&mut columns);
        let table = Table { columns: ordered };
        table.check().map(|()| table)
    }

    /// Skips a `MASKED WITH` clause.
    fn skip_mask(&mut self) -> Parsed<()> {
        if self.accept("masked with") && !self.accept("default") {
            while !self.accept(")") {
                self.next += 1;
                if self.next >= self.tokens.len() {
                    return Err(self.expected("`)`"));
                }
            }
        }
        Ok(())
    }

    /// Parses a column type. `frozen` says that the type counts as frozen even without the word, as
    /// within `frozen<...>`. `depth` is the number of enclosing types.
    fn kind(&mut self, frozen: bool, depth: usize) -> Parsed<CqlType> {
        if depth > MAX_TYPE_DEPTH {
            return Err("the column's types nest too deeply".to_owned());
        }
        let word = self.peek().to_ascii_lowercase();
        if let Some((_, native)) = NATIVE_TYPES.iter().find(|(name, _)| *name == word) {
            self.next += 1;
            return Ok(ColumnType::Native(native.clone()));
        }
        if self.accept("vector <") {
            let typ = Box::new(self.kind(true, depth + 1)?);
            self.expect(",")?;
            let dimensions = self.peek().parse().map_err(|_| self.expected("a number"))?;
            self.next += 1;
            return self.expect(">").map(|()| ColumnType::Vector { typ, dimensions });
        }
        let name = self.qualified_name()?;
        if self.peek() != "<" {
            let unknown =
                || format!("`{}` is not a known type; put its `CREATE TYPE` before this", name.1);
            let definition = self.types.get(&name).ok_or_else(unknown)?.clone();
            return Ok(ColumnType::UserDefinedType { frozen, definition });
        }
        let freezes = frozen || matches!(word.as_str(), "frozen" | "tuple");
        let parts = self.list("<", ">", |p| p.kind(freezes, depth + 1))?;
        if parts.iter().any(is_unfrozen) {
            return Err(format!("what is within a `{word}` must be frozen<...>"));
        }
        let typ = match (word.as_str(), &parts[..]) {
            ("frozen", [inner]) => return Ok(inner.clone()),
            ("tuple", _) => return Ok(ColumnType::Tuple(parts)),
            ("list", [of]) => CollectionType::List(of.clone().into()),
            ("set", [of]) => CollectionType::Set(of.clone().into()),
            ("map", [key, value]) => CollectionType::Map(key.clone().into(), value.clone().into()),
            _ => {
                return Err(format!(
                    "`{word}` with {} is not a valid type",
                    counted(parts.len(), "part")
                ));
            }
        };
        Ok(ColumnType::Collection { frozen, typ })
    }
}
