use std::fmt;
use std::sync::{Arc, OnceLock};

use kpm_format::{Code, Profile, Requirement};

use crate::compiled::Compiled;
use crate::contents::Variant;
use crate::driver::{self, DriverError, Loaded, LocalDevice};
use crate::error::{Error, ErrorKind, Fault};
use crate::store::Store;
use crate::{Argument, Device, Launch, launch};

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
    loaded: OnceLock<Result<Box<dyn Loaded>, Fault>>,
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
            loaded: OnceLock::new(),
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

    /// For IR, the binary that `kpm install` compiled from it for this very device and driver.
    /// Launching uses it. It is a local cache, and no signature covers it.
    pub fn compiled_bytes(&self) -> Option<&[u8]> {
        Some(&self.compiled()?.bytes)
    }

    /// The device that it was chosen for. A data file has none.
    pub fn device(&self) -> Option<&Device> {
        Some(&self.0.choice.as_ref()?.device)
    }

    fn compiled(&self) -> Option<&Compiled> {
        let choice = self.0.choice.as_ref().filter(|_| self.is_ir())?;
        self.0
            .compiled
            .get_or_init(|| Compiled::find(&choice.store, self.0.variant.digest, &choice.profile))
            .as_ref()
    }

    /// The device that it was chosen for or, for a profile, the first that matches the profile.
    fn local(&self) -> Option<&LocalDevice> {
        let Choice { device, profile, .. } = self.0.choice.as_ref()?;
        let matches = |local: &&LocalDevice| {
            local.profile.architecture() == profile.architecture()
                && kpm_resolver::check(&self.0.requirement, &local.profile).is_ok()
        };
        device.local.as_deref().or_else(|| {
            let here = crate::device::under(profile.api()).ok()?;
            here.iter().filter_map(|device| device.local.as_deref()).find(matches)
        })
    }

    /// The module on its device, which the driver is given once.
    fn loaded(&self) -> Result<&dyn Loaded, Fault> {
        let load = || {
            let Some((local, driver)) =
                self.local().and_then(|local| Some((local, driver::driver(local.profile.api())?)))
            else {
                let message = format!(
                    "module `{}` was chosen for a profile that no device in this machine matches",
                    self.name()
                );
                return Err(Fault::new(ErrorKind::InvalidArgument, message)
                    .with_hint("load it for a device in this machine, such as `cuda:0`"));
            };
            let (code, bytes) =
                self.compiled().map_or((&self.0.requirement.code, self.bytes()), |binary| {
                    (&binary.key.code, &binary.bytes)
                });
            driver.load(local, code, bytes).map_err(|DriverError(error)| {
                let fault = Fault::new(
                    ErrorKind::Driver,
                    format!("{} refused module `{}`, {code}\n{error}", local.name, self.name()),
                );
                if code.is_fallback() {
                    fault.with_hint("run `kpm install` on this machine, which compiles IR for it")
                } else {
                    fault
                }
            })
        };
        self.0.loaded.get_or_init(load).as_deref().map_err(Clone::clone)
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
        let reason = match pinned_by {
            Some(name) => format!(
                "{} is pinned by profile `{name}`, which `{profile}` matches",
                self.0.requirement
            ),
            None => {
                let why = kpm_resolver::why_chosen(&self.0.requirement, profile);
                format!(
                    "{} is the best for `{profile}`, which matches no profile: {why}",
                    self.0.requirement
                )
            }
        };
        let Some(ir) = frozen_from else { return reason };
        let compiler = self.0.variant.details.compiler.as_deref().unwrap_or("an unnamed compiler");
        format!("{reason}; it was frozen from {ir} by {compiler}")
    }

    /// Its kernels, by name.
    pub fn kernels(&self) -> impl Iterator<Item = Kernel> {
        (0..self.0.variant.details.kernels.len())
            .map(|index| Kernel { module: self.clone(), index })
    }

    /// The kernel with this name.
    pub fn kernel(&self, name: &str) -> Result<Kernel, Error> {
        let names = || self.0.variant.details.kernels.iter().map(|kernel| kernel.name.as_str());
        match names().position(|known| known == name) {
            Some(index) => Ok(Kernel { module: self.clone(), index }),
            None => Err(Fault::unknown(
                format!("module `{}` has no kernel `{name}`", self.name()),
                name,
                names(),
            )
            .into()),
        }
    }
}

pub fn code_of(module: &Module) -> &Code {
    &module.0.requirement.code
}

impl fmt::Debug for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Module({}: {})", self.name(), self.0.requirement)
    }
}

/// One kernel of a [`Module`]. A figure is `None` where the module's kind does not record it.
#[derive(Clone, Debug)]
pub struct Kernel {
    module: Module,
    index: usize,
}

impl Kernel {
    fn facts(&self) -> &kpm_format::kernel::Kernel {
        &self.module.0.variant.details.kernels[self.index]
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.facts().name
    }

    /// The module that holds it.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The entry point to ask a driver for, which is its name unless the author renamed it.
    pub fn symbol(&self) -> &str {
        self.facts().symbol()
    }

    /// Runs it on the module's device. The arguments are checked against what the package declares.
    ///
    /// # Safety
    /// This runs the package's code. Each buffer must be as large as the kernel takes it to be,
    /// and a device pointer or stream must be live on the module's device.
    #[expect(unsafe_code)]
    pub unsafe fn launch<'a>(
        &self,
        launch: Launch,
        arguments: impl IntoIterator<Item = Argument<'a>>,
    ) -> Result<(), Error> {
        let loaded = self.module.loaded()?;
        let api = self.module.device().map_or(kpm_format::api::Api::Cpu, crate::device::api_of);
        let call = launch::bind(self.facts(), api, launch, arguments.into_iter().collect())?;
        // SAFETY: `bind` checked the arguments' types, and the caller vouches for the rest.
        unsafe { loaded.launch(call) }.map_err(|DriverError(error)| {
            Fault::new(ErrorKind::Driver, format!("kernel `{}` failed\n{error}", self.name()))
                .into()
        })
    }

    /// Its declared arguments, such as `n: i32` and `x: *const f32`.
    pub fn arguments(&self) -> Option<Vec<String>> {
        Some(self.facts().launch.arguments.as_ref()?.iter().map(ToString::to_string).collect())
    }

    /// The arguments that follow the declared ones, and are passed as zero or null.
    pub fn hidden_arguments(&self) -> Vec<String> {
        self.facts().launch.hidden_arguments.iter().map(ToString::to_string).collect()
    }

    /// The dynamic shared memory that each block needs.
    pub fn dynamic_shared_bytes(&self) -> u32 {
        self.facts().launch.dynamic_shared_bytes
    }

    /// The size in bytes of each argument.
    pub fn parameter_sizes(&self) -> Option<Vec<u32>> {
        Some(self.facts().parameters.as_ref()?.iter().map(|parameter| parameter.size).collect())
    }

    /// Registers for each thread; on AMD, vector registers.
    pub fn registers(&self) -> Option<u32> {
        self.facts().registers
    }

    /// Static shared memory for each block, as the vendor's tools print it.
    pub fn shared_bytes(&self) -> Option<u32> {
        self.facts().shared_bytes
    }

    /// The block size that it is declared or compiled for.
    pub fn block(&self) -> Option<[u32; 3]> {
        self.facts().launch.block.or(self.facts().required_block)
    }
}
