//! Wheels for a machine with another kind of CPU, whose Python cannot run here.

use kpm_format::api::cpu::Machine;
use kpm_format::{Error, ErrorKind, Profile, Result, text};
use kpm_library::SlimBuild;
use uv_platform_tags::PlatformTag;

use super::python::Python;
use super::{Destination, Supply, Wanted, fit};

fn machine_of(destination: &Destination<'_>) -> Option<Machine> {
    match &destination.cpu {
        Some(Profile::Cpu(cpu)) => Some(cpu.arch.machine),
        _ => None,
    }
}

/// As Python and Rust spell it.
fn name_of(machine: Machine) -> &'static str {
    match machine {
        Machine::X86_64 { .. } => "x86_64",
        Machine::Aarch64 => "aarch64",
    }
}

/// The CPU that was asked for, if this machine has another and no environment was named.
pub(super) fn of(destination: &Destination<'_>) -> Option<Machine> {
    let is_other = |machine: &Machine| name_of(*machine) != std::env::consts::ARCH;
    machine_of(destination).filter(|it| is_other(it) && destination.python.is_none())
}

/// The wheels for that CPU. Its Python is not known, so they are those for every Python.
pub(super) fn wheels<'a>(
    supply: Supply<'_>,
    wanted: &Wanted<'a>,
    machine: Machine,
) -> Result<Vec<SlimBuild<'a>>> {
    let has_cpu = |tag: &PlatformTag| match machine {
        Machine::X86_64 { .. } => tag.is_x86_64(),
        Machine::Aarch64 => tag.is_arm(),
    };
    let fits = |tag: &PlatformTag| tag.is_any() || (tag.is_linux() && has_cpu(tag));
    let mut wheels = wanted.all(supply, false)?;
    let names = text::join(wheels.iter().map(|slim| &slim.build.name));
    wheels
        .retain(|it| fit::file_name(it.build).is_ok_and(|it| it.platform_tags().iter().any(fits)));
    if wheels.is_empty() {
        let message = format!(
            "{} has no wheel for {machine} Linux and these GPUs\nits wheels for them are {names}",
            wanted.release.title()
        );
        return Err(Error::of_kind(ErrorKind::NothingFits, message)
            .with_hint("ask the publisher for a build"));
    }
    Ok(wheels)
}

/// Refuses an environment that is not for the CPU that was asked for.
pub(super) fn check(destination: &Destination<'_>, python: &Python) -> Result<()> {
    match machine_of(destination) {
        Some(machine) if python.markers.platform_machine() != name_of(machine) => {
            let (place, found) = (python.prefix.display(), python.describe());
            Err(Error::usage(format!("`{place}` is no environment for {machine}\nit is {found}"))
                .with_hint("without `--python`, kpm only fetches the wheels for that machine"))
        }
        _ => Ok(()),
    }
}
