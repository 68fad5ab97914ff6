//! Each kernel, in the form that this CPU runs and in its portable form, against a plain loop.

use arrow::array::AsArray;
use proptest::prelude::*;
use skep_types::testing::{Generator, config, generator};

use super::*;
use crate::orc::bits::Bits;
use crate::orc::runs::{unzigzag, width_of, zigzag};

/// Up to 300 values of at most `bits` bits.
fn any_values(random: &mut Generator, bits: u32) -> Vec<u64> {
    (0..random.below(300)).map(|_| random.bits() >> (64 - bits)).collect()
}

fn any_mask(random: &mut Generator, len: usize) -> Bits {
    let (percent, mut mask) = (random.pick(&[0, 3, 50, 99, 100]), Bits::default());
    (0..len).for_each(|_| mask.push((random.below(100) < percent).into(), 1));
    mask
}

/// What `append` adds to a vector that has one value and no spare room.
fn appended<T: Pod + PartialEq>(append: impl FnOnce(&mut Vec<T>)) -> Vec<T> {
    let mut out = vec![T::zeroed()];
    append(&mut out);
    assert!(out.remove(0) == T::zeroed());
    out
}

fn check_unpack<T: Lane>(bytes: &[u8], width: u32, then: Then, values: &[u64]) {
    let plain = values.iter().map(|value| match then {
        Then::Add(base) => T::wrap(base.wrapping_add(*value as i64)),
        Then::Unzigzag => T::wrap(unzigzag(*value)),
    });
    let plain: Vec<T> = plain.collect();
    let mut done = 0;
    let start = appended::<T>(|out| done = unpack_avx2(bytes, width, values.len(), then, out));
    assert_eq!(start, plain[..done]);
    assert_eq!(appended::<T>(|out| unpack(bytes, width, values.len(), then, out)), plain);
    assert_eq!(appended::<T>(|out| portable::unpack(bytes, width, values.len(), then, out)), plain);
}

fn check_selection<T: Pod + PartialEq + std::fmt::Debug>(values: &[T], mask: &Bits, filler: T) {
    let rows = || values.iter().enumerate().map(|(row, value)| mask.get(row).then_some(*value));
    let kept: Vec<T> = rows().flatten().collect();
    assert_eq!(appended(|out| compact(values, mask.words(), out)), kept);
    assert_eq!(appended(|out| portable::compact(values, mask.words(), out)), kept);
    let filled: Vec<T> = rows().map(|value| value.unwrap_or(filler)).collect();
    assert_eq!(spread(&kept, mask.words(), mask.len(), filler), filled);
    assert_eq!(
        appended(|out| portable::spread(&kept, mask.words(), mask.len(), filler, out)),
        filled
    );
}

fn check_running_sum<T: Lane>(values: &[u64], start: u64) {
    let mut sum = start;
    let plain = values.iter().map(|value| {
        sum = sum.wrapping_add(*value);
        T::wrap(sum as i64)
    });
    let mut sums = map(values, |value| T::wrap(value as i64));
    running_sum(&mut sums, T::wrap(start as i64));
    assert_eq!(sums, plain.collect::<Vec<_>>());
}

#[test]
fn varints_match_the_specification() {
    let bytes = appended(|out| [0, 127, 128, 129, 16_383, 16_384].map(|n| push_varint(n, out))[0]);
    assert_eq!(bytes, [0, 0x7f, 0x80, 1, 0x81, 1, 0xff, 0x7f, 0x80, 0x80, 1]);
    assert_eq!([0, -1, 1, -2, 2].map(zigzag), [0, 1, 2, 3, 4]);
}

#[test]
fn text_must_be_utf8_between_each_two_offsets() {
    let is_accepted =
        |lengths: &[i32], is_text| Entries::new(lengths, "aé".into(), is_text).is_some();
    assert!(is_accepted(&[1, 2], true) && is_accepted(&[2, 1], false));
    assert!(
        !is_accepted(&[2, 1], true) && !is_accepted(&[4, -1], false) && !is_accepted(&[2], false)
    );
}

proptest! {
    #![proptest_config(config(500))]

    #[test]
    fn packing(mut random in generator(), code in 0..32_u8) {
        let width = width_of(code);
        let values = any_values(&mut random, width);
        let mut plain = vec![0; (values.len() * width as usize).div_ceil(8)];
        let bits = values.iter().flat_map(|value| (0..width).rev().map(move |bit| (value >> bit & 1) as u8));
        bits.enumerate().for_each(|(place, bit)| plain[place / 8] |= bit << (7 - place % 8));

        prop_assert_eq!(&appended(|out| pack_wide(values.iter().copied(), width, out)), &plain);
        if width <= 32 {
            prop_assert_eq!(&appended(|out| pack(&map(&values, |v| v as u32), width, out)), &plain);
        }
        for then in [Then::Unzigzag, Then::Add(random.bits() as i64)] {
            check_unpack::<i32>(&plain, width, then, &values);
            check_unpack::<i64>(&plain, width, then, &values);
        }
    }

    #[test]
    fn varints(mut random in generator(), bits in 1..=64_u32) {
        let values = any_values(&mut random, bits);
        let values: Vec<i64> = values.iter().map(|value| unzigzag(value >> random.below(bits as usize))).collect();
        let (mut plain, mut ends) = (Vec::new(), vec![0]);
        for value in &values {
            push_wide_varint(zigzag(*value).into(), &mut plain);
            ends.push(plain.len());
        }
        prop_assert_eq!(&appended(|out| write_varints(&values, out)), &plain);
        prop_assert_eq!(&appended(|out| portable::write_varints(&values, out)), &plain);

        let (count, cut) = (random.below(values.len() + 1), random.below(plain.len() + 1));
        let whole = count.min(ends.partition_point(|end| *end <= cut) - 1);
        for read in [read_varints, portable::read_varints] {
            let read = appended(|out| assert_eq!(read(&plain[..cut], count, out), ends[whole]));
            prop_assert_eq!(&read, &values[..whole]);
        }
        let (mask, mut passed) = (any_mask(&mut random, values.len()), (0, 0));
        let kept = appended(|out| passed = select_varints(&plain[..cut], &mask, out));
        let bytes_of = |varint: usize| &plain[ends[varint]..ends[varint + 1]];
        let expected = (0..passed.1).filter(|varint| mask.get(*varint)).flat_map(bytes_of);
        prop_assert_eq!((kept, passed.0), (expected.copied().collect(), ends[passed.1]));
        for skip in [skip_varints, portable::skip_varints] {
            prop_assert_eq!(skip(&plain[..cut], count), (ends[count].min(cut), whole));
        }
    }

    #[test]
    fn selecting(mut random in generator()) {
        let values = any_values(&mut random, 64);
        let mask = any_mask(&mut random, values.len());
        check_selection(&map(&values, |value| value as u8), &mask, 7);
        check_selection(&map(&values, |value| value as u32), &mask, 7);
        check_selection(&values, &mask, 7);
        check_selection(&map(&values, |value| u128::from(value) << 60), &mask, 7);

        let (word, mask) = (random.bits(), random.bits());
        prop_assert_eq!(extract_bits(word, mask), portable::extract_bits(word, mask));
        prop_assert_eq!(deposit_bits(word, mask), portable::deposit_bits(word, mask));
    }

    #[test]
    fn summing(mut random in generator()) {
        let values = any_values(&mut random, 64);
        check_running_sum::<i32>(&values, random.bits());
        check_running_sum::<i64>(&values, random.bits());
    }

    #[test]
    fn picking_from_a_dictionary(mut random in generator(), entry_count in 1..50_usize) {
        let (shortest, longest) = random.pick(&[(1, 1), (0, 1), (0, 8), (5, 16), (0, 32), (0, 200)]);
        let entry = |_| (0..shortest + random.below(longest - shortest + 1)).map(|_| random.bits() as u8).collect();
        let entries: Vec<Vec<u8>> = (0..entry_count).map(entry).collect();
        let lengths: Vec<i32> = entries.iter().map(|entry| entry.len() as i32).collect();
        let dictionary = Entries::new(&lengths, entries.concat(), false).unwrap().into_dictionary();

        let valid = any_mask(&mut random, 150);
        let codes: Vec<i32> = (0..valid.count_ones()).map(|_| random.below(entry_count) as i32).collect();
        let mut values = codes.iter().map(|code| &entries[*code as usize][..]);
        let plain: Vec<_> = (0..150).map(|row| valid.get(row).then(|| values.next().unwrap())).collect();
        let total: usize = plain.iter().flatten().map(|value| value.len()).sum();

        let picked = dictionary.pick(codes.clone(), Some(&valid), total).unwrap().into_array(Some(valid.into()));
        picked.to_data().validate_full().unwrap();
        prop_assert_eq!(picked.as_binary::<i32>().iter().collect::<Vec<_>>(), plain);
        if total > 0 {
            prop_assert_eq!(dictionary.pick(codes, None, total - 1).err(), Some(PickError::TooManyBytes));
        }
        for stranger in [-1, entry_count as i32] {
            prop_assert_eq!(dictionary.pick(vec![stranger], None, 999).err(), Some(PickError::NoSuchEntry));
        }
    }
}
