//! The manual's `sh` blocks. Each runs by itself, in a copy of one scene.

use super::{blocks, pages, path_with};
use crate::support::{Run, S3, Terminal, World, repository, tool};

const URL: &str = "https://kernels.example.com";
const BUCKET: &str = "s3://acme-kernels/";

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

/// `kpm serve` runs only until it has printed its URL.
const SHELL: &str = r#"
set -eo pipefail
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

/// What comes before the block that has this text. Any other block starts in the project.
const PREPARATIONS: &[(&str, &[&str])] = &[
    ("kpm new acme/blas", &["rm -r srv blas kpm-home"]),
    ("kpm registry init /srv", &[NO_REGISTRY]),
    ("kpm registry init s3", &["mkdir -p mnt/shared/tokens"]),
    ("kpm registry gc", &["kpm mirror srv/kernels s3://kpm/manual/swept"]),
    ("kpm test --all-variants", &["cd blas"]),
    ("kpm path acme/blas", &["cd app; echo '#include <blas.h>\nint main() {}' > main.c"]),
    ("--dry-run    #", &[NEXT_VERSION]),
    ("kpm completions", &["mkdir -p ~/.local/share/bash-completion/completions"]),
    ("# the publisher\n", &[NEXT_VERSION, "sed -i /^main/d kpm.toml"]),
    ("git add", &[ON_A_NEWER_GPU, "rm ../kpm-home/keys/*; git init -q"]),
    (
        "studio/blas-frozen",
        &[ON_A_NEWER_GPU, r#"kpm registry grant studio "$(kpm key show | head -1)""#],
    ),
    ("kpm import nvidia_curand", &[r#"ln -s "$CURAND" ."#]),
    (
        "kpm key revoke",
        &[NEXT_VERSION, "kpm publish --registry main; kpm key new second; kpm key add second"],
    ),
];

/// Blocks with this text are left out, because something else runs them.
const RUN_ELSEWHERE: &[(&str, &str)] = &[
    ("examples/demo", "demo.rs"),
    ("tests/run", "this is it"),
    ("cargo install", "tests/run --installed"),
    ("pip install", "tests/run --installed"),
    ("pkg-config", "consumers.rs"),
    ("TRITON_CACHE_DIR", "secrets.rs"),
    ("kpm record", "triton.rs"),
    ("TRITON_CACHE_MANAGER", "triton.rs"),
    ("tests/bench/run", "the benchmark"),
    ("tests/fuzz/run", "the long fuzz runs"),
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
    let server = block.contains(URL).then(|| reader.serve("srv/kernels --public"));
    if let Some(server) = &server {
        let token = reader.kpm("token create reader --registry srv/kernels --publish acme").stdout;
        let id = reader.kpm("registry show --registry srv/kernels --json").json()["id"].clone();
        script = script.replace(URL, &server.url).replace("https://other.example.com", &server.url);
        script = script.replace("sha256:...", id.as_str().unwrap());
        script = format!("exec <<<'{}'\n{script}", token.trim());
    }
    let s3 = block.contains(BUCKET).then(S3::shared);
    if let Some(s3) = &s3 {
        let Some(s3) = s3 else { return };
        reader = s3.grant(&reader);
        let keys = "AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=... ";
        script = script
            .replace("gc --registry s3://acme-kernels/main", "gc --registry s3://kpm/manual/swept");
        script = script.replace(keys, "").replace(BUCKET, "s3://kpm/manual/");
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
    let furnished = |terminal: Terminal| {
        let terminal = terminal.env("PATH", path_with(&[&ptxas])).env("CURAND", &curand);
        terminal.env("REPO", repository()).env("KPM_HOME", terminal.path("kpm-home"))
    };
    let scene = furnished(World::empty());
    shell(&scene, SCENE).succeeds();

    let pages = pages();
    let all: Vec<_> = pages.iter().flat_map(|(_, text)| blocks(text, "sh")).collect();
    for (text, _) in PREPARATIONS {
        assert!(all.iter().any(|block| block.contains(text)), "no block has `{text}` any more");
    }
    for block in all {
        if !RUN_ELSEWHERE.iter().any(|(text, _)| block.contains(text)) {
            run(block, &scene, furnished(World::empty()));
        }
    }
}
