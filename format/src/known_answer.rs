//! Known-answer tests. They are data, so a test runs no package code except the kernel.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::MapAccessDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::document::{Document, is_default};
use crate::kernel::Kernel;
use crate::launch::{Argument, Number, Scalar, Type};
use crate::limits::Limit;
use crate::{ModuleName, text};

const ELEMENTS: Limit = Limit::new("elements in a test's buffer", 1 << 25);
const TOTAL_ELEMENTS: Limit = Limit::new("elements in a package's test buffers", 1 << 27);
const MAX_SHOWN: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KnownAnswers {
    pub tests: Vec<KnownAnswer>,
}

impl Document for KnownAnswers {
    const NAME: &'static str = "list of tests";

    /// Only running or publishing tests reads them, so a release past the limit still installs.
    fn validate(&self) -> Result<(), String> {
        let buffers =
            self.tests.iter().flat_map(|it| it.arguments.values().chain(it.expect.values()));
        TOTAL_ELEMENTS.check(buffers.map(|data| data.length).sum()).map_err(|it| it.to_string())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownAnswer {
    #[serde(deserialize_with = "text::deserialize_line")]
    pub name: String,
    pub module: ModuleName,
    #[serde(deserialize_with = "text::deserialize_line")]
    pub kernel: String,
    pub grid: [u32; 3],
    #[serde(default, skip_serializing_if = "is_default")]
    pub block: Option<[u32; 3]>,
    pub arguments: BTreeMap<String, Data>,
    pub expect: BTreeMap<String, Data>,
    /// A float passes if within `tolerance * max(1, |expected|)`. Integers must be equal.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tolerance: f64,
}

/// `length` numbers, made by cycling through `repeat`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Data {
    repeat: Vec<Number>,
    length: u64,
}

impl Data {
    fn numbers(&self) -> impl Iterator<Item = Number> {
        self.repeat.iter().copied().cycle().take(self.length as usize)
    }

    /// A buffer's bytes for one cycle of `repeat`, or all those of a number or a struct.
    fn pattern(&self, argument: &Argument) -> Result<Vec<u8>, String> {
        let encode = |scalar: Scalar, number: Number| match scalar.encode(number) {
            Some(bytes) => Ok(bytes[..scalar.size()].to_vec()),
            None => Err(format!("`{argument}` cannot hold {number}")),
        };
        if let Some(pointer) = argument.pointer() {
            let elements = self.repeat.iter().map(|number| encode(pointer.element, *number));
            return Ok(elements.collect::<Result<Vec<_>, _>>()?.concat());
        }
        let mut places = Vec::new();
        for (offset, leaf) in argument.kind.leaves() {
            match leaf {
                Type::Number(scalar) => places.push((offset, *scalar)),
                Type::Pointer(_) => return Err(format!("a test cannot fill `{argument}`")),
                _ => places.extend((offset..offset + leaf.size()).map(|at| (at, Scalar::U8))),
            }
        }
        if places.len() as u64 != self.length {
            let count = match places.len() {
                1 => "one number".into(),
                count => text::count(count, "number"),
            };
            return Err(format!("`{argument}` takes {count}, not {}", self.length));
        }
        let mut bytes = vec![0; argument.size()];
        for ((offset, scalar), number) in places.into_iter().zip(self.numbers()) {
            bytes[offset..][..scalar.size()].copy_from_slice(&encode(scalar, number)?);
        }
        Ok(bytes)
    }

    fn encode(&self, argument: &Argument) -> Result<Vec<u8>, String> {
        Ok(self.pattern(argument)?.into_iter().cycle().take(self.size_as(argument)).collect())
    }

    fn size_as(&self, argument: &Argument) -> usize {
        argument.pointer().map_or(argument.size(), |it| self.length as usize * it.element.size())
    }
}

impl KnownAnswer {
    /// Each of the kernel's arguments with its initial bytes, or why the test does not match it.
    /// An optional buffer that the test leaves out has none.
    pub fn inputs<'a>(&self, kernel: &'a Kernel) -> Result<Vec<(&'a Argument, Vec<u8>)>, String> {
        let declared = self.check(kernel)?.iter();
        declared.map(|argument| Ok((argument, self.starting_bytes(argument)?))).collect()
    }

    /// The kernel's arguments, or why the test does not match it. It fills no buffer.
    pub fn check<'a>(&self, kernel: &'a Kernel) -> Result<&'a [Argument], String> {
        let Some(declared) = &kernel.launch.arguments else {
            return Err(format!("kernel `{}` declares no `arguments`", kernel.name));
        };
        let find = |name: &String| {
            let argument = declared.iter().find(|argument| argument.name == *name);
            argument.ok_or_else(|| {
                format!("`{name}` is not among the arguments, which are {}", text::join(declared))
            })
        };
        self.arguments.iter().try_for_each(|(name, given)| given.pattern(find(name)?).map(drop))?;
        for (name, expected) in &self.expect {
            let argument = find(name)?;
            if !argument.pointer().is_some_and(|pointer| pointer.is_written) {
                return Err(format!(
                    "it expects a result in `{argument}`, which the kernel cannot write"
                ));
            }
            if self.arguments.get(name).is_some_and(|given| given.length != expected.length) {
                return Err(format!(
                    "`{name}` has {} elements under `arguments` and {} under `expect`",
                    self.arguments[name].length, expected.length
                ));
            }
            expected.pattern(argument)?;
        }
        let is_given = |name| self.arguments.contains_key(name) || self.expect.contains_key(name);
        let is_optional = |it: &Argument| it.pointer().is_some_and(|pointer| pointer.is_optional);
        match declared.iter().find(|it| !is_given(&it.name) && !is_optional(it)) {
            Some(argument) => Err(format!("it gives no value for `{argument}`")),
            None => Ok(declared),
        }
    }

    /// A buffer that is only under `expect` starts as zeros.
    fn starting_bytes(&self, argument: &Argument) -> Result<Vec<u8>, String> {
        let size = self.expect.get(&argument.name).map_or(0, |data| data.size_as(argument));
        let given = self.arguments.get(&argument.name);
        given.map_or_else(|| Ok(vec![0; size]), |given| given.encode(argument))
    }

    /// What is wrong with a buffer after the launch, if anything is.
    pub fn judge(&self, argument: &Argument, actual: &[u8]) -> Option<String> {
        let (name, element) = (&argument.name, argument.pointer()?.element);
        let expected = self.expect.get(name)?;
        let actual = actual.chunks(element.size()).map(|bytes| element.decode(bytes));
        let (mut count, mut shown) = (0, Vec::new());
        for (index, (actual, expected)) in actual.zip(expected.numbers()).enumerate() {
            if !self.agrees(element, actual, expected) {
                count += 1;
                if count <= MAX_SHOWN {
                    shown.push(format!("{name}[{index}] is {actual}, not {expected}"));
                }
            }
        }
        let (length, shown) = (expected.length, shown.join("; "));
        (count > 0)
            .then(|| format!("{count} of the {length} numbers in `{name}` are wrong: {shown}"))
    }

    fn agrees(&self, element: Scalar, actual: Number, expected: Number) -> bool {
        // Round the expected value to the element type, which may not hold 0.1 exactly.
        let expected = element.encode(expected).map_or(expected, |bytes| element.decode(&bytes));
        match (actual, expected) {
            (Number::Float(actual), Number::Float(expected)) if expected.is_finite() => {
                (actual - expected).abs() <= self.tolerance * expected.abs().max(1.0)
            }
            (Number::Float(actual), Number::Float(expected)) if expected.is_nan() => {
                actual.is_nan()
            }
            _ => actual == expected,
        }
    }
}

/// Stored as text, since a JSON number cannot hold every value exactly.
impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Integer(integer) => serializer.collect_str(integer),
            Self::Float(float) => serializer.collect_str(&format_args!("{float:?}")),
        }
    }
}

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Data::deserialize(deserializer)? {
            Data { repeat, length: 1 } if repeat.len() == 1 => Ok(repeat[0]),
            _ => Err(de::Error::custom("expected one number; write a matrix as a flat list")),
        }
    }
}

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let data = deserializer.deserialize_any(DataVisitor)?;
        ELEMENTS.check(data.length).map_err(de::Error::custom)?;
        if data.repeat.is_empty() || data.length == 0 {
            return Err(de::Error::custom("a buffer needs at least one number"));
        }
        Ok(data)
    }
}

struct DataVisitor;

impl From<Vec<Number>> for Data {
    fn from(repeat: Vec<Number>) -> Self {
        Self { length: repeat.len() as u64, repeat }
    }
}

impl<'de> de::Visitor<'de> for DataVisitor {
    type Value = Data;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number, a list of numbers, or { repeat = [...], length = N }")
    }

    fn visit_i64<E: de::Error>(self, integer: i64) -> Result<Data, E> {
        Ok(vec![Number::Integer(integer.into())].into())
    }

    fn visit_u64<E: de::Error>(self, integer: u64) -> Result<Data, E> {
        Ok(vec![Number::Integer(integer.into())].into())
    }

    fn visit_f64<E: de::Error>(self, float: f64) -> Result<Data, E> {
        Ok(vec![Number::Float(float)].into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Data, E> {
        let number = text.parse().map(Number::Integer).or_else(|_| text.parse().map(Number::Float));
        Ok(vec![number.map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))?].into())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Data, A::Error> {
        Vec::<Number>::deserialize(de::value::SeqAccessDeserializer::new(list)).map(Data::from)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Data, A::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Repeated {
            repeat: Data,
            length: u64,
        }
        let Repeated { repeat, length } = Repeated::deserialize(MapAccessDeserializer::new(map))?;
        // Expanding a nested `repeat` could turn a few bytes of text into a gigabyte.
        if repeat.length != repeat.repeat.len() as u64 {
            return Err(de::Error::custom("`repeat` takes a number or a list of numbers"));
        }
        Ok(Data { length, ..repeat })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn test_expecting(y: &str, tolerance: f64) -> KnownAnswer {
        let text = format!(
            "name = 't'\nmodule = 'm'\nkernel = 'k'\ngrid = [1, 1, 1]\narguments = {{}}\nexpect.y \
             = {y}\ntolerance = {tolerance:?}"
        );
        let tests = KnownAnswers { tests: vec![toml::from_str(&text).unwrap()] };
        KnownAnswers::from_json(&tests.to_json()).unwrap().tests.remove(0)
    }

    fn judge(test: &KnownAnswer, actual: &[f32]) -> Option<String> {
        test.judge(
            &"y: *f32".parse().unwrap(),
            &actual.iter().flat_map(|float| float.to_le_bytes()).collect::<Vec<_>>(),
        )
    }

    #[test]
    fn wrong_numbers_are_counted_and_shown() {
        let test = test_expecting("{ repeat = [0.1, 200], length = 4 }", 1e-3);
        assert_eq!(judge(&test, &[0.1, 200.1, 0.1009, 200.0]), None);
        assert_eq!(
            judge(&test, &[0.1, 201.0, f32::NAN, 200.0]).unwrap(),
            "2 of the 4 numbers in `y` are wrong: y[1] is 201.0, not 200; y[2] is NaN, not 0.1"
        );
    }

    #[test]
    fn a_repetition_cannot_hold_another() {
        let nested = r#"{"repeat": {"repeat": [1], "length": 33554432}, "length": 4}"#;
        let error = serde_json::from_str::<Data>(nested).unwrap_err();
        assert!(error.to_string().contains("a list of numbers"), "{error}");
    }

    #[test]
    fn stored_tests_are_not_read_past_the_total_limit() {
        let test = test_expecting("{ repeat = 1, length = 33554432 }", 0.0);
        let read = |count| {
            KnownAnswers::from_json(&KnownAnswers { tests: vec![test.clone(); count] }.to_json())
        };
        read(4).unwrap();
        assert!(read(5).unwrap_err().to_string().contains("a package's test buffers"));
    }

    #[test]
    fn infinities_and_nan_match_only_themselves() {
        let test = test_expecting("[nan, inf]", 0.5);
        assert_eq!(judge(&test, &[f32::NAN, f32::INFINITY]), None);
        assert!(judge(&test, &[0.0, f32::MAX]).unwrap().starts_with("2 of"));
    }
}
