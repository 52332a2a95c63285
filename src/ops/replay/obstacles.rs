//! The reasons why a record cannot be replayed through some components. Each kind of replay checks
//! those that apply to it, and shows the returned text to the user.

use crate::api::{DeliveryOrder, OnOldRecord};
use crate::topology::{Node, NodeKind, NodeRole, RepartitionSpec, Topology};

/// Returns a reason if any of `nodes` would treat a record differently in a replay, because its
/// output depends on other records.
pub(super) fn depends_on_others<'a>(mut nodes: impl Iterator<Item = &'a Node>) -> Option<String> {
    nodes.find_map(|node| match node.kind {
        NodeKind::Stateful(ref bolt) if bolt.role == NodeRole::Keyed => {
            Some(format!("`{}` has state, which has changed since the first run", node.name))
        }
        _ => node.joins().then(|| {
            format!("`{}` joins records, and would not join the same ones again", node.name)
        }),
    })
}

/// Returns a reason if an old record could replace a newer one in this sink. Such a replay needs
/// `--overwrite`. `may_have_key` says whether the replayed message may have a Kafka key, which matters
/// only for a sink that goes by that key.
pub(super) fn replaces_newer_rows(node: &Node, may_have_key: bool) -> Option<String> {
    let NodeKind::Sink(sink) = &node.kind else { return None };
    let options = sink.options();
    let has_key = may_have_key || options.order != DeliveryOrder::ByMessageKey;
    (has_key && options.on_old_record == OnOldRecord::ReplacesNewer).then(|| {
        format!(
            "`{}` compares no versions, so an old record would replace a newer one of its key. If \
             no later record has their keys, add --overwrite",
            node.name
        )
    })
}

/// Returns the reason why records after a repartition cannot be read again.
pub(super) fn repartition_refusal(topology: &Topology, repartition: &RepartitionSpec) -> String {
    format!(
        "the records come through the repartition `{}`, whose topic is trimmed once read",
        topology.nodes[repartition.sender].name
    )
}
