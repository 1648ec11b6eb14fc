//! A kernel's arguments, as Triton's own IR describes them. The IR itself is never copied.

use kpm_format::Digest;
use kpm_format::launch::Argument;

/// Triton adds this only for AMD, so it must not affect a specialisation's identity.
const POINTER_RANGE: &str = "tt.pointer_range = 32 : i32";

pub(super) struct Signature {
    /// Equal for one specialisation, whatever its target and source path.
    pub(super) identity: Digest,
    /// `None` if one has a type that launch facts cannot name.
    pub(super) arguments: Option<Vec<Argument>>,
    /// What the code assumes about its arguments.
    pub(super) assumptions: Vec<String>,
}

pub(super) fn read(ttir: &str) -> Option<Signature> {
    let line = ttir.split_once("tt.func public @")?.1.lines().next()?;
    let (mut arguments, mut assumptions) = (Vec::new(), Vec::new());
    // Only an argument starts with `%`.
    for text in line.split('%').skip(1) {
        let (name, rest) = text.split_once(": ")?;
        let argument = argument(name, rest);
        if let Some(Argument { name, .. }) = &argument {
            let factor = rest.split_once("tt.divisibility = ").map(|(_, rest)| rest);
            let factor = factor.and_then(|rest| rest.split(' ').next()?.parse::<u32>().ok());
            assumptions.extend(factor.map(|factor| format!("{name} is a multiple of {factor}")));
            let is_short = rest.contains(POINTER_RANGE);
            assumptions.extend(is_short.then(|| format!("{name} spans under 2 GiB")));
        }
        arguments.push(argument);
    }
    let code: String = ttir.lines().filter(|line| !line.starts_with("#loc")).collect();
    let code = code.replace(&format!(", {POINTER_RANGE}"), "");
    let code = code.replace(&format!(" {{{POINTER_RANGE}}}"), "");
    let identity = Digest::of(code.as_bytes());
    Some(Signature { identity, arguments: arguments.into_iter().collect(), assumptions })
}

/// From `x` and `!tt.ptr<f16> {...} loc(...)`. Integers have no sign in this IR.
fn argument(name: &str, rest: &str) -> Option<Argument> {
    let (pointer, rest) = rest.strip_prefix("!tt.ptr<").map_or(("", rest), |rest| ("*", rest));
    let element = match rest.split([' ', ',', '>', ')']).next()? {
        "i1" => "u8",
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
        assert_eq!(nvidia.identity, amd.identity);
        assert_eq!(kpm_format::text::join(nvidia.arguments.unwrap()), "x: *u8, arg1: i64");
        assert_eq!(amd.assumptions, ["x is a multiple of 16", "x spans under 2 GiB"]);
    }
}
