//! Finds where JSON values lie. It checks no syntax, and on wrong text only finds wrong ranges.

use std::borrow::Cow;

use memchr::memmem;

use crate::text::tokenizer::Cell;

/// The position of the first of these bytes. They are mostly a few bytes apart, where a call of
/// `memchr` would cost more than the search.
fn find_any<const N: usize>(bytes: &[u8], wanted: [u8; N]) -> Option<usize> {
    const ONES: u64 = u64::MAX / 255;
    let (words, rest) = bytes.as_chunks::<8>();
    for (number, word) in words.iter().enumerate() {
        let others = wanted.map(|byte| u64::from_le_bytes(*word) ^ (ONES * u64::from(byte)));
        // The lowest top bit that this sets is that of the first zero byte.
        let zeros = others.iter().fold(0, |zeros, word| zeros | word.wrapping_sub(ONES) & !word);
        if let found @ 1.. = zeros & (ONES << 7) {
            return Some(8 * number + found.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|byte| wanted.contains(byte)).map(|at| 8 * words.len() + at)
}

/// The position after the string that opens at `open`.
fn string_end(bytes: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    loop {
        at += find_any(bytes.get(at..)?, [b'"', b'\\'])?;
        if bytes[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// The position after the first pair of these brackets from `at` on.
fn pair_end(bytes: &[u8], mut at: usize, [open, close]: [u8; 2]) -> Option<usize> {
    let mut depth = 0_usize;
    loop {
        at += find_any(&bytes[at..], [b'"', open, close])?;
        match bytes[at] {
            b'"' => at = string_end(bytes, at)?,
            byte if byte == open => (at, depth) = (at + 1, depth + 1),
            _ if depth <= 1 => return Some(at + 1),
            _ => (at, depth) = (at + 1, depth - 1),
        }
    }
}

/// The length of `bytes` up to the end of their last whole outermost object.
pub(in crate::text) fn whole_objects(bytes: &[u8]) -> usize {
    // No string has a line break, and only outermost objects follow each other with no comma.
    let known = memmem::rfind(bytes, b"}\n{").map_or(0, |at| at + 1);
    std::iter::successors(Some(known), |at| pair_end(bytes, *at, *b"{}")).last().unwrap_or(0)
}

/// The values from `at` on, with any of `between` or white space around them.
fn values<'a>(
    bytes: &'a [u8],
    mut at: usize,
    between: &'static [u8],
) -> impl Iterator<Item = Cell> + 'a {
    let is_between = |byte: &u8| byte.is_ascii_whitespace() || between.contains(byte);
    std::iter::from_fn(move || {
        let start = at + bytes.get(at..)?.iter().position(|byte| !is_between(byte))?;
        let end = match bytes[start] {
            b'"' => string_end(bytes, start),
            b'{' => pair_end(bytes, start, *b"{}"),
            b'[' => pair_end(bytes, start, *b"[]"),
            _ => bytes[start..].iter().position(is_between).map(|length| start + length),
        };
        at = end.unwrap_or(bytes.len());
        Some(Cell::new(start, at))
    })
}

/// The rows of a chunk. They may stand on their own lines or in one array.
pub(super) fn records(bytes: &[u8]) -> impl Iterator<Item = Cell> {
    values(bytes, 0, b"[,]")
}

/// The items of an array, or the keys and values of an object in turn. NULL has none.
pub(super) fn inside(bytes: &[u8], cell: Cell) -> impl Iterator<Item = Cell> {
    values(&bytes[..cell.end().saturating_sub(1)], cell.start() + 1, b",:")
}

pub(super) fn members(bytes: &[u8], object: Cell) -> impl Iterator<Item = (Cell, Cell)> {
    let mut parts = inside(bytes, object);
    std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
}

/// A string without its quotes, `null` as missing, and any other value as it is.
pub(super) fn unquoted(bytes: &[u8], cell: Cell) -> Cell {
    match cell.text(bytes) {
        b"null" => Cell::MISSING,
        [b'"', .., b'"'] => Cell::new(cell.start() + 1, cell.end() - 1),
        _ => cell,
    }
}

/// The text of a string, or the JSON of any other value. `None` if it is no Unicode.
pub(super) fn text(bytes: &[u8], cell: Cell) -> Option<Cow<'_, str>> {
    match cell.text(bytes) {
        json @ [b'"', ..] if json.contains(&b'\\') => {
            serde_json::from_slice::<String>(json).ok().map(Cow::Owned)
        }
        [b'"', plain @ .., b'"'] | plain => str::from_utf8(plain).ok().map(Cow::Borrowed),
    }
}
