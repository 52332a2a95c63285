//! `seek --from-connect-dir`: finds where the files of Kafka Connect's HDFS sink end, so that a
//! topology can take over from it. Connect keeps its offsets in the file names,
//! `TOPIC+PARTITION+FIRST+LAST.EXTENSION`, and its uncommitted files under `+tmp`. `seek::plan` calls
//! this, and Connect's files are only listed, never read or changed.

use std::collections::BTreeMap;

use crate::base::{Error, Result};
use crate::ops::AdminContext;

/// Returns the next offset to read in each partition that has files. `url` is Connect's
/// `topics.dir`, or the topic's folder in it.
pub(super) async fn positions(
    admin: &AdminContext,
    url: &str,
    topic: &str,
) -> Result<BTreeMap<i32, i64>> {
    let mut store = (admin.open)(url)?;
    if let Some(parent) = url.strip_suffix(topic).and_then(|rest| rest.strip_suffix('/'))
        && store.list(topic).await?.is_empty()
    {
        store = (admin.open)(&format!("{parent}/"))?;
    }
    // Connect commits a partition's files one by one. After a crash, `+tmp` may hold lower offsets
    // than the committed files do, and a seek would skip those.
    if let Some((path, _)) = store.walk(&format!("+tmp/{topic}"), |_| true).await?.first() {
        return Err(Error::fatal(format!(
            "Kafka Connect is running, or has crashed: it has not committed {path}. Let it recover, and stop it gracefully. \
             If it is stopped and that file is from long ago, delete it"
        )));
    }
    let mut positions = BTreeMap::new();
    for (path, _) in store.walk(topic, |_| true).await? {
        if let Some((partition, last)) =
            partition_and_last_offset(path.rsplit('/').next().unwrap_or(&path), topic)
        {
            let next: &mut i64 = positions.entry(partition).or_default();
            *next = last.saturating_add(1).max(*next);
        }
    }
    Ok(positions)
}

/// Returns the partition and the last offset from the name of one of Connect's files.
pub(crate) fn partition_and_last_offset(name: &str, topic: &str) -> Option<(i32, i64)> {
    let numbers = name.strip_prefix(topic)?.strip_prefix('+')?.split('.').next()?;
    let numbers: Vec<u64> =
        numbers.split('+').map(|number| number.parse().ok()).collect::<Option<_>>()?;
    let [partition, first, last] = numbers[..] else { return None };
    (first <= last).then_some((partition.try_into().ok()?, last.try_into().ok()?))
}
