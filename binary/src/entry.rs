//! The variants in a file, and the check of each container's label against the bytes.

use std::borrow::Cow;
use std::collections::HashMap;

use kpm_format::api::cuda::{LtoIr, Suffix};
use kpm_format::{Code, Opaque, Target, limits};

use super::container::ContainerFormat;
use super::error::{BinaryError, Result};
use super::inspected::Inspected;
use super::sniff::Format;
use super::{fatbin, offload, ptx};

/// One variant in a file, not yet read.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    source: Source<'a>,
    /// What its container calls it, numbered where the file has several of that name.
    label: String,
}

#[derive(Clone, Debug)]
enum Source<'a> {
    File(Format, &'a [u8]),
    Fatbin(fatbin::Member<'a>),
    OffloadBundle(offload::Member<'a>),
}

/// The entries of a fat binary or offload bundle, or of several back to back; otherwise the file
/// itself. Only a compressed offload bundle is decompressed here, since its table is inside.
pub fn entries(file: &[u8]) -> Result<Vec<Entry<'_>>> {
    let Some(mut format) = ContainerFormat::of(file) else {
        limits::VARIANT_BYTES.check(file.len() as u64)?;
        let source = Source::File(Format::of(file)?, file);
        return Ok(vec![Entry { source, label: String::new() }]);
    };
    let mut entries = Vec::new();
    let mut names = HashMap::new();
    let mut add = |name: String, source| {
        let label = match *names.entry(name.clone()).and_modify(|n| *n += 1).or_insert(1_u64) {
            1 => name,
            count => format!("{name}.{count}"),
        };
        entries.push(Entry { source, label });
    };
    let (mut at, mut inflated, mut to_inflate) = (0, 0, 0);
    loop {
        let container = format.delimit(format.region(file, at))?;
        match format {
            ContainerFormat::Fatbin => {
                for member in fatbin::members(container)? {
                    // A larger entry is refused when it is read, and costs nothing.
                    to_inflate += member.inflated_size().min(limits::VARIANT_BYTES.max);
                    limits::PACKAGE_BYTES.check(to_inflate)?;
                    add(member.name(), Source::Fatbin(member));
                }
            }
            ContainerFormat::OffloadBundle => offload::members(container, &mut inflated)?
                .into_iter()
                .for_each(|member| add(member.name(), Source::OffloadBundle(member))),
        }
        at += container.bytes.len();
        // A linker aligns each container with zeros.
        let Some(padding) = file[at..].iter().position(|byte| *byte != 0) else { break };
        at += padding;
        let stray = || format.region(file, at).damaged(0, "other data follows its last entry");
        format = ContainerFormat::of(&file[at..]).ok_or_else(stray)?;
    }
    if entries.is_empty() { Err(BinaryError::EmptyContainer) } else { Ok(entries) }
}

impl Entry<'_> {
    /// Its plain bytes, and the facts read from them.
    ///
    /// An entry of a container that kpm cannot use is [`Code::Opaque`]. One that is damaged, or
    /// that contradicts its label, is an error.
    pub fn read(&self) -> Result<(Cow<'_, [u8]>, Inspected)> {
        let bytes = self.bytes()?;
        let inspected = match &self.source {
            Source::File(format, _) => format.read(&bytes).map(Some),
            Source::Fatbin(member) => read_from_fatbin(member, &bytes),
            Source::OffloadBundle(member) => read_from_bundle(member),
        };
        let refusal = match inspected {
            Ok(Some(inspected)) => return Ok((bytes, inspected)),
            Ok(None) => None,
            Err(error) if self.is_contained() && error.unusable().is_some() => Some(error),
            Err(error) => return Err(self.locate(error)),
        };
        let opaque = Code::Opaque(Opaque { label: self.label.clone() });
        Ok((bytes, Inspected { refusal, ..Inspected::new(opaque, Vec::new(), None) }))
    }

    /// Its plain bytes: what the vendor's tools would extract. A loose PTX file becomes UTF-8
    /// with `\n` line ends, since a driver takes no other encoding.
    pub fn bytes(&self) -> Result<Cow<'_, [u8]>> {
        let bytes = match &self.source {
            Source::File(Format::Ptx, file) => ptx::normalise(file),
            Source::File(_, file) => Cow::Borrowed(*file),
            Source::Fatbin(member) => member.bytes().map_err(|error| self.locate(error))?,
            Source::OffloadBundle(member) => member.bytes().into(),
        };
        limits::VARIANT_BYTES.check(bytes.len() as u64)?;
        Ok(bytes)
    }

    /// Whether it comes from a fat binary or offload bundle.
    pub fn is_contained(&self) -> bool {
        !matches!(self.source, Source::File(..))
    }

    fn locate(&self, problem: BinaryError) -> BinaryError {
        let offset = match &self.source {
            Source::File(..) => return problem,
            Source::Fatbin(member) => member.offset(),
            Source::OffloadBundle(member) => member.offset(),
        };
        BinaryError::InEntry { label: self.label.clone(), offset, problem: Box::new(problem) }
    }
}

fn read_from_fatbin(member: &fatbin::Member<'_>, bytes: &[u8]) -> Result<Option<Inspected>> {
    let Some(format) = member.format() else {
        let target = member.target().filter(|_| member.is_lto_ir());
        let code = target.map(|target| Code::LtoIr(LtoIr { target }));
        return Ok(code.map(|code| Inspected::new(code, Vec::new(), None)));
    };
    let found = Format::of(bytes)?;
    let mut inspected = found.read(bytes)?;
    let agrees = match (member.target(), inspected.code.target()) {
        // nvcc labels PTX with its `-arch`, which may be later than the text's own `.target`.
        (Some(label), Some(Target::Ptx(actual))) if found == format && label.sm > actual.sm => true,
        (_, Some(Target::TileIr)) => found == format,
        // Older tools leave the suffix out of the label.
        (Some(label), Some(Target::Cubin(actual) | Target::Ptx(actual))) if found == format => {
            let is_plain = label.suffix == Suffix::Plain
                || (format == Format::Ptx && actual.suffix == Suffix::Plain);
            (is_plain && label.sm == actual.sm) || inspected.declare(&Target::Cubin(label)).is_ok()
        }
        _ => false,
    };
    checked(inspected, agrees)
}

fn read_from_bundle(member: &offload::Member<'_>) -> Result<Option<Inspected>> {
    let (label, bytes) = (member.target(), member.bytes());
    let format = match Format::of(bytes) {
        Ok(format @ (Format::Hsaco | Format::Spirv | Format::Cubin | Format::Ptx)) => format,
        Err(error @ BinaryError::Damaged { .. }) => return Err(error),
        _ => return Ok(None),
    };
    let inspected = format.read(bytes)?;
    let agrees = match (label, inspected.code.target()) {
        (Some(Target::Hsaco(label)), Some(Target::Hsaco(actual))) => {
            let clash = |a: Option<bool>, b: Option<bool>| a.zip(b).is_some_and(|(a, b)| a != b);
            label.processor == actual.processor
                && !clash(label.xnack, actual.xnack)
                && !clash(label.sramecc, actual.sramecc)
        }
        (label, actual) => label.is_none() || label == actual,
    };
    checked(inspected, agrees)
}

fn checked(inspected: Inspected, agrees_with_label: bool) -> Result<Option<Inspected>> {
    if agrees_with_label {
        Ok(Some(inspected))
    } else {
        Err(BinaryError::Mislabelled { actual: inspected.code.to_string() })
    }
}
