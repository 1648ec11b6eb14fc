//! PTX.

use memchr::memmem;

use super::paths::Place;
use super::{Concern, Scan};
use crate::BinaryError;

pub(super) fn scan(scan: &mut Scan, text: &[u8]) -> Result<(), BinaryError> {
    for line in lines_from(text, ".file") {
        if line.get(5).is_some_and(u8::is_ascii_whitespace) && line.contains(&b'"') {
            scan.quote(Concern::DebugInfo, line);
            scan.paths(line, Place::Names);
        }
    }
    if let Some(line) = lines_from(text, ".debug_info").next() {
        scan.quote(Concern::DebugInfo, line);
    }
    if let Some(line) = lines_from(text, "\n//").find(|line| is_source_line(&line[3..])) {
        scan.quote(Concern::Source, line);
    }
    // The text of `assert` and `printf` is an array of numbers.
    for line in lines_from(text, "$str").filter(|line| line.ends_with(b"};")) {
        let numbers = line.split(|byte| b"{,}".contains(byte));
        let string: Vec<u8> =
            numbers.filter_map(|number| str::from_utf8(number).ok()?.trim().parse().ok()).collect();
        scan.paths(&string, Place::Data);
    }
    scan.paths(text, Place::Data);
    Ok(())
}

/// From `start` to the end of its line, once for each line that has it.
fn lines_from<'a>(text: &'a [u8], start: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let mut end = 0;
    memmem::find_iter(text, start).filter_map(move |at| {
        if at < end {
            return None;
        }
        end = memchr::memchr(b'\n', &text[at + 1..]).map_or(text.len(), |more| at + 1 + more);
        Some(&text[at..end])
    })
}

/// The comment that `--source-in-ptx` writes: `FILE:LINE TEXT`.
fn is_source_line(comment: &[u8]) -> bool {
    let is_numbered = |part: &[u8]| {
        let digits = part.iter().take_while(|byte| byte.is_ascii_digit()).count();
        digits > 0 && part.get(digits) == Some(&b' ')
    };
    !comment.first().is_some_and(u8::is_ascii_whitespace)
        && comment.split(|byte| *byte == b':').skip(1).any(is_numbered)
}
