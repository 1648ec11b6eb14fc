//! A library's modules by their variants, without decompressing gigabytes.
//!
//! The smallest modules are read in full, which finds those with no kernels, and the toolkit. The
//! rest are taken at their containers' word, as a driver takes them.

use std::collections::BTreeMap;

use kpm_format::api::Api;
use kpm_format::library::{ModuleSets, Modules, Variant};
use kpm_format::limits::{self, LimitError};
use kpm_format::{Code, Requirement};

use super::host::Placement;
use super::passed_over::PassedOver;
use super::search::{DAMAGED, Found, INFLATED_BYTES, Packaging, Search};
use crate::container::{Claim, ContainerFormat};
use crate::entry::Entry;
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
    let outcome = surveyor.add_all(registered, on_read).and_then(|()| {
        let apis = surveyor.modules.apis();
        data.retain(|found| !apis.contains(&api_of(found)));
        surveyor.add_all(data, on_read)
    });
    if let Err(limit) = outcome.map_err(BinaryError::from) {
        // It goes first, since a report shows only so many. The search may have ended at it too.
        surveyor.survey.damage.retain(|damage| *damage != limit);
        surveyor.survey.damage.insert(0, limit);
    }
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
    modules: ModuleSets,
    /// For each API and ABI, the entry from the newest toolkit that was read.
    samples: BTreeMap<(Option<Api>, u16), Code>,
    /// Whether some PTX was read, and was linked.
    has_sound_ptx: bool,
    /// How many bytes were decompressed, or would have been but for damage.
    inflated: u64,
}

impl Surveyor {
    /// It stops at a limit.
    fn add_all(&mut self, all: Vec<Found<'_>>, on_read: &dyn Fn(usize)) -> Result<(), LimitError> {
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
                    let plain = found.bytes();
                    let size = plain.as_ref().map_or(found.inflated_size(), |it| it.len() as u64);
                    self.count_inflated(size);
                    match plain {
                        Ok(plain) => self.add_variant(&plain),
                        Err(damage) => self.survey.damage.push(damage),
                    }
                    on_read(stored.len());
                }
            }
            self.check_limits()?;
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
            self.check_limits()?;
        }
        Ok(())
    }

    fn check_limits(&self) -> Result<(), LimitError> {
        DAMAGED.check(self.survey.damage.len() as u64)?;
        INFLATED_BYTES.check(self.inflated)?;
        limits::VARIANT_SETS.check(self.modules.count() as u64)
    }

    /// A larger size than a variant's is refused, and costs nothing.
    fn count_inflated(&mut self, bytes: u64) {
        self.inflated += bytes.min(limits::VARIANT_BYTES.max);
    }

    fn entries<'a>(&mut self, found: &Found<'a>) -> Result<Vec<Entry<'a>>> {
        self.count_inflated(found.inflated_size());
        crate::entries(found.stored.clone()?)
    }

    fn add_variant(&mut self, bytes: &[u8]) {
        let read = |entry: &Entry<'_>| entry.read().map(|(_, inspected)| inspected);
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
        for (entry, claim) in self.entries(found)?.iter().zip(&mut claims) {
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
                    entries = self.entries(found)?;
                }
                let entry = entries.get(position).ok_or(BinaryError::EmptyContainer)?;
                self.count_inflated(claim.bytes);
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
        let mut variants = BTreeMap::new();
        for Claim { code, has_new_compression, bytes, .. } in claims {
            let variant = Variant { requirement: Requirement::from(code), has_new_compression };
            let size = variants.entry(variant).or_insert(0);
            *size = bytes.max(*size);
        }
        self.modules.add(api.unwrap_or(usual_api), is_registered, 1, variants);
    }

    fn finish(self) -> Survey {
        Survey { modules: self.modules.finish(), ..self.survey }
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
