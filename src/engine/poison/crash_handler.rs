//! Holds a thread that crashes or exits within users' code until the watchdog has noted it.

use std::mem::MaybeUninit;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP, c_int, c_void, siginfo_t};

use crate::base::call_tracker::CallTracker;

pub(super) const EXIT: i32 = -1;
const FATAL: [c_int; 6] = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP];
const NAP: Duration = Duration::from_millis(10);
/// The process may be damaged, so it does not go on for long.
const NAPS: u32 = 500;

static FORMER: OnceLock<[libc::sigaction; FATAL.len()]> = OnceLock::new();

pub(super) fn install() {
    // SAFETY: a zeroed `sigaction` is valid, and both handlers make only calls that are allowed
    // in a signal handler. The other stack lets it run after an overflow.
    FORMER.get_or_init(|| unsafe {
        let mut ours: libc::sigaction = MaybeUninit::zeroed().assume_init();
        let blank = ours;
        ours.sa_sigaction = on_signal as *const () as usize;
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::atexit(on_exit);
        FATAL.map(|signal| {
            let mut former = blank;
            libc::sigaction(signal, &ours, &mut former);
            former
        })
    });
}

extern "C" fn on_exit() {
    wait_to_be_noted(EXIT);
}

extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, whose sender is set unless it is a fault.
    let (is_fault, is_own) = unsafe { ((*info).si_code > 0, (*info).si_pid() == libc::getpid()) };
    if is_fault || is_own {
        wait_to_be_noted(signal);
    }
    // SAFETY: these are the actions that were there before. A fault happens again on return and
    // meets them, so Rust still reports an overflow. Other signals are sent again.
    unsafe {
        for (&signal, former) in FATAL.iter().zip(FORMER.get().into_iter().flatten()) {
            libc::sigaction(signal, former, ptr::null_mut());
        }
        if !is_fault || signal == SIGTRAP {
            libc::raise(signal);
        }
    }
}

fn wait_to_be_noted(death: i32) {
    let Some(own) = CallTracker::current().filter(|own| own.call().is_some()) else { return };
    own.fatal_signal.store(death, SeqCst);
    for _ in (0..NAPS).take_while(|_| own.fatal_signal.load(SeqCst) != 0) {
        std::thread::sleep(NAP);
    }
}
