//! Pairing each module with its goals. A target that no source can build is an error.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::api::Api;
use kpm_format::{Error, ModuleName, Result, Target, TargetList, Wanted, text};
use kpm_project::{Context, Project};

use super::Options;
use super::goal::Goal;
use super::programs::Programs;
use super::sources::{Maker, Source, Unit};

const LANGUAGES: &str = "NVIDIA and AMD targets take a .cu source, OpenCL and Intel ones .cl, \
                         Vulkan .comp, and CPUs .c; [[build.commands]] adds others";

pub(super) struct Step<'a> {
    pub(super) unit: &'a Unit<'a>,
    pub(super) source: &'a Source<'a>,
    pub(super) maker: Maker<'a>,
    pub(super) goal: Goal,
}

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub(super) steps: Vec<Step<'a>>,
    /// Target keywords that a draft skipped because this machine cannot expand them.
    pub(super) skipped: BTreeSet<String>,
    /// The APIs that the targets ask for, built here or not.
    pub(super) apis: BTreeSet<Api>,
    prebuilt: BTreeMap<&'a ModuleName, Vec<Target>>,
}

impl Plan<'_> {
    /// The module's targets that its `files` must supply.
    pub(super) fn prebuilt_targets(&self, unit: &Unit) -> TargetList {
        self.prebuilt.get(&unit.name).into_iter().flatten().cloned().collect()
    }
}

pub(super) fn make<'a>(
    cx: &Context,
    project: &Project,
    units: &'a [Unit<'a>],
    options: &Options,
    programs: &mut Programs,
) -> Result<Plan<'a>> {
    let shared = options.targets.as_ref().unwrap_or(&project.manifest.build.targets).items();
    let shared = if shared.is_empty() { &[Wanted::Native] } else { shared };
    let mut plan = Plan::default();
    let mut made = BTreeSet::new();
    let mut unmade = BTreeMap::<&Wanted, Vec<&ModuleName>>::new();
    for unit in units {
        let own = unit.declared.map(|module| module.targets.items());
        let own = own.filter(|own| !own.is_empty() && options.targets.is_none());
        let has_files = unit.declared.is_some_and(|module| !module.files.is_empty());
        let (mut folders, mut is_served) = (BTreeSet::new(), has_files);
        for wanted in own.unwrap_or(shared) {
            plan.apis.extend(unit.apis().into_iter().filter(|api| match wanted {
                Wanted::Target(target) => target.api() == *api,
                Wanted::Native => true,
                Wanted::OpenClBinary => *api == Api::OpenCl,
                Wanted::All | Wanted::AllMajor => *api == Api::Cuda,
            }));
            let goals = match goals(cx, wanted, unit, programs) {
                Err(_) if options.is_draft && !is_for_a_device_here(cx, wanted) => {
                    plan.skipped.insert(wanted.to_string());
                    is_served = true;
                    continue;
                }
                goals => goals?,
            };
            let mut is_made = false;
            for goal in goals {
                let Some((source, maker)) = unit.source_for(&goal)? else { continue };
                is_made = true;
                if folders.insert(goal.folder()) {
                    plan.steps.push(Step { unit, source, maker, goal });
                }
            }
            is_served |= is_made;
            match wanted {
                _ if is_made => drop(made.insert(wanted)),
                // `native` means whatever can run here, which may be nothing.
                Wanted::Native if options.is_draft => {}
                Wanted::Target(target) if own.is_some() && has_files => {
                    plan.prebuilt.entry(&unit.name).or_default().push(target.clone());
                }
                _ if own.is_some() => return Err(cannot_make(unit, std::slice::from_ref(wanted))),
                _ if has_files => {}
                _ => unmade.entry(wanted).or_default().push(&unit.name),
            }
        }
        let list = own.unwrap_or(shared);
        if !is_served && options.is_draft && list.contains(&Wanted::Native) {
            plan.skipped.insert(format!("module `{}`", unit.name));
        } else if !is_served && options.targets.is_none() {
            return Err(cannot_make(unit, list));
        } else if list.contains(&Wanted::Native) && !options.is_draft && options.targets.is_none() {
            check_gpu_source_is_built(unit, &plan)?;
        }
    }
    report(cx, &made, unmade, options)?;
    Ok(plan)
}

/// On a builder with no GPU, `native` would otherwise turn a GPU module into a CPU one.
fn check_gpu_source_is_built(unit: &Unit, plan: &Plan) -> Result<()> {
    let is_for_gpus = |source: &&Source| source.language.is_some_and(|it| it.is_for_gpus());
    let mut steps = plan.steps.iter().filter(|step| step.unit.name == unit.name);
    match unit.sources.iter().find(is_for_gpus) {
        Some(source) if steps.all(|step| step.goal.target.api() == Api::Cpu) => {
            let (name, path) = (&unit.name, &source.path);
            Err(Error::new(format!(
                "module `{name}` would have CPU code only\n\
                 its target is `native`, and this machine has no device for {path}"
            ))
            .with_hint("list the GPUs in `targets`, such as `targets = \"native 8.0 9.0\"`"))
        }
        _ => Ok(()),
    }
}

/// Refuses a shared target that no module can build, and warns about modules that lack one.
fn report(
    cx: &Context,
    made: &BTreeSet<&Wanted>,
    unmade: BTreeMap<&Wanted, Vec<&ModuleName>>,
    options: &Options,
) -> Result<()> {
    let mut by_modules = BTreeMap::<_, Vec<_>>::new();
    for (wanted, modules) in unmade {
        if !made.contains(wanted) {
            let problem = format!("no module has a source that makes the target `{wanted}`");
            return Err(Error::new(problem).with_hint(LANGUAGES));
        }
        by_modules.entry(modules).or_default().push(wanted);
    }
    for (modules, wanted) in by_modules.into_iter().filter(|_| options.targets.is_none()) {
        let (modules, wanted) = (text::excerpt(&text::join(modules)), text::join(wanted));
        cx.warn(format!(
            "no source makes {wanted} for these modules: {modules}\n\
             if that is intended, give each its own `targets`"
        ));
    }
    Ok(())
}

fn goals(cx: &Context, wanted: &Wanted, unit: &Unit, programs: &mut Programs) -> Result<Vec<Goal>> {
    let apis = unit.apis();
    match wanted {
        Wanted::Target(target) => Ok(vec![target.into()]),
        Wanted::Native => Ok(Goal::native(cx, &apis)),
        Wanted::OpenClBinary if apis.contains(&Api::OpenCl) => {
            let devices = cx.machine.distinct_devices(&[Api::OpenCl].into());
            if devices.is_empty() {
                let problem = "`opencl-binary` needs an OpenCL device, and this machine has none";
                return Err(Error::new(problem).with_hint("`kpm device --api opencl` says why"));
            }
            Ok(devices.into_iter().map(Goal::program_binary).collect())
        }
        Wanted::All | Wanted::AllMajor if apis.contains(&Api::Cuda) => {
            let targets = programs.nvidia_targets(*wanted == Wanted::AllMajor)?;
            Ok(targets.iter().map(Goal::from).collect())
        }
        _ => Ok(Vec::new()),
    }
}

fn is_for_a_device_here(cx: &Context, wanted: &Wanted) -> bool {
    let api = if *wanted == Wanted::OpenClBinary { Api::OpenCl } else { Api::Cuda };
    !cx.machine.distinct_devices(&[api].into()).is_empty()
}

fn cannot_make(unit: &Unit, wanted: &[Wanted]) -> Error {
    let hint = match wanted {
        [Wanted::Native] => "`native` is this machine's devices; list others in `targets`",
        _ => LANGUAGES,
    };
    let sources = text::join(unit.sources.iter().map(|source| &source.path));
    let (name, wanted) = (&unit.name, text::join(wanted));
    Error::new(format!("module `{name}` has no source that makes {wanted}\nit has: {sources}"))
        .with_hint(hint)
}
