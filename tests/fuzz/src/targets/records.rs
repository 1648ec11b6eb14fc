//! Lists of files that others keep: `RECORD`, conda's records, OCI manifests and Triton's index.

use kpm_author::record::Index;
use kpm_format::Digest;
use kpm_format::document::Document;
use kpm_library::record::{self, Changes};
use kpm_project::inputs::Installed;
use kpm_registry::Key;
use kpm_registry::storage::oci_manifest::{Files, Listing, of_files};

use crate::checks::{accepted, explained};

const LIBRARY: &str = "a/b.so";

pub(super) fn seeds() -> Vec<Vec<u8>> {
    let digest = Digest::of(b"");
    let paths = ["head".into(), "log/1".into(), format!("trust/{}", digest.hex())];
    let (manifests, index) = of_files(&paths.map(|path| (path, (digest, 0))).into()).unwrap();
    let others = [
        "a\\b.so,sha256=x,1\r\n\"c,\"\"d\",,\ngone\n",
        r#"{"name":"a","version":"1","license":"MIT","files":["a/b.so"]}"#,
        r#"{"format":1,"build":{"id":"a","version":"3.4","python":"b"},"kernels":{"k":{"module":"m"}},"tunings":{"t":{"times":[0.5]}}}"#,
    ];
    let oci = manifests.into_iter().chain([index]).map(Vec::from);
    others.into_iter().map(Vec::from).chain(oci).collect()
}

pub(super) fn run(input: &[u8]) -> bool {
    update(input);
    let triton = accepted(Index::from_json(input))
        .map(|index| assert!(Index::from_json(&index.to_json()).is_ok()));
    [owner(input), oci(input), triton].contains(&Some(()))
}

/// The changed file gets its row, and updating again changes nothing.
fn update(rows: &[u8]) {
    let digest = Digest::of(b"slim");
    let changes = Changes::from([(LIBRARY.into(), (digest, 4))]);
    let updated = |rows: &[u8]| record::updated(rows, changes.clone(), |path| path == "gone");
    let Some(once) = explained(updated(rows)) else { return };
    let row = format!(",{},4\n", record::hash(digest));
    assert!(str::from_utf8(&once).unwrap().replace('\\', "/").contains(&format!("{LIBRARY}{row}")));
    assert_eq!(updated(&once).unwrap(), once);
}

fn owner(input: &[u8]) -> Option<()> {
    let site = tempfile::tempdir().unwrap();
    for folder in ["a-1.dist-info", "conda-meta"] {
        fs_err::create_dir(site.path().join(folder)).unwrap();
    }
    for file in ["RECORD", "METADATA", "KPM_SLIM", "../conda-meta/a.json"] {
        fs_err::write(site.path().join("a-1.dist-info").join(file), input).unwrap();
    }
    let (owner, path) = explained(Installed::default().owner_of(&site.path().join(LIBRARY)))??;
    let shown = format!("{owner}{}", owner.slimmed_for.concat());
    assert!(path == LIBRARY && !shown.contains(kpm_format::text::is_control));
    Some(())
}

/// A mirror that is synced again lists the same files, and a reader finds each.
fn oci(json: &[u8]) -> Option<()> {
    let listing = Listing::parse(json).ok()?;
    listing.manifest_for("head");
    let files = listing.files();
    let (manifests, index) = of_files(&files).unwrap();
    let (index, mut again) = (Listing::parse(&index).unwrap(), Files::new());
    for manifest in manifests {
        for (path, file) in Listing::parse(&manifest).unwrap().files() {
            let is_named_by_digest = Key::parse(&path).is_some_and(|key| key.is_immutable());
            assert!(is_named_by_digest || index.manifest_for(&path) == Some(Digest::of(&manifest)));
            again.insert(path, file);
        }
    }
    assert_eq!(again, files);
    Some(())
}
