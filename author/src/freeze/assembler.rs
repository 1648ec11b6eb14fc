//! Running one of NVIDIA's assemblers on one module.

use kpm_format::{Error, Result};
use kpm_project::machine::child;
use kpm_project::machine::time_limit::TimeLimit;
use kpm_project::machine::toolkits::Tool;

const LOG_LINES: usize = 12;

/// The cubin. The files have fixed, relative names, because a cubin may record them.
pub(super) fn run(tool: &Tool, target: &str, file_name: &str, ir: &[u8]) -> Result<Vec<u8>> {
    let folder = tempfile::Builder::new().prefix("kpm-assembler-").tempdir()?;
    fs_err::write(folder.path().join(file_name), ir)?;
    let mut command = child::command(&tool.environment, &tool.path);
    command.args([target, file_name, "-o", "module.cubin"]).current_dir(&folder);
    let output = TimeLimit::for_compiling(&tool.environment).output(&mut command)?;
    if !output.status.success() {
        let log = String::from_utf8_lossy(&output.stderr);
        let shown = log.lines().take(LOG_LINES).collect::<Vec<_>>().join("\n");
        return Err(Error::new(format!("{tool} failed ({})\n{shown}", output.status))
            .with_hint("name another with `--compiler`, or ask the publisher for a binary"));
    }
    Ok(fs_err::read(folder.path().join("module.cubin"))?)
}
