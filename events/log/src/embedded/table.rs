//! Reads the intact blocks of a fjall table. Each block has its own checksum, so it can be read without the others.

use std::iter;

use lsm_tree::coding::Decode;
use lsm_tree::file::MAGIC_BYTES;
use lsm_tree::table::block::decoder::ParsedItem;
use lsm_tree::table::block::{BlockType, Header};
use lsm_tree::table::{Block, DataBlock};
use lsm_tree::{CompressionType, InternalValue};

/// The items of every intact block, except removals.
pub fn items(mut table: &[u8]) -> impl Iterator<Item = InternalValue> {
    let next_block = move || {
        let mut starts = (0..table.len()).map(|at| &table[at..]).filter(|rest| rest.starts_with(&MAGIC_BYTES));
        let block;
        (block, table) = starts.find_map(parse)?;
        Some(block)
    };
    let blocks = iter::from_fn(next_block).filter(|block| block.header.block_type == BlockType::Data);
    let items_of = |block: DataBlock| block.iter().map(|item| item.materialize(block.as_slice())).collect::<Vec<_>>();
    blocks.map(DataBlock::new).flat_map(items_of).filter(|item| !item.is_tombstone())
}

/// Parses the block that begins at the first byte, if it is intact, and returns it with the bytes that follow it.
fn parse(bytes: &[u8]) -> Option<(Block, &[u8])> {
    let header = Header::decode_from(&mut &*bytes).ok()?;
    let read = |compression| {
        let mut rest = bytes;
        Some((Block::from_reader(&mut rest, compression).ok()?, rest))
    };
    // Only the table's metadata says whether its blocks are compressed, and the metadata may be damaged, so both are
    // tried. An uncompressed block never decodes as LZ4, because its first byte would refer to output that does not
    // exist yet.
    let may_be_uncompressed = header.data_length == header.uncompressed_length;
    read(CompressionType::Lz4).or_else(|| may_be_uncompressed.then(|| read(CompressionType::None))?)
}
