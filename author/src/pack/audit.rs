//! The last check before kernels ship: what they leak, and whether their variants agree.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use kpm_binary::audit;
use kpm_binary::audit::{Finding, SourceFiles};
use kpm_format::api::Api;
use kpm_format::api::cuda::Suffix;
use kpm_format::known_answer::KnownAnswer;
use kpm_format::manifest::Concern;
use kpm_format::{Code, Error, Profile, Requirement, Result, text};
use kpm_project::{Context, Project};
use kpm_resolver::{CudaRejection, Rejection};

use super::collect::{Collected, Module, Variant};
use super::readme::Readme;
use crate::build;

/// The most items that a message lists.
pub(crate) const LISTED: usize = 12;

pub(crate) struct Refused<'a> {
    /// How the message names it.
    pub(crate) title: String,
    /// `None` for a library's file, the README and the manifest's text.
    pub(crate) code: Option<&'a Code>,
    /// For a library's file.
    pub(crate) remedy: Option<&'static str>,
    pub(crate) findings: Vec<Finding>,
    pub(crate) may_be_triton: bool,
}

/// Reports every finding that the manifest does not allow, in one error. Every command that ships a
/// package's files calls this.
pub(crate) fn check(project: &Project, collected: &Collected) -> Result<()> {
    let (dir, modules) = (&project.dir, &collected.modules);
    let mut requirements = modules.iter().flat_map(|module| module.variants.requirements());
    let ships_ir = requirements.any(|requirement| audit::is_declared_ir(&requirement.code));
    let package = project.package()?;
    let tests = project.manifest.tests.iter().map(|test| KnownAnswer::from(test.clone()).name);
    let texts = Texts {
        description: package.description.as_ref(),
        license: package.license.as_ref(),
        tests: &tests.collect::<Vec<_>>().join("\n"),
        readme: collected.readme.as_ref(),
    };
    let mut refused = texts.refused(&package.allow, &collected.sources);
    refused.extend(modules.iter().flat_map(|module| refused_in(module, dir, ships_ir)));
    let places = match refused.iter().all(Refused::is_variant) {
        true => "[package], a module or a file",
        false => "[package]",
    };
    refuse(&refused, |concerns| format!("{} under {places}", allow_line(concerns)))
}

/// Every reader of a release gets this text, so it may not contain IR, whatever `allow` says.
pub(crate) struct Texts<'a> {
    pub(crate) description: Option<&'a String>,
    pub(crate) license: Option<&'a String>,
    pub(crate) tests: &'a str,
    pub(crate) readme: Option<&'a Readme>,
}

impl Texts<'_> {
    pub(crate) fn refused<'a>(&self, allow: &[Concern], sources: &SourceFiles) -> Vec<Refused<'a>> {
        let fields = [
            ("the `description`", self.description.map(String::as_str)),
            ("the `license`", self.license.map(String::as_str)),
            ("a test's `name`", Some(self.tests)),
        ];
        let fields =
            fields.into_iter().filter_map(|(title, text)| Some((title.into(), ".txt", text?)));
        let readme = self.readme.iter().map(|it| {
            // It is Markdown, which may quote a kernel, whether or not its name says so.
            let name = if it.name.to_uppercase().ends_with("README") { ".md" } else { &*it.name };
            (format!("the README, `{}`", it.name), name, &*it.text)
        });
        let scan = |(title, name, text): (String, &str, &str)| {
            let mut findings = audit::scan_data_file(name, text.as_bytes(), sources);
            findings.retain(|it| it.concern == Concern::EmbeddedIr || !allow.contains(&it.concern));
            (!findings.is_empty()).then_some(Refused {
                title,
                code: None,
                remedy: None,
                findings,
                may_be_triton: false,
            })
        };
        fields.chain(readme).filter_map(scan).collect()
    }
}

/// Warns about what may surprise the author of a package that passes the audit.
pub(crate) fn advise(cx: &Context, modules: &[Module]) {
    let is_ir_file = |module: &&Module| {
        module.variants.iter().any(|(it, variant)| it.code.is_file() && variant.embeds_ir())
    };
    let files: Vec<_> =
        modules.iter().filter(is_ir_file).map(|it| format!("`{}`", it.name)).collect();
    if !files.is_empty() {
        let files = text::abridge(&files, files.len(), LISTED);
        cx.note(format!("only those who may read IR get the data files that hold it: {files}"));
    }
    let mut warnings = BTreeMap::<_, Vec<_>>::new();
    for module in modules {
        for warning in never_chosen(module).into_iter().chain(weak_fallback(module)) {
            warnings.entry(warning).or_default().push(&module.name);
        }
    }
    for (warning, names) in warnings.iter().take(LISTED) {
        let more = match names.len() - 1 {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        cx.warn(format!("in module `{}`{more}, {warning}", names[0]));
    }
}

fn refused_in<'a>(module: &'a Module, dir: &Path, ships_ir: bool) -> Vec<Refused<'a>> {
    // For each API: the first variant, and the first that records its parameters.
    let mut models = BTreeMap::<(Api, bool), (&Code, &Variant)>::new();
    let mut refused = Vec::new();
    for (requirement, variant) in module.variants.iter() {
        let (code, kernels) = (&requirement.code, &variant.details.kernels);
        let mut findings = variant.findings.clone();
        let is_guarded = ships_ir || code.is_file();
        findings.retain(|finding| finding.concern != Concern::EmbeddedIr || !is_guarded);
        let may_differ = variant.allow.contains(&Concern::KernelMismatch);
        if let Some(api) = code.api().filter(|_| code.lists_kernels() && !may_differ) {
            let has_layout = kernels.iter().any(|kernel| kernel.parameters.is_some());
            let evidence = [false, has_layout].into_iter().find_map(|by_layout| {
                let (code, model) = *models.entry((api, by_layout)).or_insert((code, variant));
                let clause = audit::mismatch(kernels, &model.details.kernels)?;
                Some(format!("{clause} {}", describe(dir, code, model)))
            });
            let concern = Concern::KernelMismatch;
            findings.extend(evidence.map(|evidence| Finding { concern, evidence }));
        }
        if !findings.is_empty() {
            let may_be_triton = matches!(code, Code::Cubin(_) | Code::Ptx(_) | Code::Hsaco(_))
                && !variant.path.starts_with(dir.join(build::FOLDER))
                && findings.iter().any(|finding| finding.concern == Concern::DebugInfo);
            let title = describe(dir, code, variant);
            refused.push(Refused {
                title,
                code: Some(code),
                remedy: None,
                findings,
                may_be_triton,
            });
        }
    }
    refused
}

fn describe(dir: &Path, code: &Code, variant: &Variant) -> String {
    let path = variant.path.strip_prefix(dir).unwrap_or(&variant.path);
    format!("`{}`, {code}", path.display())
}

impl Refused<'_> {
    fn is_variant(&self) -> bool {
        self.code.is_some_and(|code| !code.is_file())
    }
}

/// Fails unless `refused` is empty. `how_to_allow` writes the hint on allowing the concerns.
pub(crate) fn refuse(
    refused: &[Refused<'_>],
    how_to_allow: impl Fn(&BTreeSet<Concern>) -> String,
) -> Result<()> {
    if refused.is_empty() {
        return Ok(());
    }
    let noun = if refused.iter().all(Refused::is_variant) { "variant" } else { "file" };
    let mut lines =
        vec![format!("{} cannot ship without an `allow`", text::count(refused.len(), noun))];
    let mut remedies = BTreeMap::<_, BTreeSet<_>>::new();
    let (mut concerns, mut listed) = (BTreeSet::new(), 0);
    for Refused { title, code, remedy, findings, .. } in refused {
        // Past the limit, only a variant with a new kind of finding is shown.
        let known = concerns.len();
        for finding in findings {
            concerns.insert(finding.concern);
            let remedy = code.map_or(remedy.unwrap_or("take it out of the text"), |code| {
                audit::remedy(finding.concern, code)
            });
            remedies.entry(remedy).or_default().insert(finding.concern);
        }
        if listed < LISTED || concerns.len() > known {
            listed += 1;
            lines.push(title.clone());
            lines.extend(findings.iter().map(|it| format!("  {}: {}", it.concern, it.evidence)));
        }
    }
    if refused.len() > listed {
        lines.push(format!("and {} more", refused.len() - listed));
    }

    let remedy = |(remedy, concerns)| format!("for {}: {remedy}", text::join(concerns));
    let mut hints: Vec<_> = remedies.into_iter().map(remedy).collect();
    if refused.iter().any(|it| it.may_be_triton) {
        hints.push("with Triton, compile under TRITON_DISABLE_LINE_INFO=1".into());
    }
    let texts = refused.iter().filter(|it| it.code.is_none() && it.remedy.is_none());
    if texts.flat_map(|it| &it.findings).all(|finding| finding.concern != Concern::EmbeddedIr) {
        hints.push(format!("or ship them as they are, with {}", how_to_allow(&concerns)));
    }
    Err(Error::new(lines.join("\n")).with_hint(hints.join("\n")))
}

/// The `allow` line as it would appear in the manifest.
pub(crate) fn allow_line(concerns: &BTreeSet<Concern>) -> String {
    format!("allow = [{}]", text::join(concerns.iter().map(|concern| format!("\"{concern}\""))))
}

fn never_chosen(module: &Module) -> BTreeSet<String> {
    let reason = |(requirement, variant): &(Requirement, Variant)| {
        match &requirement.code {
        Code::Dxil(dxil) if dxil.unsigned => Some(
            "unsigned DXIL is never chosen, since Direct3D refuses it\nsign it with dxc's validator".into(),
        ),
        _ => variant.unusable.as_ref().map(|what| format!("{what} is never chosen")),
    }
    };
    module.variants.iter().filter_map(reason).collect()
}

/// Why a module's PTX is a poor fallback for devices that its cubins do not cover.
fn weak_fallback(module: &Module) -> Option<String> {
    let codes = || module.variants.requirements().map(|requirement| &requirement.code);
    let ptx = codes().filter_map(|code| if let Code::Ptx(ptx) = code { Some(ptx) } else { None });
    let best = ptx.min_by_key(|ptx| (ptx.target.suffix == Suffix::Exact, ptx.isa))?;
    let code = Code::Ptx(best.clone());
    if best.target.suffix == Suffix::Exact {
        return Some(format!(
            "{code} is no fallback: it runs on {} alone\nadd PTX for a target without `a`",
            best.target.sm
        ));
    }
    let toolkit = |code: &Code| if let Code::Cubin(it) = code { Some(it.toolkit) } else { None };
    let toolkit = codes().filter_map(toolkit).min()?;
    match kpm_resolver::check(&code.clone().into(), &Profile::cuda(best.target.sm, toolkit)) {
        Err(Rejection::Cuda(CudaRejection::PtxTooNew { needs, .. })) => Some(format!(
            "{code} is no fallback on drivers before CUDA {needs}, though there are cubins from \
             CUDA {toolkit}\nbuild the PTX with the oldest toolkit that can"
        )),
        _ => None,
    }
}
