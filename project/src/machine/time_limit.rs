//! The time limit for a driver or a compiler that works on a package's code.

use std::io::{self, Read, Seek};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use kpm_format::Environment;

const VARIABLE: &str = "KPM_DRIVER_TIMEOUT";
const POLL: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub struct TimeLimit(pub Duration);

impl TimeLimit {
    pub fn for_asking(environment: &Environment) -> Self {
        Self::unless_set(environment, 30)
    }

    pub fn for_testing(environment: &Environment) -> Self {
        Self::unless_set(environment, 300)
    }

    pub fn for_compiling(environment: &Environment) -> Self {
        Self::unless_set(environment, 1800)
    }

    fn unless_set(environment: &Environment, seconds: u64) -> Self {
        let chosen = environment.text(VARIABLE).and_then(|text| text.parse().ok());
        let chosen = chosen.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Self(chosen.filter(|limit| !limit.is_zero()).unwrap_or(Duration::from_secs(seconds)))
    }

    pub fn missed(self) -> String {
        format!("no answer came within {} s; ${VARIABLE} sets that limit", self.0.as_secs_f64())
    }

    /// Like [`Command::output`], but a program that runs past the limit is killed.
    pub fn output(self, command: &mut Command) -> io::Result<Output> {
        let _span = super::child::span(command).entered();
        // Unlike pipes, files need no reader while the program runs.
        let files = [tempfile::tempfile()?, tempfile::tempfile()?];
        command.stdout(files[0].try_clone()?).stderr(files[1].try_clone()?);
        let (mut child, start) = (command.spawn()?, Instant::now());
        while start.elapsed() < self.0 {
            if let Some(status) = child.try_wait()? {
                let [stdout, stderr] = files.map(|mut file| {
                    let mut printed = Vec::new();
                    file.rewind().and_then(|()| file.read_to_end(&mut printed)).map(|_| printed)
                });
                return Ok(Output { status, stdout: stdout?, stderr: stderr? });
            }
            std::thread::sleep(POLL);
        }
        #[cfg(target_os = "linux")]
        end_tree(child.id());
        child.kill().and_then(|()| child.wait())?;
        Err(io::Error::new(io::ErrorKind::TimedOut, self.missed()))
    }
}

/// Kills a process and its descendants, since a compiler does its work in child processes. A
/// separate process group would be simpler, but Ctrl-C would not reach it.
#[cfg(target_os = "linux")]
fn end_tree(id: u32) {
    use rustix::process::{Pid, Signal, kill_process};

    let children = std::fs::read_to_string(format!("/proc/{id}/task/{id}/children"));
    if let Some(process) = Pid::from_raw(id.cast_signed()) {
        let _ = kill_process(process, Signal::KILL);
    }
    children.unwrap_or_default().split_whitespace().flat_map(str::parse).for_each(end_tree);
}
