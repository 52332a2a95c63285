//! The sessions that this worker has open in one key log.
//!
//! The key log's task calls [`LocalSessions`] as it applies each message. The sessions judge their
//! claims against the replica, send the verdicts to their partitions, and track how long they have
//! waited for other sessions. A claim is judged only once it is in the log, against the claims before
//! it.
//!
//! A session is one period in which a source partition is read, and the replica is this worker's
//! copy of the key log. [`crate::dedup`] describes the protocol.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::{NewClaims, SessionEvent, SessionListener, SessionUpdate, Verdict};
use crate::base::Error;
use crate::base::scheduler::rule::SafetyRule;
use crate::dedup::entry::{Claim, KeyLogEntry, Session};
use crate::dedup::key::DedupKey;
use crate::dedup::replica::{Finding, Replica};
use crate::dedup::sessions::{Ancestors, Claimant};

/// A session with unresolved claims writes to the log at least this often.
const HEARTBEAT: Duration = Duration::from_secs(3);
/// A session that others wait for is presumed dead if it writes nothing for this long.
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);

/// One open session of a partition on this worker.
pub(super) struct LocalSession {
    session: Session,
    ancestors: Ancestors,
    listener: SessionListener,
    /// See [`SessionRequest::resolution_timeout`](super::SessionRequest::resolution_timeout).
    pub resolution_timeout: Option<Duration>,
    /// The number of the session's next claim.
    next_claim: u64,
    /// The partition's time at the session's latest claims.
    pub arrival_ms: i64,
    /// The markers of the replayed dead letters that are unresolved, keyed by claim number.
    markers: BTreeMap<u64, DedupKey>,
    /// The claims that wait for an earlier claim, keyed by claim number.
    waiting: BTreeMap<u64, WaitingClaim>,
    /// The update that has not been sent to the listener yet.
    update: Option<SessionUpdate>,
    /// The claims numbered below this are judged.
    judged: u64,
    /// When the session last wrote to the log.
    last_written: Duration,
}

/// A claim whose verdict depends on an earlier, unresolved claim.
struct WaitingClaim {
    claim: Claim,
    /// The token of the session that made the earlier claim.
    earlier_session: u64,
    /// The number of the earlier claim.
    earlier_claim: u64,
}

/// How long this worker has been waiting for another session.
#[derive(Default)]
struct WaitTimer {
    /// The offset of the other session's latest message, when it was last checked.
    last_offset: i64,
    since_last_message: Duration,
    /// The other session's first unresolved claim, when it was last checked.
    resolved: u64,
    since_last_resolution: Duration,
}

/// All sessions that this worker has open in one key log.
#[derive(Default)]
pub(super) struct LocalSessions {
    by_token: BTreeMap<u64, LocalSession>,
    /// The timer of each session that is waited for, keyed by its token.
    waits: BTreeMap<u64, WaitTimer>,
}

impl LocalSession {
    fn claimant(&self, number: u64, claim: &Claim) -> Claimant<'_> {
        Claimant {
            session: &self.session,
            ancestors: &self.ancestors,
            is_secondary: claim.is_secondary,
            has_passed_before: self.markers.contains_key(&number),
        }
    }

    /// Numbers the claims, and returns the log entry that holds them.
    pub fn entry_for(
        &mut self,
        NewClaims { claims, arrival_ms, markers }: NewClaims,
    ) -> KeyLogEntry {
        let first = self.next_claim;
        self.next_claim += claims.len() as u64;
        self.arrival_ms = arrival_ms;
        self.markers.extend(markers.into_iter().map(|(index, key)| (first + index as u64, key)));
        KeyLogEntry::Claims { session: self.session, first, arrival_ms, claims }
    }

    /// Judges claims that have just been applied.
    pub fn judge(&mut self, first: u64, claims: &[Claim], replica: &mut Replica) -> io::Result<()> {
        let claimant = |index: usize| self.claimant(first + index as u64, &claims[index]);
        for (index, finding) in replica.judge(self.session.token, first, claims, claimant)? {
            let number = first + index as u64;
            let claim = claims[index];
            // A replayed dead letter with a stored marker is not a duplicate of its own key.
            let is_own_key = match self.markers.get(&number) {
                Some(&marker) => replica.has_marker(marker, self.claimant(number, &claim))?,
                None => false,
            };
            if !is_own_key {
                self.record_verdict(number, claim, finding, replica);
            }
        }
        self.judged = first + claims.len() as u64;
        self.update.get_or_insert_default();
        Ok(())
    }

    /// Turns a finding into a verdict, and adds the verdict to the next update.
    fn record_verdict(
        &mut self,
        number: u64,
        claim: Claim,
        finding: Finding,
        replica: &mut Replica,
    ) {
        let verdict = match finding {
            Finding::First => Verdict::Keep,
            Finding::Duplicate => {
                replica.discard_claim(self.session.token, number);
                Verdict::Drop
            }
            Finding::DependsOn { token, claim: earlier } => {
                let waiting =
                    WaitingClaim { claim, earlier_session: token, earlier_claim: earlier };
                self.waiting.insert(number, waiting);
                Verdict::Wait((token == self.session.token).then_some(earlier))
            }
        };
        self.update.get_or_insert_default().verdicts.push((number, verdict));
    }

    /// Records that the resolutions of the claims below `end` are in the log.
    pub fn note_resolved(&mut self, end: u64) {
        self.waiting = self.waiting.split_off(&end);
        self.markers = self.markers.split_off(&end);
        self.update.get_or_insert_default();
    }

    /// Judges each waiting claim again if its earlier claim has been resolved or withdrawn.
    fn judge_waiting_claims(&mut self, replica: &mut Replica) -> io::Result<()> {
        let is_due = |_: &u64, waiting: &mut WaitingClaim| {
            !replica.is_unresolved(waiting.earlier_session, waiting.earlier_claim)
        };
        let due = Vec::from_iter(self.waiting.extract_if(.., is_due));
        for (number, WaitingClaim { claim, .. }) in due {
            let finding = replica.judge_again(number, &claim, self.claimant(number, &claim))?;
            self.record_verdict(number, claim, finding, replica);
        }
        Ok(())
    }

    /// Ends the session, and sends the error to its partition.
    pub fn fail(self, error: Error) {
        (self.listener)(SessionEvent::Failed(error));
    }
}

impl LocalSessions {
    /// Adds a session that has begun in the log, and notifies its partition.
    pub fn add(
        &mut self,
        session: Session,
        resolution_timeout: Option<Duration>,
        listener: SessionListener,
        replica: &Replica,
    ) {
        let latest_arrival_ms = replica.sessions.latest_arrival_ms(session.source.topic_partition);
        listener(SessionEvent::Opened { latest_arrival_ms });
        let local = LocalSession {
            session,
            ancestors: replica.sessions.ancestors(&session),
            listener,
            resolution_timeout,
            next_claim: 0,
            arrival_ms: 0,
            markers: BTreeMap::new(),
            waiting: BTreeMap::new(),
            update: None,
            judged: 0,
            last_written: Duration::ZERO,
        };
        self.by_token.insert(session.token, local);
    }

    pub fn get_mut(&mut self, token: u64) -> Option<&mut LocalSession> {
        self.by_token.get_mut(&token)
    }

    pub fn contains(&self, token: u64) -> bool {
        self.by_token.contains_key(&token)
    }

    pub fn remove(&mut self, token: u64) -> Option<LocalSession> {
        self.by_token.remove(&token)
    }

    pub fn is_empty(&self) -> bool {
        self.by_token.is_empty()
    }

    pub fn fail_all(&mut self, error: &Error) {
        for local in std::mem::take(&mut self.by_token).into_values() {
            local.fail(error.clone());
        }
    }

    /// Updates the sessions after the message at `offset` has been applied. Fails the sessions that
    /// are over, and sends the others their new verdicts and resolutions.
    pub fn after_message(
        &mut self,
        offset: i64,
        now: Duration,
        replica: &mut Replica,
    ) -> io::Result<()> {
        let is_over = |&token: &u64, _: &mut LocalSession| {
            replica.sessions.get(token).is_some_and(|state| state.is_over)
        };
        for (_, local) in self.by_token.extract_if(.., is_over) {
            local.fail(Error::unavailable(
                "dedup has withdrawn a partition's claims, because another worker waited too long \
                 for them or has taken over the partition",
            ));
        }

        for (&token, local) in &mut self.by_token {
            let Some(state) = replica.sessions.get(token) else { continue };
            let resolved = state.resolved;
            if state.last_offset == offset {
                local.last_written = now;
            }
            local.judge_waiting_claims(replica)?;
            if let Some(update) = local.update.take() {
                (local.listener)(SessionEvent::Update(SessionUpdate {
                    judged: local.judged,
                    resolved,
                    ..update
                }));
            }
        }
        Ok(())
    }

    fn with_unresolved_claims<'a>(
        &'a self,
        replica: &'a Replica,
    ) -> impl Iterator<Item = &'a LocalSession> {
        self.by_token.values().filter(|local| {
            replica.sessions.get(local.session.token).is_some_and(|s| s.has_unresolved_claims())
        })
    }

    /// Returns when the next heartbeat is due.
    pub fn next_heartbeat(&self, replica: &Replica) -> Option<Duration> {
        self.with_unresolved_claims(replica).map(|local| local.last_written + HEARTBEAT).min()
    }

    /// Returns the heartbeats that are due, and counts them as written.
    pub fn take_heartbeats(&mut self, now: Duration, replica: &Replica) -> Vec<KeyLogEntry> {
        let due =
            self.with_unresolved_claims(replica).filter(|c| c.last_written + HEARTBEAT <= now);
        let sessions = Vec::from_iter(due.map(|local| local.session));
        for session in &sessions {
            self.by_token.entry(session.token).and_modify(|local| local.last_written = now);
        }
        sessions.into_iter().map(KeyLogEntry::Alive).collect()
    }

    /// Whether the log must be polled. That is the case if a claim waits for another worker's
    /// session, or waits for another local session with a resolution timeout.
    pub fn must_watch_the_log(&self) -> bool {
        self.by_token.iter().any(|(token, local)| {
            local.waiting.values().any(|WaitingClaim { earlier_session: other, .. }| {
                other != token && (local.resolution_timeout.is_some() || !self.contains(*other))
            })
        })
    }

    /// Adds `elapsed` to the time spent waiting for other sessions, and returns the tokens of the
    /// sessions to evict. `elapsed` must be time in which the log was read to its end. A session of
    /// this worker is never evicted for silence, only for a resolution timeout.
    pub fn overdue_sessions(&mut self, elapsed: Duration, replica: &Replica) -> Vec<u64> {
        // For each session that is waited for, the shortest timeout among its waiters.
        let mut timeouts = BTreeMap::new();
        for (&token, local) in &self.by_token {
            let others = local.waiting.values().map(|waiting| waiting.earlier_session);
            for other in others.filter(|&other| other != token) {
                let least = timeouts.entry(other).or_insert(Duration::MAX);
                *least = local.resolution_timeout.unwrap_or(Duration::MAX).min(*least);
            }
        }
        self.waits.retain(|token, _| timeouts.contains_key(token));

        let is_overdue = |&(token, resolution_timeout): &(u64, Duration)| {
            let Some(state) = replica.sessions.get(token) else { return false };
            let wait = self.waits.entry(token).or_default();
            wait.since_last_message += elapsed;
            wait.since_last_resolution += elapsed;
            if wait.last_offset != state.last_offset {
                wait.last_offset = state.last_offset;
                wait.since_last_message = Duration::ZERO;
            }
            if wait.resolved != state.resolved {
                wait.resolved = state.resolved;
                wait.since_last_resolution = Duration::ZERO;
            }
            let is_silent =
                wait.since_last_message >= SESSION_TIMEOUT && !self.by_token.contains_key(&token);
            SafetyRule::Eviction.holds()
                && (is_silent || wait.since_last_resolution >= resolution_timeout)
        };
        timeouts.into_iter().filter(is_overdue).map(|(token, _)| token).collect()
    }
}
