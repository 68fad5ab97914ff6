//! Splits whole records into cells, looking at 64 bytes at a time.

use super::syntax::{Syntax, is_line_end};

/// Where a cell's text lies in its chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cell {
    start: u32,
    /// The length, under two bits of flags.
    length: u32,
}

impl Cell {
    const QUOTED: u32 = 1 << 31;
    const ABSENT: u32 = 1 << 30;
    /// What a short record has in its last columns.
    pub const MISSING: Self = Self { start: 0, length: Self::ABSENT };

    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, length: (end - start) as u32 }
    }

    fn quoted(self) -> Self {
        Self { length: self.length | Self::QUOTED, ..self }
    }

    pub fn start(self) -> usize {
        self.start as usize
    }

    pub fn len(self) -> usize {
        (self.length & !(Self::QUOTED | Self::ABSENT)) as usize
    }

    pub fn end(self) -> usize {
        self.start() + self.len()
    }

    pub fn is_quoted(self) -> bool {
        self.length & Self::QUOTED != 0
    }

    pub fn is_missing(self) -> bool {
        self.length & Self::ABSENT != 0
    }

    #[inline(always)]
    pub fn text(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start()..self.end()]
    }
}

/// What was wrong with a record's quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    /// Text follows a closing quote, on the line where it opened.
    Stray,
    /// A quote opens a cell that nothing closes properly, so later lines were swallowed.
    Unclosed,
}

/// One record, whose cells were handed out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub start: usize,
    /// Where its line end is.
    pub end: usize,
    pub cell_count: usize,
    pub flaw: Option<Flaw>,
}

/// Reads the records of a chunk in turn. It owns the bytes, since it undoubles quotes in place.
pub(super) struct Tokenizer {
    bytes: Vec<u8>,
    syntax: Syntax,
    at: usize,
    cursor: Cursor,
}

impl Tokenizer {
    pub fn new(bytes: Vec<u8>, syntax: Syntax) -> Self {
        let delimiter = syntax.delimiter;
        let (quote, escape) =
            (syntax.quote.unwrap_or(delimiter), syntax.escape.unwrap_or(delimiter));
        let mut cursor =
            Cursor { wanted: [delimiter, b'\n', b'\r', quote, escape], base: 0, mask: 0 };
        cursor.load(&bytes, 0);
        Self { bytes, syntax, at: 0, cursor }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Gives `emit` each cell of the next record, with its position.
    #[inline(always)]
    pub fn record(&mut self, mut emit: impl FnMut(usize, Cell)) -> Option<Record> {
        if self.at >= self.bytes.len() {
            return None;
        }
        let (syntax, mut cursor) = (self.syntax, self.cursor);
        let (mut cell_start, mut cell_count, mut flaw) = (self.at, 0, None);
        let end = loop {
            let mut at = cursor.next(&self.bytes);
            let mut byte = self.bytes.get(at).copied().unwrap_or(b'\n');
            let mut cell = Cell::new(cell_start, at);
            if byte != syntax.delimiter && !is_line_end(byte) {
                let mut quoted = self.simply_quoted(cell_start, at, &mut cursor);
                if quoted.is_none() {
                    let resume;
                    (quoted, resume) = self.quote_or_escape(cell_start, at, &mut flaw);
                    cursor.skip_to(&self.bytes, resume);
                }
                let Some(quoted) = quoted else { continue };
                at = cursor.next(&self.bytes);
                (cell, byte) = (quoted, self.bytes.get(at).copied().unwrap_or(b'\n'));
            }
            emit(cell_count, cell);
            (cell_start, cell_count) = (at + 1, cell_count + 1);
            if byte != syntax.delimiter {
                break at;
            }
        };
        if self.bytes.get(end..end + 2) == Some(b"\r\n") {
            cell_start = cursor.next(&self.bytes) + 1;
        }
        let record = Record { start: self.at, end, cell_count, flaw };
        (self.at, self.cursor) = (cell_start, cursor);
        Some(record)
    }

    /// The usual quoted cell, with nothing around its quotes and none within. The cursor moves on
    /// only if it is one.
    #[inline(always)]
    fn simply_quoted(&self, cell_start: usize, at: usize, cursor: &mut Cursor) -> Option<Cell> {
        let (bytes, mut ahead) = (&self.bytes[..], *cursor);
        if at != cell_start || self.syntax.escape.is_some() {
            return None;
        }
        let mut close = ahead.next(bytes);
        while *bytes.get(close)? != bytes[at] {
            close = ahead.next(bytes);
        }
        self.syntax.ends_cell(*bytes.get(close + 1)?).then(|| {
            *cursor = ahead;
            Cell::new(at + 1, close).quoted()
        })
    }

    /// The quoted cell that opens at `at`, if one does, and where to look on from.
    fn quote_or_escape(
        &mut self,
        cell_start: usize,
        at: usize,
        flaw: &mut Option<Flaw>,
    ) -> (Option<Cell>, usize) {
        let (syntax, bytes) = (self.syntax, &mut self.bytes[..]);
        if syntax.escapes_next(bytes, at) {
            return (None, at + 2);
        }
        let opens_cell = bytes[cell_start..at].iter().rev().all(|byte| syntax.is_padding(*byte));
        if Some(bytes[at]) != syntax.quote || !opens_cell {
            return (None, at + 1);
        }
        let Some(close) = syntax.closing_quote(bytes, at) else {
            *flaw = Some(Flaw::Unclosed);
            return (None, bytes.len());
        };
        let next = bytes[close.at + 1..].iter().find(|byte| !syntax.is_padding(**byte));
        if next.is_some_and(|byte| !syntax.ends_cell(*byte)) {
            // `"Hello" she said` can only be text as it stands, unless its quotes hide a cell's end.
            let inside = &bytes[at..close.at];
            if inside.iter().copied().any(is_line_end) {
                *flaw = Some(Flaw::Unclosed);
            } else if inside.contains(&syntax.delimiter) {
                flaw.get_or_insert(Flaw::Stray);
            }
            return (None, close.at + 1);
        }
        let mut cell = Cell::new(at + 1, close.at);
        if close.has_doubled_quotes {
            cell.length = undouble(&mut bytes[at + 1..close.at], &syntax) as u32;
        }
        (Some(cell.quoted()), close.at + 1)
    }
}

/// Turns each pair of quotes into one, and gives the new length.
fn undouble(text: &mut [u8], syntax: &Syntax) -> usize {
    let (mut read, mut written) = (0, 0);
    while read < text.len() {
        let kept = 1 + usize::from(syntax.escapes_next(text, read));
        let dropped = usize::from(Some(text[read]) == syntax.quote);
        text.copy_within(read..read + kept, written);
        (read, written) = (read + kept + dropped, written + kept);
    }
    // What is left over must not spoil the chunk's UTF-8.
    text[written..].fill(b' ');
    written
}

/// Walks the positions of the wanted bytes.
#[derive(Clone, Copy)]
struct Cursor {
    wanted: [u8; 5],
    base: usize,
    /// The wanted bytes still to come among the 64 from `base`.
    mask: u64,
}

impl Cursor {
    /// The next position, or the length of `bytes` once there is none.
    #[inline(always)]
    fn next(&mut self, bytes: &[u8]) -> usize {
        while self.mask == 0 {
            if self.base + 64 >= bytes.len() {
                return bytes.len();
            }
            self.load(bytes, self.base + 64);
        }
        let at = self.base + self.mask.trailing_zeros() as usize;
        self.mask &= self.mask - 1;
        at
    }

    #[inline(always)]
    fn skip_to(&mut self, bytes: &[u8], at: usize) {
        match at - self.base {
            skipped @ 0..64 => self.mask &= u64::MAX << skipped,
            _ => self.load(bytes, at),
        }
    }

    #[inline(always)]
    fn load(&mut self, bytes: &[u8], base: usize) {
        self.base = base;
        self.mask = match bytes[base..].first_chunk() {
            Some(block) => block_mask(block, self.wanted),
            None => plain_mask(&bytes[base..], self.wanted),
        };
    }
}

/// A bit for each of at most 64 bytes, set if it is wanted.
fn plain_mask(bytes: &[u8], wanted: [u8; 5]) -> u64 {
    bytes.iter().rev().fold(0, |mask, byte| mask << 1 | u64::from(wanted.contains(byte)))
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn block_mask(block: &[u8; 64], wanted: [u8; 5]) -> u64 {
    use std::arch::x86_64::*;
    let lanes: [__m128i; 4] = bytemuck::cast(*block);
    // SAFETY: these take no pointer, and need only SSE2, which every x86-64 processor has.
    let lane_mask = |lane| unsafe {
        let found = |byte: u8| _mm_cmpeq_epi8(lane, _mm_set1_epi8(byte as i8));
        let any =
            wanted.into_iter().fold(_mm_setzero_si128(), |any, b| _mm_or_si128(any, found(b)));
        _mm_movemask_epi8(any) as u64
    };
    lanes.into_iter().rev().fold(0, |mask, lane| mask << 16 | lane_mask(lane))
}

/// The comparisons compile to vector code, and a multiplication gathers each word's eight bits.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn block_mask(block: &[u8; 64], wanted: [u8; 5]) -> u64 {
    let found = block.map(|byte| wanted.iter().fold(0, |any, b| any | u8::from(*b == byte)));
    let gather =
        |word: &[u8; 8]| u64::from_le_bytes(*word).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    found.as_chunks().0.iter().rev().fold(0, |mask, word| mask << 8 | gather(word))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::text::tests::seeded;

    fn records(text: &str, syntax: Syntax) -> Vec<(Record, Vec<String>)> {
        let mut tokenizer = Tokenizer::new(text.into(), syntax);
        let next = || {
            let mut cells = Vec::new();
            let record = tokenizer.record(|_, cell| cells.push(cell))?;
            let text = |cell: &Cell| String::from_utf8_lossy(cell.text(tokenizer.bytes())).into();
            Some((record, cells.iter().map(text).collect()))
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn quotes_count_only_at_the_start_of_a_cell() {
        let text = "a,\"b,\"\"\n\" , \"c\"\r\n5\" disk,\"Hi\" you,\r\"a,b\"c\n\"open\nx";
        let read = records(text, Syntax::new(b',', Some(b'"')));
        assert_eq!(read[0].1, ["a", "b,\"\n", "c"]);
        assert_eq!(read[1].1, ["5\" disk", "\"Hi\" you", ""]);
        let flaws: Vec<_> = read.iter().map(|(record, _)| record.flaw).collect();
        assert_eq!(flaws, [None, None, Some(Flaw::Stray), Some(Flaw::Unclosed)]);
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn the_vector_mask_equals_the_plain_one(block: [u8; 64], picks: [u8; 5]) {
            let wanted = picks.map(|pick| *block.get(usize::from(pick / 2)).unwrap_or(&pick));
            prop_assert_eq!(block_mask(&block, wanted), plain_mask(&block, wanted));
        }

        #[test]
        fn a_chunk_is_cut_at_the_last_record_end(
            text in "[a ,,\"\"\\\\\n\r]{0,150}",
            length in 0..150_usize,
            escape in prop::option::of(Just(b'\\')),
            escapes_anything: bool,
        ) {
            let syntax = Syntax { escape, escapes_anything, ..Syntax::new(b',', Some(b'"')) };
            let head = &text[..length.min(text.len())];
            let cut = syntax.whole_records(head.as_bytes());
            let cells = |text| records(text, syntax).into_iter().map(|(_, cells)| cells);
            let pieces: Vec<_> = cells(&text[..cut]).chain(cells(&text[cut..])).collect();
            prop_assert_eq!(pieces, cells(&text).collect::<Vec<_>>());
            prop_assert!(cells(&head[cut..]).count() <= 2);
        }
    }
}
