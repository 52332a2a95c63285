//! Tests of the public Rust API. Each builds a small topology and runs it in
//! `rainband::test::Driver`, on a simulated clock with in-memory Kafka and storage, so no server is
//! needed.
//!
//! `support` has the shared bolts and builders. Each other module covers one part of the API.

mod bolts;
mod crashes;
mod drpc;
mod flow_control;
mod formats;
mod framings;
mod groupings;
mod logs_and_uploads;
mod manual_bolts;
mod repartition;
mod spouts;
mod support;
mod test_driver;
mod ticks;
mod windows;
mod wiring;
