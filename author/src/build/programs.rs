//! Finding the compiler for a target.

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use kpm_format::api::cuda::{CudaTarget, Suffix};
use kpm_format::manifest::{self, Compiler};
use kpm_format::{Error, Result, Target, text};
use kpm_project::machine::{child, clang, toolkits};
use kpm_project::{Context, Project};

use super::goal::{is_this_family, lists};

const INSTALL_CLANG: &str = "apt install clang-22 lld-22";

/// There is no such compiler on this machine. A draft may go on without it.
#[derive(Clone)]
pub(super) struct Missing(pub(super) Error);

#[derive(Clone)]
pub(super) struct Program {
    pub(super) path: PathBuf,
    /// Arguments that come before all others, such as `gcc` in `CC="ccache gcc"`.
    pub(super) leading: Vec<String>,
    /// Its name and version, as a variant's details record them.
    pub(super) identity: String,
    /// The numbers of its version.
    version: Vec<u32>,
    /// The NVIDIA targets that its help lists.
    architectures: BTreeSet<CudaTarget>,
}

impl Program {
    /// Asks the program for its version. The error is a phrase such as "cannot be run".
    fn at(cx: &Context, compiler: Compiler, path: &Path) -> Result<Self, String> {
        let mut architectures = BTreeSet::new();
        let chosen = chosen_cc(cx).filter(|(cc, _)| compiler == Compiler::Cc && cc == path);
        let leading = chosen.map(|(_, leading)| leading).unwrap_or_default();
        let identity = match compiler {
            Compiler::Nvcc | Compiler::Ptxas => {
                let help = printed(child::command(&cx.environment, path).arg("--help"))?;
                let names = help.split('\'').filter(|word| word.starts_with("sm_"));
                architectures.extend(names.filter_map(|name| name.parse::<CudaTarget>().ok()));
                toolkits::Tool::at(&cx.environment, nvidia_name(compiler), path)?.to_string()
            }
            Compiler::Ocloc => format!("ocloc {}", ocloc_version(cx, path)?),
            Compiler::Glslang => {
                // `Glslang Version: 11:12.0.0`
                let printed = printed(child::command(&cx.environment, path).arg("--version"))?;
                let line = printed.lines().next().unwrap_or_default();
                format!("glslang {}", text::excerpt(line.rsplit(':').next().unwrap_or(line).trim()))
            }
            _ => {
                let printed =
                    printed(child::command(&cx.environment, path).args(&leading).arg("--version"))?;
                let mut lines = printed.lines();
                let line = lines.clone().find(|line| line.contains("clang version"));
                text::excerpt(line.or_else(|| lines.next()).unwrap_or_default().trim())
            }
        };
        let number = identity.split_whitespace().find(|word| word.contains('.'));
        let version = number.unwrap_or_default().split('.').map_while(|it| it.parse().ok());
        let (path, version) = (path.to_owned(), version.collect());
        Ok(Self { path, leading, version, identity, architectures })
    }

    pub(super) fn is_clang(&self) -> bool {
        self.identity.contains("clang version")
    }

    pub(super) fn is_hipcc(&self) -> bool {
        self.path.file_stem().is_some_and(|name| name == "hipcc")
    }

    fn makes(&self, target: &Target) -> bool {
        let is_clang_from = |major| self.is_clang() && self.version >= vec![major];
        match target {
            Target::Cubin(gpu) | Target::Ptx(gpu) => self.architectures.contains(gpu),
            Target::AmdgcnSpirv => is_clang_from(22),
            Target::Hsaco(gpu) if gpu.is_generic() => is_clang_from(19),
            // Older ones need a separate translator.
            Target::OpenCl(_) if self.is_clang() => is_clang_from(20),
            Target::Hsaco(_) | Target::Bitcode(_) => is_clang_from(15),
            Target::Cpu(cpu) => is_this_family(cpu.machine) || self.is_clang(),
            _ => true,
        }
    }
}

/// Each program is asked for its version once, and only if a target needs it.
pub(super) struct Programs<'a> {
    cx: &'a Context,
    project: &'a Project,
    asked: BTreeMap<(Compiler, PathBuf), Result<Program, String>>,
    installed: BTreeMap<Compiler, Vec<PathBuf>>,
}

impl<'a> Programs<'a> {
    pub(super) fn new(cx: &'a Context, project: &'a Project) -> Self {
        Self { cx, project, asked: BTreeMap::new(), installed: BTreeMap::new() }
    }

    /// The compiler that the manifest names for this target, or else the first that supports it.
    /// For PTX it is the oldest, because the most drivers accept its output.
    pub(super) fn find(&mut self, compiler: Compiler, target: &Target) -> Result<Program, Missing> {
        let mut evidence = Vec::new();
        if let Some(own) = self.named(compiler).find(|it| lists(&it.targets, target)) {
            let path = locate(self.cx, &self.project.dir, &own.path);
            let found = self.ask(compiler, &path, &mut evidence);
            return found.ok_or_else(|| self.missing(compiler, target, evidence));
        }
        let mut able = Vec::new();
        for path in self.candidates(compiler) {
            let Some(program) = self.ask(compiler, &path, &mut evidence) else { continue };
            match program.makes(target) {
                true if matches!(target, Target::Ptx(_)) => able.push(program),
                true => return Ok(program),
                false => evidence.push(format!(
                    "`{}` is {}, which cannot make {target}",
                    path.display(),
                    program.identity
                )),
            }
        }
        let oldest = able.into_iter().min_by(|a, b| a.version.cmp(&b.version));
        oldest.ok_or_else(|| self.missing(compiler, target, evidence))
    }

    /// A warning for each unusable program that was skipped in favour of another of its kind.
    pub(super) fn passed_over(&self) -> impl Iterator<Item = String> {
        self.asked.iter().filter_map(|((compiler, path), answer)| {
            let problem = answer.as_ref().err()?;
            let has_other =
                self.asked.iter().any(|((it, _), other)| it == compiler && other.is_ok());
            has_other.then(|| format!("using another {compiler}: `{}` {problem}", path.display()))
        })
    }

    /// A cubin for each architecture that some nvcc knows, and PTX for the newest major version.
    pub(super) fn nvidia_targets(&mut self, majors_only: bool) -> Result<Vec<Target>> {
        let (mut known, mut evidence) = (BTreeSet::new(), Vec::new());
        for path in self.candidates(Compiler::Nvcc) {
            let program = self.ask(Compiler::Nvcc, &path, &mut evidence);
            known.extend(program.into_iter().flat_map(|program| program.architectures));
        }
        let mut known: Vec<_> = known.into_iter().filter(|it| it.suffix == Suffix::Plain).collect();
        let mut majors = known.clone();
        majors.dedup_by_key(|target| target.sm.major());
        let Some(&newest) = majors.last() else {
            return Err(self.missing(Compiler::Nvcc, &"sm_90".parse()?, evidence).0);
        };
        if majors_only {
            known = majors;
        }
        Ok(known.into_iter().map(Target::Cubin).chain([Target::Ptx(newest)]).collect())
    }

    fn named(&self, compiler: Compiler) -> impl Iterator<Item = &'a manifest::Program> + use<'a> {
        self.project.manifest.build.compilers.get(&compiler).into_iter().flat_map(|it| &it.0)
    }

    fn candidates(&mut self, compiler: Compiler) -> Vec<PathBuf> {
        let general = self.named(compiler).filter(|program| program.targets.is_empty());
        let named: Vec<_> =
            general.map(|it| locate(self.cx, &self.project.dir, &it.path)).collect();
        match named.is_empty() {
            true => self
                .installed
                .entry(compiler)
                .or_insert_with(|| installed(self.cx, compiler))
                .clone(),
            false => named,
        }
    }

    fn ask(&mut self, compiler: Compiler, path: &Path, why: &mut Vec<String>) -> Option<Program> {
        let asked = self.asked.entry((compiler, path.to_owned()));
        let answer = asked.or_insert_with(|| Program::at(self.cx, compiler, path)).clone();
        answer.map_err(|problem| why.push(format!("`{}` {problem}", path.display()))).ok()
    }

    fn missing(&self, compiler: Compiler, target: &Target, evidence: Vec<String>) -> Missing {
        let (name, install) = match (compiler, target) {
            (Compiler::Nvcc, Target::Cubin(gpu) | Target::Ptx(gpu)) if gpu.sm.0 < 75 => {
                ("nvcc", "conda install -c conda-forge cuda-nvcc=12.9")
            }
            (Compiler::Nvcc, _) => ("nvcc", "pip install nvidia-cuda-nvcc nvidia-cuda-cccl"),
            (Compiler::Ptxas, _) => ("ptxas", "pip install nvidia-cuda-nvcc-cu12"),
            (Compiler::Ocloc, _) => ("ocloc", "apt install intel-opencl-icd"),
            (Compiler::Glslang, _) => ("glslang", "apt install glslang-tools"),
            (Compiler::Cc, Target::Cpu(cpu)) if is_this_family(cpu.machine) => {
                ("cc", "apt install gcc")
            }
            (Compiler::Hip, _) => ("hipcc or clang", INSTALL_CLANG),
            _ => ("clang", INSTALL_CLANG),
        };
        let problem = match compiler {
            _ if !evidence.is_empty() => evidence.join("\n"),
            Compiler::Nvcc | Compiler::Ptxas => format!("there is no {name} {}", toolkits::PLACES),
            _ => format!("there is no {name} on PATH"),
        };
        let otherwise = match self.named(compiler).next() {
            Some(_) => format!("fix `{compiler}` under [build.compilers]"),
            None => format!("give its path as `{compiler}` under [build.compilers]"),
        };
        let works = self.asked.iter().any(|((it, _), answer)| *it == compiler && answer.is_ok());
        let what = if works {
            "check the target's spelling\nor install another version"
        } else {
            "install it"
        };
        Missing(Error::new(problem).with_hint(format!("{what} with `{install}`, or {otherwise}")))
    }
}

fn installed(cx: &Context, compiler: Compiler) -> Vec<PathBuf> {
    let chosen = || cx.environment.path("KPM_CLANG");
    let clangs = || chosen().map_or_else(|| clang::installed(&cx.environment), |it| vec![it]);
    let on_path =
        |names: &[&str]| names.iter().filter_map(|name| on_path(cx, name)).collect::<Vec<_>>();
    let found = match compiler {
        Compiler::Nvcc | Compiler::Ptxas => {
            toolkits::installed(&cx.environment, nvidia_name(compiler))
                .into_iter()
                .map(|tool| tool.path)
                .collect()
        }
        Compiler::Hip => {
            let rocm = kpm_runtime::internal::rocm_folder().join("bin/hipcc");
            [on_path(&["hipcc"]), Vec::from_iter(rocm.exists().then_some(rocm)), clangs()].concat()
        }
        Compiler::OpenCl | Compiler::Bitcode => clangs(),
        Compiler::Ocloc => on_path(&["ocloc"]),
        Compiler::Glslang => on_path(&["glslang", "glslangValidator"]),
        Compiler::Cc => {
            let chosen = Vec::from_iter(chosen_cc(cx).map(|(path, _)| path));
            [chosen, on_path(&["cc", "gcc"]), clangs()].concat()
        }
    };
    let here = cx.folder().unwrap_or_default();
    found.iter().map(|path| locate(cx, &here, &path.to_string_lossy())).collect()
}

/// The program in `$CC`, and its arguments. A path that contains spaces is not split.
fn chosen_cc(cx: &Context) -> Option<(PathBuf, Vec<String>)> {
    let (line, here) = (cx.environment.text("CC")?, cx.folder().unwrap_or_default());
    if locate(cx, &here, &line).is_file() {
        return Some((locate(cx, &here, &line), Vec::new()));
    }
    let mut words = line.split_whitespace();
    Some((locate(cx, &here, words.next()?), words.map(String::from).collect()))
}

/// A bare name is looked up on `PATH`. Any other path is relative to `folder`.
pub(super) fn locate(cx: &Context, folder: &Path, typed: &str) -> PathBuf {
    let path = manifest::portable_path(typed);
    if path.contains('/') { folder.join(path) } else { on_path(cx, &path).unwrap_or(path.into()) }
}

fn on_path(cx: &Context, name: &str) -> Option<PathBuf> {
    let file = format!("{name}{}", env::consts::EXE_SUFFIX);
    cx.environment
        .folders("PATH")
        .iter()
        .map(|folder| folder.join(&file))
        .find(|path| path.is_file())
}

fn nvidia_name(compiler: Compiler) -> &'static str {
    if compiler == Compiler::Nvcc { "nvcc" } else { "ptxas" }
}

/// The output of a query such as `--version`. The error is a phrase such as "cannot be run".
pub(super) fn printed(command: &mut Command) -> Result<String, String> {
    let output = child::output(command.env("LC_ALL", "C"));
    let output = output.map_err(|error| format!("cannot be run: {error}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().to_owned();
    match output.status.success() {
        true => Ok(text),
        false => Err(format!("failed ({}): {}", output.status, text::excerpt(&text))),
    }
}

/// ocloc reports its version by writing a file into the current folder.
fn ocloc_version(cx: &Context, path: &Path) -> Result<String, String> {
    const QUERY: &str = "OCL_DRIVER_VERSION";
    let unread = |error: std::io::Error| format!("gives no version: {error}");
    let folder = tempfile::tempdir().map_err(unread)?;
    printed(child::command(&cx.environment, path).args(["query", QUERY]).current_dir(&folder))?;
    let version = fs_err::read_to_string(folder.path().join(QUERY)).map_err(unread)?;
    Ok(version.trim_matches(|c: char| c.is_whitespace() || c == '\0').into())
}
