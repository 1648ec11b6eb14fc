//! IR that is written as text, anywhere among other bytes.

use memchr::memmem;

/// How far after PTX's `.version` its `.target` may come.
const MAX_PTX_HEADER: usize = 512;
/// All of a kind's markers must be present. A header of constants or a parser has only some.
const MARKS: &[(&str, &[&str])] = &[
    ("LLVM IR", &["target triple = \"", "\ndefine "]),
    ("SPIR-V assembly", &["OpMemoryModel ", " = OpFunction %"]),
    ("SPIR-V as a C array", &["0x07230203,", "0x0002000", "0x0003000e,"]),
    ("Triton's IR", &["tt.func public @", "tt.return"]),
];

/// The kind of IR that `bytes` hold.
pub(super) fn find(bytes: &[u8]) -> Option<&'static str> {
    if has_ptx(bytes) {
        return Some("PTX");
    }
    MARKS.iter().find(|(_, marks)| marks.iter().all(|mark| has(bytes, mark))).map(|(kind, _)| *kind)
}

/// Looks for a PTX header followed by a function.
fn has_ptx(bytes: &[u8]) -> bool {
    let follows = |bytes: &[u8], at: usize, is_right: fn(&[u8]) -> bool| {
        is_right(bytes[at..bytes.len().min(at + 32)].trim_ascii_start())
    };
    let is_target = |word: &[u8]| word.starts_with(b"sm_") || word.starts_with(b"compute_");
    let is_header = |at: &usize| {
        let header = &bytes[*at..bytes.len().min(at + MAX_PTX_HEADER)];
        follows(header, ".version".len(), |word| word.first().is_some_and(u8::is_ascii_digit))
            && memmem::find(header, ".target".as_bytes())
                .is_some_and(|at| follows(header, at + ".target".len(), is_target))
    };
    let header = memmem::find_iter(bytes, ".version").find(is_header);
    header.is_some_and(|at| has(&bytes[at..], ".entry") || has(&bytes[at..], ".func"))
}

fn has(bytes: &[u8], mark: &str) -> bool {
    memmem::find(bytes, mark.as_bytes()).is_some()
}
