//! Launching under APIs shaped like CUDA's: linear device memory, and a list of pointers to values.

#![expect(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Call, DriverError, Value};

pub(super) type Stream = *mut c_void;

/// The caller has made the device current.
pub(super) trait StreamApi {
    fn allocate(&self, bytes: usize) -> Result<u64, DriverError>;

    /// # Safety
    /// `address` came from [`Self::allocate`], and is not used again.
    unsafe fn free(&self, address: u64);

    /// # Safety
    /// `address` is an allocation of at least `host.len()` bytes.
    unsafe fn upload(&self, address: u64, host: &[u8]) -> Result<(), DriverError>;

    /// # Safety
    /// `address` is an allocation of at least `host.len()` bytes.
    unsafe fn download(&self, host: &mut [u8], address: u64) -> Result<(), DriverError>;

    /// # Safety
    /// `stream` is null or a live stream.
    unsafe fn synchronize(&self, stream: Stream) -> Result<(), DriverError>;
}

struct Allocations<'a, A: StreamApi>(&'a A, Vec<u64>);

impl<A: StreamApi> Allocations<'_, A> {
    fn copy_of(&mut self, host: &[u8]) -> Result<u64, DriverError> {
        // Drivers refuse to allocate zero bytes.
        let address = self.0.allocate(host.len().max(1))?;
        self.1.push(address);
        // SAFETY: it was just allocated with this size.
        unsafe { self.0.upload(address, host) }.map(|()| address)
    }

    /// A number's bits, or a buffer's address. A struct gets the addresses of its buffers.
    fn word_of(&mut self, value: &mut Value<'_>) -> Result<u64, DriverError> {
        match value {
            Value::Scalar(_, bytes) => Ok(u64::from_ne_bytes(*bytes)),
            Value::Pointer(address, _) => Ok(*address),
            Value::Input(host) => self.copy_of(host),
            Value::Output(host) => self.copy_of(host),
            Value::Struct(bytes, buffers) => {
                for (offset, buffer) in buffers {
                    bytes[*offset..][..8].copy_from_slice(&self.word_of(buffer)?.to_le_bytes());
                }
                Ok(0)
            }
        }
    }

    /// `addresses` has those of the copies, in the order that `word_of` made them.
    fn copy_back(
        &self,
        value: &mut Value<'_>,
        addresses: &mut impl Iterator<Item = u64>,
    ) -> Result<(), DriverError> {
        match value {
            Value::Input(_) => _ = addresses.next(),
            Value::Output(host) => {
                // SAFETY: `copy_of` allocated it with this size.
                addresses.next().map(|at| unsafe { self.0.download(host, at) }).transpose()?;
            }
            Value::Struct(_, buffers) => {
                buffers.iter_mut().try_for_each(|(_, it)| self.copy_back(it, addresses))?;
            }
            Value::Scalar(..) | Value::Pointer(..) => {}
        }
        Ok(())
    }
}

impl<A: StreamApi> Drop for Allocations<'_, A> {
    fn drop(&mut self) {
        // SAFETY: each address came from `allocate`, and this is its last use.
        self.1.iter().for_each(|address| unsafe { self.0.free(*address) });
    }
}

/// Launches the kernels of one module.
#[derive(Default)]
pub(super) struct Launcher {
    has_queued: AtomicBool,
}

impl Launcher {
    /// Whether a launch returned without waiting. No driver promises to wait before it unloads.
    pub(super) fn may_be_running(&self) -> bool {
        self.has_queued.load(Ordering::Relaxed)
    }

    /// Copies host buffers in, has `start` queue the kernel with its parameters, and copies back.
    ///
    /// # Safety
    /// The call's stream, if it has one, is live.
    pub(super) unsafe fn launch<A: StreamApi>(
        &self,
        api: &A,
        mut call: Call<'_, '_>,
        start: impl FnOnce(&Call<'_, '_>, Stream, *mut *mut c_void) -> Result<(), DriverError>,
    ) -> Result<(), DriverError> {
        let mut allocations = Allocations(api, Vec::new());
        let words = call.arguments.iter_mut().map(|value| allocations.word_of(value));
        let mut words: Vec<u64> = words.collect::<Result<_, _>>()?;
        let parameter = |(value, word): (&mut Value<'_>, &mut u64)| match value {
            Value::Struct(bytes, _) => bytes.as_mut_ptr().cast(),
            _ => ptr::from_mut(word).cast(),
        };
        let mut parameters: Vec<*mut c_void> =
            call.arguments.iter_mut().zip(&mut words).map(parameter).collect();
        let (stream, has_copies) =
            (call.stream.unwrap_or(ptr::null_mut()), !allocations.1.is_empty());
        if has_copies && !stream.is_null() {
            // SAFETY: null is the default stream, where the uploads may still be under way.
            unsafe { api.synchronize(ptr::null_mut()) }?;
        }
        start(&call, stream, parameters.as_mut_ptr())?;
        if has_copies || call.stream.is_none() {
            // SAFETY: the caller vouches for the stream.
            unsafe { api.synchronize(stream) }?;
        } else {
            self.has_queued.store(true, Ordering::Relaxed);
        }
        let mut addresses = allocations.1.iter().copied();
        call.arguments.iter_mut().try_for_each(|it| allocations.copy_back(it, &mut addresses))
    }
}
