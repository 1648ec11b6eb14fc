//! The files in `tests/golden`, which an earlier kpm wrote and every later one must open.

mod forge;
mod growth;
mod libraries;
mod mirrors;
mod opening;
mod packages;
mod serving;
mod upgrading;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::PathBuf;

use crate::support::{Terminal, World, files_under, repository};

/// The folders that `make` wrote, oldest first.
const FORMATS: [u32; 1] = [1];
/// The folder that `make-libraries` wrote.
const LIBRARIES: u32 = 2;

fn folder_of(format: u32) -> PathBuf {
    repository().join(format!("tests/golden/{format}"))
}

/// The lines of `sha256sum`, as digests and names.
fn sums(text: &str) -> impl Iterator<Item = (String, String)> {
    let pairs = text.lines().map(|line| line.split_once("  ").unwrap());
    pairs.map(|(hex, name)| (format!("sha256:{hex}"), name.to_owned()))
}

/// A copy of one format's files. It derefs to the user's [`Terminal`], in the project.
struct Golden {
    /// In the folder that holds all the files.
    top: Terminal,
    user: Terminal,
    /// Also the registry's owner and operator.
    author: Terminal,
}

impl Golden {
    fn each() -> impl Iterator<Item = Self> {
        FORMATS.into_iter().map(Self::copy)
    }

    fn newest() -> Self {
        Self::copy(FORMATS[FORMATS.len() - 1])
    }

    fn copy(format: u32) -> Self {
        let (top, source) = (World::empty(), folder_of(format));
        for file in files_under(&source) {
            top.write(file.strip_prefix(&source).unwrap(), fs_err::read(&file).unwrap());
        }
        let user = top.env("KPM_HOME", top.path("throwaway-user")).cd("project");
        let author = top.env("KPM_HOME", top.path("throwaway-author"));
        let passphrase = fs_err::read_to_string(top.path("throwaway-secrets/passphrase"));
        let author = author.env("KPM_KEY_PASSPHRASE", passphrase.unwrap_or_default());
        Self { top, user, author }
    }

    /// A new machine whose empty project has added this registry.
    fn newcomer(&self, name: &str, registry: &str) -> Terminal {
        let user = self.top.other_machine(name);
        user.kpm_with("registry add main", &[&registry]).succeeds();
        user
    }

    fn repository(&self) -> String {
        self.top.path("repository").to_str().unwrap().to_owned()
    }

    fn token(&self, name: &str) -> String {
        self.top.read(format!("throwaway-secrets/{name}")).trim().to_owned()
    }

    /// The first file in a folder, at any depth.
    fn file_in(&self, folder: &str) -> PathBuf {
        files_under(&self.top.path(folder)).remove(0)
    }

    /// A list in `expected/`, as each name's digest.
    fn expected(&self, list: &str) -> BTreeMap<String, String> {
        let text = self.top.read(format!("expected/{list}"));
        sums(&text).map(|(digest, name)| (name, digest)).collect()
    }

    /// The digests of all that each profile gets.
    fn pins(&self) -> BTreeMap<String, BTreeSet<String>> {
        let mut pins = BTreeMap::<_, BTreeSet<_>>::new();
        for line in self.top.read("pins.txt").lines() {
            let (profile, hex) = line.split_once(' ').unwrap();
            pins.entry(profile.to_owned()).or_default().insert(format!("sha256:{hex}"));
        }
        pins
    }
}

impl Deref for Golden {
    type Target = Terminal;

    fn deref(&self) -> &Terminal {
        &self.user
    }
}
