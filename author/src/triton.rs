//! From what Triton says of a kernel that it compiled to that kernel's entry in a manifest.

use std::path::PathBuf;

use kpm_binary::{BinaryError, audit};
use kpm_format::kernel::Kernel;
use kpm_format::launch::{Argument, Assumption, Constants, LaunchFacts};
use kpm_format::{Code, Digest, Error, ModuleName, Result, ResultExt, text};
use kpm_project::Context;
use kpm_project::variants::{read_variant_file, unreadable};
use serde::Deserialize;
use toml_edit::{InlineTable, Key, Value};

/// The pointers that Triton appends, in order. Older versions have fewer.
const SCRATCH: [&str; 2] = ["global_scratch", "profile_scratch"];

/// Triton's `NAME.json`.
#[derive(Deserialize)]
pub(crate) struct Metadata {
    pub(crate) name: String,
    target: Target,
    num_warps: u32,
    num_stages: Option<u32>,
    shared: u32,
    num_ctas: Option<u32>,
    /// Later versions put a program's blocks side by side, along x.
    cluster_dims: Option<[u32; 3]>,
    launch_cooperative_grid: Option<bool>,
    global_scratch_size: Option<u64>,
    profile_scratch_size: Option<u64>,
}

#[derive(Deserialize)]
struct Target {
    warp_size: u32,
}

/// What the metadata lacks. `None` stands for what is not known.
#[derive(Default)]
pub(crate) struct Signature {
    pub(crate) arguments: Option<Vec<Argument>>,
    pub(crate) assumes: Option<Vec<Assumption>>,
    pub(crate) constants: Constants,
}

pub(crate) struct Binary {
    pub(crate) path: PathBuf,
    pub(crate) code: Code,
    pub(crate) digest: Digest,
    pub(crate) findings: Vec<audit::Finding>,
    kernels: Vec<Kernel>,
}

impl Binary {
    pub(crate) fn read(path: PathBuf) -> Result<Self> {
        let file = read_variant_file(&path)?;
        let entries = kpm_binary::entries(&file).context(|| unreadable(&path))?;
        let entry = entries.first().ok_or(BinaryError::EmptyContainer)?;
        let (bytes, inspected) = entry.read().context(|| unreadable(&path))?;
        let (digest, findings) = (Digest::of(&bytes), audit::scan(&inspected.code, &bytes));
        Ok(Self { path, code: inspected.code, digest, findings, kernels: inspected.kernels })
    }
}

impl Metadata {
    pub(crate) fn launch_facts(
        &self,
        binary: &Binary,
        Signature { arguments, assumes, mut constants }: Signature,
        cx: &Context,
    ) -> Result<LaunchFacts> {
        let name = text::excerpt(&self.name);
        let kernel = binary.kernels.iter().find(|kernel| kernel.name == self.name);
        let kernel =
            kernel.ok_or_else(|| Error::new(format!("its binary has no kernel `{name}`")))?;
        let warn = |problem: &str| cx.warn(format!("`{name}` for {}: {problem}", binary.code));
        let (arguments, hidden_arguments) = self.arguments(kernel, arguments, warn)?;
        let blocks = self.num_ctas.unwrap_or(1);
        let fits = |shape: &[u32; 3]| shape.iter().copied().fold(1, u32::saturating_mul) == blocks;
        let cluster =
            (blocks > 1).then(|| self.cluster_dims.filter(fits).unwrap_or([blocks, 1, 1]));
        let options = [
            ("num_warps", Some(self.num_warps)),
            ("num_stages", self.num_stages),
            ("num_ctas", Some(blocks)),
        ];
        constants
            .extend(options.into_iter().filter_map(|it| Some((it.0.into(), it.1?.to_string()))));
        let threads = self.num_warps.saturating_mul(self.target.warp_size);
        Ok(LaunchFacts {
            assumes: assumes.filter(|_| arguments.is_some()),
            arguments,
            hidden_arguments,
            block: kernel.required_block.or(Some([threads, 1, 1])),
            dynamic_shared_bytes: self.shared,
            constants,
            grid_multiplier: cluster,
            cluster,
            cooperative: self.launch_cooperative_grid == Some(true),
        })
    }

    /// Those that callers pass, if they agree with the binary, and the hidden ones.
    fn arguments(
        &self,
        kernel: &Kernel,
        declared: Option<Vec<Argument>>,
        warn: impl Fn(&str),
    ) -> Result<(Option<Vec<Argument>>, Vec<Argument>)> {
        let sizes: Vec<_> = kernel.parameters.iter().flatten().map(|it| it.size as usize).collect();
        let scratch_bytes = [self.global_scratch_size, self.profile_scratch_size];
        let declared = declared.and_then(|arguments| {
            let rest =
                sizes.strip_prefix(&*Vec::from_iter(arguments.iter().map(Argument::size)))?;
            [8; SCRATCH.len()].starts_with(rest).then_some((arguments, rest.len()))
        });
        let (mut arguments, appended) = match declared {
            Some((arguments, appended)) => (Some(arguments), appended),
            None => {
                warn("to launch it without Triton, declare `arguments` and `assumes` in kpm.toml");
                (None, scratch_bytes.iter().rposition(Option::is_some).map_or(0, |last| last + 1))
            }
        };
        let hidden = SCRATCH.iter().take(appended).map(|name| format!("{name}: *u8").parse());
        let mut hidden = hidden.collect::<Result<Vec<Argument>, _>>()?;
        // Hidden arguments are passed as null, so scratch memory that is in use cannot be hidden.
        if let Some(last) = scratch_bytes[..appended].iter().rposition(|bytes| *bytes > Some(0)) {
            let (name, bytes) = (SCRATCH[last], scratch_bytes[last].unwrap_or(0));
            warn(&format!(
                "without Triton, callers pass `{name}`, with {bytes} bytes for each block"
            ));
            let visible: Vec<_> = hidden.drain(..=last).collect();
            arguments = arguments.map(|declared| [declared, visible].concat());
        }
        Ok((arguments, hidden))
    }
}

pub(crate) fn file_entry(
    module: &ModuleName,
    path: &str,
    kernel: &str,
    launch: &LaunchFacts,
) -> String {
    fn list(items: &[impl ToString]) -> Value {
        items.iter().map(ToString::to_string).collect()
    }
    let files = format!("modules.\"{module}\".files");
    let constant = |text: &String| text.parse::<i64>().map_or(Value::from(text), Value::from);
    let constants = launch.constants.iter().map(|(name, value)| (name, constant(value)));
    let mut lines = vec![
        format!("\n[[{files}]]\npath = \"{path}\""),
        format!("[{files}.kernels.{}]", Key::new(kernel)),
    ];
    lines.extend(launch.arguments.as_deref().map(|it| format!("arguments = {}", list(it))));
    lines.push(format!("hidden_arguments = {}", list(&launch.hidden_arguments)));
    lines.extend(launch.assumes.as_deref().map(|it| format!("assumes = {}", list(it))));
    lines.push(format!("constants = {}", constants.collect::<InlineTable>()));
    for (key, sizes) in [
        ("block", launch.block),
        ("grid_multiplier", launch.grid_multiplier),
        ("cluster", launch.cluster),
    ] {
        lines.extend(sizes.map(|sizes| format!("{key} = {sizes:?}")));
    }
    lines.extend(launch.cooperative.then(|| "cooperative = true".into()));
    lines.push(format!("dynamic_shared_bytes = {}\n", launch.dynamic_shared_bytes));
    lines.join("\n")
}
