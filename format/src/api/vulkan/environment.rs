//! What each SPIR-V capability and extension requires of a device: the part of the Vulkan
//! specification's appendix "Vulkan Environment for SPIR-V" that compute shaders use.

use crate::MajorMinor;

/// A capability or extension that a module declares, and the Vulkan features that provide it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Need {
    pub(crate) name: &'static str,
    /// A device needs one of these. If empty, every device supports it.
    pub any_of: &'static [&'static str],
}

pub(super) const LOCAL_SIZE_ID: Need = Need { name: "LocalSizeId", any_of: &["maintenance4"] };
pub const SPIRV_1_4: Need = Need { name: "SPIR-V 1.4", any_of: &["VK_KHR_spirv_1_4"] };

#[rustfmt::skip]
const CAPABILITIES: &[(u32, &str, &[&str])] = &[
    (0, "Matrix", &[]),
    (1, "Shader", &[]),
    (9, "Float16", &["shaderFloat16", "VK_AMD_gpu_shader_half_float"]),
    (10, "Float64", &["shaderFloat64"]),
    (11, "Int64", &["shaderInt64"]),
    (12, "Int64Atomics", &["shaderBufferInt64Atomics", "shaderSharedInt64Atomics"]),
    (22, "Int16", &["shaderInt16"]),
    (39, "Int8", &["shaderInt8"]),
    (43, "Sampled1D", &[]),
    (44, "Image1D", &[]),
    (46, "SampledBuffer", &[]),
    (47, "ImageBuffer", &[]),
    (49, "StorageImageExtendedFormats", &[]),
    (50, "ImageQuery", &[]),
    (55, "StorageImageReadWithoutFormat", &[
        "shaderStorageImageReadWithoutFormat", "VK_KHR_format_feature_flags2",
    ]),
    (56, "StorageImageWriteWithoutFormat", &[
        "shaderStorageImageWriteWithoutFormat", "VK_KHR_format_feature_flags2",
    ]),
    (61, "GroupNonUniform", &["VK_SUBGROUP_FEATURE_BASIC_BIT"]),
    (62, "GroupNonUniformVote", &["VK_SUBGROUP_FEATURE_VOTE_BIT"]),
    (63, "GroupNonUniformArithmetic", &["VK_SUBGROUP_FEATURE_ARITHMETIC_BIT"]),
    (64, "GroupNonUniformBallot", &["VK_SUBGROUP_FEATURE_BALLOT_BIT"]),
    (65, "GroupNonUniformShuffle", &["VK_SUBGROUP_FEATURE_SHUFFLE_BIT"]),
    (66, "GroupNonUniformShuffleRelative", &["VK_SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT"]),
    (67, "GroupNonUniformClustered", &["VK_SUBGROUP_FEATURE_CLUSTERED_BIT"]),
    (68, "GroupNonUniformQuad", &["VK_SUBGROUP_FEATURE_QUAD_BIT"]),
    (4423, "SubgroupBallotKHR", &["VK_EXT_shader_subgroup_ballot"]),
    (4428, "WorkgroupMemoryExplicitLayoutKHR", &["workgroupMemoryExplicitLayout"]),
    (4429, "WorkgroupMemoryExplicitLayout8BitAccessKHR", &[
        "workgroupMemoryExplicitLayout8BitAccess",
    ]),
    (4430, "WorkgroupMemoryExplicitLayout16BitAccessKHR", &[
        "workgroupMemoryExplicitLayout16BitAccess",
    ]),
    (4431, "SubgroupVoteKHR", &["VK_EXT_shader_subgroup_vote"]),
    (4433, "StorageBuffer16BitAccess", &["storageBuffer16BitAccess"]),
    (4434, "UniformAndStorageBuffer16BitAccess", &["uniformAndStorageBuffer16BitAccess"]),
    (4435, "StoragePushConstant16", &["storagePushConstant16"]),
    (4441, "VariablePointersStorageBuffer", &["variablePointersStorageBuffer"]),
    (4442, "VariablePointers", &["variablePointers"]),
    (4448, "StorageBuffer8BitAccess", &["storageBuffer8BitAccess"]),
    (4449, "UniformAndStorageBuffer8BitAccess", &["uniformAndStorageBuffer8BitAccess"]),
    (4450, "StoragePushConstant8", &["storagePushConstant8"]),
    (4464, "DenormPreserve", &[
        "shaderDenormPreserveFloat16", "shaderDenormPreserveFloat32", "shaderDenormPreserveFloat64",
    ]),
    (4465, "DenormFlushToZero", &[
        "shaderDenormFlushToZeroFloat16", "shaderDenormFlushToZeroFloat32",
        "shaderDenormFlushToZeroFloat64",
    ]),
    (4466, "SignedZeroInfNanPreserve", &[
        "shaderSignedZeroInfNanPreserveFloat16", "shaderSignedZeroInfNanPreserveFloat32",
        "shaderSignedZeroInfNanPreserveFloat64",
    ]),
    (4467, "RoundingModeRTE", &[
        "shaderRoundingModeRTEFloat16", "shaderRoundingModeRTEFloat32",
        "shaderRoundingModeRTEFloat64",
    ]),
    (4468, "RoundingModeRTZ", &[
        "shaderRoundingModeRTZFloat16", "shaderRoundingModeRTZFloat32",
        "shaderRoundingModeRTZFloat64",
    ]),
    (5301, "ShaderNonUniform", &["VK_EXT_descriptor_indexing"]),
    (5345, "VulkanMemoryModel", &["vulkanMemoryModel"]),
    (5346, "VulkanMemoryModelDeviceScope", &["vulkanMemoryModelDeviceScope"]),
    (5347, "PhysicalStorageBufferAddresses", &["bufferDeviceAddress"]),
    (5357, "CooperativeMatrixNV", &["VK_NV_cooperative_matrix"]),
    (5629, "ExpectAssumeKHR", &["shaderExpectAssume"]),
    (6016, "DotProductInputAll", &["shaderIntegerDotProduct"]),
    (6017, "DotProductInput4x8Bit", &["shaderIntegerDotProduct"]),
    (6018, "DotProductInput4x8BitPacked", &["shaderIntegerDotProduct"]),
    (6019, "DotProduct", &["shaderIntegerDotProduct"]),
    (6022, "CooperativeMatrixKHR", &["cooperativeMatrix"]),
    (6026, "GroupNonUniformRotateKHR", &["shaderSubgroupRotate"]),
    (6029, "FloatControls2", &["shaderFloatControls2"]),
    (6033, "AtomicFloat32AddEXT", &[
        "shaderBufferFloat32AtomicAdd", "shaderSharedFloat32AtomicAdd",
    ]),
    (6034, "AtomicFloat64AddEXT", &[
        "shaderBufferFloat64AtomicAdd", "shaderSharedFloat64AtomicAdd",
    ]),
    (6095, "AtomicFloat16AddEXT", &[
        "shaderBufferFloat16AtomicAdd", "shaderSharedFloat16AtomicAdd",
    ]),
];

#[rustfmt::skip]
const EXTENSIONS: &[(&str, &[&str])] = &[
    ("SPV_AMD_gpu_shader_half_float", &["VK_AMD_gpu_shader_half_float"]),
    ("SPV_EXT_descriptor_indexing", &["VK_EXT_descriptor_indexing"]),
    ("SPV_EXT_physical_storage_buffer", &["VK_EXT_buffer_device_address"]),
    ("SPV_EXT_shader_atomic_float16_add", &["VK_EXT_shader_atomic_float2"]),
    ("SPV_EXT_shader_atomic_float_add", &["VK_EXT_shader_atomic_float"]),
    ("SPV_KHR_16bit_storage", &["VK_KHR_16bit_storage"]),
    ("SPV_KHR_8bit_storage", &["VK_KHR_8bit_storage"]),
    ("SPV_KHR_cooperative_matrix", &["VK_KHR_cooperative_matrix"]),
    ("SPV_KHR_expect_assume", &["VK_KHR_shader_expect_assume"]),
    ("SPV_KHR_float_controls", &["VK_KHR_shader_float_controls"]),
    ("SPV_KHR_float_controls2", &["VK_KHR_shader_float_controls2"]),
    ("SPV_KHR_integer_dot_product", &["VK_KHR_shader_integer_dot_product"]),
    ("SPV_KHR_non_semantic_info", &["VK_KHR_shader_non_semantic_info"]),
    ("SPV_KHR_physical_storage_buffer", &["VK_KHR_buffer_device_address"]),
    ("SPV_KHR_shader_ballot", &["VK_EXT_shader_subgroup_ballot"]),
    ("SPV_KHR_storage_buffer_storage_class", &["VK_KHR_storage_buffer_storage_class"]),
    ("SPV_KHR_subgroup_rotate", &["VK_KHR_shader_subgroup_rotate"]),
    ("SPV_KHR_subgroup_vote", &["VK_EXT_shader_subgroup_vote"]),
    ("SPV_KHR_variable_pointers", &["VK_KHR_variable_pointers"]),
    ("SPV_KHR_vulkan_memory_model", &["VK_KHR_vulkan_memory_model"]),
    ("SPV_KHR_workgroup_memory_explicit_layout", &["VK_KHR_workgroup_memory_explicit_layout"]),
    ("SPV_NV_cooperative_matrix", &["VK_NV_cooperative_matrix"]),
];

/// For each Vulkan minor version: the extensions promoted to core, and the mandatory features.
#[rustfmt::skip]
const GUARANTEES: &[(u16, &[&str])] = &[
    (1, &[
        "VK_KHR_16bit_storage", "VK_KHR_storage_buffer_storage_class", "VK_KHR_variable_pointers",
        "VK_SUBGROUP_FEATURE_BASIC_BIT",
    ]),
    (2, &[
        "VK_EXT_descriptor_indexing", "VK_EXT_scalar_block_layout", "VK_KHR_8bit_storage",
        "VK_KHR_buffer_device_address", "VK_KHR_driver_properties",
        "VK_KHR_shader_atomic_int64", "VK_KHR_shader_float16_int8",
        "VK_KHR_shader_float_controls", "VK_KHR_shader_subgroup_extended_types", "VK_KHR_spirv_1_4",
        "VK_KHR_uniform_buffer_standard_layout", "VK_KHR_vulkan_memory_model",
    ]),
    (3, &[
        "VK_EXT_subgroup_size_control", "VK_KHR_format_feature_flags2", "VK_KHR_maintenance4",
        "VK_KHR_shader_integer_dot_product", "VK_KHR_shader_non_semantic_info",
        "VK_KHR_zero_initialize_workgroup_memory", "bufferDeviceAddress", "maintenance4",
        "shaderIntegerDotProduct", "vulkanMemoryModel", "vulkanMemoryModelDeviceScope",
    ]),
    (4, &[
        "VK_KHR_shader_expect_assume", "VK_KHR_shader_float_controls2",
        "VK_KHR_shader_subgroup_rotate", "shaderExpectAssume", "shaderFloatControls2",
        "shaderInt16", "shaderInt8", "shaderSubgroupRotate", "storageBuffer16BitAccess",
        "storageBuffer8BitAccess",
        "variablePointers", "variablePointersStorageBuffer",
    ]),
];

pub(super) fn capability(number: u32) -> Option<Need> {
    let row = CAPABILITIES.iter().find(|row| row.0 == number);
    row.map(|&(_, name, any_of)| Need { name, any_of })
}

pub(super) fn extension(name: &str) -> Option<Need> {
    EXTENSIONS.iter().find(|row| row.0 == name).map(|&(name, any_of)| Need { name, any_of })
}

/// Every Vulkan name that can decide whether a module loads.
pub(super) fn names() -> impl Iterator<Item = &'static str> + Clone {
    let rows = CAPABILITIES.iter().map(|row| row.2).chain(EXTENSIONS.iter().map(|row| row.1));
    rows.chain([LOCAL_SIZE_ID.any_of, SPIRV_1_4.any_of]).flatten().copied()
}

/// Whether this feature or extension can decide whether a module loads.
pub fn is_known(name: &str) -> bool {
    names().any(|known| known == name)
}

/// Whether every device of this Vulkan version has the feature or extension.
pub fn guaranteed(name: &str, version: MajorMinor) -> bool {
    let since = |minor| version >= MajorMinor::new(1, minor);
    GUARANTEES.iter().any(|&(minor, names)| since(minor) && names.contains(&name))
}
