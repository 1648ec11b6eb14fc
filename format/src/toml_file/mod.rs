//! Parsing hand-written TOML. An error quotes its line, and suggests a fix.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize};
use toml::de::{DeTable, DeValue};
use toml_parser::Source;
use toml_parser::lexer::TokenKind;

use self::value::{Problem, Value};
use crate::{Diagnostic, limits, text};

mod size;
mod value;

pub(crate) use value::canonical_key;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct TomlError {
    message: String,
    hint: Option<String>,
}

impl Diagnostic for TomlError {
    fn hint(&self) -> Option<String> {
        self.hint.clone()
    }
}

impl TomlError {
    pub(crate) fn new(message: impl ToString, hint: Option<String>) -> Self {
        Self { message: message.to_string(), hint }
    }

    fn at_line(source: &str, Problem { message, hint, offset }: Problem) -> Self {
        if let Some(number) = merge_marker(source) {
            let message = format!("line {number} marks an unresolved merge conflict");
            let hint = "keep what you want of each side, and delete the <<<<<<<, ======= and \
                        >>>>>>> lines";
            return Self::new(message, Some(hint.into()));
        }
        let Some(before) = offset.and_then(|offset| source.get(..offset)) else {
            return Self::new(message, hint);
        };
        let number = text::line_after(before.as_bytes());
        let line = source.lines().nth(number - 1).unwrap_or_default();
        let is_fence = line.starts_with("```");
        let hint = hint.or_else(|| is_fence.then(|| "delete Markdown's ``` lines".into()));
        let is_curly = line.contains(['“', '”', '‘', '’']);
        let hint = hint.or_else(|| is_curly.then(|| "type straight quotes: \"".into()));
        let hint = hint.or_else(|| {
            line.contains('\\')
                .then(|| "write paths with `/`, or put them in 'single quotes'".into())
        });
        Self::new(format!("line {number}: {message}\n{number} | {}", text::excerpt(line)), hint)
    }
}

/// The line number of the first merge conflict marker.
pub(crate) fn merge_marker(source: &str) -> Option<usize> {
    let is_marker = |line: &str| {
        line.trim_end() == "=======" || ["<<<<<<<", ">>>>>>>"].iter().any(|it| line.starts_with(it))
    };
    source.lines().position(is_marker).map(|index| index + 1)
}

/// The text of a file, whatever its encoding.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, TomlError> {
    limits::DOCUMENT_BYTES
        .check(bytes.len() as u64)
        .map_err(|error| TomlError::new(error, None))?;
    let text = text::decode(bytes).map_err(|error| TomlError::new(&error, error.hint()))?;
    // Normalise the line endings first, so that the text can be split into lines.
    let text = if text.contains('\n') { text } else { text.replace('\r', "\n").into() };
    size::check(&text).map_err(|error| TomlError::new(error, None))?;
    Ok(if text.contains(is_odd_space) { with_plain_spaces(&text).into() } else { text })
}

fn is_odd_space(c: char) -> bool {
    c.is_whitespace() && !c.is_ascii()
}

/// Text copied from a web page has no-break spaces. Those in quotes or comments stay.
fn with_plain_spaces(text: &str) -> String {
    let token = |token: toml_parser::lexer::Token| {
        let typed = text.get(token.span().start()..token.span().end()).unwrap_or_default();
        match token.kind() {
            TokenKind::Atom => typed.replace(is_odd_space, " "),
            _ => typed.into(),
        }
    };
    Source::new(text).lex().map(token).collect()
}

pub(crate) fn parse<T: DeserializeOwned>(source: &str) -> Result<T, TomlError> {
    let read = |table: toml::Spanned<DeTable>| {
        T::deserialize(Value::new(toml::Spanned::new(
            table.span(),
            DeValue::Table(table.into_inner()),
        )))
    };
    let parsed = DeTable::parse(source).map_err(Problem::from).and_then(read);
    parsed.map_err(|problem| TomlError::at_line(source, problem))
}

/// A struct's fields as TOML lines.
#[expect(clippy::expect_used, reason = "kpm renders only structs of plain values")]
pub(crate) fn render_fields(value: &impl Serialize) -> String {
    toml::to_string(value).expect("a struct of plain values is valid TOML")
}

/// A value written either as a string or as a table. Unlike an untagged enum, it keeps the
/// error of whichever form was used.
pub(crate) enum TextOr<T> {
    Text(String),
    Table(T),
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Visitor<T> {
            type Value = TextOr<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text in quotes, or a table")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.to_owned()))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(MapAccessDeserializer::new(map)).map(TextOr::Table)
            }
        }

        deserializer.deserialize_str(Visitor(PhantomData))
    }
}
