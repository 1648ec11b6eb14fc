//! Merging the manifest's kernel declarations with what the binaries record, and checking both.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::kernel::Kernel;
use kpm_format::known_answer::{KnownAnswer, KnownAnswers};
use kpm_format::manifest::{KernelEntry, Manifest};
use kpm_format::triton::TritonBuild;
use kpm_format::{Code, Error, Result, ResultExt, symbol, text};

use super::collect::Collected;
use crate::build::Built;

/// Adds launch facts to a variant's kernels. Every declared kernel must be there.
pub(super) fn apply(
    declared: &BTreeMap<String, KernelEntry>,
    code: &Code,
    kernels: &mut Vec<Kernel>,
) -> Result<()> {
    if code.api().is_none() {
        return Ok(());
    }
    let is_unlisted = kernels.is_empty() && !code.lists_kernels();
    for (name, entry) in declared {
        let symbol = match (entry.symbol.as_ref(), &kernels[..]) {
            (Some(symbol), _) => symbol.clone(),
            // GLSL calls every entry point `main`, and Direct3D asks for no name.
            (None, [only])
                if declared.len() == 1
                    && (only.name == "main" || matches!(code, Code::Dxil(_))) =>
            {
                only.name.clone()
            }
            _ => name.clone(),
        };
        if is_unlisted {
            kernels.push(Kernel { name: symbol.clone(), ..Kernel::default() });
        }
        let Some(position) = symbol::find(kernels.iter().map(|it| it.name.as_str()), &symbol)?
        else {
            let has = if kernels.is_empty() {
                "no kernels".into()
            } else {
                text::excerpt(&text::join(kernels.iter().map(|it| symbol::demangled(&it.name))))
            };
            return Err(Error::new(format!(
                "its {code} lacks the declared kernel `{symbol}`\nit has {has}"
            ))
            .with_hint("name it as `kpm inspect` shows it, or give that name as its `symbol`"));
        };
        let kernel = &mut kernels[position];
        let symbol = kernel.symbol().to_owned();
        (kernel.symbol, kernel.name, kernel.launch) =
            ((symbol != *name).then_some(symbol), name.clone(), entry.facts());
        kernel.launch.check_size().context(|| format!("cannot declare kernel `{name}`"))?;
        kernel.launch.check_operands().map_err(|problem| {
            Error::new(format!("kernel `{name}` has a length or an assumption in which {problem}"))
                .with_hint("name an integer argument, or a field of one such as `shape.rows`")
        })?;
        check(kernel).map_err(|error| {
            error.context(format!("the declaration of kernel `{name}` contradicts its {code}"))
        })?;
    }
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(())
}

fn check(kernel: &Kernel) -> Result<()> {
    if let (Some(arguments), Some(parameters)) = (&kernel.launch.arguments, &kernel.parameters) {
        let declared: Vec<_> = arguments
            .iter()
            .chain(&kernel.launch.hidden_arguments)
            .map(|argument| argument.size())
            .collect();
        let actual: Vec<_> = parameters.iter().map(|parameter| parameter.size as usize).collect();
        if declared != actual {
            return Err(Error::new(format!(
                "declared arguments, in bytes: {}\nactual parameters, in bytes:  {}",
                text::join(declared),
                text::join(actual)
            ))
            .with_hint(
                "fix `arguments`; list any that the compiler adds under `hidden_arguments`",
            ));
        }
    }
    for (what, declared, required) in [
        ("block", kernel.launch.block, kernel.required_block),
        ("cluster", kernel.launch.cluster, kernel.required_cluster),
    ] {
        if let Some((declared, required)) = declared.zip(required).filter(|(a, b)| a != b) {
            let message = format!("declared {what}: {declared:?}\nrequired {what}: {required:?}");
            return Err(Error::new(message));
        }
    }
    Ok(())
}

/// Each entry under `[triton]`, with the kinds of binary that its modules have.
pub(super) fn triton_builds(
    manifest: &Manifest,
    collected: &Collected,
) -> Result<Vec<TritonBuild>> {
    let mut code: BTreeMap<_, _> = manifest.triton.keys().map(|id| (id, BTreeSet::new())).collect();
    for (name, module) in &manifest.modules {
        let Some(id) = &module.triton else { continue };
        let kinds = code.get_mut(id).ok_or_else(|| {
            Error::new(format!(
                "module `{name}` names `{}`, which is not under [triton]",
                text::excerpt(id)
            ))
            .with_hint("restore that entry, or run `kpm record` again into a new folder")
        })?;
        let variants = collected.module(name).into_iter().flat_map(|it| it.variants.requirements());
        kinds.extend(variants.map(|requirement| requirement.code.clone()));
    }
    let build = |(id, code): (&String, BTreeSet<_>)| TritonBuild {
        id: id.clone(),
        version: manifest.triton[id].version.clone(),
        python: manifest.triton[id].python.clone(),
        code: code.into_iter().collect(),
    };
    Ok(code.into_iter().map(build).collect())
}

/// The manifest's tests, each checked against every variant that it may run on.
pub(super) fn tests(
    manifest: &Manifest,
    built: &Built,
    collected: &Collected,
) -> Result<KnownAnswers> {
    let mut tests: Vec<_> = manifest.tests.iter().cloned().map(KnownAnswer::from).collect();
    tests.retain(|test| !built.left_out.contains(&test.module));
    for test in &tests {
        check_test(test, collected).map_err(|problem| {
            Error::new(format!("test `{}` cannot run\n{problem}", test.name))
                .with_hint("fix it under [[tests]] in kpm.toml")
        })?;
    }
    Ok(KnownAnswers { tests })
}

fn check_test(test: &KnownAnswer, collected: &Collected) -> Result<(), String> {
    if test.expect.is_empty() || !(0.0..f64::INFINITY).contains(&test.tolerance) {
        return Err("it must expect something, with a tolerance of zero or more".into());
    }
    let module = collected
        .module(&test.module)
        .ok_or_else(|| format!("there is no module `{}`", test.module))?;
    for (requirement, variant) in
        module.variants.iter().filter(|(requirement, _)| requirement.code.api().is_some())
    {
        let kernel =
            variant.details.kernels.iter().find(|it| symbol::is_named(&it.name, &test.kernel));
        test.check(kernel.ok_or_else(|| {
            format!("the {requirement} of module `{}` has no kernel `{}`", test.module, test.kernel)
        })?)?;
    }
    Ok(())
}
