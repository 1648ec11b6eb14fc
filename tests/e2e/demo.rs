//! `examples/demo`.

use crate::support::{Run, World, example_program, kpm_program, repository, skip, tool};

#[test]
fn the_demo_runs_twice_and_leaves_nothing_behind() {
    let user = World::empty();
    if !cfg!(target_os = "linux") || user.command("cc").arg("--version").output().is_err() {
        return skip("the demo needs Linux and `cc`");
    }
    let Some(wheel) = tool("BITSANDBYTES") else { return };
    let user = user.env("DEMO_WHEEL", wheel).env("PIP_NO_CACHE_DIR", "1");
    let user = user.env("KPM", kpm_program()).env("KPM_SAXPY", example_program("saxpy"));
    let user = user.env("KPM_STORE", user.path("../own-store"));

    let machine = user.cd("..");
    for _ in 0..2 {
        let demo = || Run::of(&mut user.command(repository().join("examples/demo")));
        let run = machine.changing_nothing(demo).succeeds().prints("MB less, in 14 files");
        // The wheel needs PyTorch, which the demo does not install.
        assert_eq!(run.stderr.matches("warning").count(), 1, "{run}");
        let run = run.prints("\nbitsandbytes 0.51.0\n\n# A package");
        let run = run.prints("$ kpm install example/blas").prints("all 100000 results are right");
        let (_, explanation) = run.stdout.split_once("$ kpm explain").unwrap();
        assert!(explanation.contains("sm_90") && explanation.contains("gfx942"), "{run}");
    }
}
