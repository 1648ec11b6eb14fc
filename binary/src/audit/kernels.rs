//! Whether two variants have the same kernels and parameters.

use std::collections::BTreeMap;

use kpm_format::kernel::{Kernel, Parameter};
use kpm_format::text;

/// The first difference between `kernels` and `others`, as a clause to which the caller appends the
/// other variant's name. Parameter layouts are compared only if both record them.
pub fn mismatch(kernels: &[Kernel], others: &[Kernel]) -> Option<String> {
    let (own, others) = (by_name(kernels), by_name(others));
    if let Some(name) = others.keys().find(|name| !own.contains_key(*name)) {
        return Some(format!("it lacks `{}`, unlike", text::excerpt(name)));
    }
    own.into_iter().find_map(|(name, kernel)| {
        let Some(other) = others.get(name) else {
            return Some(format!("it has `{}`, unlike", text::excerpt(name)));
        };
        let (own, other) = (kernel.parameters.as_ref()?, other.parameters.as_ref()?);
        (own != other).then(|| {
            let (name, own, other) = (text::excerpt(name), layout(own), layout(other));
            format!("`{name}` takes bytes [{own}], but [{other}] in")
        })
    })
}

fn by_name(kernels: &[Kernel]) -> BTreeMap<&str, &Kernel> {
    kernels.iter().map(|kernel| (kernel.name.as_str(), kernel)).collect()
}

fn layout(parameters: &[Parameter]) -> String {
    let place = |parameter: &Parameter| format!("{} at {}", parameter.size, parameter.offset);
    text::excerpt(&text::join(parameters.iter().map(place)))
}
