//! The sessions that this worker has open in one key log: their verdicts, and what they wait for.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::{Claims, Listener, Notice, Update, Verdict};
use crate::base::Error;
use crate::base::scheduler::rule::SafetyRule;
use crate::dedup::entry::{Claim, Entry, Session};
use crate::dedup::key::Key;
use crate::dedup::replica::{Finding, Replica};
use crate::dedup::sessions::{Ancestors, Claimant};

/// A session with unresolved claims writes to the log at least this often.
const HEARTBEAT: Duration = Duration::from_secs(3);
/// A session that is waited for, and writes nothing for this long, is taken to be dead.
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct LocalSession {
    session: Session,
    ancestors: Ancestors,
    listener: Listener,
    pub resolution_timeout: Option<Duration>,
    /// The number of its next claim.
    next_claim: u64,
    /// The time of its latest claims, by its partition.
    pub arrival_ms: i64,
    /// By the number of their claims, the markers of replayed letters that are not resolved.
    letters: BTreeMap<u64, Key>,
    /// By number.
    waiting: BTreeMap<u64, WaitingClaim>,
    /// What the listener has not been told yet.
    update: Option<Update>,
    judged: u64,
    last_written: Duration,
}

struct WaitingClaim {
    claim: Claim,
    /// The token of the session that has the earlier claim, and that claim's number.
    behind: (u64, u64),
}

/// How long this worker has been waiting for another session.
#[derive(Default)]
struct Wait {
    last_offset: i64,
    since_last_message: Duration,
    resolved: u64,
    since_last_resolution: Duration,
}

#[derive(Default)]
pub(super) struct LocalSessions {
    by_token: BTreeMap<u64, LocalSession>,
    /// By the token of the session that is waited for.
    waits: BTreeMap<u64, Wait>,
}

impl LocalSession {
    fn claimant(&self, number: u64, claim: &Claim) -> Claimant<'_> {
        Claimant {
            session: &self.session,
            ancestors: &self.ancestors,
            is_secondary: claim.is_secondary,
            has_passed_before: self.letters.contains_key(&number),
        }
    }

    /// Numbers the claims, and gives their entry.
    pub fn entry_for(&mut self, Claims { claims, arrival_ms, letters }: Claims) -> Entry {
        let first = self.next_claim;
        self.next_claim += claims.len() as u64;
        self.arrival_ms = arrival_ms;
        self.letters.extend(letters.into_iter().map(|(index, key)| (first + index as u64, key)));
        Entry::Claims { session: self.session, first, arrival_ms, claims }
    }

    /// Judges claims that have just been applied.
    pub fn judge(&mut self, first: u64, claims: &[Claim], replica: &mut Replica) -> io::Result<()> {
        let claimant = |index: usize| self.claimant(first + index as u64, &claims[index]);
        for (index, finding) in replica.judge(self.session.token, first, claims, claimant)? {
            let number = first + index as u64;
            let claim = claims[index];
            let is_own_key = match self.letters.get(&number) {
                Some(&marker) => replica.has_marker(marker, self.claimant(number, &claim))?,
                None => false,
            };
            if !is_own_key {
                self.conclude(number, claim, finding, replica);
            }
        }
        self.judged = first + claims.len() as u64;
        self.update.get_or_insert_default();
        Ok(())
    }

    fn conclude(&mut self, number: u64, claim: Claim, finding: Finding, replica: &mut Replica) {
        let verdict = match finding {
            Finding::First => Verdict::Keep,
            Finding::Duplicate => {
                replica.discard_claim(self.session.token, number);
                Verdict::Drop
            }
            Finding::Behind { token, claim: earlier } => {
                self.waiting.insert(number, WaitingClaim { claim, behind: (token, earlier) });
                Verdict::Wait((token == self.session.token).then_some(earlier))
            }
        };
        self.update.get_or_insert_default().verdicts.push((number, verdict));
    }

    /// Notes that the resolutions of its claims below `end` are in the log.
    pub fn note_resolved(&mut self, end: u64) {
        self.waiting = self.waiting.split_off(&end);
        self.letters = self.letters.split_off(&end);
        self.update.get_or_insert_default();
    }

    fn judge_waiting_claims(&mut self, replica: &mut Replica) -> io::Result<()> {
        let is_due = |_: &u64, waiting: &mut WaitingClaim| {
            !replica.is_unresolved(waiting.behind.0, waiting.behind.1)
        };
        for (number, WaitingClaim { claim, .. }) in
            Vec::from_iter(self.waiting.extract_if(.., is_due))
        {
            let finding = replica.judge_again(number, &claim, self.claimant(number, &claim))?;
            self.conclude(number, claim, finding, replica);
        }
        Ok(())
    }

    pub fn fail(self, error: Error) {
        (self.listener)(Notice::Failed(error));
    }
}

impl LocalSessions {
    pub fn add(
        &mut self,
        session: Session,
        resolution_timeout: Option<Duration>,
        listener: Listener,
        replica: &Replica,
    ) {
        let latest_arrival_ms = replica.sessions.latest_arrival_ms(session.source.partition);
        listener(Notice::Opened { latest_arrival_ms });
        let client = LocalSession {
            session,
            ancestors: replica.sessions.ancestors(&session),
            listener,
            resolution_timeout,
            next_claim: 0,
            arrival_ms: 0,
            letters: BTreeMap::new(),
            waiting: BTreeMap::new(),
            update: None,
            judged: 0,
            last_written: Duration::ZERO,
        };
        self.by_token.insert(session.token, client);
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
        std::mem::take(&mut self.by_token).into_values().for_each(|c| c.fail(error.clone()));
    }

    /// Tells each session what a message of the log has changed for it.
    pub fn after_message(
        &mut self,
        offset: i64,
        now: Duration,
        replica: &mut Replica,
    ) -> io::Result<()> {
        let is_over = |&token: &u64, _: &mut LocalSession| {
            replica.sessions.get(token).is_some_and(|state| state.is_over)
        };
        for (_, client) in self.by_token.extract_if(.., is_over) {
            client.fail(Error::unavailable(
                "dedup has given a partition's claims to another worker, which waited too long \
                 for them or has taken the partition over",
            ));
        }
        for (&token, client) in &mut self.by_token {
            let Some(state) = replica.sessions.get(token) else { continue };
            let resolved = state.resolved;
            if state.last_offset == offset {
                client.last_written = now;
            }
            client.judge_waiting_claims(replica)?;
            if let Some(update) = client.update.take() {
                (client.listener)(Notice::Update(Update {
                    judged: client.judged,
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
        self.by_token.values().filter(|client| {
            replica.sessions.get(client.session.token).is_some_and(|s| s.has_unresolved_claims())
        })
    }

    pub fn next_heartbeat(&self, replica: &Replica) -> Option<Duration> {
        self.with_unresolved_claims(replica).map(|client| client.last_written + HEARTBEAT).min()
    }

    /// The heartbeats that are due. They then count as written.
    pub fn take_heartbeats(&mut self, now: Duration, replica: &Replica) -> Vec<Entry> {
        let due =
            self.with_unresolved_claims(replica).filter(|c| c.last_written + HEARTBEAT <= now);
        let sessions = Vec::from_iter(due.map(|client| client.session));
        for session in &sessions {
            self.by_token.entry(session.token).and_modify(|client| client.last_written = now);
        }
        sessions.into_iter().map(Entry::Alive).collect()
    }

    /// Whether the log has to be polled: a claim waits for another worker's session, or with a timeout.
    pub fn must_watch_the_log(&self) -> bool {
        self.by_token.iter().any(|(token, client)| {
            client.waiting.values().any(|WaitingClaim { behind: (other, _), .. }| {
                other != token && (client.resolution_timeout.is_some() || !self.contains(*other))
            })
        })
    }

    /// Counts `elapsed` as time in which the log was read to its end. Gives the sessions to evict.
    pub fn overdue_sessions(&mut self, elapsed: Duration, replica: &Replica) -> Vec<u64> {
        // By the session that is waited for, the shortest timeout of those that wait.
        let mut resolution_timeout = BTreeMap::new();
        for (&token, client) in &self.by_token {
            let others = client.waiting.values().map(|waiting| waiting.behind.0);
            for other in others.filter(|&other| other != token) {
                let least = resolution_timeout.entry(other).or_insert(Duration::MAX);
                *least = client.resolution_timeout.unwrap_or(Duration::MAX).min(*least);
            }
        }
        self.waits.retain(|token, _| resolution_timeout.contains_key(token));
        let is_overdue = |&(token, resolution_timeout): &(u64, Duration)| {
            let Some(state) = replica.sessions.get(token) else { return false };
            let wait = self.waits.entry(token).or_default();
            wait.since_last_message += elapsed;
            wait.since_last_resolution += elapsed;
            if std::mem::replace(&mut wait.last_offset, state.last_offset) != state.last_offset {
                wait.since_last_message = Duration::ZERO;
            }
            if std::mem::replace(&mut wait.resolved, state.resolved) != state.resolved {
                wait.since_last_resolution = Duration::ZERO;
            }
            let is_silent =
                wait.since_last_message >= SESSION_TIMEOUT && !self.by_token.contains_key(&token);
            SafetyRule::Eviction.holds()
                && (is_silent || wait.since_last_resolution >= resolution_timeout)
        };
        resolution_timeout.into_iter().filter(is_overdue).map(|(token, _)| token).collect()
    }
}
