//! Assembling PTX into a cubin, which needs no GPU.

use kpm_format::api::cuda::{CudaProfile, CudaTarget, Ptx, Sm};
use kpm_format::{Code, Error, ErrorKind, MajorMinor, Profile, Result, Target};
use kpm_project::machine::clang::{loads, read_back};
use kpm_project::machine::toolkits;
use kpm_project::machine::toolkits::Tool;

use super::assembler;

/// CUDA 13 dropped the architectures before this one.
const OLDEST_IN_CUDA_13: Sm = Sm(75);

/// A ptxas with the target that it is to assemble for.
pub(super) struct Ptxas {
    pub(super) tool: Tool,
    target: CudaTarget,
}

impl Ptxas {
    /// The first of `tools` that knows the device, accepts this PTX, and makes a cubin that the
    /// device's driver loads. Each is tried on an empty kernel, so there is no table of versions.
    pub(super) fn choose(tools: &[Tool], ptx: &Ptx, device: &CudaProfile) -> Result<Self> {
        let target = CudaTarget { sm: device.arch, suffix: ptx.target.suffix };
        let sample = format!(
            ".version {}\n.target {}\n.address_size 64\n.visible .entry sample() {{ ret; }}\n",
            ptx.isa, ptx.target
        );
        let mut evidence = Vec::new();
        for tool in tools {
            let ptxas = Self { tool: tool.clone(), target };
            let tried = ptxas.assemble(sample.as_bytes());
            match tried.and_then(|(cubin, _)| loads(&cubin, &Profile::Cuda(device.clone()))) {
                Ok(()) => return Ok(ptxas),
                Err(error) => {
                    let why = ptxas.unfitness(ptx, &error.message);
                    evidence.push(format!("`{}` is {tool}, which {why}", tool.path.display()));
                }
            }
        }
        if evidence.is_empty() {
            evidence.push(format!("there is no ptxas {}", toolkits::PLACES));
        }
        let toolkit = match device.arch < OLDEST_IN_CUDA_13 {
            true => device.runtime.min(MajorMinor::new(12, 9)),
            false => device.runtime,
        };
        Err(Error::new(evidence.join("\n")).with_kind(ErrorKind::NothingFits).with_hint(format!(
            "install one with `{}`, or name one with `--compiler`",
            toolkits::install_command(toolkit)
        )))
    }

    fn unfitness(&self, ptx: &Ptx, failure: &str) -> String {
        if failure.contains("Unsupported .version") {
            format!("does not take PTX {}", ptx.isa)
        } else if failure.contains("'gpu-name'") {
            format!("does not know {}", self.target)
        } else if failure.starts_with("cubin") {
            format!("would make a {failure}")
        } else {
            format!("fails on an empty kernel: {failure}")
        }
    }

    pub(super) fn assemble(&self, ptx: &[u8]) -> Result<(Code, Vec<u8>)> {
        let cubin =
            assembler::run(&self.tool, &format!("-arch={}", self.target), "module.ptx", ptx)?;
        Ok((read_back(&cubin, &Target::Cubin(self.target))?, cubin))
    }
}
