//! `registry gc`, alone and in every interleaving with a writer.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

use futures_util::future::{join, maybe_done};

use super::memory::Fault;
use super::mirroring::{change_root, mirror_of, sync};
use super::*;
use crate::gc::{self, Removed};
use crate::mirror::Mirror;
use crate::scope::ScopeChange;

async fn collect(storage: Arc<Memory>) -> Result<Removed, RegistryError> {
    gc::collect(storage, None, gc::MIN_AGE, false).await
}

impl Repository {
    fn collect(&self) -> Result<usize, RegistryError> {
        run(collect(Arc::new(self.storage()))).map(|removed| removed.len())
    }

    /// Makes it seem that nothing has been written for years.
    fn age(&self) {
        let mut extras = self.extras.lock().unwrap();
        let paths: Vec<_> = extras.files.keys().cloned().collect();
        extras.old.extend(self.files().keys().map(Key::to_string).chain(paths));
    }

    /// Leaves the envelope and blobs of a publish that never committed.
    fn abandon(&self, offer: &Offer) {
        let release = offer.envelope.peek_release().unwrap();
        let key = Key::Release(release.name.clone(), offer.envelope.digest());
        self.overwrite(&key, offer.envelope.to_json());
        for blob in &release.blobs {
            let key = Key::of_package_blob(&release.name, blob);
            self.overwrite(&key, offer.blobs[&blob.digest].clone());
        }
    }

    fn yank(&self, reason: Option<&str>) {
        run(yank(&self.writer(), reason));
    }
}

async fn yank(writer: &Writer, reason: Option<&str>) {
    let (name, version) = ("acme/a".parse().unwrap(), "1.0.0".parse().unwrap());
    assert!(writer.yank(&name, &version, reason).await.unwrap());
}

fn yanked_long_ago() -> Repository {
    let repository = Repository::with(&[Offer::new("acme/a", "1.0.0")]);
    repository.yank(Some("slow"));
    repository.age();
    repository
}

/// Drives a future until it ends or `stop` holds, and returns whether it ended.
async fn until(mut future: Pin<&mut impl Future>, stop: impl Fn() -> bool) -> bool {
    poll_fn(|context| match stop() {
        true => Poll::Ready(false),
        false => future.as_mut().poll(context).map(|_| true),
    })
    .await
}

/// For every `i` and `j`: the writer takes `i` steps, a collection takes `j`, the writer goes on
/// until it ends or has to wait, and then both finish.
fn in_every_order(start: &Repository, write: impl AsyncFn(Arc<Memory>), expected: &[&str]) {
    let mut waits = 0;
    for i in 0.. {
        let mut writer_ended = false;
        for j in 0.. {
            let repository = start.copy();
            let [writer, collector] = [(); 2].map(|()| Arc::new(repository.storage()));
            let collection_ended = run(async {
                let mut writing = pin!(maybe_done(write(writer.clone())));
                let mut collecting = pin!(maybe_done(collect(collector.clone())));
                writer_ended =
                    until(writing.as_mut(), || writer.operations.load(Relaxed) >= i).await;
                let ended =
                    until(collecting.as_mut(), || collector.operations.load(Relaxed) >= j).await;
                let reads = writer.path_reads.load(Relaxed);
                let is_waiting = || writer.path_reads.load(Relaxed) > reads + 1;
                waits += usize::from(!until(writing.as_mut(), is_waiting).await);
                join(collecting.as_mut(), writing).await;
                collecting.take_output().unwrap().unwrap();
                ended
            });
            let seen = repository.releases().unwrap_or_else(|error| panic!("{i}, {j}: {error}"));
            assert_eq!(seen, expected, "{i}, {j}");
            if collection_ended {
                break;
            }
        }
        if writer_ended {
            break;
        }
    }
    assert!(waits > 0);
}

#[test]
fn a_publish_that_finds_its_abandoned_blobs_keeps_them_or_writes_them_again() {
    let (start, offer) = (Repository::with(&[]), Offer::new("acme/a", "1.0.0"));
    start.abandon(&offer);
    start.age();
    assert_eq!(start.copy().collect().unwrap(), 4);
    let publish = async |storage| _ = offer.publish(&start.writer_over(storage)).await.unwrap();
    in_every_order(&start, publish, &["acme/a 1.0.0"]);
}

#[test]
fn undoing_a_yank_keeps_the_old_indexes_that_it_uses_again() {
    let start = yanked_long_ago();
    assert_eq!(start.copy().collect().unwrap(), 2);
    let undo = async |storage| yank(&start.writer_over(storage), None).await;
    in_every_order(&start, undo, &["acme/a 1.0.0"]);
}

#[test]
fn so_does_a_mirror_of_that() {
    let source = Repository::with(&[Offer::new("acme/a", "1.0.0")]);
    let copy = mirror_of(&source);
    source.yank(Some("slow"));
    sync(&source, copy.storage()).unwrap();
    copy.age();
    source.yank(None);
    let sync = async |to: Arc<Memory>| {
        let mirror = Mirror::new(Arc::new(source.storage()), to);
        mirror.sync(None, &ScopeChange::default(), &|_, _| ()).await.unwrap();
    };
    in_every_order(&copy, sync, &["acme/a 1.0.0"]);
}

#[test]
fn a_head_is_kept_for_as_long_after_the_next_one_and_while_it_is_the_static_copy() {
    let repository = Repository::with(&[Offer::new("acme/a", "1.0.0")]);
    let lagging = repository.files()[&Key::Head].clone();
    repository.age();
    for version in ["1.1.0", "1.2.0"] {
        repository.publish(&Offer::new("acme/a", version)).unwrap();
    }
    assert_eq!(repository.collect().unwrap(), 0);

    repository.overwrite(&Key::Head, lagging);
    repository.age();
    assert_eq!(repository.collect().unwrap(), 2);
    assert_eq!(repository.static_releases().unwrap(), ["acme/a 1.0.0"]);
    assert_eq!(repository.releases().unwrap().len(), 3);
}

#[test]
fn revoked_releases_and_the_whole_log_stay_usable() {
    let (repository, offer) = (yanked_long_ago(), Offer::new("acme/a", "1.0.0"));
    let before = repository.files().len();
    change_root(&repository, |root| root.link.revoked.releases = [offer.envelope.digest()].into());
    repository.age();
    assert_eq!(repository.collect().unwrap(), 2);
    // The new root and its log entry replaced two indexes.
    assert_eq!(repository.files().len(), before);
    assert!(mirror_of(&repository).files().contains_key(&Key::Log(1)));
}

#[test]
fn an_incomplete_survey_deletes_nothing() {
    let start = yanked_long_ago();
    let finished = start.copy();
    finished.collect().unwrap();
    let is_read = |key: &Key| matches!(key, Key::NamespaceIndex(..) | Key::Release(..));
    for key in finished.files().into_keys().filter(is_read) {
        for damage in [None, Some("{")] {
            let repository = start.copy();
            repository.files.lock().unwrap().remove(&key);
            damage.into_iter().for_each(|bytes| repository.overwrite(&key, bytes));
            let before = repository.files();
            assert!(repository.collect().is_err() && repository.files() == before, "{key}");
        }
    }
    // What follows a gap in the log may use any file.
    let repository = start.copy();
    repository.overwrite(&Key::Log(9), "{}");
    assert!(matches!(repository.collect(), Err(RegistryError::Missing { key: Key::Log(4), .. })));

    for at in 0.. {
        let repository = start.copy();
        let fault = Some(Fault { at, persists: false, takes_effect: false });
        if run(collect(Arc::new(Memory { fault, ..repository.storage() }))).is_ok() {
            break;
        }
        assert!(finished.files().keys().all(|key| repository.files().contains_key(key)), "{at}");
        // Its notice expires, and the next collection removes that too.
        repository.age();
        let undone = repository.copy();
        undone.yank(None);
        repository.collect().unwrap();
        assert!(repository.files() == finished.files(), "{at}");
        assert!(repository.extras.lock().unwrap().files.is_empty());
    }
}

#[test]
fn an_upload_that_cannot_be_read_keeps_its_package_untouched() {
    let (repository, offer) = (Repository::with(&[]), Offer::new("acme/a", "1.0.0"));
    repository.abandon(&offer);
    repository.overwrite(&Key::Release("acme/a".parse().unwrap(), Digest::of(b"")), "later");
    repository.age();
    assert_eq!(repository.collect().unwrap(), 0);
}
