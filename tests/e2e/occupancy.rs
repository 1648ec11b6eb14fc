//! Occupancy, against NVIDIA's calculator and LLVM's own figure.

use std::collections::BTreeMap;

use kpm_format::api::cuda::Sm;
use kpm_format::kernel::Kernel;
use kpm_resolver::Occupancy;

use crate::support::{Run, World, cubin, fixture, repository, tool};

#[test]
fn nvidia_agrees_with_the_toolkits_calculator() {
    let (Some(clang), Some(headers)) = (tool("CLANG"), tool("CUDA_HEADERS")) else { return };
    let user = World::empty();
    let mut compile = user.command(clang);
    compile.args(["-x", "c++", "-fno-exceptions", "-o", "calculator", "-I"]).arg(headers);
    Run::of(compile.arg(repository().join("tests/spec/occupancy.cpp"))).succeeds();
    let table = Run::of(&mut user.command(user.path("calculator"))).succeeds().stdout;
    assert!(table.lines().count() > 100_000);
    for line in table.lines() {
        let row: Vec<u32> = line.split(' ').map(|number| number.parse().unwrap()).collect();
        let [sm, registers, shared, dynamic, threads, barriers, blocks] = row[..] else { panic!() };
        // From sm_90 on, a cubin counts the reserve in its static shared memory.
        let reserved = if sm >= 90 && shared > 0 { 1024 } else { 0 };
        let mut kernel = Kernel {
            registers: Some(registers),
            shared_bytes: Some(shared + reserved),
            reserved_shared_bytes: reserved,
            barriers: Some(barriers),
            ..Kernel::default()
        };
        (kernel.launch.block, kernel.launch.dynamic_shared_bytes) =
            (Some([threads, 1, 1]), dynamic);
        let occupancy = Occupancy::on_nvidia(&kernel, Sm(sm as u16)).unwrap();
        assert_eq!(occupancy.warps, u64::from(blocks * threads.div_ceil(32)), "{line}");
    }
}

/// Kernels that use so many vector and scalar registers, bytes of LDS and threads.
fn amd_source() -> String {
    let by_registers = [3, 24, 41, 64, 84, 97, 129, 200, 250].map(|vector| (vector, 8, 0, 256));
    let by_scalars = [70, 80, 90, 99].map(|scalar| (3, scalar, 0, 256));
    let by_shared = [0, 3000, 9000, 13_000, 21_800, 40_000]
        .into_iter()
        .flat_map(|shared| [32, 64, 128, 192, 768].map(|threads| (3, 8, shared, threads)));
    let kernel = |(vector, scalar, shared, threads)| {
        let lds = format!("volatile local char lds[{shared}]; lds[i] = 1;");
        format!(
            "kernel __attribute__((reqd_work_group_size({threads}, 1, 1)))\n\
             void k_{vector}_{scalar}_{shared}_{threads}(int i) {{\n\
             {} __asm volatile(\"\" ::: \"v{vector}\", \"s{scalar}\"); }}\n",
            if shared > 0 { &lds } else { "" }
        )
    };
    by_registers.into_iter().chain(by_scalars).chain(by_shared).map(kernel).collect()
}

#[test]
fn amd_agrees_with_clang() {
    let Some(clang) = tool("CLANG") else { return };
    let user = World::empty();
    user.write("k.cl", amd_source());
    let targets = "gfx803 gfx906 gfx908 gfx90a gfx942 gfx950 gfx1010 gfx1030 gfx1100 gfx1102 \
                   gfx1150 gfx1151 gfx1201";
    let wide = ["gfx1030 -mwavefrontsize64", "gfx1100 -mwavefrontsize64"];
    let mut disagreements = Vec::new();
    for target in targets.split(' ').chain(wide) {
        for step in ["-O1 -nogpulib -S k.cl -o k.s", "k.s -o k.hsaco"] {
            let line = format!("--target=amdgcn-amd-amdhsa -mcpu={target} {step}");
            Run::of(user.command(&clang).args(line.split(' '))).succeeds();
        }
        let assembly = user.read("k.s");
        let after = |mark| assembly.lines().filter_map(move |line| line.trim().strip_prefix(mark));
        let expected: BTreeMap<_, _> =
            after(".amdhsa_kernel ").zip(after("; Occupancy: ")).collect();
        let report = user.kpm("inspect k.hsaco --json").succeeds().json();
        let kernels = report["variants"][0]["kernels"].as_array().unwrap();
        assert!(kernels.len() > 40);
        for kernel in kernels {
            let name = kernel["name"].as_str().unwrap();
            let (ours, theirs) = (kernel["occupancy"]["warps"].to_string(), expected[name]);
            if ours != theirs {
                disagreements.push(format!("{target} {name}: {ours}, and clang says {theirs}"));
            }
        }
    }
    assert!(disagreements.is_empty(), "{disagreements:#?}");
}

#[test]
fn inspect_names_the_block_size_and_the_limit() {
    let user = World::empty();
    let inspect = |name: &str| user.kpm_with("inspect", &[&fixture(name)]).succeeds();
    inspect(&cubin("sm_90")).prints("100% at 256 threads (default)");
    inspect("nvidia/heavy.ptxas12.4.sm_80.cubin").prints("limited by registers");
}
