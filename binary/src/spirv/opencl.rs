//! OpenCL's dialect of SPIR-V.

use kpm_format::Code;
use kpm_format::api::opencl::OpenClSpirv;

use super::{Instruction, Module, op};
use crate::error::{BinaryError, Result};
use crate::inspected::Inspected;

const OP_EXTENSION: u16 = 10;
const ADDRESSING_PHYSICAL_32: u32 = 1;
const ADDRESSING_PHYSICAL_64: u32 = 2;

pub(super) fn read(module: &Module<'_>) -> Result<Inspected> {
    let addressing = module.all(op::MEMORY_MODEL).next().map(|model| model.word(0)).transpose()?;
    let address_bits = match addressing {
        Some(ADDRESSING_PHYSICAL_32) => 32,
        Some(ADDRESSING_PHYSICAL_64) => 64,
        _ => {
            let what = "OpenCL SPIR-V without physical addresses";
            return Err(BinaryError::unsupported(what, "build it with `clang --target=spirv64`"));
        }
    };
    let mut kernels = module.kernels()?;
    if address_bits != 64 {
        // The layout of parameters assumes pointers of 64 bits.
        kernels.iter_mut().for_each(|kernel| kernel.parameters = None);
    }
    let (number, name) = (|it: &Instruction<'_>| it.word(0), |it: &Instruction<'_>| it.string(0));
    let spirv = OpenClSpirv {
        version: module.version,
        address_bits,
        capabilities: module.all(op::CAPABILITY).map(number).collect::<Result<_>>()?,
        extensions: module.all(OP_EXTENSION).map(name).collect::<Result<_>>()?,
        subgroup_sizes: kernels.iter().filter_map(|kernel| kernel.subgroup_size).collect(),
    };
    Ok(Inspected::new(Code::OpenClSpirv(spirv), kernels, None))
}
