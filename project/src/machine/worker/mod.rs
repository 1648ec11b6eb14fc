//! A child process for whatever runs a vendor's code or a package's, so that a driver which
//! crashes or hangs never takes the CLI with it.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use kpm_format::api::Api;
use kpm_format::kernel::Kernel;
use kpm_format::known_answer::KnownAnswer;
use kpm_format::{Code, Environment, document, limits};
use kpm_runtime::internal::LocalDevice;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::machine::time_limit::TimeLimit;

mod channel;
mod child;

pub use child::serve;

/// The hidden command that the child runs.
pub const COMMAND: &str = "__worker";
const OUTPUT_KEPT: usize = 2000;

/// Each job is sent with a variant's bytes.
#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Returns `Result<Vec<LocalDevice>, NoDevice>`.
    Probe(Api),
    /// Returns the `Code` of the binary, with its bytes.
    Compile { device: LocalDevice, code: Code },
    /// Builds source, with `folder` as the working folder. Returns `()`, with the program binary.
    Build { device: LocalDevice, folder: PathBuf, options: String },
    /// Loads the bytes and runs the test, if any. Returns what was wrong, as `Option<String>`.
    Run { device: LocalDevice, code: Code, test: Option<Box<(Kernel, KnownAnswer)>> },
}

impl Job {
    fn time_limit(&self, environment: &Environment) -> TimeLimit {
        match self {
            Self::Probe(_) => TimeLimit::for_asking(environment),
            Self::Compile { .. } | Self::Build { .. } => TimeLimit::for_compiling(environment),
            Self::Run { .. } => TimeLimit::for_testing(environment),
        }
    }
}

/// Starts a child when first asked, and another after any failure: a failed kernel can leave a
/// driver unusable.
pub struct Worker {
    program: PathBuf,
    environment: Environment,
    running: Option<Running>,
}

struct Running {
    child: Child,
    channel: channel::Channel,
    /// The tail of the driver's output, sent once the child has exited.
    output: Receiver<String>,
}

impl Worker {
    pub(super) fn new(program: PathBuf, environment: Environment) -> Self {
        Self { program, environment, running: None }
    }

    /// The error describes the driver's failure, and includes what it printed.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        job: &Job,
        bytes: &[u8],
    ) -> Result<(T, Vec<u8>), String> {
        let mut running = self
            .running
            .take()
            .map_or_else(|| Running::start(&self.environment, &self.program), Ok)
            .map_err(|error| format!("cannot start a child process: {error}"))?;
        let limit = job.time_limit(&self.environment);
        let reply = running
            .channel
            .set_time_limit(limit.0)
            .and_then(|()| send(&mut running.channel, job, bytes));
        let problem = match reply.and_then(|()| receive::<Result<T, String>>(&mut running.channel))
        {
            Ok((Ok(answer), bytes)) => {
                self.running = Some(running);
                return Ok((answer, bytes));
            }
            Ok((Err(refusal), _)) => refusal,
            Err(error)
                if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut) =>
            {
                limit.missed()
            }
            Err(error) => running
                .exit_status()
                .map_or_else(|| error.to_string(), |status| format!("it crashed ({status})")),
        };
        Err(format!("{problem}\n{}", running.stop()).trim_end().into())
    }

    /// Kills the child, and returns the tail of its output.
    pub fn restart(&mut self) -> String {
        self.running.take().map(Running::stop).unwrap_or_default()
    }
}

impl Running {
    fn start(environment: &Environment, program: &Path) -> io::Result<Self> {
        let ((channel, theirs), (mut printed, printing)) = (channel::Channel::pair()?, io::pipe()?);
        tracing::debug!(?program, "starting the worker");
        let child = super::child::command(environment, program)
            .arg(COMMAND)
            .stdin::<Stdio>(theirs)
            .stdout(printing.try_clone()?)
            .stderr(printing)
            .spawn()?;
        let (sender, output) = mpsc::channel();
        std::thread::spawn(move || {
            let (mut tail, mut chunk) = (Vec::new(), [0; 4096]);
            while let Ok(length @ 1..) = printed.read(&mut chunk) {
                tail.extend_from_slice(&chunk[..length]);
                tail.drain(..tail.len().saturating_sub(OUTPUT_KEPT));
            }
            sender.send(String::from_utf8_lossy(&tail).trim().to_owned())
        });
        Ok(Self { child, channel, output })
    }

    /// Waits only briefly, since a process stuck in a kernel driver cannot even be killed.
    fn exit_status(&mut self) -> Option<std::process::ExitStatus> {
        (0..200).find_map(|_| {
            self.child.try_wait().ok().flatten().or_else(|| {
                std::thread::sleep(Duration::from_millis(5));
                None
            })
        })
    }

    fn stop(mut self) -> String {
        let _ = self.child.kill();
        self.exit_status();
        self.output.recv_timeout(Duration::from_millis(200)).unwrap_or_default()
    }
}

fn send(channel: &mut impl Write, message: &impl Serialize, bytes: &[u8]) -> io::Result<()> {
    for part in [&document::to_json(message), bytes] {
        channel.write_all(&(part.len() as u64).to_le_bytes())?;
        channel.write_all(part)?;
    }
    Ok(())
}

fn receive<T: DeserializeOwned>(channel: &mut impl Read) -> io::Result<(T, Vec<u8>)> {
    let mut part = || {
        let mut length = [0; 8];
        channel.read_exact(&mut length)?;
        let length = u64::from_le_bytes(length);
        limits::VARIANT_BYTES.check(length).map_err(io::Error::other)?;
        let mut bytes = vec![0; length as usize];
        channel.read_exact(&mut bytes).map(|()| bytes)
    };
    Ok((serde_json::from_slice(&part()?)?, part()?))
}
