//! Tests one topology on topics that Confluent's serializers have written through a real registry.
//! `producers.py` has the records, and reads the files with pyarrow and DuckDB.

use std::process::Command;

use super::python;
use crate::support::kafka::Topic;
use crate::support::{Job, repository, stdout_of};

#[test]
fn avro_protobuf_and_json_schema_from_a_real_registry_become_parquet() {
    let registry = stdout_of(Command::new(repository("scripts/registry")).arg("up"));
    let registry = registry.trim();
    let job = Job::new(&format!(
        "pattern = 'NAME-.*'
        [[parse]]
        name = 'avro'
        topics = '.*-avro'
        format = 'avro'
        registry = '{registry}'
        [[parse]]
        name = 'protobuf'
        topics = '.*-(orders|lines|text)'
        format = 'protobuf'
        registry = '{registry}'
        [[parse]]
        name = 'json'
        registry = '{registry}'
        [shape]
        topics = '.*-orders'
        add.key = 'message.key.id'
        [files]
        url = 'file://./data'
        path = '{{topic}}'
        format = 'parquet'"
    ));
    let words = ["avro", "orders", "lines", "text", "json"];
    for word in words {
        Topic::create(&format!("{}-{word}", job.name), 1);
    }
    stdout_of(python("producers.py").args(["send", registry, &job.name]));

    job.report("validate");
    let report = job.run_to_end();
    assert_eq!(report["dead_letters"], 0, "{report}");
    let checked =
        stdout_of(python("producers.py").arg("check").arg(job.path("data")).arg(&job.name));
    assert_eq!(Vec::from_iter(checked.lines()), words);
}
