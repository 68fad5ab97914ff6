//! ORC's bloom filters and their hashes, which must equal Java's bit for bit.

use std::f64::consts::LN_2;

use super::proto;

/// More probes than any useful filter makes.
const MAX_HASH_COUNT: u32 = 64;

/// A filter that holds these hashes, with about `false_positives` as its rate of them.
pub fn build(hashes: &[u64], false_positives: f64) -> proto::BloomFilter {
    let count = hashes.len().max(1) as f64;
    let bit_count = (-count * false_positives.ln() / (LN_2 * LN_2)).min(f64::from(1 << 27));
    let bit_count = (bit_count as u32 / 64 + 1) * 64;
    let hash_count = (f64::from(bit_count) / count * LN_2).round() as u32;
    let hash_count = hash_count.clamp(1, MAX_HASH_COUNT / 2);
    let mut bytes = vec![0_u8; bit_count as usize / 8];
    for hash in hashes {
        probes(*hash, hash_count, bit_count).for_each(|bit| bytes[bit / 8] |= 1 << (bit % 8));
    }
    proto::BloomFilter {
        hash_count: Some(hash_count),
        bitset: Vec::new(),
        utf8_bitset: bytes.into(),
    }
}

/// False only if `hash` was never added to `filter`.
pub fn may_contain(filter: &proto::BloomFilter, hash: u64) -> bool {
    let bytes = match filter.bitset.is_empty() {
        true => &filter.utf8_bitset[..],
        false => bytemuck::cast_slice(&filter.bitset),
    };
    let (Ok(bit_count @ 1..), hash_count @ ..=MAX_HASH_COUNT) =
        (u32::try_from(bytes.len() * 8), filter.hash_count())
    else {
        return true;
    };
    probes(hash, hash_count, bit_count).all(|bit| bytes[bit / 8] >> (bit % 8) & 1 == 1)
}

fn probes(hash: u64, hash_count: u32, bit_count: u32) -> impl Iterator<Item = usize> {
    let (start, step) = (hash as i32, (hash >> 32) as i32);
    (1..=hash_count as i32).map(move |probe| {
        let mixed = start.wrapping_add(probe.wrapping_mul(step));
        ((mixed ^ mixed >> 31) as u32 % bit_count) as usize
    })
}

/// Thomas Wang's hash, with Java's arithmetic shifts.
pub fn hash_integer(value: i64) -> u64 {
    let mut x = (!value).wrapping_add(value << 21);
    x = (x ^ x >> 24).wrapping_mul(265);
    x = (x ^ x >> 14).wrapping_mul(21);
    x ^= x >> 28;
    x.wrapping_add(x << 31) as u64
}

pub fn hash_float(value: f64) -> u64 {
    const JAVA_NAN: u64 = 0x7ff8 << 48;
    hash_integer(if value.is_nan() { JAVA_NAN } else { value.to_bits() } as i64)
}

pub fn hash_timestamp(nanos: i128) -> u64 {
    hash_integer(nanos.div_euclid(1_000_000) as i64)
}

pub fn hash_decimal(unscaled: i128, scale: u8) -> u64 {
    hash_bytes(decimal_text(unscaled, scale).as_bytes())
}

/// A decimal as filters and statistics spell it: plainly, without trailing fractional zeros.
pub fn decimal_text(unscaled: i128, scale: u8) -> String {
    let scale = usize::from(scale);
    let digits = format!("{:01$}", unscaled.unsigned_abs(), scale + 1);
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let fraction = fraction.trim_end_matches('0');
    let sign = if unscaled < 0 { "-" } else { "" };
    [sign, whole, if fraction.is_empty() { "" } else { "." }, fraction].concat()
}

/// ORC's own single-lane variant of MurmurHash3.
pub fn hash_bytes(bytes: &[u8]) -> u64 {
    let mix = |block: u64| {
        let block = block.wrapping_mul(0x87c3_7b91_1142_53d5).rotate_left(31);
        block.wrapping_mul(0x4cf5_ad43_2745_937f)
    };
    let (blocks, tail) = bytes.as_chunks::<8>();
    let mut hash = blocks.iter().fold(104_729_u64, |hash, block| {
        let hash = (hash ^ mix(u64::from_le_bytes(*block))).rotate_left(27);
        hash.wrapping_mul(5).wrapping_add(0x52dc_e729)
    });
    hash ^= mix(tail.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte)));
    hash ^= bytes.len() as u64;
    hash = (hash ^ hash >> 33).wrapping_mul(0xff51_afd7_ed55_8ccd);
    hash = (hash ^ hash >> 33).wrapping_mul(0xc4ce_b9fe_1a85_ec53);
    hash ^ hash >> 33
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_equal_javas() {
        let integers = [0, -1, -2, 790_302_201, 18_000_000_000].map(|n| hash_integer(n) as i64);
        let expected = [
            0,
            6614246905173314819,
            -5218250166726157773,
            1499534499340523007,
            -1097054448615658549,
        ];
        assert_eq!(integers, expected);
        let texts = ["", "a", "hello", "test string", "é"].map(|s| hash_bytes(s.as_bytes()) as i64);
        let expected = [
            8404154273843829576,
            -2460741455279943289,
            4118559451821261121,
            -2915261864892755098,
            -6178834302362935718,
        ];
        assert_eq!(texts, expected);
    }

    #[test]
    fn filters_have_javas_sizes_and_rate() {
        let hashes: Vec<u64> = (0..10_000).map(hash_integer).collect();
        for (rate, bit_count, hash_count) in [(0.05, 62_400, 4), (0.01, 95_872, 7)] {
            let filter = build(&hashes, rate);
            assert_eq!(
                (filter.utf8_bitset.len() * 8, filter.hash_count()),
                (bit_count, hash_count)
            );
            assert!(hashes.iter().all(|hash| may_contain(&filter, *hash)));
            let strangers = (10_000..20_000).filter(|n| may_contain(&filter, hash_integer(*n)));
            assert!((strangers.count() as f64) < 15_000.0 * rate);
        }
    }

    #[test]
    fn decimals_are_spelled_plainly() {
        let texts = [(0, 2), (-5, 3), (1500, 2), (100, 0)].map(|(n, scale)| decimal_text(n, scale));
        assert_eq!(texts, ["0", "-0.005", "15", "100"]);
    }
}
