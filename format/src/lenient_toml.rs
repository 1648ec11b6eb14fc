//! TOML that people type: errors point at the line, and letter case does not matter.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Diagnostic, limits, text};

/// Each mended key costs one more parse; this bounds the bytes parsed in all.
const MENDING_BUDGET: usize = 32 << 20;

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

    fn at_line(source: &str, error: &toml::de::Error) -> Self {
        if let Some(number) = merge_marker(source) {
            let message = format!("line {number} marks an unresolved merge conflict");
            let hint = "keep what you want of each side, and delete the <<<<<<<, ======= and \
                        >>>>>>> lines";
            return Self::new(message, Some(hint.into()));
        }
        let unknown = UnknownWord::in_message(error.message());
        let problem = match &unknown {
            Some(word) => format!("unknown {} `{}`", word.what, text::excerpt(word.typed)),
            None => error.message().to_owned(),
        };
        let hint =
            unknown.map(|word| match text::closest(word.typed, word.expected.iter().copied()) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!(
                    "the choices here are {}\nif it was written for a newer kpm, upgrade kpm",
                    text::join(&word.expected)
                ),
            });
        let Some(before) = error.span().and_then(|span| source.get(..span.start)) else {
            return Self::new(problem, hint);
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
        Self::new(format!("line {number}: {problem}\n{number} | {}", text::excerpt(line)), hint)
    }
}

/// The number of the first line that version control wrote into a conflict.
pub(crate) fn merge_marker(source: &str) -> Option<usize> {
    let is_marker = |line: &str| {
        line.trim_end() == "=======" || ["<<<<<<<", ">>>>>>>"].iter().any(|it| line.starts_with(it))
    };
    source.lines().position(is_marker).map(|index| index + 1)
}

/// serde's complaint about a key or value that is not among a fixed set.
struct UnknownWord<'a> {
    what: &'static str,
    typed: &'a str,
    expected: Vec<&'a str>,
}

impl<'a> UnknownWord<'a> {
    fn in_message(message: &'a str) -> Option<Self> {
        let (what, rest) = match message.strip_prefix("unknown field `") {
            Some(rest) => ("key", rest),
            None => ("value", message.strip_prefix("unknown variant `")?),
        };
        let (typed, expected) = rest.rsplit_once("`, expected ")?;
        Some(Self { what, typed, expected: expected.split('`').skip(1).step_by(2).collect() })
    }

    /// The expected word that differs from the typed one only in letter case or separators.
    fn meant(&self) -> Option<&'a str> {
        let fold = |word: &str| word.to_ascii_lowercase().replace(['-', '_', ' '], "");
        self.expected.iter().copied().find(|word| fold(word) == fold(self.typed))
    }
}

/// The text of a file, whatever its encoding.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, TomlError> {
    limits::DOCUMENT_BYTES
        .check(bytes.len() as u64)
        .map_err(|error| TomlError::new(error, None))?;
    let text = text::decode(bytes).map_err(|error| TomlError::new(&error, error.hint()))?;
    // Only once every line ends as TOML's do can the lines be told apart.
    let text = if text.contains('\n') { text } else { text.replace('\r', "\n").into() };
    crate::toml_limits::check(&text).map_err(|error| TomlError::new(error, None))?;
    Ok(text)
}

pub(crate) fn parse_exact<T: DeserializeOwned>(source: &str) -> Result<T, TomlError> {
    toml::from_str(source).map_err(|error| TomlError::at_line(source, &error))
}

/// Parses `source`, taking `Shared-Bytes` for `shared_bytes`. Also returns the text with such
/// words mended, which is the text to edit.
pub(crate) fn parse<T: DeserializeOwned>(source: &str) -> Result<(T, String), TomlError> {
    let mut source = source.to_owned();
    let mut budget = MENDING_BUDGET;
    loop {
        let error = match toml::from_str(&source) {
            Ok(value) => return Ok((value, source)),
            Err(error) => error,
        };
        budget = budget.saturating_sub(source.len().max(1024));
        match mend(&source, &error).filter(|_| budget > 0) {
            Some(mended) => source = mended,
            None => return Err(TomlError::at_line(&source, &error)),
        }
    }
}

fn mend(source: &str, error: &toml::de::Error) -> Option<String> {
    mend_word(source, error)
        .or_else(|| mend_space(source, error))
        .or_else(|| unquote(source, error))
        .or_else(|| quote(source, error))
}

/// Text copied from a web page has no-break spaces. Those in quotes or comments stay.
fn mend_space(source: &str, error: &toml::de::Error) -> Option<String> {
    let span = error.span()?;
    let line = source.get(..span.start)?.rfind('\n').map_or(0, |end| end + 1);
    let odd_space_from = |from: usize| {
        let rest = source[from..].char_indices().map(|(at, c)| (from + at, c));
        let mut bare = rest.take_while(|(at, c)| *at <= span.end && !"\"'#".contains(*c));
        bare.find(|(_, c)| c.is_whitespace() && !c.is_ascii())
    };
    let (start, space) = odd_space_from(line).or_else(|| odd_space_from(span.start))?;
    Some([&source[..start], " ", &source[start + space.len_utf8()..]].concat())
}

/// Takes `"128"` for `128`, where only a whole number will do.
fn unquote(source: &str, error: &toml::de::Error) -> Option<String> {
    let (_, expected) = error.message().strip_prefix("invalid type: string")?.rsplit_once(' ')?;
    let span = error.span().filter(|_| ["u32", "i32", "u64"].contains(&expected))?;
    let digits = source.get(span.clone())?.trim_matches(['"', '\'']);
    let number: i64 = digits.parse().ok()?;
    Some(format!("{}{number}{}", &source[..span.start], &source[span.end..]))
}

/// Takes `8.6` for `"8.6"`, where only text will do. The digits stay as typed: 7.10 is not 7.1.
fn quote(source: &str, error: &toml::de::Error) -> Option<String> {
    let (_, expected) = error.message().strip_prefix("invalid type: ")?.rsplit_once("expected ")?;
    let wants_text =
        ["text in quotes", "a string", "semver"].iter().any(|it| expected.contains(it));
    let span = error.span().filter(|_| wants_text)?;
    let digits = source.get(span.clone())?;
    let is_number = !digits.is_empty() && digits.chars().all(|c| c.is_ascii_digit() || c == '.');
    is_number.then(|| format!("{}\"{digits}\"{}", &source[..span.start], &source[span.end..]))
}

/// Puts the top-level keys in their canonical spelling, for a document that would otherwise pass
/// over `Shared-Bytes` as a newer kpm's key. Every line keeps its number.
pub(crate) fn fold_keys(source: &str) -> Result<String, TomlError> {
    let (keys, mut source) = parse::<BTreeMap<toml::Spanned<String>, de::IgnoredAny>>(source)?;
    for span in keys.keys().map(toml::Spanned::span) {
        if let Some(folded) = source.get(span.clone()).map(fold_key) {
            source.replace_range(span, &folded);
        }
    }
    Ok(source)
}

pub(crate) fn fold_key(key: &str) -> String {
    key.to_ascii_lowercase().replace('-', "_")
}

fn mend_word(source: &str, error: &toml::de::Error) -> Option<String> {
    let word = UnknownWord::in_message(error.message())?;
    let span = error.span()?;
    let start = span.start + source.get(span)?.find(word.typed)?;
    Some([&source[..start], word.meant()?, &source[start + word.typed.len()..]].concat())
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

        deserializer.deserialize_any(Visitor(PhantomData))
    }
}
