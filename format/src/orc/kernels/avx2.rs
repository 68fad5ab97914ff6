//! The kernels that plain loops cannot match on a CPU with AVX2 but no AVX-512.

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned};

use super::{Lane, Then, extend_with};
use crate::orc::runs::unzigzag;

/// Unpacks eight values at a time, four from each half of a register, and says how many it did.
#[target_feature(enable = "avx2")]
pub fn unpack<T: Lane>(
    bytes: &[u8],
    width: u32,
    count: usize,
    then: Then,
    out: &mut Vec<T>,
) -> usize {
    const BLOCK_STEPS: usize = 64;
    let width = width as usize;
    if width > 25 {
        return 0;
    }
    let half = width / 2;
    let start = |lane: usize| lane * width - lane / 4 * half * 8;
    let sources: [u32; 8] =
        std::array::from_fn(|lane| (start(lane) / 8) as u32 * 0x0101_0101 + 0x0001_0203);
    let before: [u32; 8] = std::array::from_fn(|lane| (start(lane) % 8) as u32);
    let after = _mm256_set1_epi32(32 - width as i32);

    let steps = (count / 8).min(bytes.len().saturating_sub(half + 16) / width).min(BLOCK_STEPS);
    let mut block = [[0_u32; 8]; BLOCK_STEPS];
    for (step, values) in block[..steps].iter_mut().enumerate() {
        let bytes = &bytes[step * width..][..half + 16];
        let input =
            _mm256_set_m128i(pod_read_unaligned(&bytes[half..]), pod_read_unaligned(&bytes[..16]));
        let aligned = _mm256_sllv_epi32(_mm256_shuffle_epi8(input, cast(sources)), cast(before));
        *values = cast(_mm256_srlv_epi32(aligned, after));
    }
    let values = block[..steps].as_flattened().iter();
    match then {
        Then::Add(base) => {
            extend_with(out, values, |value| T::wrap(base.wrapping_add((*value).into())))
        }
        Then::Unzigzag => extend_with(out, values, |value| T::wrap(unzigzag((*value).into()))),
    }
    steps * 8
}
