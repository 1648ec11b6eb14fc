//! Which modules are built from which files, and what each language can make.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use kpm_format::api::Api;
use kpm_format::api::bitcode::BitcodeTarget;
use kpm_format::api::opencl::OpenClTarget;
use kpm_format::manifest::{CommandTemplate, Compiler, Module};
use kpm_format::{Error, ModuleName, Result, ResultExt, Target, limits};
use kpm_project::Project;

use super::goal::{Goal, lists};
use crate::files::expand;

/// A pattern may match files with these extensions, but they do not become modules.
const HEADERS: &[&str] = &["h", "hh", "hpp", "hxx", "cuh", "clh", "inc", "inl", "glsl", "hlsli"];

/// A module that has sources.
pub(super) struct Unit<'a> {
    pub(super) name: ModuleName,
    pub(super) declared: Option<&'a Module>,
    pub(super) sources: Vec<Source<'a>>,
}

pub(super) struct Source<'a> {
    /// Relative to the manifest's folder.
    pub(super) path: String,
    pub(super) language: Option<Language>,
    commands: Vec<&'a CommandTemplate>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Cuda,
    Hip,
    Ptx,
    OpenCl,
    Glsl,
    Hlsl,
    C,
    Cpp,
}

/// What turns a source into a goal.
#[derive(Clone, Copy)]
pub(super) enum Maker<'a> {
    Compiler(Compiler),
    Driver,
    Command(&'a CommandTemplate),
}

impl Language {
    fn of(extension: &str) -> Option<Self> {
        Some(match extension {
            "cu" => Self::Cuda,
            "hip" => Self::Hip,
            "ptx" => Self::Ptx,
            "cl" => Self::OpenCl,
            "comp" => Self::Glsl,
            "hlsl" => Self::Hlsl,
            "c" => Self::C,
            "cc" | "cpp" | "cxx" => Self::Cpp,
            _ => return None,
        })
    }

    fn apis(self) -> &'static [Api] {
        match self {
            Self::Cuda => &[Api::Cuda, Api::Hip],
            Self::Hip => &[Api::Hip],
            Self::Ptx => &[Api::Cuda],
            Self::OpenCl => &[Api::OpenCl],
            Self::Glsl | Self::Hlsl => &[Api::Vulkan],
            Self::C | Self::Cpp => &[Api::Cpu],
        }
    }

    pub(super) fn is_for_gpus(self) -> bool {
        !self.apis().contains(&Api::Cpu)
    }

    fn maker(self, target: &Target) -> Option<Maker<'static>> {
        if !self.apis().contains(&target.api()) {
            return None;
        }
        Some(Maker::Compiler(match target {
            Target::Cubin(_) if self == Self::Ptx => Compiler::Ptxas,
            Target::Cubin(_) | Target::Ptx(_) if self == Self::Cuda => Compiler::Nvcc,
            Target::Hsaco(_) | Target::AmdgcnSpirv | Target::Bitcode(BitcodeTarget::Amdgcn) => {
                Compiler::Hip
            }
            Target::OpenCl(OpenClTarget::Device) => return Some(Maker::Driver),
            Target::OpenCl(OpenClTarget::Intel(_)) => Compiler::Ocloc,
            Target::OpenCl(_) => Compiler::OpenCl,
            Target::Vulkan => Compiler::Glslang,
            Target::Cpu(_) => Compiler::Cc,
            Target::Bitcode(_) => Compiler::Bitcode,
            _ => return None,
        }))
    }
}

impl<'a> Source<'a> {
    fn new(project: &'a Project, path: &Path) -> Result<Self> {
        let extension = extension(path);
        let takes_it = |command: &&CommandTemplate| {
            command.extension.trim_start_matches('.').eq_ignore_ascii_case(&extension)
        };
        let source = Self {
            path: relative(&project.dir, path)?,
            language: Language::of(&extension),
            commands: project.manifest.build.commands.iter().filter(takes_it).collect(),
        };
        if source.language.is_none() && source.commands.is_empty() {
            let problem = format!(
                "kpm does not know the language of `{}`\n\
                 it knows .cu, .hip, .ptx, .cl, .comp, .hlsl, .c and .cpp",
                source.path
            );
            return Err(Error::new(problem).with_hint(format!(
                "if it is not a kernel, narrow the pattern that matches it\n\
                 or add a [[build.commands]] entry with extension = \"{extension}\""
            )));
        }
        Ok(source)
    }

    pub(super) fn folder(&self) -> &str {
        self.path.rsplit_once('/').map_or(".", |(folder, _)| folder)
    }

    /// With a rank, best first: the author's command, a language's own API, CUDA as HIP.
    fn maker(&self, goal: &Goal) -> Option<(u8, Maker<'a>)> {
        let command = self.commands.iter().find(|it| lists(&it.targets, &goal.target));
        let general = || self.commands.iter().find(|it| it.targets.is_empty());
        if let Some(command) = command.or_else(general).filter(|_| goal.device.is_none()) {
            return Some((0, Maker::Command(command)));
        }
        let language = self.language?;
        let is_borrowed = language == Language::Cuda && goal.target.api() == Api::Hip;
        Some((1 + u8::from(is_borrowed), language.maker(&goal.target)?))
    }
}

impl<'a> Unit<'a> {
    /// The source that makes `goal`, if one can.
    pub(super) fn source_for(&self, goal: &Goal) -> Result<Option<(&Source<'a>, Maker<'a>)>> {
        let mut able: Vec<_> =
            self.sources.iter().filter_map(|source| Some((source, source.maker(goal)?))).collect();
        able.sort_by_key(|(_, (rank, _))| *rank);
        match able[..] {
            [(first, (rank, _)), (second, (tied, _)), ..] if rank == tied => {
                let (name, first, second) = (&self.name, &first.path, &second.path);
                Err(Error::new(format!(
                    "module `{name}` has two sources that make {goal}\n{first}\n{second}"
                ))
                .with_hint("a module has one source for each language: rename one, or #include it"))
            }
            _ => Ok(able.first().map(|(source, (_, maker))| (*source, *maker))),
        }
    }

    /// The APIs that it may make code for.
    pub(super) fn apis(&self) -> BTreeSet<Api> {
        let of = |source: &Source| match source.language {
            Some(language) if source.commands.is_empty() => language.apis(),
            _ => &Api::ALL,
        };
        self.sources.iter().flat_map(of).copied().collect()
    }
}

/// The modules that have sources, by name.
pub(super) fn find(project: &Project) -> Result<Vec<Unit<'_>>> {
    let (dir, manifest) = (&project.dir, &project.manifest);
    let mut paths = BTreeMap::<ModuleName, BTreeSet<_>>::new();
    for (name, module) in &manifest.modules {
        for typed in &module.source {
            let found = matching(dir, typed)
                .context(|| format!("cannot find the source of module `{name}`"))?;
            paths.entry(name.clone()).or_default().extend(found);
        }
    }
    // A module that lists its own sources overrides `build.sources` for those files and its name.
    let named: BTreeSet<_> = paths.values().flatten().cloned().collect();
    for pattern in &manifest.build.sources {
        let found = matching(dir, pattern).context(|| "cannot find `build.sources`".into())?;
        for path in found.into_iter().filter(|path| !named.contains(path)) {
            let name: ModuleName =
                path.file_stem().unwrap_or_default().to_string_lossy().parse()?;
            if manifest.modules.get(&name).is_none_or(|module| module.source.is_empty()) {
                paths.entry(name).or_default().insert(path);
            }
        }
    }
    limits::MODULES.check(paths.len() as u64)?;
    let unit = |(name, paths): (ModuleName, BTreeSet<std::path::PathBuf>)| {
        let sources = paths.iter().map(|path| Source::new(project, path)).collect::<Result<_>>()?;
        Ok(Unit { declared: manifest.modules.get(&name), name, sources })
    };
    paths.into_iter().map(unit).collect()
}

fn matching(dir: &Path, pattern: &str) -> Result<Vec<std::path::PathBuf>> {
    let mut paths = expand(dir, pattern)?;
    paths.retain(|path| !HEADERS.contains(&&*extension(path)) || path.ends_with(pattern));
    if paths.is_empty() {
        return Err(Error::new(format!("`{pattern}` matches only headers")));
    }
    Ok(paths)
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// The path to pass to a compiler: the same in every checkout, and never mistaken for an option.
pub(super) fn relative(dir: &Path, path: &Path) -> Result<String> {
    let text = (path.strip_prefix(dir).unwrap_or(path).to_str())
        .ok_or_else(|| Error::new(format!("`{}` is not valid Unicode", path.display())))?
        .replace(std::path::MAIN_SEPARATOR, "/");
    Ok(if text.starts_with(['-', '@']) { format!("./{text}") } else { text })
}
