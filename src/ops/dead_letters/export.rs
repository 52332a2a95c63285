//! Open dead letters as lines that a person can correct, and give to `replay --dead-letters --from`.

use std::collections::BTreeMap;

use super::selection::for_each_dead_letter;
use super::{DeadLetterFilter, RejectStatus};
use crate::base::{Error, Result};
use crate::connectors::envelope;
use crate::ops::context::AdminContext;

/// One line for each record, from its newest letter. Hidden values that a replay needs are written only if it `reveals`.
pub(crate) async fn export(
    admin: &AdminContext,
    selection: &DeadLetterFilter,
    reveals: bool,
) -> Result<Vec<String>> {
    let mut newest = BTreeMap::new();
    for_each_dead_letter(admin, &selection.rejects(admin).await?, |letter, rejects| {
        if !letter.is_tick
            && rejects.status(&letter) == RejectStatus::Open
            && selection.matches(&letter)
        {
            newest.insert((letter.topic.clone(), letter.place), letter);
        }
        true
    })
    .await?;
    let rules = &admin.topology.rules;
    let mut lines = Vec::new();
    for mut letter in newest.into_values() {
        let name = format!("{}:{}:{}", letter.topic, letter.place.0, letter.place.1);
        if !letter.ensure_replayable(admin).await? {
            if letter.omitted_bytes.is_some() {
                tracing::warn!(
                    "{name} is left out, since its letter only points to a record that the topic no longer has"
                );
                continue;
            }
            tracing::warn!(
                "{name} lacks values that were masked or dropped then and are needed now; fill them in"
            );
        }
        if rules.hides_anything() && !(reveals && rules.keeps_originals) {
            let content = rules.dead_letter_content(&letter.topic, &letter.message);
            if content.has_hidden_values && !reveals {
                return Err(Error::settings(format!(
                    "{name} may have masked or dropped values, which its replay needs. To write them to the file, add --reveal"
                )));
            }
            letter.message.value = content.value.or(letter.message.value);
        }
        lines.push(envelope::of_rejected(
            &letter.topic,
            letter.place,
            &letter.message,
            &letter.component,
            &letter.error,
        ));
    }
    Ok(lines)
}
