//! Starting a package from a template.

use std::path::{Path, PathBuf};

use kpm_format::{Error, PackageName, Result, manifest, text};
use kpm_store::atomic::{self, Temporary};

const IGNORED: &str = "/.kpm/\n*.kpkg\n";

/// Every template has the C kernel too, so that its test runs on a machine with no GPU.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Template {
    /// C, which needs only cc
    Cpu,
    /// CUDA for NVIDIA GPUs, which needs nvcc
    Cuda,
    /// HIP for AMD GPUs, which needs hipcc or clang
    Hip,
    /// OpenCL C to SPIR-V, which needs clang
    Opencl,
    /// A GLSL compute shader, which needs glslang
    Vulkan,
}

struct Language {
    file: &'static str,
    source: &'static str,
    targets: &'static [&'static str],
}

macro_rules! language {
    ($file:literal, $targets:expr) => {
        Language {
            file: concat!("src/", $file),
            source: include_str!(concat!("templates/", $file)),
            targets: $targets,
        }
    };
}

impl Template {
    fn languages(self) -> Vec<Language> {
        let gpu = match self {
            Self::Cpu => None,
            Self::Cuda => Some(language!("saxpy.cu", &["sm_80", "sm_90", "compute_75"])),
            Self::Hip => Some(language!("saxpy.hip", &["gfx90a", "gfx942", "gfx1100"])),
            Self::Opencl => Some(language!("saxpy.cl", &["opencl"])),
            Self::Vulkan => Some(language!("saxpy.comp", &["vulkan"])),
        };
        // Plain `cc` builds only for the machine's own architecture.
        let cpus: &[_] =
            if cfg!(target_arch = "aarch64") { &["aarch64"] } else { &["x86-64", "x86-64-v3"] };
        gpu.into_iter().chain([language!("saxpy.c", cpus)]).collect()
    }
}

/// Creates the package's folder in `parent` atomically, and returns its path.
pub fn create(parent: &Path, name: &PackageName, template: Template) -> Result<PathBuf> {
    let folder = parent.join(name.short_name());
    if folder.symlink_metadata().is_ok() {
        return Err(Error::new(format!("`{}` exists already", name.short_name()))
            .with_hint("choose another name, or run `kpm new` in another folder"));
    }
    let languages = template.languages();
    let quoted = |item: &str| format!("\"{item}\"");
    let sources = text::join(languages.iter().map(|language| quoted(language.file)));
    let targets = languages.iter().flat_map(|language| language.targets);
    let targets = text::join(targets.map(|target| quoted(target)));
    let fill = |text: &str| {
        let text = text.replace("{name}", &name.to_string());
        text.replace("{sources}", &sources).replace("{targets}", &targets)
    };

    // The temporary folder is private to its owner, so the package goes in a subfolder.
    let (_step, staging) = (atomic::uninterrupted(), Temporary::folder_in(parent)?);
    let staged = staging.path().join("package");
    fs_err::create_dir_all(staged.join("src"))?;
    fs_err::write(staged.join(manifest::FILE_NAME), fill(include_str!("templates/kpm.toml.in")))?;
    fs_err::write(staged.join("README.md"), fill(include_str!("templates/README.md.in")))?;
    fs_err::write(staged.join(".gitignore"), IGNORED)?;
    for language in &languages {
        fs_err::write(staged.join(language.file), language.source)?;
    }
    atomic::sync_tree(&staged)?;
    fs_err::rename(staged, &folder)?;
    atomic::sync_folders([parent])?;
    Ok(folder)
}
