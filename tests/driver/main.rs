//! The public API, through the test driver. These tests need no server.

mod bolts;
mod crashes;
mod groupings;
mod manual;
mod repartition;
mod spouts;
mod steering;
mod support;
mod ticks;
mod wiring;
