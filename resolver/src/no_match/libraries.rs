//! Why a library, or a build of libraries, does not run.

use kpm_format::library::{Build, Modules};
use kpm_format::release::Release;
use kpm_format::{Profile, Requirement, text};

use super::NoMatch;
use crate::Options;
use crate::builds::{modules_of, needed};
use crate::library::{Verdict, check_variant, judge};
use crate::select::admit;

impl Verdict<'_> {
    /// Why `library` does not run, and what would help. `subject` starts the headline.
    pub fn no_match(
        &self,
        subject: &str,
        library: &[Modules],
        profile: &Profile,
        options: Options,
    ) -> NoMatch {
        let shown =
            if self.missing.is_empty() { library.iter().collect() } else { self.missing.clone() };
        let variants: Vec<_> = shown.iter().flat_map(|modules| &modules.variants).collect();
        let requirements: Vec<_> = variants.iter().map(|variant| &variant.requirement).collect();
        let reason = |requirement: &Requirement| {
            let mut alike = variants.iter().filter(|variant| variant.requirement == *requirement);
            alike.try_for_each(|variant| check_variant(variant, profile))?;
            admit(requirement, profile, options)
        };
        let fits = |profile: &Profile, options| judge(library, profile).status.suffices(options);
        let denied = if options.allow_ir { 0 } else { self.from_ir };
        let share = (self.missing_count() + denied, self.needed);
        NoMatch::of_library(subject, share, &requirements, (profile, options), reason, &fits)
    }
}

impl NoMatch {
    /// Why a build does not cover the device.
    pub fn of_build(release: &Release, build: &Build, profile: &Profile, options: Options) -> Self {
        let (needed, modules) = (needed(release, build, profile), modules_of(release, build));
        let worst = needed.iter().min_by_key(|(_, cell)| cell.verdict.status);
        match worst.filter(|_| release.apis_of(build).contains(&profile.api())) {
            Some((position, cell)) => {
                let path = text::escape_controls(&build.libraries[*position].path);
                let subject = format!("`{path}` of {}", release.title());
                cell.verdict.no_match(&subject, modules[*position], profile, options)
            }
            None => {
                let all = modules.concat();
                judge(&all, profile).no_match(&release.title(), &all, profile, options)
            }
        }
    }
}
