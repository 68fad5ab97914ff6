//! The rules for where cells and records end.
//!
//! A record ends at LF, CRLF or CR. A quote is special only at the start of a cell, so the one in
//! `5" disk` is text. The tokenizer and the cutter of chunks must agree, so both ask here.

use memchr::{memchr2, memrchr2};

/// The bytes that structure a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Syntax {
    pub delimiter: u8,
    pub quote: Option<u8>,
    pub escape: Option<u8>,
    /// Whether the escape protects any byte, as in Hive's own format, or only itself and the quote.
    pub escapes_anything: bool,
}

/// The end of a quoted stretch.
pub(super) struct Closing {
    pub at: usize,
    pub has_doubled_quotes: bool,
}

pub(super) fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

impl Syntax {
    pub fn new(delimiter: u8, quote: Option<u8>) -> Self {
        Self { delimiter, quote, escape: None, escapes_anything: true }
    }

    /// Whether the byte at `at` is an escape that protects the next.
    pub fn escapes_next(&self, bytes: &[u8], at: usize) -> bool {
        let protects = |next: &u8| match self.escapes_anything {
            true => !is_line_end(*next),
            false => Some(*next) == self.escape || Some(*next) == self.quote,
        };
        Some(bytes[at]) == self.escape && bytes.get(at + 1).is_some_and(protects)
    }

    /// Spaces may stand around a quoted cell.
    pub fn is_padding(&self, byte: u8) -> bool {
        byte == b' ' && self.delimiter != b' '
    }

    pub fn ends_cell(&self, byte: u8) -> bool {
        byte == self.delimiter || is_line_end(byte)
    }

    /// The quote that closes the one at `open`.
    #[inline]
    pub fn closing_quote(&self, bytes: &[u8], open: usize) -> Option<Closing> {
        let quote = bytes[open];
        let (mut at, mut has_doubled_quotes) = (open + 1, false);
        loop {
            at += memchr2(quote, self.escape.unwrap_or(quote), bytes.get(at..)?)?;
            if bytes[at] != quote {
                at += 1 + usize::from(self.escapes_next(bytes, at));
            } else if bytes.get(at + 1) == Some(&quote) {
                (at, has_doubled_quotes) = (at + 2, true);
            } else {
                return Some(Closing { at, has_doubled_quotes });
            }
        }
    }

    /// The length of the whole records in `bytes`, which begin a record and may stop anywhere.
    pub fn whole_records(&self, bytes: &[u8]) -> usize {
        // A last CR may be half of a CRLF.
        let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
        let after_line_end = |from: usize, to: usize| {
            memrchr2(b'\n', b'\r', &bytes[from..to]).map(|at| from + at + 1)
        };
        let mut end = bytes.len();
        for (open, close) in self.quoted_stretches(bytes).into_iter().rev() {
            if let Some(length) = after_line_end(close, end) {
                return length;
            }
            end = open;
        }
        after_line_end(0, end).unwrap_or(0)
    }

    fn quoted_stretches(&self, bytes: &[u8]) -> Vec<(usize, usize)> {
        let mut stretches = Vec::new();
        let Some(quote) = self.quote else { return stretches };
        let (mut from, mut escaped) = (0, None);
        while let Some(found) = memchr2(quote, self.escape.unwrap_or(quote), &bytes[from..]) {
            let at = from + found;
            from = at + 1;
            if self.escapes_next(bytes, at) {
                (from, escaped) = (at + 2, Some(at + 1));
            } else if bytes[at] == quote {
                let before = bytes[..at].iter().rposition(|byte| !self.is_padding(*byte));
                if before.is_none_or(|at| self.ends_cell(bytes[at]) && escaped != Some(at)) {
                    from = self.closing_quote(bytes, at).map_or(bytes.len(), |close| close.at + 1);
                    stretches.push((at, from));
                }
            }
        }
        stretches
    }
}
