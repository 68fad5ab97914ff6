//! Decodes timestamps to the writer's wall clock, in the proleptic Gregorian calendar.

use skep_types::{Error, Precision, Result};

use super::calendar::{SECONDS_PER_DAY, Zone, proleptic_day};
use super::column::Opener;
use super::integers::Integers;
use super::span::{Source, Span};
use crate::orc::kernels::{extend_with, extremes, map, vectorized};
use crate::orc::proto::{LateSeconds, stream};
use crate::orc::schema::kind;

const NANOS_PER_SECOND: i64 = 1_000_000_000;

pub struct Timestamps {
    seconds: Integers<i64>,
    nanos: Integers<i64>,
    late: Option<Ordinals>,
    zone: Zone,
    is_hybrid: bool,
}

/// Numbers the values of a stripe that has some in the last second of 1969.
struct Ordinals {
    marks: LateSeconds,
    next: i64,
}

impl Source for Ordinals {
    type Value = i64;

    fn seek(&mut self, group: usize) -> Result<()> {
        self.next = *self.marks.group_starts.get(group).ok_or_else(out_of_range)?;
        Ok(())
    }

    fn read(&mut self, count: usize, out: &mut Vec<i64>) -> Result<()> {
        out.extend((0..count as i64).map(|index| self.next.wrapping_add(index)));
        self.skip(count)
    }

    fn skip(&mut self, count: usize) -> Result<()> {
        self.next = self.next.wrapping_add(count as i64);
        Ok(())
    }
}

fn out_of_range() -> Error {
    Error::corrupt("a timestamp is out of range, so the file is damaged")
}

/// The low three bits count dropped zeros. The C++ writer stores negative nanoseconds too.
#[inline(always)]
fn nanos_of(stored: i64) -> i64 {
    let times = |bit: i64, factor: i64| if stored & bit == 0 { 1 } else { factor };
    let factor = times(7, 10) * times(1, 10) * times(2, 100) * times(4, 10_000);
    (stored >> 3).wrapping_mul(factor)
}

impl Timestamps {
    pub fn open(opener: &mut Opener) -> Result<Self> {
        let container = &opener.stripe.container;
        let zone = match container.footer.types[opener.id as usize].kind() {
            kind::INSTANT => Zone::UTC,
            _ => Zone::parse(&opener.footer.zone, container.is_by_java())?,
        };
        let marks = opener.footer.encoding(opener.id)?.late_seconds.as_deref().cloned();
        Ok(Self {
            is_hybrid: container.is_hybrid(),
            seconds: opener.integers(stream::DATA, true),
            nanos: opener.integers(stream::SECONDARY, false),
            late: marks.map(|marks| Ordinals { marks, next: 0 }),
            zone,
        })
    }

    /// Seconds since 1970 and nanoseconds.
    fn gather_parts(&mut self, spans: &[Span]) -> Result<(Vec<i64>, Vec<i64>)> {
        let (mut seconds, mut nanos) = (self.seconds.gather(spans)?, self.nanos.gather(spans)?);
        let epoch = self.zone.epoch();
        let is_damaged = vectorized(
            #[inline(always)]
            || {
                let mut is_damaged = false;
                for (second, nanos) in seconds.iter_mut().zip(&mut nanos) {
                    *nanos = nanos_of(*nanos);
                    is_damaged |= (nanos.unsigned_abs() >= NANOS_PER_SECOND as u64)
                        | (second.unsigned_abs() > 1 << 60);
                    *second = second.wrapping_add(epoch);
                    *second = second.wrapping_sub(i64::from((*second < 0) & (*nanos > 999_999)));
                }
                is_damaged
            },
        );
        if is_damaged {
            return Err(out_of_range());
        }
        if let Some(late) = &mut self.late {
            for (second, ordinal) in seconds.iter_mut().zip(late.gather(spans)?) {
                *second -=
                    i64::from(*second == 0 && late.marks.ordinals.binary_search(&ordinal).is_ok());
            }
        }
        if !self.zone.is_utc() {
            seconds.iter_mut().for_each(|second| *second += self.zone.offset(*second));
        }
        if self.is_hybrid {
            for second in &mut seconds {
                let day = second.div_euclid(SECONDS_PER_DAY);
                *second += (proleptic_day(day) - day) * SECONDS_PER_DAY;
            }
        }
        Ok((seconds, nanos))
    }

    pub fn gather(&mut self, spans: &[Span], precision: Precision) -> Result<Vec<i64>> {
        let (seconds, nanos) = self.gather_parts(spans)?;
        let steps = match precision {
            Precision::Micros => map(&nanos, |nanos| (nanos as i32).div_euclid(1000).into()),
            Precision::Nanos => nanos,
        };
        join(&seconds, &steps, NANOS_PER_SECOND / precision.nanos_per_step())
            .ok_or_else(out_of_range)
    }

    /// Whether every value left in the stripe lies within the range of 64-bit nanoseconds.
    pub fn fit_nanos(mut self) -> Result<bool> {
        while let count @ 1.. = self.seconds.next_run_length()? {
            let (seconds, nanos) = self.gather_parts(&[Span::all(count)])?;
            if join(&seconds, &nanos, NANOS_PER_SECOND).is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn join(seconds: &[i64], steps: &[i64], steps_per_second: i64) -> Option<Vec<i64>> {
    let (range, safe) = (extremes(seconds), i64::MAX / steps_per_second - 1);
    let parts = seconds.iter().zip(steps);
    if range.min < -safe || range.max > safe {
        let exact = |second: i64, steps: i64| {
            i128::from(second) * i128::from(steps_per_second) + i128::from(steps)
        };
        return parts.map(|(second, steps)| exact(*second, *steps).try_into().ok()).collect();
    }
    let mut joined = Vec::new();
    vectorized(
        #[inline(always)]
        || extend_with(&mut joined, parts, |(second, steps)| second * steps_per_second + steps),
    );
    Some(joined)
}
