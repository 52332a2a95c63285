//! Delays the end of the process when a thread crashes or calls `exit` inside a call of a
//! component, whether a user's or a built-in one.
//!
//! The signal and exit handlers here set a flag in the thread's `CallTracker`, and sleep. The
//! watchdog sees the flag, tries to store the record as a suspect, and clears the flag. The process
//! then ends as it would have without the handlers. It also ends if the flag is not cleared within
//! about 5 s.
//!
//! `Watchdog::start` installs the handlers. They do not wait outside a tracked call, or for a
//! signal that another process has sent.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, c_int, c_void, siginfo_t};

use crate::base::call_tracker::CallTracker;

/// The value of `fatal_signal` that represents a call of `exit`.
pub(super) const EXIT: i32 = -1;
const FATAL_SIGNALS: [c_int; 6] = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP];
/// The interval at which a dying thread checks whether the watchdog has finished.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// The process may be damaged, so it waits for only this many intervals.
const MAX_POLLS: u32 = 500;

/// The signal actions that were installed before ours, in the order of [`FATAL_SIGNALS`].
static PREVIOUS_ACTIONS: OnceLock<[libc::sigaction; FATAL_SIGNALS.len()]> = OnceLock::new();

/// Installs the handlers, once for the whole process.
pub(super) fn install() {
    // SAFETY: a zeroed `sigaction` is valid, and both handlers make only calls that are allowed in
    // a signal handler. `SA_ONSTACK` lets the handler run after a stack overflow.
    PREVIOUS_ACTIONS.get_or_init(|| unsafe {
        let mut ours: libc::sigaction = MaybeUninit::zeroed().assume_init();
        let blank = ours;
        ours.sa_sigaction = on_signal as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::atexit(on_exit);
        FATAL_SIGNALS.map(|signal| {
            let mut previous = blank;
            libc::sigaction(signal, &ours, &mut previous);
            previous
        })
    });
}

extern "C" fn on_exit() {
    wait_for_watchdog(EXIT);
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, whose sender is set unless it is a fault.
    let is_fault = unsafe { (*info).si_code > 0 };
    // SAFETY: as above. The sender is ignored for a fault.
    let is_own = unsafe { (*info).si_pid() == libc::getpid() };
    if is_fault || is_own {
        wait_for_watchdog(signal);
    }
    // SAFETY: this restores the previous actions. A fault happens again on return and reaches them,
    // so Rust still reports a stack overflow. Other signals are raised again.
    unsafe {
        for (&signal, previous) in
            FATAL_SIGNALS.iter().zip(PREVIOUS_ACTIONS.get().into_iter().flatten())
        {
            libc::sigaction(signal, previous, ptr::null_mut());
        }
        if !is_fault || signal == SIGTRAP {
            libc::raise(signal);
        }
    }
}

/// If this thread is in a tracked call, reports `signal` to the watchdog and waits for it.
fn wait_for_watchdog(signal: i32) {
    let Some(own) = CallTracker::current().filter(|own| own.call().is_some()) else { return };
    own.fatal_signal.store(signal, SeqCst);
    for _ in (0..MAX_POLLS).take_while(|_| own.fatal_signal.load(SeqCst) != 0) {
        std::thread::sleep(POLL_INTERVAL);
    }
}
