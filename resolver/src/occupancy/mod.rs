//! Theoretical occupancy: the share of a multiprocessor's warps that one kernel can keep resident.

mod amd;
mod nvidia;

use std::fmt;

use kpm_format::api::cuda::Sm;
use kpm_format::kernel::Kernel;
use kpm_format::{Code, Profile};
use serde::Serialize;

/// For a kernel that neither declares nor requires a block size.
const DEFAULT_BLOCK_THREADS: u32 = 256;
const MAX_BLOCK_THREADS: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Occupancy {
    /// Rounded down. Zero means that such a block cannot be launched.
    pub percent: u64,
    /// Warps on each SM, or wavefronts on each SIMD.
    pub warps: u64,
    pub(crate) max_warps: u64,
    /// Absent at full occupancy.
    pub(crate) limited_by: Option<Resource>,
    pub(crate) block_threads: u64,
    pub(crate) block_source: BlockSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Resource {
    BlockSize,
    Registers,
    ScalarRegisters,
    SharedMemory,
    Barriers,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum BlockSource {
    Declared,
    Required,
    Default,
}

/// What one block asks for. Every figure fits 33 bits, so products with small limits are safe.
struct Demand {
    threads: u64,
    registers: u64,
    shared_bytes: u64,
}

/// The maximum warps, and how many each resource allows. In a tie, the first resource is reported.
struct Ceilings {
    max_warps: u64,
    allowed: [(Resource, u64); 4],
}

impl Occupancy {
    /// On `device`, or without one on the architecture that `code` was built for. `None` for IR,
    /// and for an architecture whose limits kpm does not know.
    pub fn of(kernel: &Kernel, code: &Code, device: Option<&Profile>) -> Option<Self> {
        match (code, device) {
            (Code::Cubin(_), Some(Profile::Cuda(cuda))) => Self::on_nvidia(kernel, cuda.arch),
            (Code::Cubin(cubin), None) => Self::on_nvidia(kernel, cubin.target.sm),
            (Code::Hsaco(_), Some(Profile::Hip(hip))) => Self::on_amd(kernel, &hip.arch.processor),
            (Code::Hsaco(hsaco), None) => Self::on_amd(kernel, &hsaco.target.processor),
            _ => None,
        }
    }

    pub fn on_nvidia(kernel: &Kernel, sm: Sm) -> Option<Self> {
        Self::under(kernel, |demand| nvidia::ceilings(sm, kernel, demand))
    }

    fn on_amd(kernel: &Kernel, processor: &str) -> Option<Self> {
        Self::under(kernel, |demand| amd::ceilings(processor, kernel, demand))
    }

    fn under(kernel: &Kernel, ceilings: impl Fn(&Demand) -> Option<Ceilings>) -> Option<Self> {
        let (block_threads, block_source) = block(kernel);
        let demand = Demand {
            threads: block_threads.clamp(1, MAX_BLOCK_THREADS),
            registers: kernel.registers?.into(),
            shared_bytes: kernel.block_shared_bytes()?,
        };
        let Ceilings { max_warps, allowed } = ceilings(&demand)?;
        let too_large = kernel.max_threads.is_some_and(|max| block_threads > max.into());
        let (resource, warps) = if too_large || block_threads != demand.threads {
            (Resource::BlockSize, 0)
        } else {
            allowed.into_iter().min_by_key(|(_, warps)| *warps)?
        };
        Some(Self {
            percent: warps * 100 / max_warps,
            warps,
            max_warps,
            limited_by: (warps < max_warps).then_some(resource),
            block_threads,
            block_source,
        })
    }
}

fn block(kernel: &Kernel) -> (u64, BlockSource) {
    let threads = |shape: [u32; 3]| shape.into_iter().map(u64::from).fold(1, u64::saturating_mul);
    match (kernel.launch.block, kernel.required_block) {
        (Some(shape), _) => (threads(shape), BlockSource::Declared),
        (_, Some(shape)) => (threads(shape), BlockSource::Required),
        _ => {
            let max = kernel.max_threads.unwrap_or(u32::MAX);
            (DEFAULT_BLOCK_THREADS.min(max).into(), BlockSource::Default)
        }
    }
}

/// How many times `need`, rounded up to `unit`, fits in `supply`. `u32::MAX` if `need` is zero.
fn fitting(supply: u64, need: u64, unit: u64) -> u64 {
    supply.checked_div(need.next_multiple_of(unit)).unwrap_or(u32::MAX.into())
}

/// `50% at 256 threads (default), limited by registers`
impl fmt::Display for Occupancy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = match self.block_source {
            BlockSource::Declared => "declared",
            BlockSource::Required => "required",
            BlockSource::Default => "default",
        };
        write!(f, "{}% at {} threads ({source})", self.percent, self.block_threads)?;
        let resource = match self.limited_by {
            None => return Ok(()),
            Some(Resource::BlockSize) => "block size",
            Some(Resource::Registers) => "registers",
            Some(Resource::ScalarRegisters) => "scalar registers",
            Some(Resource::SharedMemory) => "shared memory",
            Some(Resource::Barriers) => "barriers",
        };
        write!(f, ", limited by {resource}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn light() -> Kernel {
        Kernel { registers: Some(16), shared_bytes: Some(0), ..Kernel::default() }
    }

    fn on_sm_90(kernel: &Kernel) -> String {
        Occupancy::on_nvidia(kernel, Sm(90)).unwrap().to_string()
    }

    #[test]
    fn the_block_is_declared_else_required_else_a_capped_default() {
        let mut kernel = light();
        assert_eq!(on_sm_90(&kernel), "100% at 256 threads (default)");
        kernel.max_threads = Some(32);
        assert_eq!(on_sm_90(&kernel), "50% at 32 threads (default), limited by block size");
        (kernel.max_threads, kernel.required_block) = (None, Some([8, 8, 2]));
        assert_eq!(on_sm_90(&kernel), "100% at 128 threads (required)");
        kernel.launch.block = Some([8, 8, 2]);
        assert_eq!(on_sm_90(&kernel), "100% at 128 threads (declared)");
    }

    #[test]
    fn absurd_figures_do_not_overflow() {
        for figure in [0, u32::MAX] {
            let mut kernel = Kernel { required_block: Some([figure; 3]), ..light() };
            (kernel.registers, kernel.shared_bytes) = (Some(figure), Some(figure));
            (kernel.barriers, kernel.launch.dynamic_shared_bytes) = (Some(figure), figure);
            kernel.subgroup_size = Some(64);
            assert_eq!(Occupancy::on_nvidia(&kernel, Sm(90)).unwrap().percent, 0);
            assert_eq!(Occupancy::on_amd(&kernel, "gfx942").unwrap().percent, 0);
        }
    }
}
