//! Adding a registry to a project.

use std::collections::{BTreeMap, BTreeSet};

use kpm_format::manifest::{Binding, Registry};
use kpm_format::{Digest, Error, ErrorKind, Namespace, Result, ResultExt, text};
use kpm_registry::Location;
use kpm_signing::{Roots, VerifiedHead};

use crate::{Context, Project};

/// Adds a registry to the manifest, or moves the one of that name to a mirror. Returns its ID.
pub fn add(
    cx: &Context,
    project: Project,
    name: &str,
    location: &Location,
    id: Option<Digest>,
    namespaces: Vec<Namespace>,
) -> Result<Digest> {
    project.change(cx, |project| add_to(cx, project, name, location, id, namespaces.clone()))
}

fn add_to(
    cx: &Context,
    mut project: Project,
    name: &str,
    location: &Location,
    id: Option<Digest>,
    mut namespaces: Vec<Namespace>,
) -> Result<Digest> {
    let mut others = project.manifest.registries.clone();
    let before = others.remove(name);
    let head = cx.block_on(cx.client(location)?.head(id))?;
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
            None => unclaimed(cx, &project, head.roots(), &others)?,
        };
    }
    let url = match location {
        Location::Folder(path) => project.path_for_manifest(path)?,
        remote => remote.to_string(),
    };
    let registry = Registry { url, id: offered, namespaces };
    check_nothing_moves(cx, &project, name, &registry)?;
    project.set_registry(name, &registry)?;
    project.save(None)?;

    let scope = match &registry.namespaces[..] {
        [] => String::new(),
        namespaces => format!(", for {}", text::join(namespaces)),
    };
    cx.status("Added", format!("registry `{name}` at {location}{scope}"));
    if is_first_contact {
        cx.note("kpm.toml now pins this ID; check it with the registry's operator");
    }
    Ok(registry.id)
}

/// Refuses to take a namespace away from the registry that serves it now.
fn check_nothing_moves(cx: &Context, project: &Project, name: &str, new: &Registry) -> Result<()> {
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
            || head_of(cx, project, old)?.roots().latest().grants.contains_key(namespace)
        {
            let to = to.map_or("no registry".into(), |(to, _)| format!("`{to}`"));
            return Err(Error::new(format!(
                "the namespace `{namespace}` comes from registry `{from}`, and would move to {to}"
            ))
            .with_hint(format!(
                "if that is intended, first give `{from}` a list of `namespaces` without it in \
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
fn head_of(cx: &Context, project: &Project, registry: &Registry) -> Result<VerifiedHead> {
    let location = registry.url.parse::<Location>()?.relative_to(&project.dir);
    let seen = || cx.store().ok()?.store.head(registry.id).ok()?;
    cx.block_on(cx.client(&location)?.head(Some(registry.id)))
        .or_else(|error| seen().ok_or(error))
        .context(|| format!("cannot tell which namespaces {location} serves"))
}

/// The namespaces that an additional registry grants. Fails if another could serve one of them.
fn unclaimed(
    cx: &Context,
    project: &Project,
    roots: &Roots,
    others: &BTreeMap<String, Registry>,
) -> Result<Vec<Namespace>> {
    let granted_by = |roots: &Roots| Vec::from_iter(roots.latest().grants.keys().cloned());
    let mut claimed: Vec<_> = others.values().flat_map(|other| other.namespaces.clone()).collect();
    for other in others.values().filter(|other| other.namespaces.is_empty()) {
        claimed.extend(granted_by(head_of(cx, project, other)?.roots()));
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
