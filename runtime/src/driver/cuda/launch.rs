//! Queueing a kernel: plainly, cooperatively or in clusters.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr;

use super::api::{self, Api, Attribute, Config, Handle};
use crate::driver::stream_api::Stream;
use crate::driver::{Call, DriverError};

const COOPERATIVE: c_uint = 2; // CU_LAUNCH_ATTRIBUTE_COOPERATIVE
const CLUSTER_SIZE: c_uint = 4; // CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
const ALLOW_LARGE_CLUSTERS: c_int = 14; // CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
const MAX_PORTABLE_CLUSTER: u32 = 8;

/// # Safety
/// The function and the stream are live, and the parameters are those that the function takes.
pub(super) unsafe fn start(
    api: &Api,
    function: Handle,
    call: &Call<'_, '_>,
    stream: Stream,
    parameters: *mut *mut c_void,
) -> Result<(), DriverError> {
    let Call { grid, block, dynamic_shared_bytes, .. } = *call;
    let ([gx, gy, gz], [bx, by, bz], shared) = (grid, block, dynamic_shared_bytes);
    if call.cluster.into_iter().flatten().fold(1, u32::saturating_mul) > MAX_PORTABLE_CLUSTER {
        // SAFETY: the caller vouches for the function.
        let status = unsafe { (api.cuFuncSetAttribute)(function, ALLOW_LARGE_CLUSTERS, 1) };
        api.check("asking for clusters of more than 8 blocks", status)?;
    }
    // The driver applies a cluster size that is in the binary.
    if let Some(cluster) = call.cluster.filter(|_| call.kernel.required_cluster.is_none()) {
        let launch = api::clusters().map_err(|it| DriverError(it.to_string()))?.cuLaunchKernelEx;
        let all = [Attribute::new(CLUSTER_SIZE, &cluster), Attribute::new(COOPERATIVE, &[1])];
        let (attributes, attribute_count) = (all.as_ptr(), 1 + c_uint::from(call.is_cooperative));
        let config =
            Config { grid, block, dynamic_shared_bytes, stream, attributes, attribute_count };
        // SAFETY: the attributes outlive the call, and the caller vouches for the rest.
        let status = unsafe { launch(&config, function, parameters, ptr::null_mut()) };
        api.check("cuLaunchKernelEx", status)
    } else if call.is_cooperative {
        let launch = api.cuLaunchCooperativeKernel;
        // SAFETY: the caller's promise.
        let status =
            unsafe { launch(function, gx, gy, gz, bx, by, bz, shared, stream, parameters) };
        api.check("cuLaunchCooperativeKernel", status)
    } else {
        let (launch, extra) = (api.cuLaunchKernel, ptr::null_mut());
        // SAFETY: the caller's promise.
        let status =
            unsafe { launch(function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra) };
        api.check("cuLaunchKernel", status)
    }
}
