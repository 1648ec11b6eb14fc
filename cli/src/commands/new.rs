use kpm_author::new::{Template, create};
use kpm_format::{PackageName, Result};
use kpm_project::Context;
use serde_json::json;

use crate::shell::Shell;

/// Start a package in a new folder, with a kernel and its test
#[derive(clap::Args)]
#[command(after_help = "Example: kpm new acme/blas --template cuda")]
pub(crate) struct Args {
    /// The package; its folder is ./NAME
    #[arg(value_name = "NS/NAME")]
    name: PackageName,
    /// The kernel's language. Each has the kernel in C too, so its test runs without a GPU
    #[arg(long, value_enum, ignore_case = true, default_value_t = Template::Cpu)]
    template: Template,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell, cx: &Context) -> Result<()> {
        let Self { name, template } = self;
        let folder = create(&cx.folder()?, &name, template)?;
        let short = name.short_name();
        shell.status("Created", format!("{name}; try it with `cd {short} && kpm test`"));
        shell.print(&json!({ "name": name, "path": folder.display().to_string() }), String::new)
    }
}
