//! A kernel's arguments, as Triton's own IR describes them. The IR itself is never copied.

use kpm_format::Digest;
use kpm_format::launch::Argument;

use crate::triton::Signature;

/// Triton adds this only for AMD, so it must not affect a specialisation's identity.
const POINTER_RANGE: &str = "tt.pointer_range = 32 : i32";

/// Also gives what is equal for one specialisation, whatever its target and source path.
pub(super) fn read(ttir: &str) -> Option<(Digest, Signature)> {
    let line = ttir.split_once("tt.func public @")?.1.lines().next()?;
    let (mut arguments, mut assumes) = (Vec::new(), Vec::new());
    // Only an argument starts with `%`.
    for text in line.split('%').skip(1) {
        let (name, rest) = text.split_once(": ")?;
        let argument = argument(name, rest);
        if let Some(Argument { name, .. }) = &argument {
            let factor = rest.split_once("tt.divisibility = ").map(|(_, rest)| rest);
            let factor = factor.and_then(|rest| rest.split(' ').next()?.parse::<u32>().ok());
            assumes.extend(factor.map(|factor| format!("{name} % {factor} == 0")));
            let is_short = rest.contains(POINTER_RANGE);
            assumes.extend(is_short.then(|| format!("sizeof({name}) < {}", 1_u32 << 31)));
        }
        arguments.push(argument);
    }
    let code: String = ttir.lines().filter(|line| !line.starts_with("#loc")).collect();
    let code = code.replace(&format!(", {POINTER_RANGE}"), "");
    let code = code.replace(&format!(" {{{POINTER_RANGE}}}"), "");
    let signature = Signature {
        arguments: arguments.into_iter().collect(),
        assumes: assumes.iter().map(|text| text.parse().ok()).collect(),
        ..Signature::default()
    };
    Some((Digest::of(code.as_bytes()), signature))
}

/// From `x` and `!tt.ptr<f16> {...} loc(...)`. Integers have no sign in this IR.
fn argument(name: &str, rest: &str) -> Option<Argument> {
    let (pointer, rest) = rest.strip_prefix("!tt.ptr<").map_or(("", rest), |rest| ("*", rest));
    let element = match rest.split([' ', ',', '>', ')']).next()? {
        "i1" => "bool",
        element if element.starts_with("f8") => "u8",
        element => element,
    };
    // The members of a tuple are `name.0` and so on.
    format!("{}: {pointer}{element}", name.replace('.', "_")).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_specialisation_has_one_identity_on_every_target() {
        let ttir = |more: &str| {
            let x = format!("%x: !tt.ptr<f8E5M2, 1> {{tt.divisibility = 16 : i32{more}}}");
            read(&format!("module {{\n  tt.func public @k({x} loc(\"x\"), %arg1: i64) {{")).unwrap()
        };
        let (nvidia, amd) = (ttir(""), ttir(", tt.pointer_range = 32 : i32"));
        assert_eq!(nvidia.0, amd.0);
        assert_eq!(kpm_format::text::join(nvidia.1.arguments.unwrap()), "x: *u8, arg1: i64");
        let assumed = kpm_format::text::join(amd.1.assumes.unwrap());
        assert_eq!(assumed, "x % 16 == 0, sizeof(x) < 2147483648");
    }
}
