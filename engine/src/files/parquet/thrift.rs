//! Walks a struct in Thrift's compact protocol, keeping nothing of it.

use std::io::{self, ErrorKind, Read};

const MAX_DEPTH: usize = 64;

/// What lies at a path of field ids. The items of a list have the list's path.
pub(super) enum Item {
    Integer(i64),
    /// Text or bytes of this length.
    Bytes(u64),
    /// The end of a struct, whose fields came before.
    End,
}

/// Visits all of the struct that starts `input`, and gives its length.
pub(super) fn walk(input: impl Read, visit: impl FnMut(&[i16], Item)) -> io::Result<u64> {
    let mut walker = Walker { input: input.take(u64::MAX), path: Vec::new(), visit };
    walker.value(STRUCT, 0)?;
    Ok(u64::MAX - walker.input.limit())
}

const BYTE: u8 = 3;
const STRUCT: u8 = 12;

struct Walker<R, V> {
    input: R,
    path: Vec<i16>,
    visit: V,
}

fn malformed() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "its metadata does not parse")
}

impl<R: Read, V: FnMut(&[i16], Item)> Walker<R, V> {
    fn byte(&mut self) -> io::Result<u8> {
        let mut byte = [0];
        self.input.read_exact(&mut byte).map(|()| byte[0])
    }

    fn varint(&mut self) -> io::Result<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(malformed())
    }

    fn integer(&mut self) -> io::Result<i64> {
        self.varint().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    fn bytes(&mut self, length: u64) -> io::Result<Item> {
        let passed = io::copy(&mut self.input.by_ref().take(length), &mut io::sink())?;
        (passed == length).then_some(Item::Bytes(length)).ok_or_else(malformed)
    }

    /// Items of these kinds in turn. Unlike a field, an item that is a boolean takes a byte.
    fn items(&mut self, count: u64, kinds: &[u8], depth: usize) -> io::Result<()> {
        let mut kinds = (0..count).flat_map(|_| kinds);
        kinds
            .try_for_each(|kind| self.value(if let 1 | 2 = kind { BYTE } else { *kind }, depth + 1))
    }

    fn fields(&mut self, depth: usize) -> io::Result<Item> {
        let mut id = 0_i16;
        while let header @ 1.. = self.byte()? {
            id = match header >> 4 {
                0 => self.integer()? as i16,
                step => id.wrapping_add(step.into()),
            };
            self.path.push(id);
            self.value(header & 15, depth + 1)?;
            self.path.pop();
        }
        Ok(Item::End)
    }

    fn value(&mut self, kind: u8, depth: usize) -> io::Result<()> {
        let item = match kind {
            _ if depth > MAX_DEPTH => return Err(malformed()),
            1 | 2 => Item::Integer((kind == 1).into()),
            BYTE => Item::Integer(self.byte()?.into()),
            4..=6 => Item::Integer(self.integer()?),
            7 => self.bytes(8)?,
            8 => self.varint().and_then(|length| self.bytes(length))?,
            9 | 10 => {
                let header = self.byte()?;
                let count = if header >> 4 == 15 { self.varint()? } else { (header >> 4).into() };
                return self.items(count, &[header & 15], depth);
            }
            11 => {
                let count = self.varint()?;
                let kinds = if count > 0 { self.byte()? } else { 0 };
                return self.items(count, &[kinds >> 4, kinds & 15], depth);
            }
            STRUCT => self.fields(depth)?,
            13 => self.bytes(16)?,
            _ => return Err(malformed()),
        };
        (self.visit)(&self.path, item);
        Ok(())
    }
}
