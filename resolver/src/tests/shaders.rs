//! Vulkan, Direct3D 12 and Metal. The cases are model-labelled.

use kpm_format::Requirement;
use serde_json::{Value, json};

use crate::{Options, newest, select};

/// The position of the chosen variant, or else the first one's reason code.
fn verdict(variants: &[Value], profile: &str) -> Result<usize, &'static str> {
    let read = |json: &Value| serde_json::from_value(json.clone()).unwrap();
    let variants: Vec<Requirement> = variants.iter().map(read).collect();
    // None of these kinds is a fallback, so denying IR must change nothing.
    let options = Options { allow_ir: false };
    let ranking = select(&variants, &newest(&profile.parse().unwrap()), options);
    ranking.chosen().ok_or_else(|| ranking.rejected[0].1.code())
}

fn spirv(version: &str, capabilities: &[u32]) -> Value {
    json!({ "kind": "vulkan-spirv", "version": version, "capabilities": capabilities })
}

fn with(mut variant: Value, key: &str, value: Value) -> Value {
    variant[key] = value;
    variant
}

#[test]
fn a_spelled_vulkan_profile_promises_only_what_it_says() {
    let plain = || spirv("1.0", &[1]);
    let eight_bits = || with(plain(), "extensions", json!(["SPV_KHR_8bit_storage"]));
    for (variant, refused_on, reason, loads_on) in [
        (spirv("1.3", &[1]), "vulkan@1.0", "vulkan-version", "vulkan@1.1"),
        (spirv("1.4", &[1]), "vulkan@1.1", "vulkan-version", "vulkan+VK_KHR_spirv_1_4@1.1"),
        (spirv("1.6", &[1]), "vulkan@1.2", "vulkan-version", "vulkan@1.3"),
        (spirv("1.3", &[1, 9]), "vulkan@1.4", "vulkan-features", "vulkan+shaderFloat16@1.1"),
        (spirv("1.5", &[1, 5345]), "vulkan@1.2", "vulkan-features", "vulkan@1.3"),
        (eight_bits(), "vulkan@1.1", "vulkan-features", "vulkan@1.2"),
        (with(plain(), "local_size_id", json!(true)), "vulkan@1.2", "vulkan-features", "vulkan"),
        (
            with(plain(), "subgroup_size", json!(32)),
            "vulkan+subgroup64@1.2",
            "subgroup-size",
            "vulkan+subgroup32+subgroup64@1.2",
        ),
    ] {
        let variants = [variant];
        assert_eq!(verdict(&variants, refused_on), Err(reason), "{}", variants[0]);
        assert_eq!(verdict(&variants, loads_on), Ok(0), "{}", variants[0]);
    }
    assert_eq!(verdict(&[spirv("1.3", &[1, 99999])], "vulkan"), Err("unknown-kind"));
    assert_eq!(verdict(&[spirv("1.7", &[1])], "vulkan"), Err("unknown-kind"));
}

#[test]
fn using_more_of_the_device_counts_before_the_spirv_version() {
    let variants = [spirv("1.6", &[1]), spirv("1.3", &[1, 9])];
    assert_eq!(verdict(&variants, "vulkan+shaderFloat16@1.3"), Ok(1));
    assert_eq!(verdict(&variants, "vulkan@1.3"), Ok(0));
}

#[test]
fn dxil_needs_its_shader_model_and_features() {
    let dxil =
        |model, bits: &[u8]| json!({ "kind": "dxil", "shader_model": model, "features": bits });
    let variants = [dxil("6.6", &[]), dxil("6.2", &[]), dxil("6.2", &[14])];
    assert_eq!(verdict(&variants, "d3d12@6.0"), Err("shader-model"));
    assert_eq!(verdict(&variants, "d3d12@6.5"), Ok(1));
    assert_eq!(verdict(&variants, "d3d12@6.8"), Ok(0));
    assert_eq!(verdict(&variants, "d3d12+WaveOps@6.8"), Ok(2));
    assert_eq!(verdict(&variants[2..], "d3d12@6.8"), Err("d3d12-features"));
}

#[test]
fn a_metallib_needs_its_platform_and_version() {
    let macos = |version| json!({ "kind": "metallib", "target": "macos", "os_version": version });
    let variants = [macos("13.0"), macos("15.0")];
    assert_eq!(verdict(&variants, "macos@12.7"), Err("os-too-new"));
    assert_eq!(verdict(&variants, "macos@14.0"), Ok(0));
    assert_eq!(verdict(&variants, "macos@15.0"), Ok(1));
    assert_eq!(verdict(&variants, "ios@18.0"), Err("other-os"));
}
