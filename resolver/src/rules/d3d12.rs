//! Direct3D 12: shader models and optional features.

use kpm_format::api::Api;
use kpm_format::api::d3d12::D3d12Profile;
use kpm_format::{Code, MajorMinor, Profile, text};

use super::{Fit, Form, Rules, Runtime, floors_from, v};
use crate::Rejection;
use crate::rules::rejection::Gap;

const FIRST_MODEL: MajorMinor = v(6, 0);
pub(crate) const NEWEST_KNOWN: MajorMinor = v(6, 9);

/// Why DXIL does not load on a Direct3D 12 device.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum D3d12Rejection {
    #[error("needs shader model {needs}, and this device has {runtime}")]
    ModelTooNew { needs: MajorMinor, runtime: MajorMinor },
    #[error("needs {}, which this profile lacks", text::join(.missing))]
    MissingFeatures { missing: Vec<String> },
    #[error("is not signed by the DXIL validator, so Direct3D refuses it")]
    Unsigned,
}

impl D3d12Rejection {
    pub(crate) fn class(&self) -> (&'static str, Gap) {
        match self {
            Self::ModelTooNew { .. } => ("shader-model", Gap::Runtime),
            Self::MissingFeatures { .. } => ("d3d12-features", Gap::Resources),
            Self::Unsigned => ("dxil-unsigned", Gap::Kind),
        }
    }
}

fn shader_model(code: &Code) -> Option<MajorMinor> {
    if let Code::Dxil(dxil) = code { Some(dxil.shader_model) } else { None }
}

impl Rules for D3d12Profile {
    fn check(&self, code: &Code) -> Result<(), Rejection> {
        let Code::Dxil(dxil) = code else { return Err(Rejection::NotLoadable) };
        let (needs, runtime) = (dxil.shader_model, self.runtime);
        let mut missing = dxil.feature_names();
        missing.retain(|name| !self.features.iter().any(|has| has.eq_ignore_ascii_case(name)));
        if dxil.unsigned {
            Err(D3d12Rejection::Unsigned.into())
        } else if needs > runtime {
            Err(D3d12Rejection::ModelTooNew { needs, runtime }.into())
        } else if !missing.is_empty() {
            Err(D3d12Rejection::MissingFeatures { missing }.into())
        } else {
            Ok(())
        }
    }

    fn fit(&self, code: &Code) -> Fit {
        let Code::Dxil(dxil) = code else { return Fit::default() };
        let version = [0, dxil.shader_model.major, dxil.shader_model.minor].map(i32::from);
        Fit { form: Form::Ir, target: 0, specificity: dxil.features.len(), version }
    }

    fn why_it_fits(&self, _: &Code) -> String {
        "the device has its shader model and features".into()
    }

    fn distance(&self, code: &Code) -> u32 {
        shader_model(code).map_or(u32::MAX, |model| model.minor.abs_diff(self.runtime.minor).into())
    }

    fn shared_bytes(&self) -> Option<u32> {
        Api::D3d12.guaranteed_shared_bytes()
    }

    fn runtimes(&self, codes: &[&Code]) -> Vec<Runtime> {
        let under = |runtime| Runtime {
            profile: Profile::D3d12(Self { runtime, ..self.clone() }),
            driver: None,
            advice: format!("use a device and driver with shader model {runtime} or later"),
        };
        floors_from(FIRST_MODEL, codes, shader_model).map(under).collect()
    }

    fn describe(&self) -> String {
        format!("Direct3D 12 with shader model {}", self.runtime)
    }

    fn wanted_build(&self) -> String {
        format!(
            "signed DXIL for shader model {} that needs only what this device has",
            self.runtime
        )
    }

    fn specificity(&self) -> usize {
        self.features.len()
    }
}
