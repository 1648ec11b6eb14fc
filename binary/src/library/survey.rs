//! A library's modules by their variants, without decompressing gigabytes.
//!
//! The smallest modules are read in full, which finds those with no kernels, and the toolkit. The
//! rest are taken at their containers' word, as a driver takes them.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::api::Api;
use kpm_format::library::{Modules, Variant};
use kpm_format::{Code, Requirement};

use super::host::Placement;
use super::passed_over::PassedOver;
use super::search::{Found, Packaging, Search};
use crate::container::{Claim, ContainerFormat};
use crate::error::{BinaryError, Result};
use crate::inspected::Inspected;
use crate::sniff::is_device_code;

/// How many decompressed bytes of a library's containers are read in full.
const SAMPLE_BYTES: u64 = 4 << 20;
/// How many containers are looked at for the marks of slimming.
const SLIM_SAMPLES: usize = 64;

#[derive(Default)]
pub struct Survey {
    /// Where an API has registered modules, the others are left out: they decide nothing.
    pub modules: Vec<Modules>,
    pub passed_over: PassedOver,
    /// Whether something was passed over only because it is not linked.
    pub has_unlinked: bool,
    /// Whether a registered container has the zeros after it that slimming leaves.
    pub looks_slimmed: bool,
    pub damage: Vec<BinaryError>,
}

/// `on_read` is told of each run of bytes that is no longer needed.
pub fn survey(file: &[u8], on_read: &(dyn Fn(usize) + Sync)) -> Survey {
    let mut surveyor = Surveyor::default();
    if is_device_code(file) {
        surveyor.add_variant(file);
        return surveyor.finish();
    }
    let mut search = Search::new(file, on_read);
    let (registered, mut data): (Vec<_>, Vec<_>) =
        search.by_ref().partition(|found| found.placement == Placement::Registered);
    let looks_slimmed = registered.iter().take(SLIM_SAMPLES).any(|it| search.has_room_after(it));
    let Search { passed_over, has_unlinked, damage, .. } = search;
    let damage = damage.into_iter().collect();
    surveyor.survey =
        Survey { passed_over, has_unlinked, looks_slimmed, damage, modules: Vec::new() };
    surveyor.add_all(registered, on_read);
    let apis: BTreeSet<_> = surveyor.modules.keys().map(|(api, ..)| *api).collect();
    data.retain(|found| !apis.contains(&api_of(found)));
    surveyor.add_all(data, on_read);
    surveyor.finish()
}

/// The API that this packaging is usually for.
fn api_of(found: &Found<'_>) -> Api {
    match &found.packaging {
        Packaging::Container(ContainerFormat::OffloadBundle) => Api::Hip,
        Packaging::Bare(code) => code.api().unwrap_or(Api::Cuda),
        _ => Api::Cuda,
    }
}

#[derive(Default)]
struct Surveyor {
    survey: Survey,
    /// The count and bytes of the modules that have the same API, placement and variants.
    modules: BTreeMap<(Api, bool, Vec<Variant>), (usize, u64)>,
    /// For each API and ABI, the entry from the newest toolkit that was read.
    samples: BTreeMap<(Option<Api>, u16), Code>,
    /// Whether some PTX was read, and was linked.
    has_sound_ptx: bool,
}

impl Surveyor {
    fn add_all(&mut self, all: Vec<Found<'_>>, on_read: &dyn Fn(usize)) {
        let mut containers = Vec::new();
        for found in all {
            match (&found.packaging, found.stored.clone()) {
                (_, Err(damage)) => self.survey.damage.push(damage),
                (Packaging::Container(format), Ok(stored)) => {
                    match format.claims(format.region(stored, 0)) {
                        Ok(claims) => containers.push((found, claims)),
                        Err(damage) => self.survey.damage.push(damage),
                    }
                    on_read(stored.len());
                }
                (Packaging::Bare(code), Ok(stored)) => self.add_code(code.clone(), stored),
                (Packaging::Zstd, Ok(stored)) => {
                    match found.bytes() {
                        Ok(plain) => self.add_variant(&plain),
                        Err(damage) => self.survey.damage.push(damage),
                    }
                    on_read(stored.len());
                }
            }
        }
        let size = |claims: &[Claim]| claims.iter().fold(0, |sum, it| it.bytes.saturating_add(sum));
        containers.sort_by_key(|(_, claims)| size(claims));
        let mut total = 0_u64;
        for (found, claims) in containers {
            total = total.saturating_add(size(&claims));
            let read = if total <= SAMPLE_BYTES { Self::read_whole } else { Self::read_labels };
            match read(self, &found, claims) {
                Ok(claims) if claims.is_empty() => {}
                Ok(claims) => self.add(api_of(&found), found.placement, claims),
                Err(damage) => self.survey.damage.push(damage),
            }
        }
    }

    fn add_variant(&mut self, bytes: &[u8]) {
        let read = |entry: &crate::Entry<'_>| entry.read().map(|(_, inspected)| inspected);
        match crate::entries(bytes).and_then(|all| all.iter().map(read).collect::<Result<Vec<_>>>())
        {
            Ok(all) if !all.iter().any(may_have_kernels) => {
                self.survey.passed_over.add(PassedOver::NO_KERNELS);
            }
            Ok(all) => all.into_iter().for_each(|read| self.add_code(read.code, bytes)),
            Err(error) => self.refuse(error),
        }
    }

    fn add_code(&mut self, code: Code, bytes: &[u8]) {
        let (api, bytes) = (code.api().unwrap_or(Api::Cuda), bytes.len() as u64);
        let claim = Claim { code, abi: 0, bytes, has_new_compression: false };
        self.add(api, Placement::Data, vec![claim]);
    }

    fn refuse(&mut self, error: BinaryError) {
        self.survey.has_unlinked |= matches!(error, BinaryError::Unlinked { .. });
        match error.unusable() {
            Some(what) => self.survey.passed_over.add(what),
            None => self.survey.damage.push(error),
        }
    }

    /// The entries as they really are. There are none if the module has no kernels.
    fn read_whole(&mut self, found: &Found<'_>, mut claims: Vec<Claim>) -> Result<Vec<Claim>> {
        if claims.is_empty() {
            return Ok(claims);
        }
        let mut has_kernels = false;
        for (entry, claim) in crate::entries(found.stored.clone()?)?.iter().zip(&mut claims) {
            let read = entry.read()?.1;
            has_kernels |= may_have_kernels(&read);
            self.correct(claim, read);
        }
        if !has_kernels {
            self.survey.passed_over.add(PassedOver::NO_KERNELS);
            claims.clear();
        }
        Ok(claims)
    }

    /// Reads an entry only if it is the first PTX, or the first binary of its ABI.
    fn read_labels(&mut self, found: &Found<'_>, mut claims: Vec<Claim>) -> Result<Vec<Claim>> {
        let mut by_size: Vec<_> = claims.iter_mut().enumerate().collect();
        by_size.sort_by_key(|(_, claim)| claim.bytes);
        let mut entries = Vec::new();
        for (position, claim) in by_size {
            let key = (claim.code.api(), claim.abi);
            let is_wanted = match claim.code {
                Code::Ptx(_) => !self.has_sound_ptx,
                _ => toolkit(&claim.code).is_some() && !self.samples.contains_key(&key),
            };
            if is_wanted {
                if entries.is_empty() {
                    entries = crate::entries(found.stored.clone()?)?;
                }
                let entry = entries.get(position).ok_or(BinaryError::EmptyContainer)?;
                self.correct(claim, entry.read()?.1);
            }
            match (&mut claim.code, self.samples.get(&key)) {
                (Code::Cubin(cubin), Some(Code::Cubin(it))) => cubin.toolkit = it.toolkit,
                (Code::Hsaco(object), Some(Code::Hsaco(it))) => object.version = it.version,
                _ => {}
            }
        }
        Ok(claims)
    }

    fn correct(&mut self, claim: &mut Claim, read: Inspected) {
        if let Some(error) = read.refusal {
            claim.code = read.code;
            return self.refuse(error);
        }
        self.has_sound_ptx |= matches!(read.code, Code::Ptx(_));
        match (&mut claim.code, read.code) {
            // The driver reads entries that kpm cannot.
            (_, Code::Opaque(_)) => {}
            // The driver picks PTX by its label, which may be later than its `.target`.
            (Code::Ptx(label), Code::Ptx(ptx)) if label.target.sm > ptx.target.sm => {
                label.isa = ptx.isa;
            }
            (label, code) => *label = code,
        }
        if toolkit(&claim.code) > Some([0, 0]) {
            let sample = self.samples.entry((claim.code.api(), claim.abi));
            let sample = sample.or_insert_with(|| claim.code.clone());
            if toolkit(&claim.code) > toolkit(sample) {
                sample.clone_from(&claim.code);
            }
        }
    }

    fn add(&mut self, usual_api: Api, placement: Placement, claims: Vec<Claim>) {
        let api = claims.iter().find_map(|claim| claim.code.api());
        let is_registered = placement == Placement::Registered;
        if api.is_none() && !is_registered {
            return self.survey.passed_over.add("modules that hold only LTO IR or unknown code");
        }
        let bytes = claims.iter().map(|claim| claim.bytes).max().unwrap_or(0);
        let variant = |Claim { code, has_new_compression, .. }| Variant {
            requirement: Requirement::from(code),
            has_new_compression,
        };
        let variants: BTreeSet<_> = claims.into_iter().map(variant).collect();
        let key = (api.unwrap_or(usual_api), is_registered, variants.into_iter().collect());
        let (count, total) = self.modules.entry(key).or_default();
        (*count, *total) = (*count + 1, total.saturating_add(bytes));
    }

    fn finish(self) -> Survey {
        let modules =
            self.modules.into_iter().map(|((api, is_registered, variants), (count, bytes))| {
                Modules { api, is_registered, variants, count, bytes }
            });
        Survey { modules: modules.collect(), ..self.survey }
    }
}

fn may_have_kernels(read: &Inspected) -> bool {
    !read.kernels.is_empty() || !read.code.lists_kernels() || read.code.api().is_none()
}

/// The fact of a binary that its label lacks.
fn toolkit(code: &Code) -> Option<[u16; 2]> {
    match code {
        Code::Cubin(cubin) => Some([cubin.toolkit.major, cubin.toolkit.minor]),
        Code::Hsaco(object) => Some([object.version.into(), 0]),
        _ => None,
    }
}
