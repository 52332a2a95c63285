//! `CREATE TABLE` for Hive, for Spark's own readers, and for Trino's Hive connector.

use std::sync::Arc;

use arrow_schema::Field;
use arrow_schema::{DataType, Fields};

use super::merge_all;
use crate::base::{Error, Result};
use crate::lake::encoders::rows::{
    ColumnNames, Container, MOST_DIGITS, RowFiles, Types, columns, partition_columns,
};
use crate::lake::sink::folders::escape;
use crate::lake::spec::FileSpec;
use crate::records::avro::{Edit, Schema, Type};
use crate::records::json::FieldChange;
use crate::records::json::names::is_same_name;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Dialect {
    Hive,
    Spark,
    Trino,
}

pub(super) struct Definition<'a> {
    /// It may have a database before a dot.
    pub name: &'a str,
    /// The schemas of the table's rows.
    pub schemas: &'a [Arc<Schema>],
    pub format: &'a RowFiles,
    pub dialect: Dialect,
}

/// The parts of a statement, quoted for its dialect where they are SQL.
struct Parts {
    name: String,
    /// The definitions of the columns in the files, and of those in the names of folders.
    stored: Vec<String>,
    folders: Vec<String>,
    /// The plain names of the latter.
    partitions: Vec<String>,
    location: String,
    avro_schema: Option<Arc<Schema>>,
}

impl Parts {
    fn all_columns(&self) -> String {
        [&self.stored[..], &self.folders].concat().join(",\n  ")
    }

    /// The statement of these lines, and the one that finds the table's folders.
    fn with_repair(&self, lines: Vec<String>) -> String {
        let repair =
            (!self.folders.is_empty()).then(|| format!("\nMSCK REPAIR TABLE {};", self.name));
        format!("{};{}", lines.join("\n"), repair.unwrap_or_default())
    }
}

/// Adds the columns that only `other` has, at any depth. Columns of one name have the same kind of type.
fn add_columns(field: &mut Field, other: &Field) {
    let merged = |own: &Field, other: &Field| {
        let mut own = own.clone();
        add_columns(&mut own, other);
        Arc::new(own)
    };
    let kind = match (field.data_type(), other.data_type()) {
        (DataType::List(own), DataType::List(other)) => DataType::List(merged(own, other)),
        (DataType::Map(own, is_sorted), DataType::Map(other, _)) => {
            DataType::Map(merged(own, other), *is_sorted)
        }
        (DataType::Struct(own), DataType::Struct(others)) => {
            let old = own.iter().map(|own| {
                others.find(own.name()).map_or(own.clone(), |(_, other)| merged(own, other))
            });
            let new = others.iter().filter(|other| own.find(other.name()).is_none());
            DataType::Struct(old.chain(new.cloned()).collect())
        }
        _ => return,
    };
    field.set_data_type(kind);
}

/// The folder that holds all files, and the names of the partition columns below it.
fn locate(spec: &FileSpec, topic: Option<&str>) -> Result<(String, Vec<String>)> {
    // A time's format may spell folders and their names itself.
    let path = spec.path.replace("{time:", "").replace("{field:", "%").replace("{topic}", "{");
    let mut location = spec.url.clone();
    let mut partitions = Vec::new();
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
        let (fields, avro_schema) = self.columns(spec, &partitions)?;
        let column =
            |name: &str, kind: &DataType| format!("{} {}", self.quote(name), self.kind(kind));
        let parts = Parts {
            name: Vec::from_iter(self.name.split('.').map(|part| self.quote(part))).join("."),
            stored: fields.iter().map(|field| column(field.name(), field.data_type())).collect(),
            folders: partitions.iter().map(|name| column(name, &DataType::Utf8)).collect(),
            partitions,
            location,
            avro_schema,
        };
        Ok(match self.dialect {
            Dialect::Hive => self.for_hive(&parts),
            Dialect::Spark => self.for_spark(&parts),
            Dialect::Trino => self.for_trino(&parts),
        })
    }

    /// The columns in the files, and for Avro files the schema to read them with.
    fn columns(
        &self,
        spec: &FileSpec,
        partitions: &[String],
    ) -> Result<(Fields, Option<Arc<Schema>>)> {
        let container = self.format.container;
        let types = if container == Container::Avro {
            Types::OfAvroFile
        } else {
            self.format.tables.types("")
        };
        if types == Types::Portable {
            let mut names = ColumnNames::default();
            let mut all = Field::new_struct("", Fields::empty(), true);
            for schema in self.schemas {
                let fields = names.assign(
                    &columns(schema, types).map_err(Error::fatal)?,
                    &partition_columns(&spec.path),
                );
                add_columns(&mut all, &Field::new_struct("", fields, true));
            }
            let DataType::Struct(fields) = all.data_type() else { return Ok(Default::default()) };
            return Ok((fields.clone(), None));
        }
        let schema = self.without_partitions(
            merge_all(self.schemas, container.absent())?,
            partitions,
            spec,
        )?;
        if let Some(twice) = schema.name_in_two_cases() {
            return Err(Error::fatal(format!(
                "`{twice}` differs from another column only in case; rename one in `[shape]`"
            )));
        }
        let fields = columns(&schema, types).map_err(Error::fatal)?;
        // The engines refuse a schema with a wider decimal, and read its bytes without the logical type.
        let as_bytes = |kind: &Type| match kind {
            Type::Decimal { precision, fixed, .. } if *precision > MOST_DIGITS => {
                Some(fixed.clone().map_or(Type::Bytes, Type::Fixed))
            }
            _ => None,
        };
        let readable = schema.with_types(as_bytes).map_or(schema, Arc::new);
        Ok((fields, (container == Container::Avro).then_some(readable)))
    }

    fn format_name(&self) -> &'static str {
        if self.format.container == Container::Parquet { "PARQUET" } else { "AVRO" }
    }

    fn for_hive(&self, parts: &Parts) -> String {
        let has_union = |schema: &Arc<Schema>| {
            let is_value = |branch: &&usize| schema[**branch] != Type::Null;
            schema.used_types().iter().any(
                |kind| matches!(kind, Type::Union(all) if all.iter().filter(is_value).count() > 1),
            )
        };
        let mut lines = Vec::new();
        if parts.avro_schema.as_ref().is_some_and(has_union) {
            lines.push("-- Spark has no type for Hive's unions. For Spark, print the table with --ddl spark.".to_owned());
        }
        lines.push(format!(
            "CREATE EXTERNAL TABLE {} (\n  {}\n)",
            parts.name,
            parts.stored.join(",\n  ")
        ));
        lines.extend(
            (!parts.folders.is_empty())
                .then(|| format!("PARTITIONED BY ({})", parts.folders.join(", "))),
        );
        lines.push(format!("STORED AS {}", self.format_name()));
        lines.push(self.hadoop_location(parts));
        lines.extend(parts.avro_schema.iter().map(|schema| {
            format!("TBLPROPERTIES ('avro.schema.literal' = {})", self.text(&schema.text))
        }));
        parts.with_repair(lines)
    }

    fn for_spark(&self, parts: &Parts) -> String {
        let mut lines = vec![
            format!("CREATE TABLE {} (\n  {}\n)", parts.name, parts.all_columns()),
            format!("USING {}", self.format_name()),
        ];
        lines.extend(
            parts
                .avro_schema
                .iter()
                .map(|schema| format!("OPTIONS (avroSchema {})", self.text(&schema.text))),
        );
        let names = Vec::from_iter(parts.partitions.iter().map(|name| self.quote(name)));
        lines.extend((!names.is_empty()).then(|| format!("PARTITIONED BY ({})", names.join(", "))));
        lines.push(self.hadoop_location(parts));
        parts.with_repair(lines)
    }

    fn hadoop_location(&self, parts: &Parts) -> String {
        format!("LOCATION {}", self.text(&parts.location.replacen("s3://", "s3a://", 1)))
    }

    fn for_trino(&self, parts: &Parts) -> String {
        let mut properties = vec![
            format!("format = '{}'", self.format_name()),
            format!("external_location = {}", self.text(&parts.location)),
        ];
        let names =
            Vec::from_iter(parts.partitions.iter().map(|name| self.text(&name.to_lowercase())));
        properties.extend(
            (!names.is_empty()).then(|| format!("partitioned_by = ARRAY[{}]", names.join(", "))),
        );
        properties.extend(
            parts
                .avro_schema
                .iter()
                .map(|schema| format!("avro_schema_literal = {}", self.text(&schema.text))),
        );
        let create = format!(
            "CREATE TABLE {} (\n  {}\n)\nWITH (\n  {}\n);",
            parts.name,
            parts.all_columns(),
            properties.join(",\n  ")
        );
        if names.is_empty() {
            return create;
        }
        let mut name_parts = self.name.rsplit('.').map(|part| self.text(part));
        let table = name_parts.next().unwrap_or_default();
        let database = name_parts.next().unwrap_or("CURRENT_SCHEMA".to_owned());
        // Unless `case_sensitive` is false, Trino passes over folders whose keys are not in lower case.
        let case_sensitive = if parts.partitions.iter().any(|name| name.to_lowercase() != *name) {
            ", false"
        } else {
            ""
        };
        format!(
            "{create}\nCALL system.sync_partition_metadata({database}, {table}, 'ADD'{case_sensitive});"
        )
    }

    /// A name cannot be that of a column and of a folder too.
    fn without_partitions(
        &self,
        whole: Arc<Schema>,
        partitions: &[String],
        spec: &FileSpec,
    ) -> Result<Arc<Schema>> {
        let mut schema = whole.clone();
        for name in whole.fields().iter().map(|field| &field.name) {
            let Some(folder) = partitions.iter().find(|folder| is_same_name(folder, name)) else {
                continue;
            };
            if !spec
                .path
                .split('/')
                .any(|own| is_same_name(own, &format!("{folder}={{field:{name}}}")))
            {
                return Err(Error::settings(format!(
                    "the folders `{folder}=` would hide the field `{name}`; give them another name in `path`"
                )));
            }
            schema = Edit { path: std::slice::from_ref(name), change: &FieldChange::Replace }
                .schema(&schema)
                .map_err(Error::fatal)?;
        }
        Ok(schema)
    }

    fn quote(&self, name: &str) -> String {
        let mark = if self.dialect == Dialect::Trino { "\"" } else { "`" };
        format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
    }

    fn text(&self, text: &str) -> String {
        match self.dialect {
            Dialect::Hive | Dialect::Spark => {
                format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
            }
            Dialect::Trino => format!("'{}'", text.replace('\'', "''")),
        }
    }

    fn kind(&self, kind: &DataType) -> String {
        let pick = |hive: &str, trino: &str| {
            if self.dialect == Dialect::Trino { trino } else { hive }.to_owned()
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
            DataType::Timestamp(_, None) if self.dialect == Dialect::Spark => {
                "TIMESTAMP_NTZ".to_owned()
            }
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
