//! C++ kernels' names: shown demangled, and accepted that way.

use std::borrow::Cow;
use std::fmt;

use cpp_demangle::{DemangleOptions, Symbol};

use crate::{Error, Result, text};

/// A short mangled name can expand exponentially.
const MAX_DEMANGLED_BYTES: usize = 64 << 10;
const MAX_LISTED: usize = 5;

/// `scale<float>(float*, int)` for `_Z5scaleIfEvPT_i`. Any other name stays as it is.
pub fn demangled(name: &str) -> Cow<'_, str> {
    demangle(name, DemangleOptions::new()).map_or(name.into(), Cow::Owned)
}

fn demangle(name: &str, options: DemangleOptions) -> Option<String> {
    let symbol = Symbol::new(name.as_bytes()).ok().filter(|_| name.starts_with("_Z"))?;
    let mut bounded = Bounded(String::new());
    // Every kernel returns void.
    symbol.structured_demangle(&mut bounded, &options.no_return_type()).ok()?;
    Some(text::into_line(bounded.0))
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0.push_str(text);
        if self.0.len() > MAX_DEMANGLED_BYTES { Err(fmt::Error) } else { Ok(()) }
    }
}

/// Whether `typed` is this name, or its demangled form with or without the parameters.
pub fn is_named(name: &str, typed: &str) -> bool {
    let letters = |text: &str| text.replace(char::is_whitespace, "");
    let matches = |options| {
        let typed = typed.trim().strip_prefix("void ").unwrap_or(typed);
        demangle(name, options).is_some_and(|name| letters(&name) == letters(typed))
    };
    name == typed || matches(DemangleOptions::new().no_params()) || matches(DemangleOptions::new())
}

/// The position of the name that `typed` means. It is an error if it fits several overloads.
pub fn find<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    typed: &str,
) -> Result<Option<usize>> {
    if let Some(position) = names.clone().position(|name| name == typed) {
        return Ok(Some(position));
    }
    let found: Vec<_> = names.enumerate().filter(|(_, name)| is_named(name, typed)).collect();
    if found.iter().all(|(_, name)| *name == found[0].1) {
        return Ok(found.first().map(|(position, _)| *position));
    }
    let lines = found.iter().map(|(_, name)| text::excerpt(&demangled(name))).collect();
    let lines = text::first_lines(lines, MAX_LISTED);
    Err(Error::usage(format!("several kernels are named `{}`\n{lines}", text::excerpt(typed)))
        .with_hint("write the name with its parameters"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 4] = ["_Z5scaleIfEvPT_i", "_ZN2ns4copyEPf", "_ZN2ns4copyEPd", "i"];

    #[test]
    fn only_mangled_names_change() {
        let shown = ["scale<float>(float*, int)", "ns::copy(float*)", "ns::copy(double*)", "i"];
        assert_eq!(NAMES.map(demangled), shown);
    }

    #[test]
    fn a_name_is_found_in_any_of_its_forms_unless_that_is_ambiguous() {
        let find = |typed| find(NAMES.into_iter(), typed).map_err(|error| error.message);
        for typed in ["_Z5scaleIfEvPT_i", "scale<float>", "void scale<float>(float *,int)"] {
            assert_eq!(find(typed), Ok(Some(0)), "{typed}");
        }
        assert_eq!((find("ns::copy(double*)"), find("copy")), (Ok(Some(2)), Ok(None)));
        assert!(find("ns::copy").unwrap_err().contains("ns::copy(float*)\nns::copy(double*)"));
    }
}
