//! A kernel: what its package says of it, and running it.

use std::fmt;

use kpm_format::api::Api;
use kpm_format::{Error, ErrorKind, Result};

use crate::driver::DriverError;
use crate::{Argument, Launch, Module, device, launch};

/// One kernel of a [`Module`]. A figure is `None` where the module's kind does not record it.
#[derive(Clone)]
pub struct Kernel {
    module: Module,
    index: usize,
}

impl Kernel {
    pub(crate) fn new(module: &Module, index: usize) -> Self {
        Self { module: module.clone(), index }
    }

    fn facts(&self) -> &kpm_format::kernel::Kernel {
        &self.module.kernel_facts()[self.index]
    }

    fn launch_facts(&self) -> &kpm_format::kernel::Kernel {
        &self.module.launch_facts()[self.index]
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

    /// Runs it on the module's device. The arguments are checked against what the package declares:
    /// their types, their lengths, and what the code assumes of them.
    ///
    /// # Safety
    /// This runs the package's code. Each buffer must be as large as the kernel expects, and a
    /// device pointer or stream must be live on the module's device.
    #[expect(unsafe_code)]
    pub unsafe fn launch<'a>(
        &self,
        launch: Launch,
        arguments: impl IntoIterator<Item = Argument<'a>>,
    ) -> Result<(), crate::Error> {
        let loaded = self.module.loaded().map_err(crate::Error)?;
        let api = self.module.device().map_or(Api::Cpu, device::api_of);
        let arguments = arguments.into_iter().collect();
        let call =
            launch::bind(self.launch_facts(), api, launch, arguments).map_err(crate::Error)?;
        let Some(call) = call else { return Ok(()) };
        // SAFETY: `bind` checked the arguments' types, and the caller vouches for the rest.
        unsafe { loaded.launch(call) }.map_err(|DriverError(error)| {
            let message = format!("kernel `{}` failed\n{error}", self.name());
            crate::Error(Error::of_kind(ErrorKind::Driver, message))
        })
    }

    /// Its declared arguments, such as `n: i32` and `x: *const f32[n]`.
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

    /// The size in bytes of each parameter, hidden arguments included.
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

    /// The blocks in each cluster, if it is declared or compiled for clusters.
    pub fn cluster(&self) -> Option<[u32; 3]> {
        self.launch_facts().cluster()
    }

    /// The blocks that a launch starts for each one in the caller's grid.
    pub fn grid_multiplier(&self) -> [u32; 3] {
        self.facts().launch.grid_multiplier.unwrap_or([1; 3])
    }

    /// Whether all its blocks must run at once, as `grid.sync()` requires.
    pub fn is_cooperative(&self) -> bool {
        self.launch_facts().is_cooperative()
    }

    /// What its code assumes of the arguments, such as `n % 16 == 0`.
    pub fn assumptions(&self) -> Vec<String> {
        self.facts().launch.assumes.iter().flatten().map(ToString::to_string).collect()
    }

    /// The names and values of the constants that it was compiled for, such as `BLOCK` and `1024`.
    pub fn constants(&self) -> Vec<(String, String)> {
        self.facts().launch.constants.clone().into_iter().collect()
    }
}

/// What the package declares of it.
pub fn facts_of(kernel: &Kernel) -> &kpm_format::launch::LaunchFacts {
    &kernel.facts().launch
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kernel({} in {:?})", self.name(), self.module)
    }
}
