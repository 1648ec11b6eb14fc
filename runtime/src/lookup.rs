//! Finding a kernel among all of a package's modules, by its name and its constants.

use kpm_format::launch::{Assumption, Constants};
use kpm_format::{Error, ErrorKind, ModuleName, Result, symbol, text};

use crate::Device;

const MAX_LISTED: usize = 10;

#[derive(Clone, Debug)]
pub(crate) struct Listed {
    pub(crate) module: ModuleName,
    pub(crate) name: String,
    pub(crate) constants: Constants,
    pub(crate) assumes: Vec<Assumption>,
}

/// `typed` is like `scale<float>` or `matmul{BLOCK=128}`.
pub(crate) fn find<'a>(
    kernels: &[&'a Listed],
    typed: &str,
    package: &str,
    device: &Device,
) -> Result<&'a Listed> {
    let (name, wanted) = split(typed);
    let names = || kernels.iter().map(|kernel| kernel.name.as_str());
    let Some(first) = symbol::find(names(), name)? else {
        let message = format!("`{package}` has no kernel `{name}` for `{device}`");
        return Err(Error::not_found(message, name, names()));
    };
    let named: Vec<_> =
        kernels.iter().copied().filter(|it| it.name == kernels[first].name).collect();
    let has = |kernel: &Listed, (key, value): &(&str, &str)| {
        kernel.constants.get(*key).is_some_and(|actual| is_same(actual, value))
    };
    let fitting = named.iter().copied().filter(|it| wanted.iter().all(|pair| has(it, pair)));
    match &fitting.collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        [] => {
            let message = format!("no module has `{typed}`; `{name}` is in\n{}", describe(&named));
            Err(Error::of_kind(ErrorKind::NotFound, message))
        }
        several => {
            let message = format!("several modules have a kernel `{typed}`\n{}", describe(several));
            Err(Error::usage(message).with_hint(format!(
                "name its constants, as in `{name}{{BLOCK=128}}`, or load one of the modules and \
                 ask it for the kernel"
            )))
        }
    }
}

fn split(typed: &str) -> (&str, Vec<(&str, &str)>) {
    let in_braces = typed.trim_end().strip_suffix('}').and_then(|rest| rest.rsplit_once('{'));
    let parsed = in_braces.and_then(|(name, list)| {
        let pairs = list.split(',').map(|it| it.split_once('=').map(|(a, b)| (a.trim(), b.trim())));
        Some((name.trim(), pairs.collect::<Option<_>>()?))
    });
    parsed.unwrap_or((typed, Vec::new()))
}

/// Python writes `True` and `1e-05`, where a manifest has `true` and `1e-5`.
fn is_same(actual: &str, typed: &str) -> bool {
    let float = |text: &str| text.parse::<f64>().ok().filter(|_| text.contains(['.', 'e']));
    actual.eq_ignore_ascii_case(typed) || float(actual).is_some_and(|it| Ok(it) == typed.parse())
}

fn describe(kernels: &[&Listed]) -> String {
    let line = |Listed { module, constants, assumes, .. }: &&Listed| {
        let constants = constants.iter().map(|(name, value)| format!("{name}={value}"));
        match text::join(constants.chain(assumes.iter().map(ToString::to_string))) {
            facts if facts.is_empty() => module.to_string(),
            facts => format!("{module}: {facts}"),
        }
    };
    text::first_lines(kernels.iter().map(line).collect(), MAX_LISTED)
}
