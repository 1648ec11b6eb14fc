//! Names the whole stable API. If this stops compiling, applications may too. Only add to it, and
//! never change it.

#![allow(clippy::type_complexity, reason = "the types are what is tested")]

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::path::{Path, PathBuf};

use kpm_runtime::{Argument, Device, Error, ErrorKind, Kernel, Launch, Module, Package, Project};

type Result<T> = std::result::Result<T, Error>;

/// Checks each signature, and gives the functions' names.
macro_rules! signatures {
    ($($type:ident::$name:ident: $signature:ty;)+) => {
        [$({
            let _: $signature = $type::$name;
            concat!(stringify!($type), "::", stringify!($name))
        }),+]
    };
}

fn stable_functions<'a>() -> BTreeSet<&'a str> {
    BTreeSet::from(signatures! {
        Project::discover: fn() -> Result<Project>;
        Project::open: fn(&'a str) -> Result<Project>;
        Project::open: fn(&'a Path) -> Result<Project>;
        Project::open: fn(PathBuf) -> Result<Project>;
        Project::from_bytes: fn(&'static [u8]) -> Result<Project>;
        Project::from_bytes: fn(&'static [u8; 3]) -> Result<Project>;
        Project::from_bytes: fn(Vec<u8>) -> Result<Project>;
        Project::packages: fn(&'a Project) -> _;
        Project::package: fn(&Project, &str) -> Result<Package>;
        Project::device: fn(&Project, &str) -> Result<Device>;

        Device::local: fn() -> Vec<Device>;
        Device::api: fn(&Device) -> &'static str;
        Device::id: fn(&Device) -> Option<String>;
        Device::name: fn(&Device) -> Option<&str>;

        Package::name: fn(&Package) -> &str;
        Package::version: fn(&Package) -> &str;
        Package::module: fn(&Package, &str) -> Result<Module>;
        Package::module_for: fn(&Package, &str, &Device) -> Result<Module>;
        Package::modules_for: for<'p> fn(&'p Package, &Device) -> Result<Vec<&'p str>>;
        Package::files: fn(&'a Package) -> _;
        Package::kernel: fn(&Package, &str) -> Result<Kernel>;
        Package::kernel_for: fn(&Package, &str, &Device) -> Result<Kernel>;
        Package::default_device: fn(&Package) -> Result<Device>;

        Module::name: fn(&Module) -> &str;
        Module::bytes: fn(&Module) -> &[u8];
        Module::digest: fn(&Module) -> String;
        Module::kind: fn(&Module) -> &str;
        Module::target: fn(&Module) -> String;
        Module::is_ir: fn(&Module) -> bool;
        Module::compiled_bytes: fn(&Module) -> Option<&[u8]>;
        Module::device: fn(&Module) -> Option<&Device>;
        Module::pinned_by: fn(&Module) -> Option<&str>;
        Module::reason: fn(&Module) -> String;
        Module::kernels: fn(&'a Module) -> _;
        Module::kernel: fn(&Module, &str) -> Result<Kernel>;

        Kernel::name: fn(&Kernel) -> &str;
        Kernel::module: fn(&Kernel) -> &Module;
        Kernel::symbol: fn(&Kernel) -> &str;
        Kernel::launch: unsafe fn(&Kernel, Launch, [Argument<'a>; 2]) -> Result<()>;
        Kernel::launch: unsafe fn(&Kernel, Launch, Vec<Argument<'a>>) -> Result<()>;
        Kernel::arguments: fn(&Kernel) -> Option<Vec<String>>;
        Kernel::hidden_arguments: fn(&Kernel) -> Vec<String>;
        Kernel::dynamic_shared_bytes: fn(&Kernel) -> u32;
        Kernel::parameter_sizes: fn(&Kernel) -> Option<Vec<u32>>;
        Kernel::registers: fn(&Kernel) -> Option<u32>;
        Kernel::shared_bytes: fn(&Kernel) -> Option<u32>;
        Kernel::block: fn(&Kernel) -> Option<[u32; 3]>;
        Kernel::cluster: fn(&Kernel) -> Option<[u32; 3]>;
        Kernel::grid_multiplier: fn(&Kernel) -> [u32; 3];
        Kernel::is_cooperative: fn(&Kernel) -> bool;
        Kernel::assumptions: fn(&Kernel) -> Vec<String>;
        Kernel::constants: fn(&Kernel) -> Vec<(String, String)>;

        Launch::grid: fn([u32; 3]) -> Launch;
        Launch::block: fn(Launch, [u32; 3]) -> Launch;
        Launch::dynamic_shared_bytes: fn(Launch, u32) -> Launch;
        Launch::stream: fn(Launch, *mut c_void) -> Launch;
        Launch::cluster: fn(Launch, [u32; 3]) -> Launch;
        Launch::cooperative: fn(Launch) -> Launch;
        Argument::device_pointer: fn(u64) -> Argument<'static>;
        Argument::device_buffer: fn(u64, usize) -> Argument<'static>;
        Argument::null: fn() -> Argument<'static>;
        Argument::bytes: fn(&[u8]) -> Argument<'static>;
        Argument::fields: fn([Argument<'a>; 2]) -> Argument<'a>;

        Error::kind: fn(&Error) -> ErrorKind;
    })
}

/// The iterators' item types, which a function pointer type cannot express.
const _: fn(&Project, &Package, &Module) = |project, package, module| {
    fn yields<T>(_: impl Iterator<Item = T> + Send + Sync) {}
    yields::<&str>(project.packages());
    yields::<&str>(package.files());
    yields::<Kernel>(module.kernels());
};

macro_rules! implements {
    ($($($type:ty),+: [$($bounds:tt)+];)+) => {$(
        const _: () = {
            const fn check<T: Debug + Send + Sync + Unpin + 'static + $($bounds)+>() {}
            $(check::<$type>();)+
        };
    )+};
}

implements! {
    Project, Package, Module, Kernel: [Clone];
    Device: [Clone + Display];
    Launch: [Copy];
    Argument<'static>: [Sized];
    Error: [Clone + std::error::Error];
    ErrorKind: [Copy + Eq + Hash];
}

macro_rules! are_arguments {
    ($($type:ty),+) => {$(
        const _: for<'a> fn($type, &'a [$type], &'a mut [$type]) -> [Argument<'a>; 3] =
            |number, input, output| [number.into(), input.into(), output.into()];
    )+};
}

are_arguments!(i8, i16, i32, i64, u8, u16, u32, u64, f32, f64);

const _: [ErrorKind; 7] = [
    ErrorKind::NotFound,
    ErrorKind::NotInstalled,
    ErrorKind::NothingFits,
    ErrorKind::Integrity,
    ErrorKind::InvalidArgument,
    ErrorKind::Driver,
    ErrorKind::Other,
];

/// A `pub` method must be supported for ever, so none may be added without a line above.
#[test]
fn every_public_method_is_named() {
    let sources = [
        ("Project", include_str!("../src/loader/project.rs")),
        ("Device", include_str!("../src/device.rs")),
        ("Package", include_str!("../src/loader/package.rs")),
        ("Module", include_str!("../src/loader/module.rs")),
        ("Kernel", include_str!("../src/loader/kernel.rs")),
        ("Launch", include_str!("../src/launch/mod.rs")),
        ("Argument", include_str!("../src/launch/argument.rs")),
        ("Error", include_str!("../src/error.rs")),
    ];
    let mut public = BTreeSet::new();
    for (owner, source) in sources {
        let mut is_inside = false;
        for line in source.lines() {
            if line.starts_with("impl") {
                let line = line.replace("impl<'a>", "impl");
                is_inside = line.split([' ', '<']).nth(1) == Some(owner) && !line.contains(" for ");
            } else if is_inside
                && line.starts_with("    pub ")
                && let Some((_, rest)) = line.split_once("fn ")
            {
                public.extend(rest.split(['(', '<']).next().map(|name| format!("{owner}::{name}")));
            }
        }
    }
    assert_eq!(public.iter().map(String::as_str).collect::<BTreeSet<_>>(), stable_functions());
}
