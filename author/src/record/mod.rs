//! `kpm record`: runs a Triton program, and writes a package folder of all that it compiled.
//!
//! `sitecustomize.py` starts `kpm_recorder.py` in each Python process of the command. That writes
//! what it sees into a scratch folder, and [`package`] adds it to the package.

mod package;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Child, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use kpm_format::api::Api;
use kpm_format::{Error, PackageName, Result, text};
use kpm_project::devices::Requested;
use kpm_project::machine::child;
use kpm_project::{Context, triton};
use kpm_store::atomic::{self, Temporary};
use kpm_store::files_under;
use semver::Version;

use self::package::Package;
pub use self::package::{Index, Recorded};

/// How long the command has to stop by itself once kpm is asked to.
const GRACE: Duration = Duration::from_secs(2);

const SCRIPTS: [(&str, &str); 3] = [
    ("sitecustomize.py", include_str!("sitecustomize.py")),
    ("kpm_recorder.py", include_str!("kpm_recorder.py")),
    ("kpm_triton_key.py", triton::KEY_MODULE),
];

pub struct Options<'a> {
    pub name: &'a PackageName,
    pub version: &'a Version,
    pub folder: &'a Path,
    /// GPUs to compile for, besides those in this machine.
    pub profiles: &'a [String],
    pub command: &'a [OsString],
    /// Send the command's output to stderr.
    pub keep_stdout_free: bool,
}

pub fn record(cx: &Context, options: &Options<'_>) -> Result<Recorded> {
    let architectures = architectures(cx, options.profiles)?;
    // This fails before the command has spent any time.
    Package::open(options)?;
    let scratch = Temporary::folder()?;
    let seen = &scratch.path().join("seen");
    fs_err::create_dir(seen)?;

    // Ctrl-C is how a server is stopped. It reaches the command too, and what it did is kept.
    let _step = atomic::uninterrupted();
    let status = run(cx, options, scratch.path(), seen, &architectures)?;
    let said = |kind| -> Result<Vec<String>> {
        let files =
            if seen.join(kind).is_dir() { files_under(&seen.join(kind))? } else { Vec::new() };
        let texts = files.iter().map(fs_err::read_to_string).collect::<Result<BTreeSet<_>, _>>()?;
        Ok(texts.into_iter().collect())
    };
    if let Some(problem) = said("errors")?.first() {
        let (message, hint) = problem.split_once("\nhint: ").unwrap_or((problem, ""));
        return Err(Error::new(message).with_hint(hint));
    }
    said("notes")?.into_iter().for_each(|note| cx.note(note));
    said("warnings")?.into_iter().for_each(|warning| cx.warn(warning));
    let failed = format!("the command failed ({status})");
    if !seen.join("kernels").is_dir() {
        return Err(match status.success() {
            true => Error::new("the command compiled no Triton kernel").with_hint(
                "it must launch or warm up its kernels, in a Python that heeds PYTHONPATH",
            ),
            false => Error::new(failed + " before it compiled any Triton kernel"),
        });
    }
    let recorded = Package::open(options)?.add(cx, seen)?;
    let Recorded { added, variants, tunings, targets } = &recorded;
    let (variants, tunings) =
        (text::count(*variants, "variant"), text::count(*tunings, "autotune result"));
    let summary = format!("{variants}, {added} new, for {}; {tunings}", text::join(targets));
    let Options { name, version, folder, .. } = options;
    cx.status("Recorded", format!("{name} {version} into {} ({summary})", folder.display()));
    if !status.success() && !atomic::is_stopping() {
        return Err(Error::new(failed).with_hint("fix it and record again, which adds the rest"));
    }
    Ok(recorded)
}

fn architectures(cx: &Context, profiles: &[String]) -> Result<BTreeSet<String>> {
    let architecture = |Requested { spec, label, .. }: Requested| {
        let profile = kpm_resolver::complete(&spec, &Vec::new().into());
        match profile.api() {
            Api::Cuda | Api::Hip => Ok(profile.architecture()),
            _ => Err(Error::usage(format!("Triton does not compile for `{label}`"))
                .with_hint("name an NVIDIA or AMD GPU, such as h100 or mi300x")),
        }
    };
    Requested::parse_all(cx, profiles, None)?.into_iter().map(architecture).collect()
}

fn run(
    cx: &Context,
    options: &Options<'_>,
    scratch: &Path,
    seen: &Path,
    architectures: &BTreeSet<String>,
) -> Result<ExitStatus> {
    let scripts = scratch.join("scripts");
    fs_err::create_dir(&scripts)?;
    SCRIPTS.iter().try_for_each(|(name, text)| fs_err::write(scripts.join(name), text))?;
    let inherited = cx.environment.path("PYTHONPATH");
    let folders = std::iter::once(scripts).chain(inherited.iter().flat_map(std::env::split_paths));
    let [program, arguments @ ..] = options.command else {
        return Err(Error::usage("there is no command to record"));
    };
    let mut command = child::command(&cx.environment, program);
    command.args(arguments).stdin(Stdio::inherit());
    if options.keep_stdout_free {
        command.stdout(std::io::stderr());
    }
    command
        .env("PYTHONPATH", std::env::join_paths(folders).map_err(Error::new)?)
        .env("KPM_RECORD", seen)
        .env("KPM_RECORD_TARGETS", Vec::from_iter(architectures.iter().cloned()).join(" "))
        // Line information holds the source's path, and in a cubin its PTX.
        .env("TRITON_DISABLE_LINE_INFO", "1")
        // A warm cache would hide compiles, and may hold results that were tuned on another GPU.
        .env("TRITON_CACHE_DIR", scratch.join("triton"))
        .env("TORCHINDUCTOR_CACHE_DIR", scratch.join("inductor"))
        .env("VLLM_DISABLE_COMPILE_CACHE", "1")
        .env_remove("TRITON_CACHE_MANAGER");
    let child = command.spawn().map_err(|error| {
        Error::new(format!("cannot run `{}`: {error}", program.display()))
            .with_hint("write the whole command after `--`, as in `-- python serve.py`")
    })?;
    Ok(wait(child)?)
}

/// Ctrl-C reaches the command too, but `kill` and a container's stop reach only kpm.
fn wait(mut child: Child) -> std::io::Result<ExitStatus> {
    let mut stopping_since = None;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        if atomic::is_stopping()
            && stopping_since.get_or_insert_with(Instant::now).elapsed() > GRACE
        {
            #[cfg(unix)]
            rustix::process::kill_process(
                rustix::process::Pid::from_child(&child),
                rustix::process::Signal::TERM,
            )?;
            return child.wait();
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}
