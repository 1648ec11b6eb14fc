//! One module for each fuzz target. `run` takes the targets' names from these files.

use crate::seeds::files;

pub struct Target {
    pub(crate) name: &'static str,
    /// Says whether the parser accepted the input.
    pub(crate) run: fn(&[u8]) -> bool,
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Target {
    /// Its seeds, and the findings that were kept.
    pub(crate) fn inputs(&self) -> Vec<Vec<u8>> {
        [(self.seeds)(), files(&format!("tests/fuzz/findings/{}/*", self.name))].concat()
    }
}

mod archive;
mod binaries;
mod containers;
mod envelopes;
mod gpus;
mod inputs;
mod lockfile;
mod logins;
mod manifest;
mod patches;
mod profiles;
mod recipes;
mod records;
mod slimming;
mod spellings;
pub(crate) mod wheels;

macro_rules! targets {
    ($($name:ident),*) => {
        // With a function for each, a fuzzer links only the code that it runs.
        $(pub fn $name() -> Target {
            Target { name: stringify!($name), run: $name::run, seeds: $name::seeds }
        })*

        #[cfg(test)]
        mod tests {
            $(#[test]
            fn $name() {
                let target = super::$name();
                let inputs = target.inputs();
                let accepted = inputs.iter().filter(|input| (target.run)(input)).count();
                assert!(accepted >= 3, "only {accepted} of {} seeds are sound", inputs.len());
            })*
        }
    };
}

targets!(
    archive, binaries, containers, envelopes, gpus, inputs, lockfile, logins, manifest, patches,
    profiles, recipes, records, slimming, spellings, wheels
);
