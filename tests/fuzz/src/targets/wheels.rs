//! Packing and slimming a wheel. The input is its `METADATA`, its `RECORD` and its GPU code.

use std::io::{Cursor, Read};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use kpm_author::pack::library::{Library, Request};
use kpm_author::pack::{self, Packer, Subject};
use kpm_author::signer::Signer;
use kpm_format::Digest;
use kpm_format::blob::Blob;
use kpm_format::manifest::Concern;
use kpm_library::{SlimBuild, record};
use kpm_project::archive::OpenArchive;
use kpm_project::devices::Requested;
use kpm_project::{Context, Settings, Silent, slim};
use kpm_signing::PrivateKey;
use zip::CompressionMethod::Stored;

use crate::checks::explained;
use crate::libraries::{bundle_of, compressed, fatbin_of, host_library, zip};

const NAME: &str = "a-1-py3-none-any.whl";
const SEPARATOR: u8 = 0x1e;
const RECORD: &str = "a-1.dist-info/RECORD";
const METADATA: &str = "Metadata-Version: 2.4\nName: a\nVersion: 1\nSummary: =?utf-8?q?Fast?=\n\
    License-Expression: MIT\nRequires-Python: >=3.9, <4\n\
    Requires-Dist: b[c] ==2.*; (os_name == 'posix' or extra == 'd') and python_version < '3.14'\n\n# A";

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let ptx = fatbin_of(&[("compute_80", 0), ("compute_100", 0)]);
    let amd = compressed(&bundle_of(&["gfx90a", "gfx942"]), 3, 1);
    [ptx.clone(), [ptx, amd].concat(), Vec::new()].iter().map(|code| input_with(code)).collect()
}

pub(crate) fn input_with(code: &[u8]) -> Vec<u8> {
    let rows = format!("\"a.so\",sha256=x,1\r\n{RECORD},,\n");
    [METADATA.as_bytes(), rows.as_bytes(), code].join(&SEPARATOR)
}

pub(crate) fn run(input: &[u8]) -> bool {
    let parts: Vec<_> = input.splitn(3, |byte| *byte == SEPARATOR).collect();
    let [metadata, rows, code] = parts[..] else { return false };
    let members = [
        ("a.so", &host_library(code)[..]),
        ("a-1.dist-info/METADATA", metadata),
        ("a-1.dist-info/WHEEL", b"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n"),
        (RECORD, rows),
    ];
    let scratch = tempfile::tempdir().unwrap();
    fs_err::write(scratch.path().join(NAME), zip(&members, Stored)).unwrap();
    install_and_slim(scratch.path()).is_some()
}

/// What is packed comes back whole, and what is installed is what `kpm slim` makes.
fn install_and_slim(folder: &Path) -> Option<()> {
    let cx = &Context::new(Settings::in_folder(folder, &Packer), Arc::new(Silent));
    let archive = packed(cx, folder)?;
    archive.verify_contents(cx).unwrap();
    archive.verify_builds(cx).unwrap();

    let gpus = ["h100@12.9", "mi300x@6.4"].map(String::from);
    let requested = Requested::parse_all(cx, &gpus, None).unwrap();
    let profiles = Vec::from_iter(requested.iter().map(|it| kpm_resolver::newest(&it.spec)));
    let release = &*archive.release;
    let build = SlimBuild::new(release, &release.builds[0], &profiles, Default::default());
    let frames = |blob: &Blob, _| archive.plain(blob);
    let installed = build.unpack(&folder.join("files"), SystemTime::now(), &frames).unwrap().folder;
    let [library, rows] = ["a.so", RECORD].map(|it| fs_err::read(installed.join(it)).unwrap());
    assert!(String::from_utf8(rows).unwrap().contains(&record::hash(Digest::of(&library))));

    let output = folder.join("slim");
    let options = slim::Options { requested: &requested, output: Some(&output), dry_run: false };
    let Some(slimmed) = explained(slim::slim(cx, &folder.join(NAME), &options)) else {
        return Some(());
    };
    // Neither is of use then, and an install stops before it gets here.
    if slimmed.libraries.iter().any(|it| it.left_whole == Some("runs on none of the profiles")) {
        return Some(());
    }
    let wheel = fs_err::read(slimmed.output.unwrap()).unwrap();
    let (mut wheel, mut slim) = (zip::ZipArchive::new(Cursor::new(wheel)).unwrap(), Vec::new());
    wheel.by_name("a.so").unwrap().read_to_end(&mut slim).unwrap();
    assert!(slim == library, "an install and `kpm slim` disagree");
    Some(())
}

fn packed(cx: &Context, folder: &Path) -> Option<OpenArchive> {
    let request = Request {
        paths: vec![folder.join(NAME)],
        allow: Concern::ALL.into(),
        ..Request::default()
    };
    let library = Library::new(None, request, || Ok("acme".parse().ok())).unwrap();
    let signer = Signer::of_key(PrivateKey::from_seed(&[7; 32])).unwrap();
    let (subject, output) = (Subject::Library(library.into()), folder.join("a.kpkg"));
    explained(pack::pack(cx, &subject, &signer, pack::Options { level: 1, base: None }, &output))?;
    Some(OpenArchive::open(&output, None).unwrap())
}
