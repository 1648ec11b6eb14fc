//! Runs a command once for each fault at each of its file calls, and checks what it leaves.
//!
//! A kill comes before every change, and a full disk at every call that needs space. Other faults
//! are thinned where a step repeats: they strike its first call, and a passing one its last change
//! too. With `$KPM_TEST_EVERY_FAULT` set, they strike every call.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::disk::{Call, Disk, Fault, Kind};
use super::power::{Promise, Unsynced};
use super::scene::{Scene, if_temporary, is_notice, world_folder};
use crate::support::{Run, Terminal};

#[derive(Debug, PartialEq)]
pub(super) enum Outcome {
    Done,
    /// In order, with this message.
    Failed(String),
    Killed,
    Interrupted,
    Crashed(String),
}

impl From<Run> for Outcome {
    fn from(run: Run) -> Self {
        match run.code {
            _ if run.stderr.contains("panicked") => Self::Crashed(run.to_string()),
            Some(0) => Self::Done,
            Some(1) if run.stderr.contains("error:") => Self::Failed(run.stderr),
            Some(130) if !run.stderr.contains("error:") => Self::Interrupted,
            Some(137) => Self::Killed,
            _ => Self::Crashed(run.to_string()),
        }
    }
}

/// What each kind of reader sees.
pub(super) type View = Vec<String>;

pub(super) struct Job<'a> {
    /// The first terminal of any machine in the world.
    pub(super) world: &'a Terminal,
    pub(super) run: &'a dyn Fn(&Disk) -> Outcome,
    pub(super) view: &'a dyn Fn() -> View,
    /// Folders that must in the end hold exactly what a run without faults leaves.
    pub(super) results: &'a [&'a str],
    pub(super) promise: Promise<'a>,
    /// The faults after which all readers agree. After any other, each sees the old or the new.
    pub(super) agree_after: &'a [Kind],
    /// Which calls get which faults.
    pub(super) only: &'a dyn Fn(Kind, &Call) -> bool,
}

pub(super) const EVERY_KIND: &[Kind] =
    &[Kind::Once, Kind::Onwards, Kind::Full, Kind::Kill, Kind::Interrupt];

pub(super) fn all(_: Kind, _: &Call) -> bool {
    true
}

/// For a command with many calls. It leaves out what mostly repeats another fault: a lasting
/// failure that begins with a read, and stopping within a temporary folder.
pub(super) fn sparingly(kind: Kind, call: &Call) -> bool {
    let is_scratch = call.path.parent().and_then(if_temporary).is_some();
    let is_kept = matches!(kind, Kind::Once | Kind::Full);
    is_kept || (call.changes_the_disk() && !is_scratch) || !is_thinned()
}

/// A promise of all that is under these paths, and of the folders that lead to them.
pub(super) fn under<'a>(tops: &'a [&'a str]) -> impl Fn(&Path) -> bool + 'a {
    move |path| tops.iter().any(|top| path.starts_with(top) || Path::new(top).starts_with(path))
}

/// The files, and which of them a power cut could take.
type State = (BTreeSet<(PathBuf, String)>, BTreeSet<PathBuf>);

struct Sweep<'a> {
    job: Job<'a>,
    folder: PathBuf,
    old: View,
    new: View,
    finished: Scene,
    /// Many faults leave one state, which is looked at and finished only once.
    seen: BTreeMap<State, View>,
}

impl Job<'_> {
    pub(super) fn under_every_fault(self) {
        let folder = world_folder(self.world);
        let (old, start, disk) = ((self.view)(), Scene::of(&folder), Disk::new(&folder, "", None));
        assert_eq!((self.run)(&disk), Outcome::Done);
        let (finished, new, calls) = (Scene::of(&folder), (self.view)(), disk.calls());
        assert!(old != new || start.outline() != finished.outline(), "the job does nothing");
        let plan = self.plan(&calls);
        let mut sweep = Sweep { job: self, folder, old, new, finished, seen: BTreeMap::new() };

        let (mut counts, mut problems) = (BTreeMap::<Kind, usize>::new(), Vec::new());
        problems.extend(sweep.check(None, &Outcome::Done, &calls).err());
        for fault in plan {
            start.restore(&sweep.folder, &Scene::of(&sweep.folder));
            let disk = Disk::new(&sweep.folder, "", Some(fault.clone()));
            let (outcome, calls) = ((sweep.job.run)(&disk), disk.calls());
            // Threads race, so a run may not make the very same calls.
            if calls.iter().any(|call| call.outcome == "fault") {
                *counts.entry(fault.kind).or_default() += 1;
                let checked = sweep.check(Some(&fault), &outcome, &calls);
                problems.extend(checked.err().map(|problem| format!("{fault:?}: {problem}")));
            }
        }
        report(&counts, sweep.seen.len(), &problems);
    }

    fn plan(&self, calls: &[Call]) -> Vec<Fault> {
        let mut plan = Vec::new();
        for (index, call) in calls.iter().enumerate().filter(|(_, call)| call.step != "print") {
            let count = |calls: &[Call]| calls.iter().filter(|it| it.step == call.step).count();
            let nth = count(&calls[..=index]);
            let is_kept = nth == 1 || !is_thinned();
            let applies = |kind: &&Kind| match kind {
                Kind::Kill => call.changes_the_disk(),
                Kind::Once => is_kept || (call.changes_the_disk() && nth == count(calls)),
                Kind::Onwards => is_kept,
                Kind::Full => call.needs_space(),
                Kind::Interrupt => is_kept && call.changes_the_disk(),
            };
            let kinds = EVERY_KIND.iter().filter(applies).filter(|kind| (self.only)(**kind, call));
            plan.extend(kinds.map(|&kind| Fault { kind, step: call.step.clone(), nth }));
        }
        plan
    }
}

pub(super) fn is_thinned() -> bool {
    std::env::var_os("KPM_TEST_EVERY_FAULT").is_none()
}

/// Prints how many faults of each kind struck, and fails if none did or any left a problem.
pub(super) fn report(counts: &BTreeMap<impl Debug, usize>, states: usize, problems: &[String]) {
    let total = counts.values().sum::<usize>();
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let line = format!("{test}: {total} faults left {states} states {counts:?}\n");
    // The test runner hides what `eprintln!` writes, but not what goes to the handle.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
    assert!(total > 0 && problems.is_empty(), "{}", problems.join("\n"));
}

pub(super) fn require(holds: bool, problem: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(problem()) }
}

impl Sweep<'_> {
    fn check(
        &mut self,
        fault: Option<&Fault>,
        end: &Outcome,
        calls: &[Call],
    ) -> Result<(), String> {
        let (kind, scene) = (fault.map(|fault| fault.kind), Scene::of(&self.folder));
        let mut unsynced = Unsynced::default();
        unsynced.follow(calls, self.job.promise)?;
        let at_risk = unsynced.at_risk(self.job.promise);

        let state = (scene.outline(), at_risk.clone());
        let view = self.seen.get(&state).cloned().unwrap_or_else(self.job.view);
        let is_first = self.seen.insert(state, view.clone()).is_none();
        let (old, new) = (&self.old, &self.new);
        let is_sound = match kind {
            _ if *end == Outcome::Done => view == *new,
            Some(kind) if self.job.agree_after.contains(&kind) => view == *old || view == *new,
            _ => (0..view.len()).all(|part| view[part] == old[part] || view[part] == new[part]),
        };
        require(is_sound, || format!("{end:?} left {view:?}, between {old:?} and {new:?}"))?;
        require(*end != Outcome::Done || at_risk.is_empty(), || {
            format!("it succeeded, and a power cut could undo {at_risk:?}")
        })?;
        if is_first && fault.is_some() {
            self.finish(unsynced, view == self.new)?;
        }

        let can_clean_up = fault.is_none_or(|fault| {
            !matches!(fault.kind, Kind::Kill | Kind::Onwards) && !fault.step.starts_with("unlink")
        });
        let litter = scene.temporary_files();
        let is_new_litter = |path: &&&Path| {
            !path.iter().any(|part| part == "trash")
                // It stays until it expires, since a delete may be under way.
                && !is_notice(path)
                && calls.iter().any(|call| {
                    call.path == **path && call.changes_the_disk() && call.name() != "unlink"
                })
        };
        let litter: Vec<_> = litter.iter().filter(is_new_litter).collect();
        require(!can_clean_up || litter.is_empty(), || format!("it left {litter:?}"))?;
        require(is_orderly(kind, end, &self.folder), || format!("it ended so: {end:?}"))
    }

    /// Runs the command again, on a sound disk that has not been synced meanwhile.
    fn finish(&self, mut unsynced: Unsynced, was_done: bool) -> Result<(), String> {
        let (Job { run, view, results, promise, .. }, disk) =
            (&self.job, Disk::new(&self.folder, "", None));
        match run(&disk) {
            Outcome::Done => {}
            // Keys and registries are made only once.
            Outcome::Failed(why) if was_done && why.contains("already") => return Ok(()),
            again => return Err(format!("run again, it ended so: {again:?}")),
        }
        unsynced.follow(&disk.calls(), promise).map_err(|why| format!("run again, {why}"))?;
        let at_risk = unsynced.at_risk(promise);
        require(at_risk.is_empty(), || format!("run again, a power cut could undo {at_risk:?}"))?;

        let scene = Scene::of(&self.folder);
        let (files, expected) = (scene.files_under(results), self.finished.files_under(results));
        let differing: Vec<_> = files.symmetric_difference(&expected).collect();
        require(differing.is_empty(), || format!("run again, these differ: {differing:?}"))?;
        // Where the files are known to be right, so is what readers see.
        require(!results.is_empty() || view() == self.new, || "run again, it is not done".into())
    }
}

/// An error gives the cause, and the file that it struck.
fn is_orderly(kind: Option<Kind>, outcome: &Outcome, folder: &Path) -> bool {
    let names_a_file = |why: &str| why.contains('`') || why.contains(folder.to_str().unwrap());
    match (kind, outcome) {
        (Some(Kind::Kill), outcome) => *outcome == Outcome::Killed,
        (Some(Kind::Interrupt), outcome) => *outcome == Outcome::Interrupted,
        (Some(Kind::Full), Outcome::Failed(why)) => why.contains("No space") && names_a_file(why),
        // If `create_dir_all` cannot look at a folder that is there, it gives the earlier error.
        (_, Outcome::Failed(why)) if why.contains("create directory") && why.contains("exists") => {
            names_a_file(why)
        }
        (_, Outcome::Failed(why)) => why.contains("Input/output error") && names_a_file(why),
        (_, outcome) => *outcome == Outcome::Done,
    }
}
