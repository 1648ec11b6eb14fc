//! Making a registry, and adding one to a project.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use kpm_format::manifest::{Binding, Registry};
use kpm_format::{Digest, Error, ErrorKind, Namespace, Result, ResultExt, text};
use kpm_registry::{Client, Key, Location, RegistryError, Writer};
use kpm_signing::{PrivateKey, Root, Roots, VerifiedHead};
use kpm_store::StoreWriter;

use crate::ops::blocking::{block_on, wait};
use crate::ops::keys::{self, Signer};
use crate::ops::logins;
use crate::ops::project::Project;
use crate::shell::Shell;

/// Makes a registry that `owner` owns and may publish `namespaces` in. Returns its ID.
pub(crate) fn init(
    location: &Location,
    owner: &Signer,
    namespaces: &[Namespace],
) -> Result<Digest> {
    let storage = location.storage()?;
    let first_roots = |index_key: &PrivateKey| {
        let grant = |namespace: &Namespace| (namespace.clone(), [owner.publisher.id()].into());
        let grants = namespaces.iter().map(grant).collect();
        let root = Root::first(owner.keys[0].public(), index_key.public(), grants);
        Roots::start(&root, &owner.keys[0])
    };
    match wait(Client::new(storage.clone()).head(None)) {
        Err(RegistryError::NoRegistry(_)) => {}
        Err(error) => return Err(error.into()),
        Ok(head) => {
            let id = head.roots().id();
            // This very command was stopped between its commit and the copy to `head`.
            if head.head().sequence == 1
                && block_on(storage.size(&Key::Head))?.is_none()
                && let Some(index_key) = keys::find_index_key(id)?
                && first_roots(&index_key)?.id() == id
            {
                block_on(Writer::new(storage, id, index_key).refresh_head(Timestamp::now()))?;
                return Ok(id);
            }
            return Err(RegistryError::AlreadyExists(location.to_string()).into());
        }
    }
    let index_key = keys::generate()?;
    let roots = first_roots(&index_key)?;
    let id = roots.id();
    // The key is saved first: a registry without it could never be written to.
    keys::save(&index_key, &keys::index_key_path(id)?)?;
    block_on(Writer::new(storage, id, index_key).init(roots))?;
    Ok(id)
}

/// Adds a registry to the manifest, or moves the one of that name to a mirror. Returns its ID.
pub(crate) fn add(
    shell: &Shell,
    project: Project,
    name: &str,
    location: &Location,
    id: Option<Digest>,
    namespaces: Vec<Namespace>,
) -> Result<Digest> {
    project.change(shell, |project| add_to(shell, project, name, location, id, namespaces.clone()))
}

fn add_to(
    shell: &Shell,
    mut project: Project,
    name: &str,
    location: &Location,
    id: Option<Digest>,
    mut namespaces: Vec<Namespace>,
) -> Result<Digest> {
    let mut others = project.manifest.registries.clone();
    let before = others.remove(name);
    let head = block_on(logins::client(location)?.head(id))?;
    let offered = head.roots().id();
    if let Some(pinned) = before.as_ref().map(|before| before.id).filter(|id| *id != offered) {
        return Err(Error::new(format!(
            "`{name}` in kpm.toml is another registry than the one at {location}\n\
             pinned:  {pinned}\noffered: {offered}"
        ))
        .with_kind(ErrorKind::Integrity)
        .with_hint(format!(
            "add this one under another name; to replace `{name}`, delete it from kpm.toml first"
        )));
    }
    let is_first_contact = id.is_none() && before.is_none();
    for (other, registry) in &others {
        if let Some(taken) = namespaces.iter().find(|it| registry.namespaces.contains(it)) {
            let problem = format!("the namespace `{taken}` is bound to registry `{other}` already");
            return Err(Error::new(problem).with_hint("change its `namespaces` in kpm.toml first"));
        }
    }
    if namespaces.is_empty() {
        namespaces = match before {
            Some(before) => before.namespaces,
            None if others.is_empty() => Vec::new(),
            None => unclaimed(&project, head.roots(), &others)?,
        };
    }
    let url = match location {
        Location::Folder(path) => project.path_for_manifest(path)?,
        remote => remote.to_string(),
    };
    let registry = Registry { url, id: offered, namespaces };
    check_nothing_moves(&project, name, &registry)?;
    project.set_registry(name, &registry)?;
    project.save(None)?;

    let scope = match &registry.namespaces[..] {
        [] => String::new(),
        namespaces => format!(", for {}", text::join(namespaces)),
    };
    shell.status("Added", format!("registry `{name}` at {location}{scope}"));
    if is_first_contact {
        shell.note("kpm.toml now pins this ID; check it with the registry's operator");
    }
    Ok(registry.id)
}

/// Refuses to take a namespace away from the registry that serves it now.
fn check_nothing_moves(project: &Project, name: &str, new: &Registry) -> Result<()> {
    let before = &project.manifest.registries;
    let mut after = before.clone();
    after.insert(name.to_owned(), new.clone());
    let lock = project.read_lock()?.unwrap_or_default();
    let locked: BTreeSet<_> = lock
        .releases()
        .filter_map(|(name, locked)| Some((name.namespace(), locked.registry?)))
        .collect();
    let named = before.get(name).into_iter().chain([new]).flat_map(|it| &it.namespaces);
    for namespace in named.chain(locked.iter().map(|(namespace, _)| *namespace)) {
        let Some((from, old)) = bound_to(before, namespace) else { continue };
        let to = bound_to(&after, namespace);
        let is_locked = locked.contains(&(namespace, old.id));
        if to.map_or(!is_locked, |(_, to)| to.id == old.id) {
            continue;
        }
        // A registry that names no namespaces serves those that it grants.
        if is_locked
            || !old.namespaces.is_empty()
            || head_of(project, old)?.roots().latest().grants.contains_key(namespace)
        {
            let to = to.map_or("no registry".into(), |(to, _)| format!("`{to}`"));
            return Err(Error::new(format!(
                "the namespace `{namespace}` comes from registry `{from}`, and would move to {to}"
            ))
            .with_hint(format!(
                "if that is meant, first give `{from}` a list of `namespaces` without it in \
                 kpm.toml, or delete `{from}` there"
            )));
        }
    }
    Ok(())
}

fn bound_to<'a>(
    registries: &'a BTreeMap<String, Registry>,
    namespace: &Namespace,
) -> Option<(&'a String, &'a Registry)> {
    let all: Vec<_> = registries.values().map(Binding::from).collect();
    registries.iter().find(|(_, registry)| Binding::from(*registry).takes(namespace, &all))
}

/// The head of one of the project's registries, or else the last one seen.
fn head_of(project: &Project, registry: &Registry) -> Result<VerifiedHead> {
    let location = registry.url.parse::<Location>()?.relative_to(&project.root);
    let seen = || StoreWriter::locate().ok()?.store.head(registry.id).ok()?;
    block_on(logins::client(&location)?.head(Some(registry.id)))
        .or_else(|error| seen().ok_or(error))
        .context(|| format!("cannot tell which namespaces {location} serves"))
}

/// The namespaces that a further registry grants. It may not take one that another could serve.
fn unclaimed(
    project: &Project,
    roots: &Roots,
    others: &BTreeMap<String, Registry>,
) -> Result<Vec<Namespace>> {
    let granted_by = |roots: &Roots| Vec::from_iter(roots.latest().grants.keys().cloned());
    let mut claimed: Vec<_> = others.values().flat_map(|other| other.namespaces.clone()).collect();
    for other in others.values().filter(|other| other.namespaces.is_empty()) {
        claimed.extend(granted_by(head_of(project, other)?.roots()));
    }
    let granted = granted_by(roots);
    if granted.is_empty() || granted.iter().any(|namespace| claimed.contains(namespace)) {
        let problem = format!(
            "it is not clear which namespaces should come from this registry\n\
             it grants: {}\nother registries serve: {}",
            text::join(&granted),
            text::join(&claimed)
        );
        return Err(Error::usage(problem).with_hint("name them with `--namespace NS`"));
    }
    Ok(granted)
}
