//! Launch facts that no binary holds. The author declares them, and `pack` checks them against
//! whatever the binary does say.

mod argument;
mod expression;
mod scalar;
mod tokens;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::argument::{Argument, Pointer, Type};
pub use self::expression::{Assumption, Expression, NoValue, Operand};
pub use self::scalar::{Number, Scalar};
use crate::document::is_default;
use crate::limits::{Limit, LimitError};
use crate::text;

const ARGUMENT_BYTES: Limit =
    Limit::new("bytes in a kernel's arguments", argument::MAX_SIZE as u64)
        .with_hint("pass large values in a buffer");

/// The values that a kernel was compiled for, such as `BLOCK` = `1024`.
pub type Constants = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredFacts", into = "StoredFacts")]
pub struct LaunchFacts {
    /// What a caller passes, in order.
    pub arguments: Option<Vec<Argument>>,
    /// Arguments that follow those, and are passed as zero or null.
    pub hidden_arguments: Vec<Argument>,
    /// The block size to use when the caller gives none.
    pub block: Option<[u32; 3]>,
    pub dynamic_shared_bytes: u32,
    /// `None` if the author did not say.
    pub assumes: Option<Vec<Assumption>>,
    pub constants: Constants,
    /// The blocks that are launched for each one in the caller's grid.
    pub grid_multiplier: Option<[u32; 3]>,
    /// The blocks in a cluster, when the caller gives none.
    pub cluster: Option<[u32; 3]>,
    /// Whether all blocks must run at once.
    pub cooperative: bool,
}

impl LaunchFacts {
    /// Whether a loader that ignored the facts after `constants` would launch it wrongly.
    pub fn shapes_the_launch(&self) -> bool {
        self.grid_multiplier.is_some() || self.cluster.is_some() || self.cooperative
    }

    /// For a path such as `shape.rows`: its argument's position, its offset in that, and its type.
    pub fn locate(&self, path: &str) -> Option<(usize, usize, &Type)> {
        let mut names = path.split('.');
        let first = names.next()?;
        let mut arguments = self.arguments.iter().flatten().enumerate();
        let (index, argument) = arguments.find(|(_, argument)| argument.name == first)?;
        names.try_fold((index, 0, &argument.kind), |(index, start, kind), name| {
            kind.member(name).map(|(offset, member)| (index, start + offset, member))
        })
    }

    pub fn check_size(&self) -> Result<(), LimitError> {
        let arguments = self.arguments.iter().flatten().chain(&self.hidden_arguments);
        ARGUMENT_BYTES.check(arguments.map(|argument| argument.size() as u64).sum())
    }

    /// Checks that lengths and assumptions name only what a launch can evaluate.
    pub fn check_operands(&self) -> Result<(), String> {
        let pointers = self.arguments.iter().flatten().flat_map(|it| it.kind.pointers());
        let lengths = pointers.filter_map(|pointer| pointer.length.as_ref());
        let assumed = self.assumes.iter().flatten().flat_map(Assumption::operands);
        for operand in lengths.flat_map(Expression::operands).chain(assumed) {
            let problem = match (operand, self.locate(operand.path())) {
                (_, None) => "is not among the arguments",
                (_, Some((.., Type::Pointer(_)))) => continue,
                (Operand::SizeOf(_), _) => "is not a pointer",
                (_, Some((.., Type::Number(scalar)))) if !scalar.is_float() => continue,
                _ => "is not an integer or a pointer",
            };
            return Err(format!("`{}` {problem}", operand.path()));
        }
        Ok(())
    }
}

/// A reader that cannot parse `signature` uses `arguments`, which leaves out lengths and `?`.
/// If it cannot parse that either, the arguments count as undeclared and the module loads.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredFacts {
    #[serde(skip_serializing_if = "is_default")]
    arguments: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    signature: Option<Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    hidden_arguments: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    block: Option<[u32; 3]>,
    #[serde(skip_serializing_if = "is_default")]
    dynamic_shared_bytes: u32,
    #[serde(skip_serializing_if = "is_default")]
    assumes: Option<Vec<Assumption>>,
    #[serde(skip_serializing_if = "is_default")]
    constants: Constants,
    #[serde(skip_serializing_if = "is_default")]
    grid_multiplier: Option<[u32; 3]>,
    #[serde(skip_serializing_if = "is_default")]
    cluster: Option<[u32; 3]>,
    #[serde(skip_serializing_if = "is_default")]
    cooperative: bool,
}

impl From<StoredFacts> for LaunchFacts {
    fn from(stored: StoredFacts) -> Self {
        let parse = |list: Vec<String>| -> Option<Vec<Argument>> {
            list.iter().map(|argument| argument.parse().ok()).collect()
        };
        let arguments = stored.signature.and_then(parse).map(Some).or(stored.arguments.map(parse));
        let (arguments, hidden_arguments) = match (arguments, parse(stored.hidden_arguments)) {
            (Some(None), _) | (_, None) => (None, Vec::new()),
            (arguments, Some(hidden)) => (arguments.flatten(), hidden),
        };
        let constants = stored.constants.into_iter();
        Self {
            arguments,
            hidden_arguments,
            block: stored.block,
            dynamic_shared_bytes: stored.dynamic_shared_bytes,
            assumes: stored.assumes,
            constants: constants.map(|it| (text::into_line(it.0), text::into_line(it.1))).collect(),
            grid_multiplier: stored.grid_multiplier,
            cluster: stored.cluster,
            cooperative: stored.cooperative,
        }
    }
}

impl From<LaunchFacts> for StoredFacts {
    fn from(facts: LaunchFacts) -> Self {
        let spell = |list: &[Argument]| list.iter().map(Argument::to_string).collect::<Vec<_>>();
        let signature = facts.arguments.as_deref().map(spell);
        let mut plain = facts.arguments;
        for argument in plain.iter_mut().flatten() {
            if let Type::Pointer(pointer) = &mut argument.kind {
                (pointer.length, pointer.is_optional) = (None, false);
            }
        }
        let arguments = plain.as_deref().map(spell);
        Self {
            signature: signature.filter(|full| Some(full) != arguments.as_ref()),
            arguments,
            hidden_arguments: spell(&facts.hidden_arguments),
            block: facts.block,
            dynamic_shared_bytes: facts.dynamic_shared_bytes,
            assumes: facts.assumes,
            constants: facts.constants,
            grid_multiplier: facts.grid_multiplier,
            cluster: facts.cluster,
            cooperative: facts.cooperative,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn declaring(arguments: &[&str]) -> LaunchFacts {
        let arguments = Some(arguments.iter().map(|text| text.parse().unwrap()).collect());
        LaunchFacts { arguments, ..LaunchFacts::default() }
    }

    #[test]
    fn lengths_are_stored_beside_the_plain_arguments() {
        let facts = declaring(&["n: i32", "x: *f32[n]?"]);
        let stored = serde_json::to_string(&facts).unwrap();
        let expected = r#"{"arguments":["n: i32","x: *f32"],"signature":["n: i32","x: *f32[n]?"]}"#;
        assert_eq!(stored, expected);
        assert_eq!(serde_json::from_str::<LaunchFacts>(&stored).unwrap(), facts);
    }

    #[test]
    fn a_length_names_integers() {
        let check = |x| declaring(&["a: f32", "p: {shape: i64[2]}", x]).check_operands();
        assert_eq!(check("x: *f32[p.shape.0 * p.shape.1]"), Ok(()));
        assert_eq!(
            check("x: *f32[p.shape.2]").unwrap_err(),
            "`p.shape.2` is not among the arguments"
        );
        assert_eq!(check("x: *f32[a]").unwrap_err(), "`a` is not an integer or a pointer");
    }
}
