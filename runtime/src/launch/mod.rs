//! What a caller gives to a launch, and checking it against what the kernel declares.

mod argument;
mod assumptions;
mod values;

use std::ffi::c_void;
use std::ptr;

use kpm_format::api::Api;
use kpm_format::kernel::Kernel;
use kpm_format::{Code, Error, Result};

pub use self::argument::{Argument, argument_from_bytes, argument_of};
use crate::driver::Call;

/// The shape of one launch. What it leaves out comes from the kernel's declaration.
#[derive(Clone, Copy, Debug)]
#[must_use = "each setter returns a new `Launch`, and leaves the old one as it was"]
pub struct Launch {
    grid: [u32; 3],
    block: Option<[u32; 3]>,
    dynamic_shared_bytes: Option<u32>,
    cluster: Option<[u32; 3]>,
    is_cooperative: bool,
    /// Its address, which keeps a launch `Send` and `Sync`.
    stream: Option<usize>,
}

impl Launch {
    /// A launch of this many blocks. An empty grid does nothing. For any other, a CPU kernel is
    /// called once.
    pub fn grid(grid: [u32; 3]) -> Self {
        Self {
            grid,
            block: None,
            dynamic_shared_bytes: None,
            cluster: None,
            is_cooperative: false,
            stream: None,
        }
    }

    /// Sets the threads in each block.
    pub fn block(self, block: [u32; 3]) -> Self {
        Self { block: Some(block), ..self }
    }

    /// Sets the dynamic shared memory of each block.
    pub fn dynamic_shared_bytes(self, bytes: u32) -> Self {
        Self { dynamic_shared_bytes: Some(bytes), ..self }
    }

    /// Sets the blocks in each cluster, on NVIDIA GPUs from sm_90 on.
    pub fn cluster(self, cluster: [u32; 3]) -> Self {
        Self { cluster: Some(cluster), ..self }
    }

    /// Runs all blocks at once, or fails. A kernel that is known to need this gets it anyway.
    pub fn cooperative(self) -> Self {
        Self { is_cooperative: true, ..self }
    }

    /// Queues the kernel on a CUDA or HIP stream. Unless an argument is a slice, the launch then
    /// returns without waiting.
    pub fn stream(self, stream: *mut c_void) -> Self {
        Self { stream: Some(stream.expose_provenance()), ..self }
    }
}

/// Adds what the bytes say of clusters and `grid.sync()`, which a release need not have recorded.
pub fn add_binary_facts(kernels: &mut [Kernel], code: &Code, bytes: &[u8]) {
    if !matches!(code, Code::Cubin(_) | Code::Ptx(_) | Code::Hsaco(_)) {
        return;
    }
    let entries = kpm_binary::entries(bytes).unwrap_or_default();
    let Some(Ok((_, inspected))) = entries.first().map(|entry| entry.read()) else { return };
    for kernel in kernels {
        if let Ok(at) = inspected.kernels.binary_search_by(|it| (*it.name).cmp(kernel.symbol())) {
            let Kernel { required_cluster, needs_cluster, syncs_grid, .. } = inspected.kernels[at];
            (kernel.required_cluster, kernel.needs_cluster) = (required_cluster, needs_cluster);
            kernel.syncs_grid = syncs_grid;
        }
    }
}

/// Checks a launch against everything that is known of the kernel, and adds its hidden arguments.
/// `None` if the grid is empty.
pub fn bind<'k, 'a>(
    kernel: &'k Kernel,
    api: Api,
    launch: Launch,
    given: Vec<Argument<'a>>,
) -> Result<Option<Call<'k, 'a>>> {
    let call = || {
        let arguments = values::bind(kernel, given)?;
        if launch.grid.contains(&0) {
            return Ok(None);
        }
        assumptions::check(kernel, api, &arguments)?;
        let declared_shared_bytes = kernel.launch.dynamic_shared_bytes;
        Ok(Some(Call {
            kernel,
            grid: grid_size(kernel, launch)?,
            block: block_size(kernel, api, launch)?,
            cluster: cluster_size(kernel, api, launch)?,
            is_cooperative: is_cooperative(kernel, api, launch)?,
            dynamic_shared_bytes: launch.dynamic_shared_bytes.unwrap_or(declared_shared_bytes),
            stream: launch.stream.map(ptr::with_exposed_provenance_mut),
            arguments,
        }))
    };
    call().map_err(|error: Error| error.context(format!("cannot launch `{}`", kernel.name)))
}

fn grid_size(kernel: &Kernel, launch: Launch) -> Result<[u32; 3]> {
    let mut grid = launch.grid;
    for (size, factor) in grid.iter_mut().zip(kernel.launch.grid_multiplier.unwrap_or([1; 3])) {
        *size = size.checked_mul(factor).ok_or_else(|| {
            Error::usage(format!("{size} times its grid multiplier {factor} is past 2^32"))
        })?;
    }
    Ok(grid)
}

fn block_size(kernel: &Kernel, api: Api, launch: Launch) -> Result<[u32; 3]> {
    if api == Api::Cpu {
        return Ok([1; 3]);
    }
    let block = launch.block.or(kernel.launch.block).or(kernel.required_block);
    let block =
        block.ok_or_else(|| Error::usage("it declares no block size, and none was given"))?;
    let threads = block.iter().map(|size| u128::from(*size)).product::<u128>();
    Err(Error::usage(match (kernel.required_block, kernel.max_threads) {
        _ if threads == 0 => "the block must have no size of zero".into(),
        (Some(required), _) if required != block => {
            format!("it requires the block {required:?}, and was given {block:?}")
        }
        (_, Some(max)) if threads > max.into() => {
            format!("it takes at most {max} threads in a block, and was given {threads}")
        }
        _ => return Ok(block),
    }))
}

fn cluster_size(kernel: &Kernel, api: Api, launch: Launch) -> Result<Option<[u32; 3]>> {
    let cluster = launch.cluster.or(kernel.cluster());
    let is_fixed = kernel.required_cluster.is_some() || kernel.launch.grid_multiplier.is_some();
    Err(Error::usage(match (cluster, kernel.cluster()) {
        _ if api == Api::Cpu => return Ok(None),
        (None, _) if kernel.needs_cluster => "it needs a cluster size, and none was given".into(),
        (None, _) => return Ok(None),
        (Some(given), Some(required)) if is_fixed && given != required => {
            format!("it requires the cluster {required:?}, and was given {given:?}")
        }
        (Some(given), _) if given.contains(&0) => "the cluster must have no size of zero".into(),
        _ if api != Api::Cuda => format!("it runs in clusters, which kpm cannot do under {api}"),
        _ => return Ok(cluster),
    }))
}

fn is_cooperative(kernel: &Kernel, api: Api, launch: Launch) -> Result<bool> {
    let is_cooperative = launch.is_cooperative || kernel.is_cooperative();
    if is_cooperative && !matches!(api, Api::Cuda | Api::Hip | Api::Cpu) {
        return Err(Error::usage(format!("it needs a cooperative launch, which {api} lacks")));
    }
    Ok(is_cooperative)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(arguments: &[&str]) -> Kernel {
        let mut kernel = Kernel { name: "k".into(), ..Kernel::default() };
        kernel.launch.arguments = Some(arguments.iter().map(|it| it.parse().unwrap()).collect());
        kernel.launch.block = Some([32, 1, 1]);
        kernel
    }

    fn refusal(kernel: &Kernel, api: Api, arguments: Vec<Argument>) -> Option<String> {
        let error = bind(kernel, api, Launch::grid([1; 3]), arguments).err()?;
        Some(error.message.replace("cannot launch `k`\n", ""))
    }

    #[test]
    fn arguments_are_checked_before_any_driver_sees_them() {
        let (kernel, mut y) = (kernel(&["a: f32", "y: *f32"]), [0f32; 4]);
        let refusal = |arguments: Vec<Argument>| refusal(&kernel, Api::Cuda, arguments).unwrap();
        assert_eq!(refusal(vec![1f32.into()]), "it takes 2 arguments (a: f32, y: *f32), and got 1");
        assert_eq!(refusal(vec![1f64.into(), (&mut y[..]).into()]), "`a: f32` was given f64");
        assert_eq!(
            refusal(vec![1f32.into(), y[..].into()]),
            "`y: *f32` is written to, and was given a read-only buffer"
        );
        assert!(refusal(vec![1f32.into(), Argument::null()]).contains("is not optional"));
    }

    #[test]
    fn lengths_are_checked_inside_structs_too() {
        let (kernel, x) = (kernel(&["p: {m: i32, x: *const f32[p.m * k]}", "k: i64"]), [0f32; 6]);
        let with = |buffer, k: i64| {
            refusal(&kernel, Api::Cuda, vec![Argument::fields([2.into(), buffer]), k.into()])
        };
        assert_eq!(with(x[..].into(), 3), None);
        assert_eq!(with(Argument::device_pointer(0x1000), 4), None);
        for short in [x[..].into(), Argument::device_buffer(0x1000, 24)] {
            assert!(with(short, 4).unwrap().contains("needs 8 elements, and was given 6"));
        }
        assert!(with(Argument::device_pointer(0), 1).unwrap().contains("was given 0"));
    }

    #[test]
    fn a_triton_kernel_with_unrecorded_facts_takes_only_what_any_would() {
        let mut kernel = kernel(&["n: i32"]);
        kernel.launch.hidden_arguments = vec!["global_scratch: *u8".parse().unwrap()];
        assert_eq!(refusal(&kernel, Api::Cuda, vec![1024.into()]), None);
        assert!(refusal(&kernel, Api::Cuda, vec![1001.into()]).unwrap().contains("n is 1001"));
        kernel.required_cluster = Some([2, 1, 1]);
        assert!(refusal(&kernel, Api::Cuda, vec![1024.into()]).unwrap().contains("num_ctas"));
        kernel.launch.assumes = Some(Vec::new());
        assert_eq!(refusal(&kernel, Api::Cuda, vec![1001.into()]), None);
    }

    #[test]
    fn what_an_api_cannot_do_is_refused() {
        let mut kernel = kernel(&[]);
        kernel.launch.cooperative = true;
        assert!(refusal(&kernel, Api::Vulkan, vec![]).unwrap().contains("cooperative"));
        kernel.launch.cluster = Some([2, 1, 1]);
        assert!(refusal(&kernel, Api::Hip, vec![]).unwrap().contains("clusters"));
    }
}
