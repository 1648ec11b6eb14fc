//! How well a release supports common GPUs, by driver version.

use std::convert::Infallible;

use kpm_format::api::Api;
use kpm_format::api::devices::DEVICES;
use kpm_format::release::Release;
use kpm_format::{MajorMinor, Profile};

use crate::coverage::{code_variants, covers};
use crate::{Options, newest, rules};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    /// The release is covered by binaries alone.
    Binary,
    /// It is covered once some IR is compiled.
    Ir,
    None,
}

/// Applies from one driver up to the next span's, or to the last driver that runs the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// A version of CUDA, ROCm or OpenCL.
    pub from: MajorMinor,
    pub support: Support,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    pub gpu: &'static str,
    pub api: Api,
    /// Such as `sm_90`.
    pub architecture: String,
    /// Starting at the GPU's oldest driver. Adjacent spans differ in their support.
    pub spans: Vec<Span>,
    /// The last driver that runs the GPU, if its vendor has dropped it.
    pub last: Option<MajorMinor>,
}

/// One row for each common GPU of an API that the release has code for.
pub fn coverage(release: &Release) -> Vec<Row> {
    let Ok(rows) = coverage_by(release, &[release], |it| Ok::<_, Infallible>(support(release, it)));
    rows
}

/// The same, where `support` judges each driver at which the choice among the code of `installed`
/// can change.
pub fn coverage_by<E>(
    release: &Release,
    installed: &[&Release],
    support: impl Fn(&Profile) -> Result<Support, E>,
) -> Result<Vec<Row>, E> {
    let (apis, mut rows) = (release.apis(), Vec::new());
    let variants = installed.iter().flat_map(|release| code_variants(release));
    let codes: Vec<_> = variants.map(|variant| &variant.code).collect();
    for (gpu, spec) in DEVICES.common() {
        let device = spec.parse().ok().map(|spec| newest(&spec));
        let Some(device) = device.filter(|it| apis.contains(&it.api())) else { continue };
        let mut profiles =
            Vec::from_iter(rules::of(&device).runtimes(&codes).into_iter().map(|it| it.profile));
        profiles.extend(profiles.is_empty().then(|| device.clone()));
        let mut spans = Vec::new();
        for (from, profile) in profiles.iter().filter_map(|it| Some((it.runtime()?, it))) {
            spans.push(Span { from, support: support(profile)? });
        }
        spans.dedup_by_key(|span| span.support);
        let last = match &device {
            Profile::Cuda(cuda) => rules::cuda::last_runtime(cuda.arch),
            _ => None,
        };
        rows.push(Row { gpu, api: device.api(), architecture: device.architecture(), spans, last });
    }
    Ok(rows)
}

pub fn support(release: &Release, profile: &Profile) -> Support {
    if covers(release, profile, Options { allow_ir: false }) {
        Support::Binary
    } else if covers(release, profile, Options::default()) {
        Support::Ir
    } else {
        Support::None
    }
}
