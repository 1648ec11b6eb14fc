//! Compiling IR for a local device once, and keeping the result in the store.

use std::collections::BTreeMap;

use kpm_format::release::{Release, TableId};
use kpm_format::{Code, Digest, Error, Profile, Result, ResultExt, text};
use kpm_runtime::internal::{LocalDevice, driver};
use kpm_store::{CompileKey, Compiled, Store, atomic};

use crate::Context;
use crate::machine::clang::Clang;
use crate::machine::worker::{Job, Worker};
use crate::variants::{Plain, TableReader};

pub struct Compiler<'a> {
    cx: &'a Context,
    store: &'a Store,
    worker: Worker,
    /// How many variants were compiled, as opposed to found in the cache.
    pub compiled: usize,
    /// The last change of driver or compiler that was announced.
    announced: Option<String>,
}

/// What turns one kind of IR into a binary.
enum Tool {
    Driver,
    Clang(Clang),
}

impl Tool {
    /// `None` for code that is loaded as it is.
    fn for_code(cx: &Context, code: &Code) -> Result<Option<Self>> {
        if let Code::Bitcode(bitcode) = code {
            return Ok(Some(Self::Clang(Clang::find(&cx.environment, bitcode.llvm)?)));
        }
        Ok(code
            .api()
            .and_then(driver)
            .is_some_and(|driver| driver.compiles(code))
            .then_some(Self::Driver))
    }

    /// The driver's build is in the profile already.
    fn identity(&self) -> &str {
        match self {
            Self::Driver => "driver",
            Self::Clang(clang) => clang.identity(),
        }
    }
}

impl<'a> Compiler<'a> {
    pub fn new(cx: &'a Context, store: &'a Store) -> Self {
        Self { cx, store, worker: cx.machine.worker(), compiled: 0, announced: None }
    }

    /// Compiles whatever IR in these tables the cache lacks for the device.
    pub fn prepare(
        &mut self,
        release: &Release,
        tables: &[TableId],
        plain: Plain,
        device: &LocalDevice,
    ) -> Result<()> {
        let mut compiled_from = BTreeMap::<_, usize>::new();
        for &id in tables {
            let code = &release.table(id).requirement.code;
            let attempt = || format!("cannot compile `{}` for {}", release.name, device.name);
            let Some(tool) = Tool::for_code(self.cx, code).context(attempt)? else { continue };
            let mut reader = TableReader::new(release, id, plain);
            let (modules, before) = (reader.table()?.modules, self.compiled);
            let bar = self
                .cx
                .progress("Compiling", modules.values().map(|location| location.length).sum());
            for (module, location) in &modules {
                if self.cached(&tool, location.digest, &device.profile).is_none()
                    && let Err(error) = self.compile(&tool, device, code, reader.bytes(location)?)
                {
                    let error = error.context(format!(
                        "cannot compile module `{module}` of `{}` for {}",
                        release.name, device.name
                    ));
                    if !release.groups[id.group].optional {
                        return Err(error);
                    }
                    self.cx.warn(error);
                }
                bar.inc(location.length);
            }
            *compiled_from.entry(code.to_string()).or_default() += self.compiled - before;
        }
        for (code, modules) in compiled_from.into_iter().filter(|(_, modules)| *modules > 0) {
            let subject = format!("{} of {}", text::count(modules, "module"), release.name);
            self.cx.status("Compiled", format!("{subject} from {code}, for {}", device.name));
        }
        Ok(())
    }

    /// The binary that the device will run in place of this IR. `None` for code that needs none.
    pub fn binary_of(
        &mut self,
        device: &LocalDevice,
        code: &Code,
        bytes: &[u8],
    ) -> Result<Option<Compiled>> {
        let Some(tool) = Tool::for_code(self.cx, code)? else { return Ok(None) };
        self.cached(&tool, Digest::of(bytes), &device.profile)
            .map_or_else(|| self.compile(&tool, device, code, bytes), Ok)
            .map(Some)
    }

    fn cached(&self, tool: &Tool, ir: Digest, profile: &Profile) -> Option<Compiled> {
        Compiled::find(self.store, ir, profile)
            .filter(|found| found.key.compiler == tool.identity())
    }

    fn compile(
        &mut self,
        tool: &Tool,
        device: &LocalDevice,
        code: &Code,
        ir: &[u8],
    ) -> Result<Compiled> {
        let (digest, profile) = (Digest::of(ir), &device.profile);
        self.announce_change(tool, digest, profile);
        let (code, bytes) = match tool {
            Tool::Clang(clang) => clang.compile(code, ir, profile)?,
            Tool::Driver => self
                .worker
                .ask(&Job::Compile { device: device.clone(), code: code.clone() }, ir)
                .map_err(Error::new)?,
        };
        let compiled = Compiled {
            key: CompileKey {
                ir: digest,
                profile: profile.clone(),
                compiler: tool.identity().into(),
                code,
            },
            bytes,
        };
        atomic::write(&Compiled::path(self.store, digest, profile), &compiled.to_stored())?;
        self.compiled += 1;
        Ok(compiled)
    }

    /// Tells the user if another driver or compiler compiled this IR before: the code may differ.
    fn announce_change(&mut self, tool: &Tool, ir: Digest, profile: &Profile) {
        let entries = std::fs::read_dir(self.store.compiled_folder().join(ir.hex()))
            .into_iter()
            .flatten()
            .flatten();
        let earlier = entries.filter_map(|entry| {
            Some((
                entry.metadata().ok()?.modified().ok()?,
                Compiled::read(self.store, &entry.path())?.key,
            ))
        });
        let alike = earlier.filter(|(_, key)| key.profile.is_same_hardware(profile));
        let Some((_, before)) = alike.max_by_key(|(time, _)| *time) else { return };
        let change = if before.profile == *profile {
            format!(
                "the compiler has changed, so IR is compiled again\nbefore: {}\nnow:    {}",
                before.compiler,
                tool.identity()
            )
        } else {
            format!(
                "the driver has changed, so IR is compiled again\nbefore: {}\nnow:    {}",
                before.profile.with_driver_build(),
                profile.with_driver_build()
            )
        };
        if self.announced.as_ref() != Some(&change) {
            self.cx.warn(self.announced.insert(change));
        }
    }
}
