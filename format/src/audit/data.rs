//! What a wide pattern under `include` may sweep up: kernels' source, and private keys.

use std::borrow::Cow;

use super::{Concern, Scan};
use crate::text;

/// Pages that may quote a kernel.
const PROSE: &[&str] = &["md", "rst", "txt", "html"];
/// These mark a GPU function, which a public header may declare without defining it.
const QUALIFIERS: &[&str] = &["__global__", "__device__", "__kernel", "kernel void", "[numthreads"];
/// These start a line only in a kernel's source.
const OPENINGS: &[&str] = &["layout(local_size_x", "layout (local_size_x", "@triton.jit"];
const COMMENTS_AND_MACROS: &[&str] = &["//", "/*", "*", "#"];

pub(super) fn scan(scan: &mut Scan, name: &str, bytes: &[u8]) {
    let decoded = text::decode(bytes);
    let text = decoded.unwrap_or_else(|_| Cow::Owned(bytes.iter().map(ascii).collect()));
    if let Some(label) = private_key(&text) {
        scan.quote(Concern::PrivateKey, label.as_bytes());
    }
    let extension = name.rsplit('.').next().unwrap_or_default().to_ascii_lowercase();
    if !PROSE.contains(&&*extension)
        && !text.contains('\0')
        && let Some(line) = definition(&text)
    {
        scan.quote(Concern::Source, line.as_bytes());
    }
}

/// What is looked for is ASCII, whichever code page surrounds it.
fn ascii(byte: &u8) -> char {
    if byte.is_ascii() { char::from(*byte) } else { '?' }
}

/// The label of a PEM block, and nothing of the key.
fn private_key(text: &str) -> Option<&str> {
    let labels = text.split("-----BEGIN ").skip(1).filter_map(|rest| rest.split_once("-----"));
    // A program that reads keys has the label too, with no base64 after it.
    let is_base64 = |run: &str| run.len() >= 40;
    let has_body = |rest: &str| {
        let body = rest.split("-----").next().unwrap_or_default();
        body.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c)).any(is_base64)
    };
    let mut keys = labels.filter(|(label, _)| label.len() < 40 && label.contains("PRIVATE KEY"));
    keys.find(|(_, rest)| has_body(rest)).map(|(label, _)| label)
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
