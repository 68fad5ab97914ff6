//! The kernels in safe code, for any CPU. Their contracts are in the parent module.

use bytemuck::Pod;

use super::{Lane, Then, extend_with, vectorized};
use crate::orc::runs::{unzigzag, zigzag};

/// The high bit of each byte of a word: set in all bytes of a varint but its last.
const CONTINUES: u64 = 0x8080_8080_8080_8080;

/// The eight bytes from `offset` on, with zeros past the end.
#[inline(always)]
fn eight_at(bytes: &[u8], offset: usize) -> [u8; 8] {
    let rest = &bytes[offset..];
    match rest.first_chunk() {
        Some(eight) => *eight,
        None => std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)),
    }
}

pub fn unpack<T: Lane>(bytes: &[u8], width: u32, count: usize, then: Then, out: &mut Vec<T>) {
    let value = |index: usize| {
        let bit = index * width as usize;
        u64::from_be_bytes(eight_at(bytes, bit / 8)) << (bit % 8) >> (64 - width)
    };
    vectorized(
        #[inline(always)]
        || match then {
            Then::Add(base) => {
                extend_with(out, 0..count, |i| T::wrap(base.wrapping_add(value(i) as i64)));
            }
            Then::Unzigzag => extend_with(out, 0..count, |i| T::wrap(unzigzag(value(i)))),
        },
    );
}

pub fn pack(values: impl Iterator<Item = u64>, width: u32, out: &mut Vec<u8>) {
    let (mut pending, mut pending_bits) = (0_u128, 0);
    for value in values {
        pending = pending << width | u128::from(value);
        pending_bits += width;
        if pending_bits >= 64 {
            pending_bits -= 64;
            out.extend_from_slice(&((pending >> pending_bits) as u64).to_be_bytes());
        }
    }
    let last = (pending as u64).unbounded_shl(64 - pending_bits).to_be_bytes();
    out.extend_from_slice(&last[..pending_bits.div_ceil(8) as usize]);
}

/// A varint and its length, or `None` if it is cut short or has over 128 bits.
pub fn read_wide_varint(bytes: &[u8]) -> Option<(u128, usize)> {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(19).enumerate() {
        value |= u128::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return (index < 18 || *byte < 4).then_some((value, index + 1));
        }
    }
    None
}

/// A varint and its length, or `None` if it is cut short or has over 64 bits.
#[inline(always)]
pub fn read_varint(bytes: &[u8]) -> Option<(u64, usize)> {
    if let Some(eight) = bytes.first_chunk() {
        let word = u64::from_le_bytes(*eight);
        let ends = !word & CONTINUES;
        if ends != 0 {
            return Some((
                join_sevens(word & (ends ^ (ends - 1))),
                ends.trailing_zeros() as usize / 8 + 1,
            ));
        }
    }
    let (value, length) = read_wide_varint(bytes)?;
    Some((value.try_into().ok()?, length))
}

/// The low seven bits of each byte, side by side.
#[inline(always)]
fn join_sevens(word: u64) -> u64 {
    let word = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
    let word = word & 0x0000_3fff_0000_3fff | (word & 0x3fff_0000_3fff_0000) >> 2;
    word & 0x0fff_ffff | word >> 32 << 28
}

/// A bit for each of 64 bytes that ends a varint.
#[inline(always)]
fn varint_ends(block: &[u8]) -> u64 {
    // The product gathers the high bit of each of eight bytes into its top byte.
    let eight = |bytes: &[u8; 8]| {
        (!u64::from_le_bytes(*bytes) & CONTINUES).wrapping_mul(0x0002_0408_1020_4081) >> 56
    };
    block[..64].as_chunks().0.iter().rev().fold(0, |ends, bytes| ends << 8 | eight(bytes))
}

/// Finds the ends of a block of varints first, so that none waits for the length of the last.
pub fn read_varints(bytes: &[u8], count: usize, out: &mut Vec<i64>) -> usize {
    let (mut used, start) = (0, out.len());
    vectorized(
        #[inline(always)]
        || {
            while out.len() - start + 64 <= count
                && let Some(block) = bytes[used..].first_chunk::<72>()
            {
                let ends = varint_ends(block);
                let near_end = [1, 2, 4].into_iter().fold(ends, |near, by| near | near >> by);
                // Each varint must end within eight bytes.
                if near_end.trailing_ones() < 64 - 7 {
                    break;
                }
                let mut starts = ends << 1 | 1;
                match ends {
                    u64::MAX => extend_with(out, block[..64].iter(), |byte| (*byte).into()),
                    _ => extend_with(out, 0..ends.count_ones(), |_| {
                        let first = starts.trailing_zeros() as usize % 64;
                        starts &= starts - 1;
                        bytemuck::pod_read_unaligned(&block[first..first + 8])
                    }),
                }
                used += 64 - ends.leading_zeros() as usize;
            }
            for slot in &mut out[start..] {
                let ends = !*slot as u64 & CONTINUES;
                *slot = unzigzag(join_sevens(*slot as u64 & (ends ^ ends.wrapping_sub(1))));
            }
        },
    );
    for _ in out.len() - start..count {
        let Some((value, length)) = read_varint(&bytes[used..]) else { break };
        out.push(unzigzag(value));
        used += length;
    }
    used
}

pub fn skip_varints(bytes: &[u8], count: usize) -> (usize, usize) {
    let (mut used, mut skipped) = (0, 0);
    for eight in bytes.as_chunks::<8>().0 {
        let ends = (!u64::from_le_bytes(*eight) & CONTINUES).count_ones() as usize;
        if skipped + ends >= count {
            break;
        }
        (used, skipped) = (used + 8, skipped + ends);
    }
    while skipped < count && used < bytes.len() {
        skipped += usize::from(bytes[used] < 0x80);
        used += 1;
    }
    (used, skipped)
}

pub fn push_wide_varint(mut value: u128, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub fn push_varint(value: u64, out: &mut Vec<u8>) {
    if value >> 56 != 0 {
        return push_wide_varint(value.into(), out);
    }
    let mut word = value & 0x0fff_ffff | value >> 28 << 32;
    word = word & 0x0000_3fff_0000_3fff | (word & 0x0fff_c000_0fff_c000) << 2;
    word = word & 0x007f_007f_007f_007f | (word & 0x3f80_3f80_3f80_3f80) << 1;
    let unused = (word | 1).leading_zeros() / 8;
    out.extend_from_slice(&(word | CONTINUES >> 8 >> (8 * unused)).to_le_bytes());
    out.truncate(out.len() - unused as usize);
}

pub fn write_varints(values: &[i64], out: &mut Vec<u8>) {
    values.iter().for_each(|value| push_varint(zigzag(*value), out));
}

fn set_places(mut word: u64) -> impl ExactSizeIterator<Item = usize> {
    (0..word.count_ones()).map(move |_| {
        let place = word.trailing_zeros() as usize;
        word &= word - 1;
        place
    })
}

pub fn compact<T: Pod>(values: &[T], mask: &[u64], out: &mut Vec<T>) {
    for (values, word) in values.chunks(64).zip(mask) {
        match *word {
            u64::MAX => out.extend_from_slice(values),
            word => extend_with(out, set_places(word), |place| values[place]),
        }
    }
}

pub fn spread<T: Pod>(values: &[T], mask: &[u64], len: usize, filler: T, out: &mut Vec<T>) {
    let start = out.len();
    out.resize(start + len, filler);
    let mut values = values.iter();
    for (slots, word) in out[start..].chunks_mut(64).zip(mask) {
        set_places(*word).zip(&mut values).for_each(|(place, value)| slots[place] = *value);
    }
}

pub fn running_sum<T: Lane>(values: &mut [T], start: T) {
    let mut sum: i64 = start.into();
    for value in values {
        sum = sum.wrapping_add((*value).into());
        *value = T::wrap(sum);
    }
}

pub fn extract_bits(word: u64, mask: u64) -> u64 {
    if mask == u64::MAX {
        return word;
    }
    set_places(mask).enumerate().fold(0, |bits, (index, place)| bits | (word >> place & 1) << index)
}

pub fn deposit_bits(word: u64, mask: u64) -> u64 {
    if mask == u64::MAX {
        return word;
    }
    set_places(mask).enumerate().fold(0, |bits, (index, place)| bits | (word >> index & 1) << place)
}
