//! What a variant gives away besides its code: source, build paths, debug information and IR.
//!
//! [`scan`] looks where compilers put such things by default or by a flag. It guards against
//! accidents, and does not find what was hidden on purpose.

mod data;
mod elf;
mod kernels;
mod paths;
mod portable;
mod ptx;
#[cfg(test)]
mod tests;

use std::fmt;

use memchr::memmem;
use serde::Deserialize;

pub use self::kernels::mismatch;
use crate::binary::{self, bitcode, sniff, sniff::Format, spirv};
use crate::{Code, text};

/// Something that `kpm pack` refuses, unless the manifest names it under `allow`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Concern {
    Source,
    Paths,
    DebugInfo,
    EmbeddedIr,
    KernelMismatch,
    PrivateKey,
}

impl fmt::Display for Concern {
    /// As `allow` spells it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Source => "source",
            Self::Paths => "paths",
            Self::DebugInfo => "debug-info",
            Self::EmbeddedIr => "embedded-ir",
            Self::KernelMismatch => "kernel-mismatch",
            Self::PrivateKey => "private-key",
        })
    }
}

impl Concern {
    /// How to build `code` without it.
    pub fn remedy(self, code: &Code) -> &'static str {
        match (self, code) {
            _ if code.is_file() => "narrow the patterns under `include`",
            (Self::PrivateKey, _) => "take the key out",
            (Self::KernelMismatch, _) => "rebuild from one source, or use separate modules",
            (Self::Source, Code::Ptx(_) | Code::Cubin(_)) => "drop nvcc's --source-in-ptx",
            (Self::Source, Code::OpenClBinary(_)) => "build the program from SPIR-V, without -g",
            (Self::Paths, Code::Cubin(_) | Code::Ptx(_)) => {
                "drop -lineinfo and -G, and add -DNDEBUG, since assert() keeps its file's path"
            }
            (_, Code::Cubin(_) | Code::Ptx(_)) => "drop -lineinfo and -G",
            (_, Code::VulkanSpirv(_)) => "drop glslang's -g, -gV and -gVS, or add -g0",
            (_, Code::Dxil(_)) => "drop dxc's -Zi, -Zs and -Qembed_debug",
            (_, Code::Metallib(_)) => "drop -frecord-sources and -gline-tables-only",
            (Self::EmbeddedIr, Code::Zebin(_)) => "ocloc keeps SPIR-V unless given -exclude_ir",
            (Self::EmbeddedIr | Self::Paths, Code::OpenClBinary(_)) => {
                "the OpenCL driver writes this, and no flag stops it"
            }
            (Self::EmbeddedIr, _) => "drop -fembed-bitcode, and link no GPU code into it",
            (Self::Source, _) => "drop -g and -gembed-source",
            (Self::DebugInfo, _) => "drop -g",
            (Self::Paths, Code::Bitcode(_)) => "drop -g, and name the source by a relative path",
            (Self::Paths, _) => {
                "drop -g and -rpath, and name the source by a relative path or use \
                 -ffile-prefix-map=FOLDER=."
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub concern: Concern,
    /// The text or section that was found.
    pub evidence: String,
}

/// The first finding of each concern in the plain bytes of a variant that is `code`.
pub fn scan(code: &Code, variant: &[u8]) -> Vec<Finding> {
    let mut scan = Scan { findings: Vec::new(), depth: 0, allowance: allowance(variant) };
    // NVIDIA's OpenCL driver gives PTX for a program binary.
    if matches!(code, Code::OpenClBinary(_))
        && matches!(Format::of(variant), Ok(Format::Ptx | Format::Spirv | Format::Bitcode))
    {
        scan.note(Concern::EmbeddedIr, "the whole file is IR");
    }
    scan.variant(variant);
    scan.findings.retain(|finding| finding.concern != Concern::EmbeddedIr || !code.is_ir());
    scan.findings.sort_by_key(|finding| finding.concern);
    scan.findings
}

/// The same for a data file. Compiled code among them is read as a variant is.
pub fn scan_data_file(name: &str, file: &[u8]) -> Vec<Finding> {
    let mut scan = Scan { findings: Vec::new(), depth: 0, allowance: allowance(file) };
    if Format::of(file).is_ok() {
        scan.variant(file);
        scan.findings.retain(|finding| finding.concern != Concern::EmbeddedIr);
    }
    data::scan(&mut scan, name, file);
    scan.findings
}

/// Whether shipping `code` is a choice to ship IR.
pub fn is_declared_ir(code: &Code) -> bool {
    code.is_ir() && !matches!(code, Code::Opaque(_))
}

/// A library in a program binary, a bundle in that, and IR in one of its code objects.
const DEEPEST: u8 = 4;

/// The bytes that may be read inside a variant, which keeps the work in proportion to its size.
fn allowance(variant: &[u8]) -> u64 {
    (variant.len() as u64).saturating_mul(64).saturating_add(16 << 20)
}

struct Scan {
    findings: Vec<Finding>,
    depth: u8,
    allowance: u64,
}

impl Scan {
    fn has(&self, concern: Concern) -> bool {
        self.findings.iter().any(|finding| finding.concern == concern)
    }

    fn note(&mut self, concern: Concern, evidence: impl fmt::Display) {
        if !self.has(concern) {
            self.findings.push(Finding { concern, evidence: evidence.to_string() });
        }
    }

    fn quote(&mut self, concern: Concern, found: &[u8]) {
        if !self.has(concern) {
            let found = String::from_utf8_lossy(&found[..found.len().min(1024)]);
            let line = found.split_whitespace().collect::<Vec<_>>().join(" ");
            self.note(concern, format_args!("`{}`", text::excerpt(&line)));
        }
    }

    fn paths(&mut self, bytes: &[u8], place: paths::Place) {
        if !self.has(Concern::Paths)
            && let Some(path) = paths::find(bytes, place)
        {
            self.quote(Concern::Paths, path);
        }
    }

    fn afford(&mut self, bytes: u64) -> bool {
        self.allowance.checked_sub(bytes).map(|left| self.allowance = left).is_some()
    }

    /// The readers have judged whether it is sound, so what does not parse is only searched.
    fn variant(&mut self, bytes: &[u8]) {
        if self.depth == DEEPEST || !self.afford(bytes.len() as u64) {
            return;
        }
        self.depth += 1;
        let scanned = match Format::of(bytes) {
            Ok(Format::Ptx) => ptx::scan(self, bytes),
            Ok(Format::Spirv) => portable::spirv(self, bytes),
            Ok(Format::Bitcode) => portable::bitcode(self, bytes),
            Ok(Format::Dxil) => portable::dxil(self, bytes),
            Ok(Format::Metallib) => portable::metallib(self, bytes),
            // It is scrambled.
            Ok(Format::LtoIr) => Ok(()),
            Ok(Format::Cubin | Format::Hsaco | Format::Zebin) => elf::scan(self, bytes),
            Ok(Format::Cpu) => elf::scan(self, bytes).map(|()| self.containers(bytes)),
            Err(error) => Err(error),
        };
        if scanned.is_err() {
            self.unknown(bytes);
        }
        self.depth -= 1;
    }

    /// A driver's own wrapping, in which known formats lie anywhere.
    fn unknown(&mut self, bytes: &[u8]) {
        self.paths(bytes, paths::Place::Data);
        self.containers(bytes);
        let inner = |magic| memmem::find_iter(bytes, magic).filter(|at| *at > 0);
        for (magic, name) in [(bitcode::MAGIC, "LLVM bitcode"), (spirv::MAGIC, "SPIR-V")] {
            let is_real = |at: &usize| portable::has_header(&bytes[*at..]);
            for at in inner(magic).filter(is_real) {
                self.note(Concern::EmbeddedIr, format_args!("{name} at byte {at}"));
                self.variant(&bytes[at..]);
            }
        }
        // Only the outermost looks for these, or each would be searched once for each before it.
        if self.depth == 1 {
            inner(sniff::ELF_MAGIC).for_each(|at| self.variant(&bytes[at..]));
        }
    }

    /// Fat binaries and bundles, whose entries may be compressed.
    fn containers(&mut self, bytes: &[u8]) {
        let containers = binary::find_containers(bytes).into_iter().flat_map(|found| found.bytes);
        for entry in containers.flat_map(binary::entries).flatten() {
            let Ok((bytes, inspected)) = entry.read() else { continue };
            if is_declared_ir(&inspected.code) {
                self.note(Concern::EmbeddedIr, &inspected.code);
            }
            self.variant(&bytes);
        }
    }
}
