//! Fails each storage operation in turn. Whatever fails, the repository is wholly old or wholly
//! new, what was acknowledged is there, and trying again finishes the job.

use std::sync::atomic::Ordering;

use super::memory::Fault;
use super::*;

/// Runs `change` on a copy of `start` under every fault, and gives each outcome to `check`.
fn under_every_fault(
    start: &Repository,
    change: impl AsyncFn(&Writer) -> Result<(), RegistryError>,
    check: impl Fn(&Repository, bool, Fault),
) {
    let storage = Arc::new(start.copy().storage());
    run(change(&start.writer_over(Arc::clone(&storage)))).unwrap();
    for at in 0..storage.operations.load(Ordering::Relaxed) {
        for (persists, takes_effect) in [(false, false), (false, true), (true, false), (true, true)]
        {
            let (repository, fault) = (start.copy(), Fault { at, persists, takes_effect });
            let storage = Arc::new(Memory { fault: Some(fault), ..repository.storage() });
            let acknowledged = run(change(&repository.writer_over(storage))).is_ok();
            check(&repository, acknowledged, fault);
        }
    }
}

fn publish_under_every_fault(start: &Repository, offer: &Offer, new: &[&str]) {
    let old = start.releases().unwrap();
    let publish = async |writer: &Writer| offer.publish(writer).await.map(drop);
    under_every_fault(start, publish, |repository, acknowledged, fault| {
        for seen in [repository.releases(), repository.static_releases()] {
            let seen = seen.unwrap_or_else(|error| panic!("{fault:?}: {error}"));
            assert!(seen == new || (seen == old && !acknowledged), "{fault:?}: {seen:?}");
        }
        repository.publish(offer).unwrap();
        assert_eq!(repository.static_releases().unwrap(), new, "{fault:?}");
    });
}

#[test]
fn publishing_a_version() {
    let start = Repository::with(&[Offer::new("acme/blas", "1.0.0")]);
    let new = ["acme/blas 1.0.0", "acme/blas 1.1.0"];
    publish_under_every_fault(&start, &Offer::new("acme/blas", "1.1.0"), &new);
}

#[test]
fn signing_a_published_release_again_with_a_new_key() {
    let offer = Offer::new("acme/blas", "1.0.0");
    let start = Repository::with(std::slice::from_ref(&offer));
    publish_under_every_fault(&start, &offer.after_rotation(), &["acme/blas 1.0.0"]);
}

#[test]
fn making_a_repository() {
    let start = Repository::uninitialised();
    let init = async |writer: &Writer| writer.init(start.roots.clone()).await;
    under_every_fault(&start, init, |repository, acknowledged, fault| {
        match repository.releases() {
            Err(RegistryError::NoRegistry(_)) if !acknowledged => {
                run(init(&repository.writer())).unwrap();
            }
            seen => assert!(seen.unwrap().is_empty(), "{fault:?}"),
        }
        repository.publish(&Offer::new("acme/blas", "1.0.0")).unwrap();
        assert_eq!(repository.static_releases().unwrap(), ["acme/blas 1.0.0"], "{fault:?}");
    });
}

#[test]
fn a_commit_whose_answer_is_lost_is_read_back_and_acknowledged() {
    let (start, offer) = (Repository::with(&[]), Offer::new("acme/blas", "1.0.0"));
    let acknowledged_faults = Mutex::new(Vec::new());
    let publish = async |writer: &Writer| offer.publish(writer).await.map(drop);
    under_every_fault(&start, publish, |_, acknowledged, fault| {
        if acknowledged {
            acknowledged_faults.lock().unwrap().push(fault);
        }
    });
    let faults = acknowledged_faults.into_inner().unwrap();
    assert!(
        matches!(faults[..], [Fault { persists: false, takes_effect: true, .. }]),
        "{faults:?}"
    );
}

#[test]
fn yanking() {
    let start = Repository::with(&[Offer::new("acme/blas", "1.0.0")]);
    let (name, version) = ("acme/blas".parse().unwrap(), "1.0.0".parse().unwrap());
    let yank = async |writer: &Writer| writer.yank(&name, &version, Some("slow")).await;
    let change = async |writer: &Writer| yank(writer).await.map(drop);
    under_every_fault(&start, change, |repository, acknowledged, fault| {
        assert_eq!(repository.static_releases().unwrap(), ["acme/blas 1.0.0"], "{fault:?}");
        let changed = run(yank(&repository.writer())).unwrap();
        assert!(!(acknowledged && changed), "{fault:?}");
    });
}

#[test]
fn changing_the_root_and_purging() {
    let leak = Offer::new("acme/blas", "1.1.0");
    let start = Repository::with(&[Offer::new("acme/blas", "1.0.0"), leak.clone()]);
    let tombstone = kpm_signing::Tombstone {
        reason: String::new(),
        blobs: leak.blobs.keys().copied().collect(),
    };
    let bury = |root: &mut Root| root.purged = [(leak.envelope.digest(), tombstone)].into();
    let roots = start.roots.extend(&[key(OWNER)], bury).unwrap();
    let purge = async |writer: &Writer| {
        writer.update_roots(&roots).await?;
        writer.apply_tombstones().await.map(drop)
    };
    let left = |repository: &Repository| {
        let files = repository.files();
        files.values().filter(|file| leak.blobs.values().any(|blob| blob[..] == file[..])).count()
    };
    under_every_fault(&start, purge, |repository, acknowledged, fault| {
        let head = run(repository.client().head(None)).unwrap();
        let damaged = run(repository.writer().damaged_releases(head.roots())).unwrap();
        assert!(damaged.is_empty(), "{fault:?}: {damaged:?}");
        if !acknowledged {
            run(purge(&repository.writer())).unwrap();
        }
        // The other release shares the directory.
        assert_eq!(left(repository), 1, "{fault:?}");
    });
}
