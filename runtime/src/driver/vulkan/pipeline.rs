//! One entry point, compiled for one shape of workgroup.

use std::collections::BTreeMap;
use std::ffi::CString;

use ash::{Device, vk};
use kpm_binary::{Descriptor, ShaderInterface};

use super::context::{Context, Objects};
use super::probe::Adapter;
use super::{Result, within};
use crate::driver::DriverError;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Shape {
    pub(super) block: [u32; 3],
    pub(super) subgroup_size: Option<u32>,
}

pub(super) struct Pipeline {
    pub(super) handle: vk::Pipeline,
    pub(super) layout: vk::PipelineLayout,
    /// Indexed by descriptor set number.
    pub(super) set_layouts: Vec<vk::DescriptorSetLayout>,
    _objects: Objects,
}

pub(super) fn descriptor_type(descriptor: Descriptor) -> vk::DescriptorType {
    match descriptor {
        Descriptor::UniformBuffer => vk::DescriptorType::UNIFORM_BUFFER,
        _ => vk::DescriptorType::STORAGE_BUFFER,
    }
}

impl Pipeline {
    pub(super) fn new(
        context: &'static Context,
        module: vk::ShaderModule,
        entry: &ShaderInterface,
        shape: Shape,
    ) -> Result<Self> {
        let (device, adapter) = (&context.device, context.adapter);
        let constants = specialize(entry, shape.block)?;
        check_limits(adapter, entry, shape)?;

        let mut objects = Objects::new(context);
        let set_layouts = set_layouts(&mut objects, entry)?;
        let ranges = [vk::PushConstantRange::default()
            .stage_flags(vk::ShaderStageFlags::COMPUTE)
            .size(context.push_constant_bytes())];
        let info = vk::PipelineLayoutCreateInfo::default()
            .set_layouts(&set_layouts)
            .push_constant_ranges(&ranges);
        // SAFETY: the sets and the range are within the device's limits.
        let created = unsafe { device.create_pipeline_layout(&info, None) };
        let layout =
            objects.own("vkCreatePipelineLayout", created, Device::destroy_pipeline_layout)?;

        let data: Vec<_> = constants.values().flat_map(|threads| threads.to_ne_bytes()).collect();
        let map: Vec<_> = (constants.keys().zip((0..).step_by(4)))
            .map(|(&constant_id, offset)| vk::SpecializationMapEntry {
                constant_id,
                offset,
                size: 4,
            })
            .collect();
        let specialization = vk::SpecializationInfo::default().map_entries(&map).data(&data);
        let name = CString::new(&*entry.name).unwrap_or_default();
        let mut request = vk::PipelineShaderStageRequiredSubgroupSizeCreateInfo::default();
        let mut stage = vk::PipelineShaderStageCreateInfo::default()
            .stage(vk::ShaderStageFlags::COMPUTE)
            .module(module)
            .name(&name)
            .specialization_info(&specialization);
        if let Some(size) = shape.subgroup_size
            && adapter.subgroups.most_when_requested.is_some()
        {
            request.required_subgroup_size = size;
            stage = stage.push_next(&mut request);
            if adapter.features.contains("computeFullSubgroups")
                && shape.block[0].is_multiple_of(size)
            {
                stage = stage.flags(vk::PipelineShaderStageCreateFlags::REQUIRE_FULL_SUBGROUPS);
            }
        }
        let info = vk::ComputePipelineCreateInfo::default().stage(stage).layout(layout);
        // SAFETY: the layout has every resource that the entry point uses, and the limits hold.
        let created =
            unsafe { device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None) };
        let created = created.map(|pipelines| pipelines[0]).map_err(|(_, error)| error);
        let handle = objects.own("vkCreateComputePipelines", created, Device::destroy_pipeline)?;
        Ok(Self { handle, layout, set_layouts, _objects: objects })
    }
}

/// The specialization constants that make the workgroup `block`.
fn specialize(entry: &ShaderInterface, block: [u32; 3]) -> Result<BTreeMap<u32, u32>> {
    let mut constants = BTreeMap::new();
    let mut threads = block.into_iter();
    let granted = entry.block.map(|extent| match (extent.constant, threads.next()) {
        (Some(id), Some(wanted)) => *constants.entry(id).or_insert(wanted.max(1)),
        _ => extent.threads,
    });
    if granted != block {
        return Err(DriverError(format!("the shader's block is {granted:?}, not {block:?}")));
    }
    Ok(constants)
}

fn check_limits(adapter: &Adapter, entry: &ShaderInterface, shape: Shape) -> Result<()> {
    let limits = &adapter.limits;
    for (threads, max) in shape.block.into_iter().zip(limits.max_compute_work_group_size) {
        within("a side of the block", threads, "maxComputeWorkGroupSize", max)?;
    }
    let threads: u128 = shape.block.into_iter().map(u128::from).product();
    let max = limits.max_compute_work_group_invocations;
    within("the block's size", threads, "maxComputeWorkGroupInvocations", max)?;
    let (bytes, max) = (entry.shared_bytes.unwrap_or(0), limits.max_compute_shared_memory_size);
    within("the shared memory", bytes, "maxComputeSharedMemorySize", max)?;

    let used = |kind| entry.bindings.iter().filter(|it| it.used && it.descriptor == kind).count();
    let max = limits.max_per_stage_descriptor_storage_buffers;
    let storage = used(Descriptor::StorageBuffer);
    within("the number of storage buffers", storage, "maxPerStageDescriptorStorageBuffers", max)?;
    let max = limits.max_per_stage_descriptor_uniform_buffers;
    let uniform = used(Descriptor::UniformBuffer);
    within("the number of uniform buffers", uniform, "maxPerStageDescriptorUniformBuffers", max)?;

    let Some(size) = shape.subgroup_size else { return Ok(()) };
    if !adapter.subgroups.sizes.contains(&size) {
        return Err(DriverError(format!("this device cannot grant subgroups of {size}")));
    }
    let max = adapter.subgroups.most_when_requested.unwrap_or(u32::MAX);
    let subgroups = threads.div_ceil(size.max(1).into());
    within("the number of subgroups", subgroups, "maxComputeWorkgroupSubgroups", max)
}

fn set_layouts(
    objects: &mut Objects,
    entry: &ShaderInterface,
) -> Result<Vec<vk::DescriptorSetLayout>> {
    let context = objects.context;
    let used = || entry.bindings.iter().filter(|binding| binding.used);
    let sets = used().map(|binding| binding.set.saturating_add(1)).max().unwrap_or(0);
    let max = context.adapter.limits.max_bound_descriptor_sets;
    within("the number of descriptor sets", sets, "maxBoundDescriptorSets", max)?;
    let layout = |set| {
        let bindings = used().filter(|it| it.set == set).map(|it| {
            vk::DescriptorSetLayoutBinding::default()
                .binding(it.binding)
                .descriptor_type(descriptor_type(it.descriptor))
                .descriptor_count(1)
                .stage_flags(vk::ShaderStageFlags::COMPUTE)
        });
        let bindings: Vec<_> = bindings.collect();
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        // SAFETY: `info` borrows the bindings, whose numbers differ.
        let created = unsafe { context.device.create_descriptor_set_layout(&info, None) };
        objects.own("vkCreateDescriptorSetLayout", created, Device::destroy_descriptor_set_layout)
    };
    (0..sets).map(layout).collect()
}
