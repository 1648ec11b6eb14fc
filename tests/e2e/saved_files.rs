//! Files and secrets as people save, type and paste them.

use crate::support::{
    Http, Response, Run, Terminal, World, cubin, fixture, fixture_digest, kpm_program, ptx,
};

const INSTALL: &str = "install acme/gemm --profile sm_90@12.4";

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

/// The same text, as editors and shells write it.
fn as_saved(text: &str) -> [(&'static str, Vec<u8>); 7] {
    let windows = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    let indented = text.lines().map(|line| format!("  {line} \t\n")).collect::<String>();
    [
        ("with a byte order mark", format!("\u{feff}{text}").into()),
        ("with CRLF", windows.clone().into()),
        ("by Notepad", marked.clone().into()),
        ("by PowerShell", utf16(&marked, u16::to_le_bytes)),
        ("as big-endian UTF-16", utf16(&marked, u16::to_be_bytes)),
        ("with no last line break", text.trim_end().into()),
        ("with stray space", format!("\n\n{indented}\n\n").into()),
    ]
}

/// Checks that `observe` gives the same however the file is saved, and puts the file back.
#[track_caller]
fn reads_alike<T: PartialEq + std::fmt::Debug>(
    terminal: &Terminal,
    file: &str,
    observe: impl Fn() -> T,
) {
    let (clean, expected) = (terminal.read(file), observe());
    for (how, bytes) in as_saved(&clean) {
        println!("{file}, saved {how}");
        terminal.write(file, bytes);
        assert_eq!(observe(), expected, "{file}, saved {how}");
    }
    terminal.write(file, clean);
}

fn packed(folder: &Terminal) -> String {
    folder.kpm("pack --json -o ../out.kpkg").succeeds().json()["release"].to_string()
}

/// Runs a shell's line, in which `$0` is kpm.
fn shell(terminal: &Terminal, line: &str) -> Run {
    Run::of(terminal.command("sh").args(["-c", line]).arg(kpm_program()))
}

#[test]
fn a_project_locks_installs_and_loads_however_its_files_are_saved() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_80").cubin("sm_90").publish();
    world.write("gpu.toml", "format = 1\napi = \"cuda\"\narch = \"sm_90\"\nruntime = \"12.4\"\n");
    world.append("kpm.toml", "[profiles]\ngpu = { file = \"gpu.toml\" }");
    world.kpm("install acme/gemm").succeeds();

    for file in ["kpm.toml", "kpm.lock", "gpu.toml"] {
        reads_alike(&world, file, || {
            let installed = world.changing_nothing(|| world.kpm("install --json").succeeds());
            (installed.stdout, world.load("acme/gemm", "kernels", Some("gpu")).unwrap())
        });
    }
    let edited = |bytes: Vec<u8>| {
        let user = world.cd("../edited");
        user.write("kpm.toml", bytes);
        user.write("gpu.toml", world.bytes("gpu.toml"));
        user.kpm("profile add old sm_80@12.2").succeeds();
        user.kpm("install --locked").succeeds();
        user.read("kpm.lock")
    };
    let expected = edited(world.bytes("kpm.toml"));
    for (how, bytes) in as_saved(&world.read("kpm.toml")) {
        assert_eq!(edited(bytes), expected, "{how}");
    }
}

#[test]
fn a_package_is_the_same_however_its_manifest_readme_and_key_are_saved() {
    let world = World::unconnected();
    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_90").folder();
    let key = folder.kpm_home().join("keys/default");
    for file in ["kpm.toml", key.to_str().unwrap()] {
        reads_alike(&folder, file, || packed(&folder));
    }
    // Space means something in Markdown and shifts PTX's bytes, so only the encodings are alike.
    let code = fs_err::read_to_string(fixture(&ptx("compute_75"))).unwrap();
    let folder = world.package("acme/ir", "1.0.0").made("k.ptx", &code).folder();
    for (file, text) in [("README.md", "# Résumé\n\nFast.\n"), ("k.ptx", &code)] {
        folder.write(file, text);
        let expected = packed(&folder);
        for (how, bytes) in as_saved(text).into_iter().take(5) {
            folder.write(file, bytes);
            assert_eq!(packed(&folder), expected, "{file}, saved {how}");
        }
    }
    let kernels = || folder.kpm("inspect k.ptx --json").json()["variants"][0]["kernels"].clone();
    folder.write("k.ptx", code);
    assert!(kernels().is_array());
    reads_alike(&folder, "k.ptx", kernels);
}

#[test]
fn a_package_is_the_same_however_its_manifest_is_typed() {
    let author = World::empty();
    author.write("bin/tile.cubin", fs_err::read(fixture(&cubin("sm_86"))).unwrap());
    author.write("include/fft.h", "");
    let clean = "[package]\nname = \"acme/fast-fft\"\nversion = \"1.0.0\"\n\
                 include = [\"include/fft.h\"]\n[modules.fft]\nshared_bytes = 65536\n\
                 targets = [\"sm_86\"]\n\
                 files = [{ path = \"bin/tile.cubin\", target = \"sm_86\" }]\n";
    author.write("kpm.toml", clean);
    let expected = packed(&author);
    for (from, to) in [
        ("[package]", "[ Package ]"),
        ("name =", "NAME\u{a0}="),
        ("acme/fast-fft", " Acme/Fast_FFT "),
        ("1.0.0", "v1.0.0 "),
        ("shared_bytes = 65536", "Shared-Bytes = \"65536\""),
        ("[\"sm_86\"]", "8.6"),
        ("[\"sm_86\"]", "\" SM86; \""),
        ("target = \"sm_86\"", "target = 8.6"),
        ("target = \"sm_86\"", "target = 86"),
        ("\"bin/tile.cubin\"", r"'bin\tile.cubin'"),
        ("\"bin/tile.cubin\"", r#"".\\bin\\*.cubin ""#),
        ("\"bin/tile.cubin\"", r#""bin\tile.cubin""#),
        ("\"include/fft.h\"", r#""include\fft.h""#),
        ("\"include/fft.h\"", r"'.\include\'"),
    ] {
        author.write("kpm.toml", clean);
        author.edit("kpm.toml", from, to);
        assert_eq!(packed(&author), expected, "{to}");
    }
    for (from, to, line, advice) in [
        ("\"1.0.0\"", "1.0", "line 3", "three numbers"),
        ("[\"sm_86\"]", "8", "line 7", "`8.0`"),
        ("bin/tile", r"bin\gemm", "line 8", "single quotes"),
        ("\"acme/fast-fft\"", "“acme/fast-fft”", "line 2", "straight quotes"),
    ] {
        author.write("kpm.toml", clean);
        author.edit("kpm.toml", from, to);
        author.kpm("pack").exits(1).says("kpm.toml").says(line).says(advice);
    }
    author.write("kpm.toml", [clean.as_bytes(), b"# caf\xe9\n"].concat());
    author.kpm("pack").exits(1).says("line 9").says("save the file as UTF-8");
}

#[test]
fn an_application_reads_every_manifest_that_an_install_does() {
    let world = World::new();
    let archive = world.package("acme/gemm", "1.0.0").cubin("sm_86").pack();
    world.package("acme/scan", "1.10.0").cubin("sm_86").publish();
    world.write("vendor/gemm.kpkg", world.bytes(&archive.path));
    world.edit("kpm.toml", "id =", "ID\u{a0}=");
    world.append(
        "kpm.toml",
        "[Profiles]\ngpu = 8.6\n[POLICY]\nUnpinned\u{a0}= 'Deny'\n[Dependencies]\n\
         'Acme/Scan' = 1.10\n'acme/gemm' = { Archive = 'vendor\\gemm.kpkg' }",
    );
    world.changing_nothing(|| world.kpm("update --dry-run").succeeds().prints("1.10.0"));
    world.kpm("install").succeeds();
    let loaded = world.load("acme/gemm", "kernels", Some("gpu")).unwrap();
    assert_eq!(loaded.digest, fixture_digest(&cubin("sm_86")));
    world.load("acme/gemm", "kernels", Some("sm_89@12.4")).unwrap_err().says("unpinned");
}

#[test]
fn a_typed_profile_loses_no_key_and_a_mistake_in_it_gets_its_line() {
    let world = World::unconnected();
    let folder = world.package("acme/gemm", "1.0.0").cubin("sm_86").folder();
    folder.edit("kpm.toml", "optional = false", "shared_bytes = 65536");
    packed(&folder);
    let explain = |profile: &str| {
        folder.write("gpu.toml", profile);
        folder.kpm("explain ../out.kpkg --profile gpu.toml")
    };
    explain("Format = 1\nAPI = 'CUDA'\nArch = 8.6\nRuntime = 12.4").succeeds().prints("sm_86@12.4");
    let small = "format = 1\napi = 'cuda'\narch = 'sm_86'\nruntime = 12\nShared-Bytes = '50000'";
    explain(small).exits(3).prints("50000");
    explain("format = 1\napi = 'hip'\narch = 'GFX942'\nruntime = 7.10").prints("gfx942@7.10");
    let mistaken = explain("format = 1\napi = 'cuda'\nruntime = '12.4'\narch = 8");
    mistaken.fails().says("gpu.toml").says("line 4").says("`8.0`");
    let misspelled = explain(&small.replace("Shared-Bytes", "shared_byte"));
    misspelled.fails().says("line 5").says("did you mean `shared_bytes`?");
}

#[test]
fn gpus_are_the_same_however_their_fleet_table_and_slim_record_are_saved() {
    let user = World::empty().env("KPM_DEVICES", "devices.toml");
    user.cuda_library("site/a.so", &["sm_80"]);
    user.record("site", "a-1", &["a.so"]);
    let slim_file = "site/a-1.dist-info/KPM_SLIM";
    user.write(slim_file, "sm_80@12.4\nsm_86@12.4\n");
    user.write(
        "fleet.csv",
        "name, compute_cap, driver_version\nA40, 8.6, 550.54\nX100, N/A, 650.1\n",
    );
    let table = "cuda = { version = 14.0, ptx = 10.0, Branch = '650' }\n[[NVIDIA]]\narch = 13.0\n\
                 first = 14\nshared-kib = 227\nproducts = 'x-100'\n";
    user.write("devices.toml", table);
    for file in ["fleet.csv", "devices.toml", slim_file] {
        reads_alike(&user, file, || {
            let run = user.kpm("check site -p fleet.csv").exits(3).prints("sm_86@12.4");
            run.prints("sm_130@14.0").says("it was slimmed for sm_80@12.4, sm_86@12.4").stdout
        });
    }
}

#[test]
fn a_library_and_a_launch_are_the_same_however_their_manifest_is_saved_or_typed() {
    let author = World::empty();
    author.cuda_library("out/prefix/lib/fft.so", &["sm_80"]);
    author.write(
        "k.ptx",
        ".version 8.0\n.target sm_80\n.entry k(.param .u32 n, .param .u64 x) { ret; }",
    );
    let library = [
        "[library]\nfolders = [\"out/prefix\"]\noptional = [\"lib/fft*\"]",
        "[Library]\nFolders = '.\\out\\prefix\\ '\nOPTIONAL = \"lib\\fft*\"",
    ];
    let launch = [
        "[modules.m]\nfiles = [\"k.ptx\"]\n[modules.m.kernels.k]\ngrid_multiplier = [2]\n\
         arguments = [\"n: i32\", \"x: *const f32[n + 1]\"]\nassumes = [\"n % 16 == 0\"]",
        "[modules.m]\nfiles = 'k.ptx'\n[modules.m.Kernels.k]\nGrid-Multiplier = '2'\n\
         Arguments = [' n:INT', 'x :\u{a0}* Const Float [n+1] ']\nassumes = 'n%16==0'",
    ];
    for [clean, careless] in [library, launch] {
        let package = "[package]\nname = 'acme/a'\nversion = '1.0.0'\n";
        author.write("kpm.toml", [package, clean].concat());
        reads_alike(&author, "kpm.toml", || packed(&author));
        let expected = packed(&author);
        author.write("kpm.toml", [package, careless].concat());
        assert_eq!(packed(&author), expected, "{careless}");
    }
}

#[test]
fn a_login_is_the_same_however_netrc_and_dockers_config_are_saved() {
    let site = Http::new(|request| {
        let headers = vec![("www-authenticate".into(), "Basic realm=\"a\"".into())];
        let is_known = request.header("authorization") == "Basic bWU6c2VjcmV0";
        Ok(Response { headers, ..Response::empty(if is_known { 404 } else { 401 }) })
    });
    let host = site.url().replace("http://", "");
    let user = World::empty().env("NETRC", "netrc").env("REGISTRY_AUTH_FILE", "config.json");
    let netrc = "machine 127.0.0.1\nlogin me password secret\n\n# for work\n";
    let config = format!(
        "{{\n\"credsStore\": null,\n\"auths\": {{\"{host}\": {{\"auth\": \"bWU6c2VjcmV0\"}}}}\n}}\n"
    );
    for (file, text, registry) in
        [("netrc", netrc, site.url()), ("config.json", &config, format!("oci://{host}/a"))]
    {
        let search = || user.kpm(&format!("search --registry {registry}"));
        let saved = as_saved(text).map(|(_, bytes)| bytes);
        for bytes in saved.into_iter().chain([text.replace('\n', "\r").into()]) {
            user.write(file, bytes);
            search().exits(1).says("there is no registry");
        }
        user.write(file, [text.as_bytes(), b"# caf\xe9"].concat());
        search().exits(1).says(file).says("line 5").says("as UTF-8").never_mentions("secret");
        user.write(file, "");
        search().exits(5);
    }
}

#[test]
fn folders_may_have_spaces_accents_and_brackets() {
    let home = World::empty().cd("José's Dokumente [2] 日本");
    let home = home.env("KPM_HOME", home.path("kpm home")).env("TMPDIR", home.path(""));
    let (author, user) = (home.cd("my kernels"), home.cd("mon projet é"));
    author.write("out é/a b.cubin", fs_err::read(fixture(&cubin("sm_90"))).unwrap());
    author.write("data/tünïng.json", "{}");
    author.write(
        "kpm.toml",
        "[package]\nname = 'acme/gemm'\nversion = '1.0.0'\ninclude = 'data'\n\
         [modules.kernels]\nfiles = ['out é\\*.cubin']\n",
    );
    author.kpm_with("registry init --namespace acme", &[&"../le dépôt"]).succeeds();
    author.kpm_with("publish --registry", &[&"..\\le dépôt\\"]).succeeds();
    user.kpm_with("registry add main", &[&home.path("le dépôt")]).succeeds();
    user.kpm(INSTALL).succeeds();
    let data = user.kpm("path acme/gemm data/tünïng.json").succeeds().stdout;
    assert_eq!(user.read(data.trim_end()), "{}");
    user.kpm_with("bundle", &[&"à livrer.kbundle"]).succeeds();
    for place in [user.clone(), home.env("KPM_PROJECT", user.path("à livrer.kbundle"))] {
        let loaded = place.load("acme/gemm", "kernels", Some("sm_90@12.4")).unwrap();
        assert_eq!(loaded.digest, fixture_digest(&cubin("sm_90")));
    }
}

#[test]
fn a_key_and_its_passphrase_survive_the_way_into_a_variable() {
    let (user, ci) = (World::empty(), World::empty());
    let id = user.kpm("key new").succeeds().id();
    // It has a key of its own, which must never sign in place of one that was given.
    ci.kpm("key new").succeeds();
    let key = user.read(user.kpm_home().join("keys/default"));
    let pasted = [" ", "\\n", "\\r\\n"].map(|end| format!("\"{}\"", key.replace('\n', end)).into());
    for bytes in as_saved(&key).map(|(_, bytes)| bytes).into_iter().chain(pasted) {
        ci.write("secret", bytes);
        let shown = shell(&ci, "KPM_SIGNING_KEY=$(cat secret) \"$0\" key show");
        assert_eq!(shown.succeeds().id(), id);
    }

    let locked = World::empty();
    let id = locked.env("KPM_KEY_PASSPHRASE", "open sésame").kpm("key new --passphrase").id();
    let notepad = locked.env("KPM_KEY_PASSPHRASE", "\u{feff}open sésame \r\n");
    assert_eq!(notepad.kpm("key show").succeeds().id(), id);
    locked.write("secret", utf16("\u{feff}open sésame", u16::to_le_bytes));
    let powershell = shell(&locked, "KPM_KEY_PASSPHRASE=$(cat secret) \"$0\" key show");
    powershell.exits(1).says("$KPM_KEY_PASSPHRASE is not UTF-8").never_mentions("open");
}

#[test]
fn a_token_survives_being_saved_or_pasted() {
    let world = World::unconnected();
    let root = world.path(World::REGISTRY);
    let http = Http::new(move |request| {
        if !request.headers.contains(&("authorization".into(), "Bearer s3cret==".into())) {
            return Ok(Response::empty(401));
        }
        Ok(Response { body: fs_err::read(root.join(&request.path[1..]))?, ..Response::empty(200) })
    });
    let url = http.url();
    let pasted = ["\"s3cret==\" \r\n", "'s3cret=='", "bearer  s3cret==", "\u{a0}s3cret==\u{a0}"];
    let saved = as_saved("s3cret==\n").map(|(_, bytes)| bytes);
    for bytes in saved.into_iter().chain(pasted.map(Vec::from)) {
        world.write("token", bytes);
        shell(&world, &format!("\"$0\" login {url} <token")).succeeds();
    }
    world.write("token", "s3cret==\nnext line\n");
    let two_lines = shell(&world, &format!("\"$0\" login {url} <token"));
    two_lines.exits(1).says("line break").never_mentions("s3cret");
    world.kpm(&format!("logout {url}")).succeeds();

    let search = format!("search --registry {url}");
    for list in ["URL=s3cret==\r\n", " \"URL/=s3cret==\"", "URL=\u{feff}s3cret==", "URL='s3cret=='"]
    {
        world.env("KPM_TOKENS", list.replace("URL", &url)).kpm(&search).succeeds();
    }
    world.write("token", utf16("\u{feff}s3cret==", u16::to_le_bytes));
    let powershell = shell(&world, &format!("KPM_TOKENS={url}=$(cat token) \"$0\" {search}"));
    powershell.exits(1).says("outside ASCII").never_mentions("s3cret");
}

#[test]
fn a_merge_conflict_is_named_and_its_advice_works() {
    let world = World::new();
    world.package("acme/gemm", "1.0.0").cubin("sm_90").publish();
    world.package("acme/scan", "1.0.0").cubin("sm_90").publish();
    world.kpm(INSTALL).succeeds();
    let (manifest, ours) = (world.read("kpm.toml"), world.read("kpm.lock"));
    let (common, gemm) = ours.split_at(ours.find("[packages").unwrap());
    let (line, scan) = (common.lines().count() + 1, gemm.replace("gemm", "scan"));
    let commands = ["install", "install --locked", "lock", "update", "list", "export out"];

    let conflict =
        format!("{common}<<<<<<< HEAD\n{gemm}||||||| base\n=======\n{scan}>>>>>>> scan\n");
    let half_mended = format!("{common}=======\n{scan}>>>>>>> scan\n");
    for text in [conflict.replace('\n', "\r\n"), half_mended, conflict] {
        world.write("kpm.lock", text);
        for command in commands {
            let refused = world.changing_nothing(|| world.kpm(command)).exits(1).says("kpm.lock");
            refused.says(&format!("line {line} ")).says("git checkout --ours kpm.lock");
        }
    }
    world.load("acme/gemm", "kernels", Some("sm_90")).unwrap_err().says("merge conflict");

    world.write("kpm.lock", &ours);
    let dependency = "\"acme/gemm\" = \"1.0.0\"\n";
    let both = [dependency, &dependency.replace("gemm", "scan")];
    world.edit(
        "kpm.toml",
        dependency,
        &format!("<<<<<<< HEAD\n{}=======\n{}>>>>>>> scan\n", both[0], both[1]),
    );
    let line = manifest.lines().position(|line| line == dependency.trim_end()).unwrap() + 1;
    for command in commands {
        let refused = world.changing_nothing(|| world.kpm(command)).exits(1).says("kpm.toml");
        refused.says(&format!("line {line} marks an unresolved merge conflict")).says("delete");
    }
    world.write("kpm.toml", manifest.replace(dependency, &both.concat()));
    world.kpm("install").succeeds();
    assert_eq!(world.locked(), ["acme/gemm 1.0.0", "acme/scan 1.0.0"]);
}
