//! Test code that exercises the whole crate, and is compiled only for its unit tests. The test
//! driver for users is in `local::driver`.
//!
//! - `simulation` runs the real engine against in-memory servers, with injected faults.
//! - `fuzz` checks a property of each parser on arbitrary input.

#[cfg(test)]
pub(crate) mod fuzz;
#[cfg(test)]
mod simulation;
#[cfg(test)]
pub(crate) mod topologies;
