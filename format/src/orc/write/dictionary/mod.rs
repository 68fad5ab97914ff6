//! Encodes text as a sorted dictionary and codes, where few enough values are distinct.

mod shortlist;
mod table;

use self::shortlist::Shortlist;
use self::table::Table;

use super::column::{DataStream, Encoder, Position, Values, value_count};
use super::runs::{Packing, write_integers};
use super::statistics::Summary;
use super::stream::StreamWriter;
use super::strings::Strings;
use super::stripe::Group;
use crate::orc::kernels::{extremes, look_up};
use crate::orc::proto::{encoding, stream};

/// Fewer values are not worth a second stream.
const MIN_VALUES: usize = 32;

/// The values between two looks at whether to give up.
const STEP_VALUES: usize = 4096;

/// `None` if too many of the values are distinct.
pub fn encode(encoder: &Encoder, groups: &[Group]) -> Option<Values> {
    let total: usize = groups.iter().map(value_count).sum();
    if total < MIN_VALUES {
        return None;
    }
    let mut table = Table::new();
    let (mut seen, mut shortlist) = (0, None::<Box<Shortlist>>);
    let mut coded = Vec::with_capacity(groups.len());
    for group in groups {
        let mut codes = Vec::with_capacity(value_count(group));
        for piece in group.iter().map(Strings::of) {
            for start in (0..piece.offsets.len() - 1).step_by(STEP_VALUES) {
                let offsets =
                    &piece.offsets[start..piece.offsets.len().min(start + STEP_VALUES + 1)];
                let (step, distinct) = (Strings { offsets, ..piece }, table.values().len());
                let listed = shortlist.as_ref().map_or(0, |list| list.push_codes(step, &mut codes));
                table.push_codes(Strings { offsets: &offsets[listed..], ..piece }, &mut codes);
                seen += offsets.len() - 1;
                if table.values().len() > distinct && total > STEP_VALUES {
                    shortlist = Shortlist::new(table.values());
                }
                if is_hopeless(table.values().len(), seen, total) {
                    return None;
                }
            }
        }
        let total_bytes: u64 = group.iter().map(|p| Strings::of(p).joined().len() as u64).sum();
        coded.push((codes, total_bytes));
    }

    let mut sorted: Vec<(&[u8], usize)> = table.values().zip(0..).collect();
    sorted.sort_unstable();
    let mut ranks = vec![0; sorted.len()];
    sorted.iter().zip(0..).for_each(|((_, code), rank)| ranks[*code] = rank);
    let streams = [(stream::DATA, Position::Runs)];
    let mut values = encoder.sections(encoding::DICTIONARY_V2, streams, &coded, |group, sink| {
        let mut ranked = Vec::new();
        look_up(&ranks, &group.0, &mut ranked);
        sink.push_integers(0, &ranked, false);
        let range = extremes(&ranked);
        Summary::text(sorted[range.min as usize].0, sorted[range.max as usize].0, group.1)
    });

    let entries: Vec<&[u8]> = sorted.iter().map(|(value, _)| *value).collect();
    let mut lengths = Vec::new();
    write_integers(
        &entries.iter().map(|e| e.len() as i32).collect::<Vec<_>>(),
        false,
        Packing::Tight,
        &mut lengths,
    );
    for (kind, bytes) in [(stream::DICTIONARY_DATA, entries.concat()), (stream::LENGTH, lengths)] {
        let mut writer = StreamWriter::new(encoder.codec);
        writer.push_group(&bytes);
        values.streams.push(DataStream { kind, position: Position::None, writer });
    }
    values.encoding.dictionary_size = Some(entries.len() as u32);
    Some(values)
}

/// A dictionary pays if it has at most one entry for three values. Draws from that many entries
/// would by now have repeated about `seen² / (2 × entries)` times, so far fewer repeats settle it.
fn is_hopeless(distinct: usize, seen: usize, total: usize) -> bool {
    let most_entries = total / 3;
    let expected_repeats = (seen * seen / (2 * most_entries)).min(seen / 2);
    distinct > most_entries || (seen >= STEP_VALUES && seen - distinct < expected_repeats / 2)
}
