//! Finds what reading a file would take before the library does, since that believes every size and
//! depth that a file claims.

use std::io::{self, BufReader, Read};
use std::sync::Arc;

use parquet::basic::{Compression, Encoding, Type as PhysicalType};
use parquet::column::page::Page;
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use skep_format::{ALWAYS_PLAUSIBLE_BYTES, plausible_bytes};
use skep_storage::FileCursor;
use skep_types::{Error, MAX_TYPE_DEPTH, Result};

use super::input::Input;
use super::levels::RowLengths;
use super::thrift::{Item, walk};

/// A list or a map takes two levels of Parquet's schema.
const MAX_SCHEMA_DEPTH: usize = 2 * MAX_TYPE_DEPTH + 2;
/// About what the largest struct of the footer takes in memory.
const STRUCT_BYTES: usize = 256;
/// What a value takes in a batch, with its levels, unless it is longer.
const VALUE_BYTES: usize = 16;

fn too_large(input: &Input, what: &str) -> Error {
    Error::unsupported(format!(
        "{}: {what} would take over the limit of {} MB, which is taken for a decompression bomb; \
         write the file with smaller pages, or with less compression",
        input.place(),
        plausible_bytes(&*input.0) >> 20
    ))
}

/// Refuses a footer that is nested too deeply, or that would swell in memory.
pub(super) fn check_footer(input: &Input) -> Result<()> {
    // What is wrong with the last bytes is the library's to say.
    let Some(end) = input.len().checked_sub(8) else { return Ok(()) };
    let mut tail = [[0; 4]; 2];
    input.0.read_at(end, tail.as_flattened_mut())?;
    let start = end.checked_sub(u32::from_le_bytes(tail[0]).into());
    let Some(start) = start.filter(|_| tail[1] == *b"PAR1") else { return Ok(()) };

    // For each open group of the schema: the children that are still to come, and its path's size.
    let mut groups: Vec<(i64, usize)> = Vec::new();
    let (mut name_bytes, mut child_count, mut depth, mut size_bytes) = (0, 0, 0, 0_usize);
    let visit = |path: &[i16], item| match (path, item) {
        ([2, 4], Item::Bytes(length)) => name_bytes = length as usize,
        ([2, 5], Item::Integer(count)) => child_count = count,
        ([2], Item::End) if depth <= MAX_SCHEMA_DEPTH => {
            let above = groups.last_mut().map_or(0, |(left, path_bytes)| {
                *left -= 1;
                *path_bytes
            });
            let path_bytes = above + size_of::<String>() + name_bytes;
            size_bytes = size_bytes.saturating_add(STRUCT_BYTES + path_bytes);
            groups.push((std::mem::take(&mut child_count), path_bytes));
            depth = depth.max(groups.len());
            while groups.pop_if(|(left, _)| *left <= 0).is_some() {}
        }
        (_, Item::End) => size_bytes = size_bytes.saturating_add(STRUCT_BYTES),
        _ => {}
    };
    input.call(|| walk(BufReader::new(FileCursor::new(input.0.clone(), start)), visit))?;
    if depth > MAX_SCHEMA_DEPTH {
        let problem = format!("the schema is nested more than {MAX_TYPE_DEPTH} levels deep");
        return Err(Error::unsupported(problem).at(input.place()));
    }
    match size_bytes > plausible_bytes(&*input.0) {
        true => Err(too_large(input, "its footer")),
        false => Ok(()),
    }
}

/// The most rows that one batch of these top-level columns may have.
pub(super) fn most_batch_rows(
    input: &Input,
    group: &RowGroupMetaData,
    columns: &[usize],
) -> Result<usize> {
    let (schema, limit) = (group.schema_descr(), plausible_bytes(&*input.0));
    let mut is_read = vec![false; schema.root_schema().get_fields().len()];
    columns.iter().for_each(|column| is_read[*column] = true);
    let leaves = (0..group.num_columns()).filter(|leaf| is_read[schema.get_column_root_idx(*leaf)]);
    let chunks: Vec<_> = leaves.map(|leaf| group.column(leaf)).collect();

    let (mut held_bytes, mut row_bytes) = (0_usize, 0_usize);
    for chunk in &chunks {
        let pages = input.call(|| Pages::of(input, chunk, limit))?;
        held_bytes =
            held_bytes.saturating_add(pages.dictionary_bytes).saturating_add(pages.largest_bytes);
        if held_bytes > limit {
            return Err(too_large(input, "its pages"));
        }
        let has_entries =
            pages.dictionary_bytes > 0 && chunk.column_type() == PhysicalType::BYTE_ARRAY;
        let entry_bytes =
            if has_entries { input.call(|| longest_entry(input, chunk))? } else { 0 };
        let fixed_bytes = chunk.column_descr().type_length().max(0) as usize;
        let value_bytes = VALUE_BYTES + pages.value_bytes.max(entry_bytes).max(fixed_bytes);
        let row_values = match chunk.column_descr().max_rep_level() {
            0 => 1,
            // All of its lists fit at once.
            _ if pages.value_count.saturating_mul(value_bytes) <= limit / chunks.len() => 0,
            _ => input.call(|| longest_row(input, chunk))?,
        };
        row_bytes = row_bytes.saturating_add(row_values.saturating_mul(value_bytes));
        if row_bytes > limit {
            return Err(too_large(input, "a row"));
        }
    }
    Ok((ALWAYS_PLAUSIBLE_BYTES / row_bytes.max(1)).max(1))
}

/// What the headers of a column's pages say, with sizes as they are when expanded.
#[derive(Default)]
struct Pages {
    dictionary_bytes: usize,
    largest_bytes: usize,
    value_count: usize,
    /// The greatest mean size of a page's values.
    value_bytes: usize,
}

#[derive(Default)]
struct Header {
    expanded_bytes: usize,
    stored_bytes: usize,
    value_count: usize,
    is_dictionary: bool,
    /// Pages of version 2 start with levels that are not compressed, and the rest may not be either.
    level_bytes: usize,
    is_plain: bool,
}

impl Header {
    fn note(&mut self, path: &[i16], item: Item) {
        let Item::Integer(number) = item else { return };
        let number = number.clamp(0, i32::MAX.into()) as usize;
        match path {
            [2] => self.expanded_bytes = number,
            [3] => self.stored_bytes = number,
            [kind @ (5 | 7 | 8), 1] => {
                (self.value_count, self.is_dictionary) = (number, *kind == 7)
            }
            [8, 5 | 6] => self.level_bytes += number,
            [8, 7] => self.is_plain = number == 0,
            _ => {}
        }
    }
}

impl Pages {
    fn of(input: &Input, chunk: &ColumnChunkMetaData, limit: usize) -> Result<Self, ParquetError> {
        let ((start, length), mut pages) = (chunk.byte_range(), Self::default());
        let mut offset = start;
        while offset - start < length && pages.largest_bytes <= limit {
            let (mut header, mut rest) = (Header::default(), input.get_read(offset)?);
            offset += walk(&mut rest, |path, item| header.note(path, item))?;
            offset += header.stored_bytes as u64;
            if header.expanded_bytes <= limit && !header.is_plain {
                check_expansion(chunk.compression(), &header, rest, limit)?;
            }
            let size_bytes = header.expanded_bytes.max(header.stored_bytes);
            if header.is_dictionary {
                let fixed_bytes = chunk.column_descr().type_length().max(0) as usize;
                pages.dictionary_bytes +=
                    size_bytes + header.value_count * fixed_bytes.max(VALUE_BYTES);
            } else {
                pages.largest_bytes = pages.largest_bytes.max(size_bytes);
                pages.value_count += header.value_count;
                pages.value_bytes = pages.value_bytes.max(size_bytes / header.value_count.max(1));
            }
        }
        Ok(pages)
    }
}

/// The library expands some codecs to their end, whatever size the header gives.
fn check_expansion(
    codec: Compression,
    header: &Header,
    page: impl Read,
    limit: usize,
) -> io::Result<()> {
    let mut body = page.take(header.stored_bytes as u64);
    io::copy(&mut body.by_ref().take(header.level_bytes as u64), &mut io::sink())?;
    let may_pass_limit = |best_ratio: usize| header.stored_bytes * best_ratio > limit;
    let expanded: Box<dyn Read> = match codec {
        Compression::BROTLI(_) => Box::new(brotli::Decompressor::new(body, 4096)),
        Compression::GZIP(_) if may_pass_limit(1032) => {
            Box::new(flate2::read::MultiGzDecoder::new(body))
        }
        Compression::LZ4 if may_pass_limit(255) => {
            Box::new(lz4_flex::frame::FrameDecoder::new(body))
        }
        _ => return Ok(()),
    };
    let too_many = header.expanded_bytes as u64 + 1;
    // Any other flaw stops the library just as early.
    match io::copy(&mut expanded.take(too_many), &mut io::sink()) {
        Ok(count) if count == too_many => Err(io::Error::other("a page is larger than it claims")),
        _ => Ok(()),
    }
}

fn pages(
    input: &Input,
    chunk: &ColumnChunkMetaData,
) -> Result<SerializedPageReader<Input>, ParquetError> {
    SerializedPageReader::new(Arc::new(input.clone()), chunk, 0, None)
}

/// Each row of a batch gets its own copy of its entry.
fn longest_entry(input: &Input, chunk: &ColumnChunkMetaData) -> Result<usize, ParquetError> {
    let Some(Page::DictionaryPage { buf, .. }) = pages(input, chunk)?.next().transpose()? else {
        return Err(ParquetError::General("a dictionary follows its values".into()));
    };
    let (mut rest, mut longest) = (&buf[..], 0);
    while let Some((length, after)) = rest.split_first_chunk() {
        let length = after.len().min(u32::from_le_bytes(*length) as usize);
        (rest, longest) = (&after[length..], longest.max(length));
    }
    Ok(longest)
}

/// The most values in one row of a column within a list.
fn longest_row(input: &Input, chunk: &ColumnChunkMetaData) -> Result<usize, ParquetError> {
    let mut rows = RowLengths::new(chunk.column_descr().max_rep_level());
    for page in pages(input, chunk)? {
        let page = page?;
        let (levels, count) = (page.buffer(), page.num_values() as usize);
        match &page {
            Page::DictionaryPage { .. } => {}
            Page::DataPageV2 { .. } => rows.add_runs(levels, count),
            Page::DataPage { rep_level_encoding: Encoding::RLE, .. } => {
                rows.add_runs(levels.get(4..).unwrap_or_default(), count)
            }
            Page::DataPage { .. } => rows.add_packed(levels, count),
        }
    }
    Ok(rows.longest)
}
