//! The command that makes each output. Paths are relative, so that no output names its checkout.

use std::path::PathBuf;

use kpm_format::api::bitcode::BitcodeTarget;
use kpm_format::api::cpu::CpuTarget;
use kpm_format::manifest::{Build, Compiler};
use kpm_format::{Error, Result, Target};
use kpm_project::machine::clang;
use kpm_runtime::internal::LocalDevice;
use serde::Serialize;

use super::goal::is_this_family;
use super::plan::Step;
use super::programs::{Missing, Program, Programs};
use super::sources::{Language, Maker};
use super::template::Templates;

/// Replaces ROCm's header of the same name.
pub(super) const HIP_SHIM: &str = include_str!("hip_runtime.h");
pub(super) const HIP_HEADER: &str = "hip/hip_runtime.h";
pub(super) const SHIM_FOLDER: &str = ".kpm/build/include";

/// Everything that determines an output, apart from the contents of its inputs.
#[derive(Serialize)]
pub(super) struct Recipe<'a> {
    #[serde(skip)]
    pub(super) step: &'a Step<'a>,
    pub(super) output: String,
    pub(super) identity: String,
    /// Empty where a driver is the compiler.
    #[serde(skip)]
    pub(super) program: PathBuf,
    /// See [`Program::leading`].
    pub(super) leading: Vec<String>,
    pub(super) arguments: Vec<String>,
    /// The author's own flags, which are also in `arguments`.
    pub(super) flags: Vec<String>,
    /// The inputs that are known before the compiler runs.
    pub(super) inputs: Vec<String>,
}

impl Recipe<'_> {
    pub(super) fn depfile(&self) -> String {
        format!("{}.d", self.output)
    }
}

/// Builds the recipe for a step. The outer error is a mistake in the manifest.
pub(super) fn word<'a>(
    settings: &Build,
    step: &'a Step<'a>,
    programs: &mut Programs,
    templates: &mut Templates,
) -> Result<Result<Recipe<'a>, Missing>> {
    let Step { unit, source, maker, goal } = step;
    let compiler = match maker {
        Maker::Compiler(compiler) => Some(*compiler),
        Maker::Driver => Some(Compiler::OpenCl),
        Maker::Command(_) => None,
    };
    let own = unit.declared.map_or(&[][..], |module| module.flags.of(compiler));
    let mut recipe = Recipe {
        step,
        output: format!("{}/{}.{}", goal.folder(), unit.name, goal.extension()),
        identity: goal.device.as_ref().map(driver_identity).unwrap_or_default(),
        program: PathBuf::new(),
        leading: Vec::new(),
        arguments: Vec::new(),
        flags: [settings.flags.of(compiler), own].concat(),
        inputs: vec![source.path.clone()],
    };
    match *maker {
        Maker::Driver => {}
        Maker::Command(template) => {
            return Ok(templates.fill(template, &mut recipe)?.map(|()| recipe));
        }
        Maker::Compiler(compiler) => match programs.find(compiler, &goal.target) {
            Ok(program) => {
                if compiler == Compiler::Nvcc || program.is_hipcc() {
                    check_shell_safe(&source.path).and(check_shell_safe(&recipe.output))?;
                }
                recipe.arguments = arguments(compiler, &program, &recipe);
                (recipe.program, recipe.identity) = (program.path, program.identity);
                recipe.leading = program.leading;
            }
            Err(missing) => return Ok(Err(missing)),
        },
    }
    Ok(Ok(recipe))
}

fn driver_identity(device: &LocalDevice) -> String {
    format!("OpenCL driver {}", device.profile.driver_build().unwrap_or_default())
}

/// nvcc and hipcc run their own steps through a shell, with paths in double quotes.
fn check_shell_safe(path: &str) -> Result<()> {
    match path.chars().find(|c| "$`\"".contains(*c)) {
        Some(active) => {
            let problem = format!("its compiler would let a shell act on the {active} in `{path}`");
            Err(Error::new(problem).with_hint("rename it"))
        }
        None => Ok(()),
    }
}

/// Splits options that kpm wrote itself, which contain no paths.
fn words(options: &str) -> Vec<String> {
    options.split_whitespace().map(String::from).collect()
}

fn owned<const N: usize>(arguments: [&str; N]) -> Vec<String> {
    arguments.map(String::from).into()
}

/// The author's flags follow kpm's own, and so override them.
fn arguments(compiler: Compiler, program: &Program, recipe: &Recipe) -> Vec<String> {
    let Step { source, goal, .. } = recipe.step;
    let (target, depfile) = (&goal.target, recipe.depfile());
    let lists_headers = owned(["-MD", "-MF", &depfile]);
    let (options, tracking) = match (compiler, target) {
        (Compiler::Nvcc, _) => (nvcc(target, &source.path), lists_headers),
        (Compiler::Ptxas, _) => (words(&format!("-arch={target}")), Vec::new()),
        (Compiler::Hip, _) => {
            // In device-only mode, the driver drops `-MD` for some targets.
            let front_end = ["-dependency-file", &depfile, "-MT", "output", "-sys-header-deps"];
            (hip(program, target), front_end.iter().flat_map(|it| owned(["-Xclang", it])).collect())
        }
        (Compiler::OpenCl, _) => {
            // By default clang writes SPIR-V 1.4, which only Intel's newest drivers accept.
            (words(&format!("--target={target}v1.2 -x cl -cl-std=CL1.2 -O2 -c")), lists_headers)
        }
        (Compiler::Ocloc, _) => return ocloc(recipe),
        (Compiler::Glslang, _) => {
            let hlsl = if source.language == Some(Language::Hlsl) { "-D -e main" } else { "" };
            let options = format!("--quiet -V -g0 --target-env vulkan1.1 -S comp {hlsl}");
            (words(&options), owned(["--depfile", &depfile]))
        }
        (_, Target::Cpu(cpu)) => (cc(cpu, source.language), lists_headers),
        (_, Target::Bitcode(bitcode)) => {
            let options = format!("--target={} -fPIC {UNOPTIMISED_IR}", triple(*bitcode));
            (words(&options), lists_headers)
        }
        _ => Default::default(),
    };
    // A library must follow the code that calls it.
    let libraries = match (target, source.language) {
        (Target::Cpu(cpu), _) if !is_this_family(cpu.machine) => "",
        (Target::Cpu(_), Some(Language::Cpp)) => "-lstdc++ -lm",
        (Target::Cpu(_), _) => "-lm",
        _ => "",
    };
    // These compilers detect the language by the extension, and only in lower case.
    let is_lower_case =
        !source.path.rsplit('.').next().unwrap_or_default().contains(char::is_uppercase);
    let language = match source.language {
        _ if is_lower_case => "",
        Some(Language::Cuda) if compiler == Compiler::Nvcc => "-x cu",
        Some(Language::C) => "-x c",
        Some(Language::Cpp) => "-x c++",
        _ => "",
    };
    let files = owned([&source.path, "-o", &recipe.output]);
    [options, tracking, words(language), files, joined(&recipe.flags), words(libraries)].concat()
}

/// Every compiler accepts `-Ifolder`, but glslang rejects `-I folder`.
fn joined(flags: &[String]) -> Vec<String> {
    let mut all = Vec::<String>::new();
    for flag in flags {
        match &mut all[..] {
            // After `-Xcompiler` or the like, each argument is forwarded separately.
            [.., before, _] if before.starts_with("-X") => all.push(flag.clone()),
            [.., last] if last == "-I" => last.push_str(flag),
            _ => all.push(flag.clone()),
        }
    }
    all
}

/// Emits text, so that the processor's name can be removed. The IR is optimised at install time.
const UNOPTIMISED_IR: &str = "-O3 -Xclang -disable-llvm-passes -S -emit-llvm";

pub(super) fn triple(target: BitcodeTarget) -> &'static str {
    match target {
        BitcodeTarget::Amdgcn => "amdgcn-amd-amdhsa",
        BitcodeTarget::X86_64 => "x86_64-linux-gnu",
        BitcodeTarget::Aarch64 => "aarch64-linux-gnu",
    }
}

fn nvcc(target: &Target, source: &str) -> Vec<String> {
    let kind = if matches!(target, Target::Ptx(_)) { "-ptx" } else { "-cubin" };
    // The names in an anonymous namespace contain a hash of this path, which nvcc makes absolute.
    let name = source.replace(|c: char| !c.is_ascii_alphanumeric() && !"./".contains(c), "_");
    words(&format!("{kind} -arch={target} -Xcicc --orig_src_path_name={name}"))
}

fn hip(program: &Program, target: &Target) -> Vec<String> {
    let mut options = words("-x hip --cuda-device-only --no-gpu-bundle-output -fuse-cuid=none");
    // Version 5 loads on more ROCm releases than 6, which only generic targets need.
    options.extend(words(&match target {
        Target::Hsaco(gpu) => {
            let version = if gpu.is_generic() { 6 } else { 5 };
            format!("--offload-arch={gpu} -mcode-object-version={version} -O3")
        }
        Target::AmdgcnSpirv => "--offload-arch=amdgcnspirv -use-spirv-backend -O3".into(),
        _ => format!("--offload-arch=gfx900 -mcode-object-version=5 {UNOPTIMISED_IR}"),
    }));
    let rocm = kpm_runtime::internal::rocm_folder();
    // ROCm's device libraries would tie bitcode to one processor.
    let is_neutral = matches!(target, Target::Bitcode(_));
    if is_neutral || !(program.is_hipcc() || rocm.join("include").join(HIP_HEADER).exists()) {
        options.extend(owned(["-nogpuinc", "-nogpulib", "-I", SHIM_FOLDER]));
    } else if !program.is_hipcc() {
        options.push(format!("--rocm-path={}", rocm.display()));
    }
    [options, owned(["-include", HIP_HEADER])].concat()
}

fn cc(cpu: &CpuTarget, language: Option<Language>) -> Vec<String> {
    let linking = match language {
        // Another family's C library is seldom installed. The process supplies what the code calls.
        _ if !is_this_family(cpu.machine) => {
            let family = cpu.machine.family().replace('-', "_");
            format!("--target={family}-linux-gnu -nostdlib -fuse-ld=lld")
        }
        // With `defs`, a misspelt function fails here, and not at its first call.
        Some(Language::Cpp) => "-Wl,--as-needed,-z,defs".into(),
        // Code that calls no library then depends on none, and loads with any C library.
        _ => "-nostartfiles -Wl,--as-needed,-z,defs".into(),
    };
    [words("-O3 -shared -fPIC"), clang::instruction_set(cpu), words(&linking)].concat()
}

fn ocloc(recipe: &Recipe) -> Vec<String> {
    let Step { source, goal, .. } = recipe.step;
    let device = goal.target.to_string().replace("intel-", "");
    let (folder, file) = recipe.output.rsplit_once('/').unwrap_or_default();
    let options = format!("compile -device {device} --format zebin -exclude_ir");
    let files = ["-file", &source.path, "-out_dir", folder, "-output", file, "-output_no_suffix"];
    let own = opencl_options(recipe);
    [words(&options), owned(files), owned(["-options", &own])].concat()
}

/// OpenCL takes options as one string, and does not know which folder its source came from.
pub(super) fn opencl_options(recipe: &Recipe) -> String {
    let quoted = |word: &str| match word.contains(' ') {
        true => format!("\"{word}\""),
        false => word.to_owned(),
    };
    // Drivers accept quotes around the folder, but not around the whole option.
    let flags = recipe.flags.iter().flat_map(|flag| match flag.strip_prefix("-I") {
        Some(folder) if !folder.is_empty() => vec!["-I", folder],
        _ => vec![flag.as_str()],
    });
    let all = ["-I", recipe.step.source.folder()].into_iter().chain(flags);
    all.map(quoted).collect::<Vec<_>>().join(" ")
}
