//! Calling a C function whose arguments are known only at run time, under the System V ABI of
//! x86-64 or the AAPCS of aarch64.

use kpm_format::launch::{Number, Scalar, Type};

use crate::driver::{DriverError, Value};

type Word = u64;

const IS_ARM: bool = cfg!(target_arch = "aarch64");
const FLOAT_REGISTERS: usize = 8;
const WORD_REGISTERS: usize = if IS_ARM { 8 } else { 6 };
const MAX_WORDS: usize = 56;
/// No larger struct is passed in general registers.
const MAX_SMALL_BYTES: usize = 16;
/// On aarch64, up to this many floats of one type are passed in float registers.
const MAX_AGGREGATE_FLOATS: usize = 4;

/// Integers and floats fill separate registers in order, the rest go on the stack in whole words,
/// and the caller cleans up. So a call of this type can set every register and stack word that a
/// function with fewer arguments reads.
#[rustfmt::skip]
pub(super) type AnyKernel = unsafe extern "C" fn(
    f64, f64, f64, f64, f64, f64, f64, f64,
    Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
    Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
    Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
    Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word,
);

pub(super) struct Frame {
    /// A narrower float lies in the low bits of its register.
    floats: [Word; FLOAT_REGISTERS],
    /// The general registers, then the stack.
    words: [Word; MAX_WORDS],
    next_float: usize,
    next_word: usize,
    next_on_stack: usize,
    /// Structs that are passed by their address.
    copies: Vec<Vec<u128>>,
}

impl Default for Frame {
    fn default() -> Self {
        let (floats, words, copies) = ([0; FLOAT_REGISTERS], [0; MAX_WORDS], Vec::new());
        Self { floats, words, next_float: 0, next_word: 0, next_on_stack: WORD_REGISTERS, copies }
    }
}

type Pushed = Result<(), DriverError>;

impl Frame {
    pub(super) fn push(&mut self, value: Value<'_>, declared: Option<&Type>) -> Pushed {
        match value {
            Value::Struct(mut bytes, buffers) => {
                for (offset, buffer) in buffers {
                    bytes[offset..][..8].copy_from_slice(&word_of(buffer).to_le_bytes());
                }
                self.push_struct(&bytes, declared)
            }
            value => {
                let is_float = matches!(value, Value::Scalar(kind, _) if kind.is_float());
                let word = word_of(value);
                self.place(&[(is_float, word)], &[word], 1)
            }
        }
    }

    fn push_struct(&mut self, bytes: &[u8], declared: Option<&Type>) -> Pushed {
        let (size, align) = (bytes.len(), declared.map_or(1, Type::align));
        let mut numbers = Vec::new();
        for (offset, leaf) in declared.map(Type::leaves).unwrap_or_default() {
            match leaf {
                Type::Number(kind) => numbers.push(Some((offset, *kind))),
                Type::Pointer(_) => numbers.push(Some((offset, Scalar::U64))),
                _ => numbers.push(None),
            }
        }
        let numbers: Vec<_> = numbers.into_iter().collect::<Option<_>>().unwrap_or_default();
        let max_in_registers = if IS_ARM { 8 * MAX_AGGREGATE_FLOATS } else { MAX_SMALL_BYTES };
        if numbers.is_empty() && size <= max_in_registers {
            return Err(DriverError(format!(
                "a CPU passes a struct of {size} bytes by the types of its fields, so declare them"
            )));
        }
        if align > 16 || (IS_ARM && align > 8 && size <= max_in_registers) {
            return Err(DriverError(format!("kpm cannot pass a CPU a struct aligned to {align}")));
        }
        let words: Vec<_> = bytes.chunks(8).map(bits).collect();
        if IS_ARM {
            let first = numbers.first().map(|(_, kind)| *kind).filter(|kind| kind.is_float());
            if let Some(kind) = first.filter(|kind| numbers.iter().all(|it| it.1 == *kind))
                && numbers.len() <= MAX_AGGREGATE_FLOATS
                && numbers.len() * kind.size() == size
            {
                let floats: Vec<_> = bytes.chunks(kind.size()).map(|it| (true, bits(it))).collect();
                return self.place(&floats, &words, 1);
            }
            if size > MAX_SMALL_BYTES {
                let copy = self.copies.push_mut(vec![0; size.div_ceil(16)]);
                bytemuck::cast_slice_mut(copy)[..size].copy_from_slice(bytes);
                let address = copy.as_mut_ptr().expose_provenance() as Word;
                return self.place(&[(false, address)], &[address], 1);
            }
            return self.place(&words.iter().map(|it| (false, *it)).collect::<Vec<_>>(), &words, 1);
        }
        // A word goes in a float register if it holds only floats, and in none if only padding.
        let register = |(index, word): (usize, &Word)| {
            let mut inside = numbers.iter().filter(|it| it.0 / 8 == index).peekable();
            inside.peek()?;
            Some((inside.all(|(_, kind)| kind.is_float()), *word))
        };
        let small = words.iter().enumerate().filter(|_| size <= MAX_SMALL_BYTES);
        self.place(&small.filter_map(register).collect::<Vec<_>>(), &words, align.div_ceil(8))
    }

    /// Puts an argument in registers, each a float's or not, if there are enough for all of it.
    fn place(&mut self, registers: &[(bool, Word)], on_stack: &[Word], align: usize) -> Pushed {
        let floats = registers.iter().filter(|(is_float, _)| *is_float).count();
        let (end_float, end_word) =
            (self.next_float + floats, self.next_word + registers.len() - floats);
        if !registers.is_empty() && end_float <= FLOAT_REGISTERS && end_word <= WORD_REGISTERS {
            for (is_float, word) in registers {
                let (file, next) = match is_float {
                    true => (&mut self.floats[..], &mut self.next_float),
                    false => (&mut self.words[..], &mut self.next_word),
                };
                (file[*next], *next) = (*word, *next + 1);
            }
            return Ok(());
        }
        if IS_ARM {
            // No later argument takes a register that this one passed over.
            self.next_float = end_float.min(FLOAT_REGISTERS);
            self.next_word = end_word.min(WORD_REGISTERS);
        }
        let start = self.next_on_stack.next_multiple_of(align);
        self.next_on_stack = start + on_stack.len();
        let room = self.words.get_mut(start..self.next_on_stack).ok_or_else(|| {
            let bytes = 8 * (MAX_WORDS - WORD_REGISTERS);
            DriverError(format!("a CPU kernel takes at most {bytes} bytes beyond its registers"))
        })?;
        room.copy_from_slice(on_stack);
        Ok(())
    }

    /// # Safety
    /// The arguments that were pushed are those that `kernel` takes.
    #[rustfmt::skip]
    pub(super) unsafe fn call(&self, kernel: AnyKernel) {
        let (f, w) = (self.floats.map(f64::from_bits), &self.words);
        // SAFETY: the caller's promise.
        unsafe {
            kernel(
                f[0], f[1], f[2], f[3], f[4], f[5], f[6], f[7],
                w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11],
                w[12], w[13], w[14], w[15], w[16], w[17], w[18], w[19], w[20], w[21], w[22], w[23],
                w[24], w[25], w[26], w[27], w[28], w[29], w[30], w[31], w[32], w[33], w[34], w[35],
                w[36], w[37], w[38], w[39], w[40], w[41], w[42], w[43], w[44], w[45], w[46], w[47],
                w[48], w[49], w[50], w[51], w[52], w[53], w[54], w[55],
            );
        }
    }
}

fn bits(bytes: &[u8]) -> Word {
    bytes.iter().rev().fold(0, |word, byte| word << 8 | Word::from(*byte))
}

fn word_of(value: Value<'_>) -> Word {
    match value {
        Value::Scalar(kind, bytes) => match kind.decode(&bytes) {
            // Compilers expect a narrow integer to arrive sign-extended.
            Number::Integer(integer) => integer as Word,
            Number::Float(_) => Word::from_le_bytes(bytes),
        },
        Value::Input(buffer) => buffer.as_ptr().expose_provenance() as Word,
        Value::Output(buffer) => buffer.as_mut_ptr().expose_provenance() as Word,
        Value::Pointer(address, _) => address,
        Value::Struct(..) => 0,
    }
}
