//! What `--json` prints is kept for ever. These snapshots may gain fields, and never lose one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

use crate::support::{
    Run, Terminal, World, cubin, files_under, fixture, kpm_program, repository, tool,
    with_changed_byte,
};
use crate::triton::Python;

/// Stored documents and maps, whose keys are not the report's own, and the values in a `diff`.
const OPAQUE: [&str; 7] = [
    ".requirement",
    ".details",
    ".entries",
    ".passed_over",
    ".grants",
    "].changes[].old",
    "].changes[].new",
];

/// For each object, by its path, the types that each of its fields was seen to have.
type Shape = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

/// Notes the fields of every object in `value`, and gives its own type.
fn note(shape: &mut Shape, path: &str, value: &Value) -> BTreeSet<String> {
    let name = match value {
        _ if OPAQUE.iter().any(|end| path.ends_with(end)) => "any",
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(items) if items.is_empty() => "[]",
        Value::Array(items) => {
            let types = items.iter().flat_map(|item| note(shape, &format!("{path}[]"), item));
            return types.map(|name| format!("[{name}]")).collect();
        }
        Value::Object(fields) => {
            for (field, value) in fields {
                let types = note(shape, &format!("{path}.{field}"), value);
                shape
                    .entry(path.into())
                    .or_default()
                    .entry(field.into())
                    .or_default()
                    .extend(types);
            }
            "object"
        }
    };
    [name.to_owned()].into()
}

/// The shape of each command's reports, over all the runs of it.
#[derive(Default)]
struct Reports(BTreeMap<String, Shape>);

impl Reports {
    #[track_caller]
    fn run(&mut self, terminal: &Terminal, command: &str, arguments: &str) -> Value {
        self.exiting(0, terminal, command, arguments)
    }

    #[track_caller]
    fn exiting(&mut self, code: i32, terminal: &Terminal, command: &str, arguments: &str) -> Value {
        self.add(command, terminal.kpm(&format!("{command} {arguments} --json")).exits(code).json())
    }

    fn add(&mut self, command: &str, report: Value) -> Value {
        assert!(report.is_object(), "`kpm {command}` printed {report}");
        note(self.0.entry(command.into()).or_default(), "", &report);
        report
    }

    fn assert_documented(&self) {
        let page = fs_err::read_to_string(repository().join("docs/reference/json.md")).unwrap();
        let words: BTreeSet<_> = page.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        for (command, shape) in &self.0 {
            assert!(page.contains(&format!("`{command}`")), "json.md lacks `{command}`");
            for field in shape.values().flat_map(BTreeMap::keys) {
                assert!(words.contains(&**field), "json.md lacks `{field}` of `{command}`");
            }
        }
    }
}

impl fmt::Display for Reports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (command, shape) in &self.0 {
            writeln!(f, "kpm {command}")?;
            for (path, fields) in shape {
                for (field, types) in fields {
                    let known = types.iter().filter(|name| *name != "[]" || types.len() == 1);
                    let types = known.map(String::as_str).collect::<Vec<_>>().join(" | ");
                    writeln!(f, "  {path}.{field}: {types}")?;
                }
            }
        }
        Ok(())
    }
}

/// Publishes two versions of `acme/gemm`.
fn author(reports: &mut Reports, world: &World) {
    let author = &world.author;
    reports.run(author, "new", "acme/blas");
    reports.run(&author.cd("blas"), "build", "");
    reports.run(&author.cd("blas"), "test", "--api cpu");
    reports.run(&author.cd("blas"), "pack", "-o blas.kpkg");
    reports.run(&author.cd("blas"), "inspect", "blas.kpkg");
    reports.run(&author.cd("blas"), "verify", "blas.kpkg");

    let fatbin = fs_err::read(fixture("nvidia/cuda12.9/kernels.speed.fatbin")).unwrap();
    let host = fs_err::read(fixture("cpu/kernels.x86-64.so")).unwrap();
    author.write("lib.so", [&host[..], &fatbin, &fatbin[..500]].concat());
    reports.run(author, "import", "lib.so --name acme/all --version 1.0.0 -o all");

    if let Some(python) = Python::with_triton("TRITON") {
        let builder = author.with_nvidia("sm_90", "13.0", "580.65.06");
        reports.add("record", python.record(&builder, "1.0.0 --json", "1024").succeeds().json());
    }

    let gemm = |version| world.package("acme/gemm", version).cubin("sm_90").ptx("compute_75");
    gemm("1.0.0").publish_tested("");
    let registry = format!("--registry ../{}", World::REGISTRY);
    reports.run(&gemm("1.1.0").cubin("sm_80").folder(), "publish", &registry);
}

fn consume(reports: &mut Reports, user: &Terminal) {
    let gpu = user.with_nvidia("sm_90", "12.4", "550.54.14");
    reports.run(&gpu, "device", "--api cuda,hip");
    reports.run(user, "registry add", &format!("main {}", World::REGISTRY));
    reports.run(user, "search", "");
    reports.run(user, "install", "acme/gemm@1.0.0 --profile sm_90@12.4");
    reports.run(user, "profile add", "next sm_120@13.0");
    reports.run(user, "profile list", "");
    reports.run(user, "profile remove", "next");
    reports.run(user, "list", "");
    reports.run(user, "export", "out --profile sm_90");
    reports.run(user, "bundle", "app.kbundle");
    reports.run(user, "inspect", "acme/gemm");
    reports.exiting(3, user, "explain", "acme/gemm --profile sm_90 --profile sm_70@12.4");
    reports.run(user, "diff", "acme/gemm@1.0.0 acme/gemm@1.1.0");
    user.write("k.cubin", fs_err::read(fixture(&cubin("sm_90"))).unwrap());
    reports.run(user, "inspect", "k.cubin");
    user.cuda_library("site/libk_sm80.so", &["sm_80"]);
    user.cuda_library("site/libk_sm90.so", &["sm_90"]);
    user.record("site", "k-1.0", &["libk_sm80.so", "libk_sm90.so"]);
    user.write("site/cut.whl", "PK\x03\x04");
    reports.run(user, "slim", "site -p a100@12.9 --dry-run");
    reports.run(user, "slim", "k.cubin -p a100@12.9 -o slim.cubin");
    reports.exiting(3, user, "check", "site k.cubin -p a100@12.9");
    reports.run(user, "diff", "k.cubin k.cubin");

    user.edit("kpm.toml", "=1.0.0", "1");
    reports.run(user, "update", "--dry-run");
    user.append("kpm.toml", "[budgets.\"acme/gemm\"]\nregisters = 1");
    reports.exiting(3, user, "check", "-p sm_90 -p sm_120@13.0 -p gfx942@6.4");
    reports.run(user, "remove", "acme/gemm");
    user.edit("kpm.toml", "[dependencies]", "[dependencies]\n\"acme/headers\" = \"1\"");
    reports.run(user, "lock", "");
    user.kpm("install").succeeds();
    reports.run(user, "path", "acme/headers");

    reports.run(user, "store", "");
    reports.run(user, "store gc", "--dry-run");
    let mut files = files_under(&user.store()).into_iter();
    let blob = files.find(|file| file.components().any(|it| it.as_os_str() == "blobs")).unwrap();
    with_changed_byte(&blob, 0, || drop(reports.run(user, "store verify", "")));
}

fn serve(reports: &mut Reports, world: &World) {
    let (operator, registry) = (&world.author, format!("--registry {}", World::REGISTRY));
    let rights = format!("ci --read acme --publish acme --expires 1d {registry}");
    let token = reports.run(operator, "token create", &rights)["token"].clone();
    reports.run(operator, "token list", &registry);

    let line = format!("serve {} --listen 127.0.0.1:0 --json", World::REGISTRY);
    let mut server = operator.start(&line);
    let report = server.until("its report", |it| serde_json::from_str(&it.stdout()).ok());
    let url = reports.add("serve", report)["url"].as_str().unwrap().to_owned();
    let mut login = world.command("sh");
    login.args(["-c", "echo \"$1\" | \"$0\" login \"$2\" --json"]);
    login.arg(kpm_program()).args([token.as_str().unwrap(), &url]);
    reports.add("login", Run::of(&mut login).succeeds().json());
    reports.run(world, "logout", &url);
    reports.run(operator, "token delete", &format!("ci {registry}"));
    reports.run(operator, "mirror", &format!("{} copy", World::REGISTRY));
}

fn govern(reports: &mut Reports, world: &World) {
    let owner = &world.author;
    reports.run(owner, "registry init", "other --namespace acme");
    reports.run(owner, "key show", "");
    for name in ["second", "third"] {
        reports.run(owner, "key new", name);
    }
    let grant = format!("studio {}", world.publisher_id);
    for (command, arguments) in [
        ("key add", "second"),
        ("key threshold", "1"),
        ("key retire", "second"),
        ("key revoke", "second --yes"),
        ("yank", "acme/gemm@1.0.0 --reason slow"),
        ("yank", "acme/gemm@1.0.0 --undo"),
        ("registry key add", "third"),
        ("registry key threshold", "1"),
        ("registry key retire", "third"),
        ("registry key revoke", "second --endorse 4"),
        ("registry grant", &grant),
        ("registry expiry", "--root 2999-01-01 --max-head-age 7d"),
        ("registry refresh", ""),
        ("registry gc", ""),
        ("purge", "acme/gemm@1.0.0"),
        ("registry revoke", "acme/gemm@1.1.0"),
        ("registry recover", ""),
        ("registry show", ""),
    ] {
        reports.run(owner, command, &format!("{arguments} --registry {}", World::REGISTRY));
    }
    // These all print the root, so one entry stands for them.
    let shown = reports.0["registry show"].clone();
    for (command, shape) in &mut reports.0 {
        if command != "registry show" && shape[""].contains_key("root_version") {
            assert!(shape[""].keys().eq(shown[""].keys()), "`kpm {command}` is unlike `show`");
            shape.clear();
        }
    }
}

/// The commands that have no subcommands, as `key-new`.
fn all_commands(reports: &mut Reports, user: &Terminal) -> BTreeSet<String> {
    reports.run(user, "completions", "bash");
    reports.run(user, "man", "");
    reports.run(user, "man", "-o man");
    let pages = files_under(&user.path("man"));
    let names = pages.iter().filter_map(|page| page.file_stem()?.to_str()?.strip_prefix("kpm-"));
    let is_group = |name: &&str| names.clone().any(|other| other.starts_with(&format!("{name}-")));
    names.clone().filter(|name| !is_group(name)).map(String::from).collect()
}

#[test]
fn every_command_keeps_its_fields_and_their_types() {
    let (world, mut reports) = (World::unconnected(), Reports::default());
    world.package("acme/headers", "1.0.0").data("k.h", "int k;").publish();
    author(&mut reports, &world);
    consume(&mut reports, &world);
    serve(&mut reports, &world);
    govern(&mut reports, &world);

    let mut untried = all_commands(&mut reports, &world);
    untried.retain(|name| !reports.0.contains_key(&name.replace('-', " ")));
    assert_eq!(Vec::from_iter(untried), ["freeze"], "a command's JSON is not pinned");
    reports.assert_documented();
    insta::assert_snapshot!(reports);
}

/// Apart, since it takes a compiler.
#[test]
fn freeze_keeps_its_fields_and_their_types() {
    let Some(ptxas) = tool("PTXAS_12") else { return };
    let (world, mut reports) = (World::new(), Reports::default());
    world.package("acme/gemm", "1.0.0").ptx("compute_75").publish();
    world.kpm("install acme/gemm --profile sm_120@12.9").succeeds();
    reports.add("freeze", world.kpm_with("freeze --json --compiler", &[&ptxas]).succeeds().json());
    reports.assert_documented();
    insta::assert_snapshot!(reports);
}
