//! The optional features that kpm asks about and enables, in one table.

use std::collections::BTreeSet;

use ash::prelude::VkResult;
use ash::{Instance, vk};

pub(super) type Features = BTreeSet<&'static str>;

macro_rules! feature_table {
    (
        core { $($core_field:ident: $core_name:literal,)+ }
        $($group:ident: $type:ident, $extension:literal { $($field:ident: $name:literal,)+ })+
    ) => {
        /// The extensions that provide the features.
        pub(super) const EXTENSIONS: &[&str] = &[$($extension),+];

        /// The features that a device supports. `offers` says whether it has an extension.
        pub(super) fn query(
            instance: &Instance,
            physical: vk::PhysicalDevice,
            offers: impl Fn(&str) -> bool,
        ) -> Features {
            let mut found = Features::new();
            // SAFETY: the device belongs to the instance.
            let core = unsafe { instance.get_physical_device_features(physical) };
            $(found.extend((core.$core_field == vk::TRUE).then_some($core_name));)+
            $(if offers($extension) {
                let mut $group = vk::$type::default();
                let mut chain = vk::PhysicalDeviceFeatures2::default().push_next(&mut $group);
                // SAFETY: the device knows this structure, and so has at least Vulkan 1.1.
                unsafe { instance.get_physical_device_features2(physical, &mut chain) };
                $(found.extend(($group.$field == vk::TRUE).then_some($name));)+
            })+
            found
        }

        /// # Safety
        /// `info` must be valid for the device, and `features` must come from [`query`].
        pub(super) unsafe fn create_device(
            instance: &Instance,
            physical: vk::PhysicalDevice,
            info: vk::DeviceCreateInfo<'_>,
            features: &Features,
        ) -> VkResult<ash::Device> {
            let core = vk::PhysicalDeviceFeatures::default()
                $(.$core_field(features.contains($core_name)))+;
            $(let mut $group = vk::$type::default()$(.$field(features.contains($name)))+;)+
            let mut info = info.enabled_features(&core);
            $(if [$($name),+].iter().any(|name| features.contains(name)) {
                info = info.push_next(&mut $group);
            })+
            // SAFETY: the caller vouches for `info`, and only supported features were added.
            unsafe { instance.create_device(physical, &info, None) }
        }
    };
}

feature_table! {
    core {
        // Keeps a shader that overruns a buffer from touching other memory.
        robust_buffer_access: "robustBufferAccess",
        shader_float64: "shaderFloat64",
        shader_int16: "shaderInt16",
        shader_int64: "shaderInt64",
        shader_storage_image_read_without_format: "shaderStorageImageReadWithoutFormat",
        shader_storage_image_write_without_format: "shaderStorageImageWriteWithoutFormat",
    }
    storage16: PhysicalDevice16BitStorageFeatures, "VK_KHR_16bit_storage" {
        storage_buffer16_bit_access: "storageBuffer16BitAccess",
        uniform_and_storage_buffer16_bit_access: "uniformAndStorageBuffer16BitAccess",
        storage_push_constant16: "storagePushConstant16",
    }
    storage8: PhysicalDevice8BitStorageFeatures, "VK_KHR_8bit_storage" {
        storage_buffer8_bit_access: "storageBuffer8BitAccess",
        uniform_and_storage_buffer8_bit_access: "uniformAndStorageBuffer8BitAccess",
        storage_push_constant8: "storagePushConstant8",
    }
    narrow: PhysicalDeviceShaderFloat16Int8Features, "VK_KHR_shader_float16_int8" {
        shader_float16: "shaderFloat16",
        shader_int8: "shaderInt8",
    }
    pointers: PhysicalDeviceVariablePointersFeatures, "VK_KHR_variable_pointers" {
        variable_pointers: "variablePointers",
        variable_pointers_storage_buffer: "variablePointersStorageBuffer",
    }
    addresses: PhysicalDeviceBufferDeviceAddressFeatures, "VK_KHR_buffer_device_address" {
        buffer_device_address: "bufferDeviceAddress",
    }
    model: PhysicalDeviceVulkanMemoryModelFeatures, "VK_KHR_vulkan_memory_model" {
        vulkan_memory_model: "vulkanMemoryModel",
        vulkan_memory_model_device_scope: "vulkanMemoryModelDeviceScope",
    }
    atomic64: PhysicalDeviceShaderAtomicInt64Features, "VK_KHR_shader_atomic_int64" {
        shader_buffer_int64_atomics: "shaderBufferInt64Atomics",
        shader_shared_int64_atomics: "shaderSharedInt64Atomics",
    }
    atomic_float: PhysicalDeviceShaderAtomicFloatFeaturesEXT, "VK_EXT_shader_atomic_float" {
        shader_buffer_float32_atomics: "shaderBufferFloat32Atomics",
        shader_buffer_float32_atomic_add: "shaderBufferFloat32AtomicAdd",
        shader_buffer_float64_atomics: "shaderBufferFloat64Atomics",
        shader_buffer_float64_atomic_add: "shaderBufferFloat64AtomicAdd",
        shader_shared_float32_atomics: "shaderSharedFloat32Atomics",
        shader_shared_float32_atomic_add: "shaderSharedFloat32AtomicAdd",
        shader_shared_float64_atomics: "shaderSharedFloat64Atomics",
        shader_shared_float64_atomic_add: "shaderSharedFloat64AtomicAdd",
    }
    atomic_half: PhysicalDeviceShaderAtomicFloat2FeaturesEXT, "VK_EXT_shader_atomic_float2" {
        shader_buffer_float16_atomic_add: "shaderBufferFloat16AtomicAdd",
        shader_shared_float16_atomic_add: "shaderSharedFloat16AtomicAdd",
    }
    dot: PhysicalDeviceShaderIntegerDotProductFeatures, "VK_KHR_shader_integer_dot_product" {
        shader_integer_dot_product: "shaderIntegerDotProduct",
    }
    matrix: PhysicalDeviceCooperativeMatrixFeaturesKHR, "VK_KHR_cooperative_matrix" {
        cooperative_matrix: "cooperativeMatrix",
    }
    // Its feature has the same name as the one above, so it uses the extension's name.
    matrix_nv: PhysicalDeviceCooperativeMatrixFeaturesNV, "VK_NV_cooperative_matrix" {
        cooperative_matrix: "VK_NV_cooperative_matrix",
    }
    workgroup: PhysicalDeviceWorkgroupMemoryExplicitLayoutFeaturesKHR,
    "VK_KHR_workgroup_memory_explicit_layout" {
        workgroup_memory_explicit_layout: "workgroupMemoryExplicitLayout",
        workgroup_memory_explicit_layout8_bit_access: "workgroupMemoryExplicitLayout8BitAccess",
        workgroup_memory_explicit_layout16_bit_access: "workgroupMemoryExplicitLayout16BitAccess",
        workgroup_memory_explicit_layout_scalar_block_layout:
            "workgroupMemoryExplicitLayoutScalarBlockLayout",
    }
    zeroed: PhysicalDeviceZeroInitializeWorkgroupMemoryFeatures,
    "VK_KHR_zero_initialize_workgroup_memory" {
        shader_zero_initialize_workgroup_memory: "shaderZeroInitializeWorkgroupMemory",
    }
    scalar_layout: PhysicalDeviceScalarBlockLayoutFeatures, "VK_EXT_scalar_block_layout" {
        scalar_block_layout: "scalarBlockLayout",
    }
    uniform_layout: PhysicalDeviceUniformBufferStandardLayoutFeatures,
    "VK_KHR_uniform_buffer_standard_layout" {
        uniform_buffer_standard_layout: "uniformBufferStandardLayout",
    }
    size_control: PhysicalDeviceSubgroupSizeControlFeatures, "VK_EXT_subgroup_size_control" {
        subgroup_size_control: "subgroupSizeControl",
        compute_full_subgroups: "computeFullSubgroups",
    }
    subgroup_types: PhysicalDeviceShaderSubgroupExtendedTypesFeatures,
    "VK_KHR_shader_subgroup_extended_types" {
        shader_subgroup_extended_types: "shaderSubgroupExtendedTypes",
    }
    rotate: PhysicalDeviceShaderSubgroupRotateFeaturesKHR, "VK_KHR_shader_subgroup_rotate" {
        shader_subgroup_rotate: "shaderSubgroupRotate",
        shader_subgroup_rotate_clustered: "shaderSubgroupRotateClustered",
    }
    expect: PhysicalDeviceShaderExpectAssumeFeaturesKHR, "VK_KHR_shader_expect_assume" {
        shader_expect_assume: "shaderExpectAssume",
    }
    float_controls: PhysicalDeviceShaderFloatControls2FeaturesKHR, "VK_KHR_shader_float_controls2" {
        shader_float_controls2: "shaderFloatControls2",
    }
    maintenance: PhysicalDeviceMaintenance4Features, "VK_KHR_maintenance4" {
        maintenance4: "maintenance4",
    }
}
