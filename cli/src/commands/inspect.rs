use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use indicatif::DecimalBytes;
use kpm_format::kernel::{Kernel, Parameter};
use kpm_format::launch::{Argument, Assumption, Constants};
use kpm_format::text::columns;
use kpm_format::{Code, Result, symbol, text};
use kpm_project::Context;
use kpm_project::analyze::listing::{Depth, ListedModule, Listing};
use kpm_project::sources::ListedVariant;
use kpm_resolver::Occupancy;
use serde::Serialize;

use super::flags::OfflineFlag;
use super::json::{ReleaseJson, VariantJson};
use crate::shell::Shell;

/// A package or library with more kernels is summarised, unless a module is named.
const MAX_KERNEL_ROWS: usize = 200;

/// Show the variants and kernels in files, an archive or a package
#[derive(clap::Args)]
pub(crate) struct Args {
    /// Kernel files, libraries, wheels and folders, or one archive, or one package
    #[arg(required = true, value_name = "FILE...|ARCHIVE|PKG")]
    subject: Vec<PathBuf>,
    /// Show only this module
    #[arg(long, short)]
    module: Option<String>,
    #[command(flatten)]
    offline: OfflineFlag,
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    release: Option<ReleaseJson<'a>>,
    variants: Vec<Inspected<'a>>,
}

#[derive(Serialize)]
struct Inspected<'a> {
    module: &'a str,
    #[serde(flatten)]
    variant: VariantJson<'a>,
    compiler: Option<&'a str>,
    kernels: Vec<KernelJson<'a>>,
}

/// A figure that the variant does not record is `null`.
#[derive(Serialize)]
struct KernelJson<'a> {
    name: &'a str,
    demangled: Cow<'a, str>,
    parameters: Option<&'a [Parameter]>,
    registers: Option<u32>,
    scalar_registers: Option<u32>,
    spill_bytes: Option<u32>,
    stack_bytes: Option<u32>,
    shared_bytes: Option<u32>,
    reserved_shared_bytes: u32,
    max_threads: Option<u32>,
    required_block: Option<[u32; 3]>,
    occupancy: Option<Occupancy>,
    launch: LaunchJson<'a>,
}

#[derive(Serialize)]
struct LaunchJson<'a> {
    arguments: Option<&'a [Argument]>,
    hidden_arguments: &'a [Argument],
    block: Option<[u32; 3]>,
    dynamic_shared_bytes: u32,
    assumes: Option<&'a [Assumption]>,
    constants: &'a Constants,
    grid_multiplier: Option<[u32; 3]>,
    cluster: Option<[u32; 3]>,
    cooperative: bool,
}

impl<'a> KernelJson<'a> {
    fn new(kernel: &'a Kernel, code: &Code) -> Self {
        Self {
            name: &kernel.name,
            demangled: symbol::demangled(&kernel.name),
            parameters: kernel.parameters.as_deref(),
            registers: kernel.registers,
            scalar_registers: kernel.scalar_registers,
            spill_bytes: kernel.spill_bytes,
            stack_bytes: kernel.stack_bytes,
            shared_bytes: kernel.shared_bytes,
            reserved_shared_bytes: kernel.reserved_shared_bytes,
            max_threads: kernel.max_threads,
            required_block: kernel.required_block,
            occupancy: Occupancy::of(kernel, code, None),
            launch: LaunchJson {
                arguments: kernel.launch.arguments.as_deref(),
                hidden_arguments: &kernel.launch.hidden_arguments,
                block: kernel.launch.block,
                dynamic_shared_bytes: kernel.launch.dynamic_shared_bytes,
                assumes: kernel.launch.assumes.as_deref(),
                constants: &kernel.launch.constants,
                grid_multiplier: kernel.launch.grid_multiplier,
                cluster: kernel.cluster(),
                cooperative: kernel.is_cooperative(),
            },
        }
    }
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let cx = &self.offline.apply(cx);
        let mut listing = Listing::of_arguments(cx, &self.subject, Depth::Kernels)?;
        if let Some(name) = &self.module {
            listing.keep_only(name)?;
        }
        let variants = listing.modules.iter().flat_map(|module| {
            module.variants.iter().map(|variant| Inspected {
                module: &module.name,
                variant: variant.into(),
                compiler: variant.details.compiler.as_deref(),
                kernels: variant
                    .details
                    .kernels
                    .iter()
                    .map(|kernel| KernelJson::new(kernel, &variant.requirement.code))
                    .collect(),
            })
        });
        let report = Report {
            release: listing.release.as_ref().map(ReleaseJson::from),
            variants: variants.collect(),
        };
        let kernel_rows: usize =
            report.variants.iter().map(|variant| variant.kernels.len() + 1).sum();
        let is_loose = listing.release.is_none() && listing.survey.is_none();
        let in_full = self.module.is_some() || is_loose || kernel_rows <= MAX_KERNEL_ROWS;
        shell.print(&report, || {
            heading(&listing) + &if in_full { every_kernel(&listing) } else { summary(&listing) }
        })
    }
}

fn heading(listing: &Listing) -> String {
    if let Some(survey) = listing.survey.as_ref().filter(|it| !it.passed_over.is_empty()) {
        return format!("{}\n\n", survey.passed_over);
    }
    let Some(release) = &listing.release else { return String::new() };
    let listed = |items: String| (!items.is_empty()).then_some(items);
    let facts = [
        ("about", release.description.as_deref().map(shortened)),
        ("licence", release.license.as_deref().map(shortened)),
        ("publisher", Some(release.publisher.to_string())),
        ("release", Some(release.digest().to_string())),
        (
            "needs",
            listed(text::join(
                release
                    .dependencies
                    .iter()
                    .map(|(name, requirement)| format!("{name} {requirement}")),
            )),
        ),
        ("supports", listed(text::join(&release.supports))),
    ];
    let builds = release.builds.iter().map(|build| ("build", Some(build.name.clone())));
    let rows: Vec<_> = (facts.into_iter().chain(builds))
        .filter_map(|(label, value)| Some([format!("  {label}"), value?]))
        .collect();
    format!("{} {}\n{}\n", release.name, release.version, columns(&rows))
}

/// Only `kpm pack` limits these texts, so a release from another tool may hold megabytes.
fn shortened(text: &str) -> String {
    text.split_whitespace().flat_map(|word| word.chars().chain([' '])).take(4096).collect()
}

fn every_kernel(listing: &Listing) -> String {
    let variants = listing.modules.iter().flat_map(|module| {
        module.variants.iter().map(move |variant| describe(listing, module, variant))
    });
    variants.collect::<Vec<_>>().join("\n")
}

fn describe(listing: &Listing, module: &ListedModule, variant: &ListedVariant) -> String {
    let file = variant.file.as_ref().filter(|_| !listing.is_of_libraries());
    let source = file.map_or(module.name.clone(), |file| file.display().to_string());
    let compiler = variant
        .details
        .compiler
        .as_ref()
        .map_or(String::new(), |compiler| format!(", by {compiler}"));
    format!(
        "{source}: {}, {}{compiler}\n{}",
        variant.requirement,
        DecimalBytes(variant.size),
        kernel_table(&variant.details.kernels, &variant.requirement.code)
    )
}

/// Leaves out the columns that this kind of variant does not record.
fn kernel_table(kernels: &[Kernel], code: &Code) -> String {
    type Cell = fn(&KernelJson) -> Option<String>;
    let kernels: Vec<_> = kernels.iter().map(|kernel| KernelJson::new(kernel, code)).collect();
    let all: [(&str, Cell); 11] = [
        ("  kernel", |kernel| Some(format!("  {}", kernel.demangled))),
        ("registers", |kernel| kernel.registers.map(|count| count.to_string())),
        ("scalar", |kernel| kernel.scalar_registers.map(|count| count.to_string())),
        ("spills", |kernel| kernel.spill_bytes.map(|bytes| format!("{bytes} B"))),
        ("stack", |kernel| kernel.stack_bytes.map(|bytes| format!("{bytes} B"))),
        ("shared", |kernel| kernel.shared_bytes.map(|bytes| format!("{bytes} B"))),
        ("parameter bytes", |kernel| {
            kernel
                .parameters
                .as_ref()
                .map(|list| text::join(list.iter().map(|parameter| parameter.size)))
        }),
        ("cluster", |kernel| kernel.launch.cluster.map(|[x, y, z]| format!("{x}x{y}x{z}"))),
        ("cooperative", |kernel| kernel.launch.cooperative.then(|| "yes".into())),
        ("constants", |kernel| {
            let pairs = kernel.launch.constants.iter().map(|(name, it)| format!("{name}={it}"));
            Some(text::join(pairs)).filter(|text| !text.is_empty())
        }),
        ("occupancy", |kernel| kernel.occupancy.map(|occupancy| occupancy.to_string())),
    ];
    let shown: Vec<_> = all
        .iter()
        .filter(|(_, cell)| kernels.iter().any(|kernel| cell(kernel).is_some()))
        .collect();
    if shown.is_empty() {
        return String::new();
    }
    let titles = shown.iter().map(|(title, _)| title.to_string()).collect();
    let row = |kernel| {
        shown.iter().map(|(_, cell)| cell(kernel).unwrap_or("-".into())).collect::<Vec<_>>()
    };
    columns(&std::iter::once(titles).chain(kernels.iter().map(row)).collect::<Vec<_>>())
}

fn summary(listing: &Listing) -> String {
    let mut code = BTreeMap::new();
    for variant in listing.modules.iter().flat_map(|module| &module.variants) {
        let kind = &variant.requirement.code;
        code.entry(kind.to_string()).or_insert((kind, 0)).1 += 1;
    }
    let mut code: Vec<_> = code.into_values().collect();
    code.sort();
    let modules = listing.modules.iter().map(|module| {
        let kernels =
            module.variants.iter().map(|variant| variant.details.kernels.len()).max().unwrap_or(0);
        [
            format!("  {}", module.name),
            text::count(module.variants.len(), "variant"),
            text::count(kernels, "kernel"),
        ]
    });
    let code: Vec<_> = code
        .iter()
        .map(|(kind, modules)| [format!("  {kind}"), text::count(*modules, "module")])
        .collect();
    format!(
        "modules (`--module NAME` shows one's kernels):\n{}\ncode:\n{}",
        columns(&modules.collect::<Vec<_>>()),
        columns(&code)
    )
}
