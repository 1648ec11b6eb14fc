//! The chosen variants as plain files, read through the same API that applications use.

use std::io;
use std::path::{Path, PathBuf};

use kpm_format::api::Api;
use kpm_format::{Digest, Error, Result, ResultExt, text};
use kpm_runtime::internal::{code_of, device_with_profile};
use kpm_runtime::{Device, ErrorKind, Package};
use kpm_store::atomic::{self, Temporary, folder_of};
use kpm_store::files::read_lockfile;
use serde::Serialize;

use crate::Context;

pub mod bundle;
pub mod data_files;
mod libraries;
mod python_index;
mod stale;

#[derive(Default)]
pub struct Options {
    pub profiles: Vec<String>,
    /// Whole libraries as they were packed, for every GPU.
    pub original: bool,
    /// Wheels as a Python index for each profile.
    pub index: bool,
}

#[derive(Clone, Serialize)]
pub struct Exported {
    pub package: String,
    pub module: String,
    /// Relative to the export's folder.
    pub path: String,
    pub kind: String,
    pub target: String,
    pub ir: bool,
    pub digest: String,
    pub size: u64,
}

/// Writes `NAMESPACE/NAME/MODULE.EXTENSION`. Nothing appears unless every file verifies. The files
/// of an earlier export that this one lacks are removed.
pub fn export(
    cx: &Context,
    dir: &Path,
    options: &Options,
    destination: &Path,
) -> Result<Vec<Exported>> {
    let project = cx.open_installed(dir)?;
    let (lock, ..) = kpm_runtime::internal::parts_of(&project);
    let is_library = |name: &&str| {
        name.parse().is_ok_and(|it| lock.packages.get(&it).is_some_and(|it| it.host_code))
    };
    let (libraries, kernels): (Vec<_>, Vec<_>) = project.packages().partition(is_library);
    let kernels = if options.index { Vec::new() } else { kernels };
    let stand_in = match (&kernels[..], &options.profiles[..]) {
        ([name, ..], [_, _, ..]) => {
            return Err(Error::usage(format!("`{name}` is exported for one device at a time"))
                .with_hint("give one `--profile`; only wheels and folders take several"));
        }
        ([_, ..], [profile]) => Some(project.device(profile)?),
        _ => None,
    };
    let beside = destination.ancestors().find(|folder| folder.is_dir()).unwrap_or(Path::new("."));
    let staging = Temporary::folder_in(beside)?;
    let staged = staging.path().join("new");
    fs_err::create_dir(&staged)?;

    let (mut files, mut unserved) = (Vec::new(), Vec::new());
    if !libraries.is_empty() {
        files = libraries::write(cx, dir, options, &staged)?;
        libraries::check_replaceable(destination, &files)?;
    }
    if options.index && files.is_empty() {
        return Err(
            Error::new("the project has no wheel for an index").with_hint("leave out `--index`")
        );
    }
    for name in kernels {
        let package = project.package(name)?;
        let apis = kpm_runtime::internal::apis_of(&package);
        let candidates = match &stand_in {
            Some(device) => vec![device.clone()],
            None => {
                // A package of data files alone suits any device, and every machine has a CPU.
                let local = cx.machine.distinct_devices(&if apis.is_empty() {
                    [Api::Cpu].into()
                } else {
                    apis.clone()
                });
                local
                    .into_iter()
                    .map(|device| device_with_profile(device.profile.clone(), None))
                    .collect()
            }
        };
        match first_covered(&package, &candidates) {
            Ok(device) => files.extend(write_package(cx, &package, device, &staged)?),
            Err(error)
                if candidates
                    .iter()
                    .all(|device| !apis.contains(&kpm_runtime::internal::api_of(device))) =>
            {
                unserved.push(error)
            }
            Err(error) => return Err(error),
        }
    }
    if files.is_empty() && !unserved.is_empty() {
        return Err(unserved.swap_remove(0));
    }
    for headline in unserved.iter().filter_map(|error| error.message.lines().next()) {
        cx.warn(headline);
    }
    // A bundle's drafts were audited when it was made.
    if kpm_runtime::internal::bundle_of(&project).is_none() {
        audit_drafts(cx, dir, &files)?;
    }
    let update = stale::Update::plan(cx, destination, dir, &files)?;
    update.mark_files(&staged);
    update.mark_folders(&staged);
    atomic::sync_tree(&staged)?;
    let (_step, mut changed) = (atomic::uninterrupted(), Vec::new());
    atomic::create_folders(folder_of(destination))?;
    update.remove_stale(&mut changed)?;
    merge(&staged, destination, &mut changed)?;
    update.mark_folders(destination);
    atomic::sync_folders(changed)?;
    Ok(files)
}

/// Files installed from a folder are exported only if the same bytes pass `kpm pack`'s audit.
fn audit_drafts(cx: &Context, dir: &Path, files: &[Exported]) -> Result<()> {
    for (name, folder) in read_lockfile(dir)?.unwrap_or_default().folders {
        let name = name.to_string();
        let own: Vec<_> = files.iter().filter(|file| file.package == name).collect();
        let audit = || {
            let audited =
                cx.packer().audited_digests(cx, &fs_err::canonicalize(dir.join(&folder.path))?)?;
            let is_audited =
                |it: &Exported| it.digest.parse().is_ok_and(|it: Digest| audited.contains(&it));
            match own.iter().find(|file| !is_audited(file)) {
                Some(file) => {
                    let problem = format!("`{}` has changed since it was installed", file.module);
                    Err(Error::new(problem).with_hint("run `kpm install`"))
                }
                None => Ok(()),
            }
        };
        if !own.is_empty() {
            audit()
                .context(|| format!("cannot ship `{name}` from the folder `{}`", folder.path))?;
        }
    }
    Ok(())
}

/// A new folder appears atomically. In an existing folder, each file does.
fn merge(from: &Path, to: &Path, changed: &mut Vec<PathBuf>) -> io::Result<()> {
    if !(fs_err::symlink_metadata(from)?.is_dir() && fs_err::exists(to)?) {
        changed.push(folder_of(to).to_owned());
        return fs_err::rename(from, to);
    }
    let entries: Vec<_> = fs_err::read_dir(from)?.collect::<io::Result<_>>()?;
    entries.iter().try_for_each(|entry| merge(&entry.path(), &to.join(entry.file_name()), changed))
}

fn first_covered<'a>(package: &Package, candidates: &'a [Device]) -> Result<&'a Device> {
    let mut first_refusal = None;
    for device in candidates {
        match package.modules_for(device) {
            Ok(_) => return Ok(device),
            Err(error) if error.kind() == ErrorKind::NothingFits => {
                first_refusal = first_refusal.or(Some(error.into()))
            }
            Err(error) => return Err(error.into()),
        }
    }
    Err(first_refusal.unwrap_or_else(|| {
        Error::new(format!("this machine has no device that `{}` has code for", package.name()))
            .with_kind(kpm_format::ErrorKind::NothingFits)
            .with_hint("name the device with `--profile`; `kpm list` shows the project's")
    }))
}

fn write_package(
    cx: &Context,
    package: &Package,
    device: &Device,
    folder: &Path,
) -> Result<Vec<Exported>> {
    let (mut is_unpinned, mut fallbacks) = (false, 0);
    let write = |name: &str| {
        let module = package.module_for(name, device)?;
        let code = code_of(&module);
        is_unpinned |= !code.is_file() && module.pinned_by().is_none();
        fallbacks += usize::from(code.is_fallback());
        let path = if code.is_file() {
            format!("{}/{name}", package.name())
        } else {
            format!("{}/{name}.{}", package.name(), code.extension())
        };
        write_new(&folder.join(&path), module.bytes())?;
        let (kind, size) = (module.kind().to_owned(), module.bytes().len() as u64);
        Ok(Exported {
            package: package.name().to_owned(),
            module: name.to_owned(),
            path,
            kind,
            target: module.target(),
            ir: module.is_ir(),
            digest: module.digest(),
            size,
        })
    };
    let modules = package.modules_for(device)?;
    let (left_out, modules): (Vec<_>, Vec<_>) =
        modules.into_iter().partition(|name| data_files::is_left_out(package, name));
    let files = modules.into_iter().map(write).collect::<Result<_>>()?;
    let name = package.name();
    if !left_out.is_empty() {
        let count = text::count(left_out.len(), "data file");
        cx.warn(format!("leaving out {count} of `{name}`: it was installed without IR"));
    }
    if is_unpinned {
        cx.warn(format!("`{device}` matches no profile, so its code from `{name}` is not pinned"));
    }
    if fallbacks > 0 {
        let count = text::count(fallbacks, "file");
        cx.warn(format!("IR fallback: {count} of `{name}` must still be compiled for the device"));
    }
    Ok(files)
}

/// Fails if a data file has the name that a module's file would get.
fn write_new(path: &Path, contents: &[u8]) -> io::Result<()> {
    // Otherwise this could recreate folders while an interrupt is removing them.
    let _step = atomic::uninterrupted();
    fs_err::create_dir_all(folder_of(path))?;
    io::Write::write_all(&mut fs_err::File::create_new(path)?, contents)
}
