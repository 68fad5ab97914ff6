//! Decodes text and binary values, and the lengths that they share with lists.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::ArrayRef;
use arrow::buffer::BooleanBuffer;
use skep_types::{Error, Result};

use super::cache::Part;
use super::column::Opener;
use super::input::Input;
use super::integers::Integers;
use super::span::{
    BLOCK_VALUES, Budget, Keep, Source, Span, kept, push_span, too_large, with_capacity,
};
use crate::orc::bits::Bits;
use crate::orc::kernels::{Dictionary, Entries, PickError, compact, extremes, look_up, spread};
use crate::orc::proto::stream;

/// What an entry of a dictionary takes beside its bytes, at the most.
const BYTES_PER_ENTRY: usize = 16;

/// A `LENGTH` stream.
pub struct Lengths(pub Integers<i32>);

impl Lengths {
    /// Appends `count` lengths, and gives their sum.
    fn read(&mut self, count: usize, out: &mut Vec<i32>) -> Result<usize> {
        let start = out.len();
        self.0.read(count, out)?;
        let range = extremes(&out[start..]);
        if range.min < 0 {
            return Err(Error::corrupt("a length is negative, so the file is damaged"));
        }
        Ok(range.sum as usize)
    }

    /// The lengths that `spans` keep, with a zero wherever `valid` is not set, and the spans of
    /// what they measure, whose kept part is taken from `budget`.
    pub fn gather(
        &mut self,
        spans: &[Span],
        valid: Option<&Bits>,
        budget: &Budget,
    ) -> Result<(Vec<i32>, Vec<Span>)> {
        let mut lengths = with_capacity(kept(spans))?;
        let (mut inner, mut block) = (Vec::new(), Vec::new());
        for Span { seek, len, keep } in spans {
            if let Some(group) = seek {
                self.0.seek(*group)?;
                inner.push(Span { seek: *seek, len: 0, keep: Keep::None });
            }
            let mut push = |len, keep| push_span(&mut inner, Span { seek: None, len, keep });
            match keep {
                Keep::All => push(self.read(*len, &mut lengths)?, Keep::All),
                Keep::None => {
                    for start in (0..*len).step_by(BLOCK_VALUES) {
                        block.clear();
                        push(self.read(BLOCK_VALUES.min(len - start), &mut block)?, Keep::None);
                    }
                }
                Keep::Some(mask) => {
                    block.clear();
                    self.read(*len, &mut block)?;
                    compact(&block, mask.words(), &mut lengths);
                    let sum = |lengths: &[i32]| match lengths {
                        [only] => *only as usize,
                        _ => extremes(lengths).sum as usize,
                    };
                    let mut done = 0;
                    for run in mask.runs() {
                        push(sum(&block[done..run.start]), Keep::None);
                        done = run.end;
                        push(sum(&block[run]), Keep::All);
                    }
                    push(sum(&block[done..]), Keep::None);
                }
            }
        }
        budget.spend(kept(&inner), 1)?;
        if let Some(valid) = valid {
            lengths = spread(&lengths, valid.words(), valid.len(), 0);
        }
        Ok((lengths, inner))
    }
}

pub enum Strings {
    Direct { bytes: Box<Input>, lengths: Lengths, is_text: bool },
    Coded { codes: Integers<i32>, dictionary: Arc<Dictionary> },
}

impl Strings {
    pub fn open(opener: &mut Opener, is_text: bool) -> Result<Self> {
        let Some(entry_count) = opener.dictionary_size() else {
            let bytes = opener.input(stream::DATA, 0).into();
            let lengths = Lengths(opener.integers(stream::LENGTH, false));
            return Ok(Self::Direct { bytes, lengths, is_text });
        };
        let dictionary = opener.stripe.part(Part::Dictionary(opener.id), || {
            let budget = Budget::for_whole(&opener.stripe.container);
            budget.spend(1, opener.stripe.dictionary_bytes.load(Relaxed))?;
            budget.spend(entry_count as usize, BYTES_PER_ENTRY)?;
            let lengths =
                Lengths(Integers::new(opener.whole(stream::LENGTH), opener.format(false)));
            let mut entries = Self::Direct {
                bytes: opener.whole(stream::DICTIONARY_DATA).into(),
                lengths,
                is_text,
            };
            let entries = entries.gather(&[Span::all(entry_count as usize)], None, &budget)?;
            let dictionary = entries.into_dictionary();
            let size_bytes = dictionary.size_bytes();
            opener.stripe.dictionary_bytes.fetch_add(size_bytes, Relaxed);
            Ok((dictionary, size_bytes))
        })?;
        Ok(Self::Coded { codes: opener.integers(stream::DATA, false), dictionary })
    }

    pub fn gather(
        &mut self,
        spans: &[Span],
        valid: Option<&Bits>,
        budget: &Budget,
    ) -> Result<Entries> {
        match self {
            Self::Direct { bytes, lengths, is_text } => {
                let (lengths, spans) = lengths.gather(spans, valid, budget)?;
                Entries::new(&lengths, gather_bytes(bytes, &spans)?, *is_text).ok_or_else(|| {
                    Error::corrupt("a string is not UTF-8; such a column must be written as binary")
                })
            }
            Self::Coded { codes, dictionary } => {
                let entries = dictionary.pick(codes.gather(spans)?, valid, budget.left());
                let entries = entries.map_err(refusal)?;
                budget.spend(entries.size_bytes(), 1)?;
                Ok(entries)
            }
        }
    }

    /// Tests the entries of the dictionary instead of the rows, and gives a bit for each row.
    pub fn test(&mut self, spans: &[Span], valid: Option<&Bits>, test: Test) -> Result<Bits> {
        let Self::Coded { codes, dictionary } = self else {
            unreachable!("the stripe's footer names a dictionary")
        };
        let entry_count = dictionary.entry_count();
        let mut has_entry = Bits::default();
        has_entry.push_repeated(true, entry_count);
        has_entry.push_repeated(false, 1);
        let all = dictionary.pick((0..entry_count as i32).collect(), Some(&has_entry), usize::MAX);
        let passes = test(all.map_err(refusal)?.into_array(Some(has_entry.into())))?;
        let passes: Vec<i32> = passes.iter().map(i32::from).collect();
        let mut rows = Vec::new();
        look_up(
            &passes,
            &dictionary.check(codes.gather(spans)?, valid).map_err(refusal)?,
            &mut rows,
        );
        Ok(Bits::from_flags(&rows))
    }
}

/// Says which values of an array pass a predicate.
pub type Test<'a> = &'a dyn Fn(ArrayRef) -> Result<BooleanBuffer>;

fn refusal(error: PickError) -> Error {
    match error {
        PickError::NoSuchEntry => Error::corrupt("a code lies outside its dictionary"),
        PickError::TooManyBytes => too_large(),
    }
}

/// `spans` keep all or none of their bytes.
fn gather_bytes(input: &mut Input, spans: &[Span]) -> Result<Vec<u8>> {
    let mut bytes = with_capacity(kept(spans).saturating_add(Entries::SPARE_BYTES))?;
    for span in spans {
        if let Some(group) = span.seek {
            input.seek(group)?;
        }
        match span.keep {
            Keep::All => input.read(span.len, &mut bytes)?,
            _ => input.skip(span.len)?,
        }
    }
    Ok(bytes)
}
