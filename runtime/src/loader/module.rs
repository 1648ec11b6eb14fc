//! A module: its bytes, why they were chosen, and giving them to a driver.

use std::fmt;
use std::sync::{Arc, OnceLock};

use kpm_format::{Code, Error, ErrorKind, Profile, Requirement, Result, symbol};
use kpm_store::{Compiled, Store};

use crate::contents::Variant;
use crate::driver::{self, DriverError, Loaded, LocalDevice};
use crate::sync::OnceOk;
use crate::{Device, Kernel, launch};

/// The variant of a module that was chosen for a device. Cloning it is cheap.
#[derive(Clone)]
pub struct Module(Arc<Shared>);

struct Shared {
    name: String,
    requirement: Requirement,
    variant: Variant,
    /// Data files are not chosen: every device gets them.
    choice: Option<Choice>,
    compiled: OnceLock<Option<Compiled>>,
    launch_facts: OnceLock<Vec<kpm_format::kernel::Kernel>>,
    loaded: OnceOk<Box<dyn Loaded>>,
}

pub(crate) struct Choice {
    pub(crate) device: Device,
    pub(crate) store: Store,
    pub(crate) profile: Profile,
    pub(crate) pinned_by: Option<String>,
    /// The IR that a supplement compiled this variant from.
    pub(crate) frozen_from: Option<Code>,
}

impl Module {
    pub(crate) fn new(
        name: &str,
        requirement: Requirement,
        variant: Variant,
        choice: Option<Choice>,
    ) -> Self {
        let choice = choice.filter(|_| !requirement.code.is_file());
        Self(Arc::new(Shared {
            name: name.to_owned(),
            requirement,
            variant,
            choice,
            compiled: OnceLock::new(),
            launch_facts: OnceLock::new(),
            loaded: OnceOk::new(),
        }))
    }

    /// The module's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The verified bytes, as their compiler wrote them. PTX has no NUL at its end.
    pub fn bytes(&self) -> &[u8] {
        &self.0.variant.bytes
    }

    /// The SHA-256 of [`Self::bytes`], as `sha256:<hex>`.
    pub fn digest(&self) -> String {
        self.0.variant.digest.to_string()
    }

    /// What the bytes are, such as `cubin`, `ptx`, `hsaco`, `cpu` or `file`.
    pub fn kind(&self) -> &str {
        self.0.requirement.code.kind()
    }

    /// What they were compiled for, such as `sm_90a`, `compute_80` or `x86-64-v3`.
    pub fn target(&self) -> String {
        self.0.requirement.code.target_name()
    }

    /// Whether they are IR, which still has to be compiled for the device.
    pub fn is_ir(&self) -> bool {
        self.0.requirement.code.is_ir()
    }

    /// For IR, the binary that `kpm install` compiled from it for this exact device and driver.
    /// Launching uses it. It is a local cache, and no signature covers it.
    pub fn compiled_bytes(&self) -> Option<&[u8]> {
        Some(&self.compiled()?.bytes)
    }

    /// The device that it was chosen for. A data file has none.
    pub fn device(&self) -> Option<&Device> {
        Some(&self.0.choice.as_ref()?.device)
    }

    /// The profile whose pin fixed this choice. `None` means that the device matches no profile
    /// of the project, so a driver update could change what it gets.
    pub fn pinned_by(&self) -> Option<&str> {
        self.0.choice.as_ref()?.pinned_by.as_deref()
    }

    /// Why this variant was chosen, as a sentence for people.
    pub fn reason(&self) -> String {
        let Some(Choice { profile, pinned_by, frozen_from, .. }) = &self.0.choice else {
            return "every device gets data files".into();
        };
        let chosen = &self.0.requirement;
        let reason = match pinned_by {
            Some(name) => {
                format!("{chosen} is pinned by profile `{name}`, which `{profile}` matches")
            }
            None => {
                let why = kpm_resolver::why_chosen(chosen, profile);
                format!("{chosen} is the best for `{profile}`, which matches no profile: {why}")
            }
        };
        let Some(ir) = frozen_from else { return reason };
        let compiler = self.0.variant.details.compiler.as_deref().unwrap_or("an unnamed compiler");
        format!("{reason}; it was frozen from {ir} by {compiler}")
    }

    /// Its kernels, in the order of their names.
    pub fn kernels(&self) -> impl Iterator<Item = Kernel> {
        (0..self.kernel_facts().len()).map(|index| Kernel::new(self, index))
    }

    /// The kernel with this name. A C++ kernel can be named as in its source: `scale<float>`.
    pub fn kernel(&self, name: &str) -> Result<Kernel, crate::Error> {
        let names = || self.kernel_facts().iter().map(|kernel| kernel.name.as_str());
        let index = symbol::find(names(), name).map_err(crate::Error)?.ok_or_else(|| {
            let message = format!("module `{}` has no kernel `{name}`", self.name());
            crate::Error(Error::not_found(message, name, names()))
        })?;
        Ok(Kernel::new(self, index))
    }

    pub(crate) fn kernel_facts(&self) -> &[kpm_format::kernel::Kernel] {
        &self.0.variant.details.kernels
    }

    /// Its kernels' facts, with those that only a launch needs and that take reading the bytes.
    pub(crate) fn launch_facts(&self) -> &[kpm_format::kernel::Kernel] {
        self.0.launch_facts.get_or_init(|| {
            let mut kernels = self.kernel_facts().to_vec();
            launch::add_binary_facts(&mut kernels, &self.0.requirement.code, self.bytes());
            kernels
        })
    }

    fn compiled(&self) -> Option<&Compiled> {
        let choice = self.0.choice.as_ref().filter(|_| self.is_ir())?;
        let find = || Compiled::find(&choice.store, self.0.variant.digest, &choice.profile);
        self.0.compiled.get_or_init(find).as_ref()
    }

    /// The device that it was chosen for or, for a profile, the first that matches the profile.
    fn local(&self) -> Option<Arc<LocalDevice>> {
        let Choice { device, profile, .. } = self.0.choice.as_ref()?;
        let matches = |local: &Arc<LocalDevice>| {
            local.profile.architecture() == profile.architecture()
                && kpm_resolver::check(
                    &self.0.requirement,
                    &local.profile.clone().described_by(profile),
                )
                .is_ok()
        };
        device.local.clone().or_else(|| {
            let here = crate::device::under(profile.api()).ok()?;
            here.into_iter().filter_map(|device| device.local).find(matches)
        })
    }

    /// The module on its device. The driver loads it only once.
    pub(crate) fn loaded(&self) -> Result<&dyn Loaded> {
        self.0.loaded.get_or_try(|| self.give_to_driver()).map(Box::as_ref)
    }

    fn give_to_driver(&self) -> Result<Box<dyn Loaded>> {
        let name = self.name();
        let with_driver = self.local().and_then(|it| Some((driver::driver(it.profile.api())?, it)));
        let Some((driver, local)) = with_driver else {
            let message = format!(
                "module `{name}` was chosen for a profile that no device in this machine matches"
            );
            return Err(Error::usage(message)
                .with_hint("load it for a device in this machine, such as `cuda:0`"));
        };
        let (code, bytes) = match self.compiled() {
            Some(binary) => (&binary.key.code, binary.bytes.as_slice()),
            None => (&self.0.requirement.code, self.bytes()),
        };
        driver.load(&local, code, bytes).map_err(|DriverError(error)| {
            let message = format!("{} refused module `{name}`, {code}\n{error}", local.name);
            let error = Error::of_kind(ErrorKind::Driver, message);
            if code.is_fallback() {
                error.with_hint("run `kpm install` on this machine, which compiles IR for it")
            } else {
                error
            }
        })
    }
}

/// The kind of its bytes, with the facts read from them.
pub fn code_of(module: &Module) -> &Code {
    &module.0.requirement.code
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({}: {})", self.name(), self.0.requirement)
    }
}
