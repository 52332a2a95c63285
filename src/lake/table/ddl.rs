//! Writes the `CREATE TABLE` statements that `topology schema --ddl` prints: for Hive, for Spark's own
//! readers, and for Trino's Hive connector. The sink's `key=value` folders become partition columns.
//!
//! `SinkTable::ddl` calls this, for Parquet and Avro sinks only. The statements are returned as text,
//! and never run. A partition here is a folder of the table, and not a Kafka partition.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields};

use super::merge_all;
use crate::base::{Error, Result};
use crate::lake::encoders::rows::RowFiles;
use crate::lake::encoders::rows::columns::{MAX_DECIMAL_DIGITS, TypeMapping, columns};
use crate::lake::encoders::rows::names::partition_columns;
use crate::lake::sink::folders::escape;
use crate::lake::spec::FileSpec;
use crate::records::avro::{Edit, Schema, Type};
use crate::records::json::FieldChange;
use crate::records::json::names::is_same_name;

/// The query engine for which the statements are written.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum DdlDialect {
    Hive,
    Spark,
    Trino,
}

/// The table to write statements for.
pub(super) struct TableDefinition<'a> {
    /// `table` or `database.table`.
    pub name: &'a str,
    /// The schemas of the table's rows.
    pub schemas: &'a [Arc<Schema>],
    pub files: &'a RowFiles,
    pub dialect: DdlDialect,
}

/// The parts of a statement, quoted for its dialect where they are SQL.
struct StatementParts {
    name: String,
    /// The definitions of the columns in the files.
    data_columns: Vec<String>,
    /// The definitions of the columns in the names of folders.
    partition_columns: Vec<String>,
    /// The unquoted names of the partition columns.
    partitions: Vec<String>,
    /// The URL of the table's folder.
    location: String,
    /// The schema to read the files with, if the format needs one.
    avro_schema: Option<Arc<Schema>>,
}

impl StatementParts {
    fn all_columns(&self) -> String {
        [&self.data_columns[..], &self.partition_columns].concat().join(",\n  ")
    }

    /// Joins `lines` into a statement. For a partitioned table, adds the statement that registers the
    /// existing folders.
    fn with_repair(&self, lines: Vec<String>) -> String {
        let repair = (!self.partition_columns.is_empty())
            .then(|| format!("\nMSCK REPAIR TABLE {};", self.name));
        format!("{};{}", lines.join("\n"), repair.unwrap_or_default())
    }
}

/// Adds to `field` the columns that only `other` has, at any depth. Columns with the same name have the same kind of type.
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

/// Returns the URL of the folder that holds all files, and the names of the partition columns below it.
fn locate(spec: &FileSpec, topic: Option<&str>) -> Result<(String, Vec<String>)> {
    // A time format may contain folders and keys too, as in `{time:year=%Y/month=%m}`. After these
    // replacements, `{` stands for the topic, and `%` or `}` marks what varies with the record.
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
                let unknown =
                    || Error::settings("each topic has its own table; name the topic with --topic");
                let mut escaped = String::new();
                escape(topic.ok_or_else(unknown)?, name.starts_with('{'), &mut escaped);
                location = format!("{location}/{}", name.replace('{', &escaped));
            }
            _ => location = format!("{location}/{name}"),
        }
    }
    Ok((location, partitions))
}

impl TableDefinition<'_> {
    /// Returns the statements for the files that the sink writes for `topic`.
    pub fn statements(&self, spec: &FileSpec, topic: Option<&str>) -> Result<String> {
        let (location, partitions) = locate(spec, topic)?;
        let (fields, avro_schema) = self.columns(spec, topic.unwrap_or_default(), &partitions)?;
        let column =
            |name: &str, kind: &DataType| format!("{} {}", self.quote(name), self.sql_type(kind));
        let parts = StatementParts {
            name: Vec::from_iter(self.name.split('.').map(|part| self.quote(part))).join("."),
            data_columns: fields
                .iter()
                .map(|field| column(field.name(), field.data_type()))
                .collect(),
            partition_columns: partitions
                .iter()
                .map(|name| column(name, &DataType::Utf8))
                .collect(),
            partitions,
            location,
            avro_schema,
        };
        Ok(match self.dialect {
            DdlDialect::Hive => self.for_hive(&parts),
            DdlDialect::Spark => self.for_spark(&parts),
            DdlDialect::Trino => self.for_trino(&parts),
        })
    }

    /// Returns the columns in the files, and for Avro files the schema to read them with.
    fn columns(
        &self,
        spec: &FileSpec,
        topic: &str,
        partitions: &[String],
    ) -> Result<(Fields, Option<Arc<Schema>>)> {
        let format = self.files.format;
        let types = if format.is_read_with_avro_schema() {
            TypeMapping::OfAvroFile
        } else {
            self.files.registry.types(topic)
        };
        if types == TypeMapping::Portable {
            let mut names = self.files.registry.names(topic);
            let mut all = Field::new_struct("", Fields::empty(), true);
            for schema in self.schemas {
                let fields = columns(schema, types).map_err(Error::fatal)?;
                let fields = names.assign(&fields, &partition_columns(&spec.path));
                add_columns(&mut all, &Field::new_struct("", fields, true));
            }
            let DataType::Struct(fields) = all.data_type() else { return Ok(Default::default()) };
            return Ok((fields.clone(), None));
        }

        let merged = merge_all(self.schemas, format.absent())?;
        let schema = self.without_partitions(merged, partitions, spec)?;
        if let Some(twice) = schema.name_in_two_cases() {
            return Err(Error::fatal(format!(
                "`{twice}` differs from another column only in case; rename one in `[shape]`"
            )));
        }
        let fields = columns(&schema, types).map_err(Error::fatal)?;
        // The engines refuse a schema with a very wide decimal, but can read it as plain bytes.
        let as_bytes = |kind: &Type| match kind {
            Type::Decimal { precision, fixed, .. } if *precision > MAX_DECIMAL_DIGITS => {
                Some(fixed.clone().map_or(Type::Bytes, Type::Fixed))
            }
            _ => None,
        };
        let readable = schema.with_types(as_bytes).map_or(schema, Arc::new);
        Ok((fields, format.is_read_with_avro_schema().then_some(readable)))
    }

    fn for_hive(&self, parts: &StatementParts) -> String {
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
            parts.data_columns.join(",\n  ")
        ));
        if !parts.partition_columns.is_empty() {
            lines.push(format!("PARTITIONED BY ({})", parts.partition_columns.join(", ")));
        }
        lines.push(format!("STORED AS {}", self.files.format.sql_name()));
        lines.push(self.hadoop_location(parts));
        if let Some(schema) = &parts.avro_schema {
            lines.push(format!(
                "TBLPROPERTIES ('avro.schema.literal' = {})",
                self.literal(&schema.text)
            ));
        }
        parts.with_repair(lines)
    }

    fn for_spark(&self, parts: &StatementParts) -> String {
        let mut lines = vec![
            format!("CREATE TABLE {} (\n  {}\n)", parts.name, parts.all_columns()),
            format!("USING {}", self.files.format.sql_name()),
        ];
        if let Some(schema) = &parts.avro_schema {
            lines.push(format!("OPTIONS (avroSchema {})", self.literal(&schema.text)));
        }
        let names = Vec::from_iter(parts.partitions.iter().map(|name| self.quote(name)));
        if !names.is_empty() {
            lines.push(format!("PARTITIONED BY ({})", names.join(", ")));
        }
        lines.push(self.hadoop_location(parts));
        parts.with_repair(lines)
    }

    /// Returns the `LOCATION` clause, with Hadoop's scheme for S3.
    fn hadoop_location(&self, parts: &StatementParts) -> String {
        format!("LOCATION {}", self.literal(&parts.location.replacen("s3://", "s3a://", 1)))
    }

    fn for_trino(&self, parts: &StatementParts) -> String {
        let mut properties = vec![
            format!("format = '{}'", self.files.format.sql_name()),
            format!("external_location = {}", self.literal(&parts.location)),
        ];
        let names =
            Vec::from_iter(parts.partitions.iter().map(|name| self.literal(&name.to_lowercase())));
        if !names.is_empty() {
            properties.push(format!("partitioned_by = ARRAY[{}]", names.join(", ")));
        }
        if let Some(schema) = &parts.avro_schema {
            properties.push(format!("avro_schema_literal = {}", self.literal(&schema.text)));
        }
        let create = format!(
            "CREATE TABLE {} (\n  {}\n)\nWITH (\n  {}\n);",
            parts.name,
            parts.all_columns(),
            properties.join(",\n  ")
        );
        if names.is_empty() {
            return create;
        }
        let mut name_parts = self.name.rsplit('.').map(|part| self.literal(part));
        let table = name_parts.next().unwrap_or_default();
        let database = name_parts.next().unwrap_or("CURRENT_SCHEMA".to_owned());
        // Unless `case_sensitive` is false, Trino skips folders whose keys are not in lower case.
        let case_sensitive = if parts.partitions.iter().any(|name| name.to_lowercase() != *name) {
            ", false"
        } else {
            ""
        };
        format!(
            "{create}\nCALL system.sync_partition_metadata({database}, {table}, 'ADD'{case_sensitive});"
        )
    }

    /// Removes the fields that are also partition columns, since a table cannot have both under one
    /// name. Fails unless the folder holds that field's own value, as in `country={field:country}`.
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
            let from_field = format!("{folder}={{field:{name}}}");
            if !spec.path.split('/').any(|part| is_same_name(part, &from_field)) {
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

    /// Quotes an identifier.
    fn quote(&self, name: &str) -> String {
        let mark = if self.dialect == DdlDialect::Trino { "\"" } else { "`" };
        format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
    }

    /// Quotes a string literal.
    fn literal(&self, text: &str) -> String {
        match self.dialect {
            DdlDialect::Hive | DdlDialect::Spark => {
                format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'"))
            }
            DdlDialect::Trino => format!("'{}'", text.replace('\'', "''")),
        }
    }

    /// Returns the SQL name of a column type. Spark uses the same names as Hive, unless noted.
    fn sql_type(&self, kind: &DataType) -> String {
        let pick = |hive: &str, trino: &str| {
            if self.dialect == DdlDialect::Trino { trino } else { hive }.to_owned()
        };
        let nest = |name: String, parts: Vec<String>| {
            format!("{name}{}{}{}", pick("<", "("), parts.join(", "), pick(">", ")"))
        };
        let kinds = |fields: &Fields| {
            Vec::from_iter(fields.iter().map(|field| self.sql_type(field.data_type())))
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
            DataType::Timestamp(_, None) if self.dialect == DdlDialect::Spark => {
                "TIMESTAMP_NTZ".to_owned()
            }
            DataType::Timestamp(..) => "TIMESTAMP".to_owned(),
            DataType::List(item) => nest("ARRAY".to_owned(), vec![self.sql_type(item.data_type())]),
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
