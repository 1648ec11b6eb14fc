//! The facts read from a variant's bytes, and checking a declared target against them.

use kpm_format::api::cpu::{Machine, SharedObject};
use kpm_format::api::cuda::{Cubin, CudaTarget, LtoIr, Suffix};
use kpm_format::kernel::{Kernel, Parameter};
use kpm_format::{Code, Target, text};

use super::error::{BinaryError, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inspected {
    pub code: Code,
    /// Sorted by name.
    pub kernels: Vec<Kernel>,
    /// Such as `ptxas 12.9.86`, where the file records it.
    pub compiler: Option<String>,
    /// Why an entry of a container is opaque, if kpm can tell.
    pub refusal: Option<BinaryError>,
    pub(super) level_is_unknown: bool,
}

impl Inspected {
    pub(super) fn new(code: Code, mut kernels: Vec<Kernel>, compiler: Option<String>) -> Self {
        for kernel in &mut kernels {
            kernel.name = text::into_line(std::mem::take(&mut kernel.name));
        }
        let compiler = compiler.map(text::into_line);
        kernels.sort_by(|a, b| a.name.cmp(&b.name));
        kernels.dedup_by(|a, b| a.name == b.name);
        kernels.shrink_to_fit();
        Self { code, kernels, compiler, refusal: None, level_is_unknown: false }
    }

    /// Checks `target` against the bytes, and takes from it what they do not record: `f` on a
    /// cubin, and a CPU's level and features. `sm_75` and `compute_75` both name PTX.
    pub fn declare(&mut self, target: &Target) -> Result<()> {
        let agrees = match (&mut self.code, target) {
            (Code::Cubin(Cubin { target: actual, .. }), Target::Cubin(declared)) => {
                declare_cubin(actual, *declared)
            }
            (Code::Ptx(ptx), Target::Cubin(declared) | Target::Ptx(declared)) => {
                ptx.target == *declared
            }
            // kpm reads no suffix from LTO IR.
            (Code::LtoIr(LtoIr { target: actual }), Target::Cubin(to) | Target::Ptx(to))
                if actual.sm == to.sm && actual.suffix == Suffix::Plain =>
            {
                *actual = *to;
                true
            }
            (Code::LtoIr(ir), Target::Cubin(declared) | Target::Ptx(declared)) => {
                ir.target == *declared
            }
            (Code::Hsaco(hsaco), Target::Hsaco(declared)) => hsaco.target == *declared,
            (Code::TileIr(_), Target::TileIr) | (Code::AmdgcnSpirv(_), Target::AmdgcnSpirv) => true,
            (code, Target::OpenCl(_) | Target::Vulkan | Target::D3d12 | Target::Metal(_)) => {
                code.target().as_ref() == Some(target)
            }
            (Code::Bitcode(bitcode), Target::Bitcode(declared)) => bitcode.target == *declared,
            (Code::Cpu(SharedObject { target: actual, .. }), Target::Cpu(declared))
                if includes(declared.machine, actual.machine) =>
            {
                *actual = declared.clone();
                true
            }
            _ => false,
        };
        if !agrees {
            let actual = self.code.to_string();
            return Err(BinaryError::Contradiction { declared: target.clone(), actual });
        }
        self.level_is_unknown = false;
        Ok(())
    }

    /// Whether this is an x86-64 object with no level recorded or declared. Its code then says
    /// plain `x86-64`, although it may need a newer CPU.
    pub fn needs_declaration(&self) -> bool {
        self.level_is_unknown
    }
}

/// A plain cubin and an `f` cubin can have the same bytes, so either name is accepted for either.
fn declare_cubin(actual: &mut CudaTarget, declared: CudaTarget) -> bool {
    let is_exact = |target: CudaTarget| target.suffix == Suffix::Exact;
    let agrees = actual.sm == declared.sm && is_exact(*actual) == is_exact(declared);
    if agrees {
        actual.suffix = actual.suffix.max(declared.suffix);
    }
    agrees
}

/// A level in the bytes is a minimum: inline assembly can need more than the compiler knew.
fn includes(declared: Machine, actual: Machine) -> bool {
    declared.family() == actual.family() && declared >= actual
}

/// The threads in a block of this shape.
pub(super) fn thread_count([x, y, z]: [u32; 3]) -> Option<u32> {
    x.checked_mul(y)?.checked_mul(z)
}

/// Places values one after another, each at its alignment, as a C compiler would.
#[derive(Default)]
pub(super) struct Layout {
    pub(super) end: u32,
}

impl Layout {
    pub(super) fn place(&mut self, size: u32, align: u32) -> Option<Parameter> {
        let offset = self.end.checked_next_multiple_of(align)?;
        self.end = offset.checked_add(size)?;
        Some(Parameter { offset, size })
    }
}
