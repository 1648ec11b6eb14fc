//! A lenient, single-pass deserializer over parsed TOML.
//!
//! It accepts `Shared-Bytes` for the key `shared_bytes` and `DENY` for the value `deny`. Where the
//! type is unambiguous, it accepts `8.6` for `"8.6"`, `"4"` for `4`, and one item for a list.

use std::fmt::Display;
use std::iter;

use serde::de::value::StrDeserializer;
use serde::de::{self, DeserializeSeed, Deserializer, Error as _, Visitor};
use toml::Spanned;
use toml::de::{DeString, DeValue};

use crate::text;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Problem {
    pub(super) message: String,
    pub(super) hint: Option<String>,
    /// In the source text.
    pub(super) offset: Option<usize>,
}

impl Problem {
    /// Sets the offset, unless an inner value has set it already.
    fn at(self, offset: usize) -> Self {
        Self { offset: self.offset.or(Some(offset)), ..self }
    }

    fn unknown(what: &str, typed: &str, known: &[&str]) -> Self {
        let hint = text::did_you_mean(typed, known.iter().copied()).unwrap_or_else(|| {
            let known = text::join(known);
            format!("the choices here are {known}\nif it was written for a newer kpm, upgrade kpm")
        });
        let message = format!("unknown {what} `{}`", text::excerpt(typed));
        Self { message, hint: Some(hint), offset: None }
    }
}

impl From<toml::de::Error> for Problem {
    fn from(error: toml::de::Error) -> Self {
        Self { offset: error.span().map(|span| span.start), ..Problem::custom(error.message()) }
    }
}

impl de::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        Self { message: message.to_string(), hint: None, offset: None }
    }

    fn unknown_field(typed: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("key", typed, known)
    }

    fn unknown_variant(typed: &str, known: &'static [&'static str]) -> Self {
        Self::unknown("value", typed, known)
    }
}

/// `shared_bytes`, for `Shared-Bytes`, `SHARED BYTES` or `sharedBytes`.
pub(crate) fn canonical_key(typed: &str) -> String {
    let mut key = String::with_capacity(typed.len());
    for (before, c) in iter::once(' ').chain(typed.chars()).zip(typed.chars()) {
        if before.is_ascii_lowercase() && c.is_ascii_uppercase() {
            key.push('_');
        }
        key.push(if matches!(c, '-' | ' ') { '_' } else { c.to_ascii_lowercase() });
    }
    key
}

/// The known name that differs from the typed one only in letter case or separators.
fn known_name(typed: &str, known: &[&'static str]) -> Option<&'static str> {
    let letters = |word: &str| word.to_ascii_lowercase().replace(['-', '_', ' '], "");
    let exact = known.iter().find(|name| **name == typed);
    exact.or_else(|| known.iter().find(|name| letters(name) == letters(typed))).copied()
}

pub(super) struct Value<'de> {
    value: DeValue<'de>,
    offset: usize,
}

impl<'de> Value<'de> {
    pub(super) fn new(value: Spanned<DeValue<'de>>) -> Self {
        Self { offset: value.span().start, value: value.into_inner() }
    }

    /// Also attaches the value's offset to an error that a type raises after reading it.
    fn give<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, Problem> {
        let offset = self.offset;
        seed.deserialize(self).map_err(|problem| problem.at(offset))
    }
}

struct Items<'de>(std::vec::IntoIter<Value<'de>>);

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = Problem;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        self.0.next().map(|item| item.give(seed)).transpose()
    }
}

struct Entries<'de> {
    rest: toml::map::IntoIter<Spanned<DeString<'de>>, Spanned<DeValue<'de>>>,
    value: Option<Value<'de>>,
    fields: &'static [&'static str],
}

impl<'de> de::MapAccess<'de> for Entries<'de> {
    type Error = Problem;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Problem> {
        let Some((key, value)) = self.rest.next() else { return Ok(None) };
        self.value = Some(Value::new(value));
        let (offset, key) = (key.span().start, key.into_inner());
        let key = known_name(&key, self.fields).map_or(key, Into::into);
        Value { value: DeValue::String(key), offset }.give(seed).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Problem> {
        self.value.take().ok_or_else(|| Problem::custom("a value has no key"))?.give(seed)
    }
}

macro_rules! whole_numbers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
            match self.value.as_str().and_then(|digits| digits.parse().ok()) {
                Some(number) => visitor.visit_i64(number),
                None => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Value<'de> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let too_large = || Problem::custom("the number is too large");
        match self.value {
            DeValue::String(text) => visitor.visit_str(&text),
            DeValue::Boolean(flag) => visitor.visit_bool(flag),
            DeValue::Datetime(time) => visitor.visit_string(time.to_string()),
            DeValue::Float(number) => {
                visitor.visit_f64(number.as_str().parse().map_err(|_| too_large())?)
            }
            DeValue::Integer(number) => {
                match i64::from_str_radix(number.as_str(), number.radix()) {
                    Ok(number) => visitor.visit_i64(number),
                    Err(_) => visitor.visit_u64(
                        u64::from_str_radix(number.as_str(), number.radix())
                            .map_err(|_| too_large())?,
                    ),
                }
            }
            DeValue::Array(items) => visitor
                .visit_seq(Items(Vec::from_iter(items.into_iter().map(Value::new)).into_iter())),
            DeValue::Table(table) => {
                visitor.visit_map(Entries { rest: table.into_iter(), value: None, fields: &[] })
            }
        }
    }

    /// A number's digits stay as typed, so 7.10 is not 7.1.
    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match &self.value {
            DeValue::Float(number) => visitor.visit_str(number.as_str()),
            DeValue::Integer(number) if number.radix() == 10 => visitor.visit_str(number.as_str()),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_str(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.value {
            DeValue::Array(_) => self.deserialize_any(visitor),
            _ => visitor.visit_seq(Items(vec![self].into_iter())),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match self.value {
            DeValue::Table(table) => {
                visitor.visit_map(Entries { rest: table.into_iter(), value: None, fields })
            }
            _ => self.deserialize_any(visitor),
        }
    }

    /// For the keys of a struct that serde reads as a map, and so does not list.
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        match self.value.as_str() {
            Some(key) => visitor.visit_string(canonical_key(key)),
            None => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        words: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match self.value.as_str() {
            Some(word) => {
                visitor.visit_enum(StrDeserializer::new(known_name(word, words).unwrap_or(word)))
            }
            None => Err(Problem::custom(format!("expected one of {}", text::join(words)))),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_unit()
    }

    whole_numbers!(deserialize_i32 deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);

    serde::forward_to_deserialize_any! {
        bool i8 i16 i64 f32 f64 char bytes byte_buf unit unit_struct tuple tuple_struct map
    }
}
