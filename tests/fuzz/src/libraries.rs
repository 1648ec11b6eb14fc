//! Small host libraries, the containers in them, and wheels of them.

use std::io::{Cursor, Read, Write};
use std::sync::LazyLock;

use kpm_binary::library::{self, Span};
use kpm_format::Code;

use crate::checks::accepted;
use crate::seeds::files;

pub(crate) const BUNDLE_MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub(crate) const HOST_ID: &str = "host-x86_64-unknown-linux-gnu-";
/// Where [`host_library`] puts its section.
pub(crate) const SECTION_AT: usize = 288;

/// A shared library for x86-64 whose `.nv_fatbin` holds these bytes.
pub fn host_library(section: &[u8]) -> Vec<u8> {
    let section_header = |name: u64, kind: u64, at: usize, size: usize| {
        [name | kind << 32, 0, 0, at as u64, size as u64, 0, 1, 0].map(u64::to_le_bytes).concat()
    };
    let mut file = [
        &b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\x3e\0\x01\0\0\0"[..],
        &[0, 0, 64].map(u64::to_le_bytes).concat(),
        &[0, 0, 64, 0, 0, 64, 3, 1].map(u16::to_le_bytes).concat(),
        &[0; 64],
        &section_header(1, 3, 256, SECTION_AT - 256),
        &section_header(11, 1, SECTION_AT, section.len()),
        b"\0.shstrtab\0.nv_fatbin\0",
    ]
    .concat();
    file.resize(SECTION_AT, 0);
    [&file, section, b"\0host data"].concat()
}

/// A fat binary of targets such as `sm_80` and `compute_75`, each padded with this many zeros.
pub fn fatbin_of(targets: &[(&str, usize)]) -> Vec<u8> {
    static CUBIN: LazyLock<Vec<u8>> =
        LazyLock::new(|| files("examples/blas/prebuilt/saxpy.sm_80.cubin").remove(0));
    let entry = |&(target, padding): &(&str, usize)| {
        let (kind, sm) = target.split_once('_').unwrap();
        let sm: u64 = sm.parse().unwrap();
        let (kind, mut payload) = match kind {
            "sm" => (2, CUBIN.clone()),
            _ => (1, format!(".version 8.0\n.target sm_{sm}\n.entry k() {{ ret; }}\n").into()),
        };
        if kind == 2 {
            // The target is in the ELF header's flags, where the ABI version says.
            let at = if payload[8] == 7 { 48 } else { 49 };
            payload[at] = sm as u8;
        }
        payload.resize((payload.len() + padding + 1).next_multiple_of(8), 0);
        let header = [kind | 64 << 32, payload.len() as u64, 0, sm << 32 | 8 << 16, 0, 0, 0, 0];
        [header.map(u64::to_le_bytes).concat(), payload].concat()
    };
    let entries: Vec<_> = targets.iter().flat_map(entry).collect();
    [library::fatbin_header(entries.len() as u64), entries].concat()
}

/// A plain offload bundle of these IDs and payloads.
pub fn bundle(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut table = [BUNDLE_MAGIC, &(entries.len() as u64).to_le_bytes()].concat();
    let start = table.len() + entries.iter().map(|(id, _)| 24 + id.len()).sum::<usize>();
    let mut payloads = Vec::new();
    for (id, payload) in entries {
        let numbers = [start + payloads.len(), payload.len(), id.len()];
        table.extend(numbers.iter().flat_map(|it| (*it as u64).to_le_bytes()).chain(id.bytes()));
        payloads.extend(*payload);
    }
    [table, payloads].concat()
}

/// An offload bundle with a code object for each of these processors.
pub(crate) fn bundle_of(processors: &[&str]) -> Vec<u8> {
    let object = |it: &&str| files(&format!("examples/blas/prebuilt/saxpy.{it}.hsaco")).remove(0);
    let entry = |it| (format!("hipv4-amdgcn-amd-amdhsa--{it}"), object(it));
    let entries: Vec<_> = processors.iter().map(entry).collect();
    let entries = entries.iter().map(|(id, object)| (&**id, &**object));
    bundle(&Vec::from_iter([(HOST_ID, &[][..])].into_iter().chain(entries)))
}

/// A compressed offload bundle. Method 0 is zlib, and 1 is zstd.
pub fn compressed(plain: &[u8], version: u8, method: u8) -> Vec<u8> {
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

pub(crate) fn zip(members: &[(&str, &[u8])], method: zip::CompressionMethod) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, contents) in members {
        let options = zip::write::SimpleFileOptions::default().compression_method(method);
        zip.start_file(name, options).unwrap();
        zip.write_all(contents).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// The slim file's bytes. `None` if it is refused.
pub(crate) fn slim(file: &[u8], keep: &dyn Fn(&[Code]) -> Vec<bool>) -> Option<Vec<u8>> {
    let mut slim = Vec::new();
    for span in accepted(library::slim(file, keep, &|_| ()))? {
        match span {
            Span::Bytes(bytes) => slim.extend_from_slice(&bytes),
            Span::Zeros(length) => slim.resize(slim.len() + length, 0),
        }
    }
    Some(slim)
}
