//! Each library against each device, and which failures count.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::api::Api;
use kpm_format::api::devices::DEVICES;
use kpm_format::{Error, ErrorKind, Profile, ProfileSpec, text};
use kpm_resolver::alternatives::{self, Cell, VENDOR_APIS};
use kpm_resolver::library::{Verdict, judge};
use kpm_resolver::{Options, newest_supported};

use super::{Library, PassedOver};
use crate::Context;
use crate::devices::Requested;
use crate::inputs::Distribution;

const MAX_NAMED: usize = 6;

pub struct Column {
    /// As the user knows the device.
    pub name: String,
    pub profile: Profile,
}

#[derive(Clone, Copy, PartialEq)]
enum Asked {
    Profiles,
    ThisMachine,
    Nothing,
}

pub struct Grid<'a> {
    pub libraries: &'a [Library],
    pub columns: Vec<Column>,
    /// By column, then by library.
    pub cells: Vec<Vec<Cell<'a>>>,
    /// The positions of libraries that are alternatives. Each library is in exactly one set.
    pub sets: Vec<Vec<usize>>,
    asked: Asked,
}

impl<'a> Grid<'a> {
    /// For the requested devices, else this machine's GPUs, else the common ones.
    pub fn new(cx: &Context, libraries: &'a [Library], requested: &[Requested]) -> Self {
        let apis = libraries.iter().flat_map(Library::apis).collect();
        let (asked, columns) = if !requested.is_empty() || libraries.is_empty() {
            (Asked::Profiles, requested.iter().map(|it| requested_column(cx, it)).collect())
        } else if let Some(local) = Some(local_gpus(cx, &apis)).filter(|it| !it.is_empty()) {
            (Asked::ThisMachine, local)
        } else {
            cx.note(
                "this machine has no GPU, so these are common ones, each with its newest driver",
            );
            (Asked::Nothing, common_gpus(&apis))
        };
        Self { asked, ..Self::for_columns(libraries, columns) }
    }

    pub fn for_columns(libraries: &'a [Library], columns: Vec<Column>) -> Self {
        let sets = alternatives::sets(
            libraries.iter().map(|it| (it.distribution.as_ref(), &*it.short_path)),
        );
        let modules: Vec<_> = libraries.iter().map(|it| &*it.modules).collect();
        let cells = columns.iter().map(|it| alternatives::cells(&modules, &sets, &it.profile));
        let cells = cells.collect();
        Self { libraries, columns, cells, sets, asked: Asked::Profiles }
    }

    /// Whether the columns are common GPUs, which nobody asked about.
    pub fn is_overview(&self) -> bool {
        self.asked == Asked::Nothing
    }

    /// The path of a library, or the pattern of a set's paths.
    pub fn name_of(&self, set: &[usize]) -> String {
        let path = self.libraries[set[0]].short_path.as_str();
        if set.len() == 1 { path.into() } else { alternatives::pattern(path) }
    }

    /// The errors for the devices that were asked about. Among this machine's GPUs, one is enough.
    pub fn failures(&self) -> Vec<Error> {
        let errors: Vec<_> = (0..self.columns.len()).map(|it| self.failures_on(it)).collect();
        let kind =
            |column: &Column| Some(column.profile.api()).filter(|it| !VENDOR_APIS.contains(it));
        let each = || self.columns.iter().zip(&errors);
        let covered: Vec<_> =
            each().filter(|(_, it)| it.is_empty()).map(|(it, _)| kind(it)).collect();
        let counts = |column| match self.asked {
            Asked::Profiles => true,
            Asked::ThisMachine => !covered.contains(&kind(column)),
            Asked::Nothing => false,
        };
        each().filter(|(column, _)| counts(column)).flat_map(|(_, errors)| errors.clone()).collect()
    }

    /// One error for all the libraries that the same change would help.
    pub fn failures_on(&self, column: usize) -> Vec<Error> {
        let mut by_hint = BTreeMap::<_, (Error, Vec<_>)>::new();
        for set in &self.sets {
            let Some(error) = self.failure(set, column) else { continue };
            match by_hint.get_mut(&error.hint) {
                Some((_, others)) => others.push(format!("`{}`", self.name_of(set))),
                None => drop(by_hint.insert(error.hint.clone(), (error, Vec::new()))),
            }
        }
        let with_others = |(mut error, others): (Error, Vec<String>)| {
            if !others.is_empty() {
                let others = text::abridge(&others, others.len(), MAX_NAMED);
                error.message += &format!("\nthe same would help {others}");
            }
            error
        };
        by_hint.into_values().map(with_others).collect()
    }

    /// Of alternatives that all fail, it is about the one that is nearest to running.
    fn failure(&self, set: &[usize], column: usize) -> Option<Error> {
        let (cells, profile) = (&self.cells[column], &self.columns[column].profile);
        let mut failing = set.iter().filter(|it| cells[**it].fails()).map(|&position| {
            let (library, verdict) = (&self.libraries[position], &cells[position].verdict);
            let error = library.failure(verdict, profile);
            let remedies = error.hint.as_ref().map_or(0, |hint| hint.lines().count());
            ((verdict.status, library.apis().contains(&profile.api()), remedies), error)
        });
        let first = failing.next()?;
        let (_, mut error) =
            failing.fold(first, |best, next| if next.0 > best.0 { next } else { best });
        if set.len() > 1 {
            error.message += &format!("\nnone of the {} alternatives runs there", set.len());
        }
        Some(error)
    }
}

impl Library {
    fn apis(&self) -> BTreeSet<Api> {
        self.modules.iter().map(|modules| modules.api).collect()
    }

    /// That it was slimmed for other GPUs than this one, and how to get the original back.
    pub(crate) fn slimmed_without(&self, profile: &Profile) -> Option<(String, String)> {
        let recorded = self.distribution.as_ref().filter(|it| !it.slimmed_for.is_empty());
        let Some(Distribution { name, version, slimmed_for, is_from_kpm, .. }) = recorded else {
            let fact = "it looks slimmed: some of its GPU code was replaced by zeros";
            let is_served =
                judge(&self.modules, &newest_supported(&profile.architecture().parse().ok()?))
                    .status
                    .runs();
            return (self.looks_slimmed && !is_served)
                .then(|| (fact.into(), "restore the original file".into()));
        };
        let is_kept = |kept: &String| {
            kept.parse().is_ok_and(|it| newest_supported(&it).is_same_hardware(profile))
        };
        let requirement = text::excerpt(&format!("{name}=={}", version.as_deref().unwrap_or("*")));
        // pip would look for a private package's name on PyPI.
        let remedy = match is_from_kpm {
            true => format!(
                "install it for this GPU: `kpm install{}`",
                profile.as_argument(" --profile ")
            ),
            false => format!(
                "restore it from the original wheel: `pip install --force-reinstall --no-deps {requirement}`\n\
                 or with uv: `uv sync --reinstall-package {}`",
                text::excerpt(name)
            ),
        };
        let fact = format!("it was slimmed for {}", text::join(slimmed_for));
        (!slimmed_for.iter().any(is_kept)).then_some((fact, remedy))
    }

    /// Why it does not run on the device, and what would help.
    pub fn failure(&self, verdict: &Verdict<'_>, profile: &Profile) -> Error {
        let subject = format!("`{}`", text::escape_controls(self.short_path.as_str()));
        let mut error = if self.modules.is_empty() {
            let message = format!("{subject} has no code that a driver can load");
            Error::of_kind(ErrorKind::NothingFits, message).with_hint(
                "link its device code, as `nvcc -dlink` does, or build it without `-rdc`",
            )
        } else {
            verdict.no_match(&subject, &self.modules, profile, Options::default()).into()
        };
        if let Some((fact, remedy)) = self.slimmed_without(profile) {
            error.message += &format!("\n{fact}");
            error.hint = Some(remedy);
        }
        let passed_over = self.passed_over.clone().without(PassedOver::NO_KERNELS);
        if !passed_over.is_empty() {
            error.message += &format!("\n{passed_over}");
        }
        error
    }
}

fn requested_column(cx: &Context, requested: &Requested) -> Column {
    let profile = requested.with_driver(newest_supported(&requested.spec));
    if !matches!(requested.spec, ProfileSpec::Complete(_)) {
        cx.note(format!("taking `{}` as `{profile}`, with the newest driver", requested.label));
    }
    Column { name: requested.label.clone(), profile }
}

/// A GPU of another vendor is of interest only if there is none of the right one.
fn local_gpus(cx: &Context, apis: &BTreeSet<Api>) -> Vec<Column> {
    let gpus = |apis: &BTreeSet<Api>| -> Vec<_> {
        let devices = cx.machine.distinct_devices(apis).into_iter().filter(|it| it.class.is_gpu());
        devices
            .map(|device| Column { name: device.name.clone(), profile: device.profile.clone() })
            .collect()
    };
    let mut found = gpus(apis);
    let needs_vendor = apis.iter().any(|api| VENDOR_APIS.contains(api));
    if needs_vendor && found.iter().all(|it| !VENDOR_APIS.contains(&it.profile.api())) {
        found.extend(gpus(&VENDOR_APIS.into()));
    }
    found
}

fn common_gpus(apis: &BTreeSet<Api>) -> Vec<Column> {
    let portable = [("Vulkan", "vulkan"), ("Direct3D", "d3d12"), ("Mac", "macos")];
    let all = DEVICES.common().chain(portable.map(|(name, target)| (name, target.to_owned())));
    let column = |(name, target): (&str, String)| {
        Some(Column { name: name.into(), profile: newest_supported(&target.parse().ok()?) })
    };
    let is_wanted = |api| apis.contains(&api) || (apis.is_empty() && api == Api::Cuda);
    all.filter_map(column).filter(|column| is_wanted(column.profile.api())).collect()
}
