//! Tests authentication to Kafka with Kerberos. It needs the cargo feature `gssapi`, so only
//! `scripts/test --gssapi` runs it.

use crate::kerberos::realm_file;
use crate::support::{FileTree, Job, stack};

#[test]
fn a_keytab_authenticates_to_kafka_and_a_wrong_one_is_named() {
    let job = Job::new(
        "[kafka.properties]\n'security.protocol' = 'sasl_plaintext'\n'sasl.kerberos.principal' = 'client'\n\
         [dedup]\n[files]\nurl = 'file://./out'",
    );
    job.write("input.jsonl", "{\"id\":1}\n{\"id\":1}\n{\"id\":2}\n");
    let config = realm_file("krb5.conf");
    let programs = realm_file("../kerberos/bin");
    let path = std::env::join_paths([&*programs, "/usr/bin".as_ref(), "/bin".as_ref()]).unwrap();
    let run = |command: &str, keytab: &str| {
        let cache = job.path(keytab);
        let keytab = realm_file(keytab);
        let set = "--json --set kafka.brokers=127.0.0.1:18092 --set kafka.properties.sasl.kerberos.keytab";
        let variables =
            [("KRB5_CONFIG", &*config), ("KRB5CCNAME", &cache), ("PATH", path.as_ref())];
        job.start_with(&format!("{command} {set}={}", keytab.display()), &variables)
    };
    run("produce --input input.jsonl --partitions 1", "client.keytab").report();
    run("run --until-end", "stale.keytab").exits(1, &["`sasl.kerberos.keytab`"]);
    run("run --until-end", "client.keytab").report();
    assert_eq!(FileTree::read(&job.path("out")).ids(), [1, 2]);
    let group = stack(&["--secure", "kafka", "consumer.group.ConsumerGroupCommand", "--list"]);
    assert!(group.contains(&job.name), "{group}");
}
