//! Device APIs. Each file holds one API's targets, the facts about its code, and its profile.

use std::fmt;

use serde::{Deserialize, Serialize};

pub mod cpu;
pub mod cuda;
pub mod hip;
pub mod opencl;

/// The interface through which a device loads code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    Cuda,
    Hip,
    OpenCl,
    Cpu,
}

impl Api {
    pub const ALL: [Self; 4] = [Self::Cuda, Self::Hip, Self::OpenCl, Self::Cpu];

    /// The name in JSON and TOML.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::OpenCl => "opencl",
            Self::Cpu => "cpu",
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cuda => "CUDA",
            Self::Hip => "HIP",
            Self::OpenCl => "OpenCL",
            Self::Cpu => "CPU",
        })
    }
}
