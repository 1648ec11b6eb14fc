//! An unmodified Triton program: recorded, published, and run on a stand-in driver.

use std::collections::BTreeSet;
use std::path::PathBuf;

use crate::support::{
    Run, Terminal, World, contents_under, files_under, fixture, kpm_site, repository, tool,
};

const RECORD: &str = "record --name acme/model -o kernels --version";
const ADD: &str = "add <<<4x1x1, 128x1x1, 0, 0>>> on GPU 0";
const MARK: &str = "mark <<<6x1x1, 128x1x1, 0, 0>>> cluster 2x1x1 on GPU 0";

#[derive(Clone)]
pub(crate) struct Python {
    program: PathBuf,
    path: Vec<PathBuf>,
}

impl Python {
    pub(crate) fn with_triton(name: &str) -> Option<Self> {
        let mut path = vec![kpm_site()?.into(), tool(name)?];
        path.extend((name == "OLDEST_TRITON").then(|| repository().join("tests/stand-ins")));
        Some(Self { program: tool("PYTHON_TESTS")?, path })
    }

    /// A machine that has this Python, and the program as `app.py`.
    fn on(&self, machine: &Terminal) -> Terminal {
        machine.write("app.py", fs_err::read(fixture("src/triton_app.py")).unwrap());
        let path = std::env::join_paths(&self.path).unwrap();
        machine
            .env("PYTHONPATH", path)
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .env("STAND_IN_KERNELS", "")
    }

    pub(crate) fn record(&self, machine: &Terminal, options: &str, argument: &str) -> Run {
        self.on(machine)
            .kpm_with(&format!("{RECORD} {options} --"), &[&self.program, &"app.py", &argument])
    }

    /// Also gives the launches that it made.
    fn run(&self, machine: &Terminal, arguments: &[&str]) -> (Run, Vec<String>) {
        let before = machine.driver_did("launch").len();
        let machine = machine.env("TRITON_CACHE_MANAGER", "kpm.triton:CacheManager");
        let run = Run::of(machine.command(&self.program).args(arguments));
        (run, machine.driver_did("launch").split_off(before))
    }
}

fn with_h100(machine: &Terminal) -> Terminal {
    machine.with_nvidia("sm_90", "13.0", "580.65.06")
}

fn publish(world: &World) {
    let folder = world.author.cd("kernels");
    folder.kpm(&format!("publish --registry ../{}", World::REGISTRY)).succeeds();
    assert!(!folder.read("kpm.toml").contains("allow"));
    for file in files_under(&folder.path("")) {
        let text = String::from_utf8_lossy(&folder.bytes(&file)).into_owned();
        let is_clean = !text.contains("/tmp/") && !text.contains(repository().to_str().unwrap());
        assert!(is_clean, "{} holds a path", file.display());
    }
}

#[test]
fn a_recorded_program_runs_with_no_compiler_and_nothing_writable() {
    let (Some(oldest), Some(newest)) =
        (Python::with_triton("OLDEST_TRITON"), Python::with_triton("TRITON"))
    else {
        return;
    };
    let world = World::new();
    let builder = with_h100(&world.author);
    oldest.record(&builder, "1.0.0 -p mi300x", "1024").succeeds().says("1 autotune result");
    let run = newest.record(&builder, "1.0.0 -p a100 -p mi300x", "1024").succeeds();
    run.says("`mark` does not compile for sm_80").says("17 variants, 10 new");
    publish(&world);
    world.kpm("install acme/model -p h100@13.0").succeeds().says("Triton 3.7.0 for cpython");
    world.kpm("bundle app.kbundle").succeeds();

    let recorded: BTreeSet<_> =
        contents_under(&world.author.path("kernels/modules")).into_values().collect();
    for (name, mut python) in [("oldest", oldest), ("newest", newest)] {
        python.path.push(fixture("src/read_only"));
        let node = python.on(&with_h100(&world.other_machine(name)));
        node.write("app.kbundle", world.bytes("app.kbundle"));
        let images = node.cd("../images").path("");
        let node = node
            .without_env("HOME")
            .without_env("KPM_HOME")
            .env("PATH", "")
            .env("STAND_IN_IMAGES", &images);
        let node = node.env("KPM_TRITON_ON_MISS", "error").env("BEST_BLOCK", "512");
        let (run, launches) = python.run(&node, &["app.py"]);
        run.succeeds().never_mentions("MissWarning");
        assert_eq!(launches, [ADD, MARK], "{name}");
        let loaded: BTreeSet<_> = contents_under(&images).into_values().collect();
        assert!(loaded.len() == 2 && loaded.is_subset(&recorded), "{name}");

        // Another model of GPU tunes for itself, from the same binaries.
        let (run, launches) = python.run(&node.env("STAND_IN_CUDA_MODEL", "H200"), &["app.py"]);
        run.succeeds();
        assert_eq!((launches.len(), &launches[3][..12]), (5, "add <<<2x1x1"), "{name}");
    }
}

#[test]
fn a_miss_says_what_differs_and_check_says_so_beforehand() {
    let (Some(python), Some(oldest)) =
        (Python::with_triton("TRITON"), Python::with_triton("OLDEST_TRITON"))
    else {
        return;
    };
    let world = World::new();
    python.record(&with_h100(&world.author).env("BEST_BLOCK", "128"), "1.0.0", "1024").succeeds();
    publish(&world);
    let user = python.on(&with_h100(&world));
    let with_python = |user: &Terminal, line| user.kpm_with(line, &[&"--python", &python.program]);
    with_python(&user, "install acme/model").succeeds().never_mentions("warning");

    // The winner is the configuration whose benchmark had begun when Triton imported kpm.
    let (run, launches) = python.run(&user.cd("/"), &[user.path("app.py").to_str().unwrap()]);
    run.succeeds();
    assert_eq!(launches, ["add <<<8x1x1, 128x1x1, 0, 0>>> on GPU 0", MARK]);
    let (run, launches) = python.run(&user, &["app.py", "1000"]);
    let why = "`add`: the argument `n` is i32, and was i32 divisible by 16";
    assert_eq!(
        (run.succeeds().says(why).stderr.matches("MissWarning").count(), launches.len()),
        (1, 5)
    );

    let strict = user.env("KPM_TRITON_ON_MISS", "error");
    let miss = |user: &Terminal, python: &Python| {
        python.run(user, &["app.py"]).0.exits(1).says("MissError")
    };
    miss(&strict.env("TRITON_DEBUG", "1"), &python)
        .says("the option `debug` is True, and was False");
    miss(&strict.env("STAND_IN_CUDA_GPUS", "sm_80"), &python)
        .says("this is sm_80, and it recorded sm_90");
    miss(&oldest.on(&strict), &oldest).says("this is Triton 3.7.0 for");
    strict.edit("app.py", "import sys\n", "import sys\n\n");
    miss(&strict, &python).says("its source starts on line 31, and was on line 30");

    with_python(&user, "check").succeeds();
    with_python(&oldest.on(&user), "check")
        .exits(3)
        .says("has Triton 3.7.0")
        .says("under Triton 3.9.0");
    with_python(&oldest.on(&user), "install").succeeds().says("will not serve Triton");
    with_python(&user, "check -p h100@11.8").exits(3).says("11.8");

    // Without Triton, constants pick a module, and its facts are applied and checked.
    let script = "import kpm, array
model, y = kpm.load('acme/model'), array.array('f', range(1024))
mark, add = model.kernel('mark'), model.kernel('add', constants={'BLOCK': 512})
print(mark.arguments, add.constants['BLOCK'])
mark[3, None](y, 2**32 - 1, True)
add[2, None](y[:], y, 1001)";
    let (run, launches) = python.run(&user, &["-c", script]);
    let run = run.exits(1).prints("('y: *f32', 'seed: u32', 'flag: bool') 512");
    run.says("it assumes `n % 16 == 0`, and n is 1001");
    assert_eq!(launches, [MARK.replace(" cluster 2x1x1", "")]);
}

#[test]
fn a_builder_with_no_gpu_follows_the_manual_and_adds_to_its_package() {
    let Some(python) = Python::with_triton("TRITON") else { return };
    let (world, run_warm_up) = (World::new(), "1.0.0 -p h100 -p mi300x --");
    world.package("acme/model", "0.9.0").cubin("sm_90").publish();
    world.kpm("install acme/model@* -p h100@13.0").succeeds();
    let builder = python.on(&world.author);
    python.record(&builder, "1.0.0", "1024").fails().says("Triton finds no GPU").says("--profile");

    let page = fs_err::read_to_string(repository().join("docs/guides/triton.md")).unwrap();
    let script = page.split("```python\n# warm_up.py").nth(1).unwrap().split("```").next().unwrap();
    builder.write("warm_up.py", script.replace("from model import", "from app import"));
    let warm_up =
        || builder.kpm_with(&format!("{RECORD} {run_warm_up}"), &[&python.program, &"warm_up.py"]);
    warm_up().succeeds().says("12 variants, 12 new, for gfx942, sm_90");
    builder.edit("kernels/kpm.toml", "[package]", "[package]\nlicense = 'MIT' # ours");
    python
        .record(&builder, "1.1.0 -p h100", "1024")
        .succeeds()
        .says("13 variants, 1 new")
        .says("no GPU here");
    assert!(builder.read("kernels/kpm.toml").contains("# ours"));
    publish(&world);

    world.kpm("update").fails().says("has host code");
    world.kpm("update --allow-host-code").succeeds();
    world.kpm("install").succeeds();
    let user = python.on(&with_h100(&world)).env("KPM_TRITON_ON_MISS", "error");
    user.edit("app.py", "import sys\n", "import sys, kpm; kpm.triton.enable()\n");
    Run::of(user.command(&python.program).args(["app.py", "1000"])).succeeds();
    assert_eq!(user.driver_did("launch")[3..], [ADD, MARK]);
}

#[test]
fn record_refuses_what_it_cannot_do() {
    let Some(python) = tool("PYTHON") else { return };
    let user = World::empty();
    let record = |options: &str, script: &str| {
        user.kpm_with(&format!("{RECORD} 1.0.0 {options} --"), &[&python, &"-c", &script])
    };
    record("", "pass").fails().says("compiled no Triton kernel");
    record("", "exit(7)").fails().says("exit status: 7");
    record("-p x86-64", "pass").exits(2).says("does not compile for `x86-64`");
    user.kpm(&format!("{RECORD} 1.0.0 -- no-such-program")).fails().says("cannot run");
    // A stand-in for an old Triton.
    user.write("triton/__init__.py", "__version__ = '3.6.0'");
    record("", "import triton").fails().says("needs Triton 3.7 or later, and this is 3.6.0");
    assert!(!user.has("kernels"));
    user.write("kernels/notes.txt", "mine");
    user.changing_nothing(|| record("", "open('ran', 'w')").fails().says("is not empty"));
}
