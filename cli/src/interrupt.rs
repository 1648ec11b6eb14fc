//! Ctrl-C, and other requests to stop. kpm removes its temporary files and then dies of the signal,
//! so that a shell which is running it in a loop stops too.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

static IS_CAUGHT: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// If this fails, a signal ends the process at once, which only leaves temporary files behind.
pub(crate) fn watch() {
    #[cfg(unix)]
    let _ = unix::watch();
}

/// A command that was interrupted reports neither success nor the failures that followed.
pub(crate) fn wait_if_caught() {
    while IS_CAUGHT.load(Ordering::SeqCst) {
        std::thread::park();
    }
}

#[cfg(unix)]
mod unix {
    use std::ffi::c_int;
    use std::sync::mpsc;
    use std::{io, thread};

    use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
    use signal_hook::iterator::Signals;
    use signal_hook::{flag, low_level};

    use super::IS_CAUGHT;

    pub(super) fn watch() -> io::Result<()> {
        // Start the thread first, or a signal caught before it runs would be lost.
        let (sender, receiver) = mpsc::channel::<Signals>();
        thread::Builder::new().spawn(move || {
            let caught = receiver.recv().ok().and_then(|mut signals| signals.forever().next());
            caught.map(stop)
        })?;
        let wanted: Vec<_> =
            [SIGINT, SIGTERM, SIGHUP].into_iter().filter(|it| !is_ignored(it)).collect();
        sender.send(Signals::new(&wanted)?).map_err(|_| io::ErrorKind::BrokenPipe)?;
        if wanted.contains(&SIGINT) {
            // A second Ctrl-C exits at once, even if a disk hangs.
            flag::register_conditional_default(SIGINT, IS_CAUGHT.clone())?;
        }
        wanted.iter().try_for_each(|signal| flag::register(*signal, IS_CAUGHT.clone()).map(drop))
    }

    fn stop(signal: c_int) {
        kpm_store::atomic::abandon_all();
        // A container's first process cannot die of its own signal.
        if std::process::id() != 1 {
            let _ = low_level::emulate_default_handler(signal);
        }
        low_level::exit(128 + signal)
    }

    /// `nohup` and a script's `&` start a program with some signals ignored. Those stay ignored.
    #[expect(unsafe_code)]
    fn is_ignored(signal: &c_int) -> bool {
        // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it.
        unsafe {
            let mut current: libc::sigaction = std::mem::zeroed();
            libc::sigaction(*signal, std::ptr::null(), &raw mut current);
            current.sa_sigaction == libc::SIG_IGN
        }
    }
}
