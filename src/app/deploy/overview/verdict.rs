//! Sums up an [`Overview`] in a few words, and chooses the command that is most likely to help. The
//! page, `status`, `list` and `top` all show this [`Verdict`], and decide nothing themselves.

use serde::Serialize;

use super::{Overview, PartitionState};
use crate::base::{counted, counted_as};
use crate::engine::observe::status::Health;
use crate::engine::observe::status::{Bottleneck, BottleneckKind};

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Verdict {
    pub health: Health,
    pub text: String,
    /// Whether the overview's `last_error` is still occurring, and no bottleneck says the same.
    pub error_is_current: bool,
    /// The words of the command to run next.
    pub advice: Option<Vec<String>>,
}

impl Verdict {
    /// `can_scale` says whether the platform has room for another worker.
    pub(super) fn of(overview: &Overview, can_scale: bool) -> Self {
        let (health, text) = headline(overview);
        let is_failing = overview.components.iter().any(|c| c.failures_per_second > 0.0);
        let error_is_current = overview.last_error.as_ref().is_some_and(|error| {
            let repeats = |shown: &Bottleneck| {
                shown.kind == BottleneckKind::Stopped || shown.reason.ends_with(&error.message)
            };
            is_failing && !overview.bottlenecks.iter().any(repeats)
        });
        Self { health, text, error_is_current, advice: advice(overview, can_scale) }
    }
}

fn headline(overview: &Overview) -> (Health, String) {
    use BottleneckKind::{Failing, RejectsAll, RejectsMost, Unowned};

    let count = |state| overview.partitions.iter().filter(|row| row.state == state).count();
    let stopped = count(PartitionState::Stopped);
    let is_unowned = overview.bottlenecks.iter().any(|b| b.kind == Unowned && b.broken);
    // The bottlenecks are sorted, so this is the worst of those that have a component.
    let blamed = overview.bottlenecks.iter().find_map(|bottleneck| {
        Some((bottleneck.component.as_deref()?, bottleneck.kind, bottleneck.broken))
    });

    let bad = |text: String| (Health::Bad, text);
    match (overview.state, blamed) {
        ("finished", _) => (Health::Good, "Finished".into()),
        ("failed", _) => bad("Failed".into()),
        ("deactivated", _) => (Health::Plain, "Deactivated".into()),
        _ if stopped > 0 => bad(format!("{} stopped", counted(stopped, "partition"))),
        (_, Some((name, RejectsAll, _))) => bad(format!("`{name}` rejects every record")),
        (_, Some((name, RejectsMost, _))) => bad(format!("`{name}` rejects most records")),
        (_, Some((name, _, true))) => bad(format!("Stuck at `{name}`")),
        ("changing", _) => (Health::Plain, "Being updated".into()),
        ("down", _) => bad("Down".into()),
        _ if is_unowned => {
            let partitions = count(PartitionState::Unowned);
            bad(format!("{} no owner", counted_as(partitions, "partition has", "partitions have")))
        }
        ("degraded", _) => bad("Partly down".into()),
        _ if overview.keeping_up == Some(true) => (Health::Good, "Keeping up".into()),
        _ if overview.keeping_up.is_none() => (Health::Plain, "Lag unknown".into()),
        (_, Some((name, Failing, _))) => (Health::Slow, format!("Lagging, errors at `{name}`")),
        (_, Some((name, ..))) => (Health::Slow, format!("Lagging, bottleneck at `{name}`")),
        (_, None) => (Health::Slow, "Lagging".into()),
    }
}

fn advice(overview: &Overview, can_scale: bool) -> Option<Vec<String>> {
    use BottleneckKind::{Failing, Overloaded, RejectsAll, RejectsMost};

    let commands = &overview.commands;
    let bottlenecks = &overview.bottlenecks;
    match (overview.state, bottlenecks.first().map(|worst| worst.kind)) {
        ("deactivated", _) => commands.words("activate"),
        ("failed", _) => commands.words("history"),
        (_, Some(RejectsAll | RejectsMost)) => commands.words("dead-letters"),
        (_, Some(Failing)) => commands.words("logs"),
        _ if bottlenecks.iter().any(|bottleneck| bottleneck.broken) => commands.words("logs"),
        // `rebalance` with one number would remove an autoscaler.
        ("running", Some(Overloaded)) if can_scale && overview.autoscale.is_none() => {
            let workers = ["--workers".to_owned(), (overview.wanted_workers + 1).to_string()];
            Some([commands.words("rebalance")?, workers.into()].concat())
        }
        _ => None,
    }
}
