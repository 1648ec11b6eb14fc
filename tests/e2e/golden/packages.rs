//! What packages of kernels gained after 0.1.0: launch declarations, Tile IR and Triton's records.

use kpm_format::Profile;
use kpm_format::manifest::Manifest;
use kpm_runtime::Project;
use serde_json::{Value, json};

use super::{Golden, LIBRARIES};
use crate::support::{digest, fixture_digest};

fn variants(golden: &Golden, archive: &str) -> Vec<Value> {
    let report = golden.top.kpm(&format!("inspect archives/{archive}.kpkg --json")).succeeds();
    report.json()["variants"].as_array().unwrap().clone()
}

fn launch<'a>(variants: &'a [Value], name: &str) -> &'a Value {
    let mut kernels = variants.iter().filter_map(|it| it["kernels"].as_array()).flatten();
    &kernels.find(|kernel| kernel["name"] == name).unwrap()["launch"]
}

#[test]
fn launch_declarations_and_tile_ir_read_as_they_were_packed() {
    let golden = Golden::copy(LIBRARIES);
    let variants = variants(&golden, "launch-1.1.0");
    for (kernel, fact, value) in [
        ("saxpy", "arguments", json!(["n: i32", "a: f32", "x: *const f32[n]", "y: *f32[n]"])),
        ("saxpy", "assumes", json!(["n % 2 == 0"])),
        ("saxpy", "constants", json!({ "BLOCK": "4" })),
        ("mapped", "arguments", json!(["at: i32", "map: bytes[128] align(64)", "out: *f64[1]"])),
        ("clustered", "cluster", json!([2, 1, 1])),
        ("ranked", "cluster", json!([4, 1, 1])),
        ("ranked", "grid_multiplier", json!([4, 1, 1])),
        ("synced", "cooperative", json!(true)),
    ] {
        assert_eq!(launch(&variants, kernel)[fact], value, "{kernel}");
    }
    assert_eq!(
        launch(&variants, "packed")["arguments"][1],
        "p: {flag: bool, weight: f64, shape: i16[3], padded: {value: i8} align(16), count: i32, \
         data: *const f32[p.count]?}"
    );
    let tile = variants.iter().find(|it| it["kind"] == "tileir").unwrap();
    assert_eq!(tile["digest"], fixture_digest("tile/add.13.2.tilebc"));

    let user = golden.top.other_machine("tester");
    user.kpm_with("install -p cpu", &[&golden.top.path("archives/launch-1.1.0.kpkg")]).succeeds();
    user.kpm("test golden/launch").succeeds().prints("1 passed");
}

#[test]
fn a_recorded_package_leads_from_each_key_to_its_binary() {
    let golden = Golden::copy(LIBRARIES);
    let (manifest, _) = Manifest::parse(&golden.top.bytes("expected/model.toml")).unwrap();
    let id = manifest.triton.keys().next().unwrap();
    let project = Project::open(golden.top.path("project.kbundle")).unwrap();
    let (model, gpu) =
        (project.package("golden/model").unwrap(), project.device("hopper").unwrap());
    let read = |name: &str| model.module_for(name, &gpu).unwrap().bytes().to_vec();
    let (name, recorded) = (format!("triton/{id}/sm_90.json"), golden.expected("model"));
    assert_eq!(digest(&read(&name)), recorded[&name]);

    let index: Value = serde_json::from_slice(&read(&name)).unwrap();
    let kernels = index["kernels"].as_object().unwrap();
    assert_eq!((kernels.len(), index["tunings"].as_object().unwrap().len()), (4, 1));
    for entry in kernels.values() {
        let (module, hex) = (entry["module"].as_str().unwrap(), entry["digest"].as_str().unwrap());
        assert_eq!(digest(&read(module)), format!("sha256:{hex}"));
    }
    let mark = variants(&golden, "model-1.0.0");
    assert_eq!(launch(&mark, "mark")["grid_multiplier"], json!([2, 1, 1]));

    let user = golden.newcomer("triton", &golden.repository());
    user.kpm("install golden/model -p sm_90@13.0").succeeds().says("Triton 3.9.0 for cpython-311");
    assert!(user.read("kpm.lock").contains("triton = true"));
}

#[test]
fn saved_profiles_describe_gpus_that_the_table_lacks() {
    let golden = Golden::copy(LIBRARIES);
    for (api, line) in [("cuda", "tegra = true"), ("hip", "generic = \"gfx11-generic\"")] {
        let profile = Profile::from_saved(&golden.bytes(format!("profiles/{api}.toml"))).unwrap();
        assert!(profile.to_saved().contains(line), "{api}");
    }
}
