//! All output goes through [`Shell`]: results to stdout, progress and messages to stderr.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anstyle::{AnsiColor, Style};
use indicatif::{
    DecimalBytes, MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle,
};
use kpm_format::{Error, Result, ResultExt, redact, text};
use serde::Serialize;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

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

    /// Prints a command's result: `data` under `--json`, and otherwise the lines of `text`.
    pub(crate) fn report(
        &self,
        data: &impl Serialize,
        text: impl FnOnce() -> String,
    ) -> Result<()> {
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

    /// Asks a question that only "yes" answers. `None` if there is no terminal to ask at.
    pub(crate) fn confirm(&self, question: impl Display) -> Result<Option<bool>> {
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            return Ok(None);
        }
        write!(io::stderr(), "{} [y/N] ", escape_lines(&question.to_string()))?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        Ok(Some(matches!(&*answer.trim().to_lowercase(), "y" | "yes")))
    }

    /// A bar that counts bytes, on terminals only. It clears itself when dropped.
    pub(crate) fn progress(&self, verb: &'static str, total_bytes: u64) -> ProgressBar {
        let template =
            "{prefix:.green.bold} {bar:30} {decimal_bytes}/{decimal_total_bytes} {wide_msg}";
        self.bar(verb, total_bytes, template)
    }

    /// The same, for a number of steps.
    pub(crate) fn counter(&self, verb: &'static str, steps: usize) -> ProgressBar {
        self.bar(verb, steps as u64, "{prefix:.green.bold} {bar:30} {pos}/{len} {wide_msg}")
    }

    fn bar(&self, verb: &'static str, total: u64, template: &str) -> ProgressBar {
        let style =
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
        let bar = ProgressBar::new(total).with_style(style).with_prefix(verb);
        self.bars.add(bar.with_finish(ProgressFinish::AndClear))
    }

    /// Writes the server's events to stderr, as a JSON object on each line. `--quiet` leaves out
    /// the line for each request.
    pub(crate) fn start_log(&self) -> Result<()> {
        let requests = if self.quiet { LevelFilter::OFF } else { LevelFilter::INFO };
        let wanted = Targets::new()
            .with_targets([("server", LevelFilter::INFO), ("audit", LevelFilter::INFO)])
            .with_target("request", requests);
        let lines = tracing_subscriber::fmt::layer().json().flatten_event(true);
        let lines = lines.with_span_list(false).with_writer(io::stderr);
        tracing_subscriber::registry().with(wanted).with(lines).try_init().map_err(Error::new)
    }

    fn message(&self, style: Style, label: &str, message: &dyn Display) {
        let text = escape_lines(&redact(message.to_string().trim_end())).replace('\n', "\n  ");
        // With stderr gone there is nowhere left to complain.
        let _ =
            self.bars.suspend(|| writeln!(anstream::stderr(), "{style}{label}{style:#} {text}"));
    }
}

/// Prints help, or a usage error. That quotes the arguments, which may hold a password.
pub(crate) fn usage(error: &clap::Error) -> ExitCode {
    let plain = error.render().to_string();
    let safe = escape_lines(&redact(&plain));
    // With the stream gone there is nowhere left to complain.
    let _ = match error.use_stderr() && safe != plain {
        true => write!(io::stderr(), "{safe}"),
        false => error.print(),
    };
    ExitCode::from(if error.use_stderr() { 2 } else { 0 })
}

/// Escapes what a terminal would act on, since names and descriptions come from other people.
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

/// A size as people read it: `28.74 kB`.
pub(crate) fn size(bytes: u64) -> impl Display {
    DecimalBytes(bytes)
}

/// The first `most` lines, and how many more there are.
pub(crate) fn first_lines(mut lines: Vec<String>, most: usize) -> String {
    if lines.len() > most + 1 {
        let more = lines.drain(most..).len();
        lines.push(format!("and {more} more"));
    }
    lines.join("\n")
}

/// Lines up rows of cells in columns. No cell can start another row.
pub(crate) fn columns<Row: AsRef<[String]>>(rows: &[Row]) -> String {
    // One long cell, such as a mangled name, should not push every other row aside.
    const WIDEST: usize = 60;
    let mut widths = Vec::new();
    for row in rows {
        widths.resize(widths.len().max(row.as_ref().len()), 0);
        for (width, cell) in widths.iter_mut().zip(row.as_ref()) {
            *width = cell.chars().count().clamp(*width, WIDEST);
        }
    }
    let line = |row: &Row| {
        let cells = row.as_ref().iter().map(|cell| text::escape_controls(cell));
        let cells = cells.zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_stay_text() {
        assert_eq!(escape_lines("a\u{1b}[2J\rb\u{202e}\nc"), "a\\u{1b}[2J\\rb\\u{202e}\nc");
    }
}
