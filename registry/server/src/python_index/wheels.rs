//! Building each wheel once, and keeping its bytes the same for ever.
//!
//! A wheel is a cache: it can be dropped, and built again from its record. The record stays, in the
//! registry too where the server may write, so that every replica and every later kpm obeys it.

use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use axum::http::StatusCode;
use kpm_format::blob::Blob;
use kpm_format::document::Document;
use kpm_format::{Diagnostic, Digest, Error, ErrorKind, Result, ResultExt, limits};
use kpm_library::Built;
use kpm_library::python_index::metadata_of;
use kpm_registry::storage::{blocking, page_cache};
use kpm_registry::{Client, Key, RegistryError};
use kpm_store::atomic::{self, Temporary, folder_of};
use kpm_store::files::if_present;
use tokio::runtime::Handle;

use super::offers::Offer;
use crate::{AppState, Problem, Wheels};

/// For one release. Anyone who may read can invent profiles.
const MAX_FILES: usize = 20_000;
/// The wheel's name in its scratch folder.
const MADE: &str = "wheel";

/// Makes the wheel in a scratch folder.
fn write(
    wheels: &Wheels,
    client: &Client,
    offer: &Offer,
    expected: Option<Digest>,
) -> Result<(Built, Temporary)> {
    let Offer { release, has_ir, recipe, .. } = offer;
    let slim = recipe.apply(release, offer.build(), *has_ir);
    let runtime = Handle::current();
    let frames = |blob: &Blob, memory| {
        if blob.class.is_restricted() && !has_ir {
            return Err(Error::new("a wheel without IR needs a frame of IR"));
        }
        Ok(blob.open_into(&runtime.block_on(client.blob(&release.name, blob))?, memory)?)
    };
    let scratch = wheels.scratch()?;
    let unpacked = slim.unpack(&scratch.path().join("files"), SystemTime::now(), &frames)?;
    let made = scratch.path().join(MADE);
    let file = fs_err::File::create_new(&made)?;
    unpacked.write_wheel(&file)?;
    file.sync_all()?;
    let digest = Digest::of_reader(fs_err::File::open(&made)?)?;
    if expected.is_some_and(|expected| expected != digest) {
        return Err(Error::new(format!(
            "`{}` no longer comes out as it was served",
            offer.build().name
        )));
    }
    let (size, metadata) = (file.metadata()?.len(), Digest::of(&metadata_of(&made)?));
    Ok((Built { digest, size, metadata, recipe: recipe.clone() }, scratch))
}

/// The record is first, so that no wheel is ever there without one.
fn keep(wheels: &Wheels, offer: &Offer, record: &[u8], scratch: &Temporary) -> io::Result<()> {
    let path = offer.path(wheels, "whl");
    atomic::write(&offer.path(wheels, "json"), record)?;
    fs_err::rename(scratch.path().join(MADE), &path)?;
    wheels.trim(&path)
}

/// A record that is there is written again, since its writer may have been killed before it synced.
async fn record_in_registry(state: &AppState, offer: &Offer, built: &Built) -> Result<(), Problem> {
    let place = path_in_registry(offer);
    let record = state.storage.read_path(&place).await?.unwrap_or_else(|| built.to_json().into());
    match state.storage.replace_path(&place, record).await {
        // It is then a read-only replica, although it holds the key.
        Err(cause) if is_read_only(&cause) => {
            tracing::warn!(target: "server", %cause, "cannot record a wheel in the registry");
            Ok(())
        }
        Err(cause) => Err(cause.into()),
        Ok(()) => {
            // That syncs the package's folder, in which a killed writer may have made `wheels`.
            let release = Key::Release(offer.release.name.clone(), offer.release_digest);
            state.storage.settle(&[release]).await.map_err(Problem::internal)
        }
    }
}

fn is_read_only(error: &RegistryError) -> bool {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
    match error {
        RegistryError::Io(it) => matches!(it.kind(), PermissionDenied | ReadOnlyFilesystem),
        error => error.kind() == ErrorKind::Denied,
    }
}

fn path_in_registry(offer: &Offer) -> String {
    format!(
        "packages/{}/wheels/{}-{}",
        offer.release.name,
        offer.release_digest.hex(),
        offer.id.hex()
    )
}

/// `None` if this wheel was never served.
pub(super) async fn recorded(state: &AppState, offer: &Offer) -> Result<Option<Built>, Problem> {
    let path = offer.path(&state.wheels, "json");
    let local = if_present(page_cache::read(path, limits::METADATA_BYTES.max).await);
    let stored = match local.map_err(Problem::internal)? {
        Some(stored) => Some(stored.into()),
        None => state.storage.read_path(&path_in_registry(offer)).await?,
    };
    stored.map(|stored| Built::from_json(&stored).map_err(Problem::internal)).transpose()
}

pub(super) async fn describe(state: &AppState, offer: &Offer) -> Result<Built, Problem> {
    match recorded(state, offer).await? {
        Some(built) => Ok(built),
        None => build(state, offer).await,
    }
}

pub(super) async fn open(
    state: &AppState,
    offer: &Offer,
) -> Result<(PathBuf, fs_err::File), Problem> {
    let open = || {
        let path = offer.path(&state.wheels, "whl");
        blocking(move || {
            let file = fs_err::File::open(&path)?;
            let _ = file.file().set_modified(SystemTime::now());
            Ok((path, file))
        })
    };
    if let Ok(opened) = open().await {
        return Ok(opened);
    }
    build(state, offer).await?;
    open().await.map_err(Problem::internal)
}

/// A client that leaves gives up its place in the queue, but stops no build.
async fn build(state: &AppState, offer: &Offer) -> Result<Built, Problem> {
    let turn = state.wheels.turn.clone().lock_owned().await;
    let (state, offer) = (state.clone(), offer.clone());
    let work = async move {
        let (_turn, path) = (turn, offer.path(&state.wheels, "whl"));
        let expected = match recorded(&state, &offer).await? {
            Some(built) if path.exists() => return Ok(built),
            built => built.map(|it| it.digest),
        };
        if expected.is_none()
            && std::fs::read_dir(folder_of(&path)).is_ok_and(|it| it.count() >= MAX_FILES)
        {
            return Err(Problem::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "this release has wheels for too many profiles",
            )
            .with_hint("use a profile that it has served before"));
        }
        let (shared, wanted) = (state.clone(), offer.clone());
        let build = move || write(&shared.wheels, &shared.client, &wanted, expected);
        let built = tokio::task::spawn_blocking(build).await.map_err(Problem::internal)?;
        let (built, scratch) = built
            .context(|| format!("cannot build `{}`", offer.build().name))
            .map_err(Problem::internal)?;
        // The local record lets a page name the hash, so every replica must be bound by then.
        if state.writer.is_some() {
            record_in_registry(&state, &offer, &built).await?;
        }
        let record = built.to_json();
        let kept = blocking(move || keep(&state.wheels, &offer, &record, &scratch)).await;
        kept.map_err(RegistryError::from)?;
        tracing::info!(target: "server", wheel = %built.digest, size = built.size, "built a wheel");
        Ok(built)
    };
    tokio::spawn(work).await.map_err(Problem::internal)?
}
