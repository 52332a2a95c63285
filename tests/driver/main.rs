//! The public API, through the test driver. These tests need no server.

mod bolts;
mod crashes;
mod drpc;
mod flow_control;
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
