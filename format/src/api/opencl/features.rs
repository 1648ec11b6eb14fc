//! What a device must offer for each SPIR-V capability and extension, from the OpenCL SPIR-V
//! environment specification. `__opencl_c_` features stand for the device queries of the same name.

use crate::MajorMinor;

/// A capability or extension of SPIR-V.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feature {
    pub name: &'static str,
    /// A device needs one of these. If empty, any device that accepts SPIR-V supports it.
    pub needs: &'static [&'static str],
}

const INT64: &str = "__opencl_c_int64";
const IMAGES: &str = "__opencl_c_images";
const GENERIC: &str = "__opencl_c_generic_address_space";
const COLLECTIVES: &str = "__opencl_c_work_group_collective_functions";
const SUBGROUPS: &str = "__opencl_c_subgroups";
const PIPES: &str = "__opencl_c_pipes";
const ENQUEUE: &str = "__opencl_c_device_enqueue";
const FLOAT_ATOMICS: &[&str] = &["cl_ext_float_atomics"];
const DOT_PRODUCT: &[&str] = &["cl_khr_integer_dot_product"];

#[rustfmt::skip]
const CAPABILITIES: &[(u32, &str, &[&str])] = &[
    (4, "Addresses", &[]), (5, "Linkage", &[]), (6, "Kernel", &[]), (7, "Vector16", &[]),
    (8, "Float16Buffer", &[]), (22, "Int16", &[]), (39, "Int8", &[]),
    (9, "Float16", &["cl_khr_fp16"]),
    (10, "Float64", &["cl_khr_fp64"]),
    (11, "Int64", &[INT64]),
    (12, "Int64Atomics", &["cl_khr_int64_base_atomics"]),
    (13, "ImageBasic", &[IMAGES]), (20, "LiteralSampler", &[IMAGES]),
    (43, "Sampled1D", &[IMAGES]), (44, "Image1D", &[IMAGES]),
    (46, "SampledBuffer", &[IMAGES]), (47, "ImageBuffer", &[IMAGES]),
    (14, "ImageReadWrite", &["__opencl_c_read_write_images"]),
    (15, "ImageMipmap", &["cl_khr_mipmap_image"]),
    (17, "Pipes", &[PIPES]),
    (18, "Groups", &[COLLECTIVES, SUBGROUPS, "cl_khr_subgroups", "cl_intel_subgroups"]),
    (19, "DeviceEnqueue", &[ENQUEUE]),
    (38, "GenericPointer", &[GENERIC]),
    (58, "SubgroupDispatch", &[SUBGROUPS, "cl_khr_subgroups", "cl_intel_required_subgroup_size"]),
    (62, "GroupNonUniformVote", &["cl_khr_subgroup_non_uniform_vote"]),
    (63, "GroupNonUniformArithmetic", &["cl_khr_subgroup_non_uniform_arithmetic"]),
    (64, "GroupNonUniformBallot", &["cl_khr_subgroup_ballot"]),
    (65, "GroupNonUniformShuffle", &["cl_khr_subgroup_shuffle"]),
    (66, "GroupNonUniformShuffleRelative", &["cl_khr_subgroup_shuffle_relative"]),
    (67, "GroupNonUniformClustered", &["cl_khr_subgroup_clustered_reduce"]),
    (5568, "SubgroupShuffleINTEL", &["cl_intel_subgroups"]),
    (5569, "SubgroupBufferBlockIOINTEL", &["cl_intel_subgroups"]),
    (5612, "AtomicFloat32MinMaxEXT", FLOAT_ATOMICS),
    (5613, "AtomicFloat64MinMaxEXT", FLOAT_ATOMICS),
    (6033, "AtomicFloat32AddEXT", FLOAT_ATOMICS), (6034, "AtomicFloat64AddEXT", FLOAT_ATOMICS),
    (6017, "DotProductInput4x8Bit", DOT_PRODUCT),
    (6018, "DotProductInput4x8BitPacked", DOT_PRODUCT),
    (6019, "DotProduct", DOT_PRODUCT),
    (6026, "GroupNonUniformRotateKHR", &["cl_khr_subgroup_rotate"]),
];

const EXTENSIONS: &[(&str, &[&str])] = &[
    ("SPV_EXT_shader_atomic_float_add", FLOAT_ATOMICS),
    ("SPV_EXT_shader_atomic_float_min_max", FLOAT_ATOMICS),
    ("SPV_INTEL_subgroups", &["cl_intel_subgroups"]),
    ("SPV_KHR_bit_instructions", &["cl_khr_extended_bit_ops"]),
    ("SPV_KHR_expect_assume", &["cl_khr_expect_assume"]),
    ("SPV_KHR_integer_dot_product", DOT_PRODUCT),
    ("SPV_KHR_linkonce_odr", &["cl_khr_spirv_linkonce_odr"]),
    ("SPV_KHR_no_integer_wrap_decoration", &["cl_khr_spirv_no_integer_wrap_decoration"]),
    ("SPV_KHR_subgroup_rotate", &["cl_khr_subgroup_rotate"]),
];

impl Feature {
    pub fn capability(number: u32) -> Option<Self> {
        CAPABILITIES
            .iter()
            .find(|row| row.0 == number)
            .map(|&(_, name, needs)| Self { name, needs })
    }

    pub fn extension(name: &str) -> Option<Self> {
        EXTENSIONS.iter().find(|row| row.0 == name).map(|&(name, needs)| Self { name, needs })
    }
}

/// Whether any SPIR-V needs this OpenCL extension or feature.
pub fn decides_loading(offered: &str) -> bool {
    let needs = CAPABILITIES.iter().map(|row| row.2).chain(EXTENSIONS.iter().map(|row| row.1));
    needs.flatten().any(|needed| *needed == offered)
}

/// What every full-profile device of this version has. OpenCL 3.0 made 2.x's features optional.
pub(super) fn guaranteed_by(version: MajorMinor) -> impl Iterator<Item = &'static str> {
    let second = (version.major == 2).then_some([GENERIC, COLLECTIVES, PIPES, ENQUEUE]);
    second.into_iter().flatten().chain([INT64])
}
