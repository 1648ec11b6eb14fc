//! pip and uv, unchanged, against `kpm serve` and against an exported index.

use kpm_format::Digest;
use serde_json::Value;

use super::{EVERY_GPU, LIBRARY, ops, publish, published};
use crate::support::{Http, Response, Run, Server, Terminal, World, files_under, fixture, tool};

const PAGE: &str = "/simple/h100@12.4/acme-ops/";

fn token(world: &World, options: &str) -> String {
    let line = format!("token create {options} --registry {}", World::REGISTRY);
    world.author.kpm(&line).succeeds().stdout.trim().to_owned()
}

fn files(server: &Server, page: &str, token: &str) -> Vec<Value> {
    let accept = [("accept", "text/html;q=0.01, application/vnd.pypi.simple.v1+json")];
    let response = server.ask("GET", page, token, &accept, b"");
    assert_eq!(response.status, 200, "{}", response.text());
    response.json()["files"].as_array().unwrap().clone()
}

/// Checks the wheel against what the page says of it.
fn download(server: &Server, page: &str, file: &Value, token: &str) -> Vec<u8> {
    let url = format!("{page}{}", file["url"].as_str().unwrap());
    let [wheel, metadata] =
        ["", ".metadata"].map(|end| server.get(&format!("{url}{end}"), token).body);
    assert_eq!(file["hashes"]["sha256"], Digest::of(&wheel).hex());
    assert_eq!(file["core-metadata"]["sha256"], Digest::of(&metadata).hex());
    assert_eq!(file["size"], wheel.len());
    wheel
}

/// Installs `acme-ops` into a new environment of that name.
pub(super) fn install(user: &Terminal, installer: &str, index: &str) -> Option<Run> {
    let (python, uv, venv) =
        (tool("PYTHON_TESTS")?, tool("UV")?, installer.trim_end_matches(char::is_numeric));
    user.venv(installer)?;
    let mut command = user.command(if venv == "uv" { uv } else { python });
    match venv {
        "uv" => {
            command.args(["pip", "install", "--no-config", "--no-cache", "--python", installer])
        }
        _ => command.args([
            "-m",
            "pip",
            "--python",
            installer,
            "install",
            "--isolated",
            "--no-input",
        ]),
    };
    Some(Run::of(
        command.args(["--index-url", index, "acme-ops"]).env("PIP_DISABLE_PIP_VERSION_CHECK", "1"),
    ))
}

#[test]
fn a_token_without_ir_gets_none_and_a_profile_that_nothing_fits_gets_a_reason() {
    let Some(world) = published() else { return };
    publish(&world, &ops(&world.author, "1.1", &[EVERY_GPU]));
    let yank = format!("yank acme/ops@1.1.0 --reason <slow> --registry {}", World::REGISTRY);
    world.author.kpm(&yank).succeeds();
    let [full, binaries, stranger] =
        ["full", "binaries --no-ir", "stranger --read acme/other"].map(|it| token(&world, it));
    let server = world.author.serve(World::REGISTRY);
    let index = |login: &str, profile| {
        server.url.replace("//", &format!("//{login}@")) + "/simple/" + profile
    };

    for (installer, login, targets) in [
        ("pip", format!("__token__:{full}"), "sm_90 sm_90a compute_75"),
        ("pip2", binaries.clone(), "sm_90 sm_90a"),
        ("uv", format!("a:{binaries}"), "sm_90 sm_90a"),
    ] {
        let Some(run) = install(&world, installer, &index(&login, "h100@12.4")) else { return };
        run.succeeds();
        let site = world.site(installer);
        assert_eq!(world.targets(&format!("{site}/{LIBRARY}")), targets);
        assert_eq!(
            world.read(format!("{site}/ops/__init__.py")).lines().next(),
            Some("VERSION = '1.0'")
        );
    }
    let refused = install(&world, "uv2", &index(&format!("a:{full}"), "p100@12.4/")).unwrap();
    refused.fails().says("sm_60");

    let listed = files(&server, PAGE, &full);
    assert_eq!((&listed[0]["yanked"], &listed[1]["yanked"]), (&"<slow>".into(), &false.into()));
    let with_ir = format!("{PAGE}{}", listed[1]["url"].as_str().unwrap());
    assert_eq!(server.get(&with_ir, &binaries).status, 403);
    assert!(server.get(PAGE, &full).text().contains("data-yanked=\"&#60;slow&#62;\""));
    assert!(server.get("/simple/h100@r535/", &full).text().contains("href=\"acme-ops/\""));
    for (path, token, status, reason) in [
        (PAGE, "", 401, "token"),
        (PAGE, &stranger, 404, "no package"),
        ("/simple/h100@12.4/", &stranger, 404, "no package"),
        ("/simple/rtx5090@13.0/acme-ops/", &binaries, 422, "without its IR"),
        ("/simple/p100@12.4/", &full, 422, "sm_60"),
        ("/simple/b200@12.2/acme-ops/", &full, 400, "12.8"),
        ("/simple/", &full, 404, "h100@12.4"),
    ] {
        let response = server.ask("GET", path, token, &[("accept", "text/html")], b"");
        assert_eq!(
            (response.status, response.text().contains(reason)),
            (status, true),
            "{path}: {}",
            response.text()
        );
    }

    publish(&world, "dist/acme_ops-1.0-py3-none-any.whl --name acme/other");
    assert_eq!(server.get(PAGE, &full).status, 409);
}

#[test]
fn a_wheel_is_built_once_and_is_the_same_on_a_replica_until_it_is_purged() {
    let Some(world) = published() else { return };
    let serve =
        |wheels: &str| world.author.serve(&format!("{} --public {wheels}", World::REGISTRY));
    let held = |folder| {
        let files = files_under(&world.author.path(folder));
        files.into_iter().filter(|it| it.extension().is_some_and(|it| it == "whl")).count()
    };
    let first = serve("--wheels first --max-wheels-size 0");
    let pages = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| files(&first, PAGE, ""))).map(|it| it.join().unwrap())
    });
    let wheel = download(&first, PAGE, &pages[0][0], "");

    // Another takes its place in the full folder.
    files(&first, "/simple/a100@12.4/Acme_Ops/", "");
    assert_eq!(held("first"), 1);
    assert_eq!(download(&first, PAGE, &pages[0][0], ""), wheel);

    assert_eq!(first.process.stderr().matches("built a wheel").count(), 3);

    let second = serve("--wheels second");
    assert_eq!((files(&second, PAGE, ""), held("second")), (pages[0].clone(), 0));
    assert_eq!(download(&second, PAGE, &pages[0][0], ""), wheel);

    world.author.kpm(&format!("purge acme/ops@1.0.0 --registry {}", World::REGISTRY)).succeeds();
    let url = format!("{PAGE}{}", pages[0][0]["url"].as_str().unwrap());
    assert_eq!(second.get(&url, "").status, 404);
    drop((second, serve("--wheels second")));
    assert_eq!(held("second"), 0);
}

/// Customers lock this hash, so a new zip or deflate library must not change it.
#[test]
fn a_wheels_bytes_are_those_of_every_earlier_kpm() {
    let world = World::new();
    world.author.write("tree/ops/host.so", fs_err::read(fixture("cpu/kernels.x86-64.so")).unwrap());
    world.author.write(
        "tree/ops/__init__.py",
        (0..50_000).map(|n| format!("{}\n", n * 7919 % 10007)).collect::<String>(),
    );
    let metadata = "Requires-Python: >=3.10\n";
    publish(
        &world,
        &world.author.wheel(
            "acme_ops-1.0+cu12-py3-none-any",
            metadata,
            &["ops/host.so", "ops/__init__.py"],
        ),
    );
    let server = world.author.serve(&format!("{} --public", World::REGISTRY));
    let file = &files(&server, PAGE, "")[0];
    assert_eq!(file["requires-python"], ">=3.10");
    assert_eq!(
        Digest::of(&download(&server, PAGE, file, "")).hex(),
        "2604feccf1ca9159917250ce78c810065906c9b036326cf803e0f60b89eecf09"
    );
}

#[test]
fn an_exported_index_has_the_servers_wheels() {
    let Some(world) = published() else { return };
    world.kpm("install acme/ops -p h100@12.4 -p a100@12.4").succeeds();
    world.kpm("export site --index -p h100@12.4 -p a100@12.4").succeeds();
    let server = world.author.serve(&format!("{} --public", World::REGISTRY));
    let served = download(&server, PAGE, &files(&server, PAGE, "")[0], "");
    assert_eq!(world.bytes(format!("site{PAGE}acme_ops-1.0-py3-none-any.whl")), served);

    publish(&world, &ops(&world.author, "1.1", &[EVERY_GPU]));
    world.kpm("update").succeeds();
    world.kpm("export site --index -p a100@12.4").succeeds();
    assert_eq!(files_under(&world.path("site/simple")).len(), 4);
    let root = world.path("site");
    let site = Http::new(move |request| {
        let page = if request.path.ends_with('/') { "index.html" } else { "" };
        let body = fs_err::read(format!("{}{}{page}", root.display(), request.path))?;
        Ok(Response {
            status: 200,
            headers: vec![("content-type".into(), "text/html".into())],
            body,
        })
    });
    for installer in ["pip", "uv"] {
        let Some(run) = install(&world, installer, &format!("{}/simple/a100@12.4/", site.url()))
        else {
            return;
        };
        run.succeeds();
        assert_eq!(
            world.targets(&format!("{}/{LIBRARY}", world.site(installer))),
            "sm_80 compute_75"
        );
    }
}
