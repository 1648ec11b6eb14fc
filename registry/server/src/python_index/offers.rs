//! Which wheel a build gives one profile and one reader.

use std::path::PathBuf;
use std::sync::Arc;

use axum::http::StatusCode;
use kpm_format::library::Build;
use kpm_format::release::Release;
use kpm_format::{Digest, Error, ProfileSpec};
use kpm_library::{Recipe, SlimBuild};
use kpm_registry::Key;
use kpm_resolver::{Choices, NoMatch, Options, builds};
use kpm_signing::VerifiedRelease;

use super::wheels;
use crate::{AppState, Problem, Wheels};

#[derive(Clone)]
pub(super) struct Offer {
    pub(super) release: Arc<Release>,
    pub(super) release_digest: Digest,
    position: usize,
    pub(super) has_ir: bool,
    /// It depends only on what was asked for, and on none of kpm's rules.
    pub(super) id: Digest,
    pub(super) recipe: Recipe,
}

/// Not 404, after which uv would look for the name on PyPI.
pub(super) fn nothing_fits(error: impl Into<Error>) -> Problem {
    let Error { message, hint, .. } = error.into();
    let problem = Problem::new(StatusCode::UNPROCESSABLE_ENTITY, message);
    hint.into_iter().fold(problem, Problem::with_hint)
}

impl Offer {
    /// The inner error says why this build has no wheel for the profile.
    pub(super) async fn new(
        state: &AppState,
        release: &VerifiedRelease,
        position: usize,
        spec: &ProfileSpec,
        may_have_ir: bool,
    ) -> Result<Result<Self, Problem>, Problem> {
        let (build, options) = (&release.builds[position], Options::default());
        let profile = kpm_resolver::complete(spec, &Choices::of([&**release]));
        let offer = |has_ir: bool, recipe| {
            let id = Digest::of(format!("{} {spec} {has_ir}", build.name).as_bytes());
            let (release, release_digest) = (release.shared(), release.digest());
            Self { release, release_digest, position, has_ir, id, recipe }
        };
        let mut slim = SlimBuild::new(release, build, std::slice::from_ref(&profile), options);
        let ir = slim.blobs().into_iter().find(|blob| blob.class.is_restricted());
        let is_held = async |blob| {
            let size = state.storage.size(&Key::of_package_blob(&release.name, blob)).await;
            size.map(|size| size.is_some())
        };
        let has_ir = match ir {
            Some(blob) if may_have_ir => is_held(blob).await?,
            _ => false,
        };

        // A wheel that was served stays, whatever this kpm would decide.
        let mut known = offer(has_ir, Recipe::of(&slim));
        if let Some(built) = wheels::recorded(state, &known).await? {
            known.recipe = built.recipe;
            return Ok(Ok(known));
        }
        if !builds::covers(release, build, &profile, options) {
            return Ok(Err(nothing_fits(NoMatch::of_build(release, build, &profile, options))));
        }
        if ir.is_some() && !has_ir {
            slim = match slim.without_ir() {
                Ok(slim) => slim,
                Err(error) => return Ok(Err(nothing_fits(error))),
            };
        }
        for blob in release.frames_of_parts(&slim.kept).collect::<Vec<_>>() {
            if !is_held(blob).await? {
                let why =
                    format!("this mirror lacks the code of {} for {profile}", release.title());
                return Ok(Err(nothing_fits(Error::new(why))));
            }
        }
        Ok(Ok(offer(has_ir, Recipe::of(&slim))))
    }

    pub(super) fn path(&self, wheels: &Wheels, extension: &str) -> PathBuf {
        wheels.folder_of(self.release_digest).join(self.id.hex()).with_extension(extension)
    }

    pub(super) fn build(&self) -> &Build {
        &self.release.builds[self.position]
    }
}
