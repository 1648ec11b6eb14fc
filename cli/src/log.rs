//! The log on stderr: `-v` and `$KPM_LOG` for any command, and JSON lines for a server.

use std::io::{self, Write};
use std::sync::Arc;

use anstyle::Style;
use kpm_format::{Environment, Error, Result, text};
use tracing_subscriber::filter::{LevelFilter, Targets, filter_fn};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::fmt::{self, time};
use tracing_subscriber::prelude::*;

use crate::commands::{Cli, Command};
use crate::shell::Shell;

const VARIABLE: &str = "KPM_LOG";

pub(crate) fn start(cli: &Cli, environment: &Environment, shell: Arc<Shell>) -> Result<()> {
    let filter = environment.text(VARIABLE).or_else(|| cli.verbose.then(|| "debug".into()));
    let debug = filter.as_deref().map(parse_filter).transpose()?.map(|targets| {
        let lines = fmt::layer().with_timer(time::uptime()).with_span_events(FmtSpan::CLOSE);
        lines.with_writer(move || Line(shell.clone())).with_filter(filter_fn(move |event| {
            // Other crates log headers and bodies, which may hold a token.
            event.target().starts_with("kpm") && targets.would_enable(event.target(), event.level())
        }))
    });
    let server = matches!(cli.command, Command::Serve(_)).then(|| {
        let requests = if cli.quiet { LevelFilter::OFF } else { LevelFilter::INFO };
        let targets = Targets::new()
            .with_targets([("server", LevelFilter::INFO), ("audit", LevelFilter::INFO)])
            .with_target("request", requests);
        let lines = fmt::layer().json().flatten_event(true).with_span_list(false);
        lines.with_writer(io::stderr).with_filter(targets)
    });
    if debug.is_none() && server.is_none() {
        return Ok(());
    }
    tracing_subscriber::registry().with(debug).with(server).try_init().map_err(Error::new)
}

fn parse_filter(typed: &str) -> Result<Targets> {
    // The parser treats any unknown word as a crate name, so a mistyped level would log nothing.
    let is_ours = |targets: &Targets| targets.iter().all(|(target, _)| target.starts_with("kpm"));
    typed.to_lowercase().replace(' ', "").parse().ok().filter(is_ours).ok_or_else(|| {
        Error::usage(format!("${VARIABLE} is `{}`, which is not a filter", text::excerpt(typed)))
            .with_hint("write a level such as `debug`, or name a part, as in `kpm_registry=debug`")
    })
}

/// Sends each line through [`Shell`], which hides secrets and escapes control characters.
struct Line(Arc<Shell>);

impl Write for Line {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line);
        self.0.message(Style::new().dimmed(), "log:", &text::escape_controls(text.trim()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
