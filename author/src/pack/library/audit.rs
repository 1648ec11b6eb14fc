//! Which findings in a whole library stop it from shipping.

use std::collections::BTreeSet;

use kpm_binary::audit::{SourceFiles, is_declared_ir};
use kpm_format::manifest::Concern;
use kpm_format::release::Release;
use kpm_format::{Result, text};
use kpm_project::Context;

use super::split::SplitBuild;
use crate::pack::audit::{LISTED, Refused, Texts, refuse};

const HOST_REMEDY: &str =
    "build without -g, use -ffile-prefix-map=FOLDER=. and a relative RPATH, or run `strip`";
const FILE_REMEDY: &str = "leave the file out of the build";

pub(super) fn check(builds: &[SplitBuild<'_>], texts: &Texts<'_>, allow: &[Concern]) -> Result<()> {
    let mut refused = texts.refused(allow, &SourceFiles::new());
    for SplitBuild { source, files, .. } in builds {
        let parts = files.iter().flat_map(|file| file.groups.iter().flatten());
        let ships_ir = parts.flat_map(|(labels, _)| labels).any(is_declared_ir);
        for file in files {
            let path = &file.member.path;
            let is_python =
                source.wheel.is_some() && [".py", ".pyi"].iter().any(|it| path.ends_with(it));
            for (finding, code) in file.findings.values() {
                let is_accepted = match finding.concern {
                    Concern::EmbeddedIr => ships_ir || !file.is_binary,
                    Concern::Source => is_python,
                    _ => false,
                };
                if is_accepted || allow.contains(&finding.concern) {
                    continue;
                }
                let variant = code.as_ref().map(|code| format!(", {code}")).unwrap_or_default();
                let title = format!("`{path}` in `{}`{variant}", source.name);
                let is_from_a_flag = file.is_binary
                    && matches!(finding.concern, Concern::Paths | Concern::DebugInfo);
                let remedy = code.is_none().then_some(if is_from_a_flag {
                    HOST_REMEDY
                } else {
                    FILE_REMEDY
                });
                refused.push(Refused {
                    title,
                    code: code.as_ref(),
                    remedy,
                    findings: vec![finding.clone()],
                    may_be_triton: false,
                });
            }
        }
    }
    refuse(&refused, |concerns| format!("`--allow {}`", text::join(concerns).replace(' ', "")))
}

pub(super) fn advise(cx: &Context, release: &Release) {
    let files: BTreeSet<_> = release.builds.iter().flat_map(|build| &build.needs_ir).collect();
    if !files.is_empty() {
        let files =
            text::abridge(files.iter().map(|path| format!("`{path}`")), files.len(), LISTED);
        cx.warn(format!(
            "only those who may read IR can install this: it cannot be taken out of {files}\n\
             `--allow embedded-ir` gives those files to everyone"
        ));
    }
}
