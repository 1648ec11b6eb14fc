//! Finding a package's files, and reading what each variant is. No bytes are kept.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use indicatif::ProgressBar;
use kpm_binary::audit::{Finding, SourceFiles};
use kpm_binary::{Entry, audit};
use kpm_format::manifest::{self, Concern, FileEntry};
use kpm_format::table::VariantDetails;
use kpm_format::{Code, Digest, Error, ModuleName, Requirement, Result, ResultExt, limits, text};
use kpm_project::variants::{read_variant_file, unreadable};
use kpm_project::{Context, Project};
use rayon::prelude::*;

use super::readme::Readme;
use super::variants::Variants;
use crate::build::Built;
use crate::files::Finder;

/// Small, since adjacent modules are often similar in size, and a run of large ones idles cores.
const MODULES_IN_A_TASK: usize = 4;

pub(crate) struct Collected<'a> {
    /// With the data files, by name.
    pub(crate) modules: Vec<Module>,
    pub(super) readme: Option<Readme>,
    pub(crate) sources: SourceFiles<'a>,
}

impl Collected<'_> {
    pub(crate) fn module(&self, name: &ModuleName) -> Option<&Module> {
        self.modules.get(self.modules.binary_search_by_key(&name, |module| &module.name).ok()?)
    }
}

pub(crate) struct Module {
    pub(crate) name: ModuleName,
    pub(crate) optional: bool,
    pub(crate) variants: Variants,
}

pub(crate) struct Variant {
    pub(crate) path: PathBuf,
    /// Its position among the file's entries. A data file or program binary is taken whole.
    entry: Option<usize>,
    pub(crate) digest: Digest,
    pub(crate) size: u64,
    pub(crate) details: VariantDetails,
    /// The audit findings that the manifest does not allow.
    pub(crate) findings: Vec<Finding>,
    /// What it is, if it is an entry of a container that no driver loads.
    pub(crate) unusable: Option<String>,
    /// What the manifest allows in it.
    pub(crate) allow: Vec<Concern>,
}

impl Variant {
    pub(crate) fn whole(path: &Path, file: &[u8]) -> Self {
        Self {
            path: path.to_owned(),
            entry: None,
            digest: Digest::of(file),
            size: file.len() as u64,
            details: VariantDetails::default(),
            findings: Vec::new(),
            unusable: None,
            allow: Vec::new(),
        }
    }

    pub(crate) fn allowing(mut self, allow: Vec<Concern>) -> Self {
        self.findings.retain(|finding| !allow.contains(&finding.concern));
        Self { allow, ..self }
    }

    /// Whether it is a binary or data file that only those who may read IR can fetch.
    pub(crate) fn embeds_ir(&self) -> bool {
        self.findings.iter().any(|finding| finding.concern == Concern::EmbeddedIr)
    }

    /// Reads its bytes again, onto the end of `frame`.
    pub(crate) fn append_to(&self, frame: &mut Vec<u8>) -> Result<()> {
        let changed = || {
            Error::new(format!("`{}` changed while it was being packed", self.path.display()))
                .with_hint("pack again")
        };
        let (file, start) = (read_variant_file(&self.path)?, frame.len());
        match self.entry {
            Some(position) => frame.extend_from_slice(
                &kpm_binary::entries(&file)?.get(position).ok_or_else(changed)?.bytes()?,
            ),
            None => frame.extend_from_slice(&file),
        }
        if Digest::of(&frame[start..]) == self.digest { Ok(()) } else { Err(changed()) }
    }
}

pub(crate) fn read<'a>(cx: &Context, project: &Project, built: &'a Built) -> Result<Collected<'a>> {
    let declared = &built.modules;
    limits::MODULES.check(declared.len() as u64)?;
    let readme = Readme::read(project)?;
    let mut finder = Finder::new(&project.dir);
    let data_files = data_files(project, &mut finder);
    warn_of_links(cx, &project.dir, &mut finder);
    let data_files = data_files?;
    limits::MODULES.check((declared.len() + data_files.len()) as u64)?;
    check_files(declared)?;
    let names = || declared.keys().chain(data_files.keys());
    ModuleName::check_distinct(names())
        .and_then(|()| ModuleName::check_folders(data_files.keys(), names()))
        .map_err(|clash| {
            Error::new(clash).with_hint("rename one of these modules or data files")
        })?;

    let find =
        |(name, module)| Ok((name, module, files_of(&project.dir, &mut finder, name, module)?));
    let found: Result<Vec<_>> = declared.iter().map(find).collect();
    warn_of_links(cx, &project.dir, &mut finder);
    drop(finder);
    let found = found?;
    let paths = found
        .iter()
        .flat_map(|(_, _, files)| files.iter().map(|(path, _)| path))
        .chain(data_files.values());
    let total = paths.map(|path| Ok(fs_err::metadata(path)?.len())).sum::<Result<u64>>()?;
    limits::PACKAGE_BYTES.check(total)?;

    let bar = cx.progress("Reading", total);
    let code = found
        .par_iter()
        .with_max_len(MODULES_IN_A_TASK)
        .map(|(name, module, files)| read_module(project, name, module, files, &bar));
    let sources = sources_by_digest(project, built)?;
    let allow = &project.package()?.allow;
    let data =
        data_files.par_iter().map(|(name, path)| read_data_file(name, path, &sources, allow, &bar));
    // Collected in two steps, so that the same error is reported first on every run.
    let mut modules =
        code.chain(data).collect::<Vec<_>>().into_iter().collect::<Result<Vec<_>>>()?;
    modules.sort_by(|a, b| a.name.cmp(&b.name));
    limits::PACKAGE_BYTES.check(
        modules
            .iter()
            .flat_map(|module| module.variants.iter())
            .map(|(_, variant)| variant.size)
            .sum(),
    )?;
    Ok(Collected { modules, readme, sources })
}

fn warn_of_links(cx: &Context, dir: &Path, finder: &mut Finder) {
    let links = std::mem::take(&mut finder.outside);
    if !links.is_empty() {
        let shown =
            |link: &PathBuf| format!("`{}`", link.strip_prefix(dir).unwrap_or(link).display());
        let links = text::abridge(links.iter().map(shown), links.len(), super::audit::LISTED);
        cx.warn(format!("not following links that lead out of the package: {links}"));
    }
}

/// A `[modules]` entry with no files is often meant for a module from `build.sources`.
fn check_files(declared: &BTreeMap<ModuleName, manifest::Module>) -> Result<()> {
    let Some((name, _)) = declared.iter().find(|(_, module)| module.files.is_empty()) else {
        return Ok(());
    };
    let others = declared.iter().filter(|(_, module)| !module.files.is_empty());
    let hint = text::did_you_mean(name.as_str(), others.map(|(other, _)| other.as_str()));
    let hint = hint.unwrap_or("give it files = [\"PATH\"], or a `source` to build".into());
    Err(Error::new(format!("module `{name}` has no files")).with_hint(hint))
}

fn files_of<'a>(
    dir: &Path,
    finder: &mut Finder,
    name: &ModuleName,
    module: &'a manifest::Module,
) -> Result<Vec<(PathBuf, &'a FileEntry)>> {
    let literal = |entry: &FileEntry| dir.join(manifest::portable_path(&entry.path));
    let named: HashSet<_> = module.files.iter().map(literal).collect();
    let mut files = Vec::new();
    for entry in &module.files {
        // The build folder may be a link, and holds only what kpm compiled.
        let is_built = entry.compiler.is_some();
        let paths = if is_built { Ok(vec![literal(entry)]) } else { finder.expand(&entry.path) };
        let paths = paths.context(|| format!("cannot find the files of module `{name}`"))?;
        // An entry that names a file explicitly overrides a pattern that also matches it.
        files.extend(
            paths
                .into_iter()
                .filter(|path| *path == literal(entry) || !named.contains(path))
                .map(|path| (path, entry)),
        );
    }
    Ok(files)
}

fn data_files(project: &Project, finder: &mut Finder) -> Result<BTreeMap<ModuleName, PathBuf>> {
    let mut files = BTreeMap::new();
    for pattern in &project.package()?.include {
        for path in
            finder.expand(pattern).context(|| "cannot find the files of `include`".into())?
        {
            let relative = path
                .strip_prefix(&project.dir)
                .unwrap_or(&path)
                .to_string_lossy()
                .replace(std::path::MAIN_SEPARATOR, "/");
            let name = relative.parse().map_err(|error| {
                Error::new(error).context(format!("cannot include `{pattern}`"))
            })?;
            // An earlier archive would make each pack differ from the last.
            if path.extension().is_none_or(|extension| extension != kpm_format::archive::EXTENSION)
            {
                files.insert(name, path);
            }
        }
    }
    Ok(files)
}

/// Keyed by contents, so that a link to a source or a copy of one is recognised too.
fn sources_by_digest<'a>(project: &Project, built: &'a Built) -> Result<SourceFiles<'a>> {
    let read = |path: &'a String| Ok((Digest::of(&fs_err::read(project.dir.join(path))?), &**path));
    built.sources.iter().map(read).collect()
}

fn read_data_file(
    name: &ModuleName,
    path: &Path,
    sources: &SourceFiles,
    allow: &[Concern],
    bar: &ProgressBar,
) -> Result<Module> {
    let file = read_variant_file(path)?;
    bar.inc(file.len() as u64);
    let mut variant = Variant::whole(path, &file);
    variant.findings = audit::scan_data_file(name.as_str(), &file, sources);
    let mut allow = allow.to_vec();
    allow.retain(|concern| *concern != Concern::EmbeddedIr || audit::is_binary(&file));
    let variant = variant.allowing(allow);
    Ok(Module {
        name: name.clone(),
        // Users who may not read IR install without it. Being optional puts it in its own group.
        optional: variant.embeds_ir(),
        variants: Variants::one(Code::file().into(), variant),
    })
}

fn read_module(
    project: &Project,
    name: &ModuleName,
    declared: &manifest::Module,
    files: &[(PathBuf, &FileEntry)],
    bar: &ProgressBar,
) -> Result<Module> {
    let (dir, package) = (&project.dir, project.package()?);
    let mut variants = BTreeMap::<Requirement, Variant>::new();
    for (path, file_entry) in files {
        let file = read_variant_file(path)?;
        for (code, variant) in
            read_variants(dir, path, &file, file_entry).context(|| unreadable(path))?
        {
            let allow = [&package.allow[..], &declared.allow, &file_entry.allow].concat();
            let mut variant = variant.allowing(allow);
            let compiler = &mut variant.details.compiler;
            *compiler = file_entry.compiler.clone().or(compiler.take());
            let kernels = &mut variant.details.kernels;
            super::declared::apply(&declared.kernels(file_entry), &code, kernels)
                .context(|| unreadable(path))?;
            let mut requirement = Requirement { code, declared: declared.declared(file_entry) };
            // A driver finds the size to ask for among the kernel's details.
            if let Code::VulkanSpirv(_) = requirement.code {
                let size = requirement.declared.subgroup_size;
                kernels.iter_mut().for_each(|kernel| kernel.subgroup_size = size);
            }
            // Triton tries configurations that do not fit, and needs their binaries to find that out.
            if declared.triton.is_none() {
                requirement.add_shared_memory(kernels);
            }
            match variants.get(&requirement) {
                Some(first) if first.digest != variant.digest => {
                    let (first, second) = (first.path.display(), path.display());
                    let problem = format!("module `{name}` has two different variants");
                    return Err(Error::new(format!(
                        "{problem} that are {requirement}\n{first}\n{second}"
                    ))
                    .with_hint("keep one, or move one to a module of its own"));
                }
                Some(_) => {}
                None => drop(variants.insert(requirement, variant)),
            }
        }
        bar.inc(file.len() as u64);
    }
    let targets: Vec<_> =
        variants.keys().filter_map(|requirement| requirement.code.target()).collect();
    if let Some(missing) = declared.targets.fixed()?.iter().find(|target| !targets.contains(target))
    {
        let problem =
            format!("module `{name}` declares the target `{missing}`, and no file is built for it");
        return Err(Error::new(format!("{problem}\nit has: {}", text::join(&targets)))
            .with_hint("check the compiler's flags, or take the target out of `targets`"));
    }
    Ok(Module { name: name.clone(), optional: declared.optional, variants: variants.into() })
}

fn read_variants(
    dir: &Path,
    path: &Path,
    file: &[u8],
    declared: &FileEntry,
) -> Result<Vec<(Code, Variant)>> {
    if let Some(code) = super::program_binary::declared(dir, declared, file)? {
        let findings = audit::scan(&code, file);
        return Ok(vec![(code, Variant { findings, ..Variant::whole(path, file) })]);
    }
    let read = |(position, entry)| read_variant(path, position, entry, declared);
    kpm_binary::entries(file)?.iter().enumerate().map(read).collect()
}

fn read_variant(
    path: &Path,
    position: usize,
    entry: &Entry,
    declared: &FileEntry,
) -> Result<(Code, Variant)> {
    let (bytes, mut inspected) = entry.read()?;
    if let Some(target) = &declared.target {
        inspected.declare(target)?;
    }
    if inspected.needs_declaration() {
        let problem = "it does not say which x86-64 level it needs, \
                       and a wrong guess would crash on older CPUs";
        let entry = format!("{{ path = \"{}\", target = \"x86-64-v3\" }}", declared.path);
        return Err(Error::new(problem).with_hint(format!("declare it in `files`: {entry}")));
    }
    let findings = audit::scan(&inspected.code, &bytes);
    let details = VariantDetails { compiler: inspected.compiler, kernels: inspected.kernels };
    Ok((
        inspected.code,
        Variant {
            path: path.to_owned(),
            entry: Some(position),
            digest: Digest::of(&bytes),
            size: bytes.len() as u64,
            details,
            findings,
            unusable: inspected.refusal.and_then(|refusal| Some(refusal.unusable()?.to_owned())),
            allow: Vec::new(),
        },
    ))
}
