//! The text in a module, for the audit. Little of it lies on byte boundaries.

use super::stream::{Block, Item, Stream};
use super::{
    BLOCK_CONSTANTS, BLOCK_METADATA, BLOCK_MODULE, MAGIC, METADATA_STRINGS, metadata_strings,
    narrowed,
};
use crate::error::Result;
use crate::region::Region;

const MODULE_SOURCE_NAME: u64 = 16;
const CONSTANT_STRINGS: [u64; 2] = [8, 9];
const METADATA_COMPILE_UNIT: u64 = 20;

pub(crate) enum Text<'a> {
    SourceName(&'a [u8]),
    Constant(&'a [u8]),
    Metadata(&'a [u8]),
    /// The top-level node of debug information.
    CompileUnit,
}

/// Reads the first module, and nothing after it.
pub(crate) fn visit(bytes: &[u8], visitor: &mut impl FnMut(Text<'_>)) -> Result<()> {
    let file = Region::new("LLVM bitcode", bytes, 0);
    let mut stream = Stream::default();
    let mut blocks = Block::outermost(file.rest("the blocks", MAGIC.len() as u64)?);
    while let Some(Item::Block(block)) = stream.next(&mut blocks)? {
        if block.id == BLOCK_MODULE {
            return visit_block(&mut stream, block, visitor);
        }
    }
    Ok(())
}

fn visit_block(
    stream: &mut Stream,
    mut block: Block<'_>,
    visitor: &mut impl FnMut(Text<'_>),
) -> Result<()> {
    while let Some(item) = stream.next(&mut block)? {
        match item {
            Item::Block(inner) => {
                if block.id == BLOCK_MODULE && [BLOCK_CONSTANTS, BLOCK_METADATA].contains(&inner.id)
                {
                    visit_block(stream, inner, visitor)?;
                }
            }
            Item::Record(record) => match (block.id, record.code) {
                (BLOCK_MODULE, MODULE_SOURCE_NAME) => visitor(Text::SourceName(&narrowed(&record))),
                (BLOCK_CONSTANTS, code) if CONSTANT_STRINGS.contains(&code) => {
                    visitor(Text::Constant(&narrowed(&record)));
                }
                (BLOCK_METADATA, METADATA_COMPILE_UNIT) => visitor(Text::CompileUnit),
                (BLOCK_METADATA, METADATA_STRINGS) => {
                    metadata_strings(&record, |string| visitor(Text::Metadata(string)))?;
                }
                _ => {}
            },
        }
    }
    Ok(())
}
