//! Commands that the manifest gives, for languages that kpm does not know.

use std::collections::HashMap;
use std::path::Path;

use kpm_format::manifest::CommandTemplate;
use kpm_format::{Error, Result, ResultExt, Target, text};
use kpm_project::Context;
use kpm_project::machine::child;

use super::programs::{Missing, locate, printed};
use super::recipe::Recipe;
use super::sources::relative;
use crate::files::expand;

/// A whole argument, which becomes as many arguments as there are flags.
const FLAGS: &str = "{flags}";

/// The parts of a template that are the same for every use.
struct Prepared {
    identity: Result<String, Missing>,
    inputs: Vec<String>,
}

pub(super) struct Templates<'a> {
    cx: &'a Context,
    dir: &'a Path,
    prepared: HashMap<*const CommandTemplate, Prepared>,
}

impl<'a> Templates<'a> {
    pub(super) fn new(cx: &'a Context, dir: &'a Path) -> Self {
        Self { cx, dir, prepared: HashMap::new() }
    }

    pub(super) fn fill(
        &mut self,
        template: &CommandTemplate,
        recipe: &mut Recipe,
    ) -> Result<Result<(), Missing>> {
        let Some((program, arguments)) = template.run.split_first() else {
            return Err(Error::new("its command's `run` is empty"));
        };
        let (step, depfile) = (recipe.step, recipe.depfile());
        let target = step.goal.target.to_string();
        let arch = match &step.goal.target {
            Target::Cubin(gpu) | Target::Ptx(gpu) => gpu.sm.0.to_string(),
            Target::Hsaco(gpu) => gpu.processor.clone(),
            _ => target.clone(),
        };
        let values = [
            ("source", step.source.path.as_str()),
            ("output", &recipe.output),
            ("module", step.unit.name.as_str()),
            ("target", &target),
            ("arch", &arch),
            ("api", step.goal.target.api().as_str()),
            ("depfile", &depfile),
        ];
        for argument in arguments {
            match argument.as_str() {
                FLAGS => recipe.arguments.extend(recipe.flags.iter().cloned()),
                _ => recipe.arguments.push(substitute(argument, &values)?),
            }
        }
        recipe.program = locate(self.cx, self.dir, program);

        let key = std::ptr::from_ref(template);
        if !self.prepared.contains_key(&key) {
            self.prepared.insert(key, prepare(self.cx, self.dir, template, &recipe.program)?);
        }
        let prepared = &self.prepared[&key];
        recipe.inputs.extend(prepared.inputs.iter().cloned());
        Ok(prepared.identity.clone().map(|identity| recipe.identity = identity))
    }
}

fn prepare(
    cx: &Context,
    dir: &Path,
    template: &CommandTemplate,
    program: &Path,
) -> Result<Prepared> {
    let mut paths = Vec::new();
    for pattern in &template.inputs {
        paths.extend(expand(dir, pattern).context(|| "cannot find its command's `inputs`".into())?);
    }
    // A script in the project is an input too, so editing it triggers a rebuild.
    paths.extend(program.starts_with(dir).then(|| program.to_owned()));
    let mut inputs: Vec<_> = paths.iter().map(|path| relative(dir, path)).collect::<Result<_>>()?;

    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let identity = match template.version.split_first() {
        _ if !program.is_absolute() || !program.is_file() => {
            Err(format!("there is no program `{}`", program.display()))
        }
        Some((asked, arguments)) => printed(
            child::command(&cx.environment, locate(cx, dir, asked))
                .args(arguments)
                .current_dir(dir),
        )
        .map(|printed| text::excerpt(printed.lines().next().unwrap_or(&name)))
        .map_err(|problem| format!("its `version` command {problem}")),
        None => Ok(name.into_owned()),
    };
    // With no version to compare, the program's own bytes tell when it was upgraded.
    inputs.extend(template.version.is_empty().then(|| program.to_string_lossy().into_owned()));
    let hint = "install it, or fix its entry under [[build.commands]]";
    Ok(Prepared {
        identity: identity.map_err(|why| Missing(Error::new(why).with_hint(hint))),
        inputs,
    })
}

/// Replaces each `{word}`. Values are not expanded recursively, and `{{` is one brace.
fn substitute(argument: &str, values: &[(&str, &str)]) -> Result<String> {
    let (mut filled, mut rest) = (String::new(), argument);
    while let Some((before, after)) = rest.split_once('{') {
        filled.push_str(before);
        let is_word = |name: &str| !name.is_empty() && name.chars().all(char::is_alphabetic);
        let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_word(name)) else {
            filled.push('{');
            rest = after.strip_prefix('{').unwrap_or(after);
            continue;
        };
        let value = values.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        filled.push_str(value.map(|(_, value)| *value).ok_or_else(|| {
            let known = text::join(values.iter().map(|(name, _)| format!("{{{name}}}")));
            Error::new(format!("its command has the unknown placeholder `{{{name}}}`"))
                .with_hint(format!("there are {known}, and {FLAGS} as a whole argument"))
        })?);
        rest = after;
    }
    Ok(filled + rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_and_other_braces_stay_text() {
        let values = [("source", "{target}.py"), ("target", "sm_80")];
        let filled = substitute("{source}:{target} {'a': 1} {{target}", &values).unwrap();
        assert_eq!(filled, "{target}.py:sm_80 {'a': 1} {target}");
        assert!(substitute("{sorce}", &values).unwrap_err().message.contains("`{sorce}`"));
    }
}
