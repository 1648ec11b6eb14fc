//! Logical devices, and the objects that are made on them.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ash::prelude::VkResult;
use ash::{Device, vk};

use super::probe::{Adapter, adapters};
use super::{Result, failed, features};
use crate::driver::DriverError;
use crate::sync::lock;

/// Creating a logical device is slow, so all modules share one, which lasts as long as the
/// process. It has every feature enabled that a module can need.
pub(super) struct Context {
    pub(super) adapter: &'static Adapter,
    pub(super) device: Device,
    pub(super) queue: Mutex<vk::Queue>,
    pub(super) memory: vk::PhysicalDeviceMemoryProperties,
}

impl Context {
    pub(super) fn of(ordinal: usize) -> Result<&'static Self> {
        static CONTEXTS: Mutex<BTreeMap<usize, &Context>> = Mutex::new(BTreeMap::new());
        let mut contexts = lock(&CONTEXTS);
        if let Some(context) = contexts.get(&ordinal) {
            return Ok(context);
        }
        let adapter = adapters().map_err(|why| DriverError(why.to_string()))?.get(ordinal);
        let gone = || DriverError(format!("there is no Vulkan device {ordinal}"));
        let context = &*Box::leak(Box::new(Self::new(adapter.ok_or_else(gone)?)?));
        contexts.insert(ordinal, context);
        Ok(context)
    }

    fn new(adapter: &'static Adapter) -> Result<Self> {
        let Adapter { instance, physical, queue_family, .. } = adapter;
        let queues = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(*queue_family)
            .queue_priorities(&[1.0])];
        let extensions: Vec<_> = adapter.extensions.iter().map(|name| name.as_ptr()).collect();
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(&extensions);
        // SAFETY: the queue family, extensions and features are ones that the device reported.
        unsafe {
            let device = features::create_device(instance, *physical, info, &adapter.features)
                .map_err(failed("vkCreateDevice"))?;
            let queue = device.get_device_queue(*queue_family, 0).into();
            let memory = instance.get_physical_device_memory_properties(*physical);
            Ok(Self { adapter, device, queue, memory })
        }
    }

    /// Every pipeline takes this many, so its range covers whatever block the shader declares.
    pub(super) fn push_constant_bytes(&self) -> u32 {
        self.adapter.limits.max_push_constants_size.min(4096) / 4 * 4
    }
}

type Destroy<T> = unsafe fn(&Device, T, Option<&vk::AllocationCallbacks<'_>>);

/// Objects that are destroyed together, newest first. No work that uses them may be pending then.
pub(super) struct Objects {
    pub(super) context: &'static Context,
    destructors: Vec<Box<dyn FnOnce() + Send + Sync>>,
}

impl Objects {
    pub(super) fn new(context: &'static Context) -> Self {
        Self { context, destructors: Vec::new() }
    }

    /// Takes ownership of what `call` has just created.
    pub(super) fn own<T: Copy + Send + Sync + 'static>(
        &mut self,
        call: &str,
        created: VkResult<T>,
        destroy: Destroy<T>,
    ) -> Result<T> {
        let (handle, device) = (created.map_err(failed(call))?, &self.context.device);
        // SAFETY: the handle is this device's, and nothing else destroys it.
        self.destructors.push(Box::new(move || unsafe { destroy(device, handle, None) }));
        Ok(handle)
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        self.destructors.drain(..).rev().for_each(|destroy| destroy());
    }
}
