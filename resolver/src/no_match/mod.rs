//! The error when nothing fits: the device, why each variant was rejected, and what would help.

mod advice;
mod libraries;
mod listing;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use kpm_format::release::Release;
use kpm_format::table::Directory;
use kpm_format::{Diagnostic, ErrorKind, Profile, ProfileSpec, Requirement, text};

use self::advice::Advice;
use self::listing::Listing;
use crate::coverage::{any_loads, check_supported, code_variants, covers, required_groups};
use crate::select::admit;
use crate::{Options, Rejection, builds, rules};

/// How many sections are shown in full.
const MAX_SECTIONS: usize = 3;
const MAX_NAMES: usize = 3;

/// Why a package or module has no code for a device.
///
/// It displays as a headline and lines of evidence. Its hint has one suggestion on each line.
#[derive(Clone, Debug)]
pub struct NoMatch {
    headline: String,
    device: String,
    /// Never empty, and the largest first.
    sections: Vec<Section>,
    advice: Advice,
}

/// A set of variants, one of which needed to load.
#[derive(Clone, Debug)]
struct Section {
    /// `None` if the section is about the whole package or module.
    modules: Option<Modules>,
    listing: Listing,
}

/// Modules whose nearest misses have the same reason.
#[derive(Clone, Debug, Default)]
struct Modules {
    groups: Vec<usize>,
    count: usize,
    names: Vec<String>,
}

impl NoMatch {
    /// For one module, or for loose files. `subject` starts the headline, as in "module `gemm`".
    pub fn of_module(
        subject: &str,
        requirements: &[&Requirement],
        profile: &Profile,
        options: Options,
    ) -> Self {
        let listing = Listing::new(requirements, profile, |v| admit(v, profile, options));
        let fits = |profile: &Profile, options| {
            requirements.iter().any(|variant| admit(variant, profile, options).is_ok())
        };
        let advice = advice::compute(requirements, &[&listing], profile, options, &fits, true);
        Self {
            headline: headline(subject, requirements, profile),
            device: rules::of(profile).describe(),
            sections: vec![Section { modules: None, listing }],
            advice,
        }
    }

    /// For a library, of whose `needed` modules `missing` do not load.
    fn of_library(
        subject: &str,
        (missing, needed): (usize, usize),
        variants: &[&Requirement],
        (profile, options): (&Profile, Options),
        judge: impl Fn(&Requirement) -> Result<(), Rejection>,
        fits: &dyn Fn(&Profile, Options) -> bool,
    ) -> Self {
        let mut headline = headline(subject, variants, profile);
        if missing < needed {
            headline += &format!(" for {missing} of its {needed} modules");
        }
        let listing = Listing::new(variants, profile, judge);
        let advice = advice::compute(variants, &[&listing], profile, options, fits, false);
        let sections = vec![Section { modules: None, listing }];
        Self { headline, device: rules::of(profile).describe(), sections, advice }
    }

    /// For a release that does not cover the profile.
    pub(crate) fn of_release(release: &Release, profile: &Profile, options: Options) -> Self {
        if let Some(build) = builds::nearest(release, profile) {
            return Self::of_build(release, build, profile, options);
        }
        let variants: Vec<_> = code_variants(release).collect();
        let mut headline = headline(&release.title(), &variants, profile);
        let mut sections = failing_modules(release, profile, options);
        let failing = module_count(&sections);
        let required: usize = required_groups(release, profile.api()).map(|(_, g)| g.modules).sum();
        if failing < required {
            headline += &format!(" for {failing} of its {required} required modules");
        }
        if sections.is_empty() {
            let judge = |variant: &_| check_supported(release, variant, profile, options);
            let listing = Listing::new(&variants, profile, judge);
            sections.push(Section { modules: None, listing });
        }
        let listings: Vec<_> = sections.iter().map(|section| &section.listing).collect();
        let fits = |profile: &Profile, options| covers(release, profile, options);
        let advice = advice::compute(&variants, &listings, profile, options, &fits, true);
        Self { headline, device: rules::of(profile).describe(), sections, advice }
    }

    /// Names the modules, which are otherwise only counted.
    pub fn name_modules(&mut self, directory: &Directory) {
        for modules in self.sections.iter_mut().filter_map(|section| section.modules.as_mut()) {
            let names = modules.groups.iter().filter_map(|&g| directory.groups.get(g)).flatten();
            modules.names = names.take(MAX_NAMES).map(|name| format!("`{name}`")).collect();
        }
    }

    /// One device that fits for each API that has code, if this device's API has none.
    pub fn other_devices(&self) -> &[ProfileSpec] {
        &self.advice.other_devices
    }

    #[cfg_attr(not(feature = "solve"), allow(dead_code))]
    pub(crate) fn nearest_miss(&self) -> Option<String> {
        self.sections.first()?.listing.nearest_miss()
    }
}

fn headline(subject: &str, variants: &[&Requirement], profile: &Profile) -> String {
    let api = profile.api();
    if variants.iter().any(|variant| variant.code.api() == Some(api)) {
        format!("{subject} has no code that runs on {profile}")
    } else {
        format!("{subject} has no {api} code, so it cannot run on {profile}")
    }
}

/// The required modules with no variant that loads. Groups whose nearest misses have the same
/// reason share a section, or a large library would repeat one table dozens of times.
fn failing_modules(release: &Release, profile: &Profile, options: Options) -> Vec<Section> {
    let list = |variants: &[_]| Listing::new(variants, profile, |v| admit(v, profile, options));
    let mut failing: BTreeMap<Option<String>, (Modules, Vec<&Requirement>)> = BTreeMap::new();
    for (index, group) in required_groups(release, profile.api()) {
        if any_loads(group, profile, options) {
            continue;
        }
        let own: Vec<_> = group.requirements().collect();
        let nearest = list(&own).reasons().next().map(ToString::to_string);
        let (modules, variants) = failing.entry(nearest).or_default();
        modules.groups.push(index);
        modules.count += group.modules;
        variants.extend(own);
    }
    let mut failing: Vec<_> = failing.into_values().collect();
    failing.sort_by_key(|(modules, _)| Reverse(modules.count));
    failing
        .into_iter()
        .map(|(modules, variants)| Section { modules: Some(modules), listing: list(&variants) })
        .collect()
}

fn module_count(sections: &[Section]) -> usize {
    sections.iter().filter_map(|section| section.modules.as_ref()).map(|m| m.count).sum()
}

impl fmt::Display for Modules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.names.as_slice() {
            [] => f.write_str(&text::count(self.count, "module")),
            [name] if self.count == 1 => write!(f, "module {name}"),
            names => write!(f, "modules {}", text::abridge(names, self.count, names.len())),
        }
    }
}

impl fmt::Display for NoMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\ndevice: {}", self.headline, self.device)?;
        let (shown, hidden) = self.sections.split_at(self.sections.len().min(MAX_SECTIONS));
        let width = shown.iter().map(|section| section.listing.width()).max().unwrap_or(0);
        for section in shown {
            match &section.modules {
                Some(modules) if modules.groups.len() > 1 => {
                    write!(f, "\nvariants found among {modules}:")?;
                }
                Some(modules) => write!(f, "\nvariants of {modules}:")?,
                None => write!(f, "\nvariants:")?,
            }
            section.listing.lines(width).iter().try_for_each(|line| write!(f, "\n  {line}"))?;
        }
        if !hidden.is_empty() {
            let more = text::count(module_count(hidden), "more module");
            write!(f, "\nand {more}; `kpm explain` lists them all")?;
        }
        Ok(())
    }
}

impl std::error::Error for NoMatch {}

impl Diagnostic for NoMatch {
    fn kind(&self) -> ErrorKind {
        ErrorKind::NothingFits
    }

    fn hint(&self) -> Option<String> {
        Some(self.advice.lines.join("\n"))
    }
}
