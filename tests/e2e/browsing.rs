//! The web pages in a real browser, and `kpm search`.

use std::collections::BTreeSet;
use std::sync::Arc;

use kpm_registry::storage::Folder;
use kpm_registry::{Client, Writer};
use kpm_signing::PrivateKey;
use serde_json::json;

use crate::support::{Browser, Fault, Http, Terminal, World};

const MARKUP: &str = "<script>document.title = 'ran'</script><img src=x>";

/// `acme/gemm` in two versions, `acme/fast-gemm`, and `acme/secret`.
fn stock(world: &World) {
    let publish = |folder: Terminal, description: &str, readme: &str| {
        folder.edit("kpm.toml", "[package]", &format!("[package]\ndescription = {description:?}"));
        folder.write("README.md", readme);
        folder.kpm_with("publish --registry", &[&world.path(World::REGISTRY)]).succeeds();
    };
    let gemm = |version| world.package("acme/gemm", version).cubin("sm_90").ptx("compute_75");
    publish(gemm("1.0.0").folder(), "Old", "");
    let readme = format!("# Usage\n\n{MARKUP}\n\n[link](javascript:alert(1))\n\n|a|\n|-:|\n|1|\n");
    publish(gemm("1.1.0").folder(), &format!("Matrix products {MARKUP}"), &readme);
    let fast = world.package("acme/fast-gemm", "2.0.0").hsaco("gfx942");
    publish(fast.depends_on("acme/gemm", "1").folder(), "Faster\nacme/fake 9.9.9", "");
    publish(world.package("acme/secret", "0.1.0").cubin("sm_80").folder(), "A gemm too", "");
}

fn found(terminal: &Terminal, arguments: &str) -> Vec<String> {
    let report = terminal.kpm(&format!("search --json {arguments}")).succeeds().json();
    let packages = report["packages"].as_array().unwrap().iter();
    packages.map(|package| package["name"].as_str().unwrap().to_owned()).collect()
}

fn operate(world: &World, command: &str) -> String {
    let run = world.author.kpm(&format!("{command} --registry {}", World::REGISTRY));
    run.succeeds().stdout.trim().to_owned()
}

#[test]
fn search_ranks_names_first_and_needs_only_a_static_site() {
    let (world, http) = World::over_http();
    stock(&world);

    assert_eq!(found(&world, "GEMM"), ["acme/gemm", "acme/fast-gemm", "acme/secret"]);
    assert_eq!(found(&world, "gemm gfx942"), ["acme/fast-gemm"]);
    assert_eq!(found(&world, "cuda --registry ../../registry"), ["acme/gemm", "acme/secret"]);
    for (words, expected) in [
        ("H100", "acme/gemm"),
        ("sm90 gemm", "acme/gemm"),
        ("NVIDIA RTX 5090 matrix", "acme/gemm"),
        ("sm_86", "acme/gemm acme/secret"),
        ("amd", "acme/fast-gemm"),
        ("mi300x saxpy", "acme/fast-gemm"),
        ("usage", "acme/gemm"),
        ("p100", ""),
    ] {
        assert_eq!(found(&world, words).join(" "), expected, "{words}");
    }
    let run = world.kpm("search fast_gemm").succeeds();
    assert_eq!(run.stdout, "acme/fast-gemm  2.0.0  HIP  Faster acme/fake 9.9.9\n");
    world.kpm("search fft").succeeds().says("no package");

    let search = || world.kpm("search").succeeds().prints("acme/gemm");
    http.with_fault("acme/secret/", Fault::Status(403), search).never_mentions("secret");
    http.with_fault("acme/secret/", Fault::ChangeByte, search).says("passed over `acme/secret`");
}

#[test]
fn a_customer_logs_in_searches_and_opens_a_package_under_a_sub_path() {
    let world = World::unconnected();
    let Some(mut browser) = Browser::start(&world) else { return };
    stock(&world);
    let token = operate(&world, "token create studio --no-ir --read acme/gemm,acme/fast-gemm");
    let server = world.author.serve(&format!("{} --base-path /kernels", World::REGISTRY));
    let url = format!("{}/kernels", server.url.trim_end_matches("/kernels"));

    browser.open(&format!("{url}/p/acme/gemm"));
    browser.fill("[name=token]", "kpm_studio_wrong");
    browser.follow(".login button");
    browser.shows("[role=alert]", "not valid");
    browser.fill("[name=token]", &token);
    browser.follow(".login button");
    assert_eq!(browser.url(), format!("{url}/p/acme/gemm"));
    let cookie = &browser.cookies()[0];
    let attributes = [&cookie["httpOnly"], &cookie["sameSite"], &cookie["path"]];
    assert_eq!(json!(attributes), json!([true, "Lax", "/kernels"]));
    browser.take_errors();

    browser.follow(".brand");
    browser.fill("[name=q]", "gemm");
    browser.follow(".hero button");
    let customer = world.env("KPM_TOKENS", format!("{url}={token}"));
    assert_eq!(browser.texts(".results a"), ["acme/gemm", "acme/fast-gemm"]);
    assert_eq!(browser.texts(".results a"), found(&customer, &format!("gemm --registry {url}")));

    browser.follow(".results li:last-child a");
    browser.follow("#dependencies a");
    browser.shows("h1", "acme/gemm 1.1.0");
    browser.shows("#publisher", &world.publisher_id);
    browser.shows(".grid tr", "H100 sm_90 No driver ✕ No ✓ Binary");
    browser.shows(".grid tr", "A100 sm_80 No driver ✕ No");
    browser.shows("#devices", "Your token excludes IR");
    browser.shows("#devices", "no code made for AMD or Intel GPUs");
    let setup = browser.texts("#install textarea").remove(0);
    let commands = Vec::from_iter(setup.split(" && "));
    assert_eq!(commands[0], format!("kpm login {url}"));
    customer.kpm(commands[1].trim_start_matches("kpm ")).succeeds();
    customer
        .kpm(&format!("{} --profile sm_90@13.0", commands[2].trim_start_matches("kpm ")))
        .succeeds();

    browser.follow("#targets a");
    browser.fill(".filters [name=q]", "SAXPY");
    browser.follow(".filters button");
    assert_eq!(browser.texts("#kernels tbody code"), ["saxpy"]);
    browser.shows("#kernels td", "100% at 256 threads");
    assert_eq!(browser.take_errors(), json!([]));

    // A package that exists and one that does not are refused alike.
    for hidden in ["secret", "absent"] {
        browser.open(&format!("{url}/p/acme/{hidden}"));
        browser.shows("main", "403 You may not see this");
    }
    browser.follow("#logout");
    browser.shows("h1", "Log in");
    assert_eq!(browser.cookies(), json!([]));
}

#[test]
fn what_a_publisher_wrote_stays_text_and_fits_a_phone() {
    let world = World::unconnected();
    let Some(browser) = Browser::start(&world) else { return };
    stock(&world);
    let server = world.author.serve(&format!("{} --public", World::REGISTRY));
    browser.set_width(360);

    let package = "/p/acme/gemm/1.1.0";
    let tabs = ["/kernels?q=%22%3E%3Cscript%3E", "/kernels", "/versions", ""];
    let pages = tabs.map(|tab| format!("{package}{tab}"));
    for path in ["/".into(), "/?q=%3Cscript%3E".into()].iter().chain(&pages) {
        browser.open(&format!("{}{path}", server.url));
        browser.shows("main", MARKUP);
        assert!(browser.texts("script, main img, [href^=javascript]").is_empty(), "{path}");
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= 360"), true, "{path}");
        let is_whole = "[...document.querySelectorAll('.scroll')].every(it => it.scrollWidth <= it.clientWidth)";
        assert_eq!(browser.eval(is_whole), true, "{path}");
    }
    browser.shows(".grid th", "H100 sm_90");
    browser.shows("#readme pre", MARKUP);
    assert_eq!(browser.eval("document.title"), "acme/gemm 1.1.0 · kpm");
    assert_eq!(browser.take_errors(), json!([]));

    // Were a script to get into a page, the policy would stop it.
    let script = "Object.assign(document.createElement('script'), { text: 'window.ran = 1' })";
    assert_eq!(browser.eval(&format!("(document.body.append({script}), !window.ran)")), true);
}

#[tokio::main(flavor = "current_thread")]
async fn yank_gemm_and_revoke_secret(world: &World) -> Result<(), Box<dyn std::error::Error>> {
    let storage = Arc::new(Folder::new(world.path(World::REGISTRY)));
    let client = Client::new(storage.clone());
    let head = client.head(None).await?;
    let key = |folder| {
        let files = fs_err::read_dir(world.author.kpm_home().join(folder)).unwrap();
        let mut texts = files.filter_map(|file| fs_err::read_to_string(file.ok()?.path()).ok());
        texts.find_map(|text| PrivateKey::from_openssh(&text, None).ok()).unwrap()
    };
    let writer = Writer::new(storage, head.roots().id(), key("index-keys"));
    writer.yank(&"acme/gemm".parse()?, &"1.1.0".parse()?, Some("<b>slow</b>")).await?;

    let namespace = client.namespace(&head, &"acme".parse()?).await?;
    let secret = client.package(&namespace, &"acme/secret".parse()?).await?.versions[0].release;
    let roots = head.roots().clone();
    let roots =
        roots.extend(&[key("keys")], |next| next.link.revoked.releases = [secret].into())?;
    writer.update_roots(&roots).await?;
    Ok(())
}

#[test]
fn yanks_revocations_and_missing_pages_are_explained() {
    let world = World::unconnected();
    let Some(mut browser) = Browser::start(&world) else { return };
    stock(&world);
    let server = world.author.serve(&format!("{} --public", World::REGISTRY));
    let open = |browser: &Browser, path: &str| browser.open(&format!("{}{path}", server.url));
    open(&browser, "/");
    browser.shows(".results h2", "acme/gemm 1.1.0");

    yank_gemm_and_revoke_secret(&world).unwrap();
    open(&browser, "/");
    assert_eq!(browser.texts(".results h2"), ["acme/fast-gemm 2.0.0", "acme/gemm 1.0.0"]);
    open(&browser, "/p/acme/gemm/1.0.0/versions");
    browser.shows("#versions tr", "1.1.0 yanked <b>slow</b>");
    browser.follow("#versions a");
    browser.shows(".notice", "This version is yanked: <b>slow</b>");
    assert!(browser.texts("textarea").is_empty());
    browser.follow("#better a");
    browser.shows("h1", "acme/gemm 1.0.0");
    open(&browser, "/p/acme/gemm/");
    browser.shows("h1", "acme/gemm 1.0.0");
    open(&browser, "/p/acme");
    assert_eq!(browser.texts(".results a").len(), 2);

    for version in ["1.2.0", "1.3.0"] {
        world.package("acme/secret", version).cubin("sm_80").publish();
    }
    for old in ["0.1.0", "1.2.0"] {
        open(&browser, &format!("/p/acme/secret/{old}"));
        browser.shows("#better a", "1.3.0");
    }

    open(&browser, "/p/acme/secret/0.1.0");
    browser.shows("main", "410 This release was revoked");
    for missing in ["/p/acme/fft", "/p/acme/gemm/3.0.0", "/p/acme/gemm/x", "/p/%ff/a", "/other"] {
        open(&browser, missing);
        browser.shows("main", "404 There is no such page");
    }
}

#[test]
fn install_commands_use_the_address_that_a_proxy_was_asked_for() {
    let world = World::unconnected();
    let Some(browser) = Browser::start(&world) else { return };
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    let server = world.author.serve(&format!("{} --public", World::REGISTRY));

    let direct = server.url.replace("http:", "https:");
    for (host, expected) in [("a.test", " https://a.test --id"), ("a;b", &direct)] {
        browser.send_headers(json!({ "x-forwarded-host": host, "x-forwarded-proto": "https" }));
        browser.open(&format!("{}/p/acme/gemm", server.url));
        browser.shows("#install textarea", expected);
    }
}

#[test]
fn many_kernels_are_paged() {
    let world = World::unconnected();
    let Some(mut browser) = Browser::start(&world) else { return };
    let entries: String = (0..230).map(|n| format!(".entry k{n:03}() {{ ret; }}\n")).collect();
    let ptx = format!(".version 8.0\n.target sm_75\n.address_size 64\n{entries}");
    world.package("acme/many", "1.0.0").made("many.ptx", ptx).publish();
    let server = world.author.serve(&format!("{} --public", World::REGISTRY));

    browser.open(&format!("{}/p/acme/many/1.0.0/kernels?q=k", server.url));
    let mut seen = browser.texts("#kernels tbody code");
    while !browser.texts("[rel=next]").is_empty() {
        browser.follow("[rel=next]");
        seen.extend(browser.texts("#kernels tbody code"));
    }
    browser.shows(".pager", "Page 3 of 3");
    assert_eq!(seen, (0..230).map(|n| format!("k{n:03}")).collect::<Vec<_>>());
}

#[test]
fn another_site_cannot_log_a_browser_in() {
    let world = World::unconnected();
    let Some(mut browser) = Browser::start(&world) else { return };
    let token = operate(&world, "token create other");
    let server = world.author.serve(World::REGISTRY);
    let form = format!(
        "<!doctype html><form method=post action={}/login><button name=token value={token}>Go",
        server.url
    );
    world.write("site/form.html", form);
    let site = Http::folder(world.path("site"));

    browser.open(&format!("{}/form.html", site.url()));
    browser.follow("button");
    browser.shows("main", "400 That request was refused");
    assert_eq!(browser.cookies(), json!([]));
}

#[test]
fn each_gpus_row_is_what_kpm_install_does_and_a_keyboard_reaches_it() {
    let world = World::unconnected();
    let Some(browser) = Browser::start(&world) else { return };
    world
        .package("acme/core", "1.0.0")
        .cubin("sm_80")
        .cubin("sm_90")
        .data("table", "1 2")
        .publish();
    let gemm = world.package("acme/gemm", "1.0.0").cubin("sm_90").ptx("compute_75");
    gemm.module("wide").optional().cubin("sm_90a").depends_on("acme/core", "1").publish();
    world.author.cuda_library("tree/ops/lib.so", &["sm_80 sm_90 compute_75"]);
    let wheel = world.author.wheel("acme_ops-1.0-py3-none-any", "", &["ops/lib.so"]);
    operate(&world, &format!("publish {wheel}"));
    let server = world.author.serve(&format!("{} --public", World::REGISTRY));
    browser.set_width(390);

    let all = "[...document.querySelectorAll('.devices li')].map(it => \
        ['code', '.bar span', '.size', 'textarea'].map(part => it.querySelector(part)?.textContent ?? ''))";
    for name in ["acme/ops", "acme/gemm"] {
        browser.open(&format!("{}/p/{name}", server.url));
        let rows: Vec<[String; 4]> = serde_json::from_value(browser.eval(all)).unwrap();
        let verdicts = BTreeSet::from_iter(rows.iter().map(|row| &*row[1]));
        assert_eq!(verdicts, ["Binary", "From IR", "No"].into());
        for [profile, verdict, size, command] in rows {
            let user = world.other_machine(&format!("{}-{profile}", &name[5..]));
            user.kpm(&format!("registry add main {}", server.url)).succeeds();
            if name == "acme/ops" && user.venv(".venv").is_none() {
                return;
            }
            if verdict == "No" {
                user.kpm(&format!("install {name} --profile {profile}")).exits(3);
                continue;
            }
            let run =
                user.kpm(&format!("{} --json", command.trim_start_matches("kpm "))).succeeds();
            let fetched = indicatif::DecimalBytes(run.json()["fetched_bytes"].as_u64().unwrap());
            let did = (fetched.to_string(), run.stderr.contains("IR fallback"));
            assert_eq!(did, (size, verdict == "From IR"), "{command}");
        }
    }

    let copied = || {
        browser.tab_to("textarea");
        browser.press("\u{e009}a");
        let text =
            "(it => it.value.slice(it.selectionStart, it.selectionEnd))(document.activeElement)";
        browser.eval(text).as_str().unwrap().to_owned()
    };
    browser.open(&format!("{}/p/acme/ops", server.url));
    assert!(copied().starts_with("kpm registry add 127-0-0-1-"));
    browser.tab_to("summary");
    browser.press("\u{e007}");
    assert_eq!(copied(), "kpm install acme/ops --profile sm_75@12.9");
    let index = format!("{}/simple/sm_75@12.9/", server.url);
    assert_eq!(copied(), format!("pip install 'acme-ops==1.0' --extra-index-url \"{index}\""));

    browser.open(&format!("{}/p/acme/gemm/1.0.0/kernels?target=sm_90&q=saxpy", server.url));
    assert_eq!(browser.texts("#kernels th small:last-child"), ["sm_90", "sm_90a"]);
    browser.open(&format!("{}/p/acme/ops/1.0.0/kernels?target=h100&q=saxpy", server.url));
    browser.shows("#kernels th small", "sm_90");
}
