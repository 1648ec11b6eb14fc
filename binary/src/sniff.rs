//! Detects formats by their first bytes. File names are ignored.

use super::container::ContainerFormat;
use super::error::{BinaryError, Result};
use super::inspected::Inspected;
use super::region::Region;
use super::{bitcode, cpu, cubin, dxil, hsaco, ltoir, metallib, ptx, spirv, tile_ir, zebin};

pub(crate) const ELF_MAGIC: &[u8] = b"\x7fELF";
const EM_INTELGT: object::elf::Machine = object::elf::Machine(205);

/// A format that holds one variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Cubin,
    Ptx,
    TileIr,
    LtoIr,
    Hsaco,
    Spirv,
    Zebin,
    Dxil,
    Metallib,
    Bitcode,
    Cpu,
}

/// Files that people mistake for kernels: the first bytes, a description, and what to do instead.
const MISTAKES: &[(&[u8], &str, &str)] = &[
    (b"\xde\xc0\x17\x0b", "LLVM bitcode for an Apple system", CPU_PLATFORMS),
    (b"!<arch>\n", "a static library as one kernel file", IMPORT),
    (b"PK\x03\x04", "a wheel or zip archive as one kernel file", IMPORT),
    (b"MZ\x90\0", "a Windows library or program", CPU_PLATFORMS),
    (b"\xcf\xfa\xed\xfe", "a macOS library or program", CPU_PLATFORMS),
    (b"poclbin\0", "an OpenCL program binary without its device's profile", DECLARE_PROFILE),
    (b"version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs pull`"),
];
const IMPORT: &str = "`kpm import` takes the GPU code out of it";
const DECLARE_PROFILE: &str = "on the machine that built it, run `kpm device --api opencl --save \
                               device.toml`\nand declare it in `files`: { path = \"FILE\", \
                               profile = \"device.toml\" }";
const CPU_PLATFORMS: &str = "CPU kernels are Linux shared objects for x86-64 or aarch64";

impl Format {
    pub(crate) fn of(file: &[u8]) -> Result<Self> {
        if file.starts_with(ELF_MAGIC) {
            Self::of_elf(file)
        } else if file.starts_with(spirv::MAGIC) {
            Ok(Self::Spirv)
        } else if file.starts_with(dxil::MAGIC) {
            Ok(Self::Dxil)
        } else if file.starts_with(metallib::MAGIC) {
            Ok(Self::Metallib)
        } else if file.starts_with(bitcode::MAGIC) {
            Ok(Self::Bitcode)
        } else if file.starts_with(tile_ir::MAGIC) {
            Ok(Self::TileIr)
        } else if file.starts_with(ltoir::MAGIC) {
            Ok(Self::LtoIr)
        } else if let Some((_, what, hint)) = MISTAKES.iter().find(|m| file.starts_with(m.0)) {
            Err(BinaryError::unsupported(*what, hint))
        } else if ptx::is_ptx(file) {
            Ok(Self::Ptx)
        } else {
            let evidence = match &file[..file.len().min(16)] {
                [] => "it is empty".into(),
                start => format!("it starts with `{}`", start.escape_ascii()),
            };
            Err(BinaryError::Unrecognised { evidence })
        }
    }

    fn of_elf(file: &[u8]) -> Result<Self> {
        let header = Region::new("ELF file", file, 0).part("the header", 0, 20)?;
        if header.bytes[4..6] != [2, 1] {
            let what = "an ELF file that is 32-bit or big-endian";
            return Err(BinaryError::unsupported(what, "build it for a 64-bit target"));
        }
        match object::elf::Machine(header.u16(18)?) {
            object::elf::EM_CUDA => Ok(Self::Cubin),
            object::elf::EM_AMDGPU => Ok(Self::Hsaco),
            object::elf::EM_X86_64 | object::elf::EM_AARCH64 => Ok(Self::Cpu),
            EM_INTELGT => Ok(Self::Zebin),
            object::elf::Machine(other) => {
                let what = format!("an ELF file for machine {other}");
                Err(BinaryError::unsupported(what, CPU_PLATFORMS))
            }
        }
    }

    pub(crate) fn read(self, bytes: &[u8]) -> Result<Inspected> {
        match self {
            Self::Cubin => cubin::read(bytes),
            Self::Ptx => ptx::read(bytes),
            Self::TileIr => tile_ir::read(bytes),
            Self::LtoIr => ltoir::read(bytes),
            Self::Hsaco => hsaco::read(bytes),
            Self::Spirv => spirv::read(bytes),
            Self::Zebin => zebin::read(bytes),
            Self::Dxil => dxil::read(bytes),
            Self::Metallib => metallib::read(bytes),
            Self::Bitcode => bitcode::read(bytes),
            Self::Cpu => cpu::read(bytes),
        }
    }
}

/// Whether `file` starts like a single variant of GPU code, and not a container or a host file.
pub fn is_device_code(file: &[u8]) -> bool {
    // Bitcode inside a library is support code for its compiler to link, not kernels.
    let is_for_a_gpu = |format| !matches!(format, Format::Cpu | Format::Bitcode);
    ContainerFormat::of(file).is_none() && Format::of(file).is_ok_and(is_for_a_gpu)
}
