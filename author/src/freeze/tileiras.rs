//! Assembling Tile IR into a cubin, which needs no GPU.

use kpm_format::api::cuda::{CudaProfile, Sm, TileIr};
use kpm_format::{Code, Error, ErrorKind, Result};
use kpm_project::machine::toolkits::{self, Tool};

use super::assembler;

/// A tileiras with the GPU that it is to assemble for.
pub(super) struct Tileiras {
    pub(super) tool: Tool,
    arch: Sm,
}

impl Tileiras {
    /// The newest of `tools` that reads this version, since newer ones know more GPUs.
    pub(super) fn choose(tools: &[Tool], ir: &TileIr, device: &CudaProfile) -> Result<Self> {
        let is_able = |tool: &&Tool| {
            tool.toolkit() >= ir.version && tool.toolkit().major <= device.runtime.major
        };
        if let Some(tool) = tools.iter().filter(is_able).max_by_key(|tool| tool.toolkit()) {
            return Ok(Self { tool: tool.clone(), arch: device.arch });
        }
        let unfit = |tool: &Tool| format!("`{}` is {tool}", tool.path.display());
        let found: Vec<_> = tools.iter().map(unfit).collect();
        let problem =
            format!("there is no tileiras for Tile IR {} {}", ir.version, toolkits::PLACES);
        Err(Error::of_kind(ErrorKind::NothingFits, [vec![problem], found].concat().join("\n"))
            .with_hint("install one with `pip install nvidia-cuda-tileiras`, or name one with `--compiler`"))
    }

    pub(super) fn assemble(&self, ir: &[u8]) -> Result<(Code, Vec<u8>)> {
        let target = format!("--gpu-name={}", self.arch);
        let cubin = assembler::run(&self.tool, &target, "module.tilebc", ir)?;
        // From sm_90 on it writes the `a` form of the target, so the cubin says what it is.
        let entries = kpm_binary::entries(&cubin)?;
        let entry = entries.first().ok_or_else(|| Error::new("tileiras wrote nothing"))?;
        let code = entry.read()?.1.code;
        Ok((code, cubin))
    }
}
