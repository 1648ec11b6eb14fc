//! LLVM's bitstream: nested blocks of records, as `BitCodeFormat` specifies it.

use std::collections::BTreeMap;

use kpm_format::limits::Limit;

use crate::error::{BinaryError, Result};
use crate::region::Region;

const BLOCK_INFO: u64 = 0;
const SET_BLOCK: u64 = 1;

const RECORDS: Limit = Limit::new("bitcode records outside functions", 10_000_000);
const FIELDS: Limit = Limit::new("fields in a bitcode abbreviation", 64);
const ABBREVIATIONS: Limit = Limit::new("abbreviations for a bitcode block", 1024);
/// Later operands are skipped. Only large constants have more than this.
const KEPT_OPERANDS: usize = 1 << 16;

pub(super) enum Item<'a> {
    Block(Block<'a>),
    Record(Record<'a>),
}

pub(super) struct Record<'a> {
    pub(super) code: u64,
    pub(super) operands: Vec<u64>,
    pub(super) blob: Option<Region<'a>>,
}

#[derive(Clone, Copy)]
enum Field {
    Literal(u64),
    Fixed(u32),
    Variable(u32),
    Char6,
    /// Its elements are the field that follows.
    Array,
    Blob,
}

/// What the blocks of one file share.
#[derive(Default)]
pub(super) struct Stream {
    abbreviations: BTreeMap<u64, Vec<Vec<Field>>>,
    records: u64,
}

/// A block states its length, so one that is dropped unread costs nothing.
pub(super) struct Block<'a> {
    pub(super) id: u64,
    bits: Bits<'a>,
    width: u32,
    abbreviations: Vec<Vec<Field>>,
}

impl<'a> Block<'a> {
    /// The blocks that follow a file's magic number.
    pub(super) fn outermost(region: Region<'a>) -> Self {
        Self { id: u64::MAX, bits: Bits::new(region), width: 2, abbreviations: Vec::new() }
    }
}

impl Stream {
    pub(super) fn next<'a>(&mut self, block: &mut Block<'a>) -> Result<Option<Item<'a>>> {
        while !block.bits.is_empty() {
            self.records += 1;
            RECORDS.check(self.records)?;
            let bits = &mut block.bits;
            match bits.fixed(block.width)? {
                0 => break,
                1 => match bits.block()? {
                    inner if inner.id == BLOCK_INFO && block.id != BLOCK_INFO => {
                        self.read_block_info(inner)?;
                    }
                    inner => return Ok(Some(Item::Block(inner))),
                },
                2 => {
                    ABBREVIATIONS.check(block.abbreviations.len() as u64 + 1)?;
                    block.abbreviations.push(bits.abbreviation()?);
                }
                3 => {
                    let plain = [Field::Variable(6), Field::Array, Field::Variable(6)];
                    return bits.record(&plain).map(|record| Some(Item::Record(record)));
                }
                number => {
                    let shared = self.abbreviations.get(&block.id).into_iter().flatten();
                    let fields = shared.chain(&block.abbreviations).nth(number as usize - 4);
                    let fields = fields.ok_or_else(|| bits.damaged("an undefined abbreviation"))?;
                    return bits.record(fields).map(|record| Some(Item::Record(record)));
                }
            }
        }
        Ok(None)
    }

    /// Skips inner blocks.
    pub(super) fn next_record<'a>(&mut self, block: &mut Block<'a>) -> Result<Option<Record<'a>>> {
        while let Some(item) = self.next(block)? {
            if let Item::Record(record) = item {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// The abbreviations here belong to whichever kind of block was last named.
    fn read_block_info(&mut self, mut block: Block<'_>) -> Result<()> {
        let mut named = None;
        loop {
            let record = self.next_record(&mut block)?;
            if let Some(id) = named {
                let shared = self.abbreviations.entry(id).or_default();
                shared.append(&mut block.abbreviations);
                ABBREVIATIONS.check(shared.len() as u64)?;
            }
            match record {
                Some(record) if record.code == SET_BLOCK => {
                    named = record.operands.first().copied();
                }
                Some(_) => {}
                None => return Ok(()),
            }
        }
    }
}

pub(super) struct Bits<'a> {
    region: Region<'a>,
    position: u64,
}

impl<'a> Bits<'a> {
    pub(super) fn new(region: Region<'a>) -> Self {
        Self { region, position: 0 }
    }

    fn is_empty(&self) -> bool {
        self.position >= self.region.len() * 8
    }

    fn damaged(&self, problem: &str) -> BinaryError {
        self.region.damaged(self.position / 8, problem)
    }

    /// `width` is at most 32.
    fn fixed(&mut self, width: u32) -> Result<u64> {
        let (at, shift) = (self.position / 8, self.position % 8);
        let bytes = self.region.part("a field", at, (shift + u64::from(width)).div_ceil(8))?.bytes;
        let word = bytes.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        self.position += u64::from(width);
        Ok(word >> shift & ((1 << width) - 1))
    }

    /// Chunks of `width` bits, 2 to 32, whose top bit says that another follows.
    pub(super) fn variable(&mut self, width: u32) -> Result<u64> {
        let (mut value, more) = (0, 1 << (width - 1));
        for shift in (0..64).step_by(width as usize - 1) {
            let chunk = self.fixed(width)?;
            value |= (chunk & !more) << shift;
            if chunk & more == 0 {
                return Ok(value);
            }
        }
        Err(self.damaged("a number of more than 64 bits"))
    }

    /// Bytes that start and end on a 32-bit boundary.
    fn aligned(&mut self, what: &str, length: u64) -> Result<Region<'a>> {
        let at = self.position.next_multiple_of(32) / 8;
        let part = self.region.part(what, at, length)?;
        self.position = (at + length).next_multiple_of(4) * 8;
        Ok(part)
    }

    fn block(&mut self) -> Result<Block<'a>> {
        let (id, width) = (self.variable(8)?, self.variable(4)?);
        if !(2..=32).contains(&width) {
            return Err(self.damaged("a block of an impossible width"));
        }
        let words = self.aligned("a block's length", 4)?.u32(0)?;
        let bits = Self::new(self.aligned("a block", u64::from(words) * 4)?);
        Ok(Block { id, bits, width: width as u32, abbreviations: Vec::new() })
    }

    fn abbreviation(&mut self) -> Result<Vec<Field>> {
        let count = self.variable(5)?;
        FIELDS.check(count)?;
        (0..count).map(|_| self.field()).collect()
    }

    fn field(&mut self) -> Result<Field> {
        if self.fixed(1)? == 1 {
            return self.variable(8).map(Field::Literal);
        }
        let encoding = self.fixed(3)?;
        let width = if encoding <= 2 { self.variable(5)? } else { 0 };
        Ok(match (encoding, width) {
            (1 | 2, 0) => Field::Literal(0),
            (1, 1..=32) => Field::Fixed(width as u32),
            (2, 2..=32) => Field::Variable(width as u32),
            (3, _) => Field::Array,
            (4, _) => Field::Char6,
            (5, _) => Field::Blob,
            _ => return Err(self.damaged("a field of an unknown encoding")),
        })
    }

    fn record(&mut self, mut fields: &[Field]) -> Result<Record<'a>> {
        let (mut operands, mut blob) = (Vec::with_capacity(fields.len()), None);
        while let Some((field, rest)) = fields.split_first() {
            match (field, rest) {
                (Field::Blob, []) => {
                    let length = self.variable(6)?;
                    blob = Some(self.aligned("a blob", length)?);
                }
                // Each element takes at least a bit, so the input bounds this loop.
                (Field::Array, [element]) if !matches!(element, Field::Literal(_)) => {
                    for _ in 0..self.variable(6)? {
                        let operand = self.scalar(*element)?;
                        if operands.len() < KEPT_OPERANDS {
                            operands.push(operand);
                        }
                    }
                    break;
                }
                _ => operands.push(self.scalar(*field)?),
            }
            fields = rest;
        }
        if operands.is_empty() {
            return Err(self.damaged("a record without a code"));
        }
        Ok(Record { code: operands.remove(0), operands, blob })
    }

    fn scalar(&mut self, field: Field) -> Result<u64> {
        const CHAR6: &[u8; 64] =
            b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";
        match field {
            Field::Literal(value) => Ok(value),
            Field::Fixed(width) => self.fixed(width),
            Field::Variable(width) => self.variable(width),
            Field::Char6 => Ok(CHAR6[self.fixed(6)? as usize].into()),
            Field::Array | Field::Blob => Err(self.damaged("a misplaced array or blob")),
        }
    }
}
