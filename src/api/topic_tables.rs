//! [`TopicTables`]: which table each topic goes to, for a sink whose `table` may contain `{topic}`.
//!
//! The Cassandra and SQL sinks each own one, and hand it to the topology in their options. The topology
//! adds the topics as it learns of them: the listed ones when it is built, and those of a pattern in
//! `validate` and whenever a worker claims partitions. Two topics whose names would give the same table
//! are therefore refused even if different workers read them.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// Stands for the whole name of the topic.
const WHOLE: &str = "{topic}";
/// Stands for the part of the topic's name after its last dot.
const LAST_PART: &str = "{topic:last}";

/// Converts the text of a table's name to a form that is equal for all spellings of one table.
pub(crate) type TableIdentity = fn(&str) -> Result<String, &'static str>;

/// A `table` setting, and the topics that are known to reach its sink.
#[derive(Debug)]
pub(crate) struct TopicTables {
    template: String,
    has_placeholder: bool,
    identity: TableIdentity,
    topics: Mutex<BTreeMap<String, KnownTopic>>,
}

#[derive(Debug)]
struct KnownTopic {
    table_identity: String,
    /// Whether the settings name the topic, rather than a pattern that matches it.
    is_listed: bool,
    /// Set once this worker reads the topic, or `validate` has found it.
    partitions: Option<i32>,
}

/// Replaces the placeholders in `text`. Each character of the topic other than an ASCII letter or
/// digit becomes `_`, so a topic's name cannot add a dot or a quote to a statement.
pub(crate) fn fill_in_topic(text: &str, topic: &str) -> String {
    let plain = |name: &str| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let last_part = topic.rsplit_once('.').map_or(topic, |(_, last)| last);
    text.replace(WHOLE, &plain(topic)).replace(LAST_PART, &plain(last_part))
}

impl TopicTables {
    /// Fails if `template` would not give a valid name for an ordinary topic.
    pub fn new(template: &str, identity: TableIdentity) -> Result<Self, &'static str> {
        let example = fill_in_topic(template, "topic");
        if example.contains("{topic") {
            return Err("write `{topic}` for the whole topic, or `{topic:last}` for its last part");
        }
        identity(&example)?;
        Ok(Self {
            has_placeholder: example != template,
            template: template.to_owned(),
            identity,
            topics: Mutex::default(),
        })
    }

    /// Whether each topic has a table of its own.
    pub fn is_per_topic(&self) -> bool {
        self.has_placeholder
    }

    /// Returns the setting as it was written.
    pub fn template(&self) -> &str {
        self.template.trim()
    }

    /// Returns the key under which a sink keeps what it knows of a topic's table. That is the topic,
    /// or the empty string if all topics share one table.
    pub fn key_of<'a>(&self, topic: &'a str) -> &'a str {
        if self.has_placeholder { topic } else { "" }
    }

    /// Returns the [key](Self::key_of) of each table that is known to be needed.
    pub fn known_keys(&self) -> Vec<String> {
        match self.has_placeholder {
            true => self.topics.lock().keys().cloned().collect(),
            false => vec![String::new()],
        }
    }

    /// Returns the keys of the tables that follow from the settings alone, which identify the job.
    pub fn listed_keys(&self) -> Vec<String> {
        if !self.has_placeholder {
            return vec![String::new()];
        }
        let topics = self.topics.lock();
        topics.iter().filter(|(_, known)| known.is_listed).map(|(topic, _)| topic.clone()).collect()
    }

    /// Returns the text of the name of a topic's table.
    pub fn table_of(&self, topic: &str) -> Result<String, String> {
        if self.has_placeholder {
            self.add(topic)?;
        }
        Ok(fill_in_topic(&self.template, topic))
    }

    /// Notes a topic. Fails if its name gives no valid table, or the table of another topic.
    pub fn add(&self, topic: &str) -> Result<(), String> {
        let mut topics = self.topics.lock();
        if topics.contains_key(topic) {
            return Ok(());
        }
        let table = fill_in_topic(&self.template, topic);
        let table_identity = (self.identity)(&table).map_err(|_| {
            format!("the topic `{topic}` would go to `{table}`, which is not a valid table name")
        })?;
        let is_same_table = |known: &KnownTopic| known.table_identity == table_identity;
        if self.has_placeholder
            && let Some((other, _)) = topics.iter().find(|(_, known)| is_same_table(known))
        {
            return Err(format!(
                "the topics `{other}` and `{topic}` would both go to the table `{table}`. Give one \
                 of them a sink of its own with `topics`, whose `table` may name the same table"
            ));
        }
        let known = KnownTopic { table_identity, is_listed: false, partitions: None };
        topics.insert(topic.to_owned(), known);
        Ok(())
    }

    /// Notes that the settings list a topic that was [added](Self::add).
    pub fn set_listed(&self, topic: &str) {
        if let Some(known) = self.topics.lock().get_mut(topic) {
            known.is_listed = true;
        }
    }

    /// Notes the partition count of a topic that was [added](Self::add).
    pub fn set_partitions(&self, topic: &str, partitions: i32) {
        if let Some(known) = self.topics.lock().get_mut(topic) {
            known.partitions = Some(partitions);
        }
    }

    /// Returns the known topics that go to the table with this [key](Self::key_of).
    pub fn topics_of(&self, key: &str) -> Vec<String> {
        match self.has_placeholder {
            true => vec![key.to_owned()],
            false => self.topics.lock().keys().cloned().collect(),
        }
    }

    /// Whether the table with this [key](Self::key_of) is known to get rows from several partitions.
    pub fn has_several_source_partitions(&self, key: &str) -> bool {
        let topics = self.topics.lock();
        let sources = topics.iter().filter(|(topic, _)| !self.has_placeholder || *topic == key);
        sources.map(|(_, known)| known.partitions.unwrap_or(1)).sum::<i32>() > 1
    }

    /// Whether all rows of a topic's table come from one partition, and so arrive in one order.
    pub fn has_one_source_partition(&self, topic: &str) -> bool {
        let topics = self.topics.lock();
        let is_only_topic = self.has_placeholder || topics.len() == 1;
        is_only_topic && topics.get(topic).is_some_and(|known| known.partitions == Some(1))
    }
}
