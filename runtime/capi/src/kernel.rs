//! Kernels, and what is known of them.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr;

use kpm_runtime::Kernel;

use crate::boundary::{Texts, borrowed, create, free, required, utf8};
use crate::module::kpm_module;
use crate::status::kpm_status;

/// One kernel of a module.
pub struct kpm_kernel {
    pub(crate) kernel: Kernel,
    facts: kpm_kernel_facts,
    _texts: Texts,
}

/// What it takes to launch a kernel. Later versions add fields at the end.
#[repr(C)]
pub struct kpm_kernel_facts {
    pub name: *const c_char,
    /// The entry point to ask a driver for.
    pub symbol: *const c_char,
    /// Such as `n: i32` and `x: *const f32`, then NULL. NULL if the package does not declare them.
    pub arguments: *const *const c_char,
    /// The arguments that follow those and are passed as zero, then NULL.
    pub hidden_arguments: *const *const c_char,
    /// The block size that it is declared or compiled for, or zeros.
    pub block: [u32; 3],
    /// The dynamic shared memory that each block needs.
    pub dynamic_shared_bytes: u32,
    /// Static shared memory for each block, or -1 if the module does not record it.
    pub shared_bytes: i64,
    /// Registers for each thread, or -1 if the module does not record them.
    pub registers: i64,
    /// The blocks in each cluster, or zeros.
    pub cluster: [u32; 3],
    /// The blocks that a launch starts for each one in the caller's grid.
    pub grid_multiplier: [u32; 3],
    /// What its code assumes, such as `n % 16 == 0`, then NULL.
    pub assumptions: *const *const c_char,
    /// What it was compiled for, such as `BLOCK=1024`, then NULL.
    pub constants: *const *const c_char,
    /// Whether all its blocks must run at once.
    pub is_cooperative: bool,
}

impl kpm_kernel {
    pub(crate) fn new(kernel: Kernel) -> Self {
        let mut texts = Texts::default();
        let constants = kernel.constants().into_iter().map(|(name, it)| format!("{name}={it}"));
        let facts = kpm_kernel_facts {
            name: texts.keep(kernel.name()),
            symbol: texts.keep(kernel.symbol()),
            arguments: kernel.arguments().map_or(ptr::null(), |list| texts.keep_all(list)),
            hidden_arguments: texts.keep_all(kernel.hidden_arguments()),
            block: kernel.block().unwrap_or_default(),
            dynamic_shared_bytes: kernel.dynamic_shared_bytes(),
            shared_bytes: kernel.shared_bytes().map_or(-1, i64::from),
            registers: kernel.registers().map_or(-1, i64::from),
            cluster: kernel.cluster().unwrap_or_default(),
            grid_multiplier: kernel.grid_multiplier(),
            assumptions: texts.keep_all(kernel.assumptions()),
            constants: texts.keep_all(constants.collect()),
            is_cooperative: kernel.is_cooperative(),
        };
        Self { kernel, facts, _texts: texts }
    }
}

/// Frees a kernel. NULL is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn kpm_kernel_free(kernel: Option<Box<kpm_kernel>>) {
    free(kernel)
}

/// Its launch facts, which last until the kernel is freed. NULL gives NULL.
#[unsafe(no_mangle)]
pub extern "C" fn kpm_kernel_describe(kernel: Option<&kpm_kernel>) -> Option<&kpm_kernel_facts> {
    Some(&kernel?.facts)
}

/// A new handle to the module that holds the kernel.
#[unsafe(no_mangle)]
pub extern "C" fn kpm_kernel_module(
    kernel: Option<&kpm_kernel>,
    out: Option<&mut MaybeUninit<*mut kpm_module>>,
) -> kpm_status {
    create(out, || Ok(kpm_module::new(required(kernel, "kernel")?.kernel.module().clone())))
}

/// The module's kernel with this name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpm_module_kernel(
    module: Option<&kpm_module>,
    name: *const c_char,
    out: Option<&mut MaybeUninit<*mut kpm_kernel>>,
) -> kpm_status {
    create(out, || {
        // SAFETY: the caller passes text or NULL.
        let name = utf8(unsafe { borrowed(name) }, "name")?;
        Ok(kpm_kernel::new(required(module, "module")?.module.kernel(name)?))
    })
}
