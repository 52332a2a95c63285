//! How many workers a topology has.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::config::units;

const MOST: u32 = 1000;

/// Between these bounds, Kubernetes chooses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WorkerRange {
    pub least: u32,
    pub most: u32,
    pub signal: Option<ScaleSignal>,
}

/// What an autoscaler keeps at a level.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ScaleSignal {
    CpuPercent(u32),
    LagSeconds(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Autoscale {
    pub most: u32,
    pub signal: ScaleSignal,
}

/// An [`Autoscale`] in reports, with the words of its flags.
#[derive(Clone, Serialize)]
pub(crate) struct AutoscaleReport {
    pub max_workers: u32,
    scale_on: String,
}

impl From<Autoscale> for AutoscaleReport {
    fn from(Autoscale { most, signal }: Autoscale) -> Self {
        let scale_on = match signal {
            ScaleSignal::CpuPercent(percent) => format!("cpu={percent}%"),
            ScaleSignal::LagSeconds(seconds) => format!("lag={seconds}s"),
        };
        Self { max_workers: most, scale_on }
    }
}

impl ScaleSignal {
    pub const CPU: Self = Self::CpuPercent(70);
}

impl FromStr for WorkerRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (least, most) = text.split_once("..").unwrap_or((text, text));
        match (least.trim().parse(), most.trim().parse()) {
            (Ok(least @ 1..), Ok(most @ ..=MOST)) if least <= most => {
                Ok(Self { least, most, signal: None })
            }
            _ => Err(format!("write a number from 1 to {MOST}, or a range such as 2..10")),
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
        let is_sound =
            |signal: &Self| matches!(signal, Self::CpuPercent(1..) | Self::LagSeconds(1..));
        signal
            .filter(is_sound)
            .ok_or("write cpu or lag, perhaps with its level: cpu=70% or lag=30s")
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
