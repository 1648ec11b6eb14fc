//! What a package leaks besides its code: source, build paths, debug information, keys and IR.
//!
//! [`scan`] looks where compilers put such things by default or by a flag. It guards against
//! accidents, and does not find what was hidden on purpose.

mod archives;
mod data;
mod elf;
mod ir_text;
mod kernels;
mod paths;
mod portable;
mod ptx;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::fmt;

use kpm_format::manifest::Concern;
use kpm_format::{Code, Digest, text};
use memchr::memmem;

pub use self::kernels::mismatch;
use crate::sniff::Format;
use crate::{BinaryError, bitcode, sniff, spirv, tile_ir};

/// How to build `code` without this concern.
pub fn remedy(concern: Concern, code: &Code) -> &'static str {
    match (concern, code) {
        (Concern::Unreadable, Code::File(_)) => {
            "ship it unpacked, or as zip, tar, gzip or zstd with no password"
        }
        (Concern::Unreadable, _) => "build it again, or split it into smaller files",
        _ if code.is_file() => "narrow the patterns under `include`",
        (Concern::PrivateKey, _) => "take the key out",
        (Concern::KernelMismatch, _) => "rebuild from one source, or use separate modules",
        (Concern::Source, Code::Ptx(_) | Code::Cubin(_)) => "drop nvcc's --source-in-ptx",
        (Concern::Source, Code::OpenClBinary(_)) => "build the program from SPIR-V, without -g",
        (Concern::Paths, Code::Cubin(_) | Code::Ptx(_)) => {
            "drop -lineinfo and -G, and add -DNDEBUG, since assert() keeps its file's path"
        }
        (_, Code::Cubin(_) | Code::Ptx(_)) => "drop -lineinfo and -G",
        (_, Code::TileIr(_)) => "export it with debug_info=\"none\"",
        (_, Code::VulkanSpirv(_)) => "drop glslang's -g, -gV and -gVS, or add -g0",
        (_, Code::Dxil(_)) => "drop dxc's -Zi, -Zs and -Qembed_debug",
        (_, Code::Metallib(_)) => "drop -frecord-sources and -gline-tables-only",
        (Concern::EmbeddedIr, Code::Zebin(_)) => "ocloc keeps SPIR-V unless given -exclude_ir",
        (Concern::EmbeddedIr | Concern::Paths, Code::OpenClBinary(_)) => {
            "the OpenCL driver writes this, and no flag stops it"
        }
        (Concern::EmbeddedIr, _) => "drop -fembed-bitcode, and link no GPU code into it",
        (Concern::Source, _) => "drop -g and -gembed-source",
        (Concern::DebugInfo, _) => "drop -g",
        (Concern::Paths, Code::Bitcode(_)) => "drop -g, and name the source by a relative path",
        (Concern::Paths, _) => {
            "drop -g and -rpath, and name the source by a relative path or use \
                 -ffile-prefix-map=FOLDER=."
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub concern: Concern,
    /// The text or section that was found.
    pub evidence: String,
}

/// The paths of the modules' source files, keyed by the digest of their contents.
pub type SourceFiles<'a> = HashMap<Digest, &'a str>;

/// The first finding of each concern in the plain bytes of a variant that is `code`.
pub fn scan(code: &Code, variant: &[u8]) -> Vec<Finding> {
    let no_sources = SourceFiles::new();
    let mut scan = Scan::of(variant, &no_sources);
    scan.variant(variant);
    data::private_key(&mut scan, variant);
    scan.findings.retain(|finding| finding.concern != Concern::EmbeddedIr || !code.is_ir());
    scan.finish()
}

/// Like [`scan`], for a data file or other text. Compiled code in it is scanned like a variant, and
/// archive members like data files.
pub fn scan_data_file(name: &str, file: &[u8], sources: &SourceFiles) -> Vec<Finding> {
    let mut scan = Scan::of(file, sources);
    data::file(&mut scan, name, file);
    scan.finish()
}

/// Like [`scan_data_file`], for a library without the `containers` in it. Their entries are stored
/// apart, and scanned apart.
pub fn scan_library(name: &str, file: &[u8], containers: &[&[u8]]) -> Vec<Finding> {
    let no_sources = SourceFiles::new();
    let mut scan = Scan { skipped: containers, ..Scan::of(file, &no_sources) };
    data::file(&mut scan, name, file);
    scan.finish()
}

/// Whether the data file is itself a binary. Only then, as for a variant, can `allow` expose IR in
/// it to users who may read only binaries.
pub fn is_binary(file: &[u8]) -> bool {
    file.starts_with(sniff::ELF_MAGIC)
}

/// Whether `code` is IR that the author ships on purpose.
pub fn is_declared_ir(code: &Code) -> bool {
    code.is_ir() && !matches!(code, Code::Opaque(_))
}

/// Enough for IR in a code object, in a library, in a wheel, in a compressed tar file.
const MAX_DEPTH: u8 = 10;
/// How many times its own size a file may expand to. This keeps the work proportional to its size.
const MAX_EXPANSION: u64 = 64;
const BASE_ALLOWANCE: u64 = 64 << 20;
const TOO_LARGE: &str = "it unpacks to more than kpm reads of a file of its size";

struct Scan<'a> {
    findings: Vec<Finding>,
    sources: &'a SourceFiles<'a>,
    /// Parts of the file, in order.
    skipped: &'a [&'a [u8]],
    /// The archive members that are being read, from the outermost.
    members: Vec<String>,
    depth: u8,
    allowance: u64,
}

impl<'a> Scan<'a> {
    fn of(file: &[u8], sources: &'a SourceFiles<'a>) -> Self {
        let allowance = (file.len() as u64).saturating_mul(MAX_EXPANSION) + BASE_ALLOWANCE;
        Self {
            findings: Vec::new(),
            sources,
            skipped: &[],
            members: Vec::new(),
            depth: 0,
            allowance,
        }
    }

    fn finish(mut self) -> Vec<Finding> {
        self.findings.sort_by_key(|finding| finding.concern);
        self.findings
    }

    /// What is left of `bytes` without the skipped parts.
    fn unskipped<'b>(&self, bytes: &'b [u8]) -> Vec<&'b [u8]> {
        let (whole, mut rest, mut runs) = (bytes.as_ptr_range(), 0, Vec::new());
        let first = self.skipped.partition_point(|part| part.as_ptr() < whole.start);
        for part in self.skipped[first..].iter().take_while(|it| it.as_ptr_range().end <= whole.end)
        {
            let start = part.as_ptr().addr() - whole.start.addr();
            runs.push(&bytes[rest..start]);
            rest = start + part.len();
        }
        runs.push(&bytes[rest..]);
        runs
    }

    fn has(&self, concern: Concern) -> bool {
        self.findings.iter().any(|finding| finding.concern == concern)
    }

    fn note(&mut self, concern: Concern, evidence: impl fmt::Display) {
        if !self.has(concern) {
            let evidence = match self.members.join("/") {
                member if member.is_empty() => evidence.to_string(),
                member => format!("{evidence}, in `{member}`"),
            };
            self.findings.push(Finding { concern, evidence });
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
            && let Some(path) =
                self.unskipped(bytes).into_iter().find_map(|it| paths::find(it, place))
        {
            self.quote(Concern::Paths, path);
        }
    }

    fn afford(&mut self, bytes: u64) -> bool {
        let is_affordable = bytes <= self.allowance;
        self.allowance = self.allowance.saturating_sub(bytes);
        if !is_affordable {
            self.note(Concern::Unreadable, TOO_LARGE);
        }
        is_affordable
    }

    fn nested(&mut self, read: impl FnOnce(&mut Self)) {
        if self.depth == MAX_DEPTH {
            return self
                .note(Concern::Unreadable, format_args!("it is over {MAX_DEPTH} layers deep"));
        }
        self.depth += 1;
        read(self);
        self.depth -= 1;
    }

    fn variant(&mut self, bytes: &[u8]) {
        if self.afford(bytes.len() as u64) {
            self.nested(|scan| scan.code(Format::of(bytes), bytes));
        }
    }

    /// The readers have already checked validity, so bytes that do not parse are only searched.
    fn code(&mut self, format: Result<Format, BinaryError>, bytes: &[u8]) {
        let (ir, scanned) = match format {
            Ok(Format::Ptx) => (Some("PTX"), ptx::scan(self, bytes)),
            Ok(Format::Spirv) => (Some("SPIR-V"), portable::spirv(self, bytes)),
            Ok(Format::Bitcode) => (Some("LLVM bitcode"), portable::bitcode(self, bytes)),
            Ok(Format::Dxil) => (Some("DXIL"), portable::dxil(self, bytes)),
            Ok(Format::Metallib) => (Some("a Metal library"), portable::metallib(self, bytes)),
            Ok(Format::TileIr) => (Some("Tile IR"), portable::tile_ir(self, bytes)),
            // It is scrambled.
            Ok(Format::LtoIr) => (Some("LTO IR"), Ok(())),
            Ok(Format::Cubin | Format::Hsaco | Format::Zebin) => (None, elf::scan(self, bytes)),
            Ok(Format::Cpu) => (None, elf::scan(self, bytes).map(|()| self.embedded(bytes))),
            Err(error) => (None, Err(error)),
        };
        if let Some(ir) = ir {
            self.note(Concern::EmbeddedIr, ir);
        }
        if scanned.is_err() {
            self.paths(bytes, paths::Place::Data);
            self.embedded(bytes);
        }
    }

    /// Finds known formats anywhere in a host library, or in a driver's own wrapper format.
    fn embedded(&mut self, bytes: &[u8]) {
        let runs = self.unskipped(bytes);
        runs.iter().for_each(|run| self.embedded_in(run));
        // An object file in a static library has its containers inside it.
        let offset = |run: &[u8]| run.as_ptr().addr() - bytes.as_ptr().addr();
        let starts = runs.iter().flat_map(|run| {
            memmem::find_iter(run, sniff::ELF_MAGIC).map(move |at| offset(run) + at)
        });
        let mut end = 0;
        for at in starts.filter(|at| *at > 0) {
            if at < end {
                continue;
            }
            match elf::at_start(&bytes[at..]) {
                Some(file) => {
                    end = at + file.len();
                    self.variant(file);
                }
                // A false match may have read far before failing, so each one uses up budget.
                None if self.afford((bytes.len() - at) as u64 / MAX_EXPANSION) => {}
                None => break,
            }
        }
    }

    fn embedded_in(&mut self, bytes: &[u8]) {
        self.containers(bytes);
        let inner = |magic| memmem::find_iter(bytes, magic).filter(|at| *at > 0);
        let modules = [(bitcode::MAGIC, "LLVM bitcode"), (spirv::MAGIC, "SPIR-V")];
        let modules =
            modules.into_iter().flat_map(|(magic, name)| inner(magic).map(move |at| (at, name)));
        let mut modules: Vec<_> =
            modules.filter(|(at, _)| portable::has_header(&bytes[*at..])).collect();
        modules.sort_unstable();
        // Neither format states its length, so each is taken to end where the next starts.
        for (position, (at, name)) in modules.iter().enumerate() {
            let end = modules.get(position + 1).map_or(bytes.len(), |(next, _)| *next);
            self.note(Concern::EmbeddedIr, format_args!("{name} at byte {at}"));
            self.variant(&bytes[*at..end]);
        }
        for at in inner(tile_ir::MAGIC) {
            if self.afford(BASE_ALLOWANCE >> 16)
                && let Some(length) = tile_ir::length(&bytes[at..])
            {
                self.variant(&bytes[at..at + length]);
            }
        }
        if let Some(ir) = ir_text::find(bytes) {
            self.note(Concern::EmbeddedIr, ir);
        }
    }

    /// Fat binaries and offload bundles, whose entries may be compressed.
    fn containers(&mut self, bytes: &[u8]) {
        for found in crate::library::find_containers(bytes) {
            let entries = match found.stored.and_then(crate::entries) {
                Ok(entries) => entries,
                Err(BinaryError::EmptyContainer) => continue,
                Err(error) => {
                    self.note(Concern::Unreadable, error);
                    continue;
                }
            };
            for entry in entries {
                if self.allowance == 0 {
                    return self.note(Concern::Unreadable, TOO_LARGE);
                }
                let read = entry.read().map(|(bytes, inspected)| {
                    if is_declared_ir(&inspected.code) {
                        self.note(Concern::EmbeddedIr, &inspected.code);
                    }
                    bytes
                });
                match read.or_else(|_| entry.bytes()) {
                    Ok(bytes) => self.variant(&bytes),
                    Err(error) => self.note(Concern::Unreadable, error),
                }
            }
        }
    }
}
