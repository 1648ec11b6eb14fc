//! Why a variant was not chosen.

use kpm_format::api::Api;
use kpm_format::{DriverRange, DriverVersion, MajorMinor, text};

use crate::rules::cpu::CpuRejection;
use crate::rules::cuda::CudaRejection;
use crate::rules::d3d12::D3d12Rejection;
use crate::rules::hip::HipRejection;
use crate::rules::metal::MetalRejection;
use crate::rules::opencl::OpenClRejection;
use crate::rules::vulkan::VulkanRejection;

/// Why a variant was not chosen. It displays as one clause, to be read beside the variant's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Rejection {
    #[error("built for {code}, and this is a {device} device")]
    OtherApi { code: Api, device: Api },
    #[error(transparent)]
    Cuda(#[from] CudaRejection),
    #[error(transparent)]
    Hip(#[from] HipRejection),
    #[error(transparent)]
    OpenCl(#[from] OpenClRejection),
    #[error(transparent)]
    Vulkan(#[from] VulkanRejection),
    #[error(transparent)]
    D3d12(#[from] D3d12Rejection),
    #[error(transparent)]
    Metal(#[from] MetalRejection),
    #[error(transparent)]
    Cpu(#[from] CpuRejection),
    #[error("needs {needed} bytes of shared memory per block, and the device offers {available}")]
    SharedMemory { needed: u32, available: u32 },
    #[error("has {needed} bytes of static shared memory, and past {available} it must be dynamic")]
    StaticSharedMemory { needed: u32, available: u32 },
    #[error("needs subgroups of {needed}, and {}", subgroups_on_offer(.offered))]
    SubgroupSize { needed: u32, offered: Vec<u32> },
    #[error("the publisher rules out drivers {range}, and this one is {driver}")]
    AvoidedDriver { range: Box<DriverRange>, driver: DriverVersion },
    #[error("is compressed in a way that needs version {needs} or later, and this is {runtime}")]
    Compression { needs: MajorMinor, runtime: MajorMinor },
    #[error("would load, but it is IR and the policy is `fallback = \"deny\"`")]
    IrDenied,
    #[error("would load, but the package does not list this target under `supports`")]
    NotSupported,
    #[error("no driver loads this kind of code as it is")]
    NotLoadable,
    #[error("is of a kind or version that this kpm does not know")]
    Unknown,
    #[error(transparent)]
    Outranked(#[from] Outranked),
}

fn subgroups_on_offer(sizes: &[u32]) -> String {
    match sizes {
        [] => "this profile promises no size".into(),
        sizes => format!("the device offers {}", text::join(sizes)),
    }
}

/// Why a variant that loads lost to another.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Outranked {
    #[error("loads, but its priority is {priority} and the chosen variant's is {winner}")]
    Priority { priority: i32, winner: i32 },
    #[error("loads, but a binary needs no compiling")]
    Binary,
    #[error("should load, but that is unconfirmed on this device")]
    Unconfirmed,
    #[error("loads, but {winner} is nearer to the device")]
    Target { winner: String },
    #[error("loads, but {winner} is more specific")]
    Specificity { winner: String },
    #[error("loads, but {winner} suits this runtime better")]
    Version { winner: String },
    #[error("loads, but the chosen variant makes use of more shared memory")]
    SharedMemory,
    #[error("loads, and lost a tie to {winner}")]
    Tie { winner: String },
}

/// Why a variant does not load on the device, from the easiest to fix to the hardest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gap {
    Choice,
    Mode,
    Runtime,
    Resources,
    Architecture,
    Kind,
}

impl Rejection {
    /// A stable identifier for scripts. `docs/reference/choosing.md` lists them.
    pub fn code(&self) -> &'static str {
        self.class().0
    }

    pub(crate) fn gap(&self) -> Gap {
        self.class().1
    }

    fn class(&self) -> (&'static str, Gap) {
        match self {
            Self::OtherApi { .. } => ("other-api", Gap::Kind),
            Self::Cuda(reason) => reason.class(),
            Self::Hip(reason) => reason.class(),
            Self::OpenCl(reason) => reason.class(),
            Self::Vulkan(reason) => reason.class(),
            Self::D3d12(reason) => reason.class(),
            Self::Metal(reason) => reason.class(),
            Self::Cpu(reason) => reason.class(),
            Self::SharedMemory { .. } | Self::StaticSharedMemory { .. } => {
                ("shared-memory", Gap::Resources)
            }
            Self::SubgroupSize { .. } => ("subgroup-size", Gap::Resources),
            Self::AvoidedDriver { .. } => ("avoided-driver", Gap::Runtime),
            Self::Compression { .. } => ("compression-too-new", Gap::Runtime),
            Self::IrDenied => ("ir-denied", Gap::Choice),
            Self::NotSupported => ("not-supported", Gap::Kind),
            Self::NotLoadable => ("not-loadable", Gap::Kind),
            Self::Unknown => ("unknown-kind", Gap::Kind),
            Self::Outranked(reason) => (reason.code(), Gap::Choice),
        }
    }
}

impl Outranked {
    fn code(&self) -> &'static str {
        match self {
            Self::Priority { .. } => "lower-priority",
            Self::Binary => "binary-preferred",
            Self::Unconfirmed => "unconfirmed",
            Self::Target { .. } => "farther-target",
            Self::Specificity { .. } => "less-specific",
            Self::Version { .. } => "version-preferred",
            Self::SharedMemory => "less-shared-memory",
            Self::Tie { .. } => "tie",
        }
    }
}
