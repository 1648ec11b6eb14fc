//! Servers that cut answers short, stall, limit requests or connections, or show a login page.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use crate::serving::{holding, token};
use crate::support::{
    Fault, Http, Request, Response, Run, Terminal, World, contents_under, files_under, kpm_program,
};

const REGISTRY: &str = World::REGISTRY;
const PROFILE: &str = "sm_90@12.9";
/// Most of a case's time passes in pauses, so many run at once.
const CASES_AT_ONCE: usize = 32;

/// A fault that lasts, what kpm says of it, and the same fault as it strikes once.
const FAULTS: [(Fault, &str, Option<Fault>); 5] = [
    (Fault::Stall, "sent nothing", Some(Fault::Stall)),
    (Fault::StallInBody, "sent nothing", Some(Fault::StallInBody)),
    (Fault::CutShort, "cut short", Some(Fault::CutShort)),
    (Fault::Busy(3600), "again later", Some(Fault::Busy(0))),
    (Fault::LoginPage, "login page", None),
];

fn for_each_at_once<T: Send>(cases: Vec<T>, check: impl Fn(usize, T) + Sync) {
    println!("{} cases", cases.len());
    let waiting = Mutex::new(cases.into_iter().enumerate());
    let next = || waiting.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..CASES_AT_ONCE {
            scope.spawn(|| std::iter::from_fn(next).for_each(|(at, case)| check(at, case)));
        }
    });
}

/// Runs `action` while the first request for each chosen path gets the fault.
fn with_fault_once<T>(
    http: &Http,
    is_chosen: impl Fn(&str) -> bool + Send + 'static,
    fault: Option<Fault>,
    action: impl FnOnce() -> T,
) -> T {
    let mut seen = BTreeSet::new();
    let choose = move |request: &Request| {
        fault.filter(|_| is_chosen(&request.path) && seen.insert(request.path.clone()))
    };
    http.with_faults(choose, action)
}

fn is_stall(fault: Fault) -> bool {
    matches!(fault, Fault::Stall | Fault::StallInBody)
}

/// Runs a command that should outlast a fault. A stall takes a short timeout, which a busy machine
/// can overrun by itself, so only a failure under the usual one counts.
fn outlasting(user: &Terminal, fault: Fault, run: impl Fn(&Terminal) -> Run) -> Run {
    let timeouts = ["1", "5"].into_iter().filter(|_| is_stall(fault));
    let mut runs = timeouts.map(|seconds| run(&user.env("KPM_HTTP_TIMEOUT", seconds)));
    runs.find(|run| run.code == Some(0)).unwrap_or_else(|| run(user))
}

/// For a command that should fail of a fault that lasts.
fn impatient(user: &Terminal, fault: Fault) -> Terminal {
    user.env("KPM_HTTP_TIMEOUT", if is_stall(fault) { "1" } else { "30" })
}

fn assert_nothing_staged(terminal: &Terminal) {
    let files = files_under(&terminal.path(".."));
    let staged = files.iter().find(|file| file.to_string_lossy().contains(".kpm-tmp-"));
    assert_eq!(staged, None);
}

/// A new machine with the user's project, which reaches the registry at `url`.
fn checkout(world: &World, name: &str, url: &str) -> Terminal {
    let user = world.checkout(name);
    user.edit("kpm.toml", REGISTRY, url);
    user
}

#[test]
fn a_reader_outlasts_a_passing_fault_in_any_file_and_names_a_lasting_one() {
    const COMMANDS: [&str; 6] = [
        "install acme/gemm@1.1.0",
        "install --locked",
        "update",
        "mirror URL ../copy",
        "search gemm",
        "login URL",
    ];
    let world = World::new();
    let gemm = |version| world.package("acme/gemm", version).cubin("sm_90").module("ir");
    let old = gemm("1.0.0").ptx("compute_75").publish();
    world.kpm(&format!("install acme/gemm --profile {PROFILE}")).succeeds();
    let new = gemm("1.1.0").ptx("compute_90a").publish();

    // A release's many blobs are one kind of file, and so are the log's entries.
    let blobs = old.release.blobs.iter().chain(&new.release.blobs);
    let blobs: Arc<BTreeSet<_>> = Arc::new(blobs.map(|blob| blob.digest.hex()).collect());
    let kind_of = move |path: &str| match path.rsplit_once('/').unwrap() {
        (folder, name) if blobs.contains(name) => folder.into(),
        (folder, _) if folder.ends_with("/log") || folder.ends_with("/releases") => folder.into(),
        _ => path.to_owned(),
    };
    let start = |name: &str| {
        let http = Http::folder(world.path(REGISTRY));
        (checkout(&world, name, &http.url()), http)
    };
    let run = |user: &Terminal, http: &Http, command: &str| {
        let script = format!("echo token | \"$0\" {}", command.replace("URL", &http.url()));
        Run::of(user.command("sh").arg("-c").arg(script).arg(kpm_program()))
    };
    // All that a user can see of a command's result.
    let outcome = |user: &Terminal, http: &Http, run: Run| {
        let exported = run.stderr.contains("Installed").then(|| user.exported(PROFILE));
        let logins = files_under(&user.kpm_home().join("logins")).len();
        let copy = contents_under(&user.path("../copy"));
        let manifest = user.read("kpm.toml").replace(&http.url(), "URL");
        (run.succeeds().stdout, manifest, user.read("kpm.lock"), exported, copy, logins)
    };

    let mut cases = Vec::new();
    for (number, command) in COMMANDS.into_iter().enumerate() {
        let (user, http) = start(&format!("clean-{number}"));
        let expected = Arc::new(outcome(&user, &http, run(&user, &http, command)));
        let kinds: BTreeSet<String> = http.take_requests().iter().map(|it| kind_of(it)).collect();
        for (kind, fault) in kinds.iter().flat_map(|kind| FAULTS.map(|fault| (kind, fault))) {
            cases.push((command, kind.clone(), fault, expected.clone()));
        }
    }
    assert!(cases.len() > 150, "{}", cases.len());

    for_each_at_once(cases, |number, (command, kind, (lasting, message, passing), expected)| {
        println!("user-{number}: `{command}` with {lasting:?} in `{kind}`");
        let (user, http) = start(&format!("user-{number}"));
        let is_chosen = {
            let (kind, kind_of) = (kind.clone(), kind_of.clone());
            move |path: &str| kind_of(path) == kind
        };
        let struck = |user: &Terminal| {
            let is_chosen = is_chosen.clone();
            let choose = move |request: &Request| is_chosen(&request.path).then_some(lasting);
            user.changing_nothing(|| http.with_faults(choose, || run(user, &http, command)))
        };
        // A locked install reads the indexes only to warn of yanks.
        if command == "install --locked" && (kind.contains("_index") || kind.contains("/blobs/")) {
            outlasting(&user, lasting, struck).succeeds();
        } else {
            struck(&impatient(&user, lasting)).exits(1).says(message).says(&http.url());
            assert!(!user.has("../copy/head") && !user.has(user.kpm_home().join("logins")));
        }
        assert_nothing_staged(&user);

        let second = outlasting(&user, lasting, |user| {
            with_fault_once(&http, is_chosen.clone(), passing, || run(user, &http, command))
        });
        assert_eq!(outcome(&user, &http, second), *expected, "`{command}` in user-{number}");
    });
}

#[test]
fn a_publisher_outlasts_a_passing_fault_in_any_step_and_names_a_lasting_one() {
    const STEPS: [(&str, &str); 8] = [
        ("GET", "/head"),
        ("GET", "/trust/"),
        ("GET", "/_index/"),
        ("GET", "/blobs/"),
        ("GET", "/releases/"),
        ("POST", "/uploads"),
        ("PUT", "/uploads/"),
        ("POST", "/releases"),
    ];
    let world = World::new();
    let (server, token) = (world.author.serve(REGISTRY), token(&world, "ci --publish acme"));
    let mut cases: Vec<_> = STEPS.iter().rev().flat_map(|it| FAULTS.map(|f| (*it, f))).collect();
    // The answer to an upload has no body to cut.
    cases.retain(|((method, _), (fault, ..))| {
        *method != "PUT" || !matches!(fault, Fault::CutShort | Fault::StallInBody)
    });
    let count = cases.len();

    for_each_at_once(cases, |number, ((method, part), (lasting, message, passing))| {
        println!("acme/p{number}: {lasting:?} in {method} {part}");
        let (name, http) = (format!("acme/p{number}"), Http::in_front_of(&server));
        let package = |version| world.package(&name, version).any_cpu().data("v.txt", version);
        if method == "GET" {
            package("1.0.0").publish();
        }
        let author = holding(&package("1.1.0").folder(), &http.url(), &token);
        let publish = |author: &Terminal| author.kpm(&format!("publish --registry {}", http.url()));
        let is_step =
            move |request: &Request| request.method == method && request.path.contains(part);
        // A call of the API may take ten timeouts, which is too long to wait for thrice.
        if method == "GET" || !matches!(lasting, Fault::Stall) {
            let choose = move |request: &Request| is_step(request).then_some(lasting);
            http.with_faults(choose, || publish(&impatient(&author, lasting)))
                .exits(1)
                .says(message);
        }
        let second = outlasting(&author, lasting, |author| {
            let mut passing = passing;
            let once = move |request: &Request| passing.take_if(|_| is_step(request));
            http.with_faults(once, || publish(author))
        });
        second.succeeds();
    });

    let all: Vec<_> = (0..count).map(|number| format!("acme/p{number}@1.1.0")).collect();
    world.kpm(&format!("install {} --profile x86-64", all.join(" "))).succeeds();
    assert_eq!(world.locked().len(), count);
}

#[test]
fn an_update_that_could_not_ask_does_not_pass_for_up_to_date() {
    let (world, http) = World::over_http();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm(&format!("install acme/gemm --profile {PROFILE}")).succeeds();
    world.package("acme/gemm", "1.1.0").cubin("sm_90").publish();
    http.with_fault("", Fault::LoginPage, || {
        world.kpm("update").exits(1).says("login page").never_mentions("up to date");
        world.kpm("update --offline").succeeds();
        world.kpm("install").succeeds().says("login page");
    });
    assert_eq!(world.locked(), ["acme/gemm 1.0.0"]);
}

#[test]
fn a_file_that_arrives_short_with_a_length_to_match_is_never_kept() {
    let world = World::new();
    let frame = world.package("acme/gemm", "1.0.0").cubin("sm_90").publish().frame_of("sm_90");
    let (root, cut) = (world.path(REGISTRY), frame.clone());
    let http = Http::new(move |request| {
        let mut body = fs_err::read(root.join(&request.path[1..]))?;
        body.truncate(if request.path.ends_with(&cut) { body.len() / 2 } else { body.len() });
        Ok(Response { body, ..Response::empty(200) })
    });
    let user = checkout(&world, "behind-a-cache", &http.url());
    user.kpm(&format!("install acme/gemm --profile {PROFILE}")).exits(4).says(&frame);
    user.kpm(&format!("mirror {} copy", http.url())).exits(4).says(&frame);
    assert!(!files_under(&user.path("..")).iter().any(|file| file.ends_with(&frame)));
    assert_nothing_staged(&user);
}

/// The user has locked a project of more blobs and releases than kpm asks for at once.
fn world_of_many_files() -> World {
    let world = World::new();
    let names: Vec<_> = (0..24).map(|number| format!("acme/p{number}")).collect();
    for name in &names {
        world.package(name, "1.0.0").cubin("sm_90").data("name.txt", name).publish();
    }
    world.kpm(&format!("install {} --profile {PROFILE}", names.join(" "))).succeeds();
    world
}

#[test]
fn a_server_that_allows_few_connections_serves_a_large_project() {
    let world = world_of_many_files();
    let expected = world.exported(PROFILE);

    let refusals = [Some(429), Some(503), None];
    for_each_at_once(refusals.into(), |number, refusal| {
        let (root, serving) = (world.path(REGISTRY), AtomicUsize::new(0));
        let http = Http::new(move |request| {
            let admit = |count| (count < 2).then_some(count + 1);
            if serving.fetch_update(Ordering::SeqCst, Ordering::SeqCst, admit).is_err() {
                return refusal.map(Response::empty).ok_or_else(|| std::io::Error::other("full"));
            }
            // The places stay taken for long enough that most requests find none.
            thread::sleep(Duration::from_millis(40));
            serving.fetch_sub(1, Ordering::SeqCst);
            let body = fs_err::read(root.join(&request.path[1..]))?;
            Ok(Response { body, ..Response::empty(200) })
        });
        let user = checkout(&world, &format!("user-{number}"), &http.url());
        user.kpm("install --locked").succeeds().never_mentions("warning");
        assert_eq!(user.exported(PROFILE), expected);
    });

    let server = world.author.serve(&format!("{REGISTRY} --public --max-connections 2"));
    let user = checkout(&world, "customer", &server.url);
    user.kpm("install --locked").succeeds().never_mentions("warning");
    assert_eq!(user.exported(PROFILE), expected);
    assert_eq!(user.kpm("search").succeeds().stdout.lines().count(), world.locked().len());
    user.kpm(&format!("mirror {} copy", server.url)).succeeds();
    user.kpm(&format!("mirror {REGISTRY} copy")).succeeds().says("up to date");

    // Half of the log's reads are turned away, and wait, when the mirror needs the older roots.
    world
        .author
        .kpm(&format!("registry grant more {} --registry {REGISTRY}", world.publisher_id))
        .succeeds();
    let http = Http::folder(world.path(REGISTRY));
    let is_older = |path: &str| path.starts_with("/log/1");
    let mirror = || user.kpm(&format!("mirror {} second", http.url()));
    with_fault_once(&http, is_older, Some(Fault::Status(503)), mirror).succeeds();
}

#[test]
fn a_failed_install_or_mirror_keeps_what_it_fetched_and_nothing_half_written() {
    let world = World::new();
    // Each module has a target of its own, and so a table and a frame.
    let mut package = world.package("acme/gemm", "1.0.0");
    for number in 0..40 {
        let ptx =
            format!(".version 7.0\n.target sm_{}\n.entry k{number}() {{ ret; }}\n", 50 + number);
        package = package.module(&format!("m{number}")).made(&format!("{number}.ptx"), ptx);
    }
    let blobs = package.publish().release.blobs;
    let blobs: Arc<BTreeSet<_>> = Arc::new(blobs.iter().map(|blob| blob.digest.hex()).collect());
    let name_of = |path: &str| path.rsplit('/').next().unwrap().to_owned();
    let http = Http::folder(world.path(REGISTRY));

    let install = format!("install acme/gemm --profile {PROFILE}");
    for (number, line) in [install, format!("mirror {} copy", http.url())].iter().enumerate() {
        let user = checkout(&world, &format!("user-{number}"), &http.url());
        // It is refused while the downloads before it are still being written.
        let (listed, mut asked) = (blobs.clone(), 0);
        let choose = move |request: &Request| {
            asked += usize::from(listed.contains(&name_of(&request.path)));
            (asked > 70).then_some(Fault::Status(403))
        };
        http.with_faults(choose, || user.kpm(line)).exits(5);
        assert_nothing_staged(&user);
        let files = contents_under(&user.path("..")).into_keys();
        let kept = &files.map(|path| name_of(&path)).collect::<BTreeSet<_>>() & &blobs;
        assert!(!kept.is_empty());

        http.take_requests();
        user.kpm(line).succeeds();
        assert_eq!(http.take_requests().iter().find(|path| kept.contains(&name_of(path))), None);
    }
}

/// Serves the registry, except that paths which hold `part` get what `broken` makes of their file.
fn breaking(world: &World, part: &'static str, broken: fn(Vec<u8>) -> Response) -> Http {
    let root = world.path(REGISTRY);
    Http::new(move |request| {
        if request.path == "/login" {
            return Ok(page(200, "<html>Sign in"));
        }
        let body = fs_err::read(root.join(&request.path[1..]))?;
        Ok(if request.path.contains(part) { broken(body) } else { page(200, body) })
    })
}

fn page(status: u16, body: impl Into<Vec<u8>>) -> Response {
    Response { body: body.into(), ..Response::empty(status) }
}

fn with_header(status: u16, name: &str, value: &str) -> Response {
    Response { headers: vec![(name.into(), value.into())], ..Response::empty(status) }
}

#[test]
fn a_warm_locked_install_survives_any_maintenance_page_in_place_of_any_file() {
    let pages: [fn(Vec<u8>) -> Response; 12] = [
        |_| page(200, "<html>Back soon"),
        |_| page(200, "Back soon"),
        |_| page(200, "Back soon. ".repeat(1000)),
        |_| page(200, r#"{"status":"maintenance"}"#),
        |_| page(200, ""),
        |file| page(200, &file[..file.len() / 2]),
        |_| page(403, "<html>Accept the terms of this network"),
        |_| page(404, "<html>No such site"),
        |_| page(503, "<html>Back soon"),
        |_| page(511, "<html>Sign in to this network"),
        |_| with_header(302, "location", "/login"),
        // Obeying each of these would take longer than a test may.
        |_| with_header(503, "retry-after", "60"),
    ];
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.kpm(&format!("install acme/gemm --profile {PROFILE}")).succeeds();
    let parts = ["/", "/trust/", "/_index/", "/blobs/"];
    let mut cases = Vec::new();
    for (part, page) in parts.iter().flat_map(|part| pages.map(|page| (*part, page))) {
        let user = world.checkout(&format!("user-{}", cases.len()));
        user.kpm("install --locked").succeeds();
        cases.push((user, part, page));
    }
    // The keysets and both indexes are now newer than the stored ones.
    world.package("acme/gemm", "1.1.0").cubin("sm_90").publish();
    world.author.kpm(&format!("yank --revoke acme/gemm@1.1.0 --registry {REGISTRY}")).succeeds();

    for_each_at_once(cases, |_, (user, part, page)| {
        let http = breaking(&world, part, page);
        user.edit("kpm.toml", REGISTRY, &http.url());
        let run = user.kpm("install --locked").succeeds();
        if matches!(part, "/" | "/trust/") {
            run.says("last refreshed");
        }
    });
}

#[test]
fn a_broken_index_hides_no_revocation() {
    for revoke in ["yank --revoke", "registry revoke"] {
        let world = World::new();
        world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
        world.kpm(&format!("install acme/gemm --profile {PROFILE}")).succeeds();
        world.author.kpm(&format!("{revoke} acme/gemm@1.0.0 --registry {REGISTRY}")).succeeds();
        let http = breaking(&world, "/packages/", |_| page(200, ""));
        world.edit("kpm.toml", REGISTRY, &http.url());
        world.kpm("install --locked").exits(4).says("revoked");
    }
}
