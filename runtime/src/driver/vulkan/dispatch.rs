//! One launch: copy in, run, copy out. It shares only the queue with other launches.

use ash::Device;
use ash::vk::{self, AccessFlags, BufferUsageFlags, MemoryPropertyFlags, PipelineStageFlags};
use kpm_binary::{Binding, Descriptor};

use super::arguments::{Arguments, Buffer};
use super::context::{Context, Objects};
use super::pipeline::{Pipeline, descriptor_type};
use super::{Result, failed, within};
use crate::driver::DriverError;
use crate::sync::lock;

/// A buffer argument in the device's memory, and its copy in memory that the host can reach.
struct Staged<'a> {
    binding: Binding,
    argument: Buffer<'a>,
    size: u64,
    on_device: vk::Buffer,
    on_host: vk::Buffer,
    mapped: *mut u8,
}

pub(super) fn run(
    context: &'static Context,
    pipeline: &Pipeline,
    grid: [u32; 3],
    arguments: Arguments<'_>,
) -> Result<()> {
    for (blocks, max) in grid.into_iter().zip(context.adapter.limits.max_compute_work_group_count) {
        within("a side of the grid", blocks, "maxComputeWorkGroupCount", max)?;
    }
    let mut objects = Objects::new(context);
    let buffers = arguments.buffers.into_iter();
    let buffers = buffers.map(|(binding, argument)| stage(&mut objects, binding, argument));
    let buffers = buffers.collect::<Result<Vec<_>>>()?;
    let sets = descriptor_sets(&mut objects, pipeline, &buffers)?;
    let commands = begin(&mut objects)?;

    let (device, compute) = (&context.device, vk::PipelineBindPoint::COMPUTE);
    // SAFETY: the commands are being recorded, on this thread alone, and all that they name
    // outlives `submit`. The sets and constants match the pipeline's layout.
    unsafe {
        let copy = |from, to, size| {
            device.cmd_copy_buffer(commands, from, to, &[vk::BufferCopy::default().size(size)]);
        };
        let barrier = |from, to, access| {
            let barriers = [vk::MemoryBarrier::default()
                .src_access_mask(AccessFlags::MEMORY_WRITE)
                .dst_access_mask(access)];
            device.cmd_pipeline_barrier(
                commands,
                from,
                to,
                Default::default(),
                &barriers,
                &[],
                &[],
            );
        };
        let (transfer, shader) = (PipelineStageFlags::TRANSFER, PipelineStageFlags::COMPUTE_SHADER);
        let any_access = AccessFlags::MEMORY_READ | AccessFlags::MEMORY_WRITE;

        buffers.iter().for_each(|it| copy(it.on_host, it.on_device, it.size));
        barrier(transfer, shader, any_access);
        device.cmd_bind_pipeline(commands, compute, pipeline.handle);
        if !sets.is_empty() {
            device.cmd_bind_descriptor_sets(commands, compute, pipeline.layout, 0, &sets, &[]);
        }
        let stage = vk::ShaderStageFlags::COMPUTE;
        device.cmd_push_constants(commands, pipeline.layout, stage, 0, &arguments.constants);
        device.cmd_dispatch(commands, grid[0], grid[1], grid[2]);
        barrier(shader, transfer, any_access);
        let outputs = buffers.iter().filter(|it| matches!(it.argument, Buffer::Output(_)));
        outputs.for_each(|it| copy(it.on_device, it.on_host, it.size));
        barrier(transfer, PipelineStageFlags::HOST, AccessFlags::HOST_READ);
    }
    submit(&mut objects, commands)?;

    for staged in buffers {
        if let Buffer::Output(bytes) = staged.argument {
            // SAFETY: the mapping is coherent and at least this long, and the device has finished.
            unsafe { staged.mapped.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        }
    }
    Ok(())
}

fn stage<'a>(objects: &mut Objects, binding: Binding, argument: Buffer<'a>) -> Result<Staged<'a>> {
    let (context, bytes) = (objects.context, argument.bytes());
    // Vulkan has no empty buffers, and checks a shader's accesses in whole words.
    let size = bytes.len().max(1).next_multiple_of(4);
    let limits = &context.adapter.limits;
    let (usage, limit, max) = match binding.descriptor {
        Descriptor::UniformBuffer => (
            BufferUsageFlags::UNIFORM_BUFFER,
            "maxUniformBufferRange",
            limits.max_uniform_buffer_range,
        ),
        _ => (
            BufferUsageFlags::STORAGE_BUFFER,
            "maxStorageBufferRange",
            limits.max_storage_buffer_range,
        ),
    };
    within("a buffer's size", size, limit, max)?;

    let local = [MemoryPropertyFlags::DEVICE_LOCAL, MemoryPropertyFlags::empty()];
    let (on_device, _) = allocate(objects, size as u64, usage, local)?;
    let visible = MemoryPropertyFlags::HOST_VISIBLE | MemoryPropertyFlags::HOST_COHERENT;
    let visible = [visible | MemoryPropertyFlags::HOST_CACHED, visible];
    let (on_host, memory) = allocate(objects, size as u64, BufferUsageFlags::empty(), visible)?;
    // SAFETY: the memory is visible to the host, not yet mapped, and at least `size` bytes long.
    unsafe {
        let mapped = context.device.map_memory(memory, 0, vk::WHOLE_SIZE, Default::default());
        let mapped = mapped.map_err(failed("vkMapMemory"))?.cast::<u8>();
        mapped.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        mapped.add(bytes.len()).write_bytes(0, size - bytes.len());
        Ok(Staged { binding, argument, size: size as u64, on_device, on_host, mapped })
    }
}

/// A buffer in the first of `kinds` of memory that can hold it.
fn allocate(
    objects: &mut Objects,
    size: u64,
    usage: BufferUsageFlags,
    kinds: [MemoryPropertyFlags; 2],
) -> Result<(vk::Buffer, vk::DeviceMemory)> {
    let Context { device, memory: offered, .. } = objects.context;
    let usage = usage | BufferUsageFlags::TRANSFER_SRC | BufferUsageFlags::TRANSFER_DST;
    let info = vk::BufferCreateInfo::default().size(size).usage(usage);
    // SAFETY: the size is not zero, and the memory is of the size and a type that the buffer asks
    // for.
    unsafe {
        let created = device.create_buffer(&info, None);
        let buffer = objects.own("vkCreateBuffer", created, Device::destroy_buffer)?;
        let needs = device.get_buffer_memory_requirements(buffer);
        // Vulkan lists a memory type before those that only add properties to it.
        let first_type = |kind: &MemoryPropertyFlags| {
            offered.memory_types.iter().zip(0..).find(|(it, index)| {
                needs.memory_type_bits >> index & 1 == 1 && it.property_flags.contains(*kind)
            })
        };
        let (_, index) = (kinds.iter().find_map(first_type))
            .ok_or_else(|| DriverError("the device has no memory that suits a buffer".into()))?;
        let info =
            vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(index);
        let created = device.allocate_memory(&info, None);
        let memory = objects.own("vkAllocateMemory", created, Device::free_memory)?;
        device.bind_buffer_memory(buffer, memory, 0).map_err(failed("vkBindBufferMemory"))?;
        Ok((buffer, memory))
    }
}

fn descriptor_sets(
    objects: &mut Objects,
    pipeline: &Pipeline,
    buffers: &[Staged<'_>],
) -> Result<Vec<vk::DescriptorSet>> {
    if buffers.is_empty() {
        return Ok(Vec::new());
    }
    let device = &objects.context.device;
    let sizes = [Descriptor::StorageBuffer, Descriptor::UniformBuffer].map(|kind| {
        vk::DescriptorPoolSize { ty: descriptor_type(kind), descriptor_count: buffers.len() as u32 }
    });
    let info = vk::DescriptorPoolCreateInfo::default()
        .max_sets(pipeline.set_layouts.len() as u32)
        .pool_sizes(&sizes);
    // SAFETY: the pool has room for every set, and the layouts were made from these bindings.
    unsafe {
        let created = device.create_descriptor_pool(&info, None);
        let pool =
            objects.own("vkCreateDescriptorPool", created, Device::destroy_descriptor_pool)?;
        let info = vk::DescriptorSetAllocateInfo::default()
            .descriptor_pool(pool)
            .set_layouts(&pipeline.set_layouts);
        let sets =
            device.allocate_descriptor_sets(&info).map_err(failed("vkAllocateDescriptorSets"))?;
        for Staged { binding, on_device, size, .. } in buffers {
            let whole = [vk::DescriptorBufferInfo::default().buffer(*on_device).range(*size)];
            let write = vk::WriteDescriptorSet::default()
                .dst_set(sets[binding.set as usize])
                .dst_binding(binding.binding)
                .descriptor_type(descriptor_type(binding.descriptor))
                .buffer_info(&whole);
            device.update_descriptor_sets(&[write], &[]);
        }
        Ok(sets)
    }
}

fn begin(objects: &mut Objects) -> Result<vk::CommandBuffer> {
    let Context { device, adapter, .. } = objects.context;
    let info = vk::CommandPoolCreateInfo::default().queue_family_index(adapter.queue_family);
    // SAFETY: the pool is for the device's one queue, and no other thread sees it.
    unsafe {
        let created = device.create_command_pool(&info, None);
        let pool = objects.own("vkCreateCommandPool", created, Device::destroy_command_pool)?;
        let info =
            vk::CommandBufferAllocateInfo::default().command_pool(pool).command_buffer_count(1);
        let commands =
            device.allocate_command_buffers(&info).map_err(failed("vkAllocateCommandBuffers"))?[0];
        let info = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        device.begin_command_buffer(commands, &info).map_err(failed("vkBeginCommandBuffer"))?;
        Ok(commands)
    }
}

/// Ends the commands, runs them and waits.
fn submit(objects: &mut Objects, commands: vk::CommandBuffer) -> Result<()> {
    let Context { device, queue, .. } = objects.context;
    let batch = [commands];
    // SAFETY: the commands are complete, and the lock gives this thread the queue.
    unsafe {
        device.end_command_buffer(commands).map_err(failed("vkEndCommandBuffer"))?;
        let created = device.create_fence(&vk::FenceCreateInfo::default(), None);
        let fence = objects.own("vkCreateFence", created, Device::destroy_fence)?;
        let queue = lock(queue);
        let info = vk::SubmitInfo::default().command_buffers(&batch);
        device.queue_submit(*queue, &[info], fence).map_err(failed("vkQueueSubmit"))?;
        drop(queue);
        device.wait_for_fences(&[fence], true, u64::MAX).map_err(failed("vkWaitForFences"))
    }
}
