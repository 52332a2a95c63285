//! The newest messages of each topic, read outside any group.

use super::AdminContext;
use super::scan::PartitionScan;
use crate::base::Result;
use crate::tuple::memory::MemoryBudget;
use crate::tuple::message::OwnedMessage;

/// About `count` of each topic, from all of its partitions.
pub(crate) async fn newest(
    admin: &AdminContext,
    topics: &[String],
    count: u32,
) -> Result<Vec<OwnedMessage>> {
    let budget = MemoryBudget::new(admin.options.memory_quarter());
    let mut messages = Vec::new();
    for topic in admin.topics(topics).await? {
        let Some(log) = admin.peek_bounds(&topic).await? else { continue };
        let each = i64::from(count.div_ceil(log.partitions().max(1) as u32));
        for partition in 0..log.partitions() {
            let (earliest, latest) = log.bounds(&topic, partition)?;
            let range = earliest.max(latest - each)..latest;
            let mut scan =
                PartitionScan::new(&**admin.source(&topic)?, &budget, (&topic, partition), range);
            while let Some(block) = scan.next().await? {
                let own = |message| OwnedMessage {
                    topic: block.topic.clone(),
                    partition: Some(partition),
                    ..message
                };
                messages.extend(block.messages.iter().map(|message| own(message.to_owned())));
            }
        }
    }
    Ok(messages)
}
