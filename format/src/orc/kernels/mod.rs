//! The inner loops, and all of the module's `unsafe` code.
//!
//! A kernel lets its AVX-512 form do as much of the input as it can, where the CPU has it, and its
//! portable form do the rest. Plain loops inside [`vectorized`] are compiled once for each level.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod entries;
mod portable;
#[cfg(test)]
mod tests;

use bytemuck::Pod;

use super::bits::Bits;

pub use entries::{Dictionary, Entries, PickError};
pub use portable::{push_varint, push_wide_varint, read_varint, read_wide_varint};

/// An integer type that runs are decoded to, or encoded from.
pub trait Lane:
    Pod + Ord + Default + Into<i64> + Send + Sync + arrow::datatypes::ArrowNativeType
{
    /// The low bits of `value`.
    fn wrap(value: i64) -> Self;
}

impl Lane for i32 {
    #[inline(always)]
    fn wrap(value: i64) -> Self {
        value as Self
    }
}

impl Lane for i64 {
    #[inline(always)]
    fn wrap(value: i64) -> Self {
        value
    }
}

/// What becomes of each unpacked value.
#[derive(Clone, Copy, Debug)]
pub enum Then {
    Add(i64),
    Unzigzag,
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Baseline,
    Avx2,
    Avx512,
}

#[cfg(target_arch = "x86_64")]
static LEVEL: std::sync::LazyLock<Level> = std::sync::LazyLock::new(|| {
    macro_rules! has {
        ($($feature:tt),*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
    }

    if !has!("avx2", "bmi1", "bmi2", "lzcnt", "popcnt") {
        Level::Baseline
    } else if has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
        && has!("avx512vbmi", "avx512vbmi2")
    {
        Level::Avx512
    } else {
        Level::Avx2
    }
});

#[cfg(all(target_arch = "x86_64", fuzzing))]
thread_local!(static CEILING: std::cell::Cell<Level> = const { std::cell::Cell::new(Level::Avx512) });

/// Never above what the CPU has.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn level() -> Level {
    #[cfg(fuzzing)]
    return CEILING.get().min(*LEVEL);
    #[cfg(not(fuzzing))]
    *LEVEL
}

/// Runs `work` with the widest kernels and, in a fuzzer's build, with each narrower kind before.
#[doc(hidden)]
pub fn with_each_kernel_level(mut work: impl FnMut()) {
    #[cfg(all(target_arch = "x86_64", fuzzing))]
    for ceiling in [Level::Baseline, Level::Avx2] {
        CEILING.set(ceiling);
        work();
        CEILING.set(Level::Avx512);
    }
    work();
}

/// The result of an AVX-512 kernel if the CPU can run it, and else `$otherwise`.
macro_rules! accelerated {
    ($kernel:ident($($argument:expr),*), $otherwise:expr) => {{
        #[cfg(target_arch = "x86_64")]
        let result = match level() {
            // SAFETY: the level says that the CPU has every feature that the kernels enable.
            Level::Avx512 => unsafe { avx512::$kernel($($argument),*) },
            _ => $otherwise,
        };
        #[cfg(not(target_arch = "x86_64"))]
        let result = $otherwise;
        result
    }};
}

/// Runs `work`, an `#[inline(always)]` closure, compiled for the widest vectors that the CPU has.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if level() == Level::Avx2 {
        #[target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt")]
        fn run<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: the level says that the CPU has these features.
        return unsafe { run(work) };
    }
    accelerated!(run(work), work())
}

/// Appends `make` of each item, in a loop that can be vectorized.
#[inline(always)]
pub fn extend_with<I: ExactSizeIterator, T>(
    out: &mut Vec<T>,
    items: I,
    mut make: impl FnMut(I::Item) -> T,
) {
    out.reserve(items.len());
    let mut written = 0;
    for (slot, item) in out.spare_capacity_mut().iter_mut().zip(items) {
        slot.write(make(item));
        written += 1;
    }
    // SAFETY: the first `written` spare slots were just written.
    unsafe { out.set_len(out.len() + written) };
}

/// `make` of each value.
#[inline(always)]
pub fn map<S: Copy, T>(values: &[S], make: impl Fn(S) -> T) -> Vec<T> {
    let mut out = Vec::with_capacity(values.len());
    vectorized(
        #[inline(always)]
        || extend_with(&mut out, values.iter(), |value| make(*value)),
    );
    out
}

/// The least and the greatest of some values, and their wrapping sum.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extremes {
    pub min: i64,
    pub max: i64,
    pub sum: i64,
}

/// All zero if there are no values.
pub fn extremes<T: Lane>(values: &[T]) -> Extremes {
    vectorized(
        #[inline(always)]
        || {
            let first = values.first().copied().unwrap_or_default();
            let (mut min, mut max, mut sum) = (first, first, 0_i64);
            for value in values {
                (min, max, sum) =
                    (min.min(*value), max.max(*value), sum.wrapping_add((*value).into()));
            }
            Extremes { min: min.into(), max: max.into(), sum }
        },
    )
}

/// Appends `count` values of `width` bits each, which `bytes` holds from the top bit down.
pub fn unpack<T: Lane>(bytes: &[u8], width: u32, count: usize, then: Then, out: &mut Vec<T>) {
    let done = accelerated!(
        unpack(bytes, width, count, then, out),
        unpack_avx2(bytes, width, count, then, out)
    );
    portable::unpack(&bytes[done * width as usize / 8..], width, count - done, then, out);
}

#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables, clippy::ptr_arg))]
fn unpack_avx2<T: Lane>(
    bytes: &[u8],
    width: u32,
    count: usize,
    then: Then,
    out: &mut Vec<T>,
) -> usize {
    #[cfg(target_arch = "x86_64")]
    if level() != Level::Baseline {
        // SAFETY: each other level has AVX2.
        return unsafe { avx2::unpack(bytes, width, count, then, out) };
    }
    0
}

/// The inverse of [`unpack`], for values that fit `width`, which is at most 32.
pub fn pack(values: &[u32], width: u32, out: &mut Vec<u8>) {
    let done = accelerated!(pack(values, width, out), 0);
    portable::pack(values[done..].iter().map(|value| u64::from(*value)), width, out);
}

/// The inverse of [`unpack`] for any width.
pub fn pack_wide(values: impl Iterator<Item = u64>, width: u32, out: &mut Vec<u8>) {
    match width {
        64 => values.for_each(|value| out.extend_from_slice(&value.to_be_bytes())),
        _ => portable::pack(values, width, out),
    }
}

/// Appends up to `count` zigzag varints, and gives the bytes that they took. It stops early at one
/// that is cut short or has over 64 bits.
pub fn read_varints(bytes: &[u8], count: usize, out: &mut Vec<i64>) -> usize {
    let end = out.len() + count;
    let used = accelerated!(read_varints(bytes, count, out), 0);
    used + portable::read_varints(&bytes[used..], end - out.len(), out)
}

/// Passes over up to `count` varints. Gives the bytes and the whole varints passed.
pub fn skip_varints(bytes: &[u8], count: usize) -> (usize, usize) {
    let (used, skipped) = accelerated!(skip_varints(bytes, count), (0, 0));
    let (more_used, more_skipped) = portable::skip_varints(&bytes[used..], count - skipped);
    (used + more_used, skipped + more_skipped)
}

/// Appends the bytes of those varints whose bit is set. Gives the bytes
/// and the whole varints passed, which may be none: this only saves work where the CPU suits it.
pub fn select_varints(bytes: &[u8], mask: &Bits, out: &mut Vec<u8>) -> (usize, usize) {
    accelerated!(select_varints(bytes, mask, out), {
        let _ = (bytes, mask, out);
        (0, 0)
    })
}

/// Appends the values as zigzag varints.
pub fn write_varints(values: &[i64], out: &mut Vec<u8>) {
    let done = accelerated!(write_varints(values, out), 0);
    portable::write_varints(&values[done..], out);
}

/// Appends the values whose bit is set in `mask`, which has no bit set beyond them.
pub fn compact<T: Pod>(values: &[T], mask: &[u64], out: &mut Vec<T>) {
    let words = accelerated!(compact(values, mask, out), 0);
    portable::compact(&values[words * 64..], &mask[words..], out);
}

/// The inverse of [`compact`]: `len` slots, with `filler` in those whose bit is not set.
pub fn spread<T: Pod>(values: &[T], mask: &[u64], len: usize, filler: T) -> Vec<T> {
    let mut out = Vec::with_capacity(len);
    let used = accelerated!(spread(values, &mask[..len / 64], filler, &mut out), 0);
    portable::spread(&values[used..], &mask[out.len() / 64..], len - out.len(), filler, &mut out);
    out
}

/// Replaces each value with `start` plus the wrapping sum of the values up to it.
pub fn running_sum<T: Lane>(values: &mut [T], start: T) {
    let done = accelerated!(running_sum(values, start), 0_usize);
    let start = done.checked_sub(1).map_or(start, |last| values[last]);
    portable::running_sum(&mut values[done..], start);
}

/// Arrow's offsets for values of these lengths, whose sum must fit.
pub fn offsets(lengths: &[i32]) -> Vec<i32> {
    let mut offsets = Vec::with_capacity(lengths.len() + 1);
    offsets.push(0);
    offsets.extend_from_slice(lengths);
    running_sum(&mut offsets[1..], 0);
    offsets
}

/// The inverse of [`offsets`], which appends.
pub fn push_lengths(offsets: &[i32], lengths: &mut Vec<i32>) {
    vectorized(
        #[inline(always)]
        || extend_with(lengths, offsets.iter().zip(&offsets[1..]), |(start, end)| end - start),
    );
}

/// Appends `table[code]` for each code, which must be within the table.
pub fn look_up(table: &[i32], codes: &[i32], out: &mut Vec<i32>) {
    let done = accelerated!(look_up(table, codes, out), 0);
    extend_with(out, codes[done..].iter(), |code| table[*code as usize]);
}

/// The bits of `word` where `mask` is set, moved together at the low end.
pub fn extract_bits(word: u64, mask: u64) -> u64 {
    accelerated!(extract_bits(word, mask), portable::extract_bits(word, mask))
}

/// The inverse of [`extract_bits`].
pub fn deposit_bits(word: u64, mask: u64) -> u64 {
    accelerated!(deposit_bits(word, mask), portable::deposit_bits(word, mask))
}
