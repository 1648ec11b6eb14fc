use std::fmt;
use std::sync::Arc;

use kpm_format::{Code, Profile, Requirement};

use crate::contents::Variant;
use crate::error::{Error, Fault};

/// The variant of a module that was chosen for a device. Cloning it is cheap.
#[derive(Clone)]
pub struct Module(Arc<Shared>);

struct Shared {
    name: String,
    requirement: Requirement,
    variant: Variant,
    /// Data files are not chosen: every device gets them.
    choice: Option<Choice>,
}

pub(crate) struct Choice {
    pub(crate) profile: Profile,
    pub(crate) pinned_by: Option<String>,
}

impl Module {
    pub(crate) fn new(
        name: &str,
        requirement: Requirement,
        variant: Variant,
        choice: Option<Choice>,
    ) -> Self {
        let choice = choice.filter(|_| !requirement.code.is_file());
        Self(Arc::new(Shared { name: name.to_owned(), requirement, variant, choice }))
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

    /// The profile whose pin fixed this choice. `None` means that the device matches no profile
    /// of the project, so a driver update could change what it gets.
    pub fn pinned_by(&self) -> Option<&str> {
        self.0.choice.as_ref()?.pinned_by.as_deref()
    }

    /// Why this variant was chosen, as a sentence for people.
    pub fn reason(&self) -> String {
        let Some(Choice { profile, pinned_by }) = &self.0.choice else {
            return "every device gets data files".into();
        };
        match pinned_by {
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
        }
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

    /// Its symbol.
    pub fn name(&self) -> &str {
        &self.facts().name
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

    /// The one block size that it can be launched with, if it fixes one.
    pub fn required_block(&self) -> Option<[u32; 3]> {
        self.facts().required_block
    }
}
