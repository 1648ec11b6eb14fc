//! One kernel as Triton compiled it for one target: `NAME.json` and the files beside it.

use std::path::{Path, PathBuf};

use kpm_binary::{BinaryError, audit};
use kpm_format::kernel::Kernel;
use kpm_format::launch::{Argument, LaunchFacts, Passing, Scalar};
use kpm_format::{Code, Digest, Error, Result, ResultExt, limits, text};
use kpm_project::Context;
use kpm_project::variants::{read_variant_file, unreadable};
use serde::Deserialize;

use super::ttir::{self, Signature};

/// The pointers that Triton appends, in order. Older versions have fewer.
const SCRATCH: [&str; 2] = ["global_scratch", "profile_scratch"];

#[derive(Deserialize)]
struct Metadata {
    name: String,
    target: Target,
    num_warps: u32,
    shared: u32,
    num_ctas: Option<u32>,
    launch_cooperative_grid: Option<bool>,
    global_scratch_size: Option<u64>,
    profile_scratch_size: Option<u64>,
}

#[derive(Deserialize)]
struct Target {
    warp_size: u32,
}

pub struct Compiled {
    pub(super) name: String,
    /// Equal for the targets of one specialisation.
    pub(super) identity: Digest,
    pub(super) binary: File,
    pub(super) launch: LaunchFacts,
    pub(super) assumptions: Vec<String>,
}

pub(super) struct File {
    pub(super) path: PathBuf,
    pub(super) code: Code,
    pub(super) digest: Digest,
    pub(super) findings: Vec<audit::Finding>,
    kernels: Vec<Kernel>,
}

impl File {
    pub(super) fn read(path: PathBuf) -> Result<Self> {
        let file = read_variant_file(&path)?;
        let entries = kpm_binary::entries(&file).context(|| unreadable(&path))?;
        let entry = entries.first().ok_or(BinaryError::EmptyContainer)?;
        let (bytes, inspected) = entry.read().context(|| unreadable(&path))?;
        let (digest, findings) = (Digest::of(&bytes), audit::scan(&inspected.code, &bytes));
        Ok(Self { path, code: inspected.code, digest, findings, kernels: inspected.kernels })
    }
}

fn read_text(path: &Path) -> Result<String> {
    limits::METADATA_BYTES.check(fs_err::metadata(path)?.len()).context(|| unreadable(path))?;
    Ok(text::decode(&fs_err::read(path)?).context(|| unreadable(path))?.into_owned())
}

impl Compiled {
    /// `None` if no binary lies beside `json`, as with Triton's other records.
    pub(super) fn read(json: &Path, cx: &Context) -> Result<Option<Self>> {
        let beside = |extension| Some(json.with_extension(extension)).filter(|it| it.is_file());
        let Some(binary) = beside("cubin").or_else(|| beside("hsaco")) else { return Ok(None) };
        let metadata: Metadata = serde_json::from_str(&read_text(json)?).map_err(|error| {
            Error::new(format!("it is not the metadata of Triton 3: {error}"))
                .context(unreadable(json))
                .with_hint("compile the kernel again, into an empty $TRITON_CACHE_DIR")
        })?;
        let binary = File::read(binary)?;
        let name = &metadata.name;
        let kernel = binary.kernels.iter().find(|kernel| kernel.name == *name);
        let kernel = kernel.ok_or_else(|| {
            Error::new(format!("its binary has no kernel `{}`", text::excerpt(name)))
                .context(unreadable(json))
        })?;
        let ttir = beside("ttir").map(|path| read_text(&path)).transpose()?;
        let signature = ttir.as_deref().and_then(ttir::read);
        let warn = |problem: &str| cx.warn(format!("`{name}` for {}: {problem}", binary.code));
        let launch = launch_facts(&metadata, kernel, signature.as_ref(), warn);
        // Without IR, nothing shows that two binaries compute the same thing.
        let (identity, assumptions) =
            signature.map_or((binary.digest, Vec::new()), |it| (it.identity, it.assumptions));
        Ok(Some(Self { name: metadata.name, identity, binary, launch, assumptions }))
    }
}

fn launch_facts(
    metadata: &Metadata,
    kernel: &Kernel,
    signature: Option<&Signature>,
    warn: impl Fn(&str),
) -> LaunchFacts {
    let sizes: Vec<_> = kernel.parameters.iter().flatten().map(|it| it.size as usize).collect();
    let scratch_bytes = [metadata.global_scratch_size, metadata.profile_scratch_size];
    let declared = signature.and_then(|it| it.arguments.clone()).and_then(|arguments| {
        let rest =
            sizes.strip_prefix(&*arguments.iter().map(Argument::size).collect::<Vec<_>>())?;
        [8; SCRATCH.len()].starts_with(rest).then_some((arguments, rest.len()))
    });
    let (mut arguments, appended) = match declared {
        Some((arguments, appended)) => (Some(arguments), appended),
        None => {
            warn("its arguments cannot be read from a .ttir file; declare them in kpm.toml");
            (None, scratch_bytes.iter().rposition(Option::is_some).map_or(0, |last| last + 1))
        }
    };
    let pointer = |name: &&str| Argument {
        name: (*name).into(),
        element: Scalar::U8,
        passing: Passing::Output,
    };
    let mut hidden_arguments: Vec<_> = SCRATCH.iter().take(appended).map(pointer).collect();
    // Hidden arguments are passed as null, so scratch memory that is in use cannot be hidden.
    if let Some(last) = scratch_bytes[..appended].iter().rposition(|bytes| *bytes > Some(0)) {
        let (name, bytes) = (SCRATCH[last], scratch_bytes[last].unwrap_or(0));
        warn(&format!("callers must pass `{name}`, with {bytes} bytes for each block"));
        arguments.get_or_insert_default().extend(hidden_arguments.drain(..=last));
        arguments = arguments.filter(|it| it.len() + hidden_arguments.len() == sizes.len());
    }
    if metadata.num_ctas > Some(1) || metadata.launch_cooperative_grid == Some(true) {
        warn("it needs a cluster or cooperative launch, which launch facts do not record");
    }
    let threads = metadata.num_warps.saturating_mul(metadata.target.warp_size);
    LaunchFacts {
        arguments,
        hidden_arguments,
        block: kernel.required_block.or(Some([threads, 1, 1])),
        dynamic_shared_bytes: metadata.shared,
    }
}
