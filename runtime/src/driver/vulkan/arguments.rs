//! Matching a call's arguments with what a shader declares. A Vulkan driver checks none of this.

use kpm_binary::{Binding, Descriptor, ShaderInterface};
use kpm_format::launch::Scalar;
use kpm_format::text::count;

use super::{Result, within};
use crate::driver::{DriverError, Value};

pub(super) struct Arguments<'a> {
    /// One for each binding that the entry point uses.
    pub(super) buffers: Vec<(Binding, Buffer<'a>)>,
    pub(super) constants: Vec<u8>,
}

pub(super) enum Buffer<'a> {
    Input(&'a [u8]),
    Output(&'a mut [u8]),
}

impl Buffer<'_> {
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Input(bytes) => bytes,
            Self::Output(bytes) => bytes,
        }
    }
}

pub(super) fn arrange<'a>(
    entry: &ShaderInterface,
    values: Vec<Value<'a>>,
    constant_bytes: u32,
) -> Result<Arguments<'a>> {
    let (mut buffers, mut scalars) = (Vec::new(), Vec::new());
    for value in values {
        match value {
            Value::Scalar(scalar, bytes) => scalars.push((scalar, bytes)),
            Value::Input(bytes) => buffers.push(Buffer::Input(bytes)),
            Value::Output(bytes) => buffers.push(Buffer::Output(bytes)),
            Value::Pointer(0, _) => buffers.push(Buffer::Input(&[])),
            Value::Struct(..) => return Err(DriverError("Vulkan takes no struct by value".into())),
            Value::Pointer(..) => {
                return Err(DriverError("Vulkan takes host buffers, not device addresses".into()));
            }
        }
    }
    Ok(Arguments {
        buffers: bind(&entry.bindings, buffers)?,
        constants: push(entry, &scalars, constant_bytes)?,
    })
}

fn bind<'a>(bindings: &[Binding], buffers: Vec<Buffer<'a>>) -> Result<Vec<(Binding, Buffer<'a>)>> {
    let place = |it: &Binding| format!("binding {} of set {}", it.binding, it.set);
    let given = count(buffers.len(), "buffer");
    if let Some(other) = bindings.iter().find(|it| it.used && it.descriptor == Descriptor::Other) {
        let other = place(other);
        return Err(DriverError(format!("{other} is not one buffer, and kpm binds nothing else")));
    }
    if let Some(unbound) = bindings.iter().skip(buffers.len()).find(|it| it.used) {
        let unbound = place(unbound);
        return Err(DriverError(format!(
            "the shader uses {unbound}, and the call has only {given}"
        )));
    }
    // An optimiser removes unused bindings. They are surely the last ones only if there is no gap.
    let gapless = bindings.iter().zip(0..).all(|(it, number)| (it.set, it.binding) == (0, number));
    let can_be_left_out = |buffer: &Buffer<'_>| match buffer {
        Buffer::Input(bytes) => gapless || bytes.is_empty(),
        Buffer::Output(_) => false,
    };
    if !buffers.iter().skip(bindings.len()).all(can_be_left_out) {
        let declared = count(bindings.len(), "binding");
        return Err(DriverError(format!("the shader has {declared}, and the call has {given}")));
    }
    Ok(bindings.iter().copied().zip(buffers).filter(|(binding, _)| binding.used).collect())
}

fn push(entry: &ShaderInterface, scalars: &[(Scalar, [u8; 8])], limit: u32) -> Result<Vec<u8>> {
    let (constants, given) = (&entry.constants, count(scalars.len(), "scalar"));
    // An optimiser removes the whole block, or none of it.
    if scalars.len() > constants.len() && !constants.is_empty() {
        let declared = count(constants.len(), "push constant");
        return Err(DriverError(format!("the shader has {declared}, and the call has {given}")));
    }
    let mut block = vec![0; limit as usize];
    for (index, constant) in constants.iter().enumerate() {
        let offset = constant.offset;
        let refuse = |why| Err(DriverError(format!("the push constant at offset {offset} {why}")));
        match (constant.number, scalars.get(index)) {
            (_, None) if !constant.used => {}
            (None, _) => {
                return refuse("is not a number or a vector, so kpm cannot pass it".into());
            }
            (_, None) => return refuse(format!("is used, and the call has only {given}")),
            (Some(number), Some((scalar, bytes))) => {
                let (start, size) = (offset as usize, scalar.size());
                if (number.bytes as usize, number.is_float) != (size, scalar.is_float()) {
                    let kind = if number.is_float { "float" } else { "integer" };
                    let bits = number.bytes * 8;
                    return refuse(format!("is a {bits}-bit {kind}, and the call passes {scalar}"));
                }
                let end = start.saturating_add(size);
                within("the size of the push constants", end, "maxPushConstantsSize", limit)?;
                block[start..end].copy_from_slice(&bytes[..size]);
            }
        }
    }
    Ok(block)
}
