//! AMD's limits, counted as LLVM does: in wavefronts on each SIMD. From gfx10 on they are those of
//! a workgroup processor, which is the compiler's default mode.

use kpm_format::kernel::Kernel;

use super::{Ceilings, Demand, Resource, fitting};

const SIMDS: u64 = 4;
/// Before gfx10: the most scalar registers with which so many wavefronts fit, and else seven.
const SCALAR_STEPS: [(u32, u64); 3] = [(80, 10), (88, 9), (100, 8)];

struct Limits {
    processors: &'static [&'static str],
    waves: u64,
    /// Vector registers on a SIMD, and their unit of allocation, for wavefronts of 64.
    registers: u64,
    register_unit: u64,
    /// LDS for one workgroup. Like LLVM 22, kpm does not round a request up to an allocation unit.
    shared_kib: u64,
    /// 2 where compute units are paired, and pool their LDS and barriers.
    units: u64,
}

const GCN: Limits = Limits {
    processors: &[
        "gfx801", "gfx803", "gfx810", "gfx900", "gfx902", "gfx904", "gfx906", "gfx908", "gfx909",
        "gfx90c",
    ],
    waves: 10,
    registers: 256,
    register_unit: 4,
    shared_kib: 64,
    units: 1,
};
const CDNA2: Limits = Limits {
    processors: &["gfx90a", "gfx940", "gfx941", "gfx942"],
    waves: 8,
    registers: 512,
    register_unit: 8,
    ..GCN
};
const CDNA4: Limits = Limits { processors: &["gfx950"], shared_kib: 160, ..CDNA2 };
const RDNA1: Limits = Limits {
    processors: &["gfx1010", "gfx1011", "gfx1012", "gfx1013"],
    waves: 20,
    registers: 512,
    units: 2,
    ..GCN
};
const RDNA2: Limits = Limits {
    processors: &[
        "gfx1030", "gfx1031", "gfx1032", "gfx1033", "gfx1034", "gfx1035", "gfx1036", "gfx1102",
        "gfx1103", "gfx1150", "gfx1152", "gfx1153",
    ],
    waves: 16,
    register_unit: 8,
    ..RDNA1
};
const RDNA3: Limits = Limits {
    processors: &["gfx1100", "gfx1101", "gfx1151", "gfx1200", "gfx1201"],
    registers: 768,
    register_unit: 12,
    ..RDNA2
};
const LIMITS: &[Limits] = &[GCN, CDNA2, CDNA4, RDNA1, RDNA2, RDNA3];

pub(super) fn ceilings(processor: &str, kernel: &Kernel, demand: &Demand) -> Option<Ceilings> {
    let limits = LIMITS.iter().find(|limits| limits.processors.contains(&processor))?;
    let wave_threads = u64::from(kernel.subgroup_size.filter(|size| matches!(size, 32 | 64))?);
    let block_waves = demand.threads.div_ceil(wave_threads);
    let waves_of = |blocks: u64| (blocks * block_waves).div_ceil(SIMDS);

    // A workgroup of one wavefront needs no barrier.
    let barriers = if block_waves == 1 { u64::MAX } else { 16 * limits.units };
    let by_size = barriers.min(limits.waves * SIMDS / block_waves);

    let scale = 64 / wave_threads;
    let by_registers =
        fitting(limits.registers * scale, demand.registers, limits.register_unit * scale);

    let scalars = kernel.scalar_registers.unwrap_or(0);
    let step = SCALAR_STEPS.iter().find(|(most, _)| scalars <= *most);
    let by_scalars = if limits.units > 1 { limits.waves } else { step.map_or(7, |step| step.1) };

    let shared = limits.shared_kib * 1024;
    let by_shared = fitting(shared * limits.units, demand.shared_bytes, 1);
    let by_shared = if demand.shared_bytes <= shared { by_shared } else { 0 };

    let allowed = [
        (Resource::BlockSize, waves_of(by_size)),
        (Resource::Registers, by_registers),
        (Resource::ScalarRegisters, by_scalars),
        (Resource::SharedMemory, waves_of(by_shared)),
    ];
    Some(Ceilings { max_warps: limits.waves, allowed })
}
