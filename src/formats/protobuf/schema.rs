//! A compiled Protobuf schema, in which the decoder finds a message type: by its name, or by the
//! message indexes that Confluent's serializers write. Each type gets its [`Plan`] on first use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use prost_reflect::{FileDescriptor, MessageDescriptor};

use super::link::{Linked, link};
use super::plan::{Plan, ReadOptions};

/// The most message types that an error lists.
const MAX_LISTED: usize = 10;

/// A `.proto` file with its imports.
pub(super) struct ProtoSchema {
    linked: Linked,
    options: Arc<ReadOptions>,
    /// The top-level messages, in the order of their declaration.
    declared: Vec<Declared>,
}

/// A message type of the schema's own file.
pub(super) struct Declared {
    pub descriptor: MessageDescriptor,
    /// Whether the type is a map's entry that the schema's text does not spell out.
    is_generated: bool,
    nested: Vec<Declared>,
    plan: OnceLock<Result<Plan, String>>,
}

impl Declared {
    fn new(descriptor: MessageDescriptor, linked: &Linked) -> Self {
        Self {
            is_generated: linked.generated_entries.contains(descriptor.full_name()),
            nested: descriptor.child_messages().map(|child| Self::new(child, linked)).collect(),
            plan: OnceLock::new(),
            descriptor,
        }
    }
}

impl ProtoSchema {
    /// Compiles `text`, which errors call `name`. `imports` are the texts of other files, by import
    /// path.
    pub fn new(
        name: &str,
        text: &str,
        imports: &BTreeMap<&str, &str>,
        options: Arc<ReadOptions>,
    ) -> Result<Self, String> {
        let linked = link(name, text, imports)?;
        let file = file_with_messages(&linked.file);
        let declared = file.messages().map(|message| Declared::new(message, &linked)).collect();
        Ok(Self { linked, options, declared })
    }

    /// Returns the message type that Confluent's message indexes select.
    ///
    /// Confluent's deserializers count the types that the registered schema spells out, and so not the
    /// entry type of a `map<...>`. A producer that counts in its own descriptor includes those. That
    /// count is tried if the first finds nothing.
    #[inline]
    pub fn select(&self, indexes: &[usize]) -> Option<&Declared> {
        self.walk(indexes, false).or_else(|| self.walk(indexes, true))
    }

    #[inline]
    fn walk(&self, indexes: &[usize], counts_generated: bool) -> Option<&Declared> {
        let (&first, rest) = indexes.split_first()?;
        rest.iter().try_fold(self.declared.get(first)?, |outer, &index| {
            outer.nested.iter().filter(|nested| counts_generated || !nested.is_generated).nth(index)
        })
    }

    /// Returns the plan for a type that [`select`](Self::select) has returned.
    #[inline]
    pub fn plan_of<'s>(&self, declared: &'s Declared) -> Result<&'s Plan, &'s String> {
        declared.plan.get_or_init(|| self.new_plan(&declared.descriptor)).as_ref()
    }

    pub fn new_plan(&self, message: &MessageDescriptor) -> Result<Plan, String> {
        Plan::new(message, &self.linked.params, self.options.clone())
    }

    /// Whether message indexes can select `message`, which they cannot in an imported file.
    pub fn declares(&self, message: &MessageDescriptor) -> bool {
        message.parent_file() == file_with_messages(&self.linked.file)
    }

    /// Finds a message type by its full name, or by its name within the file's package.
    pub fn find(&self, name: &str) -> Option<MessageDescriptor> {
        let file = &self.linked.file;
        let in_package = format!("{}.{name}", file.package_name());
        [name, &in_package]
            .into_iter()
            .find_map(|name| file.parent_pool().get_message_by_name(name))
    }

    /// Returns the top-level message of which all others are parts, if there is one.
    pub fn main_message(&self) -> Option<MessageDescriptor> {
        let mut used = BTreeSet::new();
        for top in &self.declared {
            let mut pending = vec![top];
            while let Some(declared) = pending.pop() {
                let kinds = declared.descriptor.fields().map(|field| field.kind());
                let types = kinds.filter_map(|kind| kind.as_message().cloned());
                let others = types.filter(|message| *message != top.descriptor);
                used.extend(others.map(|message| message.full_name().to_owned()));
                pending.extend(&declared.nested);
            }
        }
        let mut unused =
            self.declared.iter().filter(|top| !used.contains(top.descriptor.full_name()));
        let main = unused.next()?;
        unused.next().is_none().then(|| main.descriptor.clone())
    }

    /// Returns a phrase that lists the top-level messages, for errors.
    pub fn describe_messages(&self) -> String {
        let names = self.declared.iter().map(|top| format!("`{}`", top.descriptor.full_name()));
        let listed = Vec::from_iter(names.take(MAX_LISTED)).join(", ");
        match self.declared.len() {
            0 => "declares no message".to_owned(),
            1..=MAX_LISTED => format!("declares {listed}"),
            _ => format!("declares {listed} and more"),
        }
    }
}

/// Returns the file whose messages the indexes count. If a schema is only an `import public`,
/// Confluent's serializers count in the imported file.
fn file_with_messages(file: &FileDescriptor) -> FileDescriptor {
    match (file.messages().len(), &Vec::from_iter(file.public_dependencies())[..]) {
        (0, [imported]) => imported.clone(),
        _ => file.clone(),
    }
}
