//! What each output was built from, so that it is rebuilt only when that changes.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use kpm_format::{Digest, Result, document};
use kpm_project::Context;
use serde::{Deserialize, Serialize};

use super::recipe::Recipe;

/// Environment variables that give compilers options and header paths.
const VARIABLES: &[&str] = &[
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "CCC_OVERRIDE_OPTIONS",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "HIPCC_COMPILE_FLAGS_APPEND",
];

#[derive(Serialize, Deserialize)]
struct Record {
    inputs: BTreeSet<String>,
    /// A new file at one of these paths would shadow an input.
    absent: BTreeSet<String>,
    /// Covers the recipe and the contents of the inputs and the output.
    digest: Digest,
}

pub(super) struct Records<'a> {
    dir: &'a Path,
    environment: Vec<Option<String>>,
    /// Cached digests, since many outputs share each input.
    inputs: Mutex<HashMap<String, Digest>>,
}

impl<'a> Records<'a> {
    pub(super) fn new(cx: &Context, dir: &'a Path) -> Self {
        let environment = VARIABLES.iter().map(|name| cx.environment.text(name)).collect();
        Self { dir, environment, inputs: Mutex::default() }
    }

    pub(super) fn is_fresh(&self, recipe: &Recipe) -> bool {
        let record = std::fs::read(self.path(recipe)).ok();
        let record = record.and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok());
        record.is_some_and(|record| {
            self.digest(recipe, &record.inputs) == Some(record.digest)
                && !record.absent.iter().any(|path| self.dir.join(path).is_file())
        })
    }

    /// Records nothing if an input changed during the compile, which may have read either version.
    pub(super) fn write(
        &self,
        recipe: &Recipe,
        headers: Vec<String>,
        absent: BTreeSet<String>,
        started: SystemTime,
    ) -> Result<()> {
        let inputs: BTreeSet<_> = recipe.inputs.iter().cloned().chain(headers).collect();
        let Some(digest) = self.digest(recipe, &inputs) else { return Ok(()) };
        let running = started..=SystemTime::now();
        let saved = |input: &String| self.dir.join(input).metadata().ok()?.modified().ok();
        if !inputs.iter().filter_map(saved).any(|time| running.contains(&time)) {
            fs_err::write(
                self.path(recipe),
                document::to_json(&Record { inputs, absent, digest }),
            )?;
        }
        Ok(())
    }

    pub(super) fn path(&self, recipe: &Recipe) -> PathBuf {
        self.dir.join(format!("{}.json", recipe.output))
    }

    /// `None` if a file is missing.
    fn digest(&self, recipe: &Recipe, inputs: &BTreeSet<String>) -> Option<Digest> {
        let contents: Vec<_> = inputs.iter().map(|it| self.input(it)).collect::<Option<_>>()?;
        let program = recipe.program.strip_prefix(self.dir).unwrap_or(&recipe.program);
        let output = self.read(&recipe.output)?;
        let all = (recipe, program.to_string_lossy(), &self.environment, contents, output);
        Some(Digest::of(&document::to_json(&all)))
    }

    fn input(&self, path: &str) -> Option<Digest> {
        let known = || self.inputs.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = known().get(path).copied();
        earlier.or_else(|| self.read(path).map(|it| *known().entry(path.into()).or_insert(it)))
    }

    fn read(&self, path: &str) -> Option<Digest> {
        std::fs::read(self.dir.join(path)).ok().map(|bytes| Digest::of(&bytes))
    }
}
