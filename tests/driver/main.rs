//! The public API, through the test driver. These tests need no server.

mod bolts;
mod crashes;
mod flow;
mod groupings;
mod lines;
mod manual;
mod repartition;
mod requests;
mod spouts;
mod steering;
mod support;
mod ticks;
mod windows;
mod wiring;
