//! OpenCL's rules.

use kpm_format::api::opencl::{DeviceBuild, OpenClProfile};

use super::*;
use crate::{check, select};

fn build(driver: &str) -> DeviceBuild {
    DeviceBuild {
        device: "Intel(R) UHD Graphics 620".into(),
        device_version: "OpenCL 2.1 NEO".into(),
        driver_version: driver.into(),
        platform_version: "OpenCL 2.1".into(),
    }
}

fn probed(build: DeviceBuild) -> Profile {
    let from_text = OpenClProfile::from_text(None, parse("2.1"));
    Profile::OpenCl(OpenClProfile { build: Some(build), ..from_text }.into())
}

#[test]
fn a_spelled_profile_gets_only_what_its_version_promises() {
    for (code, profile, expected) in [
        ("opencl-spirv@1.0", "opencl@1.2", Some("no-spirv")),
        ("opencl-spirv@1.0", "opencl@2.1", None),
        ("opencl-spirv@1.0", "opencl@3.0", Some("no-spirv")),
        ("opencl-spirv@1.2", "dg2@3.0", None),
        ("opencl-spirv@1.4", "opencl@2.2", Some("spirv-too-new")),
        ("opencl-spirv:6+11@1.4", "opencl@3.1", None),
        ("opencl-spirv:10@1.0", "opencl@3.1", Some("missing-capability")),
        ("opencl-spirv:38@1.0", "opencl@2.2", None),
        ("opencl-spirv:38@1.0", "opencl@3.1", Some("missing-capability")),
        ("opencl-spirv:9999@1.0", "opencl@3.1", Some("missing-capability")),
        ("zebin:dg2", "dg2@3.0", None),
        ("zebin:dg2", "intel-12.55.4@3.0", Some("other-intel-gpu")),
        ("zebin:dg2", "opencl@3.0", Some("other-intel-gpu")),
        ("zebin:dg2@family", "dg2-g11@3.0", None),
        ("zebin:dg2@family", "pvc@3.0", Some("other-intel-gpu")),
    ] {
        let rejection = check(&variant(code), &device(profile)).err();
        assert_eq!(rejection.map(|it| it.code()), expected, "{code} on {profile}");
    }
}

#[test]
fn an_exact_zebin_wins_then_its_family_then_spirv() {
    let all = variants("opencl-spirv@1.2 zebin:dg2@family zebin:dg2");
    let chosen = |profile| select(&all, &device(profile), ANY).chosen();
    assert_eq!(
        ["dg2@3.0", "intel-12.55.4@3.0", "bmg@3.0"].map(chosen),
        [Some(2), Some(1), Some(0)]
    );
}

#[test]
fn a_driver_update_makes_a_program_binary_miss_and_names_both_builds() {
    let binary = Code::OpenClBinary(build("18.45")).into();
    assert_eq!(check(&binary, &probed(build("18.45"))), Ok(()));
    let updated = check(&binary, &probed(build("19.01"))).unwrap_err();
    assert_eq!(updated.to_string(), "built by driver `18.45`, and this is `19.01`");
    let rebuilt = DeviceBuild { platform_version: "OpenCL 2.1 LLVM 8".into(), ..build("18.45") };
    assert_eq!(check(&binary, &probed(rebuilt)).unwrap_err().code(), "other-driver-build");
    assert_eq!(check(&binary, &device("opencl@2.1")).unwrap_err().code(), "build-unknown");
}

#[test]
fn a_probed_driver_judges_the_capabilities_that_kpm_does_not_know() {
    assert_eq!(check(&variant("opencl-spirv:9999@1.0"), &probed(build("19.01"))), Ok(()));
}
