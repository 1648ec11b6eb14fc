//! Two commands in one project, and edits that are saved while one runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::support::{Http, Process, Response, World};

/// Holds back the code of `acme/slow` until it is opened.
pub(crate) struct Gate {
    is_reached: Arc<AtomicBool>,
    is_open: Arc<AtomicBool>,
    _http: Http,
}

impl Gate {
    /// Publishes `acme/slow` and `acme/fast`, and gives the project a profile `gpu`.
    pub(crate) fn before_acme_slow(world: &World) -> Self {
        let frame = world.package("acme/slow", "1.0.0").cubin("sm_90").publish().frame_of("sm_90");
        world.package("acme/fast", "1.0.0").cubin("sm_90a").publish();
        let [is_reached, is_open] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
        let (root, reached, open) =
            (world.path(World::REGISTRY), is_reached.clone(), is_open.clone());
        let http = Http::new(move |request| {
            while request.path.ends_with(&frame) && !open.load(Ordering::SeqCst) {
                reached.store(true, Ordering::SeqCst);
                std::thread::sleep(Duration::from_millis(5));
            }
            let body = fs_err::read(root.join(&request.path[1..]))?;
            Ok(Response { body, ..Response::empty(200) })
        });
        world.kpm(&format!("registry add main {}", http.url())).succeeds();
        world.kpm("profile add gpu sm_90@12.4").succeeds();
        Self { is_reached, is_open, _http: http }
    }

    pub(crate) fn wait_for(&self, install: &mut Process) {
        install.until("its download", |_| self.is_reached.load(Ordering::SeqCst).then_some(()));
    }

    pub(crate) fn open(&self) {
        self.is_open.store(true, Ordering::SeqCst);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.open();
    }
}

#[cfg(unix)]
#[test]
fn commands_take_turns_and_lose_nothing() {
    let world = World::new();
    world.package("acme/old", "1.0.0").data("old.txt", "").publish();
    world.author.kpm("registry init ../../labs --namespace labs").succeeds();
    let gate = Gate::before_acme_slow(&world);
    world.kpm("profile add old sm_90@12.9").succeeds();
    world.kpm("install acme/old").succeeds();
    let mut slow = world.start("install acme/slow");
    gate.wait_for(&mut slow);

    let mut others = [
        "install acme/fast",
        "install --locked",
        "update",
        "lock",
        "remove acme/old",
        "profile add new sm_90@12.8",
        "profile remove old",
        "registry add labs ../../labs",
    ]
    .map(|line| world.start(line));
    for other in &mut others {
        other.until("it to wait", |it| it.stderr().contains("waiting for another").then_some(()));
    }
    gate.open();
    for command in others.into_iter().chain([slow]) {
        command.wait().succeeds().never_mentions("starting again");
    }
    world.kpm("install --locked").succeeds();
    assert_eq!(world.locked(), ["acme/fast 1.0.0", "acme/slow 1.0.0"]);
    world.kpm("profile").succeeds().prints("new").never_mentions("old");
    assert!(world.read("kpm.toml").contains("labs"));
}

#[test]
fn commands_that_start_a_project_together_all_count() {
    let user = World::empty();
    let running: Vec<_> =
        (0..8).map(|number| user.start(&format!("profile add p{number} sm_90@12.4"))).collect();
    running.into_iter().for_each(|command| drop(command.wait().succeeds()));
    assert_eq!(user.kpm("profile").succeeds().stdout.lines().count(), 8);
}

#[test]
fn an_edit_saved_during_a_download_is_kept_and_obeyed() {
    let world = World::new();
    let gate = Gate::before_acme_slow(&world);
    let mut install = world.start("install acme/slow");
    gate.wait_for(&mut install);
    world.append("kpm.toml", "# mine\n[dependencies]\n\"acme/fast\" = \"1\"");
    gate.open();
    install.wait().succeeds().says("`kpm.toml` changed");
    assert!(world.read("kpm.toml").contains("# mine"));
    assert_eq!(world.locked(), ["acme/fast 1.0.0", "acme/slow 1.0.0"]);
}

#[test]
fn a_killed_command_leaves_no_lock() {
    let world = World::new();
    let gate = Gate::before_acme_slow(&world);
    world.changing_nothing(|| gate.wait_for(&mut world.start("install acme/slow")));
    world.kpm("install acme/fast").succeeds().never_mentions("waiting");
}
