//! Building each wheel once, and keeping its bytes the same for ever.
//!
//! A wheel is a cache: it can be dropped, and built again from its record. The record stays, in the
//! registry too where the server may write, so that every replica and every later kpm obeys it.

use std::path::PathBuf;
use std::time::SystemTime;

use axum::http::StatusCode;
use kpm_format::blob::Blob;
use kpm_format::document::Document;
use kpm_format::{Digest, Error, Result, limits};
use kpm_library::Built;
use kpm_library::python_index::metadata_of;
use kpm_registry::Client;
use kpm_registry::storage::{blocking, page_cache};
use kpm_store::atomic::{Staged, folder_of};
use tokio::runtime::Handle;

use super::offers::Offer;
use crate::{AppState, Problem, Wheels};

/// For one release. Anyone who may read can invent profiles.
const MAX_FILES: usize = 20_000;

fn write(
    wheels: &Wheels,
    client: &Client,
    offer: &Offer,
    expected: Option<Digest>,
) -> Result<Built> {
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
    let (made, path) = (scratch.path().join("wheel"), offer.path(wheels, "whl"));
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
    let built = Built { digest, size, metadata, recipe: recipe.clone() };
    // The record is first, so that no wheel is ever there without one.
    Staged::new(&offer.path(wheels, "json"))?.with_contents(&built.to_json())?.replace()?;
    fs_err::rename(made, &path)?;
    wheels.trim(&path)?;
    Ok(built)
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
    let stored = match page_cache::read(path, limits::METADATA_BYTES.max).await {
        Ok(stored) => Some(stored.into()),
        Err(_) => state.storage.read_path(&path_in_registry(offer)).await?,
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
        let (place, shared) = (path_in_registry(&offer), state.clone());
        let build = move || write(&shared.wheels, &shared.client, &offer, expected);
        let built = tokio::task::spawn_blocking(build).await.map_err(Problem::internal)?;
        let built = built.map_err(|error| Problem::internal(error.message))?;
        tracing::info!(target: "server", wheel = %built.digest, size = built.size, "built a wheel");
        if expected.is_none()
            && state.writer.is_some()
            && let Err(cause) = state.storage.replace_path(&place, built.to_json().into()).await
        {
            tracing::warn!(target: "server", %cause, "cannot record a wheel in the registry");
        }
        Ok(built)
    };
    tokio::spawn(work).await.map_err(Problem::internal)?
}
