//! CRC-32, as in zlib, which guards every byte that Skep stores.
//!
//! Every comparison goes through [`agrees`], so that a fuzzer's input can reach what lies behind it.

pub use crc32fast::hash;

/// Whether a checksum that was computed is the one that was stored.
#[inline]
pub fn agrees(computed: u32, stored: u32) -> bool {
    computed == stored || cfg!(fuzzing)
}

/// Appends the checksum of the bytes from `start` on, little-endian.
pub fn seal(bytes: &mut Vec<u8>, start: usize) {
    let crc = hash(&bytes[start..]);
    bytes.extend(crc.to_le_bytes());
}

/// What [`seal`] was given, unless it has changed.
pub fn unseal(sealed: &[u8]) -> Option<&[u8]> {
    let (body, crc) = sealed.split_last_chunk()?;
    agrees(hash(body), u32::from_le_bytes(*crc)).then_some(body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seal_is_the_standard_checksum_and_shows_any_change() {
        let mut bytes = b"..123456789".to_vec();
        seal(&mut bytes, 2);
        let sealed = &bytes[2..];
        assert_eq!(sealed, b"123456789\x26\x39\xf4\xcb");
        assert_eq!(unseal(sealed), Some(&b"123456789"[..]));
        for at in 0..sealed.len() {
            let mut changed = sealed.to_vec();
            changed[at] ^= 1;
            assert_eq!((unseal(&changed), unseal(&sealed[..at])), (None, None));
        }
    }
}
