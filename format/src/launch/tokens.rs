//! Reading a declaration from left to right.

use std::result;

use crate::ParseError;
use crate::limits::Limit;

const BYTES: Limit = Limit::new("bytes in an argument or assumption", 16 << 10);
const DEPTH: Limit = Limit::new("levels of brackets in an argument or assumption", 8);

/// The error says what was expected.
pub(super) type Result<T> = result::Result<T, String>;

pub(super) struct Tokens<'a> {
    rest: &'a str,
    depth: u64,
}

/// Has `read` take all of `text`, which should be `what`.
pub(super) fn parse<T>(
    text: &str,
    what: &'static str,
    read: impl FnOnce(&mut Tokens<'_>) -> Result<T>,
) -> result::Result<T, ParseError> {
    let mut tokens = Tokens { rest: text.trim(), depth: 0 };
    let size = BYTES.check(text.len() as u64).map_err(|limit| limit.to_string());
    let value = size.and_then(|()| read(&mut tokens));
    let whole = |value| tokens.rest.is_empty().then_some(value).ok_or(tokens.expected("its end"));
    value.and_then(whole).map_err(|why| ParseError::new(text, what, &why))
}

impl<'a> Tokens<'a> {
    pub(super) fn eat(&mut self, symbol: &str) -> bool {
        self.rest.strip_prefix(symbol).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    pub(super) fn expect(&mut self, symbol: &str) -> Result<()> {
        if self.eat(symbol) { Ok(()) } else { Err(self.expected(&format!("`{symbol}`"))) }
    }

    /// A name, a path such as `shape.rows`, or a number. It is empty if none comes next.
    pub(super) fn word(&mut self) -> &'a str {
        let word = self.next_word();
        self.eat(word);
        word
    }

    pub(super) fn keyword(&mut self, keyword: &str) -> bool {
        self.next_word().eq_ignore_ascii_case(keyword) && !self.word().is_empty()
    }

    pub(super) fn count(&mut self) -> Result<u32> {
        let count = self.next_word().parse().ok().filter(|count| *count > 0);
        let count = count.ok_or_else(|| self.expected("a number above zero"))?;
        self.word();
        Ok(count)
    }

    /// Reads what is inside brackets, and then the closing one.
    pub(super) fn nested<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Result<T>,
        closing: &str,
    ) -> Result<T> {
        self.depth += 1;
        DEPTH.check(self.depth).map_err(|limit| limit.to_string())?;
        let value = read(self)?;
        self.depth -= 1;
        self.expect(closing).map(|()| value)
    }

    pub(super) fn expected(&self, what: &str) -> String {
        match self.rest {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} before `{}`", crate::text::excerpt(rest)),
        }
    }

    fn next_word(&self) -> &'a str {
        let is_in_word = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.');
        self.rest.split(|c| !is_in_word(c)).next().unwrap_or_default()
    }
}
