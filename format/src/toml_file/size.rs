//! Limits on the memory that parsing TOML uses. File size is not enough: the two bytes `.a` in a
//! key create a table of a kilobyte.

use toml_parser::Source;
use toml_parser::parser::{Event, EventKind, RecursionGuard, parse_document};

use crate::limits::{Limit, LimitError};

const TOKENS: Limit = Limit::new("tokens in a TOML file", 4_000_000);
const TABLES: Limit = Limit::new("tables in a TOML file", 250_000);
/// The parser refuses anything deeper.
const MAX_DEPTH: u32 = 80;

pub(super) fn check(text: &str) -> Result<(), LimitError> {
    if text.len() as u64 <= TABLES.max {
        return Ok(());
    }
    let source = Source::new(text);
    TOKENS.check(source.lex().count() as u64)?;

    let (mut tables, mut header, mut last_header) = (0, None, Vec::new());
    let mut count = |event: Event| match (event.kind(), &mut header) {
        (EventKind::StdTableOpen | EventKind::ArrayTableOpen, _) => header = Some(Vec::new()),
        (EventKind::SimpleKey, Some(keys)) => keys.push(source.get(event).map(|it| it.as_str())),
        (
            EventKind::StdTableClose | EventKind::ArrayTableClose | EventKind::Newline,
            Some(keys),
        ) => {
            // `[modules.b]` after `[modules.a]` makes one table, not two.
            let shared = keys.iter().zip(&last_header).take_while(|(a, b)| a == b).count();
            tables += (keys.len() - shared).max(1);
            last_header = header.take().unwrap_or_default();
        }
        (EventKind::KeySep, None) | (EventKind::InlineTableOpen, _) => tables += 1,
        _ => {}
    };
    let mut receiver = RecursionGuard::new(&mut count, MAX_DEPTH);
    parse_document(&source.lex().into_vec(), &mut receiver, &mut ());
    TABLES.check((tables + header.map_or(0, |keys| keys.len())) as u64)
}
