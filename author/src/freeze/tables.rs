//! Compiling the tables of IR that a package's pins name.

use std::collections::BTreeMap;
use std::path::Path;

use kpm_format::manifest::Policy;
use kpm_format::release::TableId;
use kpm_format::table::VariantDetails;
use kpm_format::{Declared, Error, Profile, Requirement, Result, ResultExt};
use kpm_project::Context;
use kpm_project::lock::Resolution;
use kpm_project::machine::worker::Worker;
use kpm_project::sources::Sources;
use kpm_project::variants::TableReader;
use kpm_signing::VerifiedRelease;
use rayon::prelude::*;

use super::compilers::{self, Compiler, Compilers};
use crate::freeze::supplement::{FrozenTable, FrozenVariant};

/// Bounds the IR that is held in memory at once.
const BATCH_BYTES: usize = 256 << 20;

/// One table of IR in one profile's pin.
pub(super) struct Fallback<'a> {
    pub(super) release: &'a VerifiedRelease,
    pub(super) ir: TableId,
    pub(super) profile_name: &'a str,
    pub(super) profile: &'a Profile,
    pub(super) compiler: Compiler,
}

/// The IR that these profiles would run of `release` under `policy`, each with its compiler.
pub(super) fn fallbacks<'a>(
    cx: &Context,
    compilers: &Compilers,
    Resolution { lock, .. }: &'a Resolution,
    release: &'a VerifiedRelease,
    profiles: &[String],
    policy: Policy,
) -> Result<Vec<Fallback<'a>>> {
    let is_ir = |id: &TableId| release.table(*id).requirement.code.is_fallback();
    let mut fallbacks = Vec::new();
    for (name, profile) in lock.profiles.iter().filter(|(name, _)| profiles.contains(name)) {
        let pin = lock.packages[&release.name].pins.get(name).into_iter().flatten();
        for ir in pin.filter_map(|pinned| release.find_table(pinned.table)).filter(is_ir) {
            // If the publisher prefers IR to a binary that also fits, the policy picks that binary.
            let best = kpm_resolver::best_table(release, ir.group, profile, policy.into());
            if !policy.allows_ir() && best.is_some() {
                continue;
            }
            let code = &release.table(ir).requirement.code;
            let compiler = compilers.choose(cx, code, profile).context(|| {
                format!("cannot freeze the {code} of `{}` for `{name}` ({profile})", release.name)
            })?;
            fallbacks.push(Fallback { release, ir, profile_name: name, profile, compiler });
        }
    }
    Ok(fallbacks)
}

impl Fallback<'_> {
    /// Whether compiling both would make the same table twice.
    pub(super) fn repeats(&self, other: &Self) -> bool {
        let same_device = match (self.profile, other.profile) {
            (Profile::Cuda(one), Profile::Cuda(other)) => one.arch == other.arch,
            (one, other) => one == other,
        };
        self.ir == other.ir && same_device && self.compiler.identity() == other.compiler.identity()
    }

    /// Compiles its modules in parallel, into files under `folder`.
    pub(super) fn compile(&self, sources: &Sources, folder: &Path) -> Result<FrozenTable> {
        let Self { release, ir, profile, compiler, .. } = self;
        sources.fetch(release.blobs_for([*ir]).into_iter().map(|blob| (&release.name, blob)))?;
        let plain = |blob: &_| sources.plain(blob);
        let mut reader = TableReader::new(release, *ir, &plain);
        let (table, details) = (reader.table()?, reader.details()?);
        let requirement = &release.table(*ir).requirement;
        let lengths = table.modules.values().map(|location| location.length);
        let bar = sources.cx.progress("Compiling", lengths.fold(0, u64::saturating_add));

        let machine = &sources.cx.machine;
        let freeze = |worker: &mut Worker, module, bytes: &[u8]| {
            let (code, binary) = compiler.compile(worker, &requirement.code, bytes, profile)?;
            let of_ir = details.modules.get(module).map_or(&[][..], |details| &details.kernels);
            let kernels = compilers::kernels(&code, &binary, of_ir)?;
            let details = VariantDetails { compiler: Some(compiler.identity()), kernels };
            bar.inc(bytes.len() as u64);
            let variant = FrozenVariant::keep(folder, &code, &binary, details)?;
            Ok::<_, Error>((code, variant))
        };
        let (mut codes, mut variants) = (Vec::new(), BTreeMap::new());
        let mut waiting = table.modules.iter().peekable();
        while waiting.peek().is_some() {
            let (mut batch, mut held) = (Vec::new(), 0);
            while let Some((module, location)) = waiting.next_if(|_| held < BATCH_BYTES) {
                let bytes = reader.bytes(location)?.to_vec();
                held += bytes.len();
                batch.push((module, bytes));
            }
            let compiled = batch.par_iter().map_init(
                || machine.worker(),
                |worker, (module, bytes)| {
                    let frozen = freeze(worker, *module, bytes).context(|| {
                        format!(
                            "cannot freeze module `{module}` of `{}` for {profile}",
                            release.name
                        )
                    });
                    frozen.map(|frozen| ((*module).clone(), frozen))
                },
            );
            for (module, (code, variant)) in compiled.collect::<Result<Vec<_>>>()? {
                codes.push(code);
                variants.insert(module, variant);
            }
        }
        // Modules may need different C library versions, and a table has only one requirement.
        let code = codes.into_iter().max().ok_or_else(|| {
            Error::new(format!("the {requirement} of `{}` holds no module", release.name))
        })?;
        let declared = Declared { priority: 0, ..requirement.declared.clone() };
        Ok(FrozenTable { ir: *ir, requirement: Requirement { code, declared }, variants })
    }
}
