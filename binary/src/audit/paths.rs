//! Absolute paths among other bytes.

/// Folders that are the same on every machine, and so reveal nothing about the author's.
const SYSTEM: &[&str] = &["/usr/", "/lib/", "/lib64/", "/opt/rocm", "/proc/", "/sys/", "/dev/"];
const PERSONAL: &[&str] = &["/home/", "/root/", "/Users/", "/tmp/"];
const SOURCES: &[&str] = &[
    "c", "cc", "cpp", "cxx", "h", "hh", "hpp", "inl", "cu", "cuh", "hip", "cl", "comp", "glsl",
    "hlsl", "slang", "metal", "py", "rs", "jl", "f90", "ptx", "ll",
];
const LONGEST: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// Names that a tool wrote. Anything here that looks like a path is one.
    Names,
    /// Any bytes. Numeric data can look like a path, so a typical prefix or suffix is required.
    Data,
}

pub(super) fn find(bytes: &[u8], place: Place) -> Option<&[u8]> {
    let mut searched = 0;
    memchr::memchr2_iter(b'/', b'\\', bytes).find_map(|slash| {
        let start = start(bytes, slash).filter(|_| slash >= searched)?;
        let rest = bytes[slash..].iter().take(LONGEST);
        searched = slash + rest.take_while(|byte| is_in_path(**byte)).count();
        let path = bytes[start..searched].utf8_chunks().next()?.valid().trim_end();
        is_build_path(path, place).then_some(path.as_bytes())
    })
}

/// Where a path starts, if this is its first slash.
fn start(bytes: &[u8], slash: usize) -> Option<usize> {
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"./_-:".contains(byte);
    let is_free = |before: &[u8]| !before.last().is_some_and(is_name);
    match &bytes[..slash] {
        // A comment or a URL.
        _ if bytes.get(slash + 1) == Some(&b'/') => None,
        [before @ .., drive, b':'] if drive.is_ascii_alphabetic() && is_free(before) => {
            Some(slash - 2)
        }
        [.., b'-', b'I' | b'L'] => Some(slash),
        before => (bytes[slash] == b'/' && is_free(before)).then_some(slash),
    }
}

fn is_in_path(byte: u8) -> bool {
    !byte.is_ascii_control() && !b"\"'`<>|*?:;,".contains(&byte)
}

fn is_build_path(path: &str, place: Place) -> bool {
    let starts = |folders: &[&str]| folders.iter().any(|folder| path.starts_with(folder));
    let is_source = |word: &str| {
        word.rsplit_once('.').is_some_and(|(_, extension)| SOURCES.contains(&extension))
    };
    let is_word = |part: &str| part.len() > 1 && part.starts_with(char::is_alphanumeric);
    let mut parts = path.split(['/', '\\']).skip(1).filter(|part| !part.is_empty());
    if starts(SYSTEM) || !parts.next().is_some_and(is_word) {
        return false;
    }
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/\\._-".contains(c);
    let is_telling = path.chars().skip(2).take(8).filter(|c| is_plain(*c)).count() == 8
        && parts.next().is_some()
        && path.split(' ').any(is_source);
    place == Place::Names || starts(PERSONAL) || is_telling
}
