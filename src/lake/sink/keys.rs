//! The keys of `[files]`. `FileBolt` reads them, and the connector catalog lists the section.

use crate::config::keys::ValueKind::*;
use crate::config::keys::{Keys, SINK, SectionSpec, key};
use crate::lake::encoders::FORMAT_NAMES;
use crate::stores::keys::STORE;

pub(crate) const SECTION: SectionSpec = SectionSpec::sink(
    "files",
    "Writes records to [files](../guide/toml.md#files), exactly once.",
    &[FILES, STORE, SINK],
);

const FILES: Keys = &[
    key(
        "url",
        Text,
        "The root folder of the files: `hdfs://host:8020/path`, `hdfs://nameservice/path`, \
         `s3://bucket/path`, `file:///path` or `file://./path`. All workers must see the same \
         files at this URL.",
    ),
    key(
        "path",
        Text,
        "The template for a record's folder below `url`. It may contain `{topic}`, \
         `{time:FORMAT}` and `{field:PATH}`.",
    )
    .with_default("{topic}/dt={time:%Y-%m-%d}"),
    key(
        "time_field",
        Text,
        "The field path of the time for `{time:...}` in `path`. The default is the Kafka \
         timestamp of the message.",
    ),
    key(
        "timezone",
        Text,
        "The time zone of the times in folder names. The default is `times.zone`.",
    ),
    key(
        "format",
        Choice(&FORMAT_NAMES),
        "The file format. With `jsonl`, each line is the original text of a record without its \
         line breaks. See also [Formats and Parquet](../guide/formats.md).",
    )
    .with_default("jsonl"),
    key(
        "schema",
        Text,
        "The path of an Avro schema (`.avsc`). It fixes the columns of [Parquet or Avro \
         files](../guide/formats.md#files-from-json-and-typed-records). By default they come from each \
         record's own schema, or are inferred from its JSON.",
    ),
    key(
        "types",
        Choice(&["portable", "declared"]),
        "How Avro types map to [Parquet column types](../guide/formats.md#parquet-columns). The \
         default is `portable`, or `declared` for a folder that had files before this setting \
         existed.",
    ),
    key(
        "on_unknown_field",
        Choice(&["keep", "reject", "drop"]),
        "What the sink does with a field that is not in `schema`: keep the field, reject the \
         record, or drop the field.",
    )
    .with_default("keep"),
    key(
        "compression",
        Choice(&["none", "gzip", "zstd", "snappy"]),
        "The compression codec. The default is `none` for `jsonl`, and `snappy` for Parquet and \
         Avro. `jsonl` does not support `snappy`.",
    ),
    key(
        "roll_size",
        Size,
        "The size on disk at which a file is closed and published. A file may grow up to 50% \
         larger if that avoids a very small second file.",
    )
    .with_default("128MiB"),
    key(
        "roll_age",
        Duration,
        "The longest time that a file stays open before it is closed and published. With \
         several topics, a file may be [closed earlier](../operations/scaling.md#many-topics).",
    )
    .with_default("5m"),
    key(
        "success_after",
        Duration,
        "Writes a [`_SUCCESS` file](../guide/toml.md#complete-folders) into a time folder once \
         every partition has passed the end of the folder's period plus this grace period. By \
         default no such file is written.",
    ),
    key(
        "provenance",
        Flag,
        "Whether to add the fields `_topic`, `_partition` and `_offset` to each record. A \
         record that already has one of these fields becomes a dead letter.",
    )
    .with_default("false"),
    key(
        "ledger",
        Flag,
        "If the file sinks have different URLs, set this to `true` on the sink whose URL stores \
         the ledger (the commit log of the files). Do not move it to another sink later.",
    ),
];
