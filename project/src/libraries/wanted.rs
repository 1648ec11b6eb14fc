//! Choosing one release's build, and its entries, for some devices.

use std::collections::HashSet;

use kpm_format::library::Build;
use kpm_format::lockfile::LockedPackage;
use kpm_format::{Error, ErrorKind, Profile, Result, text};
use kpm_library::SlimBuild;
use kpm_resolver::{NoMatch, Options, builds};
use kpm_signing::VerifiedRelease;
use serde::{Deserialize, Serialize};

use super::fit::Rank;
use super::supply::Supply;

const MAX_REASONS: usize = 20;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Target {
    pub(crate) profile: Profile,
    pub(crate) pinned_by: Option<String>,
    /// Whether it is in this machine.
    pub(crate) is_local: bool,
}

pub(crate) struct Wanted<'a> {
    pub(crate) release: &'a VerifiedRelease,
    pub(crate) locked: &'a LockedPackage,
    pub(crate) targets: Vec<Target>,
    pub(crate) options: Options,
}

impl<'a> Wanted<'a> {
    fn covered(&self, build: &Build, options: Options) -> Vec<&Target> {
        let covers = |it: &&Target| builds::covers(self.release, build, &it.profile, options);
        self.targets.iter().filter(covers).collect()
    }

    /// The build with the pinned entries of each target that it covers.
    fn slim(&self, build: &'a Build) -> SlimBuild<'a> {
        let (release, targets) = (self.release, self.covered(build, self.options));
        if self.targets.is_empty() {
            return SlimBuild::original(release, build);
        }
        let profiles: Vec<_> = targets.iter().map(|it| it.profile.clone()).collect();
        let mut slim = SlimBuild::new(release, build, &profiles, self.options);
        let pins = targets.iter().filter_map(|it| self.locked.pins.get(it.pinned_by.as_ref()?));
        let pinned: HashSet<_> = pins.flatten().map(|it| it.table).collect();
        // Several GPUs together can need more than their pins, to keep each one's verdict.
        if matches!(&targets[..], [only] if only.pinned_by.is_some()) {
            slim.kept.clear();
        }
        slim.kept.extend(
            release.parts_in(build).filter(|id| pinned.contains(&release.part_digest(*id))),
        );
        slim
    }

    /// Every build that covers some target, for a bundle or a wheelhouse.
    pub(crate) fn all(&self, supply: Supply<'_>, no_ir: bool) -> Result<Vec<SlimBuild<'a>>> {
        let covers =
            |it: &&Build| self.targets.is_empty() || !self.covered(it, self.options).is_empty();
        let slim = |build| {
            let slim = self.slim(build);
            if no_ir || supply.withholds_ir(&slim)? { slim.without_ir() } else { Ok(slim) }
        };
        self.release.builds.iter().filter(covers).map(slim).collect()
    }

    /// The best of the builds that `fit` accepts. It must cover this machine's GPUs, or with none
    /// here, every target. `place` is what `fit` compares with.
    pub(super) fn best(
        &self,
        supply: Supply<'_>,
        place: &str,
        fit: impl Fn(&Build) -> Result<Rank, String>,
    ) -> Result<SlimBuild<'a>> {
        let slim = self.slim(self.best_build(place, &fit, self.options)?);
        if !supply.withholds_ir(&slim)? {
            return Ok(slim);
        }
        let with_binaries = self.best_build(place, &fit, Options { allow_ir: false });
        with_binaries.map_or(slim, |build| self.slim(build)).without_ir()
    }

    fn best_build(
        &self,
        place: &str,
        fit: impl Fn(&Build) -> Result<Rank, String>,
        options: Options,
    ) -> Result<&'a Build> {
        let release = self.release;
        let has_local = self.targets.iter().any(|it| it.is_local);
        let judge = |build: &'a Build| {
            let (rank, covered) = (fit(build)?, self.covered(build, options));
            let mut required = self.targets.iter().filter(|it| it.is_local || !has_local);
            if let Some(Target { profile, .. }) = required.find(|it| !covered.contains(it)) {
                let why = NoMatch::of_build(release, build, profile, options).to_string();
                return Err(why.lines().next().unwrap_or_default().to_owned());
            }
            let worst = covered.iter().map(|it| builds::status(release, build, &it.profile)).min();
            Ok((covered.len(), worst, rank))
        };
        let judged: Vec<_> = release.builds.iter().map(|build| (build, judge(build))).collect();
        let fitting = judged.iter().filter_map(|(build, it)| Some((it.as_ref().ok()?, *build)));
        fitting.max_by_key(|(rank, _)| *rank).map(|(_, build)| build).ok_or_else(|| {
            let reason = |(build, why): &(&Build, Result<_, String>)| {
                Some(format!("{}: {}", build.name, text::one_line(why.as_ref().err()?)))
            };
            let reasons =
                text::first_lines(judged.iter().filter_map(reason).collect(), MAX_REASONS);
            let message = format!("{} has no build for {place}\n{reasons}", release.title());
            Error::of_kind(ErrorKind::NothingFits, message).with_hint(
                "change what the nearest build asks for, name fewer GPUs with `--profile`, or ask \
                 the publisher for a build",
            )
        })
    }
}
