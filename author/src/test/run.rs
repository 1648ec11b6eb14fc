//! Running the known-answer tests of some tables on one device.

use kpm_format::document::Document;
use kpm_format::kernel::Kernel;
use kpm_format::known_answer::{KnownAnswer, KnownAnswers};
use kpm_format::release::{Release, TableId};
use kpm_format::{Code, Error, ModuleName, Result};
use kpm_project::Context;
use kpm_project::install::compile::Compiler;
use kpm_project::machine::worker::{Job, Worker};
use kpm_project::variants::{Plain, TableReader};
use kpm_runtime::internal::LocalDevice;

pub struct Outcome {
    pub module: ModuleName,
    /// `None` for a module with no test, which is only loaded.
    pub test: Option<String>,
    pub code: Code,
    /// `None` if it passed.
    pub problem: Option<String>,
}

/// Runs every test of every module in these tables, on one device.
pub(super) fn run(
    cx: &Context,
    release: &Release,
    tables: &[TableId],
    plain: Plain,
    device: &LocalDevice,
) -> Result<Vec<Outcome>> {
    let tests = release
        .tests
        .map(|index| Ok::<_, Error>(KnownAnswers::from_json(&plain(&release.blobs[index])?)?));
    let (tests, store) = (tests.transpose()?.unwrap_or_default().tests, cx.store()?.store);
    let (mut compiler, mut worker, mut outcomes) =
        (Compiler::new(cx, &store), cx.machine.worker(), Vec::new());
    for &id in tables {
        let code = &release.table(id).requirement.code;
        if code.is_file() {
            continue;
        }
        let mut reader = TableReader::new(release, id, plain);
        let (modules, details) = (reader.table()?.modules, reader.details()?);
        let bar = cx.progress("Testing", modules.values().map(|location| location.length).sum());
        for (module, location) in modules {
            let bytes = reader.bytes(&location)?;
            // Test the same binary that an application gets after an install.
            let compiled = compiler.binary_of(device, code, bytes);
            let kernels = details.modules.get(&module).map_or(&[][..], |details| &details.kernels);
            let own: Vec<_> = tests.iter().filter(|test| test.module == module).map(Some).collect();
            for test in if own.is_empty() { vec![None] } else { own } {
                let problem = match &compiled {
                    Ok(Some(binary)) => {
                        attempt(&mut worker, device, &binary.key.code, &binary.bytes, kernels, test)
                    }
                    Ok(None) => attempt(&mut worker, device, code, bytes, kernels, test),
                    Err(Error { message, hint: Some(hint), .. }) => {
                        Some(format!("{message}\n{hint}"))
                    }
                    Err(error) => Some(error.to_string()),
                };
                let test = test.map(|test| test.name.clone());
                outcomes.push(Outcome {
                    module: module.clone(),
                    test,
                    code: code.clone(),
                    problem,
                });
            }
            bar.inc(location.length);
        }
    }
    Ok(outcomes)
}

/// What went wrong, if anything did.
fn attempt(
    worker: &mut Worker,
    device: &LocalDevice,
    code: &Code,
    bytes: &[u8],
    kernels: &[Kernel],
    test: Option<&KnownAnswer>,
) -> Option<String> {
    let with_kernel = |test: &KnownAnswer| {
        let kernel = kernels
            .iter()
            .find(|kernel| kpm_format::symbol::is_named(&kernel.name, &test.kernel))
            .ok_or_else(|| format!("there is no kernel `{}`", test.kernel));
        kernel.map(|kernel| Box::new((kernel.clone(), test.clone())))
    };
    let job = test.map(with_kernel).transpose().map(|test| Job::Run {
        device: device.clone(),
        code: code.clone(),
        test,
    });
    match job.and_then(|job| worker.ask::<Option<String>>(&job, bytes)) {
        // A driver that gets the numbers wrong has often printed why.
        Ok((wrong, _)) => {
            wrong.map(|wrong| format!("{wrong}\n{}", worker.restart()).trim_end().into())
        }
        Err(problem) => Some(problem),
    }
}
