//! Notices a server that has stopped answering, or that answers only with errors, long before a
//! request to it times out.
//!
//! A client has one [`ServerWatch`] for each server, and tells it when a request begins and how it
//! ends. `engine::observe::outages` reads [`server_faults`] for the worker's status. A watch has no
//! timer and no task, and decides nothing: timeouts and retries belong to the client and the engine.
//! For that reason a watch may read the real clock.
//!
//! A server is *silent* if requests have been waiting for [`SILENCE_LIMIT`], and none has been
//! answered in that time. A saturated server keeps answering some requests, and so is not silent. A
//! server whose requests always take long gets that much more time.

use std::fmt::{self, Display};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Error, ErrorKind, Result};

/// How long a server may go without any answer, beyond the usual duration of its requests.
const SILENCE_LIMIT: Duration = Duration::from_secs(5);
/// How long a server must answer only with errors before that is reported.
const ERRORS_LIMIT: Duration = Duration::from_secs(2);
/// How long a fault is reported after its last request has ended. The time exceeds the engine's
/// longest back-off, so that the report lasts from one attempt to the next.
const RETRY_GAP: Duration = Duration::from_secs(7);

/// The watches of the process. Like the list of outages, this list is only reported.
static WATCHES: Mutex<Vec<Weak<WatchedServer>>> = Mutex::new(Vec::new());

/// Identifies a client of a server, so that the status can find the component that uses the client.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ClientId {
    /// The client of the component with this name.
    Component(Arc<str>),
    /// The sink of dead letters of the spout with this name.
    DeadLetters(Arc<str>),
    /// The store with this URL.
    Store(Arc<str>),
    /// The clients of the Kafka spouts that have this list of brokers.
    KafkaSpout(Arc<str>),
    /// A consumer group that serves no offsets until its rebalance is over. No server is at fault.
    RebalancingGroup,
    SchemaRegistry,
}

/// What is wrong with a server. The text stays the same for as long as the fault lasts, and is the
/// same in all workers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServerFault {
    pub client: ClientId,
    address: String,
    /// The server's latest error, such as an HTTP status. `None` if the server is silent.
    answer: Option<String>,
}

impl Display for ServerFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.answer {
            None => write!(f, "No answer from {}", self.address),
            Some(answer) => write!(f, "{} answers {answer}", self.address),
        }
    }
}

/// Returns the present fault of each watched server that has one.
pub(crate) fn server_faults() -> Vec<ServerFault> {
    let servers = Vec::from_iter(WATCHES.lock().iter().filter_map(Weak::upgrade));
    let now = Instant::now();
    Vec::from_iter(servers.iter().filter_map(|server| server.fault(now)))
}

/// Follows the requests of one client to one server. Clones share their state. The default watch
/// follows nothing.
#[derive(Clone, Default)]
pub(crate) struct ServerWatch(Option<Arc<WatchedServer>>);

struct WatchedServer {
    client: ClientId,
    address: String,
    requests: Mutex<RequestHistory>,
}

impl ServerWatch {
    /// `address` is shown to anybody who may see the status, so it must not contain a secret.
    pub fn new(client: ClientId, address: impl Into<String>) -> Self {
        let requests = Mutex::new(RequestHistory::new(Instant::now()));
        let server = Arc::new(WatchedServer { client, address: address.into(), requests });
        let mut watches = WATCHES.lock();
        watches.retain(|watch| watch.strong_count() > 0);
        watches.push(Arc::downgrade(&server));
        Self(Some(server))
    }

    /// Counts a request as waiting for the server, until the returned value is dropped.
    pub fn begin(&self) -> PendingRequest {
        let began = Instant::now();
        self.update(|requests| requests.begin(began));
        PendingRequest { watch: self.clone(), began, end: RequestEnd::Abandoned }
    }

    /// Awaits `request`, and counts it as waiting for the server meanwhile.
    pub async fn during<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let mut pending = self.begin();
        let result = request.await;
        pending.ends_as(RequestEnd::of(&result));
        result
    }

    /// Records a sign of life other than the end of a request, such as a part of a long response.
    pub fn note_answer(&self) {
        self.update(|requests| requests.note_answer(Instant::now()));
    }

    fn update(&self, update: impl FnOnce(&mut RequestHistory)) {
        if let Some(server) = &self.0 {
            update(&mut server.requests.lock());
        }
    }
}

impl WatchedServer {
    fn fault(&self, now: Instant) -> Option<ServerFault> {
        let requests = self.requests.lock();
        let answer = match requests.is_silent(now) {
            true => None,
            false => Some(requests.lasting_error(now)?.to_owned()),
        };
        Some(ServerFault { client: self.client.clone(), address: self.address.clone(), answer })
    }
}

/// How a request has ended.
#[derive(Clone)]
pub(crate) enum RequestEnd {
    /// The server has done what was asked, or has refused this one request.
    Answered,
    /// The server has answered that it cannot serve requests, for example with the HTTP status 503.
    /// The text must not quote a record.
    ServerError(String),
    TimedOut,
    /// The request has failed for another or an unknown reason, which its error reports.
    Failed,
    /// The client has stopped waiting.
    Abandoned,
}

impl RequestEnd {
    pub fn of<T>(result: &Result<T>) -> Self {
        match result.as_ref().map_err(Error::kind) {
            Ok(_) | Err(ErrorKind::Reject | ErrorKind::Fatal) => Self::Answered,
            Err(ErrorKind::Retry | ErrorKind::Unavailable) => Self::Failed,
        }
    }
}

/// A request that waits for its server. The request ends when this value is dropped.
pub(crate) struct PendingRequest {
    watch: ServerWatch,
    began: Instant,
    end: RequestEnd,
}

impl PendingRequest {
    /// Sets how the request ends. The default is [`RequestEnd::Abandoned`].
    pub fn ends_as(&mut self, end: RequestEnd) {
        self.end = end;
    }
}

impl Drop for PendingRequest {
    fn drop(&mut self) {
        let end = std::mem::replace(&mut self.end, RequestEnd::Abandoned);
        self.watch.update(|requests| requests.end(self.began, end, Instant::now()));
    }
}

/// What a watch remembers of the requests to its server.
struct RequestHistory {
    pending: usize,
    /// The later of the last answer, and the time since which some request has always been waiting.
    waiting_since: Instant,
    /// When a request last ended without an answer, if the server has not answered since.
    given_up_at: Option<Instant>,
    /// The server's errors since its last proper answer.
    errors: Option<ErrorRun>,
    /// The durations of the last two answered requests that did not overlap. One hang delays many
    /// requests at once, but lengthens only one of these.
    durations: [Duration; 2],
    /// When the later of those two requests ended.
    measured_at: Instant,
}

/// Consecutive answers that are all errors of the server.
struct ErrorRun {
    first: Instant,
    last: Instant,
    last_answer: String,
}

impl RequestHistory {
    fn new(now: Instant) -> Self {
        Self {
            pending: 0,
            waiting_since: now,
            given_up_at: None,
            errors: None,
            durations: [Duration::ZERO; 2],
            measured_at: now,
        }
    }

    fn begin(&mut self, now: Instant) {
        if !self.is_waiting(now) {
            self.waiting_since = now;
        }
        self.pending += 1;
    }

    fn end(&mut self, began: Instant, end: RequestEnd, now: Instant) {
        let was_silent = self.is_silent(now);
        self.pending -= 1;
        match end {
            RequestEnd::Answered => {
                self.note_answer(now);
                if began >= self.measured_at {
                    self.durations = [self.durations[1], now - began];
                    self.measured_at = now;
                }
            }
            RequestEnd::ServerError(last_answer) => {
                let run = self.errors.take().filter(|run| began < run.last + RETRY_GAP);
                let first = run.map_or(now, |run| run.first);
                self.note_answer(now);
                self.errors = Some(ErrorRun { first, last: now, last_answer });
            }
            RequestEnd::TimedOut => self.given_up_at = Some(now),
            // A client that has closed its connections to a silent server fails at once from then on.
            RequestEnd::Failed | RequestEnd::Abandoned if was_silent => {
                self.given_up_at = Some(now)
            }
            RequestEnd::Failed => self.note_answer(now),
            RequestEnd::Abandoned => {}
        }
    }

    fn note_answer(&mut self, now: Instant) {
        self.waiting_since = now;
        self.given_up_at = None;
        self.errors = None;
    }

    /// Whether a request is pending, or is about to be tried again.
    fn is_waiting(&self, now: Instant) -> bool {
        self.pending > 0 || self.given_up_at.is_some_and(|at| now < at + RETRY_GAP)
    }

    fn is_silent(&self, now: Instant) -> bool {
        let usual_duration = self.durations[0].min(self.durations[1]);
        self.is_waiting(now) && now >= self.waiting_since + usual_duration + SILENCE_LIMIT
    }

    /// Returns the server's latest error, if it has answered nothing else for [`ERRORS_LIMIT`].
    fn lasting_error(&self, now: Instant) -> Option<&str> {
        let run = self.errors.as_ref()?;
        let is_lasting = run.last >= run.first + ERRORS_LIMIT;
        let is_recent = self.pending > 0 || now < run.last + RETRY_GAP;
        (is_lasting && is_recent).then_some(&run.last_answer)
    }
}

#[cfg(test)]
mod tests {
    use super::RequestEnd::{Abandoned, Answered, Failed, ServerError, TimedOut};
    use super::*;

    /// A history whose times are seconds since its start.
    struct Timeline {
        start: Instant,
        history: RequestHistory,
    }

    impl Timeline {
        fn new() -> Self {
            let start = Instant::now();
            Self { start, history: RequestHistory::new(start) }
        }

        fn at(&self, second: u64) -> Instant {
            self.start + Duration::from_secs(second)
        }

        fn begin(&mut self, second: u64) {
            self.history.begin(self.at(second));
        }

        fn request(&mut self, seconds: std::ops::Range<u64>, end: RequestEnd) {
            self.begin(seconds.start);
            self.history.end(self.at(seconds.start), end, self.at(seconds.end));
        }

        fn is_silent(&self, second: u64) -> bool {
            self.history.is_silent(self.at(second))
        }

        fn lasting_error(&self, second: u64) -> Option<&str> {
            self.history.lasting_error(self.at(second))
        }
    }

    #[test]
    fn only_time_in_which_requests_wait_and_none_is_answered_counts_as_silence() {
        let mut server = Timeline::new();
        assert!(!server.is_silent(100));
        server.begin(100);
        assert!(!server.is_silent(104));
        server.request(104..104, Answered);
        assert!(!server.is_silent(108));
        assert!(server.is_silent(109));
    }

    #[test]
    fn silence_lasts_through_timeouts_and_back_offs_until_an_answer() {
        let mut server = Timeline::new();
        server.request(0..2, TimedOut);
        server.request(3..5, TimedOut);
        assert!(server.is_silent(6));
        server.request(10..10, Failed);
        assert!(server.is_silent(15));
        server.request(15..15, Answered);
        assert!(!server.is_silent(15) && !server.is_silent(21));
    }

    #[test]
    fn requests_that_fail_at_once_or_are_abandoned_are_no_silence() {
        for end in [Failed, Abandoned] {
            let mut server = Timeline::new();
            for second in 0..20 {
                server.request(second..second + 1, end.clone());
                assert!(!server.is_silent(second + 1));
            }
        }
    }

    #[test]
    fn a_server_that_is_always_slow_gets_more_time_but_one_that_hung_once_does_not() {
        let mut slow = Timeline::new();
        slow.request(0..20, Answered);
        slow.request(20..40, Answered);
        slow.begin(40);
        assert!(!slow.is_silent(60) && slow.is_silent(65));

        let mut hung = Timeline::new();
        hung.begin(0);
        hung.request(0..20, Answered);
        hung.history.end(hung.at(0), Answered, hung.at(20));
        hung.begin(40);
        assert!(hung.is_silent(45));
    }

    #[test]
    fn errors_are_reported_while_the_server_answers_nothing_else() {
        let error = || ServerError("500".to_owned());
        let mut server = Timeline::new();
        server.request(0..0, error());
        assert_eq!(server.lasting_error(3), None);
        server.request(3..3, error());
        assert_eq!(server.lasting_error(8), Some("500"));
        assert_eq!(server.lasting_error(10), None);
        server.request(4..4, Answered);
        server.request(5..5, error());
        assert_eq!(server.lasting_error(5), None);
    }
}
