//! Which compiler freezes each kind of IR, and what is recorded of its result.

use std::cell::OnceCell;
use std::path::Path;

use kpm_format::kernel::Kernel;
use kpm_format::launch::LaunchFacts;
use kpm_format::{Code, Error, ErrorKind, Profile, Result};
use kpm_project::Context;
use kpm_project::machine::clang::{Clang, loads};
use kpm_project::machine::toolkits;
use kpm_project::machine::toolkits::Tool;
use kpm_project::machine::worker::{Job, Worker};
use kpm_runtime::internal::{LocalDevice, driver};

use super::ptxas::Ptxas;
use super::tileiras::Tileiras;

/// The compilers on this machine. `--compiler` replaces all others of its kind.
#[derive(Default)]
pub(super) struct Compilers {
    ptxas: OnceCell<Vec<Tool>>,
    tileiras: OnceCell<Vec<Tool>>,
    clang: Option<Clang>,
}

pub(super) enum Compiler {
    Ptxas(Ptxas),
    Tileiras(Tileiras),
    Clang(Clang),
    Driver(Box<LocalDevice>),
}

impl Compilers {
    pub(super) fn new(cx: &Context, named: Option<&Path>) -> Result<Self> {
        let Some(path) = named else { return Ok(Self::default()) };
        if let Ok(clang) = Clang::at(&cx.environment, path) {
            return Ok(Self { clang: Some(clang), ..Self::default() });
        }
        if let Ok(tileiras) = Tool::at(&cx.environment, "tileiras", path) {
            return Ok(Self { tileiras: vec![tileiras].into(), ..Self::default() });
        }
        let ptxas = Tool::at(&cx.environment, "ptxas", path).map_err(|problem| {
            Error::usage(format!("`{}` {problem}", path.display()))
                .with_hint("give `--compiler` the path of a ptxas, a tileiras or a clang")
        })?;
        Ok(Self { ptxas: vec![ptxas].into(), ..Self::default() })
    }

    pub(super) fn choose(&self, cx: &Context, ir: &Code, profile: &Profile) -> Result<Compiler> {
        match (ir, profile) {
            (Code::Ptx(ptx), Profile::Cuda(device)) => {
                let tools =
                    self.ptxas.get_or_init(|| toolkits::installed(&cx.environment, "ptxas"));
                Ptxas::choose(tools, ptx, device).map(Compiler::Ptxas)
            }
            (Code::TileIr(ir), Profile::Cuda(device)) => {
                let find = || toolkits::installed(&cx.environment, "tileiras");
                Tileiras::choose(self.tileiras.get_or_init(find), ir, device)
                    .map(Compiler::Tileiras)
            }
            (Code::Bitcode(bitcode), _) => {
                let named = self.clang.clone();
                named
                    .map_or_else(|| Clang::find(&cx.environment, bitcode.llvm), Ok)
                    .map(Compiler::Clang)
            }
            (Code::OpenClSpirv(_), _) => local_driver(cx, ir, profile).map(Compiler::Driver),
            _ => Err(Error::new("kpm knows no compiler for this kind of IR")
                .with_kind(ErrorKind::NothingFits)
                .with_hint("ask the publisher for a binary")),
        }
    }
}

/// A program binary loads only on the device and driver build that made it.
fn local_driver(cx: &Context, ir: &Code, profile: &Profile) -> Result<Box<LocalDevice>> {
    let compiles = driver(profile.api()).is_some_and(|driver| driver.compiles(ir));
    let local = cx.machine.distinct_devices(&[profile.api()].into());
    let same = local.iter().find(|device| compiles && device.profile.for_lockfile() == *profile);
    same.map(|&device| Box::new(device.clone())).ok_or_else(|| {
        let here = local.iter().map(|device| device.profile.with_driver_build());
        Error::new(format!(
            "only that device's own driver compiles it, and this machine lacks it\nwanted: {}{}",
            profile.with_driver_build(),
            here.map(|device| format!("\nhere:   {device}")).collect::<String>()
        ))
        .with_kind(ErrorKind::NothingFits)
        .with_hint("on the machine with the device, run `kpm freeze --profile opencl:0`")
    })
}

impl Compiler {
    /// Its name and version.
    pub(super) fn identity(&self) -> String {
        match self {
            Self::Ptxas(ptxas) => ptxas.tool.to_string(),
            Self::Tileiras(tileiras) => tileiras.tool.to_string(),
            Self::Clang(clang) => clang.identity().into(),
            Self::Driver(device) => format!("the driver of {}", device.profile.with_driver_build()),
        }
    }

    /// A binary that loads on `profile`.
    pub(super) fn compile(
        &self,
        worker: &mut Worker,
        ir: &Code,
        bytes: &[u8],
        profile: &Profile,
    ) -> Result<(Code, Vec<u8>)> {
        let (code, binary) = match self {
            Self::Ptxas(ptxas) => ptxas.assemble(bytes)?,
            Self::Tileiras(tileiras) => tileiras.assemble(bytes)?,
            Self::Clang(clang) => clang.compile(ir, bytes, profile)?,
            Self::Driver(device) => {
                let job = Job::Compile { device: (**device).clone(), code: ir.clone() };
                worker.ask(&job, bytes).map_err(Error::new)?
            }
        };
        loads(&code, profile).map(|()| (code, binary))
    }
}

/// The binary's own resource usage, with the kernel names and launch facts declared for the IR.
pub(super) fn kernels(code: &Code, bytes: &[u8], of_ir: &[Kernel]) -> Result<Vec<Kernel>> {
    if !code.lists_kernels() {
        return Ok(of_ir.to_vec());
    }
    let mut kernels = Vec::new();
    for entry in &kpm_binary::entries(bytes)? {
        kernels.extend(entry.read()?.1.kernels);
    }
    for declared in of_ir {
        match kernels.iter_mut().find(|kernel| kernel.symbol() == declared.symbol()) {
            Some(kernel) => {
                kernel.name.clone_from(&declared.name);
                kernel.symbol.clone_from(&declared.symbol);
                kernel.launch.clone_from(&declared.launch);
            }
            None if declared.launch == LaunchFacts::default() => {}
            None => {
                return Err(Error::new(format!("the {code} lacks the kernel `{}`", declared.name)));
            }
        }
    }
    kernels.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(kernels)
}
