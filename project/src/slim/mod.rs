//! `kpm slim`: keeping only the GPU code that some GPUs can load, in libraries as they are.

mod file;
mod folder;
mod wheel;

use std::path::{Path, PathBuf};

use kpm_format::api::Api;
use kpm_format::{Error, ErrorKind, Profile, Result, text};
use kpm_resolver::library::Status;
use kpm_resolver::{Slimming, newest_supported};
use kpm_store::atomic::{self, Temporary};
use kpm_store::files::{if_present, is_dir};

use self::file::SlimFile;
use crate::analyze::libraries::{Cell, Column, Grid, Ignore, Library, survey_in};
use crate::devices::Requested;
use crate::inputs::{Contents, Distribution, is_archive};
use crate::{Context, lock_folder};

const MAX_NAMED: usize = 5;

pub struct Options<'a> {
    pub requested: &'a [Requested],
    /// A file for a file, and a folder for a wheel. A folder is slimmed in place.
    pub output: Option<&'a Path>,
    pub dry_run: bool,
}

pub struct Slimmed {
    pub libraries: Vec<Outcome>,
    /// The file or wheel that was written.
    pub output: Option<PathBuf>,
}

pub struct Outcome {
    pub path: String,
    pub distribution: Option<Distribution>,
    /// How many bytes of the file became zeros.
    pub removed_bytes: u64,
    /// Why nothing was removed, unless there was nothing to remove.
    pub left_whole: Option<&'static str>,
}

/// A library, and how it is slimmed or why it is not.
struct Job<'a> {
    library: &'a Library,
    way: Result<Slimming<'a>, &'static str>,
}

impl Job<'_> {
    fn outcome(&self, removed_bytes: u64) -> Outcome {
        let Library { path, distribution, .. } = self.library;
        let left_whole = self.way.as_ref().err().copied();
        Outcome {
            path: path.clone(),
            distribution: distribution.clone(),
            removed_bytes,
            left_whole,
        }
    }
}

pub fn slim(cx: &Context, path: &Path, options: &Options<'_>) -> Result<Slimmed> {
    let profiles = profiles(options.requested)?;
    let (is_folder, is_wheel) = (is_dir(path)?, is_archive(path)?);
    let output = match (options.output, is_folder) {
        (Some(_), true) => {
            return Err(Error::usage("a folder is slimmed in place, and takes no `--output`")
                .with_hint("copy the folder first, if you want to keep the original"));
        }
        (None, false) if !options.dry_run && path.exists() => {
            return Err(Error::usage("`--output` is needed for a file or a wheel")
                .with_hint("it names the slim file, or the folder for the slim wheel"));
        }
        (output, _) => output.filter(|_| !options.dry_run),
    };
    // A second run, or an install, would leave `RECORD` and the files at odds.
    let _lock = (is_folder && !options.dry_run).then(|| lock_folder(cx, path));
    let scratch = is_wheel.then(Temporary::folder).transpose()?;
    let scratch = scratch.as_ref().map(Temporary::path);
    let mut survey = survey_in(cx, &[path.into()], &Ignore::default(), scratch)?;
    survey.libraries.retain(|library| !atomic::is_staged(library.path.as_ref()));
    survey.damaged.retain(|(path, _)| !atomic::is_staged(path.as_ref()));
    if let Some((file, error)) = survey.damaged.first().filter(|_| !is_folder) {
        return Err(error.clone().context(format!("cannot slim `{file}`")));
    }
    if survey.libraries.is_empty() {
        cx.warn(format!("found no GPU code in `{}`\n{}", path.display(), survey.account()));
    }
    let mut jobs = jobs(cx, &survey.libraries, &profiles)?;
    for (file, error) in &survey.damaged {
        cx.warn(format!("`{file}` stays as it is\n{}", error.message));
        jobs.iter_mut()
            .filter(|it| it.library.path == *file)
            .for_each(|it| it.way = Err("damaged"));
    }
    if is_folder {
        let libraries = folder::slim(cx, path, jobs, &profiles, options.dry_run)?;
        return Ok(Slimmed { libraries, output: None });
    }
    if let Some(scratch) = scratch {
        return wheel::slim(path, &jobs, &profiles, output, scratch);
    }
    output.map(|output| check_not_the_original(path, output)).transpose()?;
    let contents = Contents::open(path)?;
    let slim = SlimFile::new(&contents, jobs.first().and_then(|job| job.way.as_ref().ok()))?;
    if let Some(output) = output {
        slim.save(output, &fs_err::metadata(path)?)?;
    }
    let libraries = jobs.iter().map(|job| job.outcome(slim.removed_bytes())).collect();
    Ok(Slimmed { libraries, output: output.map(Into::into) })
}

fn check_not_the_original(path: &Path, output: &Path) -> Result<()> {
    if if_present(fs_err::canonicalize(output))? != Some(fs_err::canonicalize(path)?) {
        return Ok(());
    }
    Err(Error::usage(format!("the slim copy would replace `{}`", path.display()))
        .with_hint("give `--output` another place"))
}

/// Sorted, so that the result does not depend on the order of the flags.
fn profiles(requested: &[Requested]) -> Result<Vec<Profile>> {
    if let Some(other) = requested.iter().find(|it| !matches!(it.spec.api(), Api::Cuda | Api::Hip))
    {
        return Err(Error::usage(format!(
            "kpm slims for NVIDIA and AMD GPUs, and not for `{}`",
            other.label
        ))
        .with_hint("name a GPU, as in `--profile h100@12.4`"));
    }
    let mut profiles: Vec<_> = requested.iter().map(|it| newest_supported(&it.spec)).collect();
    profiles.sort();
    profiles.dedup();
    Ok(profiles)
}

fn jobs<'a>(
    cx: &Context,
    libraries: &'a [Library],
    profiles: &'a [Profile],
) -> Result<Vec<Job<'a>>> {
    let column = |profile: &Profile| Column { name: profile.to_string(), profile: profile.clone() };
    let grid = Grid::for_columns(libraries, profiles.iter().map(column).collect());
    let mut jobs = Vec::new();
    for (position, library) in libraries.iter().enumerate() {
        let mut failing =
            profiles.iter().zip(&grid.cells).filter(|(_, cells)| cells[position].fails());
        if let Some((profile, (fact, remedy))) =
            failing.find_map(|(it, _)| Some((it, library.slimmed_without(it)?)))
        {
            let message = format!("cannot slim `{}` for {profile}\n{fact}", library.path);
            return Err(Error::of_kind(ErrorKind::NothingFits, message).with_hint(remedy));
        }
        // Emptying it would turn a mistyped profile into a broken environment.
        let is_useless = |cells: &Vec<Cell<'_>>| {
            cells[position].fails() && cells[position].verdict.status == Status::CannotRun
        };
        let way = match Slimming::of(&library.modules, profiles) {
            _ if !library.modules.is_empty() && grid.cells.iter().all(is_useless) => {
                Err("runs on none of the profiles")
            }
            way => way.ok_or("slimming would hide a gap from `kpm check`, or show a false one"),
        };
        jobs.push(Job { library, way });
    }
    let gaps = (0..libraries.len()).filter(|it| grid.cells.iter().any(|cells| cells[*it].fails()));
    let gaps: Vec<_> = gaps.map(|it| format!("`{}`", libraries[it].short_path.as_str())).collect();
    if !gaps.is_empty() {
        let gaps = text::abridge(&gaps, gaps.len(), MAX_NAMED);
        cx.warn(format!("not every profile runs {gaps}\n`kpm check` says why"));
    }
    Ok(jobs)
}
