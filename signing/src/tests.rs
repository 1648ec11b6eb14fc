//! One rejected case for each trust rule.

use jiff::{SignedDuration, Timestamp};
use kpm_format::Digest;
use kpm_format::blob::{Blob, Class};
use kpm_format::release::{Group, Original, Release, TableRef};
use kpm_format::table::Directory;

use crate::*;

const OWNER: u8 = 1;
const INDEX: u8 = 2;
const AUTHOR: u8 = 3;
const SECOND: u8 = 4;
const THIEF: u8 = 5;

fn key(seed: u8) -> PrivateKey {
    PrivateKey::from_seed(&[seed; 32])
}

fn publisher() -> Publisher {
    Publisher::of_key(&key(AUTHOR)).unwrap()
}

fn rotated_to(seed: u8) -> Publisher {
    let rotate = |keyset: &mut Keyset| keyset.link.quorum = Quorum::single(key(seed).public());
    publisher().extend(&[key(AUTHOR), key(seed)], rotate).unwrap()
}

fn roots() -> Roots {
    let grants = [("acme".parse().unwrap(), [publisher().id()].into())].into();
    Roots::start(&Root::first(key(OWNER).public(), key(INDEX).public(), grants), &key(OWNER))
        .unwrap()
}

fn roots_with(edit: impl FnOnce(&mut Root)) -> Roots {
    roots().extend(&[key(OWNER)], edit).unwrap()
}

fn release(name: &str, signer: u8) -> Envelope {
    let (directory, _) = Blob::seal_document(Class::Meta, &Directory::default()).unwrap();
    let release =
        Release::new(name.parse().unwrap(), "1.0.0".parse().unwrap(), publisher().id(), directory);
    Envelope::sign(&release, &[key(signer)])
}

fn head(roots: Roots, sequence: u64) -> VerifiedHead {
    VerifiedHead::sign(roots, sequence, Vec::new(), &key(INDEX), Timestamp::UNIX_EPOCH).unwrap()
}

fn authority<'a>(publisher: &'a Publisher, roots: &'a Roots) -> Authority<'a> {
    Authority { publisher, roots: Some(roots) }
}

macro_rules! assert_refused {
    ($result:expr, $error:ident) => {
        let result = $result.map(drop);
        assert!(matches!(result, Err(TrustError::$error { .. })), "{result:?}");
    };
}

#[test]
fn a_publisher_id_follows_from_the_key_alone() {
    let first =
        format!(r#"{{"format":1,"version":1,"keys":["{}"],"threshold":1}}"#, key(AUTHOR).public());
    assert_eq!(publisher().id(), Digest::of(first.as_bytes()));
}

#[test]
fn a_key_survives_being_pasted() {
    let saved = key(AUTHOR).to_openssh().unwrap().as_ref().to_owned();
    for line_end in ["\n", "\r\n", " ", "\n    ", "\\n"] {
        let pasted = PrivateKey::from_openssh(&saved.replace('\n', line_end), None).unwrap();
        assert_eq!(pasted.public(), key(AUTHOR).public());
    }
}

#[test]
fn weak_keys_are_refused() {
    assert!(format!("ed25519:01{}", "00".repeat(31)).parse::<PublicKey>().is_err());
}

#[test]
fn no_changed_byte_of_a_release_verifies() {
    let (publisher, stored) = (publisher(), release("acme/blas", AUTHOR).to_json());
    let verify = |bytes: &[u8]| {
        Authority { publisher: &publisher, roots: None }.verify(Envelope::from_json(bytes)?)
    };
    assert!(verify(&stored).is_ok());
    for index in 0..stored.len() {
        let mut damaged = stored.clone();
        damaged[index] ^= 1;
        assert!(verify(&damaged).is_err(), "byte {index}");
    }
}

#[test]
fn one_kind_of_document_does_not_pass_for_another() {
    assert_refused!(
        authority(&publisher(), &roots()).verify(head(roots(), 1).envelope().clone()),
        Mismatch
    );
    assert_refused!(Roots::from_json(&publisher().to_json()), Mismatch);
}

#[test]
fn a_stranger_can_neither_sign_a_release_nor_stand_in_for_its_publisher() {
    assert_refused!(
        authority(&publisher(), &roots()).verify(release("acme/blas", THIEF)),
        TooFewSignatures
    );
    let thief = Publisher::of_key(&key(THIEF)).unwrap();
    assert_refused!(authority(&thief, &roots()).verify(release("acme/blas", THIEF)), Mismatch);
    assert_refused!(thief.expect_id(publisher().id()), WrongId);
}

#[test]
fn a_validly_signed_answer_for_another_package_is_refused() {
    let other = authority(&publisher(), &roots()).verify(release("acme/other", AUTHOR)).unwrap();
    let (version, digest) = (other.version.clone(), other.digest());
    assert_refused!(
        other.clone().expect(&"acme/blas".parse().unwrap(), &version, digest),
        Mismatch
    );
    assert_refused!(other.clone().expect(&other.name, &version, Digest::of(b"")), Mismatch);
}

#[test]
fn a_publisher_is_trusted_only_in_granted_namespaces() {
    assert_refused!(
        authority(&publisher(), &roots()).verify(release("studio/fx", AUTHOR)),
        NotGranted
    );
}

#[test]
fn rotation_needs_the_old_keys_and_the_new() {
    let rotate = |keyset: &mut Keyset| keyset.link.quorum = Quorum::single(key(SECOND).public());
    assert_refused!(publisher().extend(&[key(AUTHOR)], rotate), TooFewSignatures);
    assert_refused!(publisher().extend(&[key(SECOND)], rotate), TooFewSignatures);
    assert_eq!(rotated_to(SECOND).id(), publisher().id());
}

#[test]
fn a_threshold_counts_distinct_keys_of_known_algorithms() {
    let two_of = |other: PublicKey| {
        move |keyset: &mut Keyset| {
            keyset.link.quorum = Quorum { keys: [key(AUTHOR).public(), other].into(), threshold: 2 }
        }
    };
    let twice = [key(AUTHOR), key(AUTHOR)];
    assert_refused!(publisher().extend(&twice, two_of(key(SECOND).public())), TooFewSignatures);
    assert_refused!(
        publisher().extend(&twice, two_of("ml-dsa:00".parse().unwrap())),
        TooFewSignatures
    );
    assert_refused!(
        publisher().extend(&twice, |keyset| keyset.link.quorum.threshold = 0),
        Document
    );

    let strict =
        publisher().extend(&[key(AUTHOR), key(SECOND)], two_of(key(SECOND).public())).unwrap();
    assert_refused!(
        authority(&strict, &roots()).verify_new(release("acme/blas", AUTHOR)),
        RetiredKeys
    );
    let both = release("acme/blas", AUTHOR).signed_by(&[key(SECOND)]);
    assert!(authority(&strict, &roots()).verify_new(both).is_ok());
}

#[test]
fn a_version_must_name_its_predecessor() {
    let third = roots_with(|_| {}).extend(&[key(OWNER)], |_| {}).unwrap();
    assert_refused!(roots().push(Envelope::sign(third.latest(), &[key(OWNER)])), BrokenChain);
    assert_refused!(Roots::from_json(br#"{"format":1,"versions":[]}"#), BrokenChain);
}

#[test]
fn retired_keys_and_former_grantees_stay_valid_but_cannot_publish() {
    let (old, rotated, ungranted) =
        (release("acme/blas", AUTHOR), rotated_to(SECOND), roots_with(|root| root.grants.clear()));
    assert!(authority(&rotated, &ungranted).verify(old.clone()).is_ok());
    assert_refused!(authority(&rotated, &roots()).verify_new(old.clone()), RetiredKeys);
    assert_refused!(authority(&publisher(), &ungranted).verify_new(old), NotGranted);
}

#[test]
fn a_revoked_key_signs_nothing_until_the_release_is_signed_again() {
    let revoke = |keyset: &mut Keyset| keyset.link.revoked.keys = [key(AUTHOR).public()].into();
    let publisher = rotated_to(SECOND).extend(&[key(SECOND)], revoke).unwrap();
    let old = release("acme/blas", AUTHOR);
    assert_refused!(authority(&publisher, &roots()).verify(old.clone()), RevokedKey);
    let again = authority(&publisher, &roots()).verify(old.clone().signed_by(&[key(SECOND)]));
    assert_eq!(again.unwrap().digest(), old.digest());

    let restore = |keyset: &mut Keyset| keyset.link.quorum = Quorum::single(key(AUTHOR).public());
    assert_refused!(publisher.extend(&[key(SECOND), key(AUTHOR)], restore), RevokedKey);
}

#[test]
fn a_revocation_outlasts_later_versions() {
    let release = release("acme/blas", AUTHOR);
    let by_owner = roots_with(|root| root.link.revoked.releases = [release.digest()].into());
    let by_owner = by_owner.extend(&[key(OWNER)], |_| {}).unwrap();
    assert_refused!(authority(&publisher(), &by_owner).verify(release.clone()), RevokedRelease);
    let by_author = publisher()
        .extend(&[key(AUTHOR)], |keyset| keyset.link.revoked.releases = [release.digest()].into());
    assert_refused!(authority(&by_author.unwrap(), &roots()).verify(release), RevokedRelease);
}

#[test]
fn a_thief_cannot_rotate_away_from_a_key_that_the_root_revokes() {
    let honest = rotated_to(SECOND);
    let roots = roots_with(|root| {
        root.link.revoked.keys = [key(AUTHOR).public()].into();
        root.endorsed = [honest.versions[1].digest].into();
    });
    assert_refused!(
        authority(&publisher(), &roots).verify(release("acme/blas", AUTHOR)),
        RevokedKey
    );
    assert_refused!(
        authority(&rotated_to(THIEF), &roots).verify(release("acme/blas", THIEF)),
        RevokedKey
    );
    assert_refused!(
        authority(&rotated_to(THIEF), &roots).verify(release("acme/blas", SECOND)),
        TooFewSignatures
    );
    assert!(authority(&honest, &roots).verify_new(release("acme/blas", SECOND)).is_ok());
}

#[test]
fn a_purge_outlasts_later_versions_and_gives_its_reason() {
    let release = release("acme/blas", AUTHOR);
    let tombstone = Tombstone { reason: "it leaked source".into(), blobs: Default::default() };
    let roots = roots_with(|root| root.purged = [(release.digest(), tombstone)].into());
    let roots = roots.extend(&[key(OWNER)], |_| {}).unwrap();
    let error = authority(&publisher(), &roots).verify(release).unwrap_err();
    assert_eq!(error.to_string(), "the registry's owner purged this release: it leaked source");
}

#[test]
fn a_root_changes_only_with_enough_owners_and_never_by_its_index_key() {
    assert_refused!(roots().extend(&[key(INDEX)], |_| {}), TooFewSignatures);
    let both = Quorum { keys: [key(OWNER).public(), key(SECOND).public()].into(), threshold: 2 };
    let roots = roots().extend(&[key(OWNER), key(SECOND)], |root| root.link.quorum = both).unwrap();
    let alone = |root: &mut Root| root.link.quorum = Quorum::single(key(OWNER).public());
    assert_refused!(roots.extend(&[key(OWNER)], alone), TooFewSignatures);
}

#[test]
fn an_index_key_that_is_revoked_or_left_out_signs_no_head() {
    let revoked = roots_with(|root| root.link.revoked.keys = [key(INDEX).public()].into());
    let retired = roots_with(|root| root.index_keys = [key(SECOND).public()].into());
    for roots in [revoked, retired] {
        let signed = VerifiedHead::sign(roots, 1, Vec::new(), &key(INDEX), Timestamp::UNIX_EPOCH);
        assert_refused!(signed, TooFewSignatures);
    }
}

#[test]
fn a_head_must_expire_where_the_root_demands_it() {
    let hourly = roots_with(|root| root.max_head_age = Some(3600));
    let endless = Head { expires: None, ..head(hourly.clone(), 1).head().clone() };
    let endless = VerifiedHead::verify(Envelope::sign(&endless, &[key(INDEX)]), hourly).unwrap();
    assert_refused!(endless.check_fresh(Timestamp::UNIX_EPOCH), HeadLivesTooLong);
}

#[test]
fn a_head_needs_a_listed_key_and_its_own_root() {
    assert_refused!(
        VerifiedHead::sign(roots(), 1, Vec::new(), &key(OWNER), Timestamp::UNIX_EPOCH),
        TooFewSignatures
    );
    let signed = head(roots(), 1);
    assert_refused!(VerifiedHead::verify(signed.envelope().clone(), roots_with(|_| {})), Mismatch);
    let other = Root::first(key(THIEF).public(), key(INDEX).public(), Default::default());
    assert_refused!(
        VerifiedHead::verify(signed.envelope().clone(), Roots::start(&other, &key(THIEF)).unwrap()),
        Mismatch
    );
    assert_refused!(VerifiedHead::from_json(&signed.to_json(), Digest::of(b"")), WrongId);
}

#[test]
fn heads_are_ordered_by_root_version_then_sequence() {
    let seen = head(roots(), 5);
    assert_eq!(head(roots(), 4).compare(&seen), Succession::Older);
    assert_eq!(head(roots(), 5).compare(&seen), Succession::Same);
    assert_eq!(head(roots_with(|_| {}), 2).compare(&seen), Succession::Newer);

    let (blob, _) = Blob::seal(Class::Namespace, b"", 1).unwrap();
    let fork =
        VerifiedHead::sign(roots(), 5, vec![blob], &key(INDEX), Timestamp::UNIX_EPOCH).unwrap();
    assert_eq!(fork.compare(&seen), Succession::Conflict);
    let forked_root = head(roots_with(|root| root.grants.clear()), 9);
    assert_eq!(forked_root.compare(&head(roots_with(|_| {}), 6)), Succession::Conflict);
}

#[test]
fn nothing_expires_unless_the_root_says_so() {
    let hours = |hours| Timestamp::UNIX_EPOCH + SignedDuration::from_hours(hours);
    assert!(head(roots(), 1).check_fresh(Timestamp::MAX).is_ok());
    assert_refused!(
        head(roots_with(|root| root.expires = Some(hours(1))), 1).check_fresh(hours(2)),
        Expired
    );

    let hourly = roots_with(|root| root.max_head_age = Some(3600));
    assert!(head(hourly.clone(), 1).check_fresh(hours(1)).is_ok());
    assert_refused!(head(hourly.clone(), 1).check_fresh(hours(2)), Expired);
    let postdated = VerifiedHead::sign(hourly, 1, Vec::new(), &key(INDEX), hours(100)).unwrap();
    assert_refused!(postdated.check_fresh(hours(1)), HeadLivesTooLong);
}

/// A release of one module with one table, whose blob is made from `code`.
fn with_table(
    code: &str,
    original: Option<&VerifiedRelease>,
    replaces: Option<Digest>,
) -> Envelope {
    let mut release = release("acme/blas", AUTHOR).parse::<Release>().unwrap();
    release.blobs.push(Blob::seal(Class::Meta, code.as_bytes(), 1).unwrap().0);
    let requirement = serde_json::from_str(code).unwrap();
    let table = TableRef { requirement, table: 1, details: vec![], frames: vec![], replaces };
    release.groups.push(Group { modules: 1, optional: false, tables: vec![table] });
    release.original = original.map(|original| Original {
        name: original.name.clone(),
        version: original.version.clone(),
        release: original.digest(),
    });
    Envelope::sign(&release, &[key(AUTHOR)])
}

#[test]
fn a_supplement_adds_only_binaries_for_the_ir_of_its_own_base() {
    const PTX: &str = r#"{"kind":"ptx","target":"sm_75","isa":"8.0"}"#;
    const NEWER_PTX: &str = r#"{"kind":"ptx","target":"sm_80","isa":"8.0"}"#;
    const CUBIN: &str = r#"{"kind":"cubin","target":"sm_80","toolkit":"12.9"}"#;
    const HSACO: &str = r#"{"kind":"hsaco","target":"gfx90a","version":5}"#;
    let verify = |envelope| authority(&publisher(), &roots()).verify(envelope);
    let [ir, other, binary] =
        [PTX, NEWER_PTX, CUBIN].map(|code| verify(with_table(code, None, None)).unwrap());
    let table = |release: &VerifiedRelease| Some(release.blobs[1].digest);
    let supplement = |code, original, replaced| {
        verify(with_table(code, Some(original), table(replaced))).unwrap()
    };

    let merged = ir.clone().with_supplement(supplement(CUBIN, &ir, &ir)).unwrap();
    assert_eq!((merged.digest(), merged.groups[0].tables.len()), (ir.digest(), 2));
    assert_refused!(ir.clone().with_supplement(supplement(CUBIN, &other, &ir)), Mismatch);
    assert_refused!(ir.clone().with_supplement(supplement(CUBIN, &ir, &other)), Mismatch);
    assert_refused!(ir.clone().with_supplement(supplement(NEWER_PTX, &ir, &ir)), Mismatch);
    assert_refused!(ir.clone().with_supplement(supplement(HSACO, &ir, &ir)), Mismatch);
    assert_refused!(binary.clone().with_supplement(supplement(CUBIN, &binary, &binary)), Mismatch);
    assert_refused!(verify(with_table(CUBIN, None, table(&ir))), Document);
}
