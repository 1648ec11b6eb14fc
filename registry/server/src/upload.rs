//! Publishing, in three steps that may each reach another replica.
//!
//! The first stores the verified release, which no index lists yet. That file is the only state: a
//! blob is accepted only if a stored release of the same package lists it.

use std::io::{self, Write};
use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use kpm_format::blob::{Blob, BlobError};
use kpm_format::table::Directory;
use kpm_format::{Digest, Hasher, PackageName, text};
use kpm_registry::api::{Committed, Offer, Wanted};
use kpm_registry::storage::blocking;
use kpm_registry::{Key, RegistryError};
use kpm_signing::{Envelope, Publisher, VerifiedRelease};
use tempfile::NamedTempFile;
use tokio::task::spawn_blocking;

use crate::changes::{publishable, to_the_end, writer};
use crate::limits::{self, Incoming};
use crate::{Access, AppState, Problem};

pub(crate) async fn begin(
    State(state): State<AppState>,
    access: Access,
    Path((namespace, name)): Path<(String, String)>,
    body: Body,
) -> Result<Json<Wanted>, Problem> {
    let package = publishable(&access, &namespace, &name)?;
    let writer = writer(&state)?;
    let offer: Offer = limits::json(body, &state.limits).await?;
    let publisher = check(&state, &access, &package, &offer)?;
    let admitted = writer.admit(&offer.release, &publisher).await?;
    let missing = writer.missing_blobs(admitted.release()).await?;
    if !offer.dry_run && !missing.is_empty() {
        writer.put_envelope(&admitted).await?;
        let release = admitted.release().digest();
        tracing::info!(target: "audit", action = "begin-upload", %package, %release);
    }
    let missing = missing.iter().map(|blob| blob.digest).collect();
    Ok(Json(Wanted { new: admitted.is_new(), missing }))
}

pub(crate) async fn blob(
    State(state): State<AppState>,
    access: Access,
    Path((namespace, name, release, digest)): Path<(String, String, String, String)>,
    body: Body,
) -> Result<StatusCode, Problem> {
    let package = publishable(&access, &namespace, &name)?;
    writer(&state)?;
    let digests = Digest::from_hex(&release).zip(Digest::from_hex(&digest));
    let (release, digest) = digests.ok_or_else(Problem::not_found)?;
    state.head().await?.roots().check_not_purged(release).map_err(RegistryError::from)?;
    let envelope = state.client.envelope(&Key::Release(package.clone(), release)).await?;
    let blob = envelope.and_then(|envelope| listed(&envelope, digest)).ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, "no release that was offered lists this blob")
    })?;
    let key = Key::of_package_blob(&package, &blob);
    access.require_ir_right(&key)?;

    let mut body = Incoming::new(body, blob.size, &state.limits)?;
    let store = async {
        let file = receive(&mut body, &blob).await?;
        Ok::<_, Problem>(state.storage.replace_from_file(&key, file.path()).await?)
    };
    if let Err(problem) = store.await {
        if problem.status == StatusCode::INSUFFICIENT_STORAGE {
            state.space.ran_out(blob.size).await;
            // Drain the body, or a client that is still sending would see only a reset.
            while let Ok(Some(_)) = body.next().await {}
        }
        return Err(problem);
    }
    tracing::info!(target: "audit", action = "upload", %key, bytes = blob.size);
    Ok(StatusCode::NO_CONTENT)
}

pub(crate) async fn commit(
    State(state): State<AppState>,
    access: Access,
    Path((namespace, name)): Path<(String, String)>,
    body: Body,
) -> Result<Json<Committed>, Problem> {
    let package = publishable(&access, &namespace, &name)?;
    writer(&state)?;
    let offer: Offer = limits::json(body, &state.limits).await?;
    let publisher = check(&state, &access, &package, &offer)?;
    if offer.dry_run {
        return Err(Problem::new(StatusCode::BAD_REQUEST, "a dry run cannot be committed"));
    }
    to_the_end(async move { commit_whole(&state, &offer.release, &publisher).await }).await
}

async fn commit_whole(
    state: &AppState,
    envelope: &Envelope,
    publisher: &Publisher,
) -> Result<bool, Problem> {
    let writer = writer(state)?;
    let mut admitted = writer.admit(envelope, publisher).await?;
    let release = admitted.release().clone();
    // Hashing is slow, so it is done before taking the commit lock.
    require_none(writer.missing_blobs(&release).await?)?;
    check_layers(state, &release).await?;

    let _turn = state.commits.lock().await;
    if state.head().await?.envelope() != admitted.head().envelope() {
        let root_version = admitted.head().roots().version();
        admitted = writer.admit(envelope, publisher).await?;
        // A purge may have deleted a blob meanwhile.
        if admitted.head().roots().version() != root_version {
            require_none(writer.missing_blobs(&release).await?)?;
        }
    }
    let changed = writer.commit(admitted).await?;
    tracing::info!(
        target: "audit",
        action = "publish",
        package = %release.name,
        version = %release.version,
        release = %release.digest(),
        publisher = %release.publisher,
        changed,
    );
    Ok(changed)
}

/// Every reader would refuse a release whose layers disagree, or whose names are unsafe. Frames
/// stay compressed: only a reader unpacks one, and never past its stated size.
async fn check_layers(state: &AppState, release: &VerifiedRelease) -> Result<(), RegistryError> {
    let stored = |index: usize| state.client.blob(&release.name, &release.blobs[index]);
    let (shared, bytes) = (release.shared(), stored(release.directory).await?);
    let read = move || Directory::of(&shared, &shared.blobs[shared.directory].open(&bytes)?);
    let directory = Arc::new(spawn_blocking(read).await.map_err(io::Error::from)??);
    for id in release.tables().map(|(id, _)| id).collect::<Vec<_>>() {
        let (shared, directory) = (release.shared(), Arc::clone(&directory));
        let index = release.table(id).table;
        let bytes = stored(index).await?;
        let check =
            move || directory.check(&shared, id, &shared.blobs[index].open_document(&bytes)?);
        spawn_blocking(check).await.map_err(io::Error::from)??;
    }
    for build in release.builds.clone() {
        let (shared, bytes) = (release.shared(), stored(build.tree).await?);
        let check = move || shared.tree_of(&build, &shared.blobs[build.tree].open(&bytes)?);
        spawn_blocking(check).await.map_err(io::Error::from)??;
    }
    Ok(())
}

/// Checks what depends only on the request, so that its errors reveal nothing about what exists.
fn check(
    state: &AppState,
    access: &Access,
    package: &PackageName,
    offer: &Offer,
) -> Result<Publisher, Problem> {
    let release = offer.release.peek_release().map_err(RegistryError::from)?;
    if release.name != *package {
        let why = format!("the release is of `{}`, and the path names `{package}`", release.name);
        return Err(Problem::new(StatusCode::BAD_REQUEST, why));
    }
    for blob in &release.blobs {
        access.require_ir_right(&Key::of_package_blob(package, blob))?;
    }
    let bytes = release.blobs.iter().map(|blob| blob.size).fold(0, u64::saturating_add);
    let max = state.limits.release_bytes;
    if bytes > max {
        let why = format!("the release has {bytes} bytes, and this server takes at most {max}");
        return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, why)
            .with_hint("split the package, or ask the operator to raise `--max-release-size`"));
    }
    Ok(offer.keysets.verify()?)
}

fn listed(release: &Envelope, digest: Digest) -> Option<Blob> {
    release.peek_release().ok()?.blobs.into_iter().find(|blob| blob.digest == digest)
}

/// Saves the body to a temporary file, and checks that it matches `blob`.
async fn receive(body: &mut Incoming, blob: &Blob) -> Result<NamedTempFile, Problem> {
    let mut file = blocking(NamedTempFile::new).await.map_err(RegistryError::from)?;
    let mut hasher = Hasher::default();
    while let Some(chunk) = body.next().await? {
        hasher.update(&chunk);
        let written = blocking(move || file.write_all(&chunk).map(|()| file));
        file = written.await.map_err(RegistryError::from)?;
    }
    let (expected, actual) = (blob.digest, hasher.finish());
    if actual != expected {
        return Err(RegistryError::from(BlobError::WrongDigest { expected, actual }).into());
    }
    Ok(file)
}

fn require_none(missing: Vec<Blob>) -> Result<(), Problem> {
    if missing.is_empty() {
        return Ok(());
    }
    let why = format!("it lacks {} of the release", text::count(missing.len(), "blob"));
    Err(Problem::new(StatusCode::CONFLICT, why).with_hint("publish again, which uploads them"))
}
