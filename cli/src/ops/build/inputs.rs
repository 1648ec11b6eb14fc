//! Learning which headers a source read.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// The prerequisites in a Makefile rule, as compilers write it.
pub(super) fn in_depfile(rules: &str) -> Vec<String> {
    let rules = rules.replace("\\\r\n", " ").replace("\\\n", " ").replace("$$", "$");
    // NUL is in no path, so it can stand for an escaped space while the line is split.
    let rules = rules.replace("\\ ", "\0").replace("\\#", "#");
    let lists = rules.lines().filter_map(|rule| Some(rule.split_once(": ")?.1));
    lists.flat_map(str::split_whitespace).map(|path| path.replace('\0', " ")).collect()
}

/// For a compiler that writes no depfile: every file that an `#include` line may name, whatever
/// conditions surround it.
pub(super) fn by_scanning(root: &Path, source: &str, flags: &[String]) -> Vec<String> {
    let folders = include_folders(flags);
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    let mut waiting = vec![PathBuf::from(source)];
    while let Some(path) = waiting.pop() {
        let real = root.join(&path).canonicalize().ok().filter(|real| real.is_file());
        let unseen = real.filter(|real| seen.insert(real.clone()));
        let Some(bytes) = unseen.and_then(|real| std::fs::read(real).ok()) else { continue };
        let own = [path.parent(), Path::new(source).parent(), Some(Path::new(""))];
        for name in String::from_utf8_lossy(&bytes).lines().filter_map(included) {
            let folders = own.iter().flatten().copied().chain(folders.iter().map(Path::new));
            waiting.extend(folders.map(|folder| folder.join(name)));
        }
        found.push(path.to_string_lossy().into_owned());
    }
    found
}

fn included(line: &str) -> Option<&str> {
    let directive = line.trim_start_matches('\u{feff}').trim_start().strip_prefix('#')?;
    directive.trim_start().strip_prefix("include")?.split(['"', '<', '>']).nth(1)
}

fn include_folders(flags: &[String]) -> Vec<&str> {
    let folders =
        flags.iter().enumerate().filter_map(|(at, flag)| match flag.strip_prefix("-I")? {
            "" => flags.get(at + 1).map(String::as_str),
            joined => Some(joined),
        });
    folders.collect()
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
