//! Servers, buckets and mirrors together, through the life of keys and releases.

use crate::lifecycle::{assert_updates_to, gemm};
use crate::mirrors::repository_files;
use crate::serving::{events, holding, token};
use crate::support::{Kpkg, Process, Run, S3, Server, Terminal, World, kpm_program};

const REGISTRY: &str = World::REGISTRY;
const INSTALL: &str = "install acme/gemm@1 --profile sm_90@12.4";

/// Its README is also a data file.
fn leaky(world: &World, version: &str) -> Kpkg {
    let package = world.package("acme/gemm", version).cubin("sm_90").ptx("compute_75");
    package.data("README.md", "the secret recipe").pack()
}

/// Purges a release while the registry and its mirror are served. `holds` looks in their storage.
fn purge_under_servers(
    world: &World,
    operator: &Terminal,
    [origin, copy]: [&str; 2],
    holds: impl Fn(&str, &str) -> bool,
) {
    let govern = |line: &str| operator.kpm(&format!("{line} --registry {origin}"));
    let good = world.package("acme/gemm", "1.0.0").cubin("sm_90").pack();
    let leak = leaky(world, "1.1.0");
    for archive in [&good, &leak] {
        govern(&format!("publish {}", archive.path.display())).succeeds();
    }
    let origin_server = operator.serve(&format!("{origin} --public"));
    let sync = || operator.kpm(&format!("mirror {} {copy}", origin_server.url)).succeeds();
    sync();
    let copy_server = operator.serve(&format!("{copy} --public"));
    world.kpm(&format!("registry add main {}", copy_server.url)).succeeds();
    world.kpm(INSTALL).succeeds();

    let own = leak.release.blobs.iter().filter(|blob| !good.release.blobs.contains(blob));
    let name = &leak.release.name;
    let mut leaked: Vec<_> = own.map(|it| kpm_registry::Key::of_package_blob(name, it)).collect();
    assert!(leaked.iter().any(|key| key.to_string().ends_with(&leak.frame_of("compute_75"))));
    let lockfile = world.read("kpm.lock");
    let digests = lockfile.split('"').filter_map(|word| word.parse().ok());
    let mut envelopes = digests.map(|digest| kpm_registry::Key::Release(name.clone(), digest));
    leaked.push(envelopes.find(|key| holds(origin, &key.to_string())).unwrap());
    let expect = |is_there: bool| {
        for (place, server) in [(origin, &origin_server), (copy, &copy_server)] {
            for key in &leaked {
                assert_eq!(holds(place, &key.to_string()), is_there, "{place}/{key}");
                let status = server.get(&format!("/{key}"), "").status;
                assert_eq!(status, if is_there { 200 } else { 404 }, "{place}/{key}");
            }
            assert_eq!(server.get("/", "").status, 200);
            let page = server.get("/p/acme/gemm", "");
            assert_eq!((page.status, page.text().contains("secret recipe")), (200, is_there));
        }
    };
    expect(true);
    govern("purge acme/gemm@1.1.0 --reason leak").succeeds().says("acme/gemm@1.0.0");
    sync();
    expect(false);

    govern("purge acme/gemm@1.1.0").succeeds().says("0 files");
    govern("registry recover").succeeds();
    let ci = govern("token create ci --publish acme").succeeds().stdout;
    let publish = format!("publish --registry {}", origin_server.url);
    let publisher = holding(&world.author, &origin_server.url, ci.trim());
    publisher.kpm_with(&publish, &[&leak.path]).fails().says("purged");
    sync();
    expect(false);
    world.kpm("install --locked").exits(4).says("purged this release: leak");
    world.kpm("install acme/gemm@1.0.0").succeeds();
}

#[test]
fn a_purge_reaches_a_folder_its_mirror_and_their_servers() {
    let world = World::unconnected();
    let holds = |place: &str, file: &str| world.has(format!("{place}/{file}"));
    purge_under_servers(&world, &world.author, [REGISTRY, "../../copy"], holds);
    let [origin, copy] = [REGISTRY, "../../copy"].map(|it| repository_files(&world, it));
    assert!(copy.iter().all(|(file, digest)| origin.get(file) == Some(digest)));
}

#[test]
fn a_purge_reaches_a_bucket_its_mirror_and_their_servers() {
    let Some(s3) = S3::shared() else { return };
    let world = World::unconnected();
    let operator = s3.grant(&world.author);
    operator.kpm("registry init s3://kpm/leak --namespace acme").succeeds();
    let holds = |place: &str, file: &str| {
        s3.has(&format!("{}/{file}", place.trim_start_matches("s3://kpm/")))
    };
    // One prefix begins with the other, and neither may list the other's files.
    purge_under_servers(&world, &operator, ["s3://kpm/leak", "s3://kpm/leak-copy"], holds);
}

#[test]
fn a_release_lost_in_a_restore_keeps_no_purged_blob_in_a_mirror() {
    let world = World::unconnected();
    let kpm = |line: &str| world.author.kpm(line).succeeds();
    let publish = |version| {
        let archive = leaky(&world, version);
        kpm(&format!("publish {} --registry {REGISTRY}", archive.path.display()));
        format!("copy/packages/acme/gemm/ir/{}", archive.frame_of("compute_75"))
    };
    publish("1.0.0");
    kpm(&format!("mirror {REGISTRY} restored"));
    let ptx = publish("1.1.0");
    kpm(&format!("mirror {REGISTRY} copy"));
    assert!(world.author.has(&ptx));
    kpm("registry recover --registry restored");
    kpm("purge acme/gemm@1.0.0 --registry restored");
    kpm("mirror restored copy");
    assert!(!world.author.has(&ptx));
}

/// A private server, whose publisher has a token but no index key. The user has locked 1.1.0.
struct Hosted {
    world: World,
    server: Server,
    token: String,
    user: Terminal,
}

impl Hosted {
    fn new() -> Self {
        let world = World::unconnected();
        let (token, reader) = (token(&world, "ci --publish acme"), token(&world, "reader"));
        let host = world.other_machine("host");
        fs_err::create_dir_all(host.kpm_home()).unwrap();
        for folder in ["index-keys", "server-tokens"] {
            fs_err::rename(world.author.kpm_home().join(folder), host.kpm_home().join(folder))
                .unwrap();
        }
        let server = host.serve(REGISTRY);
        let user = holding(&world, &server.url, &reader);
        let hosted = Self { world, server, token, user };
        hosted.publish("1.0.0", "").succeeds();
        hosted.publish("1.1.0", "").succeeds();
        hosted.user.kpm(&format!("registry add main {}", hosted.server.url)).succeeds();
        hosted.user.kpm(INSTALL).succeeds();
        hosted
    }

    fn run(&self, terminal: &Terminal, line: &str) -> Run {
        let url = &self.server.url;
        holding(terminal, url, &self.token).kpm(&format!("{line} --registry {url}"))
    }

    fn kpm(&self, line: &str) -> Run {
        self.run(&self.world.author, line)
    }

    fn publish(&self, version: &str, flags: &str) -> Run {
        self.run(&gemm(&self.world, version), &format!("publish {flags}"))
    }
}

#[test]
fn a_token_yanks_and_with_the_key_revokes() {
    let hosted = Hosted::new();
    let Hosted { world, user, server, .. } = &hosted;
    world.cd(REGISTRY).changing_nothing(|| {
        user.kpm("yank acme/gemm@1.1.0").exits(5).says("may not publish");
        hosted.kpm("yank acme/gemm@9.0.0").fails().says("9.0.0");
        user.kpm("key new").succeeds();
        hosted.run(user, "yank acme/gemm@1.1.0 --revoke").exits(5).says("another publisher's");
        hosted.kpm("purge acme/gemm@1.1.0").fails().says("folder");
    });
    hosted.kpm("yank acme/gemm@1.1.0 --reason miscompiled").succeeds().says("Yanked");
    user.kpm("install --locked").succeeds().says("miscompiled");
    hosted.kpm("yank acme/gemm@1.1.0 --undo").succeeds();
    user.kpm("install --locked").succeeds().never_mentions("miscompiled");

    hosted.kpm("yank acme/gemm@1.1.0 --revoke").succeeds();
    user.changing_nothing(|| user.kpm("install --locked").exits(4).says("revoked"));
    assert_updates_to(user, "1.0.0");
    let audit = events(server, "audit");
    let actions: Vec<_> = audit.iter().map(|event| event["action"].as_str().unwrap()).collect();
    assert!(actions.ends_with(&["yank", "unyank", "update-keysets", "yank"]), "{actions:?}");
}

#[test]
fn keys_are_rotated_and_revoked_through_a_server_and_its_mirror() {
    let hosted = Hosted::new();
    let Hosted { world, user, server, .. } = &hosted;
    let sync = || user.kpm(&format!("mirror {} ../../copy", server.url)).succeeds();
    sync();
    let studio = world.checkout("studio");
    studio.kpm("registry add main ../../copy").succeeds();
    studio.kpm("install --locked").succeeds();

    world.author.kpm("key new second").succeeds();
    hosted.kpm("key add second").succeeds();
    hosted.kpm("key retire default --key second").succeeds();
    user.changing_nothing(|| user.kpm("install --locked").succeeds());
    hosted.publish("1.2.0", "").exits(4).says("current keys");
    hosted.publish("1.2.0", "--key second").succeeds();
    assert_updates_to(user, "1.2.0");

    let revoke = "key revoke default --key second --bad acme/gemm@1.1.0 --yes";
    world.cd(REGISTRY).changing_nothing(|| hosted.kpm(&format!("{revoke} --dry-run")).succeeds());
    hosted.kpm(revoke).succeeds().says("1.0.0 again");
    user.kpm("install acme/gemm@1.1.0").fails().says("revoked");
    user.kpm("install acme/gemm@1.0.0").succeeds();
    sync();
    studio.changing_nothing(|| studio.kpm("install --locked").exits(4).says("revoked"));
    studio.kpm("install acme/gemm@1.0.0").succeeds();
    studio.load("acme/gemm", "kernels", Some("sm_90@12.4")).unwrap();
}

#[test]
fn a_mirror_carries_a_revocation_even_of_a_package_that_it_no_longer_copies() {
    for revoke in ["yank --revoke", "registry revoke"] {
        for flags in ["", "--package acme/other --prune"] {
            let world = World::unconnected();
            for name in ["acme/gemm", "acme/other"] {
                world.package(name, "1.0.0").cubin("sm_90").publish();
            }
            world.kpm(&format!("mirror {REGISTRY} ../../copy")).succeeds();
            world.kpm("registry add main ../../copy").succeeds();
            world.kpm(INSTALL).succeeds();
            world.author.kpm(&format!("{revoke} acme/gemm@1.0.0 --registry {REGISTRY}")).succeeds();
            world.kpm("install --locked").succeeds();
            world.kpm(&format!("mirror {REGISTRY} ../../copy {flags}")).succeeds();
            world.changing_nothing(|| world.kpm("install --locked").exits(4).says("revoked"));
            world.load("acme/gemm", "kernels", Some("sm_90@12.4")).unwrap_err().says("revoked");
        }
    }
}

#[test]
fn a_server_takes_the_open_files_that_its_connections_need() {
    let world = World::unconnected();
    let under = |limit: &str| {
        let line = format!(
            "ulimit {limit} && exec \"$0\" serve {REGISTRY} --public --listen 127.0.0.1:0 \
             --max-connections 200"
        );
        let mut shell = world.author.command("sh");
        let mut process = Process::start(shell.args(["-c", &line]).arg(kpm_program()));
        Server { url: process.first_line(), process }
    };
    let server = under("-S -n 64");
    let connect = |_| std::net::TcpStream::connect(server.address()).unwrap();
    let _idle: Vec<_> = (0..80).map(connect).collect();
    assert_eq!(server.get("/head", "").status, 200);
    assert!(!server.process.stderr().contains("open files"));
    assert!(under("-n 64").process.stderr().contains("open files, and the limit is 64"));
}

#[test]
fn a_server_whose_index_key_was_retired_says_what_its_operator_must_do() {
    let world = World::unconnected();
    let (server, token) = (world.author.serve(World::REGISTRY), token(&world, "ci --publish acme"));
    let govern = |line: &str| world.author.kpm(&format!("{line} --registry {}", World::REGISTRY));
    let old = govern("registry show --json").json()["index_keys"][0].clone();
    govern(&format!("registry key retire {}", old.as_str().unwrap())).succeeds();

    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    let publish =
        |url: &str| holding(&folder, url, &token).kpm(&format!("publish --registry {url}"));
    publish(&server.url).fails().says("retired").says("restart it").never_mentions("key add");
    publish(&world.author.serve(World::REGISTRY).url).succeeds();
}
