//! Compiling LLVM bitcode for one device, with the clang on this machine.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::process::Command;

use kpm_format::api::bitcode::Bitcode;
use kpm_format::api::cpu::{CpuProfile, CpuTarget, Libc, Machine};
use kpm_format::api::hip::{HipProfile, Hsaco};
use kpm_format::{Code, Environment, Error, ErrorKind, Profile, Result, ResultExt, Target, text};

use crate::machine::child;
use crate::machine::time_limit::TimeLimit;
use crate::machine::toolkits::ask_version;

/// The clang that kpm is tested with, and so the one to suggest.
const SUGGESTED_LLVM: u16 = 22;
const LOG_LINES: usize = 12;

#[derive(Clone)]
pub struct Clang {
    program: PathBuf,
    identity: String,
    major: u16,
    environment: Environment,
}

impl Clang {
    /// `$KPM_CLANG`, or else the first clang that can read bitcode from this LLVM version.
    pub fn find(environment: &Environment, oldest_llvm: u16) -> Result<Self> {
        let chosen = environment.path("KPM_CLANG");
        let candidates = chosen.clone().map_or_else(|| installed(environment), |it| vec![it]);
        let mut evidence = Vec::new();
        for program in candidates {
            match Self::at(environment, &program) {
                Ok(clang) if clang.major >= oldest_llvm => return Ok(clang),
                Ok(clang) => {
                    evidence.push(format!("`{}` is clang {}", program.display(), clang.major))
                }
                Err(problem) => evidence.push(format!("`{}` {problem}", program.display())),
            }
        }
        if chosen.is_some() {
            evidence.push("$KPM_CLANG names it, so no other was tried".into());
        } else if evidence.is_empty() {
            evidence.push("there is no clang on PATH or in ROCm".into());
        }
        let version = oldest_llvm.max(SUGGESTED_LLVM);
        let problem = format!("compiling this bitcode needs clang {oldest_llvm} or later");
        Err(Error::new(evidence.join("\n"))
            .context(problem)
            .with_kind(ErrorKind::NothingFits)
            .with_hint(format!(
                "install it with `apt install clang-{version} lld-{version}`, or set KPM_CLANG to \
                 its path"
            )))
    }

    /// The error is a phrase about the program, such as "is not clang".
    pub fn at(environment: &Environment, program: &Path) -> Result<Self, String> {
        let (program, printed) = ask_version(environment, program, command)?;
        let identity = printed.lines().next().unwrap_or_default().trim().to_owned();
        let major = (identity.split_once("clang version "))
            .and_then(|(_, version)| version.split('.').next()?.parse().ok())
            .ok_or_else(|| {
                format!("is not clang: its version is `{}`", text::excerpt(&identity))
            })?;
        Ok(Self { program, identity, major, environment: environment.clone() })
    }

    /// Its version line, such as `Debian clang version 22.1.8 (1~deb12u1)`.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    /// A binary that loads on `profile`. The same inputs and clang give the same bytes.
    pub fn compile(
        &self,
        code: &Code,
        bitcode: &[u8],
        profile: &Profile,
    ) -> Result<(Code, Vec<u8>)> {
        let attempt = || format!("cannot compile {code} for {profile} with {}", self.identity);
        loads(code, profile).context(attempt)?;
        let (target, options) = match (code, profile) {
            (Code::Bitcode(facts), Profile::Hip(gpu)) => amd_options(facts, gpu),
            (Code::Bitcode(_), Profile::Cpu(cpu)) => cpu_options(cpu),
            _ => return Err(Error::new("it is not LLVM bitcode").context(attempt())),
        };
        let bytes = self.run(bitcode, &options).context(attempt)?;
        let compiled = read_back(&bytes, &target).context(attempt)?;
        loads(&compiled, profile).context(attempt)?;
        Ok((compiled, bytes))
    }

    /// The files have fixed, relative names, because a binary may record them.
    fn run(&self, bitcode: &[u8], options: &[String]) -> Result<Vec<u8>> {
        let folder = tempfile::Builder::new().prefix("kpm-clang-").tempdir().map_err(Error::new)?;
        fs_err::write(folder.path().join("module.bc"), bitcode).map_err(Error::new)?;
        let mut clang = command(&self.environment, &self.program);
        // A distribution's configuration files add options of their own.
        clang.args((self.major >= 16).then_some("--no-default-config"));
        clang.args(["-O3", "-w"]).args(options).args(["module.bc", "-o", "module.out"]);
        let output =
            TimeLimit::for_compiling(&self.environment).output(clang.current_dir(&folder))?;
        if output.status.success() {
            return fs_err::read(folder.path().join("module.out")).map_err(Error::new);
        }
        let log = String::from_utf8_lossy(&output.stderr);
        let shown: Vec<_> = log.lines().take(LOG_LINES).collect();
        let hint =
            if log.contains("invalid linker name") || log.contains("\"ld.lld\" doesn't exist") {
                format!("install its linker with `apt install lld-{}`", self.major)
            } else {
                "try a newer clang with KPM_CLANG, or ask the publisher for a binary".into()
            };
        Err(Error::new(format!("clang failed ({})\n{}", output.status, shown.join("\n")))
            .with_hint(hint))
    }
}

fn command(environment: &Environment, program: &Path) -> Command {
    let mut command = child::command(environment, program);
    command.env_remove("CCC_OVERRIDE_OPTIONS");
    command
}

/// `clang` on the path, then each `clang-NN` from the newest, then ROCm's.
pub fn installed(environment: &Environment) -> Vec<PathBuf> {
    let folders = environment.folders("PATH").into_iter();
    let mut found: Vec<_> = (folders.flat_map(fs_err::read_dir).flatten().flatten())
        .filter_map(|entry| {
            let name = entry.file_name();
            let version = match name.to_str()?.trim_end_matches(".exe").strip_prefix("clang")? {
                "" => u16::MAX,
                suffix => suffix.strip_prefix('-')?.parse().ok()?,
            };
            Some((Reverse(version), entry.path()))
        })
        .collect();
    found.sort_by_key(|(version, _)| *version);
    found.dedup_by_key(|(version, _)| *version);
    let rocm = kpm_runtime::internal::rocm_folder().join("llvm/bin/clang");
    found.into_iter().map(|(_, program)| program).chain(rocm.exists().then_some(rocm)).collect()
}

fn amd_options(bitcode: &Bitcode, gpu: &HipProfile) -> (Target, Vec<String>) {
    let v5 = Code::Hsaco(Hsaco { target: gpu.arch.clone(), version: 5, generic_version: 0 });
    let version = bitcode
        .object_version
        .unwrap_or_else(|| if loads(&v5, &Profile::Hip(gpu.clone())).is_ok() { 5 } else { 4 });
    let options = vec![
        "--target=amdgcn-amd-amdhsa".into(),
        "-nogpulib".into(),
        format!("-mcpu={}", gpu.arch),
        format!("-mcode-object-version={version}"),
    ];
    (Target::Hsaco(gpu.arch.clone()), options)
}

/// No C library is linked, so none need be installed. The process supplies what the code calls.
fn cpu_options(cpu: &CpuProfile) -> (Target, Vec<String>) {
    let mut options = ["-shared", "-fPIC", "-nostdlib", "-fuse-ld=lld"].map(String::from).to_vec();
    let libc = if cpu.runtime == Libc::Musl { "musl" } else { "gnu" };
    options.push(format!("--target={}-linux-{libc}", cpu.arch.machine.family().replace('-', "_")));
    options.extend(instruction_set(&cpu.arch));
    (Target::Cpu(cpu.arch.clone()), options)
}

/// The options with which clang and GCC use these instructions and no others.
pub fn instruction_set(target: &CpuTarget) -> Vec<String> {
    let features = target.features.iter();
    match target.machine {
        machine @ Machine::X86_64 { .. } => {
            let features = features.map(|feature| format!("-m{feature}"));
            [format!("-march={machine}")].into_iter().chain(features).collect()
        }
        Machine::Aarch64 => {
            let features: String = features
                .flat_map(|feature| ["+", kpm_format::api::cpu::compilers_name(feature)])
                .collect();
            // Otherwise atomics call helpers that only libgcc's static library has.
            vec![format!("-march=armv8-a{features}"), "-mno-outline-atomics".into()]
        }
    }
}

/// Identifies a compiler's output, given the target that it was asked for.
pub fn read_back(bytes: &[u8], target: &Target) -> Result<Code> {
    let [entry] = &kpm_binary::entries(bytes)?[..] else {
        return Err(Error::new("the compiler wrote a container, and not one binary"));
    };
    let (_, mut inspected) = entry.read()?;
    inspected.declare(target)?;
    Ok(inspected.code)
}

pub fn loads(code: &Code, profile: &Profile) -> Result<()> {
    let verdict = kpm_resolver::check(&code.clone().into(), profile);
    verdict.map_err(|reason| Error::new(format!("{code}: {reason}")))
}
