//! Vendors' real libraries, from `import` to `export`, against the vendors' own tools.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;

use crate::support::{Http, Kpkg, Run, World, contents_under, digest, tool};

/// Imports and packs a library as `acme/library`, and returns the import's account.
fn import(world: &World, library: &Path) -> (Value, Kpkg) {
    let import = "import --name acme/library --version 1.0.0 -o library --json";
    let account = world.author.kpm_with(import, &[&library]).succeeds().json();
    world.author.cd("library").kpm("pack -o ../library.kpkg").succeeds();
    (account, Kpkg::open(world.author.path("library.kpkg")))
}

/// Publishes and serves it, and installs it on a new machine. Returns the targets downloaded.
fn deliver(world: &World, archive: &Kpkg, profile: &str) -> Vec<String> {
    world.author.kpm(&format!("publish library.kpkg --registry {}", World::REGISTRY)).succeeds();
    let server = world.author.serve(&format!("{} --public", World::REGISTRY));
    let http = Http::in_front_of(&server);
    world.kpm(&format!("registry add main {}", http.url())).succeeds();
    world.kpm(&format!("install acme/library --profile {profile}")).succeeds();
    archive.targets_among(&http.take_requests())
}

/// The digests of the cubins that `cuobjdump -xelf` extracts from a wheel's cuRAND, for each file
/// whose name ends so.
fn cubins_in(world: &World, cuobjdump: &Path, wheel: &Path, ending: &str) -> Vec<String> {
    let oracle = world.other_machine("oracle");
    let mut wheel = zip::ZipArchive::new(fs_err::File::open(wheel).unwrap()).unwrap();
    let members = wheel.len();
    let is_library = |index: &usize| {
        let name = wheel.by_index_raw(*index).unwrap().enclosed_name().unwrap();
        name.ends_with("libcurand.so.10")
    };
    let index = (0..members).find(is_library).unwrap();
    let mut library = fs_err::File::create(oracle.path("libcurand.so")).unwrap();
    std::io::copy(&mut wheel.by_index(index).unwrap(), &mut library).unwrap();

    let folder = oracle.cd("cubins");
    Run::of(folder.command(cuobjdump).args(["-xelf", "all", "../libcurand.so"])).succeeds();
    let files = contents_under(&folder.path("")).into_iter();
    files.filter(|(name, _)| name.ends_with(ending)).map(|(_, digest)| digest).collect()
}

#[test]
fn curand_for_an_h100_is_what_cuobjdump_extracts() {
    let (Some(wheel), Some(cuobjdump)) = (tool("CURAND_12"), tool("CUOBJDUMP")) else { return };
    let world = World::unconnected();
    let (account, archive) = import(&world, &wheel);
    assert_eq!(account["entries"], serde_json::json!({"cubin": 143, "ptx": 10}));

    assert_eq!(deliver(&world, &archive, "sm_90@12.4"), ["sm_90"]);
    let expected = cubins_in(&world, &cuobjdump, &wheel, ".sm_90.cubin");
    assert_eq!(expected.len(), 11);
    assert_eq!(world.exported("sm_90@12.4"), BTreeSet::from_iter(expected));
}

#[test]
fn rocrand_for_an_mi200_is_what_the_offload_bundler_extracts() {
    let (Some(library), Some(objcopy), Some(bundler)) =
        (tool("ROCRAND"), tool("OBJCOPY"), tool("OFFLOAD_BUNDLER"))
    else {
        return;
    };
    let world = World::unconnected();
    let (account, archive) = import(&world, &library);
    assert_eq!(account["entries"], serde_json::json!({"hsaco": 7}));
    assert_eq!(deliver(&world, &archive, "gfx90a:xnack-@6.2"), ["gfx90a:xnack-"]);

    let oracle = world.other_machine("oracle");
    let section = ["--output-target=binary", "--only-section=.hip_fatbin"];
    Run::of(oracle.command(objcopy).args(section).arg(library).arg("bundle")).succeeds();
    let target = "--targets=hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-";
    let unbundle = ["--unbundle", "--type=o", "--input=bundle", "--output=code", target];
    Run::of(oracle.command(bundler).args(unbundle)).succeeds();
    assert_eq!(world.exported("gfx90a:xnack-@6.2"), [digest(&oracle.bytes("code"))].into());
}

/// Most of this library's fat binaries lie outside `.nv_fatbin`, where `cuobjdump` does not look.
#[test]
fn every_cubin_of_curand_13_is_accounted_for() {
    let (Some(wheel), Some(cuobjdump)) = (tool("CURAND_13"), tool("CUOBJDUMP")) else { return };
    let world = World::unconnected();
    let (account, archive) = import(&world, &wheel);
    assert_eq!(account["entries"], serde_json::json!({"cubin": 1624, "ptx": 309}));
    assert_eq!(account["damaged"], serde_json::json!([]));

    let report = world.kpm_with("inspect --json", &[&archive.path]).succeeds().json();
    let variants = report["variants"].as_array().unwrap();
    let merged = account["duplicate_entry_count"].as_u64().unwrap() as usize;
    assert_eq!(variants.len() + merged, 1624 + 309);
    let packed: BTreeSet<_> = variants.iter().map(|it| it["digest"].as_str().unwrap()).collect();
    assert_eq!(packed.len(), 1405);

    let visible = cubins_in(&world, &cuobjdump, &wheel, ".cubin");
    assert_eq!(visible.len(), 93);
    assert!(visible.iter().all(|digest| packed.contains(digest.as_str())));
}
