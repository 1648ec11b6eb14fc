//! The flags by which `pack` and `publish` take wheels and folders.

use std::path::PathBuf;

use kpm_author::pack::Subject;
use kpm_author::pack::library::{Library, Request};
use kpm_format::manifest::{Concern, Package};
use kpm_format::{Error, Namespace, PackageName, Result, text};
use kpm_project::{Context, Project};
use semver::Version;

#[derive(clap::Args)]
#[command(next_help_heading = "Wheels and folders")]
pub(super) struct LibraryFlags {
    /// The package [default: `name` in kpm.toml]
    #[arg(long, value_name = "NS/NAME")]
    name: Option<PackageName>,
    /// Its version [default: the wheels', or else `version` in kpm.toml]
    #[arg(long, value_parser = Package::parse_version)]
    version: Option<Version>,
    /// Ship what the audit would refuse: source, paths, debug-info, embedded-ir, private-key or
    /// unreadable
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = parse_concern)]
    allow: Vec<Concern>,
    /// Libraries that need not run on every GPU, by a name or pattern
    #[arg(long, value_name = "PATTERN")]
    optional: Vec<String>,
}

impl LibraryFlags {
    pub(super) fn are_given(&self) -> bool {
        self.name.is_some()
            || self.version.is_some()
            || !(self.allow.is_empty() && self.optional.is_empty())
    }

    /// The wheels or folders, or with none, the package that the current folder is in.
    pub(super) fn subject(
        self,
        cx: &Context,
        paths: Vec<PathBuf>,
        namespace: impl FnOnce() -> Result<Option<Namespace>>,
    ) -> Result<Subject> {
        let project =
            if paths.is_empty() { Some(Project::find(cx)?) } else { Project::try_find(cx)? };
        match project {
            Some(project) if paths.is_empty() && project.manifest.library.is_none() => {
                match self.are_given() {
                    true => Err(Error::usage(
                        "those flags are for wheels and folders, and none was named",
                    )
                    .with_hint("a package of kernels says all of that in kpm.toml")),
                    false => Ok(Subject::Kernels(project.into())),
                }
            }
            project => {
                if let Some(project) = project.as_ref().filter(|_| paths.is_empty()) {
                    project.package()?;
                }
                let Self { name, version, allow, optional } = self;
                let request = Request { paths, name, version, allow, optional };
                Ok(Subject::Library(Library::new(project.as_ref(), request, namespace)?.into()))
            }
        }
    }
}

fn parse_concern(typed: &str) -> Result<Concern, String> {
    let word = typed.trim().to_lowercase().replace('_', "-");
    let found = Concern::ALL.into_iter().find(|concern| concern.to_string() == word);
    found.ok_or_else(|| format!("the kinds are {}", text::join(Concern::ALL)))
}
