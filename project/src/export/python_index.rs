//! Exported wheels as a Python index of static files.

use std::collections::BTreeMap;
use std::path::Path;

use kpm_format::{Digest, Result};
use kpm_library::python_index::{ListedWheel, Page, metadata_of};

use super::Exported;

/// One profile's wheels, by project.
#[derive(Default)]
pub(super) struct PythonIndex(BTreeMap<String, Vec<(Exported, Option<String>)>>);

impl PythonIndex {
    pub(super) fn add(
        &mut self,
        project: String,
        wheel: Exported,
        requires_python: Option<String>,
    ) {
        self.0.entry(project).or_default().push((wheel, requires_python));
    }

    /// Writes the pages under `top`, and each wheel's metadata beside it. Returns all its files.
    pub(super) fn write(self, staged: &Path, top: &str) -> Result<Vec<Exported>> {
        let mut files = Vec::new();
        let mut write = |model: &Exported, path: String, bytes: &[u8]| {
            let (digest, size) = (Digest::of(bytes).to_string(), bytes.len() as u64);
            fs_err::write(staged.join(&path), bytes)?;
            files.push(Exported {
                path,
                kind: "index".into(),
                ir: false,
                digest,
                size,
                ..model.clone()
            });
            Result::<_>::Ok(())
        };
        for (project, wheels) in &self.0 {
            let mut listed = Vec::new();
            for (wheel, requires_python) in wheels {
                let metadata = metadata_of(&staged.join(&wheel.path))?;
                write(wheel, format!("{}.metadata", wheel.path), &metadata)?;
                listed.push(ListedWheel {
                    name: wheel.module.clone(),
                    folder: String::new(),
                    digest: wheel.digest.parse()?,
                    size: wheel.size,
                    metadata: Digest::of(&metadata),
                    requires_python: requires_python.clone(),
                    yanked: None,
                });
            }
            let page = Page::of_wheels(project, &listed).html();
            write(&wheels[0].0, format!("{top}/{project}/index.html"), page.as_bytes())?;
        }
        if let Some(wheels) = self.0.values().next() {
            let page = Page::of_projects(self.0.keys()).html();
            write(&wheels[0].0, format!("{top}/index.html"), page.as_bytes())?;
        }
        files.extend(self.0.into_values().flatten().map(|(wheel, _)| wheel));
        Ok(files)
    }
}
