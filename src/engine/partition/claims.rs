//! One dedup in one lane: it makes claims of the tuples' keys, and has their [`Verdicts`].

use super::{PartitionEvent, PartitionHandle};
use crate::api::Context;
use crate::base::Error;
use crate::dedup::entry::Claim;
use crate::dedup::key::{Key, KeyHash};
use crate::dedup::log::{Claims, KeyLog, Notice, OpenSession, Opening};
use crate::dedup::time::{PartitionTime, record_time_ms};
use crate::dedup::verdicts::Verdicts;
use crate::topology::dedup::{DedupSpec, KeyHasher};
use crate::tracking::NodeId;
use crate::tuple::batch::{Batch, Block, Item};

pub(super) struct Claimer {
    node: NodeId,
    pub context: Context,
    hasher: Box<dyn KeyHasher>,
    window_ms: i64,
    /// The sessions that [`open`](Self::open) has yet to begin.
    openings: Vec<(KeyLog, Opening)>,
    /// In the order of [`Topology::key_logs`](crate::Topology::key_logs).
    logs: Vec<LogSession>,
    pub verdicts: Verdicts,
}

struct LogSession {
    session: OpenSession,
    is_open: bool,
    has_caught_up: bool,
    /// When the partition last brought a key that belongs in this log.
    latest_arrival_ms: Option<i64>,
}

/// What claims need to know of their lane.
pub(super) struct ClaimContext<'a> {
    pub topic_id: &'a str,
    pub time: &'a PartitionTime,
    pub now_ms: i64,
    /// Whether the records are replayed dead letters.
    pub has_letters: bool,
}

impl Claimer {
    pub fn new(
        node: NodeId,
        spec: &DedupSpec,
        context: Context,
        openings: Vec<(KeyLog, Opening)>,
    ) -> Self {
        Self {
            node,
            hasher: (spec.hasher)(context.clone()),
            context,
            window_ms: spec.window_ms,
            verdicts: Verdicts::new(openings.len()),
            openings,
            logs: Vec::new(),
        }
    }

    pub fn open(&mut self, link: &PartitionHandle) {
        let node = self.node;
        for (log, (key_log, opening)) in self.openings.drain(..).enumerate() {
            let link = link.clone();
            let session = key_log
                .open(opening, move |notice| link.send(PartitionEvent::Keys { node, log, notice }));
            self.logs.push(LogSession {
                session,
                is_open: false,
                has_caught_up: false,
                latest_arrival_ms: None,
            });
        }
    }

    /// Whether the keys of all its logs are loaded.
    pub fn is_open(&self) -> bool {
        self.logs.iter().all(|log| log.is_open)
    }

    /// Tells each open log, once, that the partition has settled all that was there at its start.
    pub fn note_caught_up(&mut self) {
        for log in self.logs.iter_mut().filter(|log| log.is_open && !log.has_caught_up) {
            log.has_caught_up = true;
            log.session.note_caught_up();
        }
    }

    /// Gives the error if the session is over.
    pub fn take_notice(&mut self, log: usize, notice: Notice) -> Option<Error> {
        match notice {
            Notice::Opened { latest_arrival_ms } => {
                self.logs[log].is_open = true;
                self.logs[log].latest_arrival_ms = latest_arrival_ms;
            }
            Notice::Update(update) => self.verdicts.update(log, update),
            Notice::Failed(error) => return Some(error),
        }
        None
    }

    /// Claims the keys of tuples of one block, in root order, up to the first root that has a tuple
    /// with no key. Gives that root and its error.
    pub fn claim(
        &mut self,
        mut inputs: Vec<Batch>,
        lane: &ClaimContext<'_>,
    ) -> Option<(u32, Error)> {
        let replay_hooks = self.context.replay_hooks.clone();
        let node = self.node;
        let passed_before = |block: &Block, item: Item| {
            replay_hooks.as_ref()?.passed(node, block.partition_offset(item.root))
        };
        let mut hashes = Vec::with_capacity(inputs.iter().map(|input| input.items.len()).sum());
        let failure = inputs.iter().find_map(|input| {
            self.hasher.hash(
                input,
                &|item| passed_before(&input.block, item).is_some(),
                &mut hashes,
            )
        });
        if let Some((failed, _)) = failure {
            inputs.iter_mut().for_each(|input| input.items.truncate(input.span(0..failed).end));
        }

        // A letter's key arrives now, however old the letter is. The log caps this by its own clock.
        let arrival_ms = if lane.has_letters { i64::MAX } else { lane.time.arrival_ms() };
        let no_claims =
            || Claims { arrival_ms, claims: Vec::with_capacity(hashes.len()), letters: Vec::new() };
        let mut claims = Vec::from_iter(self.logs.iter().map(|_| no_claims()));
        let mut numbered_hashes = (self.verdicts.next_tuple()..).zip(hashes);
        for input in &inputs {
            for (&item, (tuple, hash)) in input.items.iter().zip(&mut numbered_hashes) {
                let passed = passed_before(&input.block, item);
                // A letter has to meet the keys that have come since. Other replays repeat a verdict.
                let is_judged_anew = lane.has_letters && hash.is_some();
                if let Some(passes) = passed.filter(|_| !is_judged_anew) {
                    self.verdicts.force(tuple, passes);
                }
                if let Some(hash) = hash.filter(|_| passed != Some(false)) {
                    let is_letter = is_judged_anew && passed.is_some();
                    self.add_claims(
                        &input.block,
                        item,
                        (tuple, hash),
                        is_letter,
                        lane,
                        &mut claims,
                    );
                }
            }
        }
        self.verdicts.add(inputs);
        for (log, claims) in self.logs.iter().zip(claims).filter(|(_, new)| !new.claims.is_empty())
        {
            log.session.claim(claims);
        }
        failure
    }

    /// Adds a tuple's claim for the log that it belongs in. While the partition's other log has recent
    /// keys too, it is a secondary claim there, so that copies with and without a Kafka key meet.
    #[inline]
    fn add_claims(
        &mut self,
        block: &Block,
        item: Item,
        (tuple, hash): (u64, KeyHash),
        has_passed_before: bool,
        lane: &ClaimContext<'_>,
        claims: &mut [Claims],
    ) {
        let message = &block.visible_messages()[item.root as usize];
        let key = Key { hash, time_ms: record_time_ms(message, lane.now_ms) };
        let home = usize::from(self.logs.len() > 1 && !message.has_key() && block.tick.is_none());
        // The partition's time has been moved by all that is read, which may be far past this record.
        let time_ms = key.time_ms.min(lane.time.time_ms());
        for (index, (log, claims)) in self.logs.iter_mut().zip(claims).enumerate() {
            let is_secondary = index != home;
            let is_recent = |arrival_ms: i64| time_ms.saturating_sub(arrival_ms) < self.window_ms;
            if !is_secondary {
                log.latest_arrival_ms = log.latest_arrival_ms.max(Some(claims.arrival_ms));
            } else if !log.latest_arrival_ms.is_some_and(is_recent) {
                continue;
            }
            if has_passed_before {
                claims
                    .letters
                    .push((claims.claims.len(), letter_marker(block, item.root, lane.topic_id)));
            }
            claims.claims.push(Claim { key, root: block.root(item.root), is_secondary });
            self.verdicts.note_claim(index, tuple);
        }
    }

    /// Tells the logs what has become of the claims of finished roots.
    pub fn resolve(&mut self) {
        for (index, log) in self.logs.iter().enumerate() {
            while let Some(resolution) = self.verdicts.take_resolution(index) {
                log.session.resolve(resolution);
            }
        }
    }
}

pub(super) fn letter_marker(block: &Block, root: u32, topic_id: &str) -> Key {
    let time_ms = block.visible_messages()[root as usize].write_timestamp() / 1000;
    Key::of_letter(&block.topic, topic_id, block.partition_offset(root), time_ms)
}
