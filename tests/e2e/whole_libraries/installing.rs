use std::os::unix::fs::MetadataExt;

use super::{EVERY_GPU, LIBRARY, ops, publish, published};
use crate::support::{Run, World, contents_under, fatbin, files_under, fixture, tool};

#[test]
fn an_install_gives_exactly_what_slim_gives() {
    let Some(world) = published() else { return };
    let (author, site) = (&world.author, world.site(".venv"));
    let bundle = fs_err::read(
        glob::glob(fixture("amd").join("*/*.hipfb").to_str().unwrap())
            .unwrap()
            .flatten()
            .next()
            .unwrap(),
    )
    .unwrap();
    let sections = [
        (".nv_fatbin", fatbin(EVERY_GPU)),
        (".nv_fatbin", fatbin("sm_90a")),
        (".rodata", fatbin("sm_80")),
        (".hip_fatbin", bundle),
    ];
    author.link(&format!("tree/{LIBRARY}"), &sections);
    publish(&world, &author.wheel("acme_ops-2.0-py3-none-any", "", &[LIBRARY]));
    for profiles in
        ["-p h100@12.4", "-p a100@12.4", "-p mi300x@6.4", "-p a100@12.4 -p h100@12.4 -p mi300x@6.4"]
    {
        world.kpm(&format!("install acme/ops {profiles}")).succeeds();
        author.kpm(&format!("slim tree/{LIBRARY} {profiles} -o slim.so")).succeeds();
        assert!(world.bytes(format!("{site}/{LIBRARY}")) == author.bytes("slim.so"), "{profiles}");
    }
    let run = world.kpm("check .venv -p t4@12.4").exits(3).never_mentions("pip install");
    run.says("it was slimmed for sm_80@12.4, sm_90@12.4").says("kpm install --profile sm_75@12.4");
    world.kpm("install -p a100@12.4").succeeds().says("other profiles: gfx942, sm_90");
    world.kpm("export house --original").succeeds();
    world.unzip("house/acme_ops-2.0-py3-none-any.whl", "original");
    assert!(world.bytes(format!("original/{LIBRARY}")) == author.bytes(format!("tree/{LIBRARY}")));
}

#[test]
fn bitsandbytes_downloads_a_sixth_of_its_wheel_and_all_its_entries_give_it_back() {
    let (Some(wheel), Some(world)) = (tool("BITSANDBYTES"), published()) else { return };
    let wheel = wheel.to_str().unwrap();
    world
        .author
        .kpm(&format!(
            "pack {wheel} --name acme/bnb --allow paths,source --level 3 -o ../../bnb.kpkg"
        ))
        .succeeds();
    let report =
        world.kpm("install ../../bnb.kpkg -p h100@12.4 --json").succeeds().says("'torch").json();
    let share =
        report["fetched_bytes"].as_u64().unwrap() * 100 / fs_err::metadata(wheel).unwrap().len();
    assert!(share < 18, "{share}%");
    world.unzip(wheel, "site");
    let original = contents_under(&world.path("site"));
    world.kpm("slim site -p h100@12.4").succeeds();
    let installed = world.path(world.site(".venv")).join("bitsandbytes");
    assert_eq!(contents_under(&installed), contents_under(&world.path("site/bitsandbytes")));
    let library = fs_err::metadata(installed.join("libbitsandbytes_cuda124.so")).unwrap();
    assert!(library.blocks() * 512 < library.len() / 2, "it is not sparse");

    let exported = world.kpm("export house --original --json").succeeds().json();
    world.unzip(&format!("house/{}", exported["files"][0]["path"].as_str().unwrap()), "rebuilt");
    assert_eq!(contents_under(&world.path("rebuilt")), original);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn wheels_for_another_cpu_are_fetched_and_kept_out_of_this_machines_environment() {
    let Some(world) = published() else { return };
    let wheel = |version, cpu| {
        let name = format!("acme_ops-{version}-py3-none-manylinux_2_28_{cpu}");
        world.author.wheel(&name, "", &[LIBRARY])
    };
    publish(&world, &format!("{} {}", wheel("2.0", "x86_64"), wheel("2.0", "aarch64")));
    publish(&world, &wheel("3.0", "x86_64"));

    let install = |rest| world.kpm(&format!("install -p gh200@12.4 -p aarch64 {rest}"));
    install("acme/ops@3").exits(3).says("no wheel for aarch64");
    install("acme/ops@2 --python .venv").exits(2).says("is no environment for aarch64");
    let run = install("acme/ops@2").succeeds().says("aarch64.whl is in the store");
    run.never_mentions("x86_64").never_mentions("warning");
    assert!(files_under(&world.path(world.site(".venv"))).is_empty());
}

#[test]
fn a_package_that_cannot_run_fails_before_any_code_is_fetched() {
    let (world, http) = World::over_http();
    let Some(_) = world.venv(".venv") else { return };
    publish(&world, &ops(&world.author, "1.0", &["sm_90"]));
    http.take_requests();
    world
        .kpm("install acme/ops -p a100@12.4")
        .exits(3)
        .says("`ops/lib.so` of `acme/ops` 1.0.0")
        .says("sm_90");
    let requests = http.take_requests();
    assert_eq!(
        requests.iter().filter(|it| it.contains("/blobs/")).count(),
        1,
        "only its index: {requests:?}"
    );
    assert!(files_under(&world.path(world.site(".venv"))).is_empty());
}

#[test]
fn an_optional_library_need_not_run() {
    let Some(world) = published() else { return };
    world.author.cuda_library("tree/ops/hopper.so", &["sm_90a"]);
    let wheel = world.author.wheel("acme_ops-2.0-py3-none-any", "", &[LIBRARY, "ops/hopper.so"]);
    publish(&world, &wheel);
    world.kpm("install acme/ops@2 -p a100@12.4").exits(3).says("`ops/hopper.so`");
    publish(&world, &format!("{wheel} --version 2.0.1 --optional hopper.*"));
    world.kpm("install acme/ops@2 -p a100@12.4").succeeds();
}

#[test]
fn a_build_is_chosen_by_its_tags_and_by_what_the_environment_holds() {
    let Some(world) = published() else { return };
    let builds = [
        ("2.0+t14-py3-none-any", "torch==2.14.*"),
        ("2.0+t15-py3-none-any", "torch==2.15.*"),
        ("2.0+t16-cp27-cp27m-win32", "torch==2.16.*"),
        ("2.0+t16-py3-none-manylinux_2_99_x86_64", "torch==2.16.*"),
    ];
    let wheels = builds.map(|(name, torch)| {
        let more = format!(
            "Requires-Dist: {torch}\nRequires-Dist: numpy>=2\nRequires-Dist: x; extra == 'x'\n"
        );
        world.author.wheel(&format!("acme_ops-{name}"), &more, &[LIBRARY])
    });
    let before = files_under(&world.path(World::REGISTRY)).len();
    publish(&world, &wheels.join(" "));
    let ir = files_under(&world.path(World::REGISTRY).join("packages/acme/ops/ir"));
    assert!(
        ir.len() == 1 && files_under(&world.path(World::REGISTRY)).len() < before + 20,
        "code is shared"
    );

    let site = world.site(".venv");
    let with_torch = |version: &str| {
        let folder = format!("{site}/torch-{version}.dist-info");
        world.write(format!("{folder}/RECORD"), "");
        let run = world.kpm("install acme/ops -p h100@12.4");
        fs_err::remove_dir_all(world.path(folder)).unwrap();
        run
    };
    with_torch("2.14.1").succeeds().says("2.0+t14").says("pip install 'numpy>=2'`");
    let lock = world.read("kpm.lock");
    with_torch("2.15.0+cu130").succeeds().says("2.0+t15");
    assert!(
        world.read("kpm.lock") == lock && !world.has(format!("{site}/acme_ops-2.0+t14.dist-info"))
    );
    let run = with_torch("2.16.0")
        .exits(3)
        .says("it needs torch==2.14.*, and the environment has 2.16.0");
    run.says("win32.whl: it is for another")
        .says("x86_64.whl: it is for another CPU or system, or a newer C");
}

#[test]
fn scripts_and_data_are_installed_and_removed_as_pip_would() {
    let Some(world) = published() else { return };
    let (author, info) = (&world.author, "acme_ops-2.0.dist-info/entry_points.txt");
    author.write(format!("tree/{info}"), "[console_scripts]\nops = ops:main\n");
    author.write("tree/acme_ops-2.0.data/data/share/ops.txt", "data");
    let files = [LIBRARY, "ops/__init__.py", info, "acme_ops-2.0.data/data/share/ops.txt"];
    publish(&world, &author.wheel("acme_ops-2.0-py3-none-any", "", &files));
    let empty = files_under(&world.path(".venv"));
    world.kpm("install acme/ops -p h100@12.4").succeeds();
    Run::of(&mut world.command(world.path(".venv/bin/ops"))).succeeds().prints("1.0");
    fs_err::remove_file(world.path(".venv/share/ops.txt")).unwrap();
    world.kpm("install -p sm_90").succeeds().says("share/ops.txt");
    assert_eq!(world.read(".venv/share/ops.txt"), "data");
    world.kpm("remove acme/ops").succeeds().says("Uninstalled acme-ops");
    assert_eq!(files_under(&world.path(".venv")), empty);
}

#[test]
fn a_changed_file_is_found_and_restored_even_with_its_size_and_time() {
    let Some(world) = published() else { return };
    world.venv("second");
    world.kpm("install acme/ops -p h100@12.4").succeeds();
    world
        .env("VIRTUAL_ENV", world.path("second"))
        .kpm("install")
        .succeeds()
        .says("nothing to fetch");
    let [first, second] =
        [".venv", "second"].map(|it| world.path(format!("{}/{LIBRARY}", world.site(it))));
    let (right, before) = (world.bytes(&first), fs_err::metadata(&first).unwrap());
    world.kpm("install").succeeds().never_mentions("restored");
    assert_eq!(fs_err::metadata(&first).unwrap().ino(), before.ino());

    fs_err::write(&first, vec![1; right.len()]).unwrap();
    fs_err::File::open(&first).unwrap().file().set_modified(before.modified().unwrap()).unwrap();
    world.kpm("install --offline").succeeds().says("restored").says(LIBRARY);
    world.kpm("install --python second/bin/python").succeeds();
    assert!(world.bytes(first) == right && world.bytes(second) == right);

    let stored =
        files_under(&world.store().join("v1/builds")).into_iter().find(|it| it.ends_with(LIBRARY));
    world.write(stored.unwrap(), "rot");
    world.kpm("store verify").says("index.json");
}

#[test]
fn a_copy_to_another_file_system_is_sparse_too() {
    let Some(world) = published() else { return };
    let other = tempfile::tempdir_in("/dev/shm").unwrap();
    let venv = other.path().to_str().unwrap();
    world.venv(venv);
    publish(&world, &ops(&world.author, "2.0", &[&format!("sm_90{}", " sm_80".repeat(800))]));
    world.kpm(&format!("install acme/ops -p h100@12.4 --python {venv}")).succeeds();
    let library = fs_err::metadata(format!("{}/{LIBRARY}", world.site(venv))).unwrap();
    assert!(library.blocks() * 512 < library.len() / 10);
}

#[test]
fn wheels_need_an_environment_that_is_the_users() {
    let Some(world) = published() else { return };
    fs_err::rename(world.path(".venv"), world.path("elsewhere")).unwrap();
    world.changing_nothing(|| {
        world
            .kpm("install acme/ops -p h100@12.4")
            .fails()
            .says("no Python environment")
            .says("--python");
        world.kpm("install acme/ops -p h100@12.4 --python ..").fails().says("no `bin/python`");
        world
            .kpm("install acme/ops -p h100@12.4 --python /bin/true")
            .fails()
            .says("cannot be read");
    });
}

#[test]
fn without_the_right_to_ir_a_library_has_none_and_still_runs() {
    let Some(world) = published() else { return };
    let author = &world.author;
    author.write(
        "tree/ops/jit.ptx",
        fs_err::read(fixture(&crate::support::ptx("compute_75"))).unwrap(),
    );
    let cubin = fs_err::read(fixture(&crate::support::cubin("sm_90"))).unwrap();
    author.write("tree/ops/jit.cubin", cubin);
    let files = [LIBRARY, "ops/jit.ptx", "ops/jit.cubin"];
    publish(&world, &author.wheel("acme_ops-2.0-py3-none-any", "", &files));
    let token =
        author.kpm(&format!("token create c --read acme --no-ir --registry {}", World::REGISTRY));
    let server = author.serve(World::REGISTRY);
    let customer = world.other_machine("customer");
    let customer =
        customer.env("KPM_TOKENS", format!("{}={}", server.url, token.succeeds().stdout.trim()));
    customer.venv(".venv");
    customer.kpm(&format!("registry add main {}", server.url)).succeeds();
    customer.kpm("install acme/ops -p rtx5090@13.0").exits(3).says("no binary for sm_120");
    customer
        .kpm("install acme/ops -p h100@12.9 --python .venv")
        .succeeds()
        .says("leaves out `ops/jit.ptx`");
    let site = customer.site(".venv");
    assert_eq!(customer.targets(&format!("{site}/{LIBRARY}")), "sm_90 sm_90a");
    assert!(!customer.read(format!("{site}/acme_ops-2.0.dist-info/RECORD")).contains("jit.ptx"));
    world.kpm("install acme/ops -p h100@12.9").succeeds();
    assert_eq!(customer.read("kpm.lock"), world.read("kpm.lock"));

    world.append("kpm.toml", "[policy]\nfallback = 'deny'\n");
    world.kpm("install").succeeds();
    assert_eq!(world.targets(&format!("{site}/{LIBRARY}")), "sm_90 sm_90a");
    world.kpm("profile add new rtx5090@13.0").exits(3).says("allow IR").never_mentions("freeze");
}

#[test]
fn a_build_from_before_a_restart_is_hashed_once() {
    let Some(world) = published() else { return };
    world.kpm("install acme/ops -p h100@12.4").succeeds();
    let stored = crate::support::files_under(&world.store().join("v1/builds"));
    let find = |name| stored.iter().find(|path| path.ends_with(name)).unwrap();
    let (index, module) = (find("index.json"), find("__init__.py"));
    let (original, modified) =
        (world.bytes(module), module.metadata().unwrap().modified().unwrap());

    // As a power cut can leave it: with the right size and time, and none of its bytes.
    world.write(module, vec![0; original.len()]);
    std::fs::File::open(module).unwrap().set_modified(modified).unwrap();
    let restart =
        || world.write(index, world.read(index).replace("\"boot\":\"", "\"boot\":\"earlier"));
    restart();
    world.venv("second");
    world.kpm("install --python second").succeeds();
    assert_eq!(world.bytes(format!("{}/ops/__init__.py", world.site("second"))), original);
    restart();
    world.kpm("install --python second").succeeds();
    assert!(!world.read(index).contains("boot"));
}
