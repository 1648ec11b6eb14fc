//! Packing, locking and installing through the libraries, with no `kpm` process.

use std::sync::{Arc, Mutex};

use kpm_author::pack::{self, Packer};
use kpm_author::signer::Signer;
use kpm_format::ErrorKind;
use kpm_project::edit::update;
use kpm_project::install::{Installed, Options, install};
use kpm_project::{Context, Event, Project, Reporter, Settings};
use kpm_signing::PrivateKey;

use crate::support::{Terminal, World};

#[derive(Default)]
struct Recorder(Mutex<Vec<Event>>);

impl Reporter for Recorder {
    fn report(&self, event: Event) {
        self.0.lock().unwrap().push(event);
    }
}

impl Recorder {
    fn typed_events(&self) -> Vec<Event> {
        self.0.lock().unwrap().drain(..).filter(|it| !matches!(it, Event::Message(..))).collect()
    }
}

fn context(terminal: &Terminal) -> (Context, Arc<Recorder>) {
    let recorder = Arc::new(Recorder::default());
    (Context::new(Settings::in_folder(&terminal.path(""), &Packer), recorder.clone()), recorder)
}

fn install_for(cx: &Context, package: &str, profile: &str) -> kpm_format::Result<Installed> {
    let (add, profiles) = (vec![package.into()], vec![profile.into()]);
    install(cx, &Options { add, profiles, ..Options::default() })
}

#[test]
fn an_install_reports_fallbacks_unpinned_devices_yanks_and_stale_revocations() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").ptx("compute_75").publish();
    let (cx, recorder) = context(&world);
    assert!(install_for(&cx, "acme/gemm", "a100@12.9").unwrap().fetched_bytes > 0);
    assert_eq!(recorder.typed_events(), []);

    let profiles = vec!["h100@12.9".into()];
    install(&cx, &Options { profiles, locked: true, ..Options::default() }).unwrap();
    let events = recorder.typed_events();
    assert!(matches!(events[..], [Event::Unpinned { .. }, Event::IrFallback { modules: 1, .. }]));

    let yank = format!("yank acme/gemm@1.0.0 --reason slow --registry {}", World::REGISTRY);
    world.author.kpm(&yank).succeeds();
    install_for(&cx, "acme/gemm", "a100@12.9").unwrap();
    assert!(
        matches!(&recorder.typed_events()[..], [Event::Yanked { reason, .. }] if reason == "slow")
    );

    install_for(&cx.with_offline(true), "acme/gemm", "a100@12.9").unwrap();
    assert!(matches!(recorder.typed_events()[0], Event::StaleRevocations { cause: None, .. }));
}

#[test]
fn a_lock_keeps_its_version_and_an_update_takes_the_newest_that_fits() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").publish();
    let (cx, _) = context(&world);
    let refusal = install_for(&cx, "acme/gemm", "h100@12.9").err().unwrap();
    assert_eq!(refusal.kind, ErrorKind::NothingFits);
    install_for(&cx, "acme/gemm", "a100@12.9").unwrap();

    world.package("acme/gemm", "1.1.0").cubin("sm_80").publish();
    world.package("acme/gemm", "1.2.0").cubin("sm_90").publish();
    let version =
        |it: update::Relocked| it.new.packages.values().next().unwrap().version.to_string();
    assert_eq!(version(update::lock(&cx, false).unwrap()), "1.0.0");
    assert_eq!(version(update::update(&cx, &[], Default::default(), false).unwrap()), "1.1.0");
}

#[test]
fn one_process_packs_and_installs_for_two_users_with_their_own_stores() {
    let world = World::unconnected();
    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    let ((author, _), archive) = (context(&folder), folder.path("gemm.kpkg"));
    let signer = Signer::of_key(PrivateKey::from_seed(&[7; 32])).unwrap();
    let options = pack::Options { level: 1, base: None };
    let packed = pack::pack(
        &author,
        &pack::Subject::Kernels(Project::find(&author).unwrap().into()),
        &signer,
        options,
        &archive,
    );
    let digest = packed.unwrap().release.digest();

    for name in ["first", "second"] {
        let (user, _) = context(&world.other_machine(name));
        let installed = install_for(&user, archive.to_str().unwrap(), "h100@12.9").unwrap();
        assert!(installed.fetched_bytes > 0 && user.store().unwrap().has_release(digest));
    }
    assert!(!author.store().unwrap().has_release(digest));
}
