//! Clang's offload bundle, plain or compressed, as `ClangOffloadBundler` specifies it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use kpm_format::api::hip::{AmdgcnSpirv, Hsaco};
use kpm_format::library::BundleLayout;
use kpm_format::{Code, MajorMinor, Opaque, Target, limits, text};
use md5::{Digest, Md5};

use super::codec::{self, Codec};
use super::container::Claim;
use super::error::{BinaryError, Result};
use super::hsaco::target_in_id;
use super::region::{Region, c_string};

pub(super) const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
pub(super) const COMPRESSED_MAGIC: &[u8] = b"CCOB";

const COUNT_AT: u64 = MAGIC.len() as u64;
/// An offset, a size and the length of the ID that follows.
const ROW_BYTES: u64 = 24;
/// Room for a thousand targets.
const MAX_TABLE_BYTES: u64 = 100_000;
const MAX_ALIGNMENT: usize = 4096;

pub(super) fn has_header(rest: Region<'_>) -> bool {
    if rest.bytes.starts_with(COMPRESSED_MAGIC) {
        // Accepts undefined versions, so that a newer one is reported and not skipped.
        matches!((rest.u16(4), rest.u16(6)), (Ok(1..16), Ok(0..4)))
    } else {
        matches!(rest.u64(COUNT_AT), Ok(1..4096))
    }
}

pub(super) fn delimit(rest: Region<'_>) -> Result<Region<'_>> {
    let length = if rest.bytes.starts_with(COMPRESSED_MAGIC) {
        let data = Compressed::read(rest)?.data;
        data.offset + data.bytes.len() - rest.offset
    } else {
        Table::read(rest, rest.len())?.length
    };
    rest.part("the bundle", 0, length as u64)
}

/// The entries of a delimited offload bundle. `inflated` counts the bytes decompressed for one
/// file, which all stay in memory.
pub(super) fn members<'a>(bundle: Region<'a>, inflated: &mut u64) -> Result<Vec<Member<'a>>> {
    read(bundle, inflated).map(|(members, _)| members)
}

/// How many bytes reading a delimited offload bundle decompresses.
pub(super) fn inflated_size(bundle: Region<'_>) -> u64 {
    let compressed = bundle.bytes.starts_with(COMPRESSED_MAGIC).then(|| Compressed::read(bundle));
    compressed.and_then(Result::ok).map_or(0, |it| it.size)
}

fn read<'a>(bundle: Region<'a>, inflated: &mut u64) -> Result<(Vec<Member<'a>>, Table)> {
    let (plain, table) = if bundle.bytes.starts_with(COMPRESSED_MAGIC) {
        let Compressed { codec, data, size } = Compressed::read(bundle)?;
        *inflated = inflated.saturating_add(size);
        limits::VARIANT_BYTES.check(*inflated)?;
        let plain = codec.decompress(data, size)?;
        let table = Table::read(Region::new("decompressed offload bundle", &plain, 0), size)?;
        (Cow::Owned(plain), table)
    } else {
        (Cow::Borrowed(bundle.bytes), Table::read(bundle, bundle.len())?)
    };
    let plain = Arc::new(plain);
    let member = |(id, range)| Member { id, range, bundle: plain.clone(), offset: bundle.offset };
    Ok((table.rows.iter().cloned().map(member).collect(), table))
}

/// What the table says of each of the [`members`]. Only the table is decompressed.
pub(super) fn claims(bundle: Region<'_>) -> Result<Vec<Claim>> {
    let is_compressed = bundle.bytes.starts_with(COMPRESSED_MAGIC);
    let table = if is_compressed {
        let Compressed { codec, data, size } = Compressed::read(bundle)?;
        let start = codec.decompress_start(data, MAX_TABLE_BYTES)?;
        Table::read(Region::new("decompressed offload bundle", &start, 0), size)?
    } else {
        Table::read(bundle, bundle.len())?
    };
    let claim = |(id, range): (String, Range<usize>)| {
        let code = match target_of(&id) {
            Some(Target::Hsaco(target)) => {
                let generic_version = target.is_generic().into();
                Code::Hsaco(Hsaco { target, version: 0, generic_version })
            }
            Some(_) => Code::AmdgcnSpirv(AmdgcnSpirv { version: MajorMinor::new(1, 0) }),
            None => Code::Opaque(Opaque { label: text::excerpt(&id) }),
        };
        Claim { code, abi: 0, bytes: range.len() as u64, has_new_compression: is_compressed }
    };
    Ok(table.rows.into_iter().map(claim).collect())
}

/// A bundle's layout, and the bytes of each entry. `None` if it has to stay whole.
pub(super) fn take_apart(bundle: Region<'_>) -> Result<Option<(BundleLayout, Vec<Member<'_>>)>> {
    let compression = match bundle.bytes.starts_with(COMPRESSED_MAGIC) {
        // Version 1 does not say where it ends, so the zeros after it would be read as its data.
        true if bundle.u16(4)? == 1 => return Ok(None),
        true => Some([bundle.u16(4)?, bundle.u16(6)?]),
        false => None,
    };
    let (members, Table { empty_hosts: hosts, has_odd_id, .. }) = read(bundle, &mut 0)?;
    // A release could not describe it.
    let is_too_large = (members.len() + hosts.len()) as u64 > limits::TARGETS.max
        || bundle.len() > limits::VARIANT_BYTES.max;
    if has_odd_id || is_too_large {
        return Ok(None);
    }
    // The entries stay as aligned as they were.
    let starts = members.iter().fold(MAX_ALIGNMENT, |all, member| all | member.range.start);
    let ids = members.iter().map(|member| member.id.clone()).collect();
    let layout = BundleLayout { ids, hosts, alignment: 1 << starts.trailing_zeros(), compression };
    Ok(Some((layout, members)))
}

/// The bundle with only those entries that are given, compressed as it was. `None` if it would be
/// empty, or cannot be compressed.
pub(super) fn put_together(layout: &BundleLayout, entries: &[Option<&[u8]>]) -> Option<Vec<u8>> {
    let kept = layout.ids.iter().zip(entries).filter_map(|(id, bytes)| Some((id, (*bytes)?)));
    let rows: Vec<_> = layout.hosts.iter().map(|id| (id, &[][..])).chain(kept).collect();
    let mut table = [MAGIC, &(rows.len() as u64).to_le_bytes()].concat();
    let table_bytes =
        rows.iter().fold(table.len(), |sum, (id, _)| sum + ROW_BYTES as usize + id.len());
    let mut plain = vec![0; table_bytes];
    for (id, bytes) in &rows {
        plain.resize(plain.len().next_multiple_of(layout.alignment as usize), 0);
        table.extend(
            [plain.len(), bytes.len(), id.len()].iter().flat_map(|it| (*it as u64).to_le_bytes()),
        );
        table.extend(id.as_bytes());
        plain.extend(*bytes);
    }
    plain[..table_bytes].copy_from_slice(&table);
    rows.first()?;
    let Some([version, method]) = layout.compression else { return Some(plain) };
    let data = if method == 0 { Codec::Zlib } else { Codec::Zstd }.compress(&plain).ok()?;
    let width = if version == 2 { 4 } else { 8 };
    let [total, size] =
        [16 + 2 * width + data.len(), plain.len()].map(|it| (it as u64).to_le_bytes());
    let start = [COMPRESSED_MAGIC, &version.to_le_bytes(), &method.to_le_bytes()].concat();
    Some([&start, &total[..width], &size[..width], &Md5::digest(&plain)[..8], &data].concat())
}

fn target_of(id: &str) -> Option<Target> {
    if id.ends_with("-amdgcnspirv") {
        Some(Target::AmdgcnSpirv)
    } else {
        target_in_id(id).map(Target::Hsaco)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Member<'a> {
    id: String,
    range: Range<usize>,
    bundle: Arc<Cow<'a, [u8]>>,
    offset: usize,
}

impl<'a> Member<'a> {
    pub(super) fn to_cow(&self) -> Cow<'a, [u8]> {
        match *self.bundle {
            Cow::Borrowed(bundle) => bundle[self.range.clone()].into(),
            Cow::Owned(_) => self.bytes().to_vec().into(),
        }
    }

    /// The entry's offset, or the offload bundle's if that is compressed.
    pub(super) fn offset(&self) -> usize {
        match *self.bundle {
            Cow::Borrowed(_) => self.offset + self.range.start,
            Cow::Owned(_) => self.offset,
        }
    }

    /// Its ID, made safe to print and to use in a file name.
    pub(super) fn name(&self) -> String {
        let unsafe_char = |c: char| !c.is_ascii_alphanumeric() && !"+-_".contains(c);
        text::excerpt(&self.id).replace(unsafe_char, "_")
    }

    pub(super) fn target(&self) -> Option<Target> {
        target_of(&self.id)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bundle[self.range.clone()]
    }
}

struct Table {
    rows: Vec<(String, Range<usize>)>,
    /// Every offload bundle has an entry for the host, which is normally empty.
    empty_hosts: Vec<String>,
    /// Whether an ID has a NUL or is not UTF-8, so that its text would not give its bytes back.
    has_odd_id: bool,
    /// The offload bundle's length, up to the end of its last entry.
    length: usize,
}

impl Table {
    /// `bundle` may be only the start of its `length` bytes.
    fn read(bundle: Region<'_>, length: u64) -> Result<Self> {
        if !bundle.bytes.starts_with(MAGIC) {
            return Err(bundle.damaged(0, "it has no magic number"));
        }
        let (mut rows, mut empty_hosts, mut has_odd_id) = (Vec::new(), Vec::new(), false);
        let (mut at, mut end, mut total) = (COUNT_AT + 8, 0, 0);
        for _ in 0..bundle.u64(COUNT_AT)? {
            let row = bundle.part("the table of entries", at, ROW_BYTES)?;
            let id = bundle.part("an entry's ID", at + ROW_BYTES, row.u64(16)?)?;
            let size = row.u64(8)?;
            let start = if size == 0 { 0 } else { row.u64(0)? };
            if start.checked_add(size).is_none_or(|end| end > length) {
                let remaining = length.saturating_sub(start);
                let problem = format!("an entry needs {size} bytes, but {remaining} remain");
                return Err(bundle.damaged(start, problem));
            }
            end = end.max(start + size);
            total = size.saturating_add(total);
            if total > end {
                return Err(row.damaged(0, "its entries overlap"));
            }
            if id.bytes.is_empty() {
                return Err(row.damaged(16, "an entry has no ID"));
            }
            let name = c_string(id.bytes);
            has_odd_id |= name.as_bytes() != id.bytes;
            if size == 0 && name.starts_with("host-") {
                empty_hosts.push(name);
            } else {
                rows.push((name, start as usize..(start + size) as usize));
            }
            at += ROW_BYTES + id.len();
        }
        Ok(Self { rows, empty_hosts, has_odd_id, length: end.max(at) as usize })
    }
}

struct Compressed<'a> {
    codec: Codec,
    data: Region<'a>,
    size: u64,
}

impl<'a> Compressed<'a> {
    fn read(rest: Region<'a>) -> Result<Self> {
        let too_new = |what| Err(BinaryError::too_new(format!("an offload bundle {what}")));
        let (header, total, size) = match rest.u16(4)? {
            1 => (20, None, rest.u32(8)?.into()),
            2 => (24, Some(rest.u32(8)?.into()), rest.u32(12)?.into()),
            3 => (32, Some(rest.u64(8)?), rest.u64(16)?),
            version => return too_new(format!("of compressed version {version}")),
        };
        let codec = match rest.u16(6)? {
            0 => Codec::Zlib,
            1 => Codec::Zstd,
            method => return too_new(format!("compressed by method {method}")),
        };
        let data = rest.rest("compressed data", header)?;
        // Version 1 does not say where it ends.
        let length = match total {
            Some(total) => total.saturating_sub(header),
            None if codec == Codec::Zlib => codec::zlib_length(data, size)?,
            None => codec::zstd_length(data)?,
        };
        Ok(Self { codec, data: data.part("compressed data", 0, length)?, size })
    }
}
