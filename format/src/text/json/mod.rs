//! JSON files whose objects are rows: one on each line, one after another, or all in an array.
//!
//! Numbers and dates go through the parsers of delimited text, so they keep every digit.

mod build;
mod scan;
mod shape;
mod write;

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use serde::de::IgnoredAny;
use skep_storage::ReadFile;
use skep_types::{Error, Field, Result, Type, arrow_schema};

use self::build::Builder;
pub(super) use self::scan::whole_objects;
use self::shape::Shape;
pub(super) use self::write::{write_object, write_value};
use super::chunks::{Body, Chunk, Framing};
use super::format::show_cell;
use super::source::Source;
use super::tokenizer::Cell;
use crate::{Pool, Split};

const MAX_BATCH_CELLS: usize = 1 << 20;
/// Unless the row has more bytes than this.
const MAX_ROW_VALUES: usize = 1 << 24;

/// JSON files whose columns were inferred together, from every row.
#[derive(Clone, Debug)]
pub struct JsonFiles {
    fields: Arc<[Field]>,
    /// Each file, and its number of rows.
    files: Arc<[(Arc<Body>, u64)]>,
}

/// What a pass over one chunk found.
#[derive(Default)]
struct Survey {
    shape: Shape,
    row_count: u64,
    /// The first and last bytes that are not white space.
    ends: Option<(u8, u8)>,
}

impl JsonFiles {
    /// Reads `files` once, on `pool`, to check them and learn their columns.
    pub fn infer(files: Vec<Arc<dyn ReadFile>>, pool: &Pool) -> Result<Self> {
        let open = |file| Ok(Body::new(Source::open(file, None)?, Framing::JsonObjects, 0, 0));
        let bodies: Vec<Arc<Body>> = files.into_iter().map(open).collect::<Result<_>>()?;
        let jobs = bodies.iter().enumerate().flat_map(|(number, body)| {
            body.chunks().map(move |chunk| {
                let body = body.clone();
                move || Ok::<_, Error>((number, survey(&body, &chunk()?)?))
            })
        });
        let (mut shape, mut row_counts) = (Shape::default(), vec![0; bodies.len()]);
        let mut ends: Vec<Option<(u8, u8)>> = vec![None; bodies.len()];
        for result in pool.ordered(jobs) {
            let (number, part) = result?;
            shape.merge(part.shape, 0);
            row_counts[number] += part.row_count;
            if let Some((first, last)) = part.ends {
                ends[number].get_or_insert((first, last)).1 = last;
            }
        }
        let path =
            |number: usize| bodies.get(number).map(|body| body.source.path().display().to_string());
        if let Some(number) =
            ends.iter().position(|ends| matches!(ends, Some((b'[', last)) if *last != b']'))
        {
            let path = path(number).unwrap_or_default();
            return Err(Error::invalid(format!(
                "`{path}` is cut short: its array has no closing `]`"
            )));
        }
        let Type::Struct(fields) = shape.data_type() else {
            let path = path(0).unwrap_or_default();
            return Err(Error::invalid(format!(
                "`{path}` has no keys to make columns of, or too many"
            )));
        };
        Ok(Self { fields: fields.into(), files: bodies.into_iter().zip(row_counts).collect() })
    }

    /// Every key of any row.
    pub fn fields(&self) -> &[Field] {
        &self.fields
    }

    /// The number of rows in the file at this position among those given.
    pub fn row_count(&self, file: usize) -> u64 {
        self.files[file].1
    }

    /// The rows of that file, with the fields at `columns`, which must differ.
    pub fn splits(&self, file: usize, columns: &[usize], pool: &Pool) -> Vec<Split> {
        let fields: Arc<[Field]> =
            columns.iter().map(|column| self.fields[*column].clone()).collect();
        let body = self.files[file].0.clone();
        self.files[file].0.splits(pool, move |chunk| {
            let (body, fields) = (body.clone(), fields.clone());
            let rows: Vec<Cell> = scan::records(&chunk.bytes).collect();
            let (mut done, mut batch_rows) = (0, (MAX_BATCH_CELLS / fields.len().max(1)).max(1));
            Box::new(std::iter::from_fn(move || {
                loop {
                    let next = &rows[done..rows.len().min(done + batch_rows)];
                    next.first()?;
                    match batch(&body, &chunk, next, &fields).transpose() {
                        None => batch_rows = next.len() / 2,
                        batch => {
                            done += next.len();
                            return batch;
                        }
                    }
                }
            }))
        })
    }
}

/// `None` if that many rows have too many values.
fn batch(
    body: &Body,
    chunk: &Chunk,
    rows: &[Cell],
    fields: &[Field],
) -> Result<Option<RecordBatch>> {
    let most_values =
        if let [row] = rows { MAX_ROW_VALUES.max(row.len()) } else { 4 * MAX_BATCH_CELLS };
    let mut builder =
        Builder { bytes: &chunk.bytes, refused: None, values_left: Some(most_values) };
    let arrays = builder.fields(rows, fields);
    match (builder.values_left, rows) {
        (None, [row]) => {
            let problem = format!(
                "is over the limit of {most_values} values, as each object in an array gets the \
                 keys of all the others; give them fewer different keys"
            );
            return Err(refusal(body, chunk, *row, &problem));
        }
        (None, _) => return Ok(None),
        _ => {}
    }
    if let Some(cell) = builder.refused {
        return Err(refusal(body, chunk, cell, "is not Unicode, or is out of range; correct it"));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(Some(RecordBatch::try_new_with_options(arrow_schema(fields), arrays?, &options)?))
}

fn survey(body: &Body, chunk: &Chunk) -> Result<Survey> {
    let (bytes, mut survey) = (&chunk.bytes[..], Survey::default());
    for row in scan::records(bytes) {
        let text = row.text(bytes);
        if text[0] != b'{' {
            return Err(refusal(body, chunk, row, "is not a JSON object, which each row must be"));
        }
        if let Err(error) = check(text) {
            let lines =
                text.split_inclusive(|byte| *byte == b'\n').take(error.line().saturating_sub(1));
            let at = lines.map(<[u8]>::len).sum::<usize>() + error.column().saturating_sub(1);
            let rest = Cell::new((row.start() + at).min(row.end() - 1), row.end());
            let (message, place) = (error.to_string(), " at line ");
            let problem =
                format!("is not valid JSON: {}", message.split(place).next().unwrap_or(&message));
            return Err(refusal(body, chunk, rest, &problem));
        }
        survey
            .shape
            .add(bytes, row, 0)
            .map_err(|(cell, problem)| refusal(body, chunk, cell, problem))?;
        survey.row_count += 1;
    }
    let trimmed = bytes.trim_ascii();
    survey.ends = trimmed.first().copied().zip(trimmed.last().copied());
    Ok(survey)
}

/// Python writes `NaN` and `Infinity` bare. They are checked as numbers of their length.
fn check(text: &[u8]) -> serde_json::Result<IgnoredAny> {
    serde_json::from_slice(text).or_else(|_| {
        let mut plain = text.to_vec();
        for word in ["NaN", "Infinity"] {
            for at in memchr::memmem::find_iter(text, word) {
                let is_apart = !text[at - 1].is_ascii_alphanumeric() && text[at - 1] != b'.';
                if is_apart
                    && !text
                        .get(at + word.len())
                        .is_some_and(|next| next.is_ascii_alphanumeric() || *next == b'.')
                {
                    plain[at..at + word.len()].fill(b'1');
                }
            }
        }
        serde_json::from_slice(&plain)
    })
}

fn refusal(body: &Body, chunk: &Chunk, cell: Cell, problem: &str) -> Error {
    let place = body.source.place(chunk.offset + cell.start() as u64);
    Error::invalid(format!("{place}: {} {problem}", show_cell(cell.text(&chunk.bytes))))
}
