//! PTX, read as far as its directives and kernel signatures. Function bodies are skipped.

use std::borrow::Cow;
use std::collections::HashMap;

use kpm_format::api::cuda::{CudaTarget, Ptx};
use kpm_format::kernel::{Kernel, Parameter};
use kpm_format::{Code, text};
use memchr::memmem;

use super::error::{BinaryError, Result};
use super::inspected::{Inspected, Layout, thread_count};
use super::region::Region;
use super::{driver_symbols, grid_sync};

const MAX_TOKENS_BEFORE_NAME: usize = 32;

/// PTX starts with `.version`, after any comments.
pub(crate) fn is_ptx(file: &[u8]) -> bool {
    Tokens::new(&decode(file)).next() == Some(b".version")
}

/// Converts PTX to what a driver accepts: UTF-8 with no byte order mark, and `\n` line endings.
pub(super) fn normalise(file: &[u8]) -> Cow<'_, [u8]> {
    let mut text = decode(file);
    if memmem::find(&text, b"\r\n").is_some() {
        let mut joined = Vec::with_capacity(text.len());
        let mut start = 0;
        for end in memmem::find_iter(&text, b"\r\n") {
            joined.extend_from_slice(&text[start..end]);
            start = end + 1;
        }
        joined.extend_from_slice(&text[start..]);
        text = joined.into();
    }
    text
}

/// The length without the NULs that end and pad PTX in a container.
pub(super) fn length(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)
}

fn decode(file: &[u8]) -> Cow<'_, [u8]> {
    match text::decode(file) {
        Ok(Cow::Borrowed(text)) => text.trim_end_matches('\0').as_bytes().into(),
        Ok(Cow::Owned(text)) => text.trim_end_matches('\0').as_bytes().to_vec().into(),
        // A comment may hold a path in a legacy encoding.
        Err(_) => file[..length(file)].into(),
    }
}

pub(super) fn read(text: &[u8]) -> Result<Inspected> {
    let mut tokens = Tokens::new(text);
    tokens.expect(".version")?;
    let compiler = compiler(&text[..tokens.at]);
    let isa = tokens.parse("an ISA version")?;
    tokens.expect(".target")?;
    let target = target(&mut tokens)?;

    let mut kernels = Vec::new();
    let (mut shares_outside_kernels, mut a_function_syncs) = (false, false);
    let mut previous: &[u8] = b"";
    let mut imports = Vec::new();
    while let Some(token) = tokens.next() {
        match token {
            b".func" | b".global" | b".const" if previous == b".extern" => {
                imports.extend(declared_name(tokens));
            }
            b".entry" => kernels.extend(kernel(&mut tokens)?),
            b".shared" => shares_outside_kernels |= previous != b".extern",
            b"{" => {
                let body = tokens.block()?;
                shares_outside_kernels |= shared_bytes(body) != Some(0);
                a_function_syncs |= grid_sync::in_ptx(body);
            }
            _ => {}
        }
        previous = token;
    }
    check_linked(text, imports)?;
    if shares_outside_kernels {
        // Only a compiler can tell which kernels reach those variables.
        kernels.iter_mut().for_each(|kernel| kernel.shared_bytes = None);
    }
    kernels.iter_mut().for_each(|kernel| kernel.syncs_grid |= a_function_syncs);
    Ok(Inspected::new(Code::Ptx(Ptx { target, isa }), kernels, compiler))
}

/// The name in a declaration, which follows its types and any result in parentheses.
fn declared_name(mut tokens: Tokens<'_>) -> Option<&[u8]> {
    let mut depth = 0_u32;
    std::iter::from_fn(|| tokens.next()).take(MAX_TOKENS_BEFORE_NAME).find(|token| {
        match token {
            [b'('] => depth += 1,
            [b')'] => depth = depth.saturating_sub(1),
            [first, ..] => return depth == 0 && *first != b'.' && !first.is_ascii_digit(),
            [] => {}
        }
        false
    })
}

/// A declaration that nothing uses is harmless, so a name counts from its second appearance. The
/// driver refuses an undefined function, and silently gives an undefined variable zeros.
fn check_linked(text: &[u8], imports: Vec<&[u8]>) -> Result<()> {
    let needed = imports.into_iter().filter(|name| !driver_symbols::is_provided(name));
    let mut appearances: HashMap<_, _> = needed.map(|name| (name, 0)).collect();
    let mut tokens = Tokens::new(if appearances.is_empty() { b"" } else { text });
    while let Some(token) = tokens.next() {
        if appearances.get_mut(token).is_some_and(|seen| std::mem::replace(seen, 1) == 1) {
            let hint = "link it with `nvcc -dlink -cubin`, or compile it with what it calls and \
                        without `-rdc`";
            return Err(BinaryError::unlinked("PTX", &[token], hint));
        }
    }
    Ok(())
}

fn compiler(banner: &[u8]) -> Option<String> {
    let banner = String::from_utf8_lossy(banner);
    let nvcc = banner.lines().find(|line| line.contains("Cuda compilation tools"));
    match nvcc.and_then(|line| line.rsplit_once(", V")) {
        Some((_, version)) => Some(text::excerpt(&format!("NVVM {}", version.trim()))),
        None => banner.contains("Generated by LLVM").then(|| "LLVM".into()),
    }
}

/// `.target` lists an architecture among options such as `debug`.
fn target(tokens: &mut Tokens<'_>) -> Result<CudaTarget> {
    loop {
        let word = String::from_utf8_lossy(tokens.next().unwrap_or_default());
        if let Some(name) = word.strip_prefix("sm_").or_else(|| word.strip_prefix("compute_")) {
            let unknown = |_| BinaryError::too_new(format!("PTX for `{}`", text::excerpt(&word)));
            return name.parse().map_err(unknown);
        }
        if !tokens.eat(",") {
            return Err(tokens.expected("an architecture such as `sm_80`"));
        }
    }
}

/// Reads what follows `.entry`. `None` for a declaration without a body.
fn kernel(tokens: &mut Tokens<'_>) -> Result<Option<Kernel>> {
    let name = tokens.next().ok_or_else(|| tokens.expected("a kernel's name"))?;
    let mut kernel = Kernel {
        name: String::from_utf8_lossy(name).into_owned(),
        parameters: parameters(tokens)?,
        ..Kernel::default()
    };
    loop {
        match tokens.next().ok_or_else(|| tokens.expected("a kernel's body"))? {
            b".maxntid" => kernel.max_threads = thread_count(block_shape(tokens)?),
            b".reqntid" => kernel.required_block = Some(block_shape(tokens)?),
            b".reqnctapercluster" => kernel.required_cluster = Some(block_shape(tokens)?),
            b".explicitcluster" => kernel.needs_cluster = true,
            b".pragma" => while tokens.next().is_some_and(|token| token != b";") {},
            b";" => return Ok(None),
            b"{" => {
                let body = tokens.block()?;
                kernel.shared_bytes = shared_bytes(body);
                kernel.syncs_grid = grid_sync::in_ptx(body);
                return Ok(Some(kernel));
            }
            _ => {}
        }
    }
}

/// `None` where a parameter has a type of no known size, such as a texture.
fn parameters(tokens: &mut Tokens<'_>) -> Result<Option<Vec<Parameter>>> {
    let mut parameters = Vec::new();
    let mut layout = Layout::default();
    if tokens.eat("(") && !tokens.eat(")") {
        loop {
            tokens.expect(".param")?;
            parameters.push(variable(tokens)?.and_then(|(size, align)| layout.place(size, align)));
            if !tokens.eat(",") {
                break;
            }
        }
        tokens.expect(")")?;
    }
    Ok(parameters.into_iter().collect())
}

/// The size and alignment in a declaration such as `.align 8 .b8 name[16]`.
fn variable(tokens: &mut Tokens<'_>) -> Result<Option<(u32, u32)>> {
    let (mut element, mut lanes, mut align, mut is_pointer) = (None, 1, None, false);
    loop {
        match tokens.next().ok_or_else(|| tokens.expected("a variable's name"))? {
            b".ptr" => is_pointer = true,
            // After `.ptr`, an alignment is that of the memory pointed to.
            b".align" => align = Some(tokens.number()?).filter(|_| !is_pointer).or(align),
            b".v2" => lanes = 2,
            b".v4" => lanes = 4,
            directive @ [b'.', ..] => element = element.or(type_size(directive)),
            _name => break,
        }
    }
    let element = element.map(|size| size * lanes);
    let mut size = element;
    while tokens.eat("[") {
        let count = tokens.number()?;
        size = size.and_then(|size| size.checked_mul(count));
        tokens.expect("]")?;
    }
    Ok(size.zip(align.max(element)))
}

fn type_size(directive: &[u8]) -> Option<u32> {
    match directive {
        b".b8" | b".s8" | b".u8" => Some(1),
        b".b16" | b".s16" | b".u16" | b".f16" | b".bf16" => Some(2),
        b".b32" | b".s32" | b".u32" | b".f32" | b".f16x2" | b".bf16x2" => Some(4),
        b".b64" | b".s64" | b".u64" | b".f64" => Some(8),
        b".b128" => Some(16),
        _ => None,
    }
}

fn block_shape(tokens: &mut Tokens<'_>) -> Result<[u32; 3]> {
    let mut shape = [tokens.number()?, 1, 1];
    for extent in &mut shape[1..] {
        if tokens.eat(",") {
            *extent = tokens.number()?;
        }
    }
    Ok(shape)
}

/// The shared memory that a function's body declares.
fn shared_bytes(body: &[u8]) -> Option<u32> {
    let (mut layout, mut read) = (Layout::default(), 0);
    for at in memmem::find_iter(body, b".shared") {
        // A declaration starts a statement. Elsewhere the word is part of an instruction.
        let before = body[..at].iter().rfind(|byte| !matches!(byte, b' ' | b'\t'));
        if at >= read && matches!(before, None | Some(b'\n' | b';' | b'{')) {
            let start = at + ".shared".len();
            let mut tokens = Tokens::new(&body[start..]);
            let (size, align) = variable(&mut tokens).ok()??;
            layout.place(size, align)?;
            tokens.expect(";").ok()?;
            read = start + tokens.at;
        }
    }
    Some(layout.end)
}

#[derive(Clone, Copy)]
struct Tokens<'a> {
    text: &'a [u8],
    at: usize,
}

impl<'a> Tokens<'a> {
    fn new(text: &'a [u8]) -> Self {
        Self { text, at: 0 }
    }

    /// A word, a directive, a string or one other character.
    fn next(&mut self) -> Option<&'a [u8]> {
        while self.text.get(self.at)?.is_ascii_whitespace() || self.text[self.at] == b'/' {
            self.at += self.comment_length().max(1);
        }
        let (first, rest) = self.text[self.at..].split_first()?;
        let is_word =
            |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%');
        let more = match first {
            b'"' => memchr::memchr2(b'"', b'\n', rest).map_or(rest.len(), |end| end + 1),
            b'0'..=b'9' => rest.iter().take_while(|byte| is_word(byte) || **byte == b'.').count(),
            _ if is_word(first) || *first == b'.' => rest.iter().take_while(|b| is_word(b)).count(),
            _ => 0,
        };
        let start = self.at;
        self.at += 1 + more;
        Some(&self.text[start..self.at])
    }

    /// The length of the comment that starts here, or 0.
    fn comment_length(&self) -> usize {
        match &self.text[self.at..] {
            [b'/', b'/', rest @ ..] => 2 + memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
            [b'/', b'*', rest @ ..] => 2 + memmem::find(rest, b"*/").map_or(rest.len(), |n| n + 2),
            _ => 0,
        }
    }

    /// Called after a `{`. Moves past the matching `}`, and returns the text between them.
    fn block(&mut self) -> Result<&'a [u8]> {
        let start = *self;
        let mut depth = 1_usize;
        while let Some(distance) = memchr::memchr3(b'{', b'}', b'/', &self.text[self.at..]) {
            self.at += distance;
            match self.text[self.at] {
                b'{' => depth += 1,
                b'}' => depth -= 1,
                _ => {}
            }
            self.at += self.comment_length().max(1);
            if depth == 0 {
                return Ok(&self.text[start.at..self.at - 1]);
            }
        }
        Err(start.expected("a `}` to close this block"))
    }

    fn eat(&mut self, token: &str) -> bool {
        let mut ahead = *self;
        let found = ahead.next() == Some(token.as_bytes());
        if found {
            *self = ahead;
        }
        found
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("`{token}`"))) }
    }

    fn word(&mut self) -> Option<&'a str> {
        str::from_utf8(self.next()?).ok()
    }

    fn parse<T: std::str::FromStr>(&mut self, what: &str) -> Result<T> {
        self.word().and_then(|word| word.parse().ok()).ok_or_else(|| self.expected(what))
    }

    fn number(&mut self) -> Result<u32> {
        let word = self.word().unwrap_or_default().trim_end_matches('U');
        let number = match word.as_bytes() {
            [b'0', b'x' | b'X', ..] => u32::from_str_radix(&word[2..], 16),
            _ => word.parse(),
        };
        number.map_err(|_| self.expected("a number"))
    }

    fn expected(&self, what: &str) -> BinaryError {
        let line = text::line_after(&self.text[..self.at]);
        let problem = format!("expected {what} on line {line}");
        Region::new("PTX", self.text, 0).damaged(self.at as u64, problem)
    }
}
