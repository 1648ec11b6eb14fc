//! NVIDIA's limits, with the largest shared-memory carve-out and the opt-in to large blocks.

use kpm_format::api::cuda::Sm;
use kpm_format::kernel::Kernel;

use super::{Ceilings, Demand, Resource, fitting};

const WARP_THREADS: u64 = 32;
const REGISTERS: u64 = 65_536;
const REGISTER_UNIT: u64 = 256;
const PARTITIONS: u64 = 4;
const MOST_THREAD_REGISTERS: u64 = 255;

/// What one SM holds.
struct Limits {
    sms: &'static [u16],
    warps: u64,
    blocks: u64,
    /// Named barriers, where they can run out.
    barriers: Option<u64>,
    shared_kib: u64,
    block_shared_kib: u64,
    block_registers: u64,
}

const fn row(
    sms: &'static [u16],
    [warps, blocks]: [u64; 2],
    [shared_kib, block_shared_kib]: [u64; 2],
    barriers: Option<u64>,
) -> Limits {
    let block_registers = REGISTERS;
    Limits { sms, warps, blocks, barriers, shared_kib, block_shared_kib, block_registers }
}

/// From the toolkit's `cuda_occupancy.h` and `arch_traits.h`.
const LIMITS: &[Limits] = &[
    row(&[50, 60], [64, 32], [64, 48], None),
    Limits { block_registers: REGISTERS / 2, ..row(&[53, 62], [64, 32], [64, 48], None) },
    row(&[52, 61], [64, 32], [96, 48], None),
    row(&[70, 72], [64, 32], [96, 96], None),
    row(&[75], [32, 16], [64, 64], None),
    row(&[80], [64, 32], [164, 163], None),
    row(&[86, 88], [48, 16], [100, 99], None),
    row(&[87], [48, 16], [164, 163], None),
    row(&[89], [48, 24], [100, 99], None),
    row(&[90, 100], [64, 32], [228, 227], Some(64)),
    row(&[103], [64, 32], [228, 227], Some(32)),
    row(&[107], [32, 16], [228, 227], Some(16)),
    row(&[101, 110], [48, 24], [228, 227], Some(24)),
    row(&[120, 121], [48, 24], [100, 99], Some(24)),
];

pub(super) fn ceilings(sm: Sm, kernel: &Kernel, demand: &Demand) -> Option<Ceilings> {
    let limits = LIMITS.iter().find(|limits| limits.sms.contains(&sm.0))?;
    let block_warps = demand.threads.div_ceil(WARP_THREADS);

    let warp_registers = (demand.registers * WARP_THREADS).next_multiple_of(REGISTER_UNIT);
    // sm_60 has two partitions, but launches only what the four of sm_61 would hold.
    let partitions = if sm == Sm(60) { 2 } else { PARTITIONS };
    let registers_fit = demand.registers <= MOST_THREAD_REGISTERS
        && warp_registers * block_warps.next_multiple_of(PARTITIONS) <= limits.block_registers;
    let by_registers =
        partitions * fitting(REGISTERS / partitions, warp_registers, 1) / block_warps;

    let (reserved, unit) = if sm >= Sm(80) { (1024, 128) } else { (0, 256) };
    let shared_fits = demand.shared_bytes <= limits.block_shared_kib * 1024;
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
