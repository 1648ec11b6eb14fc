//! The pages of a Python index: PEP 503 as HTML and PEP 691 as JSON, with PEP 658 and 700.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::Path;

use askama::Template;
use kpm_format::library::Build;
use kpm_format::{Digest, Error, Result, limits};
use serde_json::{Value, json};
use uv_distribution_filename::WheelFilename;

use crate::record;

const API_VERSION: &str = "1.1";

/// A wheel on a project's page.
pub struct ListedWheel {
    pub name: String,
    /// From the page to the wheel's folder: empty, or ending in a slash.
    pub folder: String,
    pub digest: Digest,
    pub size: u64,
    /// Of its `METADATA`, which lies beside it as `NAME.metadata`.
    pub metadata: Digest,
    pub requires_python: Option<String>,
    /// The reason, which may be empty.
    pub yanked: Option<String>,
}

#[derive(Template)]
#[template(path = "python_index.html")]
pub struct Page<'a> {
    /// `None` for the list of projects.
    project: Option<&'a str>,
    wheels: &'a [ListedWheel],
    projects: Vec<&'a str>,
}

/// The normalised name of a build's project, if it is a wheel.
pub fn project_of(build: &Build) -> Option<String> {
    let name = build.wheel.as_ref().and(build.name.parse::<WheelFilename>().ok())?.name;
    Some(name.to_string())
}

/// A wheel's `METADATA`.
pub fn metadata_of(wheel: &Path) -> Result<Vec<u8>> {
    let mut archive = zip::ZipArchive::new(fs_err::File::open(wheel)?).map_err(io::Error::from)?;
    let names = archive.file_names().filter_map(|name| name.ok());
    let folder = names.filter_map(|name| Some(record::folder_of_record(&name)?.to_owned())).next();
    let folder = folder.ok_or_else(|| Error::new("the wheel has no `RECORD`"))?;
    let file = archive.by_name(&format!("{folder}/METADATA")).map_err(io::Error::from)?;
    limits::WHEEL_METADATA_BYTES.check(file.size())?;
    let mut bytes = Vec::new();
    file.take(limits::WHEEL_METADATA_BYTES.max).read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl ListedWheel {
    fn url(&self) -> String {
        let Ok(name) = askama::filters::urlencode_strict(&self.name);
        format!("{}{}", self.folder, name.0)
    }
}

impl<'a> Page<'a> {
    pub fn of_projects(projects: impl IntoIterator<Item = &'a String>) -> Self {
        let projects = projects.into_iter().map(String::as_str).collect();
        Self { project: None, wheels: &[], projects }
    }

    pub fn of_wheels(project: &'a str, wheels: &'a [ListedWheel]) -> Self {
        Self { project: Some(project), wheels, projects: Vec::new() }
    }

    pub fn html(&self) -> String {
        self.to_string()
    }

    pub fn json(&self) -> String {
        let meta = json!({ "api-version": API_VERSION });
        let Some(name) = self.project else {
            let projects = Vec::from_iter(self.projects.iter().map(|name| json!({ "name": name })));
            return json!({ "meta": meta, "projects": projects }).to_string();
        };
        let file = |wheel: &ListedWheel| {
            json!({
                "filename": wheel.name,
                "url": wheel.url(),
                "hashes": { "sha256": wheel.digest.hex() },
                "size": wheel.size,
                "core-metadata": { "sha256": wheel.metadata.hex() },
                "requires-python": wheel.requires_python,
                "yanked": match wheel.yanked.as_deref() {
                    None | Some("") => Value::Bool(wheel.yanked.is_some()),
                    Some(reason) => reason.into(),
                },
            })
        };
        let versions =
            BTreeSet::from_iter(self.wheels.iter().filter_map(|it| it.name.split('-').nth(1)));
        let files = Vec::from_iter(self.wheels.iter().map(file));
        json!({ "meta": meta, "name": name, "versions": versions, "files": files }).to_string()
    }
}
