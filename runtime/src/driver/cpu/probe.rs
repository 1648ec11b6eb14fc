//! The CPU. Features come from the standard library's detection where it has them, because that
//! also checks that the OS saves the wide registers.

use kpm_format::Profile;
use kpm_format::api::cpu::{CpuProfile, CpuTarget, Libc, Os};

use crate::driver::{DeviceClass, LocalDevice};

pub(super) fn probe() -> Option<LocalDevice> {
    let arch = instruction_set()?;
    let os = match std::env::consts::OS {
        "linux" => Os::Linux,
        "macos" => Os::Macos,
        "windows" => Os::Windows,
        _ => return None,
    };
    let name = model_name().unwrap_or_else(|| arch.machine.family().to_owned());
    let profile = Profile::Cpu(CpuProfile { arch, runtime: libc()?, os });
    Some(LocalDevice {
        name,
        profile,
        class: DeviceClass::Cpu,
        ordinal: 0,
        uuid: None,
        pci: None,
        warnings: Vec::new(),
    })
}

fn present(features: &[(&'static str, bool)]) -> std::collections::BTreeSet<&'static str> {
    features.iter().filter(|(_, present)| *present).map(|(name, _)| *name).collect()
}

#[cfg(target_arch = "x86_64")]
fn instruction_set() -> Option<CpuTarget> {
    use std::arch::x86_64::{__cpuid, __cpuid_count};

    macro_rules! has {
        ($($feature:tt),+) => { $(std::arch::is_x86_feature_detected!($feature))&&+ };
    }
    let lahf_sahf = __cpuid(0x8000_0001).ecx & 1 != 0;
    let levels = [
        lahf_sahf && has!("cmpxchg16b", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2"),
        has!("avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"),
        has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
    ];
    let level = 1 + levels.iter().take_while(|reached| **reached).count() as u8;
    // The standard library has no stable test for AMX. Every CPU that has it is at level 4.
    let amx = |bit: u32| level == 4 && __cpuid_count(7, 0).edx >> bit & 1 != 0;
    let features = present(&[
        ("avxvnni", has!("avxvnni")),
        ("avx512vnni", has!("avx512vnni")),
        ("avx512vbmi", has!("avx512vbmi")),
        ("avx512bf16", has!("avx512bf16")),
        ("avx512fp16", has!("avx512fp16")),
        ("amx-bf16", amx(22)),
        ("amx-tile", amx(24)),
        ("amx-int8", amx(25)),
    ]);
    Some(CpuTarget { machine: kpm_format::api::cpu::Machine::X86_64 { level }, features })
}

#[cfg(all(target_arch = "aarch64", target_os = "linux"))]
fn instruction_set() -> Option<CpuTarget> {
    // SAFETY: getauxval takes any number, and returns 0 for one that it does not know.
    let (first, second) =
        unsafe { (libc::getauxval(libc::AT_HWCAP), libc::getauxval(libc::AT_HWCAP2)) };
    // The bits are from Linux's arch/arm64/include/uapi/asm/hwcap.h.
    let features = present(&[
        ("atomics", first >> 8 & 1 != 0),
        ("asimdhp", first >> 10 & 1 != 0),
        ("asimddp", first >> 20 & 1 != 0),
        ("sve", first >> 22 & 1 != 0),
        ("sve2", second >> 1 & 1 != 0),
        ("i8mm", second >> 13 & 1 != 0),
        ("bf16", second >> 14 & 1 != 0),
        ("sme", second >> 23 & 1 != 0),
    ]);
    Some(CpuTarget { machine: kpm_format::api::cpu::Machine::Aarch64, features })
}

#[cfg(not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_os = "linux"))))]
fn instruction_set() -> Option<CpuTarget> {
    None
}

/// The C library of this process, which is the one that will load the kernels.
#[cfg(target_env = "gnu")]
fn libc() -> Option<Libc> {
    // SAFETY: glibc returns a static, NUL-terminated string.
    let version =
        unsafe { std::ffi::CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let major_minor: Vec<_> = version.split(['.', '-']).take(2).collect();
    major_minor.join(".").parse().ok()
}

#[cfg(not(target_env = "gnu"))]
fn libc() -> Option<Libc> {
    Some(Libc::Musl)
}

/// Only the first processor's lines are read: the whole file is slow on a large machine.
fn model_name() -> Option<String> {
    let start = kpm_store::files::read_at_most("/proc/cpuinfo".as_ref(), 512).ok()?;
    let text = String::from_utf8_lossy(&start);
    let (_, name) = text.lines().find(|line| line.starts_with("model name"))?.split_once(':')?;
    Some(name.trim().to_owned())
}
