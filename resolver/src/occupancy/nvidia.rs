//! NVIDIA's limits, with the largest shared-memory carve-out and the opt-in to large blocks.

use kpm_format::api::cuda::Sm;
use kpm_format::api::devices::Nvidia;
use kpm_format::kernel::Kernel;

use super::{Ceilings, Demand, Resource, fitting};

const WARP_THREADS: u64 = 32;
const REGISTERS: u64 = 65_536;
const REGISTER_UNIT: u64 = 256;
const PARTITIONS: u64 = 4;
const MAX_THREAD_REGISTERS: u64 = 255;

pub(super) fn ceilings(sm: Sm, kernel: &Kernel, demand: &Demand) -> Option<Ceilings> {
    let gpu = Nvidia::of(sm)?;
    let limits = gpu.sm.as_ref()?;
    let block_warps = demand.threads.div_ceil(WARP_THREADS);

    let warp_registers = (demand.registers * WARP_THREADS).next_multiple_of(REGISTER_UNIT);
    // sm_60 has two partitions, but launches only what the four of sm_61 would hold.
    let partitions = if sm == Sm(60) { 2 } else { PARTITIONS };
    let registers_fit = demand.registers <= MAX_THREAD_REGISTERS
        && warp_registers * block_warps.next_multiple_of(PARTITIONS)
            <= limits.block_registers.unwrap_or(REGISTERS);
    let by_registers =
        partitions * fitting(REGISTERS / partitions, warp_registers, 1) / block_warps;

    let (reserved, unit) = if sm >= Sm(80) { (1024, 128) } else { (0, 256) };
    let shared_fits = demand.shared_bytes <= u64::from(gpu.shared_kib) * 1024;
    let by_shared = fitting(limits.shared_kib * 1024, demand.shared_bytes + reserved, unit);

    let barriers = limits.barriers.and(kernel.barriers).unwrap_or(0);
    let blocks = [
        (Resource::BlockSize, limits.blocks.min(limits.warps / block_warps)),
        (Resource::Registers, if registers_fit { by_registers } else { 0 }),
        (Resource::SharedMemory, if shared_fits { by_shared } else { 0 }),
        (Resource::Barriers, fitting(limits.barriers.unwrap_or(0), barriers.into(), 1)),
    ];
    let allowed = blocks.map(|(resource, blocks)| (resource, blocks * block_warps));
    Some(Ceilings { max_warps: limits.warps, allowed })
}
