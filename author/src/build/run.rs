//! Running the recipes that are out of date, in parallel.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use kpm_format::manifest::Compiler;
use kpm_format::{Error, Result, ResultExt, Target, text};
use kpm_project::machine::child;
use kpm_project::machine::worker::Job;
use kpm_project::variants::read_variant_file;
use kpm_project::{Context, Unit};
use kpm_runtime::internal::LocalDevice;
use kpm_store::atomic::folder_of;
use rayon::prelude::*;

use super::plan::Step;
use super::recipe::{self, HIP_HEADER, HIP_SHIM, Recipe, SHIM_FOLDER};
use super::record::Records;
use super::sources::Maker;
use super::{FOLDER, inputs};

/// Returns whether each recipe had to run. After a failure, no more are started.
pub(super) fn all(
    cx: &Context,
    dir: &Path,
    recipes: &[Recipe],
    jobs: Option<usize>,
) -> Result<Vec<bool>> {
    let _lock = prepare(cx, dir, recipes)?;
    let records = Records::new(cx, dir);
    let is_stale: Vec<_> = recipes.par_iter().map(|recipe| !records.is_fresh(recipe)).collect();
    let stale: Vec<_> = recipes.iter().zip(&is_stale).filter(|it| *it.1).map(|it| it.0).collect();

    let (bar, has_failed) = (
        cx.reporter.progress("Compiling", stale.len() as u64, Unit::Steps),
        AtomicBool::new(false),
    );
    let attempt = |(position, recipe): (usize, &&Recipe)| {
        let step = recipe.step;
        let what = format!("`{}` for {}", step.source.path, step.goal);
        let outcome = (!has_failed.load(Ordering::Relaxed)).then(|| {
            bar.set_message(step.goal.target.to_string());
            one(cx, dir, recipe, &records).context(|| format!("cannot compile {what}"))
        })?;
        has_failed.fetch_or(outcome.is_err(), Ordering::Relaxed);
        bar.inc(1);
        Some((position, what, outcome))
    };
    let pool =
        rayon::ThreadPoolBuilder::new().num_threads(jobs.unwrap_or(0).min(stale.len().max(1)));
    let mut outcomes: Vec<_> = (pool.build().map_err(Error::new)?)
        .install(|| stale.iter().enumerate().par_bridge().filter_map(attempt).collect());
    outcomes.sort_by_key(|(position, ..)| *position);

    // Each target of a source tends to get the same warning.
    let mut shown = BTreeSet::new();
    for (_, what, outcome) in outcomes {
        let log = outcome?;
        if !log.is_empty() && shown.insert(log.clone()) {
            cx.warn(format!("while compiling {what}\n{log}"));
        }
    }
    Ok(is_stale)
}

/// Creates the build folder, and locks out other builds while the returned file is open.
fn prepare(cx: &Context, dir: &Path, recipes: &[Recipe]) -> Result<std::fs::File> {
    let keep = |path: String, contents: &str| -> Result<()> {
        let path = dir.join(path);
        if std::fs::read(&path).ok().as_deref() != Some(contents.as_bytes()) {
            fs_err::create_dir_all(folder_of(&path))?;
            fs_err::write(path, contents)?;
        }
        Ok(())
    };
    keep(format!("{FOLDER}/.gitignore"), "*\n")?;
    let lock = fs_err::File::create(dir.join(FOLDER).join(".lock"))?.into_file();
    if let Err(std::fs::TryLockError::WouldBlock) = lock.try_lock() {
        cx.note("waiting for another build of this package");
        lock.lock()?;
    }
    keep(format!("{SHIM_FOLDER}/{HIP_HEADER}"), HIP_SHIM)?;
    for goal in recipes.iter().map(|recipe| &recipe.step.goal) {
        if let Some(device) = &goal.device {
            keep(goal.profile_path(), &device.profile.for_lockfile().to_saved())?;
        }
    }
    Ok(lock)
}

/// Builds one output, and returns what its compiler printed.
fn one(cx: &Context, dir: &Path, recipe: &Recipe, records: &Records) -> Result<String> {
    let (step, output) = (recipe.step, dir.join(&recipe.output));
    let depfile = dir.join(recipe.depfile());
    fs_err::create_dir_all(folder_of(&output))?;
    for earlier in [&records.path(recipe), &output, &depfile].into_iter().filter(|it| it.exists()) {
        fs_err::remove_file(earlier)?;
    }

    let started = SystemTime::now();
    let log = match &step.goal.device {
        Some(device) => by_driver(cx, dir, recipe, device).map(|()| String::new()),
        None => compile(cx, dir, recipe),
    };
    let log = log.map_err(|error| blame_headers(dir, recipe, error))?;
    if let (Maker::Compiler(_), Target::Bitcode(target)) = (step.maker, &step.goal.target) {
        let listing = format!("{}.ll", recipe.output);
        fs_err::write(dir.join(&listing), neutral(&fs_err::read_to_string(&output)?))?;
        let triple = format!("--target={}", recipe::triple(*target));
        let options = [&triple, "-w", "-nogpulib", "-Xclang", "-disable-llvm-passes", "-emit-llvm"];
        let files = ["-c", "-x", "ir", &listing, "-o", &recipe.output];
        execute(cx, dir, recipe, &[options, files].concat())?;
    }
    if !output.is_file() {
        return Err(Error::new(format!("{} wrote no `{}`\n{log}", recipe.identity, recipe.output))
            .with_hint("a command must write the file that {output} names"));
    }
    if step.goal.device.is_none() {
        check(&output, &step.goal.target)?;
    }

    let mut headers =
        std::fs::read_to_string(&depfile).map_or(Vec::new(), |it| inputs::in_depfile(&it));
    // The source's copy is always newer than the start, so only the source is tracked.
    headers.retain(|header| !header.starts_with(&recipe.output));
    let scanned = inputs::by_scanning(dir, &step.source.path, &recipe.flags);
    // glslang escapes no spaces in its depfile, and the others here write none.
    if let Maker::Driver | Maker::Compiler(Compiler::Ocloc | Compiler::Glslang) = step.maker {
        headers.retain(|header| dir.join(header).is_file());
        headers.extend(scanned.found);
    } else if !headers.contains(&step.source.path) {
        // A second source among the flags overwrites the first one's depfile.
        headers.extend(scanned.found);
    }
    let arguments = recipe.arguments.iter().chain(&recipe.flags);
    headers.extend(inputs::in_arguments(dir, arguments));
    let libraries = inputs::libraries(dir, &recipe.arguments);
    headers.extend(libraries.found);
    records.write(recipe, headers, &scanned.absent | &libraries.absent, started)?;
    Ok(log)
}

/// A source in an encoding that its compiler cannot read is compiled from a copy in plain UTF-8.
fn compile(cx: &Context, dir: &Path, recipe: &Recipe) -> Result<String> {
    let Step { source, maker, .. } = recipe.step;
    let saved = fs_err::read(dir.join(&source.path))?;
    let (Maker::Compiler(compiler), Cow::Owned(plain)) = (*maker, plain(&saved)) else {
        return execute(cx, dir, recipe, &recipe.arguments);
    };
    if reads(compiler, &saved) {
        return execute(cx, dir, recipe, &recipe.arguments);
    }
    let name = source.path.rsplit('/').next().unwrap_or_default();
    let copy = format!("{}.utf8/{name}", recipe.output);
    fs_err::create_dir_all(folder_of(&dir.join(&copy)))?;
    fs_err::write(dir.join(&copy), plain)?;
    let beside = format!("-I{}", source.folder());
    let beside = (!matches!(compiler, Compiler::Ptxas | Compiler::Ocloc)).then_some(&beside);
    let arguments = recipe.arguments.iter().map(|it| if *it == source.path { &copy } else { it });
    let restore = |text: &str| text.replace(&copy, &source.path);
    execute(cx, dir, recipe, &beside.into_iter().chain(arguments).collect::<Vec<_>>())
        .map(|log| restore(&log))
        .map_err(|error| Error { message: restore(&error.message), ..error })
}

/// Whether a compiler can read text that is not plain UTF-8.
fn reads(compiler: Compiler, saved: &[u8]) -> bool {
    let takes_a_mark = !matches!(compiler, Compiler::Glslang | Compiler::Ptxas);
    takes_a_mark && str::from_utf8(saved).is_ok_and(|text| !text.contains('\0'))
}

/// Points out a header in an unreadable encoding. Unlike a source, it cannot be swapped for a copy.
fn blame_headers(dir: &Path, recipe: &Recipe, error: Error) -> Error {
    let Step { source, maker, .. } = recipe.step;
    let compiler = match *maker {
        Maker::Compiler(compiler) => compiler,
        Maker::Driver => Compiler::OpenCl,
        Maker::Command(_) => return error,
    };
    let is_unreadable = |header: &String| {
        let saved = std::fs::read(dir.join(header)).unwrap_or_default();
        *header != source.path && *plain(&saved) != saved && !reads(compiler, &saved)
    };
    let headers = inputs::by_scanning(dir, &source.path, &recipe.flags).found;
    match headers.into_iter().find(is_unreadable) {
        Some(header) => error.with_hint(format!(
            "the compiler cannot read `{header}` as it is saved: save it as UTF-8, with no byte \
             order mark"
        )),
        None => error,
    }
}

/// Converts to plain UTF-8. The result is owned if the input was UTF-16 or had a byte order mark.
fn plain(saved: &[u8]) -> Cow<'_, [u8]> {
    match text::decode(saved) {
        Ok(text) if text.as_bytes() != saved => Cow::Owned(text.into_owned().into_bytes()),
        _ => Cow::Borrowed(saved),
    }
}

fn execute(
    cx: &Context,
    dir: &Path,
    recipe: &Recipe,
    arguments: &[impl AsRef<str>],
) -> Result<String> {
    let leading = recipe.leading.iter().map(String::as_str);
    let arguments: Vec<_> = leading.chain(arguments.iter().map(AsRef::as_ref)).collect();
    let mut command = child::command(&cx.environment, &recipe.program);
    command.args(&arguments).current_dir(dir);
    let program = recipe.program.display();
    let output = child::output(&mut command)
        .map_err(|error| Error::new(format!("cannot run `{program}`: {error}")))?;
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    // ocloc's quiet mode would hide its errors along with these.
    let is_chatter = |line: &&str| *line == "Build succeeded." || line.starts_with("Command was: ");
    let log = log.lines().filter(|line| !is_chatter(line)).collect::<Vec<_>>().join("\n");
    let log = log.trim_end();
    if output.status.success() {
        return Ok(log.into());
    }
    let line =
        arguments.iter().fold(quoted(&program.to_string()), |line, it| line + " " + &quoted(it));
    let mut hint = format!("the command was: {line}");
    let holds = |text| log.contains(text);
    if holds("undefined reference") {
        hint += "\nif the application supplies that symbol, add -Wl,-z,undefs to `flags`";
    } else if holds("invalid linker name") || holds("lld\" doesn't exist") {
        hint += "\ninstall clang's linker, as with `apt install lld-22`";
    } else if line.contains(SHIM_FOLDER) && (holds("undeclared") || holds("not found")) {
        hint += "\nwithout ROCm, kpm declares only the basics of HIP; install hipcc for the rest";
    }
    Err(Error::new(format!("{} failed ({})\n{log}", recipe.identity, output.status))
        .with_hint(hint))
}

/// Quotes an argument for a shell.
fn quoted(word: &str) -> String {
    match !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./=:,+@".contains(c)) {
        true => word.into(),
        false => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

fn by_driver(cx: &Context, dir: &Path, recipe: &Recipe, device: &LocalDevice) -> Result<()> {
    let source = dir.join(&recipe.step.source.path);
    let options = recipe::opencl_options(recipe);
    let job = Job::Build { device: device.clone(), folder: dir.to_owned(), options };
    let ((), binary) =
        cx.machine.worker().ask(&job, &plain(&fs_err::read(source)?)).map_err(Error::new)?;
    Ok(fs_err::write(dir.join(&recipe.output), binary)?)
}

/// Checks that the output is for `target`, since a flag or a custom command may have changed that.
fn check(output: &Path, target: &Target) -> Result<()> {
    let file = read_variant_file(output)?;
    for entry in kpm_binary::entries(&file)? {
        entry.read()?.1.declare(target)?;
    }
    Ok(())
}

/// LLVM's text, without the source's name and the attributes that tie functions to one processor.
fn neutral(listing: &str) -> String {
    let tying = ["\"target-cpu\"=", "\"target-features\"=", "\"tune-cpu\"="];
    let line = |line: &str| match line {
        _ if line.starts_with("source_filename") => "source_filename = \"module\"\n".into(),
        _ if line.starts_with("attributes #") => {
            let kept = line.split(' ').filter(|it| !tying.iter().any(|key| it.starts_with(key)));
            kept.collect::<Vec<_>>().join(" ") + "\n"
        }
        _ => format!("{line}\n"),
    };
    listing.lines().map(line).collect()
}
