//! Runs a command once for each fault at each of its HTTP requests, and checks what it leaves.
//!
//! Every request is refused in turn, and a kill comes before each that changes the server. Faults
//! that kpm must retry take a pause, so they strike only the first and the last request of each
//! shape. With `$KPM_TEST_EVERY_FAULT` set, every fault strikes every request.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::SocketAddr;
use std::process::Command;
use std::sync::{Arc, Mutex};

use super::scene::{Scene, world_folder};
use super::sweep::{Outcome, View, is_thinned, report, require};
use crate::support::{Http, Process, Request, Response, Run, Terminal};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    /// 400, which is not retried.
    Refuse,
    /// 503.
    Busy,
    /// The server does what was asked, and the connection closes with no answer.
    LoseAnswer,
    /// It closes halfway through the answer.
    CutShort,
    Kill,
}

#[derive(Clone, Debug)]
struct Fault {
    kind: Kind,
    step: String,
    /// Counted from 1, among the requests that are this step.
    nth: usize,
}

pub(super) struct Exchange<'a> {
    /// The first terminal of any machine in the world, which holds the server's files too.
    pub(super) world: &'a Terminal,
    /// Its address.
    pub(super) server: String,
    /// Starts the command, given the address at which it reaches the server.
    pub(super) start: &'a dyn Fn(&str) -> Process,
    pub(super) view: &'a dyn Fn() -> View,
    /// Paths that must in the end hold exactly what a run without faults leaves.
    pub(super) results: &'a [&'a str],
}

/// What stands between one run and the server.
#[derive(Default)]
struct Proxy {
    fault: Option<Fault>,
    /// Gone once it has ended, so that no late request of a killed run reaches the server.
    process: Option<u32>,
    steps: Vec<String>,
    has_struck: bool,
}

impl Exchange<'_> {
    /// It leaves the world as a run without faults does.
    pub(super) fn under_every_fault(self) {
        let folder = world_folder(self.world);
        let (old, start) = ((self.view)(), Scene::of(&folder));
        let (outcome, Proxy { steps, .. }) = self.run(None);
        assert_eq!(outcome, Outcome::Done);
        let (finished, new) = (Scene::of(&folder), (self.view)());
        assert_ne!(old, new, "the command does nothing");

        let is_finished = |scene: &Scene| {
            let [files, expected] = [scene, &finished].map(|it| it.files_under(self.results));
            let differing = Vec::from_iter(files.symmetric_difference(&expected));
            require(differing.is_empty(), || format!("in the end, these differ: {differing:?}"))
        };
        let mut seen = BTreeSet::new();
        let mut check = |kind, end: Outcome| {
            let may_end_so = match (kind, &end) {
                (Kind::Kill, end) => *end == Outcome::Killed,
                (Kind::Refuse, Outcome::Failed(_)) => true,
                (_, end) => *end == Outcome::Done,
            };
            require(may_end_so, || format!("it ended so: {end:?}"))?;
            let scene = Scene::of(&folder);
            if end == Outcome::Done {
                is_finished(&scene)?;
            }
            // Many faults leave one state, which is looked at and finished only once.
            if !seen.insert((scene.lasting_files(), end == Outcome::Done)) {
                return Ok(());
            }
            let view = (self.view)();
            let is_between = (0..view.len()).all(|it| view[it] == old[it] || view[it] == new[it]);
            let is_sound = if end == Outcome::Done { view == new } else { is_between };
            require(is_sound, || format!("{end:?} left {view:?}, between {old:?} and {new:?}"))?;
            if end != Outcome::Done {
                let (again, _) = self.run(None);
                require(again == Outcome::Done, || format!("run again, it ended so: {again:?}"))?;
                is_finished(&Scene::of(&folder))?;
            }
            Ok::<_, String>(())
        };
        let (mut counts, mut problems) = (BTreeMap::<Kind, usize>::new(), Vec::new());
        for fault in plan(&steps) {
            start.restore(&folder, &Scene::of(&folder));
            let (end, proxy) = self.run(Some(fault.clone()));
            if proxy.has_struck {
                *counts.entry(fault.kind).or_default() += 1;
                problems.extend(check(fault.kind, end).err().map(|it| format!("{fault:?}: {it}")));
            }
        }
        report(&counts, seen.len(), &problems);
        finished.restore(&folder, &Scene::of(&folder));
    }

    fn run(&self, fault: Option<Fault>) -> (Outcome, Proxy) {
        let proxy = Arc::new(Mutex::new(Proxy { fault, ..Proxy::default() }));
        let (shared, server) = (proxy.clone(), self.server.parse().unwrap());
        let http = Http::new(move |request| shared.lock().unwrap().answer(request, server));
        let process = {
            let mut proxy = proxy.lock().unwrap();
            let process = (self.start)(&http.url().replace("http://", ""));
            proxy.process = Some(process.id());
            process
        };
        let outcome = match process.wait() {
            Run { code: None, .. } => Outcome::Killed,
            // Some registries never delete, so a mirror only warns of what is left.
            run if run.stderr.contains("refused to delete") => Outcome::Failed(run.stderr),
            run => run.into(),
        };
        (outcome, std::mem::take(&mut proxy.lock().unwrap()))
    }
}

impl Proxy {
    fn answer(&mut self, request: &Request, server: SocketAddr) -> io::Result<Response> {
        let hang_up = || io::Error::from(io::ErrorKind::ConnectionReset);
        let (process, step) = (self.process.ok_or_else(hang_up)?, step_of(request));
        let nth = 1 + self.steps.iter().filter(|it| **it == step).count();
        let kind = self.fault.as_ref().filter(|it| it.step == step && it.nth == nth);
        let kind = kind.map(|fault| fault.kind);
        self.steps.push(step);
        self.has_struck |= kind.is_some();
        match kind {
            None => request.forward(server),
            Some(Kind::Refuse) => Ok(Response::empty(400)),
            Some(Kind::Busy) => Ok(Response::empty(503)),
            Some(Kind::LoseAnswer) => request.forward(server).and(Err(hang_up())),
            Some(Kind::CutShort) => {
                let mut response = request.forward(server)?;
                let length = response.body.len();
                response.headers.push(("x-promised-length".into(), length.to_string()));
                response.body.truncate(length / 2);
                Ok(response)
            }
            Some(Kind::Kill) => {
                self.process = None;
                Run::of(Command::new("sh").args(["-c", &format!("kill -9 {process}")])).succeeds();
                Err(hang_up())
            }
        }
    }
}

/// The method and the path, without an upload's random name.
fn step_of(Request { method, path, .. }: &Request) -> String {
    match (path.split_once("/uploads/"), path.split_once("digest=sha256%3A")) {
        (Some((folder, _)), Some((_, hex))) => format!("{method} {folder}/uploads/{hex}"),
        _ => format!("{method} {path}"),
    }
}

fn plan(steps: &[String]) -> Vec<Fault> {
    let shape = |step: &str| {
        let parts = step.split('/').map(|part| if part.len() >= 64 { "#" } else { part });
        Vec::from_iter(parts).join("/")
    };
    let mut plan = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let has_none = |steps: &[String]| !steps.iter().any(|it| shape(it) == shape(step));
        let is_first = !is_thinned() || has_none(&steps[..index]);
        let is_last = !is_thinned() || has_none(&steps[index + 1..]);
        let is_change = step.starts_with("PUT") || step.starts_with("DELETE");
        let kinds = [
            (Kind::Refuse, true),
            (Kind::Busy, is_first),
            (Kind::LoseAnswer, is_last),
            (Kind::CutShort, step.starts_with("GET") && (is_first || is_last)),
            (Kind::Kill, is_change || is_last),
        ];
        let nth = steps[..=index].iter().filter(|it| *it == step).count();
        let kinds = kinds.into_iter().filter(|(_, applies)| *applies);
        plan.extend(kinds.map(|(kind, _)| Fault { kind, step: step.clone(), nth }));
    }
    plan
}
