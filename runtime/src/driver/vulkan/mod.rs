//! Vulkan. A kernel is a compute entry point: its buffers are descriptors, and its scalars are
//! push constants.

#![expect(unsafe_code)]

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use ash::vk;
use kpm_binary::{ShaderInterface, shader_interfaces};
use kpm_format::Code;

use self::context::{Context, Objects};
use self::pipeline::{Pipeline, Shape};
use super::{Call, Driver, DriverError, Loaded, LocalDevice, NoDevice};
use crate::sync::lock;

mod arguments;
mod context;
mod dispatch;
mod features;
mod pipeline;
mod probe;
mod tables;

type Result<T, E = DriverError> = std::result::Result<T, E>;

pub(super) struct Vulkan;

impl Driver for Vulkan {
    fn probe(&self) -> Result<Vec<LocalDevice>, NoDevice> {
        Ok(probe::adapters()?.iter().map(|adapter| adapter.local.clone()).collect())
    }

    fn load(&self, device: &LocalDevice, code: &Code, bytes: &[u8]) -> Result<Box<dyn Loaded>> {
        let context = Context::of(device.ordinal)?;
        // A Vulkan driver checks nothing: using a feature that it lacks is undefined behaviour.
        kpm_resolver::check(&code.clone().into(), &context.adapter.local.profile)
            .map_err(|reason| DriverError(format!("{code} does not load: {reason}")))?;
        let entries = shader_interfaces(bytes).map_err(|error| DriverError(error.to_string()))?;
        let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        let info = vk::ShaderModuleCreateInfo::default().code(&words);
        let mut objects = Objects::new(context);
        // SAFETY: `info` borrows the words, and the device has what they declare.
        let created = unsafe { context.device.create_shader_module(&info, None) };
        let module =
            objects.own("vkCreateShaderModule", created, ash::Device::destroy_shader_module)?;
        Ok(Box::new(Shader { pipelines: Mutex::default(), objects, module, entries }))
    }
}

struct Shader {
    pipelines: Mutex<HashMap<(String, Shape), Arc<Pipeline>>>,
    objects: Objects,
    module: vk::ShaderModule,
    entries: Vec<ShaderInterface>,
}

impl Shader {
    fn pipeline(&self, entry: &ShaderInterface, shape: Shape) -> Result<Arc<Pipeline>> {
        let mut pipelines = lock(&self.pipelines);
        let key = (entry.name.clone(), shape);
        if let Some(pipeline) = pipelines.get(&key) {
            return Ok(pipeline.clone());
        }
        let pipeline = Arc::new(Pipeline::new(self.objects.context, self.module, entry, shape)?);
        pipelines.insert(key, pipeline.clone());
        Ok(pipeline)
    }
}

impl Loaded for Shader {
    unsafe fn launch(&self, call: Call<'_, '_>) -> Result<()> {
        if call.stream.is_some() || call.dynamic_shared_bytes != 0 {
            return Err(DriverError("Vulkan has no streams and no dynamic shared memory".into()));
        }
        let symbol = call.kernel.symbol();
        let entry = (self.entries.iter().find(|entry| entry.name == symbol))
            .ok_or_else(|| DriverError(format!("the module has no entry point `{symbol}`")))?;
        let context = self.objects.context;
        let arguments = arguments::arrange(entry, call.arguments, context.push_constant_bytes())?;
        let shape = Shape { block: call.block, subgroup_size: call.kernel.subgroup_size };
        dispatch::run(context, &*self.pipeline(entry, shape)?, call.grid, arguments)
    }
}

fn failed(call: &str) -> impl Fn(vk::Result) -> DriverError {
    move |error| DriverError(format!("{call} failed: VK_{error:?}"))
}

/// Exceeding a device limit is undefined behaviour, so kpm checks them all first.
fn within(what: &str, amount: impl TryInto<u64>, limit: &str, max: u32) -> Result<()> {
    match amount.try_into().unwrap_or(u64::MAX) {
        amount if amount > max.into() => {
            Err(DriverError(format!("{what} is {amount}, and this device's {limit} is {max}")))
        }
        _ => Ok(()),
    }
}
