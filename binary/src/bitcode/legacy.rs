//! The outline of DXIL's and Metal's bitcode, which come from older versions of LLVM.

use super::stream::{Block, Item, Stream};
use super::{BLOCK_MODULE, MAGIC, MODULE_FUNCTION, MODULE_GLOBALS, MODULE_TRIPLE, narrowed};
use crate::error::Result;
use crate::region::{Region, c_string};

const BLOCK_SYMBOLS: u64 = 14;
const SYMBOL_ENTRY: u64 = 1;

#[derive(Default)]
pub(crate) struct Outline {
    pub(crate) triple: String,
    /// The functions that have a body. Only LLVM 4 and earlier name them in the module.
    pub(crate) functions: Vec<String>,
}

/// Reads the first module.
pub(crate) fn outline(file: Region<'_>) -> Result<Outline> {
    let (mut stream, mut outline) = (Stream::default(), Outline::default());
    let mut blocks = Block::outermost(file.rest("the blocks", MAGIC.len() as u64)?);
    let mut module = loop {
        match stream.next(&mut blocks)? {
            Some(Item::Block(block)) if block.id == BLOCK_MODULE => break block,
            Some(_) => {}
            None => return Ok(outline),
        }
    };
    let mut has_body = Vec::new();
    while let Some(item) = stream.next(&mut module)? {
        match item {
            Item::Record(record) if record.code == MODULE_TRIPLE => {
                outline.triple = c_string(&narrowed(&record));
            }
            Item::Record(record) if MODULE_GLOBALS.contains(&record.code) => {
                has_body.push(record.code == MODULE_FUNCTION && record.operands.get(2) == Some(&0));
            }
            Item::Block(mut symbols) if symbols.id == BLOCK_SYMBOLS => {
                while let Some(record) = stream.next_record(&mut symbols)? {
                    let value = record.operands.first().filter(|_| record.code == SYMBOL_ENTRY);
                    let value = value.and_then(|value| has_body.get_mut(*value as usize));
                    if value.is_some_and(std::mem::take) {
                        outline.functions.push(c_string(&narrowed(&record)[1..]));
                    }
                }
            }
            _ => {}
        }
    }
    Ok(outline)
}
