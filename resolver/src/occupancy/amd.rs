//! AMD's limits, counted as LLVM does: in wavefronts on each SIMD. From gfx10 on they are those of
//! a workgroup processor, which is the compiler's default mode.

use kpm_format::api::devices::Amd;
use kpm_format::kernel::Kernel;

use super::{Ceilings, Demand, Resource, fitting};

const SIMDS: u64 = 4;
/// Before gfx10: the most scalar registers that allow each wavefront count. More allow only seven.
const SCALAR_STEPS: [(u32, u64); 3] = [(80, 10), (88, 9), (100, 8)];

pub(super) fn ceilings(processor: &str, kernel: &Kernel, demand: &Demand) -> Option<Ceilings> {
    let gpu = Amd::named(processor)?;
    let limits = gpu.simd.as_ref()?;
    let units = if limits.paired { 2 } else { 1 };
    let wave_threads = u64::from(kernel.subgroup_size.filter(|size| matches!(size, 32 | 64))?);
    let block_waves = demand.threads.div_ceil(wave_threads);
    let waves_of = |blocks: u64| (blocks * block_waves).div_ceil(SIMDS);

    // A workgroup of one wavefront needs no barrier.
    let barriers = if block_waves == 1 { u64::MAX } else { 16 * units };
    let by_size = barriers.min(limits.waves * SIMDS / block_waves);

    let scale = 64 / wave_threads;
    let by_registers =
        fitting(limits.registers * scale, demand.registers, limits.register_unit * scale);

    let scalars = kernel.scalar_registers.unwrap_or(0);
    let step = SCALAR_STEPS.iter().find(|(max, _)| scalars <= *max);
    let by_scalars = if limits.paired { limits.waves } else { step.map_or(7, |step| step.1) };

    // Like LLVM 22, kpm does not round a request up to an allocation unit.
    let shared = u64::from(gpu.shared_kib?) * 1024;
    let by_shared = fitting(shared * units, demand.shared_bytes, 1);
    let by_shared = if demand.shared_bytes <= shared { by_shared } else { 0 };

    let allowed = [
        (Resource::BlockSize, waves_of(by_size)),
        (Resource::Registers, by_registers),
        (Resource::ScalarRegisters, by_scalars),
        (Resource::SharedMemory, waves_of(by_shared)),
    ];
    Some(Ceilings { max_warps: limits.waves, allowed })
}
