//! Measures rows by their repetition levels, of which a zero starts a row.

pub(super) struct RowLengths {
    level_bits: usize,
    current: usize,
    pub longest: usize,
}

impl RowLengths {
    pub fn new(max_level: i16) -> Self {
        Self { level_bits: max_level.ilog2() as usize + 1, current: 0, longest: 0 }
    }

    fn add(&mut self, is_zero: bool, count: usize) {
        self.current = if is_zero && count > 0 { 1 } else { self.current + count };
        self.longest = self.longest.max(self.current);
    }

    /// Up to `count` levels that are packed from the lowest bit up.
    pub fn add_packed(&mut self, bytes: &[u8], count: usize) {
        for level in 0..count.min(8 * bytes.len() / self.level_bits) {
            let mut bits = level * self.level_bits..(level + 1) * self.level_bits;
            self.add(bits.all(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 0), 1);
        }
    }

    /// Up to `count` levels in runs, each a varint and then one repeated level or packed eights.
    pub fn add_runs(&mut self, mut bytes: &[u8], mut count: usize) {
        while let Some(last) = bytes.iter().position(|byte| *byte < 0x80).filter(|_| count > 0) {
            let (header, rest) = bytes.split_at(last + 1);
            let header = header.iter().rfold(0_u32, |sum, byte| sum << 7 | u32::from(byte & 0x7f));
            let (is_packed, length) = (header & 1 == 1, header as usize >> 1);
            let body_bytes =
                if is_packed { length * self.level_bits } else { self.level_bits.div_ceil(8) };
            let (body, taken);
            (body, bytes) = rest.split_at(body_bytes.min(rest.len()));
            if is_packed {
                taken = count.min(8 * length);
                self.add_packed(body, taken);
            } else {
                taken = count.min(length);
                self.add(body.iter().all(|byte| *byte == 0), taken);
            }
            count -= taken;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_goes_on_through_runs_and_pages() {
        let mut rows = RowLengths::new(1);
        // 0 1 1 0 1 1 1 1, then 300 ones.
        rows.add_runs(&[0x03, 0b1111_0110, 0xd8, 0x04, 0x01], 308);
        assert_eq!(rows.longest, 305);
        // Two ones, nine zeros, and a run past the page's count.
        rows.add_runs(&[0x04, 0x01, 0x12, 0x00, 0xfe, 0x7f, 0x01], 20);
        assert_eq!((rows.longest, rows.current), (307, 10));
    }
}
