//! What the client refuses, even where a signature is valid.

use jiff::Timestamp;
use kpm_format::{Diagnostic, ErrorKind, index};
use kpm_signing::{TrustError, VerifiedHead};

use super::*;

fn repository() -> Repository {
    Repository::with(&["acme/blas", "acme/fft", "labs/scan"].map(|name| Offer::new(name, "1.0.0")))
}

fn head(repository: &Repository) -> VerifiedHead {
    run(repository.client().head(None)).unwrap()
}

/// Lists the blob called `from` under the name `to` as well.
fn alias(blobs: &mut Vec<Blob>, class: &Class, from: &str, to: &str) -> Digest {
    let blob = Blob { name: Some(to.into()), ..index::find(blobs, class, from).unwrap().clone() };
    index::insert(blobs, blob.clone());
    blob.digest
}

/// A head as whoever holds the index key could sign it.
fn signed_over(repository: &Repository, blobs: Vec<Blob>) -> VerifiedHead {
    VerifiedHead::sign(repository.roots.clone(), 9, blobs, &key(INDEX), Timestamp::UNIX_EPOCH)
        .unwrap()
}

#[track_caller]
fn assert_wrong<T>(result: Result<T, RegistryError>, expected: &str) {
    let error = result.map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Integrity, "{error}");
    assert!(error.to_string().contains(expected), "{error}");
}

#[test]
fn another_registry_is_refused() {
    let result = run(repository().client().head(Some(Digest::of(b"another"))));
    assert!(matches!(result, Err(RegistryError::Trust(TrustError::WrongId { .. }))));
}

#[test]
fn a_head_signed_by_an_unlisted_key_is_refused() {
    let repository = repository();
    let forged = Envelope::sign(head(&repository).head(), &[key(STRANGER)]);
    repository.overwrite(&Key::Head, forged.to_json());
    assert_eq!(repository.releases().unwrap().len(), 3);
    assert_wrong(repository.static_releases(), "0 of the 1 valid signatures");
}

#[test]
fn the_release_of_another_package_is_refused() {
    let repository = repository();
    let (blas, fft) = (Offer::new("acme/blas", "1.0.0"), Offer::new("acme/fft", "1.0.0"));
    let path = Key::Release("acme/blas".parse().unwrap(), blas.envelope.digest());
    repository.overwrite(&path, fft.envelope.to_json());
    assert_wrong(repository.releases(), "wrong release");
}

#[test]
fn the_index_of_another_package_is_refused() {
    let repository = repository();
    let client = repository.client();
    let (blas, fft): (PackageName, _) = ("acme/blas".parse().unwrap(), "acme/fft".parse().unwrap());
    let mut namespace = run(client.namespace(&head(&repository), blas.namespace())).unwrap();
    let digest = alias(&mut namespace.blobs, &Class::Package, "fft", "blas");
    let stored = repository.files()[&Key::Blob(fft, digest)].clone();
    repository.overwrite(&Key::Blob(blas.clone(), digest), stored);
    assert_wrong(run(client.package(&namespace, &blas)), "wrong package");
}

#[test]
fn the_index_of_another_namespace_is_refused() {
    let repository = repository();
    let mut blobs = head(&repository).head().blobs.clone();
    let digest = alias(&mut blobs, &Class::Namespace, "labs", "acme");
    let path = |namespace: &str| Key::NamespaceIndex(namespace.parse().unwrap(), digest);
    repository.overwrite(&path("acme"), repository.files()[&path("labs")].clone());
    let (head, acme) = (signed_over(&repository, blobs), "acme".parse().unwrap());
    assert_wrong(run(repository.client().namespace(&head, &acme)), "wrong namespace");
}

#[test]
fn the_keysets_of_another_publisher_are_refused() {
    let repository = repository();
    let [author, other] =
        [AUTHOR, STRANGER].map(|seed| Publisher::of_key(&key(seed)).unwrap().id());
    let mut blobs = head(&repository).head().blobs.clone();
    alias(&mut blobs, &Class::Publisher, &author.to_string(), &other.to_string());
    let head = signed_over(&repository, blobs);
    assert_wrong(run(repository.client().publisher(&head, other)), "not the pinned one");
}

#[test]
fn a_changed_byte_in_any_file_that_is_read_is_noticed() {
    let sound = Repository::with(&[Offer::new("acme/blas", "1.0.0")]);
    // A web server's client reads no log entry.
    for (key, bytes) in sound.files().iter().filter(|(key, _)| !matches!(key, Key::Log(_))) {
        let (repository, mut damaged) = (sound.copy(), bytes.to_vec());
        damaged[bytes.len() / 2] ^= 1;
        repository.overwrite(key, damaged);
        assert_wrong(repository.static_releases(), &key.to_string());
    }
}
