//! Fixtures, and looking at what a command left on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use kpm_format::Digest;

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// A file under `tests/fixtures`.
pub(crate) fn fixture(name: &str) -> PathBuf {
    let path = repository().join("tests/fixtures").join(name);
    assert!(path.exists(), "there is no fixture `{name}`");
    path
}

/// The name of CUDA 12.9's cubin for a target such as `sm_90`.
pub(crate) fn cubin(target: &str) -> String {
    format!("nvidia/cuda12.9/kernels.{target}.cubin")
}

/// The name of CUDA 12.9's PTX for a target such as `compute_75`. Older drivers cannot read it.
pub(crate) fn ptx(target: &str) -> String {
    format!("nvidia/cuda12.9/kernels.{target}.ptx")
}

/// The name of the code object for a target such as `gfx90a:xnack-`.
pub(crate) fn hsaco(target: &str) -> String {
    format!("amd/llvm22/kernels.{}.v5.hsaco", target.replace(':', "_"))
}

/// As kpm prints it: `sha256:<hex>`.
pub(crate) fn digest(bytes: &[u8]) -> String {
    Digest::of(bytes).to_string()
}

pub(crate) fn fixture_digest(name: &str) -> String {
    digest(&fs_err::read(fixture(name)).unwrap())
}

/// Every file at any depth, in order. A folder that does not exist has none.
pub(crate) fn files_under(folder: &Path) -> Vec<PathBuf> {
    if !folder.exists() {
        return Vec::new();
    }
    let children: BTreeSet<_> =
        fs_err::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    let expand = |path: PathBuf| if path.is_dir() { files_under(&path) } else { vec![path] };
    children.into_iter().flat_map(expand).collect()
}

/// The digest of every file, by its path within the folder.
pub(crate) fn contents_under(folder: &Path) -> BTreeMap<String, String> {
    let describe = |path: PathBuf| {
        let name = path.strip_prefix(folder).unwrap().to_str().unwrap().to_owned();
        (name, digest(&fs_err::read(&path).unwrap()))
    };
    files_under(folder).into_iter().map(describe).collect()
}

/// Runs `check` while one bit of a file is flipped. The file keeps its size and its time stamp,
/// as it would on a failing disk.
pub(crate) fn with_changed_byte(path: &Path, offset: usize, check: impl FnOnce()) {
    let flip = || {
        let metadata = fs_err::metadata(path).unwrap();
        let mut bytes = fs_err::read(path).unwrap();
        bytes[offset] ^= 1;
        // kpm may have made the file read-only.
        fs_err::remove_file(path).unwrap();
        fs_err::write(path, bytes).unwrap();
        std::fs::File::open(path).unwrap().set_modified(metadata.modified().unwrap()).unwrap();
        fs_err::set_permissions(path, metadata.permissions()).unwrap();
    };
    let original = fs_err::read(path).unwrap();
    flip();
    // Shown only if the test fails.
    println!("changed byte {offset} of {}", path.display());
    check();
    // kpm may have mended the file, or removed it.
    match fs_err::read(path) {
        Ok(now) if now == original => {}
        Ok(_) => flip(),
        Err(_) => fs_err::write(path, original).unwrap(),
    }
}
