//! The child's side: it runs jobs until its parent exits.

use std::io;
use std::sync::mpsc;

use kpm_format::Code;
use kpm_format::kernel::Kernel;
use kpm_format::known_answer::KnownAnswer;
use kpm_runtime::Launch;
use kpm_runtime::internal::{
    Driver, LocalDevice, add_binary_facts, argument_from_bytes, bind, driver, probe,
};
use serde::Serialize;

use super::channel::Channel;
use super::{Job, receive, send};

pub fn serve() -> io::Result<()> {
    let mut replies = Channel::from_parent()?;
    let (mut requests, (sender, jobs)) = (replies.try_clone()?, mpsc::channel());
    // A thread of its own notices that the parent is gone even while a kernel never returns.
    std::thread::spawn(move || {
        while receive::<Job>(&mut requests).is_ok_and(|job| sender.send(job).is_ok()) {}
        #[expect(clippy::exit, reason = "the main thread may be stuck in a driver")]
        std::process::exit(0)
    });
    // Jobs stay on the main thread, whose stack is the one that drivers and kernels expect.
    while let Ok((job, bytes)) = jobs.recv() {
        match job {
            Job::Probe(api) => send(&mut replies, &Ok::<_, String>(probe(api)), &[])?,
            Job::Compile { device, code } => {
                let compile = |driver: &dyn Driver| {
                    driver.compile(&device, &code, &bytes).map_err(|error| error.0)
                };
                send_binary(&mut replies, driver_of(&device).and_then(compile))?;
            }
            Job::Build { device, folder, options } => {
                std::env::set_current_dir(folder)?;
                let build = |driver: &dyn Driver| {
                    driver.build_source(&device, &bytes, &options).map_err(|error| error.0)
                };
                let built = driver_of(&device).and_then(build);
                send_binary(&mut replies, built.map(|binary| ((), binary)))?;
            }
            Job::Run { device, code, test } => {
                send(&mut replies, &run(&device, &code, &bytes, test.as_deref()), &[])?
            }
        }
    }
    Ok(())
}

fn send_binary(
    replies: &mut Channel,
    made: Result<(impl Serialize, Vec<u8>), String>,
) -> io::Result<()> {
    match made {
        Ok((answer, binary)) => send(replies, &Ok::<_, String>(answer), &binary),
        Err(refusal) => send(replies, &Err::<(), _>(refusal), &[]),
    }
}

fn driver_of(device: &LocalDevice) -> Result<&'static dyn Driver, String> {
    let api = device.profile.api();
    driver(api).ok_or_else(|| format!("kpm cannot run {api} code"))
}

fn run(
    device: &LocalDevice,
    code: &Code,
    bytes: &[u8],
    test: Option<&(Kernel, KnownAnswer)>,
) -> Result<Option<String>, String> {
    let loaded = driver_of(device)?.load(device, code, bytes).map_err(|error| error.0)?;
    let Some((kernel, test)) = test else { return Ok(None) };
    let mut kernels = [kernel.clone()];
    add_binary_facts(&mut kernels, code, bytes);
    let [kernel] = &kernels;
    let mut buffers: Vec<_> = test
        .inputs(kernel)?
        .into_iter()
        .map(|(declared, bytes)| (declared, Aligned::new(&bytes)))
        .collect();
    let arguments = buffers
        .iter_mut()
        .map(|(declared, buffer)| argument_from_bytes(declared, buffer.bytes()))
        .collect();
    let launch = test.block.into_iter().fold(Launch::grid(test.grid), Launch::block);
    let call =
        bind(kernel, device.profile.api(), launch, arguments).map_err(|error| error.to_string())?;
    let call = call.ok_or("the test's grid is empty")?;
    #[expect(unsafe_code)]
    // SAFETY: the test's author vouches for its sizes, and a mistake harms only this process.
    unsafe { loaded.launch(call) }.map_err(|error| error.0)?;
    let wrong: Vec<_> = buffers
        .iter_mut()
        .filter_map(|(declared, buffer)| test.judge(declared, buffer.bytes()))
        .collect();
    Ok((!wrong.is_empty()).then(|| wrong.join("\n")))
}

/// CPU kernels get these buffers directly, and may use aligned vector loads on them.
struct Aligned {
    storage: Vec<u8>,
    range: std::ops::Range<usize>,
}

impl Aligned {
    const ALIGNMENT: usize = 64;

    fn new(contents: &[u8]) -> Self {
        let mut storage = vec![0; contents.len() + Self::ALIGNMENT];
        let start = storage.as_ptr().addr().wrapping_neg() % Self::ALIGNMENT;
        let range = start..start + contents.len();
        storage[range.clone()].copy_from_slice(contents);
        Self { storage, range }
    }

    fn bytes(&mut self) -> &mut [u8] {
        &mut self.storage[self.range.clone()]
    }
}
