//! Decodes streams of byte runs, of bits, and of fixed-width values.

use std::marker::PhantomData;

use bytemuck::Pod;
use skep_types::{Error, Result};

use super::input::Input;
use super::span::{Keep, Source, Span, push_span};
use crate::orc::bits::Bits;
use crate::orc::kernels::{extend_with, vectorized};

/// Byte RLE.
pub struct ByteRuns {
    input: Input,
    /// What is left of the current run, and its value unless it is made of literals.
    left: usize,
    repeated: Option<u8>,
}

impl ByteRuns {
    pub fn new(input: Input) -> Self {
        Self { input, left: 0, repeated: None }
    }

    /// Gives the number of the position that follows this stream's own.
    fn seek_and_tell(&mut self, group: usize) -> Result<u64> {
        self.left = 0;
        let [skipped, next] = self.input.seek(group)?;
        self.skip(skipped as usize)?;
        Ok(next)
    }

    /// Takes up to `count` values of one run. Literals are left at the start of the window.
    fn take(&mut self, count: usize) -> Result<usize> {
        if self.left == 0 {
            let header = self.input.require(2)?;
            let (control, value) = (usize::from(header[0]), header[1]);
            self.repeated = (control < 128).then_some(value);
            self.left = if control < 128 { control + 3 } else { 256 - control };
            self.input.consume(if control < 128 { 2 } else { 1 });
        }
        let taken = count.min(self.left);
        self.left -= taken;
        Ok(taken)
    }
}

impl Source for ByteRuns {
    type Value = u8;

    fn seek(&mut self, group: usize) -> Result<()> {
        self.seek_and_tell(group).map(drop)
    }

    fn read(&mut self, count: usize, out: &mut Vec<u8>) -> Result<()> {
        let end = out.len() + count;
        while out.len() < end {
            let taken = self.take(end - out.len())?;
            match self.repeated {
                Some(value) => out.resize(out.len() + taken, value),
                None => self.input.read(taken, out)?,
            }
        }
        Ok(())
    }

    fn skip(&mut self, mut count: usize) -> Result<()> {
        while count > 0 {
            let taken = self.take(count)?;
            if self.repeated.is_none() {
                self.input.skip(taken)?;
            }
            count -= taken;
        }
        Ok(())
    }
}

/// Boolean RLE: a `PRESENT` stream, or the values of a boolean column.
pub struct BitRuns {
    bytes: ByteRuns,
    /// The unread bits of the last byte, the next one lowest, and how many they are.
    spare: (u8, usize),
}

impl BitRuns {
    pub fn new(input: Input) -> Self {
        Self { bytes: ByteRuns::new(input), spare: (0, 0) }
    }

    fn seek(&mut self, group: usize) -> Result<()> {
        self.spare = (0, 0);
        match self.bytes.seek_and_tell(group)? {
            skipped @ ..=8 => self.read(skipped as usize).map(drop),
            _ => Err(Error::corrupt("a row index is damaged")),
        }
    }

    fn read(&mut self, count: usize) -> Result<Bits> {
        let mut bits = Bits::default();
        let (spare, spare_count) = self.spare;
        let taken = count.min(spare_count);
        bits.push(spare.into(), taken);
        self.spare = (spare >> taken, spare_count - taken);
        let (mut bytes, rest) = (Vec::new(), count - taken);
        self.bytes.read(rest.div_ceil(8), &mut bytes)?;
        if let (Some(last), used @ 1..) = (bytes.last(), rest % 8) {
            self.spare = (last.reverse_bits() >> used, 8 - used);
        }
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        for eight in bytes.as_chunks().0 {
            bits.push(u64::from_be_bytes(*eight).reverse_bits(), (count - bits.len()).min(64));
        }
        Ok(bits)
    }

    /// The bits that `spans` keep, and the same spans counted in set bits only.
    pub fn gather(&mut self, spans: &[Span]) -> Result<(Bits, Vec<Span>)> {
        const BLOCK_BITS: usize = 1 << 16;
        let (mut kept, mut inner) = (Bits::default(), Vec::with_capacity(spans.len()));
        for Span { seek, len, keep } in spans {
            if let Some(group) = seek {
                self.seek(*group)?;
            }
            let (len, keep) = match keep {
                Keep::Some(mask) => {
                    let bits = self.read(*len)?;
                    kept.append(&bits.extract(mask));
                    (bits.count_ones(), Keep::Some(mask.extract(&bits)))
                }
                whole => {
                    let mut ones = 0;
                    for start in (0..*len).step_by(BLOCK_BITS) {
                        let bits = self.read(BLOCK_BITS.min(len - start))?;
                        ones += bits.count_ones();
                        if matches!(whole, Keep::All) {
                            kept.append(&bits);
                        }
                    }
                    (ones, whole.clone())
                }
            };
            push_span(&mut inner, Span { seek: *seek, len, keep });
        }
        Ok((kept, inner))
    }
}

/// Little-endian values, end to end: the bits of floats.
pub struct Fixed<T>(Input, PhantomData<T>);

impl<T> Fixed<T> {
    pub fn new(input: Input) -> Self {
        Self(input, PhantomData)
    }
}

impl<T: Pod> Source for Fixed<T> {
    type Value = T;

    fn seek(&mut self, group: usize) -> Result<()> {
        self.0.seek(group).map(drop)
    }

    fn read(&mut self, mut count: usize, out: &mut Vec<T>) -> Result<()> {
        while count > 0 {
            let window = self.0.require(size_of::<T>())?;
            let taken = count.min(window.len() / size_of::<T>());
            let bytes = &window[..taken * size_of::<T>()];
            vectorized(
                #[inline(always)]
                || {
                    extend_with(
                        out,
                        bytes.chunks_exact(size_of::<T>()),
                        bytemuck::pod_read_unaligned,
                    )
                },
            );
            self.0.consume(taken * size_of::<T>());
            count -= taken;
        }
        Ok(())
    }

    fn skip(&mut self, count: usize) -> Result<()> {
        self.0.skip(count.saturating_mul(size_of::<T>()))
    }
}
