//! The manual's `sh` blocks. Each runs by itself, in a copy of one scene.

use super::{blocks, pages, path_with};
use crate::support::{OciRegistry, Run, S3, Terminal, World, repository, tool};

const URL: &str = "https://kernels.example.com";
const BUCKET: &str = "s3://acme-kernels/";
const OCI_HOST: &str = "registry.example.com";

/// A registry with `acme/blas`, the folder that it was published from, and a project that uses it.
const SCENE: &str = r#"
kpm key new
kpm registry init srv/kernels --namespace acme
cp -R "$REPO"/examples/blas blas
(cd blas && mkdir include && touch include/blas.h
 sed -i 's|^name = .*|name = "acme/blas"\ninclude = ["include/*.h"]|' kpm.toml
 kpm registry add main ../srv/kernels
 kpm publish --registry main)
(mkdir app && cd app
 kpm registry add main ../srv/kernels
 kpm install acme/blas --profile h100@12.4)
"#;

/// `kpm serve` runs only until it has printed its URL, and pip installs into `.venv`.
const SHELL: &str = r#"
set -eo pipefail
pip() { "$PYTHON" -m pip --python .venv --isolated --disable-pip-version-check --no-input "$@"; }
kpm() {
    [ "$1" = serve ] || { command kpm "$@"; return; }
    coproc { exec kpm "$@" --listen 127.0.0.1:0; }
    read -r <&"${COPROC[0]}"
    kill "$COPROC_PID"
    wait
}
"#;

const NO_REGISTRY: &str = "rm -r srv; cd blas";
const NEXT_VERSION: &str = "cd blas; sed -i 's/1.0.0/1.2.1/' kpm.toml";
const ON_A_NEWER_GPU: &str = "cd app; kpm profile add next sm_120@12.9";
const IN_A_VENV: &str = r#"cd app; "$PYTHON" -m venv --without-pip .venv"#;
const PUBLISH_OPS: &str = "kpm publish dist/*.whl --registry main";

/// What comes before the block that has this text. Any other block starts in the project.
const PREPARATIONS: &[(&str, &[&str])] = &[
    ("kpm new acme/blas", &["rm -r srv blas kpm-home"]),
    ("kpm registry init /srv", &[NO_REGISTRY]),
    ("kpm registry init s3", &["mkdir -p mnt/shared/tokens"]),
    ("kpm test --all-variants", &[NEXT_VERSION]),
    ("kpm path acme/blas", &["cd app; echo '#include <blas.h>\nint main() {}' > main.c"]),
    ("# the publisher\n", &[NEXT_VERSION, "sed -i /^main/d kpm.toml"]),
    (
        "studio/blas-frozen",
        &[ON_A_NEWER_GPU, r#"kpm registry grant studio "$(kpm key show | head -1)""#],
    ),
    ("kpm import nvidia_curand", &[r#"ln -s "$CURAND" ."#]),
    (
        "kpm key revoke",
        &[NEXT_VERSION, "kpm publish --registry main; kpm key new second; kpm key add second"],
    ),
    ("kpm slim .venv", &[IN_A_VENV, r#"pip install --no-index dist/*; cp tree/libops.so ."#]),
    ("kpm publish dist/", &[IN_A_VENV]),
    ("pip install --no-deps", &[IN_A_VENV, PUBLISH_OPS]),
    ("--profile aarch64", &[IN_A_VENV, PUBLISH_OPS, "kpm remove acme/blas"]),
    ("kpm export wheels", &[IN_A_VENV, PUBLISH_OPS, "kpm remove acme/blas; kpm install acme/ops"]),
];

/// Blocks with this text are left out, because something else runs them.
const RUN_ELSEWHERE: &[(&str, &str)] = &[
    ("tests/run", "this is it"),
    ("pip install . ", "tests/run --installed"),
    ("pkg-config", "native_api.rs"),
    ("TRITON_CACHE_DIR", "secrets.rs"),
    ("kpm record", "triton.rs"),
    ("TRITON_CACHE_MANAGER", "triton.rs"),
    ("tests/bench/run", "the benchmark"),
];

fn shell(terminal: &Terminal, script: &str) -> Run {
    Run::of(terminal.command("bash").args(["-c", &format!("{SHELL}\n{script}")]))
}

fn run(block: &str, scene: &Terminal, mut reader: Terminal) {
    let root = reader.path("");
    Run::of(reader.command("cp").arg("-a").arg(scene.path(".")).arg(&root)).succeeds();
    let mut script = block.to_owned();
    for folder in ["srv", "media", "mnt"] {
        script = script.replace(&format!(" /{folder}/"), &format!(" {}{folder}/", root.display()));
    }
    let server =
        block.contains("kernels.example.com").then(|| reader.serve("srv/kernels --public"));
    if let Some(server) = &server {
        let token = reader.kpm("token create reader --registry srv/kernels --publish acme").stdout;
        let id = reader.kpm("registry show --registry srv/kernels --json").json()["id"].clone();
        let with_token = |url: &str, token| url.replace("//", &format!("//token:{token}@"));
        script = script.replace(&with_token(URL, "TOKEN"), &with_token(&server.url, token.trim()));
        script = script.replace(URL, &server.url);
        script = script.replace("sha256:...", id.as_str().unwrap());
        script = format!("exec <<<'{}'\n{script}", token.trim());
    }
    let s3 = block.contains(BUCKET).then(S3::shared);
    if let Some(s3) = &s3 {
        let Some(s3) = s3 else { return };
        reader = s3.grant(&reader);
        let keys = "AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=... ";
        script = script.replace(keys, "").replace(BUCKET, "s3://kpm/manual/");
    }
    let oci = block.contains(OCI_HOST).then(|| OciRegistry::start(false));
    if let Some(oci) = &oci {
        let Some(oci) = oci else { return };
        script = script.replace(OCI_HOST, &oci.host);
    }
    assert!(!script.contains("example.com"), "this would leave loopback:\n{script}");

    let preparation = PREPARATIONS.iter().find(|(text, _)| block.contains(text));
    let preparation = preparation.map_or("cd app".into(), |(_, lines)| lines.join("\n"));
    println!("{block}");
    shell(&reader, &format!("{preparation}\n{script}")).succeeds();
}

#[test]
fn every_example_works_as_written() {
    let (Some(ptxas), Some(curand)) = (tool("PTXAS_12"), tool("CURAND_12")) else { return };
    let Some(python) = tool("PYTHON_TESTS") else { return };
    let furnished = |terminal: Terminal| {
        let terminal = terminal.env("PYTHON", &python);
        let terminal = terminal.env("PATH", path_with(&[&ptxas])).env("CURAND", &curand);
        terminal.env("REPO", repository()).env("KPM_HOME", terminal.path("kpm-home"))
    };
    let scene = furnished(World::empty());
    shell(&scene, SCENE).succeeds();
    let app = scene.cd("app");
    app.cuda_library("tree/libops.so", &["sm_80 sm_90 compute_75"]);
    app.wheel("acme_ops-1.0-py3-none-any", "", &["libops.so"]);

    let pages = pages();
    let all: Vec<_> = pages.iter().flat_map(|(_, text)| blocks(text, "sh")).collect();
    for text in PREPARATIONS.iter().map(|it| it.0).chain(RUN_ELSEWHERE.iter().map(|it| it.0)) {
        assert!(all.iter().any(|block| block.contains(text)), "no block has `{text}` any more");
    }
    for block in all {
        if !RUN_ELSEWHERE.iter().any(|(text, _)| block.contains(text)) {
            run(block, &scene, furnished(World::empty()));
        }
    }
}
