//! Runs one fuzz target under libFuzzer, which uses coverage to guide its inputs. `scripts/fuzz`
//! builds the tests with the `libfuzzer` feature, and calls the test below for each target.
//!
//! A target reports a broken property by panicking, which libFuzzer records as a crash.

use std::ffi::{CString, c_char, c_int};
use std::sync::LazyLock;

use super::FuzzTarget;

/// The target that the environment variable `FUZZ_TARGET` names.
static CHOSEN: LazyLock<Option<&FuzzTarget>> = LazyLock::new(|| {
    let name = std::env::var("FUZZ_TARGET").ok()?;
    Some(
        super::all().find(|target| target.name == name).expect("FUZZ_TARGET is one that is listed"),
    )
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // `check` returns only whether the parser accepted the input. Refusing an input is no failure, so
    // the result is discarded.
    CHOSEN.map(|target| (target.check)(input));
});

unsafe extern "C" {
    fn LLVMFuzzerTestOneInput(input: *const u8, length: usize) -> c_int;
    fn LLVMFuzzerRunDriver(
        count: *mut c_int,
        arguments: *mut *mut *const c_char,
        run: unsafe extern "C" fn(*const u8, usize) -> c_int,
    ) -> c_int;
}

/// Fuzzes the chosen target for `FUZZ_SECONDS`, with its corpus in the current folder. Without
/// `FUZZ_TARGET`, lists the targets.
#[test]
#[ignore = "scripts/fuzz runs it"]
fn run() {
    let Some(FuzzTarget { name, samples, .. }) = *CHOSEN else {
        return super::all().for_each(|target| println!("target {}", target.name));
    };
    std::fs::create_dir_all(name).unwrap();
    (0..)
        .zip(*samples)
        .for_each(|(index, sample)| std::fs::write(format!("{name}/{index}"), sample).unwrap());
    let time = format!("-max_total_time={}", std::env::var("FUZZ_SECONDS").unwrap());
    let arguments = ["fuzz", name, &time, "-timeout=10", "-max_len=4096"]
        .map(|text| CString::new(text).unwrap());
    let mut pointers = arguments.each_ref().map(|argument| argument.as_ptr());
    // SAFETY: the argument strings outlive the call, and the count is the length of `pointers`.
    let status = unsafe {
        LLVMFuzzerRunDriver(
            &mut (pointers.len() as c_int),
            &mut pointers.as_mut_ptr(),
            LLVMFuzzerTestOneInput,
        )
    };
    assert_eq!(status, 0);
}
