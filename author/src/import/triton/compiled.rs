//! One kernel as Triton compiled it for one target: `NAME.json` and the files beside it.

use std::path::Path;

use kpm_format::launch::LaunchFacts;
use kpm_format::{Digest, Error, Result, ResultExt, limits, text};
use kpm_project::Context;
use kpm_project::variants::unreadable;

use super::ttir;
use crate::triton::{Binary, Metadata};

pub struct Compiled {
    pub(super) name: String,
    /// Equal for the targets of one specialisation.
    pub(super) identity: Digest,
    pub(super) binary: Binary,
    pub(super) launch: LaunchFacts,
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
        let binary = Binary::read(binary)?;
        let ttir = beside("ttir").map(|path| read_text(&path)).transpose()?;
        // Without IR, nothing shows that two binaries compute the same thing.
        let (identity, signature) =
            ttir.as_deref().and_then(ttir::read).unwrap_or((binary.digest, Default::default()));
        let launch = metadata.launch_facts(&binary, signature, cx).context(|| unreadable(json))?;
        Ok(Some(Self { name: metadata.name, identity, binary, launch }))
    }
}
