//! The number of workers of a topology, and its autoscaling: the values of `--workers` and
//! `--scale-on`, and how they are stored and reported.
//!
//! This file has only values and their parsers. `host::worker` manages processes, and
//! `kubernetes::manifests` builds the autoscaler.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::config::units;

const MAX_WORKERS: u32 = 1000;

/// The value of `--workers`. If `max` exceeds `min`, a Kubernetes autoscaler chooses a number
/// between them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WorkerRange {
    pub min: u32,
    pub max: u32,
    /// The value of `--scale-on`, if it was given. Parsing leaves it `None`, and the command line's
    /// `worker_range` fills it in.
    pub signal: Option<ScaleSignal>,
}

/// The metric that an autoscaler follows, with its target value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ScaleSignal {
    CpuPercent(u32),
    LagSeconds(u32),
}

/// The autoscaling part of a stored `Goal`, whose `workers` is the lower bound.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Autoscale {
    #[serde(rename = "most")]
    pub max: u32,
    pub signal: ScaleSignal,
}

/// An [`Autoscale`] as JSON output shows it, with `scale_on` in the syntax of the flag.
#[derive(Clone, Serialize)]
pub(crate) struct AutoscaleReport {
    pub max_workers: u32,
    scale_on: String,
}

impl From<Autoscale> for AutoscaleReport {
    fn from(Autoscale { max, signal }: Autoscale) -> Self {
        let scale_on = match signal {
            ScaleSignal::CpuPercent(percent) => format!("cpu={percent}%"),
            ScaleSignal::LagSeconds(seconds) => format!("lag={seconds}s"),
        };
        Self { max_workers: max, scale_on }
    }
}

impl ScaleSignal {
    /// The default signal.
    pub const CPU: Self = Self::CpuPercent(70);
}

impl FromStr for WorkerRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (min, max) = text.split_once("..").unwrap_or((text, text));
        match (min.trim().parse(), max.trim().parse()) {
            (Ok(min @ 1..), Ok(max @ ..=MAX_WORKERS)) if min <= max => {
                Ok(Self { min, max, signal: None })
            }
            _ => Err(format!("write a number from 1 to {MAX_WORKERS}, or a range such as 2..10")),
        }
    }
}

impl FromStr for ScaleSignal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let signal = match text.split_once('=') {
            None if text == "cpu" => Some(Self::CPU),
            None if text == "lag" => Some(Self::LagSeconds(30)),
            Some(("cpu", share)) => units::share(share)
                .ok()
                .map(|share| Self::CpuPercent((share * 100.0).round() as u32)),
            Some(("lag", time)) => units::duration(time)
                .ok()
                .and_then(|time| time.as_secs().try_into().ok())
                .map(Self::LagSeconds),
            _ => None,
        };
        let is_positive =
            |signal: &Self| matches!(signal, Self::CpuPercent(1..) | Self::LagSeconds(1..));
        signal
            .filter(is_positive)
            .ok_or("write cpu or lag, optionally with a target: cpu=70% or lag=30s")
    }
}

impl fmt::Display for ScaleSignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CpuPercent(percent) => write!(f, "{percent}% of their CPU"),
            Self::LagSeconds(seconds) => write!(f, "a lag of {seconds} s"),
        }
    }
}
