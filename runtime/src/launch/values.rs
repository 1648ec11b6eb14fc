//! From the arguments that a caller gave to the values that a driver takes, by their declared types.

use kpm_format::kernel::Kernel;
use kpm_format::launch::{Pointer, Scalar, Type};
use kpm_format::{Error, Result, text};

use super::argument::{Argument, Given};
use crate::driver::Value;

/// The given arguments as the kernel declares them, then its hidden ones.
pub(super) fn bind<'a>(kernel: &Kernel, given: Vec<Argument<'a>>) -> Result<Vec<Value<'a>>> {
    let facts = &kernel.launch;
    let mut values = Vec::with_capacity(given.len() + facts.hidden_arguments.len());
    if let Some(declared) = facts.arguments.as_ref().filter(|it| it.len() != given.len()) {
        let count = text::count(declared.len(), "argument");
        let (declared, given) = (text::join(declared), given.len());
        return Err(Error::usage(format!("it takes {count} ({declared}), and got {given}")));
    }
    for (index, Argument(given)) in given.into_iter().enumerate() {
        values.push(match (&facts.arguments, given) {
            (Some(declared), given) => conform(&declared[index].kind, given)
                .map_err(|problem| Error::usage(format!("`{}` {problem}", declared[index])))?,
            (None, Given::Value(value, _)) => value,
            (None, Given::Null) => Value::NULL,
            (None, Given::Fields(_)) => {
                return Err(Error::usage("it declares no fields for a struct")
                    .with_hint("give the struct's bytes"));
            }
        });
    }
    values.extend(facts.hidden_arguments.iter().map(|hidden| match hidden.kind {
        Type::Number(scalar) => Value::Scalar(scalar, [0; 8]),
        Type::Pointer(_) => Value::NULL,
        _ => Value::Struct(vec![0; hidden.size()], Vec::new()),
    }));
    check_sizes(kernel, &values).map(|()| values)
}

/// Checks the arguments against the parameters that the binary itself records.
fn check_sizes(kernel: &Kernel, values: &[Value<'_>]) -> Result<()> {
    let Some(parameters) = &kernel.parameters else { return Ok(()) };
    let expected = parameters.iter().map(|parameter| parameter.size as usize);
    let given = values.iter().map(|value| match value {
        Value::Scalar(kind, _) => kind.size(),
        Value::Struct(bytes, _) => bytes.len(),
        _ => size_of::<u64>(),
    });
    if expected.clone().eq(given.clone()) {
        return Ok(());
    }
    let (expected, given) = (text::join(expected), text::join(given));
    let problem = format!("its parameters have {expected} bytes, and the arguments have {given}");
    Err(Error::usage(problem))
}

/// The error completes a sentence that starts with the declaration.
fn conform<'a>(declared: &Type, given: Given<'a>) -> Result<Value<'a>, String> {
    let (value, element) = match (declared, given) {
        (Type::Pointer(Pointer { is_optional: true, .. }), Given::Null) => return Ok(Value::NULL),
        (_, Given::Null) => return Err("is not optional, and was given nothing".into()),
        (_, Given::Fields(fields)) => return lay_out(declared, fields),
        (_, Given::Value(value, element)) => (value, element),
    };
    if let (Type::Number(wanted) | Type::Pointer(Pointer { element: wanted, .. }), Some(element)) =
        (declared, element)
        && !can_hold(element, *wanted)
    {
        return Err(format!("was given {element}"));
    }
    match (declared, value) {
        (Type::Number(Scalar::Bool), Value::Scalar(_, [2..=255, ..])) => Err("takes 0 or 1".into()),
        (Type::Number(wanted), Value::Scalar(_, bytes)) => Ok(Value::Scalar(*wanted, bytes)),
        (_, Value::Scalar(..)) => Err("was given a number".into()),
        (Type::Number(_) | Type::Pointer(_), Value::Struct(..)) => Err("was given bytes".into()),
        (_, Value::Struct(bytes, _)) if bytes.len() != declared.size() => {
            Err(format!("has {} bytes, and was given {}", declared.size(), bytes.len()))
        }
        (Type::Pointer(Pointer { is_written: true, .. }), Value::Input(_)) => {
            Err("is written to, and was given a read-only buffer".into())
        }
        (Type::Pointer(Pointer { is_written: false, .. }), Value::Output(buffer)) => {
            Ok(Value::Input(buffer))
        }
        (Type::Pointer(_), value) | (_, value @ Value::Struct(..)) => Ok(value),
        _ => Err("was given a buffer".into()),
    }
}

/// Languages that lack a type pass its bits as an unsigned integer.
fn can_hold(given: Scalar, declared: Scalar) -> bool {
    use Scalar::{Bf16, Bool, F16, U8, U16};
    given == declared || matches!((given, declared), (U16, F16 | Bf16) | (U8, Bool) | (Bool, U8))
}

fn lay_out<'a>(declared: &Type, fields: Vec<Argument<'a>>) -> Result<Value<'a>, String> {
    let members = declared.members();
    if members.is_empty() || members.len() != fields.len() {
        return Err(format!("was given {}", text::count(fields.len(), "field")));
    }
    let (mut bytes, mut buffers) = (vec![0; declared.size()], Vec::new());
    for ((start, member), Argument(given)) in members.into_iter().zip(fields) {
        let (size, within) = (member.size(), |problem| format!("has a `{member}` that {problem}"));
        match conform(member, given).map_err(within)? {
            Value::Scalar(_, number) => bytes[start..][..size].copy_from_slice(&number[..size]),
            Value::Struct(inner, held) => {
                bytes[start..][..size].copy_from_slice(&inner);
                buffers.extend(held.into_iter().map(|(offset, it)| (start + offset, it)));
            }
            buffer => buffers.push((start, buffer)),
        }
    }
    Ok(Value::Struct(bytes, buffers))
}
