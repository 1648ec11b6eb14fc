//! Projects, bundles and their packages.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use kpm_runtime::{Device, Package, Project};

use crate::boundary::{Texts, borrowed, create, free, required, slice, utf8};
use crate::kernel::kpm_kernel;
use crate::module::kpm_module;
use crate::status::{Failure, guard, kpm_status};

/// A folder with a `kpm.lock`, or a bundle.
pub struct kpm_project(Project);

/// A locked package whose signature has been verified.
pub struct kpm_package {
    project: Project,
    package: Package,
    /// By the device as it was named, so that asking again takes no more memory.
    modules: Mutex<BTreeMap<Option<CString>, Names>>,
}

type Names = (*const *const c_char, Texts);

impl kpm_package {
    fn device(&self, text: Option<&CStr>) -> Result<Option<Device>, Failure> {
        text.map(|_| Ok(self.project.device(utf8(text, "device")?)?)).transpose()
    }
}

/// Opens a project's folder, a bundle's folder or a `.kbundle` file. With NULL, it opens
/// `$KPM_PROJECT`, or the nearest project from the current folder upwards, or that folder's bundle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpm_project_open(
    path: *const c_char,
    out: Option<&mut MaybeUninit<*mut kpm_project>>,
) -> kpm_status {
    create(out, || {
        // SAFETY: the caller passes text or NULL.
        let Some(path) = (unsafe { borrowed(path) }) else {
            return Ok(kpm_project(Project::discover()?));
        };
        #[cfg(unix)]
        let path: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(path.to_bytes());
        #[cfg(not(unix))]
        let path = utf8(Some(path), "path")?;
        Ok(kpm_project(Project::open(path)?))
    })
}

/// Opens the contents of a `.kbundle` file. They are not copied, and must stay as they are until
/// the project and every handle that came from it have been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpm_project_open_memory(
    bundle: *const c_void,
    size: usize,
    out: Option<&mut MaybeUninit<*mut kpm_project>>,
) -> kpm_status {
    create(out, || {
        // SAFETY: only handles hold the bytes, and the caller keeps them for longer.
        let bundle = unsafe { slice(bundle.cast::<u8>(), size, "bundle") }?;
        Ok(kpm_project(Project::from_bytes(bundle)?))
    })
}

/// Frees a project. NULL is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn kpm_project_free(project: Option<Box<kpm_project>>) {
    free(project)
}

/// Opens a locked package by its name, such as `acme/blas`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpm_project_package(
    project: Option<&kpm_project>,
    name: *const c_char,
    out: Option<&mut MaybeUninit<*mut kpm_package>>,
) -> kpm_status {
    create(out, || {
        let project = required(project, "project")?.0.clone();
        // SAFETY: the caller passes text or NULL.
        let package = project.package(utf8(unsafe { borrowed(name) }, "name")?)?;
        Ok(kpm_package { project, package, modules: Mutex::default() })
    })
}

/// Frees a package. NULL is allowed.
#[unsafe(no_mangle)]
pub extern "C" fn kpm_package_free(package: Option<Box<kpm_package>>) {
    free(package)
}

/// Loads a module, or a data file by its path.
///
/// `device` is one in this machine (`cuda:1`, `cpu`, a UUID or a PCI address), or a profile (a name
/// from the project, `sm_90@12.4` or a saved file). NULL is the first GPU, or with none the CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpm_package_module(
    package: Option<&kpm_package>,
    name: *const c_char,
    device: *const c_char,
    out: Option<&mut MaybeUninit<*mut kpm_module>>,
) -> kpm_status {
    create(out, || {
        // SAFETY: the caller passes text or NULL.
        let (name, device) = unsafe { (utf8(borrowed(name), "name")?, borrowed(device)) };
        let handle = required(package, "package")?;
        Ok(kpm_module::new(match handle.device(device)? {
            Some(device) => handle.package.module_for(name, &device)?,
            None => handle.package.module(name)?,
        }))
    })
}

/// The names of the modules and data files that a device gets, then NULL, in the order fastest to
/// load. They last until the package is freed. `device` is as for `kpm_package_module`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpm_package_modules(
    package: Option<&kpm_package>,
    device: *const c_char,
    out: Option<&mut MaybeUninit<*const *const c_char>>,
) -> kpm_status {
    guard(|| {
        let out = required(out, "out")?.write(ptr::null());
        // SAFETY: the caller passes text or NULL.
        let (handle, text) = (required(package, "package")?, unsafe { borrowed(device) });
        let device = handle.device(text)?.map_or_else(|| handle.package.default_device(), Ok)?;
        let names = handle.package.modules_for(&device)?;
        let mut kept = handle.modules.lock().unwrap_or_else(PoisonError::into_inner);
        let keep = || {
            let mut texts = Texts::default();
            (texts.keep_all(names.into_iter().map(String::from).collect()), texts)
        };
        *out = kept.entry(text.map(CString::from)).or_insert_with(keep).0;
        Ok(())
    })
}

/// Finds a kernel by its name alone, or with constants: `matmul{BLOCK=128}`.
/// `device` is as for `kpm_package_module`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kpm_package_kernel(
    package: Option<&kpm_package>,
    name: *const c_char,
    device: *const c_char,
    out: Option<&mut MaybeUninit<*mut kpm_kernel>>,
) -> kpm_status {
    create(out, || {
        // SAFETY: the caller passes text or NULL.
        let (name, device) = unsafe { (utf8(borrowed(name), "name")?, borrowed(device)) };
        let handle = required(package, "package")?;
        Ok(kpm_kernel::new(match handle.device(device)? {
            Some(device) => handle.package.kernel_for(name, &device)?,
            None => handle.package.kernel(name)?,
        }))
    })
}

// kpm.h lets threads share handles.
const _: fn() = || {
    fn shared<T: Send + Sync>() {}
    shared::<(Project, Package, kpm_runtime::Module, kpm_runtime::Kernel)>();
};
