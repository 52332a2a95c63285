//! Reads the newest messages of each topic without joining the consumer group. The `schema` command
//! infers its columns from them. Custom spouts and topics that do not exist are skipped, and no
//! offset is committed.

use super::AdminContext;
use super::scan::PartitionScan;
use crate::base::Result;
use crate::tuple::memory::MemoryBudget;
use crate::tuple::message::OwnedMessage;

/// Returns about `count` messages of each topic, evenly from the ends of its partitions. A short
/// partition is not made up for by the others.
pub(crate) async fn newest(
    admin: &AdminContext,
    topics: &[String],
    count: u32,
) -> Result<Vec<OwnedMessage>> {
    let budget = MemoryBudget::new(admin.options.memory_quarter());
    let mut messages = Vec::new();
    for topic in admin.topics(topics).await? {
        let Some(bounds) = admin.peek_bounds(&topic).await? else { continue };
        let per_partition = i64::from(count.div_ceil(bounds.partitions().max(1) as u32));
        for partition in 0..bounds.partitions() {
            let (earliest, latest) = bounds.of_partition(&topic, partition)?;
            let range = earliest.max(latest - per_partition)..latest;
            let mut scan =
                PartitionScan::new(&**admin.source(&topic)?, &budget, (&topic, partition), range);
            while let Some(block) = scan.next().await? {
                let with_origin = |message| OwnedMessage {
                    topic: block.topic.clone(),
                    partition: Some(partition),
                    ..message
                };
                messages
                    .extend(block.messages.iter().map(|message| with_origin(message.to_owned())));
            }
        }
    }
    Ok(messages)
}
