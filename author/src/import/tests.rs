use std::io::Write;
use std::sync::Arc;

use kpm_format::manifest::Manifest;
use kpm_project::{Context, Settings, Silent};
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

use super::*;
use crate::pack::Packer;

const FATBIN: &str = "nvidia/cuda13.5/kernels.default.fatbin";
const BUNDLE: &str = "amd/llvm22/kernels.compressed.hipfb";
const HOST: &str = "cpu/kernels.x86-64.so";

fn fixture(name: &str) -> Vec<u8> {
    fs_err::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures").join(name))
        .unwrap()
}

fn cubin(sm: u32) -> (u16, u32, Vec<u8>) {
    (2, sm, fixture(&format!("nvidia/cuda12.9/kernels.sm_{sm}.cubin")))
}

/// A fat binary of stored entries, each a kind, an SM number and a payload.
fn fatbin(entries: &[(u16, u32, Vec<u8>)]) -> Vec<u8> {
    let mut body = Vec::new();
    for (kind, sm, payload) in entries {
        let mut header = [0; 64];
        header[..2].copy_from_slice(&kind.to_le_bytes());
        header[4] = 64;
        header[8..16].copy_from_slice(&(payload.len() as u64).to_le_bytes());
        header[28..32].copy_from_slice(&sm.to_le_bytes());
        body.extend([&header[..], payload].concat());
    }
    [&b"\x50\xed\x55\xba\x01\0\x10\0"[..], &(body.len() as u64).to_le_bytes(), &body].concat()
}

fn library(containers: &[Vec<u8>]) -> Vec<u8> {
    [fixture(HOST), containers.join(&b"host data"[..])].concat()
}

fn wheel(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

struct Run {
    dir: TempDir,
    result: Result<ImportReport>,
}

impl Run {
    fn new(files: &[(&str, Vec<u8>)]) -> Self {
        let dir = TempDir::new().unwrap();
        for (name, bytes) in files {
            fs_err::write(dir.path().join(name), bytes).unwrap();
        }
        let paths: Vec<_> = files.iter().map(|(name, _)| dir.path().join(name)).collect();
        Self { result: import_into(&paths, &dir.path().join("new/out")), dir }
    }

    fn imported(&self) -> &ImportReport {
        self.result.as_ref().unwrap()
    }

    fn out(&self) -> PathBuf {
        self.dir.path().join("new/out")
    }

    /// Each module with its targets, read back from the folder as `kpm pack` would.
    fn modules(&self) -> Vec<String> {
        let manifest = fs_err::read(self.out().join("kpm.toml")).unwrap();
        let (manifest, _) = Manifest::parse(&manifest).unwrap();
        assert_eq!(manifest.package.unwrap().supports, self.imported().supports);
        let mut lines = Vec::new();
        for (name, module) in manifest.modules {
            assert!(module.optional);
            let mut targets = Vec::new();
            for file in module.files {
                let bytes = fs_err::read(self.out().join(file.path)).unwrap();
                for entry in kpm_binary::entries(&bytes).unwrap() {
                    targets.push(entry.read().unwrap().1.code.target_name());
                }
            }
            lines.push(format!("{name}: {}", targets.join(" ")).replace(&hash(), "HASH"));
        }
        lines
    }
}

/// Of the smallest kernel name in the fixtures.
fn hash() -> String {
    kpm_format::Digest::of(b"matmul").hex()[..8].to_owned()
}

fn import_into(files: &[PathBuf], out: &Path) -> Result<ImportReport> {
    let (name, version) = ("acme/lib".parse().unwrap(), Version::new(1, 0, 0));
    import(
        files,
        &name,
        &version,
        out,
        &Context::new(Settings::in_folder(out, &Packer), Arc::new(Silent)),
    )
}

#[test]
fn each_distinct_container_is_stored_as_it_was() {
    let run = Run::new(&[("libk.so.1", library(&[FATBIN, BUNDLE, FATBIN].map(fixture)))]);
    assert_eq!(
        run.modules(),
        [
            "libk.HASH: sm_80 sm_90a sm_100 sm_100f compute_75",
            "libk.HASH.2: gfx1100 gfx90a:xnack+ gfx90a:xnack- gfx942"
        ]
    );
    let stored = |end| fs_err::read(run.out().join(format!("modules/libk.{}.{end}", hash())));
    assert!(stored("fatbin").unwrap() == fixture(FATBIN));
    assert!(stored("2.hipfb").unwrap() == fixture(BUNDLE));
    let imported = run.imported();
    let entries = [("cubin", 8), ("ptx", 2), ("hsaco", 4)].map(|(kind, n)| (kind.to_owned(), n));
    assert_eq!(imported.entries, entries.into());
    assert_eq!((imported.duplicates.containers, imported.duplicates.entries), (1, 5));
    assert_eq!((imported.containers, imported.variants), (3, 9));
}

#[test]
fn a_wheel_gives_its_libraries_and_loose_kernels_but_no_host_code() {
    let members = [
        ("pkg/__init__.py", Vec::new()),
        ("pkg/_host.so", fixture(HOST)),
        ("pkg/lib/libk.so", library(&[fixture(FATBIN)])),
        ("pkg/gemm.sm_80.cubin", cubin(80).2),
        ("pkg/gemm.gfx942.hsaco", fixture("amd/llvm22/kernels.gfx942.v5.hsaco")),
    ];
    assert_eq!(
        Run::new(&[("k.whl", wheel(&members))]).modules(),
        ["gemm.HASH: sm_80 gfx942", "libk.HASH: sm_80 sm_90a sm_100 sm_100f compute_75"]
    );
}

#[test]
fn single_entry_containers_are_joined_only_when_no_target_repeats() {
    let mut singles = vec![fatbin(&[cubin(80)]), fatbin(&[cubin(90)]), fatbin(&[cubin(80)])];
    assert_eq!(Run::new(&[("k", library(&singles))]).modules(), ["k.HASH: sm_80 sm_90"]);

    singles.push(fatbin(&[(2, 90, fixture("nvidia/cuda13.5/kernels.sm_90.cubin"))]));
    assert_eq!(
        Run::new(&[("k", library(&singles))]).modules(),
        ["k.HASH: sm_80", "k.HASH.2: sm_90", "k.HASH.3: sm_90"]
    );
}

#[test]
fn a_container_with_two_variants_of_one_requirement_is_split() {
    let other = (2, 80, fixture("triton/matmul.80.cubin"));
    let unknown = (77, 80, b"new kind".to_vec());
    let run = Run::new(&[("k.fatbin", fatbin(&[cubin(80), other, cubin(90), unknown]))]);
    assert_eq!(run.modules(), ["k.HASH: sm_80 sm_90 kind77.sm_80", "k.HASH.2: sm_80"]);
    assert_eq!((run.imported().variants, run.imported().carried_unread), (4, 1));
}

#[test]
fn stubs_are_kept_but_not_supported() {
    let ptx = |sm, kernels: usize| {
        let kernels: String = (0..kernels).map(|n| format!(".entry k{n} {{ ret; }}\n")).collect();
        fatbin(&[(1, sm, format!(".version 8.0\n.target sm_{sm}\n{kernels}").into_bytes())])
    };
    let run =
        Run::new(&[("k", library(&[ptx(52, 0), ptx(60, 1), ptx(90, 50), fatbin(&[cubin(80)])]))]);
    assert_eq!(text::join(&run.imported().supports), "sm_80, compute_90");
    assert_eq!(text::join(&run.imported().stubs), "compute_52, compute_60");
    assert_eq!(run.modules().len(), 4);
}

#[test]
fn damage_in_a_library_is_reported_and_the_rest_is_kept() {
    let mislabelled = fatbin(&[cubin(80), (2, 70, cubin(90).2)]);
    let run = Run::new(&[("k", library(&[mislabelled, fixture(FATBIN)[..500].to_vec()]))]);
    assert_eq!(run.modules(), ["k.HASH: sm_80"]);
    let [label, cut] = &run.imported().damaged[..] else { panic!("{:?}", run.imported()) };
    assert!(label.offset == fixture(HOST).len() && label.problem.contains("label is wrong"));
    assert!(cut.problem.contains("needs 138592 bytes, but 484 remain"));
}

#[test]
fn a_failure_leaves_nothing_behind() {
    let sound = wheel(&[("k.fatbin", fixture(FATBIN))]);
    let mut flipped = sound.clone();
    flipped[5000] ^= 1;
    for (bytes, problem) in [
        (fixture(FATBIN)[..500].to_vec(), "damaged fat binary at byte 16"),
        (cubin(80).2[..500].to_vec(), "damaged cubin at byte"),
        (sound[..500].to_vec(), "the zip archive cannot be read"),
        (flipped, "cannot unpack `k.fatbin`"),
    ] {
        let run = Run::new(&[("good", fixture(BUNDLE)), ("bad", bytes)]);
        let error = run.result.unwrap_err().message;
        assert!(error.contains(problem), "{error}");
        assert_eq!(run.dir.path().read_dir().unwrap().count(), 2);
    }
    for nothing in [fixture(HOST), Vec::new()] {
        let run = Run::new(&[("host.so", nothing)]);
        assert!(run.result.unwrap_err().message.starts_with("found no GPU code"));
        assert_eq!(run.dir.path().read_dir().unwrap().count(), 1);
    }
}

#[test]
fn only_an_empty_folder_is_written_to() {
    let run = Run::new(&[("k", fixture(FATBIN))]);
    let (files, empty) = ([run.dir.path().join("k")], TempDir::new().unwrap());
    assert!(import_into(&files, &run.out()).unwrap_err().message.contains("is not empty"));
    import_into(&files, empty.path()).unwrap();
    assert_eq!(empty.path().read_dir().unwrap().count(), 2);
}
