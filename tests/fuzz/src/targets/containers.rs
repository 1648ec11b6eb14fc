//! Fat binaries, offload bundles, their codecs, and the search for them in libraries.

use kpm_binary::Inspected;
use kpm_resolver::library::judge;

use super::binaries::variant;
use crate::checks::{accepted, survives_json};
use crate::forgery::fatbin;
use crate::libraries::{BUNDLE_MAGIC, bundle, compressed, host_library};
use crate::seeds::{DEVICES, files};

const PTX: &[u8] = b".version 8.0\n.target sm_75\n.entry k(.param .u32 n) { ret; }\n\0\0\0";

/// Compilers' containers are mostly payload, so small ones follow them.
pub(super) fn seeds() -> Vec<Vec<u8>> {
    let size = PTX.len() as u64;
    let zstd = zstd::bulk::compress(PTX, 1).unwrap();
    let lz4 = [&[0xf0, PTX.len() as u8 - 15], PTX].concat();
    let fat = fatbin(&[(1, 0, PTX, 0), (1, 0x2000, &lz4, size), (1, 0x8000, &zstd, size)]);
    let unreadable = fatbin(&[(8, 0, b"\xed\x43\x4e\x7f", 0), (77, 0x1_0000, PTX, 0)]);
    let object = &files("examples/blas/prebuilt/saxpy.gfx90a.hsaco")[0];
    let plain = bundle(&[("hip-nvptx64-nvidia-cuda--sm_75", PTX)]);
    let host = &files("tests/fixtures/cpu/kernels.x86-64.so")[0];
    let library = [&host[..], &fat, b"text", &plain, &compressed(&plain, 1, 0)].concat();
    let mut seeds =
        [files("tests/fixtures/**/*.fatbin"), files("tests/fixtures/**/*.hipfb")].concat();
    for version in 1..=3 {
        seeds.extend([0, 1].map(|method| compressed(&plain, version, method)));
    }
    seeds.extend([bundle(&[("hipv4-amdgcn-amd-amdhsa--gfx90a", object)]), plain, library]);
    let cubin = &files("examples/blas/prebuilt/saxpy.sm_80.cubin")[0];
    let mut embedded = ["tile/add.*.tilebc", "vulkan/saxpy.spv"]
        .map(|it| files(&format!("tests/fixtures/{it}")))
        .concat();
    embedded.extend([PTX.into(), zstd::bulk::compress(cubin, 1).unwrap(), cubin.clone()]);
    seeds.extend(embedded.iter().map(|code| [&host_library(&fat), &b"\0"[..], code].concat()));
    let (name, object) = ("a.o/", host_library(&fat));
    seeds.push([format!("!<arch>\n{name:48}{:<10}`\n", object.len()).into(), object].concat());
    seeds.extend([[&fat[..], &[0; 8], &unreadable].concat(), fat]);
    seeds
}

pub(super) fn run(file: &[u8]) -> bool {
    let (mut end, mut sound) = (0, 0);
    for found in kpm_binary::library::find_containers(file) {
        assert!(found.offset >= end);
        let Some(container) = accepted(found.stored) else { continue };
        end = found.offset + container.len();
        assert!(container == &file[found.offset..end]);
        let variants = read(container);
        if container.starts_with(BUNDLE_MAGIC) && container.len() < 4096 {
            assert_eq!(read(&compressed(container, 3, 1)), variants);
        }
        sound += variants.iter().flatten().count();
    }
    let mut end = 0;
    for found in kpm_binary::library::Search::new(file, &|_| ()) {
        assert!(found.offset >= end);
        end = found.offset + found.stored.as_ref().map_or(0, |stored| stored.len());
        accepted(found.bytes());
    }
    let modules = kpm_binary::library::survey(file, &|_| ()).modules;
    for modules in &modules {
        assert!(modules.count > 0 && !modules.variants.is_empty());
        survives_json(modules);
    }
    for device in DEVICES.iter().filter(|it| modules.iter().any(|modules| modules.api == it.api()))
    {
        let verdict = judge(&modules, device);
        assert!(verdict.missing_count() + verdict.from_ir <= verdict.needed);
    }
    kpm_binary::library::host_of(file).inspect(survives_json);
    // Containers back to back, and whatever the search does not take for one.
    accepted(kpm_binary::entries(file));
    sound > 0
}

fn read(container: &[u8]) -> Vec<Option<Inspected>> {
    accepted(kpm_binary::entries(container)).unwrap_or_default().iter().map(variant).collect()
}
