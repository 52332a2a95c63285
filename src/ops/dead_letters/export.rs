//! `dead-letters --export`: writes open dead letters as JSON lines. A user can correct those lines, and
//! pass the file to `replay --dead-letters --from`. A dead letter is open until it is replayed or
//! dismissed, and exporting does not close it. Rejected ticks are left out.

use std::collections::BTreeMap;

use super::selection::for_each_dead_letter;
use super::{DeadLetterFilter, RejectStatus};
use crate::base::{Error, Result};
use crate::connectors::envelope;
use crate::ops::context::AdminContext;

/// Returns one line for each selected record, from its newest dead letter. If a replay needs masked
/// or dropped values, fails unless `reveals` allows writing them.
pub(crate) async fn export(
    admin: &AdminContext,
    selection: &DeadLetterFilter,
    reveals: bool,
) -> Result<Vec<String>> {
    let mut newest = BTreeMap::new();
    for_each_dead_letter(admin, &selection.rejects(admin).await?, |dead_letter, rejects| {
        if !dead_letter.is_tick
            && rejects.status(&dead_letter) == RejectStatus::Open
            && selection.matches(&dead_letter)
        {
            newest.insert((dead_letter.topic.clone(), dead_letter.partition_offset), dead_letter);
        }
        true
    })
    .await?;
    let rules = &admin.topology.rules;
    let mut lines = Vec::new();
    for mut dead_letter in newest.into_values() {
        let (partition, offset) = dead_letter.partition_offset;
        let name = format!("{}:{partition}:{offset}", dead_letter.topic);
        if !dead_letter.ensure_replayable(admin).await? {
            if dead_letter.omitted_bytes.is_some() {
                tracing::warn!(
                    "{name} is left out, since its dead letter only points to a record that the topic no longer has"
                );
                continue;
            }
            tracing::warn!(
                "{name} lacks values that were masked or dropped when it was rejected, and that a replay needs; fill them in"
            );
        }
        if rules.hides_anything() && !(reveals && rules.keeps_originals) {
            let content = rules.dead_letter_content(&dead_letter.topic, &dead_letter.message);
            if content.has_hidden_values && !reveals {
                return Err(Error::settings(format!(
                    "{name} may have masked or dropped values, which its replay needs. To write them to the file, add --reveal"
                )));
            }
            dead_letter.message.value = content.value.or(dead_letter.message.value);
        }
        lines.push(envelope::of_rejected(
            &dead_letter.topic,
            dead_letter.partition_offset,
            &dead_letter.message,
            &dead_letter.component,
            &dead_letter.error,
        ));
    }
    Ok(lines)
}
