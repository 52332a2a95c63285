//! Test code that spans the layers. Only `cargo test` compiles it.
//!
//! - `simulation`: the real engine on one seeded thread, against in-memory servers that inject faults.
//! - `fuzz`: a property for each of our parsers, tried on mutated inputs.
//! - `layers`: checks the order of imports between the top-level modules.
//! - `topologies`: small topologies for the unit tests of `engine` and `repartition`.

pub(crate) mod fuzz;
mod layers;
mod simulation;
pub(crate) mod topologies;
