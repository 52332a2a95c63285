//! The route by which `topology status` and `topology ui` ask a worker for the lag of partitions that
//! have no owner, as in `/unowned-lag?topic:clicks=2,3`. The worker looks them up in Kafka, which
//! those commands cannot do, since they have none of the topology's settings or secrets.

use std::time::Duration;

use super::query::Parameters;
use crate::engine::WorkerProgress;
use crate::engine::observe::status::PartitionStatus;
use crate::spi::source::Assignment;

pub(super) const PATH: &str = "/unowned-lag";
/// Tells topics from other parameters, such as `ticket`.
const TOPIC_PREFIX: &str = "topic:";
/// How long a worker waits for Kafka. The page must not wait so long that it seems to be stale.
const LOOK_UP_TIMEOUT: Duration = Duration::from_millis(1500);
/// Keeps the URL within what servers accept. The lag of any further topic stays unknown.
const MAX_QUERY_BYTES: usize = 16 << 10;

/// Returns the parameters that ask for `partitions`.
pub(super) fn parameters(partitions: &Assignment) -> Parameters {
    let mut parameters = Parameters::new();
    let mut bytes = 0;
    for (topic, numbers) in partitions {
        let numbers = Vec::from_iter(numbers.iter().map(i32::to_string)).join(",");
        bytes += TOPIC_PREFIX.len() + topic.len() + numbers.len();
        if bytes <= MAX_QUERY_BYTES {
            parameters.insert(format!("{TOPIC_PREFIX}{topic}"), numbers);
        }
    }
    parameters
}

/// Returns the partitions that `parameters` ask for, without those whose lag is unknown.
pub(super) async fn answer(
    progress: &WorkerProgress,
    parameters: &Parameters,
) -> Vec<PartitionStatus> {
    let mut partitions = Assignment::new();
    for (name, numbers) in parameters {
        if let Some(topic) = name.strip_prefix(TOPIC_PREFIX) {
            let numbers = numbers.split(',').filter_map(|number| number.parse().ok());
            partitions.insert(topic.to_owned(), numbers.collect());
        }
    }
    tokio::time::timeout(LOOK_UP_TIMEOUT, progress.look_up_lag(partitions))
        .await
        .unwrap_or_default()
}
