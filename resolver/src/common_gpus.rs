//! How well a release supports common GPUs, by driver version.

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
    let apis = release.apis();
    let codes: Vec<_> = code_variants(release).map(|variant| &variant.code).collect();
    let row = |(gpu, spec): (&'static str, String)| {
        let device = Some(newest(&spec.parse().ok()?)).filter(|it| apis.contains(&it.api()))?;
        let runtimes = rules::of(&device).runtimes(&codes).into_iter();
        let span = |profile: Profile| {
            Some(Span { from: profile.runtime()?, support: support(release, &profile) })
        };
        let mut spans: Vec<_> = runtimes.filter_map(|runtime| span(runtime.profile)).collect();
        if spans.is_empty() {
            spans.extend(span(device.clone()));
        }
        spans.dedup_by_key(|span| span.support);
        let last = match &device {
            Profile::Cuda(cuda) => rules::cuda::last_runtime(cuda.arch),
            _ => None,
        };
        Some(Row { gpu, api: device.api(), architecture: device.architecture(), spans, last })
    };
    DEVICES.common().filter_map(row).collect()
}

fn support(release: &Release, profile: &Profile) -> Support {
    if covers(release, profile, Options { allow_ir: false }) {
        Support::Binary
    } else if covers(release, profile, Options::default()) {
        Support::Ir
    } else {
        Support::None
    }
}
