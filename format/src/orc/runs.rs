//! What the reader and the writer of integer runs (RLE version 2) share.

/// The most values in one run.
pub const MAX_RUN: usize = 512;

/// The top two bits of a run's first byte.
pub mod form {
    pub const SHORT_REPEAT: u8 = 0;
    pub const DIRECT: u8 = 1;
    pub const PATCHED_BASE: u8 = 2;
    pub const DELTA: u8 = 3;
}

/// The bits per value that a five-bit code stands for.
pub fn width_of(code: u8) -> u32 {
    match code & 31 {
        code @ ..24 => u32::from(code) + 1,
        code => [26, 28, 30, 32, 40, 48, 56, 64][usize::from(code - 24)],
    }
}

/// The code of the least width that has at least `bits`.
pub fn code_for(bits: u32) -> u8 {
    (match bits {
        ..=24 => bits.saturating_sub(1),
        25..=32 => 11 + bits.div_ceil(2),
        _ => 23 + bits.div_ceil(8),
    }) as u8
}

#[inline(always)]
pub fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline(always)]
pub fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bit_count_gets_the_least_width_that_holds_it() {
        for bits in 0..=64 {
            assert_eq!(Some(code_for(bits)), (0..32).find(|code| width_of(*code) >= bits));
        }
    }
}
