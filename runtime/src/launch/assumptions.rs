//! Checking a launch's values against the declared lengths, and against what the code assumes.

use kpm_format::api::Api;
use kpm_format::kernel::Kernel;
use kpm_format::launch::{LaunchFacts, NoValue, Number, Operand, Pointer, Scalar, Type};
use kpm_format::{Error, Result, text};

use crate::driver::Value;

/// Stands for the address of a copy on a GPU: drivers align what they allocate to this.
const ADDRESS_OF_A_COPY: u64 = 256;
/// What Triton specialises on.
const TRITON_DIVISOR: i128 = 16;

struct Values<'a> {
    facts: &'a LaunchFacts,
    values: &'a [Value<'a>],
    api: Api,
}

pub(super) fn check(kernel: &Kernel, api: Api, values: &[Value<'_>]) -> Result<()> {
    let values = Values { facts: &kernel.launch, values, api };
    for (index, argument) in values.facts.arguments.iter().flatten().enumerate() {
        let check = |(offset, leaf): (usize, &Type)| match leaf {
            Type::Pointer(pointer) => values.check_length(pointer, index, offset),
            _ => Ok(()),
        };
        let checked = match &argument.kind {
            kind @ (Type::Number(_) | Type::Pointer(_)) => check((0, kind)),
            kind => kind.leaves().into_iter().try_for_each(check),
        };
        checked.map_err(|problem| Error::usage(format!("`{argument}` {problem}")))?;
    }
    for assumption in values.facts.assumes.iter().flatten() {
        if let Ok(false) | Err(NoValue::Undefined) = assumption.holds(&|it| values.value_of(it)) {
            let found = values.describe(assumption.operands());
            return Err(Error::usage(format!("it assumes `{assumption}`, and {found}")));
        }
    }
    values.check_unrecorded(kernel)
}

impl Values<'_> {
    fn check_length(&self, pointer: &Pointer, index: usize, offset: usize) -> Result<(), String> {
        let (Some(length), (address, Some(size))) = (&pointer.length, self.buffer(index, offset))
        else {
            return Ok(());
        };
        let given = (size / pointer.element.size()) as i128;
        let problem = match length.evaluate(&|operand| self.value_of(operand)) {
            _ if pointer.is_optional && address == 0 => return Ok(()),
            Ok(needed) if needed > given => {
                format!("needs {needed} elements, and was given {given}")
            }
            Err(NoValue::Undefined) => "has a length that cannot be computed".into(),
            Ok(_) | Err(NoValue::Unknown) => return Ok(()),
        };
        match self.describe(length.operands()) {
            found if found.is_empty() => Err(problem),
            found => Err(format!("{problem}\n{found}")),
        }
    }

    /// A Triton kernel with no `assumes` may have been compiled under any of Triton's assumptions.
    fn check_unrecorded(&self, kernel: &Kernel) -> Result<()> {
        let declared = || self.facts.arguments.iter().flatten();
        let mut all = declared().chain(&self.facts.hidden_arguments);
        if self.facts.assumes.is_some() || !all.any(|it| it.name == "global_scratch") {
            return Ok(());
        }
        let refuse = |problem: String| {
            Err(Error::usage(problem)
                .with_hint("ask its publisher to import it again with this kpm"))
        };
        if kernel.required_cluster.is_some_and(|cluster| cluster != [1; 3]) {
            return refuse("it is a Triton kernel whose `num_ctas` was not recorded".into());
        }
        for (index, value) in self.values.iter().enumerate() {
            let number = match value {
                Value::Scalar(kind, _) if kind.is_float() || kind.size() == 1 => continue,
                Value::Scalar(kind, _) => self.integer(index, 0, *kind).unwrap_or(0),
                Value::Struct(..) => continue,
                _ => self.buffer(index, 0).0.into(),
            };
            if number % TRITON_DIVISOR != 0 {
                let name = declared().nth(index).map(|it| it.name.clone());
                let name = name.unwrap_or(format!("argument {}", index + 1));
                return refuse(format!(
                    "it is a Triton kernel whose assumptions were not recorded, so it takes only \
                     multiples of {TRITON_DIVISOR}, and {name} is {number}"
                ));
            }
        }
        Ok(())
    }

    fn value_of(&self, operand: &Operand) -> Option<i128> {
        let (index, offset, kind) = self.facts.locate(operand.path())?;
        match (operand, kind) {
            (Operand::Value(_), Type::Number(scalar)) => self.integer(index, offset, *scalar),
            (Operand::Value(_), Type::Pointer(_)) => Some(self.buffer(index, offset).0.into()),
            (Operand::SizeOf(_), Type::Pointer(_)) => Some(self.buffer(index, offset).1? as i128),
            _ => None,
        }
    }

    fn integer(&self, index: usize, offset: usize, kind: Scalar) -> Option<i128> {
        let bytes = match &self.values[index] {
            Value::Scalar(_, bytes) => &bytes[..],
            Value::Struct(bytes, _) => bytes.get(offset..)?,
            _ => return None,
        };
        if let Number::Integer(integer) = kind.decode(bytes) { Some(integer) } else { None }
    }

    /// A buffer's address as the kernel will see it, and its size in bytes if that is known.
    fn buffer(&self, index: usize, offset: usize) -> (u64, Option<usize>) {
        let value = match &self.values[index] {
            Value::Struct(_, buffers) => buffers.iter().find(|it| it.0 == offset).map(|it| &it.1),
            value => Some(value),
        };
        let on_host = |bytes: &[u8]| match self.api {
            Api::Cpu => (bytes.as_ptr().addr() as u64, Some(bytes.len())),
            _ => (ADDRESS_OF_A_COPY, Some(bytes.len())),
        };
        let (address, size) = match value {
            Some(Value::Input(bytes)) => on_host(bytes),
            Some(Value::Output(bytes)) => on_host(bytes),
            Some(Value::Pointer(address, size)) => (*address, *size),
            _ => (self.integer(index, offset, Scalar::U64).unwrap_or(0) as u64, None),
        };
        if address == 0 { (0, Some(0)) } else { (address, size) }
    }

    /// Such as `n is 1001, x is at 0x7f04`.
    fn describe(&self, mut operands: Vec<&Operand>) -> String {
        operands.dedup();
        text::join(operands.into_iter().filter_map(|operand| {
            let value = self.value_of(operand)?;
            Some(match (operand, self.facts.locate(operand.path())?) {
                (Operand::Value(_), (.., Type::Pointer(_))) => {
                    format!("{operand} is at {value:#x}")
                }
                _ => format!("{operand} is {value}"),
            })
        }))
    }
}
