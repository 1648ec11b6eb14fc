use futures_util::future::join_all;
use kpm_signing::TrustError;

use super::mirroring::change_root;
use super::*;

/// Publishes what must be refused, and checks that no file changed.
fn refusal(repository: &Repository, offer: &Offer) -> RegistryError {
    let before = repository.files();
    let error = repository.publish(offer).unwrap_err();
    assert_eq!(repository.files(), before);
    error
}

fn race(repository: &Repository, offers: &[Offer]) -> Vec<Result<Published, RegistryError>> {
    run(join_all(offers.iter().map(async |offer| offer.publish(&repository.writer()).await)))
}

#[test]
fn a_repository_is_made_only_once() {
    let repository = Repository::with(&[Offer::new("acme/blas", "1.0.0")]);
    let again = run(repository.writer().init(repository.roots.clone()));
    assert!(matches!(again, Err(RegistryError::AlreadyExists(_))));
    assert_eq!(repository.static_releases().unwrap(), ["acme/blas 1.0.0"]);
}

#[test]
fn a_release_that_shares_a_blob_with_a_running_purge_is_not_committed() {
    let (leak, next) = (Offer::new("acme/blas", "1.0.0"), Offer::new("acme/blas", "1.1.0"));
    let repository = Repository::with(std::slice::from_ref(&leak));
    let blobs = leak.blobs.keys().copied().collect();
    let tombstone = kpm_signing::Tombstone { reason: String::new(), blobs };
    change_root(&repository, |root| root.purged = [(leak.envelope.digest(), tombstone)].into());
    assert!(matches!(repository.publish(&next), Err(RegistryError::PurgeRunning(_))));

    run(repository.writer().apply_tombstones(None)).unwrap();
    assert!(repository.publish(&next).unwrap().is_new);
    let head = run(repository.client().head(None)).unwrap();
    assert_eq!(run(repository.writer().damaged_releases(head.roots())).unwrap(), [""; 0]);
}

#[test]
fn publishing_again_changes_nothing() {
    let (repository, offer) = (Repository::with(&[]), Offer::new("acme/blas", "1.0.0"));
    assert!(repository.publish(&offer).unwrap().is_new);
    let before = repository.files();
    let again = repository.publish(&offer).unwrap();
    assert_eq!((again.is_new, again.written_bytes), (false, 0));
    assert_eq!(repository.files(), before);
}

#[test]
fn publishing_again_mends_the_files_of_the_release() {
    let offer = Offer::new("acme/blas", "1.0.0");
    let repository = Repository::with(std::slice::from_ref(&offer));
    let sound = repository.files();
    let is_of_release = |key: &&Key| match key {
        Key::Blob(_, digest) | Key::Ir(_, digest) => offer.blobs.contains_key(digest),
        other => matches!(other, Key::Release(..)),
    };
    for key in sound.keys().filter(is_of_release) {
        repository.overwrite(key, vec![0; 4096]);
        assert!(repository.releases().is_err(), "{key}");
        repository.publish(&offer).unwrap();
        assert_eq!(repository.files(), sound, "{key}");
    }
}

#[test]
fn a_version_never_changes() {
    let repository = Repository::with(&[Offer::new("acme/blas", "1.0.0")]);
    let error = refusal(&repository, &Offer::by(AUTHOR, "acme/blas", "1.0.0", "other code"));
    assert!(matches!(error, RegistryError::VersionExists { .. }), "{error}");
}

#[test]
fn a_publisher_needs_a_grant_for_the_namespace() {
    let repository = Repository::with(&[]);
    for offer in [Offer::by(STRANGER, "acme/blas", "1.0.0", ""), Offer::new("rival/fft", "1.0.0")] {
        let error = refusal(&repository, &offer);
        assert!(matches!(error, RegistryError::Trust(TrustError::NotGranted { .. })), "{error}");
    }
}

#[test]
fn an_old_archive_does_not_bring_back_a_retired_key() {
    let repository = Repository::with(&[Offer::new("acme/blas", "1.0.0").after_rotation()]);
    let error = refusal(&repository, &Offer::new("acme/blas", "1.1.0"));
    assert!(matches!(error, RegistryError::Trust(TrustError::RetiredKeys)), "{error}");
}

#[test]
fn a_blob_that_does_not_match_its_release_is_never_committed() {
    let (repository, mut offer) = (Repository::with(&[]), Offer::new("acme/blas", "1.0.0"));
    offer.blobs.last_entry().unwrap().get_mut()[0] ^= 1;
    assert!(matches!(repository.publish(&offer), Err(RegistryError::Blob(_))));
    assert!(repository.releases().unwrap().is_empty());
}

#[test]
fn racing_writers_all_land() {
    let releases = ["acme/blas 1.2.0", "acme/blas 1.10.0", "acme/fft 1.0.0", "labs/scan 0.1.0"];
    let offer = |release: &str| release.split_once(' ').map(|(n, v)| Offer::new(n, v)).unwrap();
    let repository = Repository::with(&[]);
    let outcomes = race(&repository, &releases.map(offer));
    assert!(outcomes.into_iter().all(|outcome| outcome.unwrap().is_new));
    assert_eq!(repository.static_releases().unwrap(), releases);
}

#[test]
fn of_two_racing_for_one_version_exactly_one_wins() {
    let repository = Repository::with(&[]);
    let offers = ["one", "two"].map(|code| Offer::by(AUTHOR, "acme/blas", "1.0.0", code));
    let outcomes = race(&repository, &offers);
    let lost = |outcome: &_| matches!(outcome, &Err(RegistryError::VersionExists { .. }));
    assert_eq!(outcomes.iter().filter(|outcome| lost(outcome)).count(), 1);
    let winner = outcomes.iter().position(Result::is_ok).unwrap();
    assert!(!repository.publish(&offers[winner]).unwrap().is_new);
}

#[test]
fn a_lagging_or_missing_head_rolls_forward() {
    let offers = ["1.0.0", "1.1.0"].map(|version| Offer::new("acme/blas", version));
    let repository = Repository::with(&offers);
    let both = ["acme/blas 1.0.0", "acme/blas 1.1.0"];

    repository.files.lock().unwrap().remove(&Key::Head);
    assert_eq!(repository.releases().unwrap(), both);

    repository.overwrite(&Key::Head, repository.files()[&Key::Log(1)].clone());
    assert_eq!(repository.releases().unwrap(), both);
    assert!(repository.static_releases().unwrap().is_empty());
    repository.publish(&offers[0]).unwrap();
    assert_eq!(repository.static_releases().unwrap(), both);
}

#[test]
fn a_damaged_head_blocks_no_writer() {
    let repository = Repository::with(&[Offer::new("acme/blas", "1.0.0")]);
    repository.overwrite(&Key::Head, "{");
    repository.publish(&Offer::new("acme/blas", "1.1.0")).unwrap();
    assert_eq!(repository.static_releases().unwrap().len(), 2);
}

#[test]
fn a_log_entry_must_hold_its_own_sequence() {
    let repository = Repository::with(&[]);
    repository.overwrite(&Key::Log(2), repository.files()[&Key::Log(1)].clone());
    let error = refusal(&repository, &Offer::new("acme/blas", "1.0.0"));
    assert!(error.to_string().contains("wrong sequence"), "{error}");
}

#[test]
fn a_writer_drops_no_field_of_a_newer_kpm() {
    let repository = Repository::with(&[]);
    let head = run(repository.client().head(None)).unwrap();
    let mut newer = serde_json::to_value(head.head()).unwrap();
    (newer["format"], newer["witnesses"]) = (1.into(), 3.into());
    let stored = serde_json::to_vec(&newer).unwrap();
    let error = kpm_format::document::Document::check_rewritable(head.head(), &stored).unwrap_err();
    assert_eq!(kpm_format::Diagnostic::hint(&error).as_deref(), Some("upgrade kpm"));
    assert!(head.check_rewritable().is_ok());
}

#[test]
fn a_head_is_signed_again_only_in_the_second_half_of_its_life() {
    let repository = Repository::with(&[]);
    let hourly = repository.roots.extend(&[key(OWNER)], |root| root.max_head_age = Some(3600));
    run(repository.writer().update_roots(&hourly.unwrap())).unwrap();
    let after = |minutes| jiff::Timestamp::now() + jiff::SignedDuration::from_mins(minutes);
    let refresh = |minutes| run(repository.writer().refresh_head(after(minutes))).unwrap();
    assert_eq!([10, 40, 50].map(refresh), [false, true, false]);
}
