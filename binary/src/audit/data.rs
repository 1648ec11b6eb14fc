//! What a broad `include` pattern may match by accident: kernel source, IR and private keys.

use std::borrow::Cow;

use kpm_format::Digest;
use memchr::{memchr, memmem};

use super::{Concern, Scan, archives, ir_text};
use crate::BinaryError;
use crate::sniff::Format;

/// Extensions of documentation files, which may quote a kernel.
const PROSE: &[&str] = &["md", "rst", "txt", "html"];
/// These mark a GPU function, which a public header may declare without defining it.
const QUALIFIERS: &[&str] = &["__global__", "__device__", "__kernel", "kernel void", "[numthreads"];
/// These start a line only in a kernel's source.
const OPENINGS: &[&str] = &["layout(local_size_x", "layout (local_size_x", "@triton.jit"];
const COMMENTS_AND_MACROS: &[&str] = &["//", "/*", "*", "#"];
/// Enough bytes for the label, any headers and the first line of a PEM block.
const MAX_PEM_START: usize = 1024;

/// A data file, or a member of one.
pub(super) fn file(scan: &mut Scan, name: &str, bytes: &[u8]) {
    if bytes.is_empty() {
        return;
    }
    if !scan.sources.is_empty()
        && let Some(source) = scan.sources.get(&Digest::of(bytes))
    {
        scan.note(Concern::Source, format_args!("a module is built from `{source}`"));
    }
    scan.nested(|scan| {
        if !archives::scan(scan, name, bytes) {
            match Format::of(bytes) {
                // Text and tables may hold paths on purpose, so only compiled code is searched.
                Err(BinaryError::Unrecognised { .. }) => scan.embedded(bytes),
                format => scan.code(format, bytes),
            }
            plain_text(scan, name, bytes);
        }
    });
    scan.unskipped(bytes).into_iter().for_each(|run| private_key(scan, run));
}

fn plain_text(scan: &mut Scan, name: &str, bytes: &[u8]) {
    // The patterns are ASCII, which is the same in any code page. UTF-16 only adds NULs.
    let mut ascii = Cow::Borrowed(bytes);
    if let [0xff, 0xfe, ..]
    | [0xfe, 0xff, ..]
    | [1..=127, 0, 1..=127, 0, ..]
    | [0, 1..=127, 0, 1..=127, ..] = bytes
    {
        ascii.to_mut().retain(|byte| (1..0x80).contains(byte));
        private_key(scan, &ascii);
        ir_text::find(&ascii).into_iter().for_each(|ir| scan.note(Concern::EmbeddedIr, ir));
    } else if memchr(0, bytes).is_some() {
        return;
    }
    let text = String::from_utf8_lossy(&ascii);
    let text = text.trim_start_matches('\u{feff}');
    let extension = name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    // A wheel holds its README under these names.
    let is_prose =
        PROSE.contains(&&*extension) || name.ends_with("METADATA") || name.ends_with("PKG-INFO");
    if !is_prose && let Some(line) = definition(text) {
        scan.quote(Concern::Source, line.as_bytes());
    }
}

/// Quotes the label of a PEM block, and nothing of the key.
pub(super) fn private_key(scan: &mut Scan, bytes: &[u8]) {
    const BEGIN: &str = "-----BEGIN ";
    // A program that reads keys has the label too, with no base64 after it.
    let has_body = |rest: &str| {
        let body = rest.split("-----").next().unwrap_or_default();
        let body = body.split('\0').next().unwrap_or_default();
        let mut runs = body.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c));
        runs.any(|run| run.len() >= 40)
    };
    for at in memmem::find_iter(bytes, BEGIN) {
        let block =
            String::from_utf8_lossy(&bytes[at + BEGIN.len()..bytes.len().min(at + MAX_PEM_START)]);
        if let Some((label, rest)) = block.split_once("-----")
            && label.len() < 40
            && label.contains("PRIVATE KEY")
            && has_body(rest)
        {
            return scan.quote(Concern::PrivateKey, label.as_bytes());
        }
    }
}

/// The line that starts the first GPU function with a body.
fn definition(text: &str) -> Option<&str> {
    let starts = |line: &str, list: &[&str]| list.iter().any(|start| line.starts_with(start));
    let mut head = None;
    for line in text.lines().map(str::trim).filter(|line| !starts(line, COMMENTS_AND_MACROS)) {
        if starts(line, OPENINGS) {
            return Some(line);
        }
        let qualifier = QUALIFIERS.iter().find_map(|qualifier| line.find(qualifier));
        head = head.or(qualifier.map(|_| line));
        match line[qualifier.unwrap_or(0)..].chars().find(|c| "{;".contains(*c)) {
            Some('{') if head.is_some() => return head,
            Some(_) => head = None,
            None => {}
        }
    }
    None
}
