//! The kernels in AVX-512. Each does a prefix of its input, and says how much.
//!
//! Memory is touched almost only through [`load`] and [`Appender`], which stay within a slice and within a
//! vector's capacity, whatever the kernels ask of them.

use std::arch::x86_64::*;

use bytemuck::{Pod, cast, cast_slice};

use super::{Lane, Then};
use crate::orc::bits::Bits;

/// Gives each function the features that `Level::Avx512` stands for.
macro_rules! with_features {
    ($($function:item)*) => {$(
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt,avx512f,avx512bw,avx512cd")]
        #[target_feature(enable = "avx512dq,avx512vl,avx512vbmi,avx512vbmi2")]
        $function
    )*};
}

const fn bytes_by(divisor: usize) -> [u8; 64] {
    let mut bytes = [0; 64];
    let mut index = 0;
    while index < 64 {
        bytes[index] = (index / divisor) as u8;
        index += 1;
    }
    bytes
}

/// Each byte's own number, and the number of its 64-bit lane.
const BYTE_NUMBERS: [u8; 64] = bytes_by(1);
const LANE_NUMBERS: [u8; 64] = bytes_by(8);

/// Whether every value of a packed array lies within four bytes.
const fn suits_narrow_lanes(width: u32) -> bool {
    width <= 32 && width != 30
}

/// For one width of at least 8: which byte of which even, and which odd, 32-bit lane goes to each
/// packed byte, and the packed bytes that get one.
#[derive(Clone, Copy)]
struct Packing {
    sources: [[u8; 64]; 2],
    filled: [u64; 2],
}

static PACKINGS: [Packing; 33] = {
    let mut packings = [Packing { sources: [[0; 64]; 2], filled: [0; 2] }; 33];
    let mut bit = 0;
    while bit < 33 * 16 {
        let (width, lane) = (bit / 16, bit % 16);
        let first = lane * width / 8;
        let mut byte = first;
        while byte * 8 < (lane + 1) * width && byte < first + 4 {
            packings[width].sources[lane % 2][byte] = (4 * lane + 3 + first - byte) as u8;
            packings[width].filled[lane % 2] |= 1 << byte;
            byte += 1;
        }
        bit += 1;
    }
    packings
};

/// Writes past the end of a vector, and lengthens it when dropped.
struct Appender<'a, T: Pod> {
    out: &'a mut Vec<T>,
    next: *mut u8,
    room_bytes: usize,
}

impl<'a, T: Pod> Appender<'a, T> {
    #[inline(always)]
    fn new(out: &'a mut Vec<T>, count: usize) -> Self {
        out.reserve(count);
        let spare = out.spare_capacity_mut();
        Self { next: spare.as_mut_ptr().cast(), room_bytes: size_of_val(spare), out }
    }

    with_features! {
        /// Appends the first `count` values of `vector`.
        #[inline]
        fn push(&mut self, vector: __m512i, count: usize) {
            let bytes = count * size_of::<T>();
            if self.room_bytes >= 64 && bytes <= 64 {
                // SAFETY: 64 bytes from `next` on are spare capacity.
                unsafe { _mm512_storeu_si512(self.next.cast(), vector) };
            } else {
                assert!(bytes <= self.room_bytes.min(64));
                let mask = _bzhi_u64(u64::MAX, bytes as u32);
                // SAFETY: the mask covers `bytes` bytes, which are spare capacity.
                unsafe { _mm512_mask_storeu_epi8(self.next.cast(), mask, vector) };
            }
            self.next = self.next.wrapping_add(bytes);
            self.room_bytes -= bytes;
        }
    }
}

impl<T: Pod> Drop for Appender<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: `push` wrote every byte below the remaining room, and any bytes are a valid `T`.
        unsafe { self.out.set_len(self.out.capacity() - self.room_bytes / size_of::<T>()) };
    }
}

with_features! {

/// The first 64 bytes of `values`, with zeros past their end.
#[inline]
fn load<T: Pod>(values: &[T]) -> __m512i {
    let bytes: &[u8] = cast_slice(values);
    if bytes.len() >= 64 {
        // SAFETY: the slice has 64 bytes.
        return unsafe { _mm512_loadu_si512(bytes.as_ptr().cast()) };
    }
    let mask = _bzhi_u64(u64::MAX, bytes.len() as u32);
    // SAFETY: the mask covers only the slice, and masked-out bytes are not accessed.
    unsafe { _mm512_maskz_loadu_epi8(mask, bytes.as_ptr().cast()) }
}

pub fn run<R>(work: impl FnOnce() -> R) -> R {
    work()
}

pub fn extract_bits(word: u64, mask: u64) -> u64 {
    _pext_u64(word, mask)
}

pub fn deposit_bits(word: u64, mask: u64) -> u64 {
    _pdep_u64(word, mask)
}

#[inline]
fn unzigzag_wide(values: __m512i) -> __m512i {
    let signs = _mm512_srai_epi64::<63>(_mm512_slli_epi64::<63>(values));
    _mm512_xor_si512(_mm512_srli_epi64::<1>(values), signs)
}

/// The first bit of each of sixteen packed values.
#[inline]
fn narrow_starts(width: u32) -> __m512i {
    let lanes = _mm512_cvtepu8_epi32(_mm512_castsi512_si128(load(&BYTE_NUMBERS)));
    _mm512_mullo_epi32(lanes, _mm512_set1_epi32(width as i32))
}

/// Each lane takes the bytes of its value, most significant first, and shifts off its neighbours.
pub fn unpack<T: Lane>(bytes: &[u8], width: u32, count: usize, then: Then, out: &mut Vec<T>) -> usize {
    let lanes = 64 / size_of::<T>();
    if lanes == 16 && !suits_narrow_lanes(width) {
        return 0;
    }
    let (steps, step_bytes) = (count / lanes, lanes / 8 * width as usize);
    let mut out = Appender::new(out, count);
    let inputs = (0..steps).map(|step| load(&bytes[step * step_bytes..]));
    if lanes == 16 {
        let starts = narrow_starts(width);
        let first = _mm512_mullo_epi32(_mm512_srli_epi32::<3>(starts), _mm512_set1_epi8(1));
        let sources = _mm512_add_epi32(first, _mm512_set1_epi32(0x0001_0203));
        let before = _mm512_and_si512(starts, _mm512_set1_epi32(7));
        let after = _mm512_set1_epi32(32 - width as i32);
        for input in inputs {
            let values = _mm512_sllv_epi32(_mm512_permutexvar_epi8(sources, input), before);
            let values = _mm512_srlv_epi32(values, after);
            let values = match then {
                Then::Add(base) => _mm512_add_epi32(values, _mm512_set1_epi32(base as i32)),
                Then::Unzigzag => {
                    let signs = _mm512_srai_epi32::<31>(_mm512_slli_epi32::<31>(values));
                    _mm512_xor_si512(_mm512_srli_epi32::<1>(values), signs)
                }
            };
            out.push(values, 16);
        }
    } else {
        let starts = _mm512_cvtepu32_epi64(_mm512_castsi512_si256(narrow_starts(width)));
        let first = _mm512_mullo_epi64(_mm512_srli_epi64::<3>(starts), _mm512_set1_epi8(1));
        let sources = _mm512_add_epi64(first, _mm512_set1_epi64(0x0001_0203_0405_0607));
        let before = _mm512_and_si512(starts, _mm512_set1_epi64(7));
        let after = _mm512_set1_epi64(64 - i64::from(width));
        for input in inputs {
            let values = _mm512_sllv_epi64(_mm512_permutexvar_epi8(sources, input), before);
            let values = _mm512_srlv_epi64(values, after);
            let values = match then {
                Then::Add(base) => _mm512_add_epi64(values, _mm512_set1_epi64(base)),
                Then::Unzigzag => unzigzag_wide(values),
            };
            out.push(values, 8);
        }
    }
    steps * lanes
}

pub fn pack(values: &[u32], width: u32, out: &mut Vec<u8>) -> usize {
    if !suits_narrow_lanes(width) {
        return 0;
    }
    let steps = values.as_chunks::<16>().0;
    if width < 8 {
        // Eight values make `width` whole bytes, and one `pext` closes the gaps between them.
        let fields = u64::from_ne_bytes([(1 << width) - 1; 8]);
        let squeeze = |eight: u64| _pext_u64(eight.swap_bytes(), fields);
        let mut out = Appender::new(out, steps.len() * 2 * width as usize + 64);
        for step in steps {
            let [first, second]: [u64; 2] = cast(_mm512_cvtepi32_epi8(load(step)));
            let both = u128::from(squeeze(first)) << (8 * width) | u128::from(squeeze(second));
            let packed = cast((both << (128 - 16 * width)).to_be_bytes());
            out.push(_mm512_zextsi128_si512(packed), 2 * width as usize);
        }
        return steps.len() * 16;
    }
    let Packing { sources, filled } = &PACKINGS[width as usize];
    let (even, odd) = (load(&sources[0]), load(&sources[1]));
    let before = _mm512_and_si512(narrow_starts(width), _mm512_set1_epi32(7));
    let shifts = _mm512_sub_epi32(_mm512_set1_epi32(32 - width as i32), before);
    let mut out = Appender::new(out, steps.len() * 2 * width as usize + 64);
    for step in steps {
        let aligned = _mm512_sllv_epi32(load(step), shifts);
        let even = _mm512_maskz_permutexvar_epi8(filled[0], even, aligned);
        let odd = _mm512_maskz_permutexvar_epi8(filled[1], odd, aligned);
        out.push(_mm512_or_si512(even, odd), 2 * width as usize);
    }
    steps.len() * 16
}

/// Finds where the varints of 64 bytes end, then moves eight at a time into lanes of their own.
pub fn read_varints(bytes: &[u8], count: usize, out: &mut Vec<i64>) -> usize {
    let mut out = Appender::new(out, count);
    let numbers: __m512i = load(&BYTE_NUMBERS);
    let within_lane = _mm512_set1_epi64(0x0706_0504_0302_0100);
    let (mut used, mut left) = (0, count);
    while left > 0 && let Some(block) = bytes[used..].first_chunk::<64>() {
        let input = load(block);
        let continues = _mm512_movepi8_mask(input);
        let mut eight_continue = continues & continues >> 1;
        eight_continue &= eight_continue >> 2;
        if eight_continue & eight_continue >> 4 != 0 {
            break;
        }
        // Whole lanes only, while there are enough: there are at least eight ends in a block.
        let taken = (continues.count_zeros() as usize & !7).min(left);
        let ends = _mm512_maskz_compress_epi8(!continues, numbers);
        let starts = _mm512_maskz_compress_epi8(!continues << 1 | 1, numbers);
        let payload = _mm512_and_si512(input, _mm512_set1_epi8(0x7f));
        let mut varints: __m512i = load(&LANE_NUMBERS);
        for first in (0..taken).step_by(8) {
            let sources = _mm512_add_epi8(_mm512_permutexvar_epi8(varints, starts), within_lane);
            let own = _mm512_cmple_epu8_mask(sources, _mm512_permutexvar_epi8(varints, ends));
            let sevens = _mm512_maskz_permutexvar_epi8(own, sources, payload);
            let fourteens = _mm512_maddubs_epi16(_mm512_set1_epi16(0x8001_u16 as i16), sevens);
            let halves = _mm512_madd_epi16(fourteens, _mm512_set1_epi32(0x4000_0001));
            let low = _mm512_and_si512(halves, _mm512_set1_epi64(0x0fff_ffff));
            let high = _mm512_slli_epi64::<28>(_mm512_srli_epi64::<32>(halves));
            out.push(unzigzag_wide(_mm512_or_si512(low, high)), (taken - first).min(8));
            varints = _mm512_add_epi8(varints, _mm512_set1_epi8(8));
        }
        used += _pdep_u64(1 << (taken - 1), !continues).trailing_zeros() as usize + 1;
        left -= taken;
    }
    used
}

pub fn skip_varints(bytes: &[u8], count: usize) -> (usize, usize) {
    let (mut used, mut skipped) = (0, 0);
    for block in bytes.as_chunks::<64>().0 {
        let ends = _mm512_movepi8_mask(load(block)).count_zeros() as usize;
        if skipped + ends >= count {
            break;
        }
        (used, skipped) = (used + 64, skipped + ends);
    }
    (used, skipped)
}

/// Marks the bytes of each kept varint by subtracting its start from the place after its end.
pub fn select_varints(bytes: &[u8], mask: &Bits, out: &mut Vec<u8>) -> (usize, usize) {
    let (mut used, mut next) = (0, 0);
    let mut starts_varint = true;
    let mut kept_bytes = Appender::new(out, bytes.len() + 64);
    for block in bytes.as_chunks::<64>().0 {
        let input = load(block);
        let ends = !_mm512_movepi8_mask(input);
        let count = ends.count_ones() as usize;
        if next + count >= mask.len() || count == 0 {
            break;
        }
        // A varint that began in the last block is taken to start this one.
        let keep = mask.word_at(next);
        let (kept_starts, kept_ends) = (_pdep_u64(keep, ends << 1 | 1), _pdep_u64(keep, ends));
        let kept = (kept_ends << 1).wrapping_sub(kept_starts);
        kept_bytes.push(_mm512_maskz_compress_epi8(kept, input), kept.count_ones() as usize);
        (used, next, starts_varint) = (used + 64, next + count, ends >> 63 == 1);
    }
    drop(kept_bytes);
    // Give back the beginning of an unfinished varint.
    if !starts_varint {
        let begun = bytes[..used].iter().rev().take_while(|byte| **byte >= 0x80).count();
        used -= begun;
        out.truncate(out.len() - if mask.get(next) { begun } else { 0 });
    }
    (used, next)
}

pub fn write_varints(values: &[i64], out: &mut Vec<u8>) -> usize {
    let mut out = Appender::new(out, values.len() * 8 + 64);
    let mut done = 0;
    for step in values.as_chunks::<8>().0 {
        let signed = load(step);
        let values = _mm512_xor_si512(_mm512_slli_epi64::<1>(signed), _mm512_srai_epi64::<63>(signed));
        if _mm512_test_epi64_mask(values, _mm512_set1_epi64(-1 << 56)) != 0 {
            break;
        }
        let sevens = _mm512_multishift_epi64_epi8(_mm512_set1_epi64(0x312a_231c_150e_0700), values);
        let sevens = _mm512_and_si512(sevens, _mm512_set1_epi8(0x7f));
        let unused = _mm512_lzcnt_epi64(_mm512_or_si512(sevens, _mm512_set1_epi64(1)));
        let unused = _mm512_and_si512(unused, _mm512_set1_epi64(!7));
        let own = _mm512_srlv_epi64(_mm512_set1_epi8(i8::MIN), unused);
        let bytes = _mm512_or_si512(sevens, _mm512_srli_epi64::<8>(own));
        let own = _mm512_movepi8_mask(own);
        out.push(_mm512_maskz_compress_epi8(own, bytes), own.count_ones() as usize);
        done += 8;
    }
    done
}

/// Gives the words of `mask` that it used.
pub fn compact<T: Pod>(values: &[T], mask: &[u64], out: &mut Vec<T>) -> usize {
    let lanes = 64 / size_of::<T>();
    if !matches!(lanes, 4 | 8 | 16) {
        return 0;
    }
    let blocks = values.as_chunks::<64>().0;
    let mask = &mask[..blocks.len()];
    let mut out = Appender::new(out, mask.iter().map(|word| word.count_ones() as usize).sum());
    for (block, word) in blocks.iter().zip(mask).filter(|(_, word)| **word != 0) {
        for first in (0..64).step_by(lanes) {
            let (input, kept) = (load(&block[first..]), _bzhi_u64(word >> first, lanes as u32));
            let output = match lanes {
                4 => _mm512_maskz_compress_epi64((_pdep_u64(kept, 0x55) * 3) as u8, input),
                8 => _mm512_maskz_compress_epi64(kept as u8, input),
                _ => _mm512_maskz_compress_epi32(kept as u16, input),
            };
            out.push(output, kept.count_ones() as usize);
        }
    }
    blocks.len()
}

/// Gives the values that it used.
pub fn spread<T: Pod>(values: &[T], mask: &[u64], filler: T, out: &mut Vec<T>) -> usize {
    let lanes = 64 / size_of::<T>();
    if !matches!(lanes, 4 | 8 | 16) {
        return 0;
    }
    let filler = load(&[filler; 16]);
    let mut out = Appender::new(out, mask.len() * 64);
    let mut used = 0;
    for word in mask {
        for first in (0..64).step_by(lanes) {
            let (input, set) = (load(&values[used..]), _bzhi_u64(word >> first, lanes as u32));
            let output = match lanes {
                4 => _mm512_mask_expand_epi64(filler, (_pdep_u64(set, 0x55) * 3) as u8, input),
                8 => _mm512_mask_expand_epi64(filler, set as u8, input),
                _ => _mm512_mask_expand_epi32(filler, set as u16, input),
            };
            out.push(output, lanes);
            used += set.count_ones() as usize;
        }
    }
    used
}

pub fn running_sum<T: Lane>(values: &mut [T], start: T) -> usize {
    let lanes = 64 / size_of::<T>();
    let zero = _mm512_setzero_si512();
    let mut carried = load(&[start; 16]);
    for step in values.chunks_exact_mut(lanes) {
        let mut sums = load(step);
        let add = |a, b| if lanes == 8 { _mm512_add_epi64(a, b) } else { _mm512_add_epi32(a, b) };
        if lanes == 16 {
            sums = add(sums, _mm512_alignr_epi32::<15>(sums, zero));
        }
        sums = add(sums, _mm512_alignr_epi32::<14>(sums, zero));
        sums = add(sums, _mm512_alignr_epi32::<12>(sums, zero));
        sums = add(sums, _mm512_alignr_epi32::<8>(sums, zero));
        // SAFETY: the step is 64 bytes long.
        unsafe { _mm512_storeu_si512(step.as_mut_ptr().cast(), add(sums, carried)) };
        let last = if lanes == 8 { _mm512_set1_epi64(15 << 32 | 14) } else { _mm512_set1_epi32(15) };
        carried = add(carried, _mm512_permutexvar_epi32(last, sums));
    }
    values.len() / lanes * lanes
}

/// A table of up to 32 values stays in two registers.
pub fn look_up(table: &[i32], codes: &[i32], out: &mut Vec<i32>) -> usize {
    if table.len() > 32 {
        return 0;
    }
    let (low, high) = (load(table), load(table.get(16..).unwrap_or_default()));
    let steps = codes.as_chunks::<16>().0;
    let mut out = Appender::new(out, codes.len());
    for step in steps {
        out.push(_mm512_permutex2var_epi32(low, load(step), high), 16);
    }
    steps.len() * 16
}

}
