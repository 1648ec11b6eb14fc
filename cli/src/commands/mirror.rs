use std::collections::BTreeSet;

use indicatif::DecimalBytes;
use kpm_format::{Digest, Result, ResultExt, text};
use kpm_project::devices::Requested;
use kpm_project::{Context, Project, lock_folder};
use kpm_registry::Location;
use kpm_registry::mirror::Mirror;
use kpm_registry::scope::{Names, ScopeChange};
use kpm_store::atomic;
use serde_json::json;

use crate::shell::Shell;

/// Copy a registry, or bring a copy up to date. It needs no keys
#[derive(clap::Args)]
#[command(after_help = "Example: kpm mirror https://kernels.example.com /srv/kernels -p sm_90")]
pub(crate) struct Args {
    /// A folder, a URL, s3://BUCKET/PREFIX or oci://HOST/REPOSITORY
    from: Location,
    /// A folder, s3://BUCKET/PREFIX or oci://HOST/REPOSITORY
    to: Location,
    /// Copy only this package or namespace, with what it depends on [default: as last time]
    #[arg(long = "package", value_name = "NS[/NAME]", value_delimiter = ',')]
    packages: Vec<String>,
    /// Copy every package from now on
    #[arg(long, conflicts_with = "packages")]
    all_packages: bool,
    /// Copy only the code that this device can load [default: as last time]
    #[arg(long = "profile", short, value_name = "P")]
    profiles: Vec<String>,
    /// Copy the code for every device from now on
    #[arg(long, conflicts_with = "profiles")]
    all_profiles: bool,
    /// Leave out IR from now on
    #[arg(long)]
    no_ir: bool,
    /// Copy IR from now on
    #[arg(long, conflicts_with = "no_ir")]
    with_ir: bool,
    /// Delete files in the copy that its flags now exclude
    #[arg(long)]
    prune: bool,
    /// The ID that its operator gave you [default: the copy's; at first, the one that FROM shows]
    #[arg(long)]
    id: Option<Digest>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let (change, Self { from, to, .. }) = (self.change(cx)?, &self);
        let mirror = Mirror::new(cx.source(from)?, cx.mirror_storage(to)?);
        let folder = if let Location::Folder(folder) = to { Some(folder) } else { None };
        let new_folder = folder.filter(|folder| !folder.exists());
        new_folder.map(|folder| atomic::create_folders(folder)).transpose()?;
        // An older sync could otherwise bring back what a newer one has purged.
        let _lock = folder.and_then(|folder| lock_folder(cx, folder));
        let bar = cx.progress("Mirroring", 0);
        let progress = |done, total| {
            bar.set_length(total);
            bar.set_position(done);
        };
        let done = cx
            .block_on(mirror.sync(self.id, &change, &progress))
            // This removes it only if nothing was copied.
            .inspect_err(|_| drop(new_folder.map(std::fs::remove_dir)))
            .context(|| format!("cannot mirror {from}"))?;
        drop(bar);

        let releases = text::count(done.releases, "release");
        if done.copied_files == 0 {
            shell.status("Unchanged", format!("{to} is up to date, with {releases}"));
        } else {
            let files = text::count(done.copied_files as usize, "file");
            let size = DecimalBytes(done.copied_bytes);
            shell.status("Mirrored", format!("{releases} to {to}, copying {files} ({size})"));
        }
        if done.deleted_files > 0 {
            let files = text::count(done.deleted_files, "file");
            shell.status("Deleted", format!("{files} of purged releases"));
        }
        if done.pruned_files > 0 {
            let files = text::count(done.pruned_files, "file");
            shell.status("Pruned", format!("{files} that the copy leaves out"));
        }
        if done.undeleted_files > 0 {
            shell.warn(format!(
                "{to} no longer lists {}, but refused to delete them\n\
                 delete its untagged manifests, and run its garbage collection",
                text::count(done.undeleted_files, "file")
            ));
        }
        if !done.scope.is_whole() {
            shell.note(format!("{to} is a partial mirror, and remembers `{}`", done.scope));
        } else if done.was_unrecorded {
            shell.note(format!("{to} had no record of its flags, and is now a whole mirror"));
        }
        if done.unavailable_files > 0 {
            let blobs = text::count(done.unavailable_files, "blob");
            shell.warn(format!(
                "{from} lacks {blobs} of revoked releases\n\
                 one that is signed again needs its archive published again"
            ));
        }
        if !done.incomplete.is_empty() {
            shell.warn(format!(
                "{from} shows only some packages of {}, so the copy is no backup\n\
                 the token covers single packages, or the source is a partial mirror",
                text::join(&done.incomplete)
            ));
        }
        if !done.exposed.is_empty() {
            shell.warn(format!(
                "the copy names every package in {}, since kpm 0.1.0 signed the source's head\n\
                 to hide the others, run `kpm registry refresh` at the source, and sync again",
                text::join(&done.exposed)
            ));
        }
        let report = json!({
            "id": done.id,
            "sequence": done.sequence,
            "release_count": done.releases,
            "copied_files": done.copied_files,
            "copied_bytes": done.copied_bytes,
            "deleted_files": done.deleted_files,
            "pruned_files": done.pruned_files,
            "partial": !done.scope.is_whole(),
        });
        shell.print(&report, || done.id.to_string())
    }

    fn change(&self, cx: &Context) -> Result<ScopeChange> {
        let mut names = Names::default();
        for typed in &self.packages {
            match typed.trim().trim_end_matches(['/', '*']) {
                name if name.contains('/') => names.packages.insert(name.parse()?),
                namespace => names.namespaces.insert(namespace.parse()?),
            };
        }
        let mut profiles = self.all_profiles.then(BTreeSet::new);
        if !self.profiles.is_empty() {
            let requested =
                Requested::parse_all(cx, &self.profiles, Project::try_find(cx)?.as_ref())?;
            profiles = Some(requested.iter().map(|it| kpm_resolver::newest(&it.spec)).collect());
        }
        Ok(ScopeChange {
            names: (self.all_packages || !self.packages.is_empty()).then_some(names),
            profiles,
            no_ir: (self.no_ir || self.with_ir).then_some(self.no_ir),
            prune: self.prune,
        })
    }
}
