//! The files that the manifest's paths and patterns name.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use kpm_format::limits::Limit;
use kpm_format::{Error, Result, manifest};
use kpm_store::files::is_file;

use self::links::Boundary;

pub(crate) mod links;

/// Links that lead to more links can make a few folders look like millions.
const FOLDER_LINKS: Limit = Limit::new("links to folders under one pattern", 10_000);
const WILDCARDS: [char; 4] = ['*', '?', '[', ']'];
const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: false,
    require_literal_leading_dot: true,
};

/// The files that match a path or pattern, in order. No match is an error. Links may lead anywhere,
/// so use it only for files that do not ship.
pub(crate) fn expand(dir: &Path, typed: &str) -> Result<Vec<PathBuf>> {
    Finder::new(dir).find(typed, &Boundary::NONE)
}

/// Caches folder listings, since many modules have patterns in the same folder.
pub(crate) struct Finder<'a> {
    dir: &'a Path,
    listings: HashMap<String, Listing>,
    /// The links that were skipped because they lead out of the package.
    pub(crate) outside: BTreeSet<PathBuf>,
}

impl<'a> Finder<'a> {
    pub(crate) fn new(dir: &'a Path) -> Self {
        Self { dir, listings: HashMap::new(), outside: BTreeSet::new() }
    }

    /// Like [`expand`], for files that ship: it follows no link out of the package.
    pub(crate) fn expand(&mut self, typed: &str) -> Result<Vec<PathBuf>> {
        let path = self.dir.join(manifest::portable_path(typed));
        let boundary = Boundary::of(self.dir, path.strip_prefix(self.dir).unwrap_or(&path))?;
        self.find(typed, &boundary)
    }

    fn find(&mut self, typed: &str, boundary: &Boundary) -> Result<Vec<PathBuf>> {
        let (dir, pattern) = (self.dir, manifest::portable_path(typed));
        let (folder, name) = pattern.split_at(pattern.rfind('/').map_or(0, |slash| slash + 1));
        let mut walk = |start: &str, rest: &str| {
            let (start, mut walk) = (dir.join(start), Walk::new(boundary, &mut self.outside));
            let parts = rest.split('/').filter(|part| !matches!(*part, "" | "."));
            let parts =
                parts.map(|part| Pattern::new(part).map_err(|error| invalid(typed, &error)));
            let parts: Vec<_> = parts.collect::<Result<_>>()?;
            if let Some(real) = boundary.resolve_named(&start, typed)?.filter(|it| it.is_dir()) {
                walk.open.push(real);
                walk.visit(&start, &parts)?;
            }
            Ok::<_, Error>(Vec::from_iter(walk.found))
        };
        let literal = pattern.split(WILDCARDS).next().unwrap_or_default();
        let (start, rest) = pattern.split_at(literal.rfind('/').map_or(0, |slash| slash + 1));
        let found = match boundary.resolve_named(&dir.join(&pattern), typed)? {
            Some(real) if is_file(&real)? => return Ok(vec![dir.join(pattern)]),
            Some(_) => walk(&pattern, "**/*")?,
            // By itself, `**` matches only folders.
            None if name.ends_with("**") => walk(start, &format!("{rest}/*"))?,
            None if pattern.contains(WILDCARDS) && !name.is_empty() && !name.starts_with('.') => {
                if !self.listings.contains_key(folder) {
                    let everything = walk(start, &format!("{}*", &folder[start.len()..]))?;
                    self.listings.insert(folder.to_owned(), Listing::of(everything));
                }
                self.listings[folder]
                    .matching(&Pattern::new(name).map_err(|it| invalid(typed, &it))?)
            }
            None => walk(start, rest)?,
        };
        let mut paths = Vec::new();
        for path in found {
            match links::resolve(&path)? {
                Some(real) if !is_file(&real)? => {}
                Some(real) if boundary.holds(&real) => paths.push(path),
                Some(_) => drop(self.outside.insert(path)),
                None => {}
            }
        }
        if paths.is_empty() {
            // On a failing disk a folder seems to be missing, so report the real error.
            fs_err::metadata(dir)?;
            let hint = format!("paths start from the manifest's folder, `{}`", dir.display());
            return Err(Error::new(format!("`{typed}` matches no file")).with_hint(hint));
        }
        Ok(paths)
    }
}

/// The search for one pattern. `glob`'s own walker would follow every link, even in loops.
struct Walk<'a> {
    boundary: &'a Boundary,
    outside: &'a mut BTreeSet<PathBuf>,
    /// The real paths of the folders that lead to the current one.
    open: Vec<PathBuf>,
    links: u64,
    found: BTreeSet<PathBuf>,
}

impl<'a> Walk<'a> {
    fn new(boundary: &'a Boundary, outside: &'a mut BTreeSet<PathBuf>) -> Self {
        Self { boundary, outside, open: Vec::new(), links: 0, found: BTreeSet::new() }
    }

    fn visit(&mut self, folder: &Path, parts: &[Pattern]) -> Result<()> {
        let Some((part, rest)) = parts.split_first() else { return Ok(()) };
        if !part.as_str().contains(WILDCARDS) {
            return self.enter(folder.join(part.as_str()), rest);
        }
        let is_recursive = part.as_str() == "**";
        if is_recursive {
            self.visit(folder, rest)?;
        }
        for entry in fs_err::read_dir(folder)?.collect::<Result<Vec<_>, _>>()? {
            let (path, rest) = (entry.path(), if is_recursive { parts } else { rest });
            let matches = match name_of(&path) {
                "" => false,
                name if is_recursive => !name.starts_with('.'),
                name => part.matches_with(name, OPTIONS),
            };
            if matches && (rest.is_empty() || !entry.file_type()?.is_file()) {
                self.enter(path, rest)?;
            }
        }
        Ok(())
    }

    fn enter(&mut self, path: PathBuf, rest: &[Pattern]) -> Result<()> {
        if rest.is_empty() {
            self.found.insert(path);
            return Ok(());
        }
        let Some(real) = links::resolve(&path)? else { return Ok(()) };
        if !fs_err::metadata(&real)?.is_dir() {
            return Ok(());
        } else if !self.boundary.holds(&real) {
            self.outside.insert(path);
            return Ok(());
        } else if path.is_symlink() {
            // The link leads back to one of its ancestors.
            if self.open.iter().any(|open| open.starts_with(&real)) {
                return Ok(());
            }
            self.links += 1;
            FOLDER_LINKS.check(self.links)?;
        }
        self.open.push(real);
        self.visit(&path, rest)?;
        self.open.pop();
        Ok(())
    }
}

fn invalid(typed: &str, error: &glob::PatternError) -> Error {
    Error::new(format!("`{typed}` is not a valid pattern: {}", error.msg))
}

/// Paths, indexed by the prefixes and the suffixes of their names.
struct Listing {
    paths: Vec<PathBuf>,
    by_start: Vec<(String, usize)>,
    by_end: Vec<(String, usize)>,
}

impl Listing {
    fn of(paths: Vec<PathBuf>) -> Self {
        let sorted = |key: fn(&str) -> String| {
            let mut keys: Vec<_> = paths.iter().map(|path| key(name_of(path))).zip(0..).collect();
            keys.sort();
            keys
        };
        Self { by_start: sorted(str::to_owned), by_end: sorted(reversed), paths }
    }

    fn matching(&self, name: &Pattern) -> Vec<PathBuf> {
        let start = name.as_str().split(WILDCARDS).next().unwrap_or_default();
        let end = name.as_str().rsplit(WILDCARDS).next().unwrap_or_default();
        let (starting, ending) =
            (with_prefix(&self.by_start, start), with_prefix(&self.by_end, &reversed(end)));
        let fewer = std::cmp::min_by_key(starting, ending, |keys| keys.len());
        let mut positions: Vec<_> = fewer.iter().map(|(_, position)| *position).collect();
        positions.retain(|&position| name.matches_with(name_of(&self.paths[position]), OPTIONS));
        positions.sort_unstable();
        positions.into_iter().map(|position| self.paths[position].clone()).collect()
    }
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn reversed(text: &str) -> String {
    text.chars().rev().collect()
}

fn with_prefix<'k>(sorted: &'k [(String, usize)], prefix: &str) -> &'k [(String, usize)] {
    let rest = &sorted[sorted.partition_point(|(key, _)| key.as_str() < prefix)..];
    &rest[..rest.partition_point(|(key, _)| key.starts_with(prefix))]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_finds_what_a_walk_of_the_folders_does() {
        let dir = tempfile::tempdir().unwrap();
        let files = "a.1.ptx a.2.ptx ab.1.ptx .a.ptx b.1.bin x/a.1.ptx x/y/a.1.ptx .z/a.1.ptx z/a]";
        for path in files.split(' ').map(|file| dir.path().join(file)) {
            fs_err::create_dir_all(path.parent().unwrap()).unwrap();
            fs_err::write(path, "").unwrap();
        }
        let mut finder = Finder::new(dir.path());
        let patterns = "a.*.ptx *.1.ptx * a?.* [ab].1.* *.[12].ptx */../.a.ptx */a.1.ptx \
                        **/a.*.ptx x/**/* ./x/*.ptx x/../a* z/*] **/a.1.ptx";
        for pattern in patterns.split(' ') {
            let walked = glob::glob_with(dir.path().join(pattern).to_str().unwrap(), OPTIONS);
            let mut walked: Vec<_> = walked.unwrap().map(|path| path.unwrap()).collect();
            walked.retain(|path| path.is_file());
            let mut listed = finder.expand(pattern).unwrap();
            walked.sort();
            listed.sort();
            assert_eq!(listed, walked, "{pattern}");
        }
    }
}
