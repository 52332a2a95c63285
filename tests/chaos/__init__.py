"""The chaos run: injects faults into real servers and workers under load, then accounts for every record.

Run it with scripts/chaos.

- `__main__` runs the phases and prints the report.
- `servers`, `group` and `proxy` control and query Kafka, HDFS and Cassandra.
- `workers` keeps three workers running on job.toml.
- `load` produces the records, and `copies` models what dedup must do with one topic.
- `faults` has the faults, and `schedule` decides when each is injected.
- `watch` checks files and memory during the run, and `verify` checks all output afterwards.
"""
