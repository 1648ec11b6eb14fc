//! Finding out which files a compiler read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use kpm_format::text;

use super::FOLDER;

/// The prerequisites in a Makefile rule, as compilers write it.
pub(super) fn in_depfile(rules: &str) -> Vec<String> {
    let rules = rules.replace("\\\r\n", " ").replace("\\\n", " ").replace("$$", "$");
    // No path contains NUL, so it can replace escaped spaces while the line is split.
    let rules = rules.replace("\\ ", "\0").replace("\\#", "#");
    let lists = rules.lines().filter_map(|rule| Some(rule.split_once(": ")?.1));
    lists.flat_map(str::split_whitespace).map(|path| path.replace('\0', " ")).collect()
}

/// The files that a command's arguments name, as in `build.py`, `@options` and `-Wl,-T,k.ld`.
pub(super) fn in_arguments<'a>(
    dir: &Path,
    arguments: impl Iterator<Item = &'a String>,
) -> BTreeSet<String> {
    let words = arguments.flat_map(|it| it.split(['=', ',', '@']).chain([it.as_str()]));
    let words = words.filter(|word| !word.starts_with(FOLDER) && dir.join(word).is_file());
    words.map(String::from).collect()
}

#[derive(Default)]
pub(super) struct Scanned {
    /// Every file that may be meant, ignoring preprocessor conditions.
    pub(super) found: Vec<String>,
    /// Paths where a new file would shadow one of those.
    pub(super) absent: BTreeSet<String>,
}

pub(super) fn by_scanning(dir: &Path, source: &str, flags: &[String]) -> Scanned {
    let folders = values_of("-I", flags);
    let (mut scanned, mut seen) = (Scanned::default(), BTreeSet::new());
    let name_of = |path: &PathBuf| path.to_string_lossy().into_owned();
    let mut waiting = vec![PathBuf::from(source)];
    while let Some(path) = waiting.pop() {
        let unseen = dir.join(&path).canonicalize().ok().filter(|real| seen.insert(real.clone()));
        let Some(bytes) = unseen.and_then(|real| std::fs::read(real).ok()) else { continue };
        let own = [path.parent(), Path::new(source).parent(), Some(Path::new(""))];
        let text = text::decode(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes));
        for name in text.lines().filter_map(included) {
            let folders = own.iter().flatten().copied().chain(folders.iter().map(Path::new));
            let mut missed = Vec::new();
            for place in folders.map(|folder| folder.join(name)) {
                if dir.join(&place).is_file() {
                    scanned.absent.extend(missed.drain(..));
                    waiting.push(place);
                } else {
                    missed.push(name_of(&place));
                }
            }
        }
        scanned.found.push(name_of(&path));
    }
    scanned
}

fn included(line: &str) -> Option<&str> {
    let directive = line.trim_start().strip_prefix('#')?;
    directive.trim_start().strip_prefix("include")?.split(['"', '<', '>']).nth(1)
}

/// The libraries that `-l` may name in the folders of `-L`.
pub(super) fn libraries(dir: &Path, arguments: &[String]) -> Scanned {
    let mut scanned = Scanned::default();
    let files =
        values_of("-l", arguments).into_iter().flat_map(|name| match name.strip_prefix(':') {
            Some(exact) => vec![exact.to_owned()],
            None => vec![format!("lib{name}.so"), format!("lib{name}.a")],
        });
    for file in files {
        for path in values_of("-L", arguments).iter().map(|folder| format!("{folder}/{file}")) {
            match dir.join(&path).is_file() {
                true => scanned.found.push(path),
                false => scanned.absent.extend([path]),
            }
        }
    }
    scanned
}

/// What follows each `option`, joined to it or as the next argument.
fn values_of<'a>(option: &str, flags: &'a [String]) -> Vec<&'a str> {
    let values =
        flags.iter().enumerate().filter_map(|(at, flag)| match flag.strip_prefix(option)? {
            "" => flags.get(at + 1).map(String::as_str),
            joined => Some(joined),
        });
    values.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_depfile_may_wrap_lines_and_escape_names() {
        let rules = "o.cubin : a\\ b.cu \\\r\n  C:/x/\\#1.h $$y.h\n\nphony.h:\n";
        assert_eq!(in_depfile(rules), ["a b.cu", "C:/x/#1.h", "$y.h"]);
    }
}
