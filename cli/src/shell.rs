//! All output goes through [`Shell`]: results to stdout, progress and messages to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use console::Term;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use kpm_format::{Error, Result, ResultExt, redact, text};
use kpm_project::{Event, Level, Reporter, Unit};
use serde::Serialize;

const VERB: Style = AnsiColor::Green.on_default().bold();
const WARNING: Style = AnsiColor::Yellow.on_default().bold();
const ERROR: Style = AnsiColor::Red.on_default().bold();
const HINT: Style = AnsiColor::Cyan.on_default().bold();

pub(crate) struct Shell {
    json: bool,
    quiet: bool,
    bars: MultiProgress,
}

impl Shell {
    pub(crate) fn new(json: bool, quiet: bool) -> Self {
        let target =
            if quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        Self { json, quiet, bars: MultiProgress::with_draw_target(target) }
    }

    pub(crate) fn is_json(&self) -> bool {
        self.json
    }

    /// Prints a command's result: `data` under `--json`, and otherwise the lines of `text`.
    pub(crate) fn print(&self, data: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let output = match self.json {
            true => escape_json(&serde_json::to_string_pretty(data).map_err(Error::new)?),
            false => escape_lines(&text()),
        };
        if output.is_empty() {
            return Ok(());
        }
        match self.bars.suspend(|| writeln!(io::stdout(), "{}", output.trim_end())) {
            // The reader, such as `head`, has all that it wants.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context(|| "cannot write to stdout".into()),
        }
    }

    /// Says what was done, as in `Packed acme/blas 1.2.0`.
    pub(crate) fn status(&self, verb: &str, message: impl Display) {
        if !self.quiet {
            self.message(VERB, verb, &message);
        }
    }

    pub(crate) fn note(&self, message: impl Display) {
        if !self.quiet {
            self.message(HINT, "note:", &message);
        }
    }

    pub(crate) fn warn(&self, message: impl Display) {
        self.message(WARNING, "warning:", &message);
    }

    pub(crate) fn error(&self, error: &Error) {
        self.message(ERROR, "error:", error);
        for hint in error.hint.iter().flat_map(|hint| hint.lines()) {
            self.message(HINT, "hint:", &hint);
        }
    }

    /// Asks for confirmation, which only "yes" gives. `None` if there is no terminal.
    pub(crate) fn confirm(&self, question: impl Display) -> Result<Option<bool>> {
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            return Ok(None);
        }
        write!(io::stderr(), "{} [y/N] ", escape_lines(&question.to_string()))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        Ok(Some(matches!(&*answer.trim().to_lowercase(), "y" | "yes")))
    }

    pub(crate) fn message(&self, style: Style, label: &str, message: &dyn Display) {
        let text = escape_lines(&redact(message.to_string().trim_end())).replace('\n', "\n  ");
        // If stderr is closed, there is nowhere to report the error.
        let _ =
            self.bars.suspend(|| writeln!(anstream::stderr(), "{style}{label}{style:#} {text}"));
    }
}

impl Reporter for Shell {
    fn report(&self, event: Event) {
        match event.level() {
            Level::Status(verb) => self.status(verb, event),
            Level::Note => self.note(event),
            Level::Warning => self.warn(event),
        }
    }

    /// It shows on terminals only, and clears itself when dropped.
    fn progress(&self, verb: &'static str, total: u64, unit: Unit) -> ProgressBar {
        let count = match unit {
            Unit::Bytes => "{decimal_bytes}/{decimal_total_bytes} ({decimal_bytes_per_sec})",
            Unit::Steps => "{pos}/{len}",
        };
        let template = format!("{{prefix:.green.bold}} {{bar:30}} {count} {{wide_msg}}");
        let style = ProgressStyle::with_template(&template)
            .unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(total).with_style(style).with_prefix(verb);
        self.bars.add(bar.with_finish(ProgressFinish::AndClear))
    }

    fn ask_secret(&self, prompt: &str) -> Result<Option<String>> {
        let terminal = Term::stderr();
        if !(io::stdin().is_terminal() && terminal.is_term()) {
            return Ok(None);
        }
        terminal.write_str(prompt)?;
        Ok(Some(terminal.read_secure_line()?))
    }
}

/// Prints help or a usage error. The error quotes the arguments, which may hold a password.
pub(crate) fn usage(error: &clap::Error) -> ExitCode {
    let plain = error.render().to_string();
    let safe = escape_lines(&redact(&plain));
    // If the stream is closed, there is nowhere to report the error.
    let _ = match error.use_stderr() && safe != plain {
        true => write!(io::stderr(), "{safe}"),
        false => error.print(),
    };
    ExitCode::from(if error.use_stderr() { 2 } else { 0 })
}

/// Escapes control characters, since names and descriptions come from other people.
fn escape_lines(lines: &str) -> String {
    lines.split('\n').map(text::escape_controls).collect::<Vec<_>>().join("\n")
}

/// JSON must escape only ASCII's control characters. The others can occur only inside strings,
/// where an escape means the same.
fn escape_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c != '\n' && text::is_control(c) {
            true => escaped += &format!("\\u{:04x}", u32::from(c)),
            false => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_stay_text() {
        assert_eq!(escape_lines("a\u{1b}[2J\rb\u{202e}\nc"), "a\\u{1b}[2J\\rb\\u{202e}\nc");
    }
}
