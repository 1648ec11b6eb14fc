//! Packages made of fixtures.

use std::path::PathBuf;

use super::{Kpkg, Terminal, World, cubin, fixture, hsaco, ptx};

const SAXPY_TEST: &str = r#"
[modules.kernels.kernels.saxpy]
arguments = ["n: i32", "a: f32", "x: *const f32", "y: *f32"]
block = [256]

[[tests]]
module = "kernels"
kernel = "saxpy"
grid = [1]
arguments = { n = 4, a = 2.0, x = [1, 2, 3, 4], y = { repeat = [10], length = 4 } }
expect = { y = [12, 14, 16, 18] }
"#;

/// Variants go to the module last named, which at first is `kernels`.
#[must_use = "finish it with `folder`, `pack` or `publish`"]
pub(crate) struct Package {
    terminal: Terminal,
    registry: PathBuf,
    header: String,
    data_files: Vec<String>,
    dependencies: Vec<String>,
    modules: Vec<Module>,
}

struct Module {
    name: String,
    optional: bool,
    files: Vec<String>,
}

impl Package {
    /// `author` is the first terminal of its machine.
    pub(crate) fn new(author: &Terminal, name: &str, version: &str) -> Self {
        Self {
            terminal: author.cd(format!("{}-{version}", name.replace('/', "-"))),
            registry: author.path(World::REGISTRY),
            header: format!("[package]\nname = {name:?}\nversion = {version:?}\n"),
            data_files: Vec::new(),
            dependencies: Vec::new(),
            modules: Vec::new(),
        }
        .module("kernels")
    }

    pub(crate) fn module(mut self, name: &str) -> Self {
        self.modules.push(Module { name: name.into(), optional: false, files: Vec::new() });
        self
    }

    pub(crate) fn optional(mut self) -> Self {
        self.modules.last_mut().unwrap().optional = true;
        self
    }

    /// Lets one thing past the audit, for the whole package.
    pub(crate) fn allow(mut self, concern: &str) -> Self {
        self.header += &format!("allow = [{concern:?}]\n");
        self
    }

    pub(crate) fn cubin(self, target: &str) -> Self {
        self.file(&cubin(target))
    }

    pub(crate) fn ptx(self, target: &str) -> Self {
        self.file(&ptx(target))
    }

    pub(crate) fn hsaco(self, target: &str) -> Self {
        self.file(&hsaco(target))
    }

    /// Code that every x86-64 and aarch64 machine can load.
    pub(crate) fn any_cpu(self) -> Self {
        self.file_as("cpu/kernels.x86-64.so", "x86-64")
            .file_as("cpu/kernels.aarch64.armv8-a.so", "aarch64")
    }

    /// Any fixture, by its path under `tests/fixtures`.
    pub(crate) fn file(self, name: &str) -> Self {
        self.entry(name, format!("{name:?}"))
    }

    /// A fixture with a declared target.
    pub(crate) fn file_as(self, name: &str, target: &str) -> Self {
        self.entry(name, format!("{{ path = {name:?}, target = {target:?} }}"))
    }

    /// A file that the test made.
    pub(crate) fn made(mut self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.terminal.write(name, contents);
        self.modules.last_mut().unwrap().files.push(format!("{name:?}"));
        self
    }

    fn entry(mut self, name: &str, entry: String) -> Self {
        self.terminal.write(name, fs_err::read(fixture(name)).unwrap());
        self.modules.last_mut().unwrap().files.push(entry);
        self
    }

    pub(crate) fn data(mut self, path: &str, contents: &str) -> Self {
        self.terminal.write(path, contents);
        self.data_files.push(path.into());
        self
    }

    pub(crate) fn depends_on(mut self, name: &str, requirement: &str) -> Self {
        self.dependencies.push(format!("{name:?} = {requirement:?}\n"));
        self
    }

    /// Writes `kpm.toml`, and returns the author's terminal in the package's folder.
    pub(crate) fn folder(self) -> Terminal {
        let mut manifest = format!("{}include = {:?}\n", self.header, self.data_files);
        for Module { name, optional, files } in &self.modules {
            if !files.is_empty() {
                let files = files.join(", ");
                manifest +=
                    &format!("\n[modules.{name}]\noptional = {optional}\nfiles = [{files}]\n");
            }
        }
        if !self.dependencies.is_empty() {
            manifest += &format!("\n[dependencies]\n{}", self.dependencies.concat());
        }
        self.terminal.write("kpm.toml", manifest);
        self.terminal
    }

    /// Publishes it with a known-answer test of `saxpy`. `keys` are more for the module `kernels`.
    pub(crate) fn publish_tested(self, keys: &str) {
        let registry = self.registry.clone();
        let folder = self.folder();
        folder.edit("kpm.toml", "[modules.kernels]", &format!("[modules.kernels]\n{keys}"));
        folder.append("kpm.toml", SAXPY_TEST);
        folder.kpm_with("publish --registry", &[&registry]).succeeds();
    }

    pub(crate) fn pack(self) -> Kpkg {
        let folder = self.folder();
        folder.kpm("pack -o package.kpkg").succeeds();
        Kpkg::open(folder.path("package.kpkg"))
    }

    /// Packs it, and publishes it to the world's registry.
    pub(crate) fn publish(self) -> Kpkg {
        let (author, registry) = (self.terminal.clone(), self.registry.clone());
        let archive = self.pack();
        author.kpm_with("publish", &[&archive.path, &"--registry", &registry]).succeeds();
        archive
    }
}
