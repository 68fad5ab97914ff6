//! The keys that a join holds, as a filter for the scans that feed its other side.
//!
//! Invariant: a set may pass a value that it lacks, but never fails one that it has.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanBufferBuilder, Int64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, max, min};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result as PlanResult;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion_functions_aggregate_common::min_max::{max_batch, min_batch};
use parking_lot::Mutex;
use skep::{Bounds, Custom, CustomTest, Field, Predicate, Result, Value, col};

use super::single_value;
use crate::error::cause;

/// A list this short is as quick to test as a set, and bloom filters can judge it.
const ALWAYS_LISTED_KEYS: usize = 8;
const MAX_LISTED_KEYS: usize = 4096;
/// Looking a key up in an index costs about what scanning this many rows does.
const ROWS_PER_LOOKUP: usize = 256;
/// A bitmap of this size stays in the CPU's cache, however few its keys.
const SMALL_BITMAP_BITS: u64 = 1 << 23;
const BITMAP_BITS_PER_KEY: u64 = 32;
const BLOOM_BITS_PER_KEY: usize = 16;
/// A filter that has passed nearly all of this many rows is no longer tried.
const TRIAL_ROWS: usize = 1 << 18;

/// Where a join leaves the values of one of its keys. It does so before it starts its other side.
#[derive(Default)]
pub(crate) struct KeyFilter(Mutex<Option<Arc<KeySet>>>);

impl KeyFilter {
    pub(crate) fn publish(&self, keys: Option<KeySet>) {
        *self.0.lock() = keys.map(Arc::new);
    }

    /// The test for a column. `indexed_rows` is the size of its table, if the table can look it up.
    pub(super) fn predicate(&self, field: &Field, indexed_rows: Option<usize>) -> Predicate {
        let Some(keys) = self.0.lock().clone() else { return Predicate::TRUE };
        let most = ALWAYS_LISTED_KEYS.max(indexed_rows.unwrap_or(0) / ROWS_PER_LOOKUP);
        let listed = keys.listed(most).and_then(|values| {
            col(&field.name).is_in(values).bind(std::slice::from_ref(field)).ok()
        });
        listed.unwrap_or_else(|| {
            let test = KeyTest { keys, tested: AtomicUsize::new(0), passed: AtomicUsize::new(0) };
            Predicate::Custom(Custom::new([field.clone()], Arc::new(test)))
        })
    }
}

/// Whether keys of this type are compared as `i64`, whatever their width.
pub(crate) fn is_integer_key(data_type: &DataType) -> bool {
    data_type.is_integer() && *data_type != DataType::UInt64 || *data_type == DataType::Date32
}

pub(crate) struct KeySet {
    /// The keys themselves, if they are few.
    few: Option<Vec<ArrayRef>>,
    extent: Extent,
    /// Needless if each zone is one value.
    bloom: Option<Bloom>,
}

enum Extent {
    Zones(Zones),
    /// From the least key to the greatest.
    Range(Predicate),
}

impl KeySet {
    /// Whether values of this type are equal only if they are the same.
    pub(crate) fn suits(data_type: &DataType) -> bool {
        !data_type.is_floating() && !data_type.is_nested() && !data_type.is_null()
    }

    /// The values of `keys` that are not NULL.
    pub(crate) fn new(keys: Vec<ArrayRef>) -> PlanResult<Self> {
        let count: usize = keys.iter().map(|keys| keys.len()).sum();
        let extent = match keys.iter().all(|keys| is_integer_key(keys.data_type())) {
            true => Extent::Zones(Zones::new(
                &keys.iter().map(integers).collect::<PlanResult<Vec<_>>>()?,
                count,
            )),
            false => Extent::Range(range(&keys).unwrap_or(Predicate::TRUE)),
        };
        let mut bloom = None;
        if !matches!(extent, Extent::Zones(Zones { shift: 0, .. })) {
            let bloom = bloom.insert(Bloom::with_room(count));
            for keys in &keys {
                hashes(keys)?.into_iter().for_each(|hash| bloom.insert(hash));
            }
        }
        Ok(Self { few: (count <= MAX_LISTED_KEYS).then_some(keys), extent, bloom })
    }

    fn listed(&self, most: usize) -> Option<Vec<Value>> {
        let few = self
            .few
            .as_ref()
            .filter(|few| few.iter().map(|keys| keys.len()).sum::<usize>() <= most)?;
        let values = few
            .iter()
            .flat_map(|keys| (0..keys.len()).map(|row| Value::from_array(keys, row).ok()));
        values.collect()
    }

    fn may_contain(&self, values: &ArrayRef) -> PlanResult<BooleanBuffer> {
        let passed = match (&self.bloom, &self.extent) {
            (Some(bloom), _) => marked(&hashes(values)?, |hash| bloom.may_contain(hash)),
            (None, Extent::Zones(zones)) => zones.mark(integers(values)?.values()),
            (None, Extent::Range(_)) => BooleanBuffer::new_set(values.len()),
        };
        Ok(values.nulls().map_or_else(|| passed.clone(), |nulls| &passed & nulls.inner()))
    }

    fn may_match(&self, bounds: &Bounds) -> bool {
        let ordinal = |bound: &Option<Value>, unknown: i64| match bound {
            Some(Value::Int(int)) => i64::try_from(*int).unwrap_or(unknown),
            Some(Value::Date(days)) => (*days).into(),
            _ => unknown,
        };
        bounds.may_have_value
            && match &self.extent {
                Extent::Zones(zones) => {
                    zones.has_any(ordinal(&bounds.min, i64::MIN), ordinal(&bounds.max, i64::MAX))
                }
                Extent::Range(range) => range.may_match(&|_| bounds.clone()),
            }
    }
}

fn integers(keys: &ArrayRef) -> PlanResult<Int64Array> {
    Ok(cast(keys, &DataType::Int64)?.as_primitive().clone())
}

fn hashes(keys: &ArrayRef) -> PlanResult<Vec<u64>> {
    let keys =
        if is_integer_key(keys.data_type()) { Arc::new(integers(keys)?) } else { keys.clone() };
    let mut hashes = vec![0; keys.len()];
    create_hashes([&keys], &RandomState::with_seed(0), &mut hashes)?;
    Ok(hashes)
}

fn range(keys: &[ArrayRef]) -> Option<Predicate> {
    let mut all = Bounds::EMPTY;
    for keys in keys {
        for extreme in [min_batch(keys), max_batch(keys)] {
            all = all.union(Bounds::exactly(&single_value(&extreme.ok()?)?));
        }
    }
    Some(col("").between(all.min?, all.max?))
}

fn marked<T: Copy>(values: &[T], passes: impl Fn(T) -> bool) -> BooleanBuffer {
    let word = |values: &[T]| {
        values.iter().rev().fold(0, |word, value| word << 1 | u64::from(passes(*value)))
    };
    let words: Vec<u64> = values.chunks(64).map(|values| word(values).to_le()).collect();
    BooleanBuffer::new(words.into(), 0, values.len())
}

/// A bit for each `1 << shift` integers from the least key on, and then one that is never set.
struct Zones {
    least: i64,
    shift: u32,
    bits: BooleanBuffer,
}

impl Zones {
    fn new(keys: &[Int64Array], count: usize) -> Self {
        let least = keys.iter().filter_map(min).min().unwrap_or(0);
        let span = keys.iter().filter_map(max).max().unwrap_or(0).abs_diff(least);
        let most_bits = SMALL_BITMAP_BITS.max(count as u64 * BITMAP_BITS_PER_KEY);
        let shift = (span / most_bits).checked_ilog2().map_or(0, |log| log + 1);
        let mut bits = BooleanBufferBuilder::new(0);
        bits.append_n((span >> shift) as usize + 2, false);
        for key in keys.iter().flatten().flatten() {
            bits.set_bit((key.abs_diff(least) >> shift) as usize, true);
        }
        Self { least, shift, bits: bits.finish() }
    }

    /// For zones of one value each.
    fn mark(&self, values: &[i64]) -> BooleanBuffer {
        let (bytes, beyond) = (self.bits.values(), self.bits.len() as u64 - 1);
        marked(values, |value| {
            let zone = (value.wrapping_sub(self.least) as u64).min(beyond);
            bytes[(zone / 8) as usize] >> (zone % 8) & 1 == 1
        })
    }

    fn has_any(&self, low: i64, high: i64) -> bool {
        let zone = |key: i64| {
            (key.max(self.least).abs_diff(self.least) >> self.shift).min(self.bits.len() as u64 - 1)
                as usize
        };
        let count = (zone(high) + 1).saturating_sub(zone(low));
        high >= self.least && self.bits.slice(zone(low), count).set_indices().next().is_some()
    }
}

/// Three bits of one word for each key.
struct Bloom(Vec<u64>);

impl Bloom {
    fn with_room(count: usize) -> Self {
        Self(vec![0; (count * BLOOM_BITS_PER_KEY / 64).next_power_of_two()])
    }

    fn place(&self, hash: u64) -> (usize, u64) {
        let bits = 1 << (hash & 63) | 1 << (hash >> 6 & 63) | 1 << (hash >> 12 & 63);
        ((hash >> 24) as usize & (self.0.len() - 1), bits)
    }

    fn insert(&mut self, hash: u64) {
        let (word, bits) = self.place(hash);
        self.0[word] |= bits;
    }

    fn may_contain(&self, hash: u64) -> bool {
        let (word, bits) = self.place(hash);
        self.0[word] & bits == bits
    }
}

struct KeyTest {
    keys: Arc<KeySet>,
    tested: AtomicUsize,
    passed: AtomicUsize,
}

impl CustomTest for KeyTest {
    fn evaluate(&self, columns: &[ArrayRef]) -> Result<BooleanBuffer> {
        let (values, tested) = (&columns[0], self.tested.load(Ordering::Relaxed));
        if tested >= TRIAL_ROWS && self.passed.load(Ordering::Relaxed) > tested / 8 * 7 {
            return Ok(BooleanBuffer::new_set(values.len()));
        }
        let passed = self.keys.may_contain(values).map_err(cause)?;
        self.tested.fetch_add(values.len(), Ordering::Relaxed);
        self.passed.fetch_add(passed.count_set_bits(), Ordering::Relaxed);
        Ok(passed)
    }

    fn may_match(&self, bounds: &[Bounds]) -> bool {
        self.keys.may_match(&bounds[0])
    }
}

impl fmt::Display for KeyTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the keys of a join")
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::StringArray;
    use proptest::prelude::*;

    use super::*;

    fn key() -> impl Strategy<Value = i64> {
        prop_oneof![
            -200..200_i64,
            -1_i64 << 30..1 << 30,
            any::<i64>(),
            Just(i64::MIN),
            Just(i64::MAX)
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_set_passes_its_keys_and_the_bounds_around_them(
            keys in prop::collection::vec(prop::option::of(key()), 0..100),
            margins in (0..3_i64, 0..3_i64),
        ) {
            let numbers: ArrayRef = Arc::new(Int64Array::from(keys.clone()));
            let texts: ArrayRef = Arc::new(keys.iter().map(|key| Some(key.as_ref()?.to_string())).collect::<StringArray>());
            for values in [numbers, texts] {
                let set = KeySet::new(vec![values.clone()]).unwrap();
                let passed = set.may_contain(&values).unwrap();
                for (row, key) in keys.iter().enumerate() {
                    prop_assert_eq!(passed.value(row), key.is_some());
                    let mut bounds = Bounds::exactly(&Value::from_array(&values, row).unwrap());
                    if let Some(Value::Int(key)) = bounds.min {
                        bounds.min = Some((key - i128::from(margins.0)).into());
                        bounds.max = Some((key + i128::from(margins.1)).into());
                    }
                    prop_assert_eq!(set.may_match(&bounds), key.is_some());
                }
            }
        }
    }

    #[test]
    fn a_set_fails_nearly_all_other_values() {
        let multiples = |step: i64, offset: i64| -> ArrayRef {
            Arc::new(Int64Array::from_iter_values((0..10_000).map(|n| n * step + offset)))
        };
        for (step, most_passed) in [(3, 0), (1 << 40, 200)] {
            let set = KeySet::new(vec![multiples(step, 0)]).unwrap();
            assert!(set.may_contain(&multiples(step, 1)).unwrap().count_set_bits() <= most_passed);
            assert!(!set.may_match(&Bounds::exactly(&(step / 2).into())));
            assert!(!set.may_match(&Bounds::exactly(&(-1).into())));
        }
    }
}
