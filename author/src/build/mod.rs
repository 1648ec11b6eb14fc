//! Compiling a package's sources for its targets, with the compilers on this machine.
//!
//! [`sources`] finds the modules, [`plan`] pairs each with its goals, [`programs`] finds the
//! compilers, [`recipe`] builds their commands, and [`run`] runs those whose [`record`] is stale.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::api::Api;
use kpm_format::manifest::{FileEntry, Module};
use kpm_format::{Error, ModuleName, Result, ResultExt, Target, TargetList, text};
use kpm_project::{Context, Project};
use serde::Serialize;

mod goal;
mod inputs;
mod plan;
mod programs;
mod recipe;
mod record;
mod run;
mod sources;
mod template;

/// Relative to the manifest's folder, like every path that is passed to a compiler.
pub const FOLDER: &str = ".kpm/build";

#[derive(Default)]
pub struct Options {
    /// Overrides the manifest's targets.
    pub targets: Option<TargetList>,
    /// How many compilers run at once. Defaults to one for each core.
    pub jobs: Option<usize>,
    /// Leave out a target if this machine has neither its compiler nor its device.
    pub is_draft: bool,
}

#[derive(Serialize)]
pub struct Output {
    module: ModuleName,
    target: Target,
    source: String,
    path: String,
    compiler: String,
    /// False if it was up to date.
    pub compiled: bool,
}

#[derive(Default)]
pub struct Built {
    /// Every module of the package, as if the manifest had listed the outputs among its `files`.
    pub modules: BTreeMap<ModuleName, Module>,
    pub outputs: Vec<Output>,
    /// Each module's own sources, relative to the manifest's folder.
    pub sources: Vec<String>,
    /// The modules of a draft that have no variant left.
    pub left_out: BTreeSet<ModuleName>,
    /// Whether a draft lacks any target.
    pub is_partial: bool,
    /// The APIs that a draft's targets ask for, and that got no output.
    pub unbuilt: BTreeSet<Api>,
}

/// Brings every output up to date. For a package with no sources it writes and runs nothing.
pub fn build(cx: &Context, project: &Project, options: &Options) -> Result<Built> {
    let settings = &project.manifest.build;
    let mut built = Built { modules: project.manifest.modules.clone(), ..Built::default() };
    let units = sources::find(project)?;
    if units.is_empty() {
        return Ok(built);
    }
    built.sources = units.iter().flat_map(|it| &it.sources).map(|it| it.path.clone()).collect();
    let mut programs = programs::Programs::new(cx, project);
    let plan = plan::make(cx, project, &units, options, &mut programs)?;

    let (mut recipes, mut templates) = (Vec::new(), template::Templates::new(cx, &project.dir));
    let mut skipped = plan.skipped.clone();
    for step in &plan.steps {
        let attempt = || format!("cannot build module `{}` for {}", step.unit.name, step.goal);
        match recipe::word(settings, step, &mut programs, &mut templates).context(attempt)? {
            Ok(recipe) => recipes.push(recipe),
            Err(_) if options.is_draft && !step.goal.is_here(cx) => {
                skipped.insert(step.goal.to_string());
            }
            Err(missing) => return Err(missing.0.context(attempt())),
        }
    }
    programs.passed_over().for_each(|warning| cx.warn(warning));
    built.is_partial = !skipped.is_empty();
    if built.is_partial {
        let skipped = text::join(skipped);
        cx.note(format!("leaving out {skipped}: there is no compiler and no device here"));
    }

    let compiled = run::all(cx, &project.dir, &recipes, options.jobs)?;
    for unit in &units {
        built.modules.entry(unit.name.clone()).or_default().targets = plan.prebuilt_targets(unit);
    }
    for (recipe, compiled) in recipes.into_iter().zip(compiled) {
        built.add(recipe, compiled);
    }
    let is_unbuilt = |api: &Api| built.outputs.iter().all(|output| output.target.api() != *api);
    built.unbuilt =
        plan.apis.iter().copied().filter(|api| options.is_draft && is_unbuilt(api)).collect();
    for unit in units.iter().filter(|_| built.is_partial) {
        if built.modules.get(&unit.name).is_some_and(|module| module.files.is_empty()) {
            built.modules.remove(&unit.name);
            built.left_out.insert(unit.name.clone());
        }
    }
    if built.modules.is_empty() {
        return Err(Error::new("this machine has no compiler and no device for any target")
            .with_kind(kpm_format::ErrorKind::NothingFits)
            .with_hint("`kpm build` says how to install the compilers"));
    }
    if built.outputs.iter().any(|output| output.compiled) {
        cx.status("Built", built.summary());
    }
    Ok(built)
}

impl Built {
    fn add(&mut self, recipe: recipe::Recipe, compiled: bool) {
        let plan::Step { unit, source, goal, .. } = recipe.step;
        let mut file = FileEntry::default();
        (file.path, file.compiler) = (recipe.output.clone(), Some(recipe.identity.clone()));
        match goal.device {
            Some(_) => file.profile = Some(goal.profile_path()),
            None => file.target = Some(goal.target.clone()),
        }
        self.modules.entry(unit.name.clone()).or_default().files.push(file);
        self.outputs.push(Output {
            module: unit.name.clone(),
            target: goal.target.clone(),
            source: source.path.clone(),
            path: recipe.output,
            compiler: recipe.identity,
            compiled,
        });
    }

    /// `6 variants of 2 modules (1 compiled, 5 up to date)`
    pub fn summary(&self) -> String {
        let modules: BTreeSet<_> = self.outputs.iter().map(|output| &output.module).collect();
        let compiled = self.outputs.iter().filter(|output| output.compiled).count();
        format!(
            "{} of {} ({compiled} compiled, {} up to date)",
            text::count(self.outputs.len(), "variant"),
            text::count(modules.len(), "module"),
            self.outputs.len() - compiled
        )
    }
}
