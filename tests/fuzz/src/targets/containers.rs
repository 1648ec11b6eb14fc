//! Fat binaries, offload bundles, their codecs, and the search for them in libraries.

use std::io::Read;

use kpm_binary::Inspected;

use super::binaries::variant;
use crate::checks::accepted;
use crate::forgery::fatbin;
use crate::seeds::files;

const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const PTX: &[u8] = b".version 8.0\n.target sm_75\n.entry k(.param .u32 n) { ret; }\n\0\0\0";

/// Compilers' containers are mostly payload, so small ones follow them.
pub(super) fn seeds() -> Vec<Vec<u8>> {
    let size = PTX.len() as u64;
    let zstd = zstd::bulk::compress(PTX, 1).unwrap();
    let lz4 = [&[0xf0, PTX.len() as u8 - 15], PTX].concat();
    let fat = fatbin(&[(1, 0, PTX, 0), (1, 0x2000, &lz4, size), (1, 0x8000, &zstd, size)]);
    let unreadable = fatbin(&[(8, 0, b"\xed\x43\x4e\x7f", 0), (77, 0x1_0000, PTX, 0)]);
    let object = &files("examples/blas/prebuilt/saxpy.gfx90a.hsaco")[0];
    let plain = bundle("hip-nvptx64-nvidia-cuda--sm_75", PTX);
    let host = &files("tests/fixtures/cpu/kernels.x86-64.so")[0];
    let library = [&host[..], &fat, b"text", &plain, &compressed(&plain, 1, 0)].concat();
    let mut seeds =
        [files("tests/fixtures/**/*.fatbin"), files("tests/fixtures/**/*.hipfb")].concat();
    for version in 1..=3 {
        seeds.extend([0, 1].map(|method| compressed(&plain, version, method)));
    }
    seeds.extend([bundle("hipv4-amdgcn-amd-amdhsa--gfx90a", object), plain, library]);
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
    assert!(kpm_binary::library::survey(file, &|_| ()).modules.iter().all(|it| it.count > 0));
    // Containers back to back, and whatever the search does not take for one.
    accepted(kpm_binary::entries(file));
    sound > 0
}

fn read(container: &[u8]) -> Vec<Option<Inspected>> {
    accepted(kpm_binary::entries(container)).unwrap_or_default().iter().map(variant).collect()
}

fn bundle(id: &str, payload: &[u8]) -> Vec<u8> {
    let numbers = [1, 56 + id.len(), payload.len(), id.len()].map(|it| (it as u64).to_le_bytes());
    [BUNDLE_MAGIC, &numbers.concat(), id.as_bytes(), payload].concat()
}

fn compressed(plain: &[u8], version: u8, method: u8) -> Vec<u8> {
    let mut data = Vec::new();
    if method == 0 {
        let mut encoder = flate2::read::ZlibEncoder::new(plain, flate2::Compression::fast());
        encoder.read_to_end(&mut data).unwrap();
    } else {
        data = zstd::bulk::compress(plain, 1).unwrap();
    }
    let (stored, size) = (data.len() as u32, plain.len() as u32);
    let sizes = match version {
        1 => vec![size],
        2 => vec![stored + 24, size],
        _ => vec![stored + 32, 0, size, 0],
    };
    let sizes: Vec<_> = sizes.into_iter().flat_map(u32::to_le_bytes).collect();
    [&b"CCOB"[..], &[version, 0, method, 0], &sizes, &[0; 8], &data].concat()
}
