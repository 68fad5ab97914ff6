//! Random schemas, batches and predicates, for property tests.
//!
//! Each strategy draws one seed and hands it to a [`Generator`], so a failure prints a small value
//! and large batches stay cheap. Every batch is one that [`conform`](crate::conform) leaves as it is.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::*;
use arrow::buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{Comparison, Field, Precision, Predicate, Type, Value, arrow_schema, col};

/// Runs this many cases, the same ones every time unless `PROPTEST_RNG_SEED` picks others.
pub fn config(cases: u32) -> ProptestConfig {
    let defaults = ProptestConfig::default();
    let rng_seed = match defaults.rng_seed {
        RngSeed::Random => RngSeed::Fixed(1),
        chosen => chosen,
    };
    ProptestConfig { cases, rng_seed, failure_persistence: None, max_shrink_iters: 0, ..defaults }
}

/// A generator, for a test that needs several things that suit each other.
pub fn generator() -> impl Strategy<Value = Generator> {
    any::<u64>().prop_map(Generator::new)
}

/// One to six columns of any type.
pub fn fields() -> impl Strategy<Value = Vec<Field>> {
    generator().prop_map(|mut generator| generator.fields(2))
}

/// A batch of these fields.
pub fn batch(fields: Vec<Field>, rows: Range<usize>) -> impl Strategy<Value = RecordBatch> {
    (generator(), rows).prop_map(move |(mut generator, rows)| generator.batch(&fields, rows))
}

/// A predicate, not yet bound, that compares the batch's columns with its own values.
pub fn predicate(fields: Vec<Field>, batch: RecordBatch) -> impl Strategy<Value = Predicate> {
    generator().prop_map(move |mut generator| generator.predicate(&fields, &batch))
}

/// Makes random things from a seed.
#[derive(Clone, Debug)]
pub struct Generator(u64);

impl Generator {
    /// The same seed gives the same things.
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// 64 random bits, by SplitMix64.
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    /// A number from 0 up to, but not including, `limit`.
    pub fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }

    /// One of the choices.
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// One to six columns, `c0` and on, nested at most `depth` levels.
    pub fn fields(&mut self, depth: usize) -> Vec<Field> {
        (0..=self.below(6)).map(|n| Field::new(format!("c{n}"), self.data_type(depth))).collect()
    }

    /// A type that is nested at most `depth` levels.
    pub fn data_type(&mut self, depth: usize) -> Type {
        if depth > 0 && self.below(3) == 0 {
            let inner = Box::new(self.data_type(depth - 1));
            return match self.below(5) {
                0 => Type::Array(inner),
                1 => Type::FixedArray(inner, self.pick(&[1, 3])),
                2 => Type::Map(Box::new(self.data_type(0)), inner),
                3 => Type::Struct(self.fields(depth - 1)),
                _ => Type::Union(vec![*inner, self.data_type(0)]),
            };
        }
        let precision = self.pick(&[Precision::Micros, Precision::Nanos]);
        let zone = self.pick(&["UTC", "Europe/Paris", "+05:30"]).into();
        let (digits, scale) = self.pick(&[(1, 0), (9, 9), (15, 2), (18, 4), (19, 0), (38, 10)]);
        self.pick(&[
            Type::Boolean,
            Type::TinyInt,
            Type::SmallInt,
            Type::Int,
            Type::BigInt,
            Type::UTinyInt,
            Type::USmallInt,
            Type::UInt,
            Type::UBigInt,
            Type::Float,
            Type::Double,
            Type::Decimal(digits, scale),
            Type::Decimal(digits, 0),
            Type::String,
            Type::String,
            Type::Varchar(12),
            Type::Char(5),
            Type::Binary,
            Type::FixedBinary(3),
            Type::Date,
            Type::Time(precision),
            Type::Duration(precision),
            Type::Timestamp(precision),
            Type::TimestampTz(precision, zone),
        ])
    }

    /// A batch of these fields.
    pub fn batch(&mut self, fields: &[Field], rows: usize) -> RecordBatch {
        let columns = fields.iter().map(|field| self.array(&field.data_type, rows)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        RecordBatch::try_new_with_options(arrow_schema(fields), columns, &options).unwrap()
    }

    /// An array with no NULL, a few, many, or nothing else.
    pub fn array(&mut self, data_type: &Type, rows: usize) -> ArrayRef {
        let percent = self.pick(&[0, 0, 0, 0, 1, 20, 50, 90, 100]);
        let nulls = (0..rows).map(|_| self.below(100) >= percent).collect::<NullBuffer>();
        self.array_with(data_type, rows, Some(nulls).filter(|nulls| nulls.null_count() > 0))
    }

    fn array_with(&mut self, data_type: &Type, rows: usize, nulls: Option<NullBuffer>) -> ArrayRef {
        let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        let mut offsets = || {
            let lengths = (0..rows).map(|row| if is_null(row) { 0 } else { self.below(4) });
            let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
            (offsets[rows] as usize, offsets)
        };
        match (data_type, data_type.to_arrow()) {
            (Type::Array(item), DataType::List(field)) => {
                let (total, offsets) = offsets();
                Arc::new(ListArray::new(field, offsets, self.array(item, total), nulls))
            }
            (Type::FixedArray(item, _), DataType::FixedSizeList(field, size)) => {
                let items = self.array(item, rows * size as usize);
                Arc::new(FixedSizeListArray::new(field, size, items, nulls))
            }
            (Type::Map(key, value), DataType::Map(entries, _)) => {
                let (total, offsets) = offsets();
                let DataType::Struct(pair) = entries.data_type() else { unreachable!() };
                let columns = vec![self.array_with(key, total, None), self.array(value, total)];
                let pairs = StructArray::new(pair.clone(), columns, None);
                Arc::new(MapArray::new(entries, offsets, pairs, nulls, false))
            }
            (Type::Struct(fields), DataType::Struct(arrow_fields)) => {
                let columns = self.batch(fields, rows).columns().to_vec();
                Arc::new(
                    StructArray::try_new_with_length(arrow_fields, columns, nulls, rows).unwrap(),
                )
            }
            (Type::Union(variants), DataType::Union(fields, _)) => {
                let tags: Vec<i8> = (0..rows).map(|_| self.below(variants.len()) as i8).collect();
                let mut counts = vec![0; variants.len()];
                let offsets = tags.iter().map(|tag| {
                    counts[*tag as usize] += 1;
                    counts[*tag as usize] as i32 - 1
                });
                let offsets = Some(offsets.collect());
                let children = variants.iter().zip(counts).map(|(v, count)| self.array(v, count));
                Arc::new(
                    UnionArray::try_new(fields, tags.into(), offsets, children.collect()).unwrap(),
                )
            }
            _ => {
                let data = self.leaf(data_type, rows).into_builder().nulls(nulls);
                make_array(data.build().unwrap())
            }
        }
    }

    fn leaf(&mut self, data_type: &Type, rows: usize) -> ArrayData {
        const DAYS: (i128, i128) = (-719_162, 2_932_896);
        let steps_per_day =
            |precision: &Precision| i128::from(86_400_000_000_000 / precision.nanos_per_step());
        let range = match data_type {
            Type::Boolean => (0, 1),
            Type::Decimal(digits, _) => {
                (1 - 10_i128.pow((*digits).into()), 10_i128.pow((*digits).into()) - 1)
            }
            Type::Date => DAYS,
            Type::Time(precision) => (0, steps_per_day(precision) - 1),
            Type::Timestamp(micros @ Precision::Micros)
            | Type::TimestampTz(micros @ Precision::Micros, _) => {
                (DAYS.0 * steps_per_day(micros), (DAYS.1 + 1) * steps_per_day(micros) - 1)
            }
            _ => data_type.integer_range().unwrap_or((i64::MIN.into(), i64::MAX.into())),
        };
        let numbers = self.numbers(range, rows).into_iter();
        let texts = |most_chars| numbers.clone().map(move |number| text(number, most_chars));
        match data_type {
            Type::Boolean => BooleanArray::from_iter(numbers.map(|n| Some(n == 1))).into_data(),
            Type::Float => {
                Float32Array::from_iter_values(numbers.map(|n| float(n) as f32)).into_data()
            }
            Type::Double => Float64Array::from_iter_values(numbers.map(float)).into_data(),
            Type::String => StringArray::from_iter_values(texts(usize::MAX)).into_data(),
            Type::Varchar(length) | Type::Char(length) => {
                StringArray::from_iter_values(texts(*length as usize)).into_data()
            }
            Type::Binary => {
                let bytes = numbers.map(|n| n.to_le_bytes()[..n as usize % 7].to_vec());
                BinaryArray::from_iter_values(bytes).into_data()
            }
            _ => {
                let width = match data_type {
                    Type::FixedBinary(length) => *length as usize,
                    _ => data_type.to_arrow().primitive_width().unwrap(),
                };
                let bytes = numbers.flat_map(|n| n.to_le_bytes().into_iter().cycle().take(width));
                let values = Buffer::from_slice_ref(bytes.collect::<Vec<u8>>());
                ArrayData::builder(data_type.to_arrow())
                    .len(rows)
                    .add_buffer(values)
                    .build()
                    .unwrap()
            }
        }
    }

    /// Noise, few distinct values, a climb, a fall or a constant; near zero or at the range's ends.
    fn numbers(&mut self, (least, greatest): (i128, i128), rows: usize) -> Vec<i128> {
        let range_bits = 128 - greatest.leading_zeros() as usize;
        let (shape, noise_bits) = (self.below(6), self.below(range_bits.min(120) + 1));
        let anywhere = self.noise(range_bits);
        let mut level = self.pick(&[0, 0, -1000, least, greatest, anywhere, -anywhere]);
        let few: Vec<i128> = (0..=self.below(40)).map(|_| level + self.noise(noise_bits)).collect();
        let next = |_| {
            let number = match shape {
                0 => level + self.noise(noise_bits) - self.noise(noise_bits),
                1 => self.pick(&few),
                2 => level + self.noise(noise_bits / 2),
                3 => level - self.noise(noise_bits / 2),
                4 if self.below(50) == 0 => self.pick(&[least, greatest, 0, -1]),
                4 => self.noise(4),
                _ => level + i128::from(noise_bits % 2 == 0),
            };
            let number = number.clamp(least, greatest);
            if matches!(shape, 2 | 3 | 5) {
                level = number;
            }
            number
        };
        (0..rows).map(next).collect()
    }

    fn noise(&mut self, bits: usize) -> i128 {
        let all = u128::from(self.bits()) << 64 | u128::from(self.bits());
        all.unbounded_shr(128 - bits.min(125) as u32) as i128
    }

    /// A predicate, not yet bound, that compares the batch's columns with its own values.
    pub fn predicate(&mut self, fields: &[Field], batch: &RecordBatch) -> Predicate {
        use Comparison::*;
        let column = self.below(fields.len());
        let name = fields[column].name.clone();
        let shape = self.below(12);
        let has_values = batch.num_rows() > 0 && !fields[column].data_type.is_nested();
        let mut value =
            || Value::from_array(batch.column(column), self.below(batch.num_rows())).unwrap();
        match shape {
            0 => self.predicate(fields, batch).and(self.predicate(fields, batch)),
            1 => self.predicate(fields, batch).or(self.predicate(fields, batch)),
            2 | 3 => !self.predicate(fields, batch),
            5 | 6 if has_values => col(name).is_in([value(), value(), value()]),
            7.. if has_values => {
                let value = value();
                Predicate::Compare(name, self.pick(&[Eq, Eq, NotEq, Lt, LtEq, Gt, GtEq]), value)
            }
            _ => col(name).is_null(),
        }
    }
}

fn float(number: i128) -> f64 {
    match number {
        -1 => -0.0,
        7 => f64::NAN,
        _ if number == i64::MIN.into() => f64::NEG_INFINITY,
        _ if number == i64::MAX.into() => f64::INFINITY,
        _ => number as f64 / 10.0,
    }
}

/// Equal numbers give equal text, which never ends in a space.
fn text(number: i128, most_chars: usize) -> String {
    let text = match number.rem_euclid(67) {
        0 => String::new(),
        1 => format!("{}{number}", "é".repeat(600)),
        2..10 => format!("a_long_beginning_that_many_values_share_{number}"),
        10..20 => format!("{number}\t😀\0"),
        _ => number.to_string(),
    };
    text.chars().take(most_chars).collect()
}
