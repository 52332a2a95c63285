//! The simulation and the fuzz targets. Only tests compile them.

#[cfg(test)]
pub(crate) mod fuzz;
#[cfg(test)]
mod simulation;
