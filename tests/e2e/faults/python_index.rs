//! A server that builds a wheel for pip, under every fault.

use std::cell::Cell;

use kpm_format::Digest;
use serde_json::Value;

use super::disk::{Call, Disk, Kind};
use super::sweep::{Job, Outcome, sparingly, under};
use crate::support::{Request, World, contents_under};

const PAGE: &str = "/simple/h100@12.4/ops/";
const RECORDS: &str = "registry/packages/acme/ops/wheels";

/// Gets the page and then the wheel, as pip does.
fn download(world: &World, disk: &Disk) -> Outcome {
    let flags = "--public --wheels ../../wheels --listen 127.0.0.1:0";
    let mut server = disk.start(&world.author, &format!("serve {} {flags}", World::REGISTRY));
    let address = server.first_line().split('/').nth(2).unwrap().parse().unwrap();
    // The error is the status of a wrong answer. A server that says it is failing gives none.
    let get = |path: String| {
        let headers = vec![("accept".into(), "application/vnd.pypi.simple.v1+json".into())];
        let request = Request { method: "GET".into(), path, headers, body: Vec::new() };
        match request.forward(address).map_err(|_| None)? {
            response if response.status == 200 => Ok(response.body),
            response if [503, 507].contains(&response.status) => Err(None),
            response => Err(Some(format!("{}: {}", response.status, response.text()))),
        }
    };
    let fetch = || {
        let page: Value = serde_json::from_slice(&get(PAGE.into())?).map_err(|_| None)?;
        let file = &page["files"][0];
        let wheel = get(format!("{PAGE}{}", file["url"].as_str().unwrap()))?;
        match file["hashes"]["sha256"] == Digest::of(&wheel).hex() {
            true => Ok(()),
            false => Err((file["size"] == wheel.len()).then(|| "another hash".into())),
        }
    };
    match fetch() {
        Ok(()) => Outcome::Done,
        Err(Some(wrong)) => Outcome::Crashed(wrong),
        Err(None) if disk.has_killed() => server.wait().into(),
        Err(None) => Outcome::Failed(server.stderr()),
    }
}

#[test]
fn no_wheel_is_served_before_it_is_whole_and_recorded() {
    let world = World::in_memory();
    world.author.cuda_library("tree/ops/lib.so", &["sm_80 sm_90 compute_75"]);
    let wheel = world.author.wheel("ops-1-py3-none-any", "", &["ops/lib.so"]);
    // Without a lifetime, each start would sign a head with another expiry.
    for line in [&format!("publish {wheel} --level 1"), "registry refresh --lifetime never"] {
        world.author.kpm(&format!("{line} --registry {}", World::REGISTRY)).succeeds();
    }
    let files = |folder: &str, end: &str| {
        let mut files = contents_under(&world.path("../..").join(folder));
        files.retain(|name, _| name.ends_with(end) && !name.contains(".kpm-tmp-"));
        format!("{files:?}")
    };
    let is_serving = Cell::new(false);
    let only = |kind, call: &Call| {
        // The first request is the first thing to touch a package.
        is_serving.set(is_serving.get() || call.path.starts_with("registry/packages"));
        is_serving.get()
            && kind != Kind::Interrupt
            && (call.path.starts_with("registry") || sparingly(kind, call))
    };
    Job {
        world: &world,
        run: &|disk| download(&world, disk),
        view: &|| vec![files(RECORDS, ""), files("wheels", ".json"), files("wheels", ".whl")],
        results: &["registry", "wheels"],
        promise: &under(&[RECORDS]),
        agree_after: &[],
        only: &only,
    }
    .under_every_fault();
}
