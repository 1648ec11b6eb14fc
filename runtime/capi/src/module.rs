//! Modules, and what is known of them.

use std::ffi::c_char;

use kpm_runtime::{Device, Module};

use crate::boundary::{Texts, free};

/// The variant of a module that was chosen for a device.
pub struct kpm_module {
    pub(crate) module: Module,
    facts: kpm_module_facts,
    _texts: Texts,
    _terminated: Option<Vec<u8>>,
}

/// What a module is. Later versions add fields at the end.
#[repr(C)]
pub struct kpm_module_facts {
    pub name: *const c_char,
    /// Verified, and as their compiler wrote them. PTX is followed by a NUL that `size` omits.
    pub bytes: *const u8,
    pub size: usize,
    /// The SHA-256 of the bytes, as `sha256:<hex>`.
    pub digest: *const c_char,
    /// Such as `cubin`, `ptx`, `hsaco`, `cpu` or `file`.
    pub kind: *const c_char,
    /// Such as `sm_90a`, `compute_80` or `x86-64-v3`.
    pub target: *const c_char,
    /// The device's API, such as `cuda`, `opencl` or `cpu`. NULL for a data file.
    pub api: *const c_char,
    /// Why this variant was chosen, as a sentence for people.
    pub reason: *const c_char,
    /// The profile whose pin fixed the choice. NULL if a driver update could change it.
    pub pinned_by: *const c_char,
    /// The names of its kernels, then NULL.
    pub kernels: *const *const c_char,
    /// Whether the bytes still have to be compiled for the device.
    pub is_ir: bool,
}

impl kpm_module {
    pub(crate) fn new(module: Module) -> Self {
        // CUDA's driver reads PTX as a C string.
        let terminated = (module.kind() == "ptx").then(|| [module.bytes(), &[0]].concat());
        let mut texts = Texts::default();
        let facts = kpm_module_facts {
            name: texts.keep(module.name()),
            bytes: terminated.as_deref().unwrap_or(module.bytes()).as_ptr(),
            size: module.bytes().len(),
            digest: texts.keep(module.digest()),
            kind: texts.keep(module.kind()),
            target: texts.keep(module.target()),
            api: texts.keep_if_any(module.device().map(Device::api)),
            reason: texts.keep(module.reason()),
            pinned_by: texts.keep_if_any(module.pinned_by()),
            kernels: texts.keep_all(module.kernels().map(|kernel| kernel.name().into()).collect()),
            is_ir: module.is_ir(),
        };
        Self { module, facts, _texts: texts, _terminated: terminated }
    }
}

/// Frees a module. NULL is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn kpm_module_free(module: Option<Box<kpm_module>>) {
    free(module)
}

/// Its bytes and facts, which last until the module is freed. NULL gives NULL.
#[unsafe(no_mangle)]
pub extern "C" fn kpm_module_describe(module: Option<&kpm_module>) -> Option<&kpm_module_facts> {
    Some(&module?.facts)
}
