//! `CREATE TABLE` for Hive, which Spark takes too, and for Trino's Hive connector.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_schema::{DataType, Fields};

use crate::avro::{Edit, Schema};
use crate::component::files::FileSpec;
use crate::component::{Error, Result};
use crate::connectors::files::folders::escape;
use crate::connectors::files::rows::{Container, columns};
use crate::json::Change;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Dialect {
    Hive,
    Trino,
}

pub(super) struct Definition<'a> {
    /// It may have a database before a dot.
    pub name: &'a str,
    pub schema: &'a Arc<Schema>,
    pub container: Container,
    pub dialect: Dialect,
}

/// The folder that holds all files, and the names of the partition columns below it.
fn locate(spec: &FileSpec, topic: Option<&str>) -> Result<(String, Vec<String>)> {
    // A time's format may spell folders and their names itself.
    let path = spec.path.replace("{time:", "").replace("{field:", "%").replace("{topic}", "{");
    let (mut location, mut partitions) = (spec.url.clone(), Vec::new());
    for name in path.split('/').filter(|name| !name.is_empty()) {
        let varies = name.contains(['%', '}']) || !partitions.is_empty();
        match name.split_once('=') {
            Some((column, _)) if (varies || name.contains('{')) && !column.contains(['%', '{']) => {
                partitions.push(column.to_owned());
            }
            _ if varies => {
                return Err(Error::settings(
                    "a table needs a `path` whose varying folders come last and each have a name, \
                     as in \"{topic}/dt={time:%Y-%m-%d}/hour={time:%H}\"",
                ));
            }
            _ if name.contains('{') => {
                let unknown = || Error::settings("the table is of one topic; name it with --topic");
                let mut escaped = String::new();
                escape(topic.ok_or_else(unknown)?, name.starts_with('{'), &mut escaped);
                location = format!("{location}/{}", name.replace('{', &escaped));
            }
            _ => location = format!("{location}/{name}"),
        }
    }
    Ok((location, partitions))
}

impl Definition<'_> {
    pub fn statements(&self, spec: &FileSpec, topic: Option<&str>) -> Result<String> {
        let (location, partitions) = locate(spec, topic)?;
        let schema = self.without_partitions(&partitions, spec)?;
        let fields = columns(&schema).map_err(Error::fatal)?;
        let mut names = BTreeSet::new();
        if let Some(twice) = fields.iter().find(|field| !names.insert(field.name().to_lowercase()))
        {
            return Err(Error::fatal(format!(
                "`{}` differs from another column only in case; rename one in `[shape]`",
                twice.name()
            )));
        }
        let stored = fields.iter();
        let stored = stored
            .map(|field| format!("{} {}", self.quote(field.name()), self.kind(field.data_type())));
        let folders = partitions
            .iter()
            .map(|name| format!("{} {}", self.quote(name), self.kind(&DataType::Utf8)));
        let (stored, folders) = (Vec::from_iter(stored), Vec::from_iter(folders));
        let name = Vec::from_iter(self.name.split('.').map(|part| self.quote(part))).join(".");
        let format = if self.container == Container::Parquet { "PARQUET" } else { "AVRO" };
        let literal = (self.container == Container::Avro).then(|| self.text(&schema.text));
        let mut out = Vec::new();
        if self.dialect == Dialect::Hive {
            out.push(format!("CREATE EXTERNAL TABLE {name} (\n  {}\n)", stored.join(",\n  ")));
            out.extend(
                (!folders.is_empty()).then(|| format!("PARTITIONED BY ({})", folders.join(", "))),
            );
            out.push(format!("STORED AS {format}"));
            out.push(format!("LOCATION {}", self.text(&location.replacen("s3://", "s3a://", 1))));
            out.extend(
                literal.map(|text| format!("TBLPROPERTIES ('avro.schema.literal' = {text})")),
            );
            let refresh = (!folders.is_empty()).then(|| format!("\nMSCK REPAIR TABLE {name};"));
            return Ok(format!("{};{}", out.join("\n"), refresh.unwrap_or_default()));
        }
        out.extend([
            format!("format = '{format}'"),
            format!("external_location = {}", self.text(&location)),
        ]);
        let names = Vec::from_iter(partitions.iter().map(|name| self.text(&name.to_lowercase())))
            .join(", ");
        out.extend((!folders.is_empty()).then(|| format!("partitioned_by = ARRAY[{names}]")));
        out.extend(literal.map(|text| format!("avro_schema_literal = {text}")));
        let mut parts = self.name.rsplit('.').map(|part| self.text(part));
        let (table, database) = (parts.next().unwrap_or_default(), parts.next());
        let database = database.unwrap_or("CURRENT_SCHEMA".to_owned());
        let refresh = format!("\nCALL system.sync_partition_metadata({database}, {table}, 'ADD');");
        let (refresh, all) =
            (if folders.is_empty() { "" } else { &refresh }, [stored, folders.clone()].concat());
        Ok(format!(
            "CREATE TABLE {name} (\n  {}\n)\nWITH (\n  {}\n);{refresh}",
            all.join(",\n  "),
            out.join(",\n  ")
        ))
    }

    /// A name cannot be that of a column and of a folder too.
    fn without_partitions(&self, partitions: &[String], spec: &FileSpec) -> Result<Arc<Schema>> {
        let mut schema = self.schema.clone();
        for name in self.schema.fields().iter().map(|field| &field.name) {
            let Some(folder) = partitions.iter().find(|folder| folder.eq_ignore_ascii_case(name))
            else {
                continue;
            };
            if !spec.path.split('/').any(|own| own == format!("{folder}={{field:{name}}}")) {
                return Err(Error::settings(format!(
                    "the folders `{folder}=` would hide the field `{name}`; give them another name in `path`"
                )));
            }
            schema = Edit { path: std::slice::from_ref(name), change: &Change::Drop }
                .schema(&schema)
                .map_err(Error::fatal)?;
        }
        Ok(schema)
    }

    fn quote(&self, name: &str) -> String {
        let mark = if self.dialect == Dialect::Hive { "`" } else { "\"" };
        format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
    }

    fn text(&self, text: &str) -> String {
        match self.dialect {
            Dialect::Hive => format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'")),
            Dialect::Trino => format!("'{}'", text.replace('\'', "''")),
        }
    }

    fn kind(&self, kind: &DataType) -> String {
        let pick = |hive: &str, trino: &str| {
            if self.dialect == Dialect::Hive { hive } else { trino }.to_owned()
        };
        let nest = |name: String, parts: Vec<String>| {
            format!("{name}{}{}{}", pick("<", "("), parts.join(", "), pick(">", ")"))
        };
        let kinds = |fields: &Fields| {
            Vec::from_iter(fields.iter().map(|field| self.kind(field.data_type())))
        };
        match kind {
            DataType::Boolean => "BOOLEAN".to_owned(),
            // Hive has no time of day.
            DataType::Int32 | DataType::Time32(_) => pick("INT", "INTEGER"),
            DataType::Int64 | DataType::Time64(_) => "BIGINT".to_owned(),
            DataType::Float32 => pick("FLOAT", "REAL"),
            DataType::Float64 => "DOUBLE".to_owned(),
            DataType::Binary => pick("BINARY", "VARBINARY"),
            DataType::Decimal128(precision, scale) => format!("DECIMAL({precision}, {scale})"),
            DataType::Date32 => "DATE".to_owned(),
            DataType::Timestamp(..) => "TIMESTAMP".to_owned(),
            DataType::List(item) => nest("ARRAY".to_owned(), vec![self.kind(item.data_type())]),
            DataType::Map(entry, _) if let DataType::Struct(parts) = entry.data_type() => {
                nest("MAP".to_owned(), kinds(parts))
            }
            DataType::Struct(fields) => {
                let named = fields.iter().zip(kinds(fields));
                let named = named.map(|(field, kind)| {
                    format!("{}{}{kind}", self.quote(field.name()), pick(": ", " "))
                });
                nest(pick("STRUCT", "ROW"), named.collect())
            }
            _ => pick("STRING", "VARCHAR"),
        }
    }
}
