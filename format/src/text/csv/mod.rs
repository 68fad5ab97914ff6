//! `read_csv`: finds the layout and the types of files that come with no description.

mod evidence;
mod layout;
mod options;
mod verdict;

use std::sync::Arc;

use hashbrown::HashMap;
use skep_storage::ReadFile;
use skep_types::{Error, Field, Result, Type, fold_name, same_name, suggestion};

pub(super) use self::evidence::Evidence;
use self::layout::Layout;
pub(super) use self::layout::{Head, Row};
pub use self::options::CsvOptions;
use self::verdict::Judge;
use super::block::Block;
use super::chunks::PendingChunk;
use super::column::NullMarkers;
use super::format::show_cell;
use super::reader::TextFile;
use crate::Pool;

/// Types rest on every row up to this much text, so that a late odd value is no surprise.
const SURVEYED_BYTES: u64 = 1 << 30;

/// CSV files whose columns were inferred together. Columns match across files by name.
#[derive(Clone, Debug)]
pub struct CsvFiles {
    /// Every column of any file.
    pub fields: Vec<Field>,
    /// The files that are not empty, each with its position among those given.
    pub files: Vec<(usize, TextFile)>,
    /// What was assumed, in words for the user.
    pub notes: Vec<String>,
    /// The number of rows, if all were counted.
    pub row_count: Option<u64>,
}

/// What a pass over some rows of one file found.
#[derive(Default)]
struct Survey {
    columns: Vec<Evidence>,
    row_count: u64,
    empty_rows: usize,
    size_bytes: u64,
    /// The offset and the first cell that is not empty of the last row.
    last_row: Option<(u64, Vec<u8>)>,
}

impl CsvFiles {
    /// Reads `files` once, on `pool`, to learn what `options` leaves open.
    pub fn infer(files: Vec<Arc<dyn ReadFile>>, options: &CsvOptions, pool: &Pool) -> Result<Self> {
        let first_path =
            files.first().map(|file| file.path().display().to_string()).unwrap_or_default();
        let layouts = pool.map(files, |file| Layout::of(file, options));
        let (mut numbers, mut files, mut unnamed_tails, mut notes) =
            (vec![], vec![], vec![], vec![]);
        for (number, layout) in layouts.into_iter().enumerate() {
            let Some(layout) = layout? else { continue };
            // Many files tend to be alike, and one remark on them is enough.
            if notes.is_empty() {
                notes = layout.notes;
            }
            numbers.push(number);
            files.push(layout.file);
            unnamed_tails.push(layout.unnamed_tail);
        }
        if files.is_empty() {
            return Err(Error::invalid(format!("`{first_path}` is empty, so it has no columns")));
        }
        let (surveys, is_complete) = survey_all(&files, options, pool)?;
        let row_count = surveys.iter().map(|survey| survey.row_count).sum();
        let empty_rows: usize = surveys.iter().map(|survey| survey.empty_rows).sum();
        if empty_rows > 0 {
            notes.push(format!(
                "left out rows with no value ({empty_rows}); empty_rows => 'keep' keeps them"
            ));
        }

        let (mut names, mut columns, mut positions) = (Vec::new(), Vec::new(), HashMap::new());
        for ((file, unnamed_tail), mut survey) in files.iter_mut().zip(unnamed_tails).zip(surveys) {
            if is_complete && options.footer_lines.is_none() {
                refuse_totals(file, &survey)?;
            }
            // A delimiter at the end of each line makes no column.
            survey.columns.resize_with(file.fields.len(), Evidence::default);
            let unused = survey
                .columns
                .iter()
                .rev()
                .take(unnamed_tail)
                .take_while(|c| c.is_empty() && !c.has_null_marker);
            let unused = if survey.row_count > 0 { unused.count() } else { 0 };
            file.fields = file.fields[..file.fields.len() - unused].into();
            for (field, evidence) in file.fields.iter().zip(survey.columns) {
                let position = *positions.entry(fold_name(&field.name)).or_insert_with(|| {
                    names.push(field.name.clone());
                    columns.push(Evidence::default());
                    names.len() - 1
                });
                columns[position].merge(evidence);
            }
        }

        let given = given_types(&names, options)?;
        let mut judge = Judge::new(&files, &columns, options);
        let verdicts = (0..names.len()).map(|at| judge.column(&names[at], &columns[at], given[at]));
        let (types, spellings): (Vec<_>, Vec<_>) = verdicts.collect::<Result<_>>()?;
        notes.extend(judge.notes);
        let fields: Vec<Field> =
            names.into_iter().zip(types).map(|(n, t)| Field::new(n, t)).collect();
        for file in &mut files {
            let own: Vec<usize> =
                file.fields.iter().map(|field| positions[&fold_name(&field.name)]).collect();
            file.fields = own.iter().map(|at| fields[*at].clone()).collect();
            file.spellings = own.iter().map(|at| spellings[*at].clone()).collect();
            file.fields.iter().try_for_each(|field| file.format.check_depth(&field.data_type))?;
        }
        let counts_all = is_complete && options.on_error != super::OnError::Skip;
        let files = numbers.into_iter().zip(files).collect();
        Ok(Self { fields, files, notes, row_count: counts_all.then_some(row_count) })
    }
}

fn given_types<'a>(names: &[String], options: &'a CsvOptions) -> Result<Vec<Option<&'a Type>>> {
    let mut given = vec![options.reads_all_as_text.then_some(&Type::String); names.len()];
    for (name, data_type) in &options.types {
        data_type.validate()?;
        let position = names.iter().position(|own| same_name(own, name)).ok_or_else(|| {
            let hint = suggestion(name, names.iter().map(String::as_str));
            Error::NotFound(format!(
                "types => names `{name}`, but the file has no such column{hint}"
            ))
        })?;
        given[position] = Some(data_type);
    }
    Ok(given)
}

/// A survey of each file, and whether they cover every row.
fn survey_all(
    files: &[TextFile],
    options: &CsvOptions,
    pool: &Pool,
) -> Result<(Vec<Survey>, bool)> {
    let shared = Arc::new(options.clone());
    let chunks = files.iter().enumerate().flat_map(|(number, file)| {
        file.body.chunks().map(move |chunk| (number, file.clone(), chunk))
    });
    let jobs = chunks.map(|(number, file, chunk)| {
        let options = shared.clone();
        move || Ok::<_, Error>((number, survey(number, &file, chunk, &options)?))
    });
    let mut surveys: Vec<Survey> = files.iter().map(|_| Survey::default()).collect();
    let mut size_bytes = 0;
    for result in pool.ordered(jobs) {
        let (number, part) = result?;
        size_bytes += part.size_bytes;
        if size_bytes > SURVEYED_BYTES {
            return Ok((surveys, false));
        }
        let whole = &mut surveys[number];
        whole.columns.resize_with(part.columns.len(), Evidence::default);
        whole.columns.iter_mut().zip(part.columns).for_each(|(whole, part)| whole.merge(part));
        whole.row_count += part.row_count;
        whole.empty_rows += part.empty_rows;
        whole.last_row = part.last_row.or(whole.last_row.take());
    }
    Ok((surveys, true))
}

fn survey(
    number: usize,
    file: &TextFile,
    chunk: PendingChunk,
    options: &CsvOptions,
) -> Result<Survey> {
    let (chunk, width) = (chunk()?, file.fields.len());
    let (columns, size_bytes) = (vec![Evidence::default(); width], chunk.bytes.len() as u64);
    let mut survey = Survey { columns, size_bytes, ..Survey::default() };
    let mut block = Block::new(chunk, file);
    while block.refill(file)? {
        let (bytes, nulls) = (block.bytes(), NullMarkers::of(&file.format));
        for (column, evidence) in survey.columns.iter_mut().enumerate() {
            evidence.add_all(bytes, block.column(column), (number, block.offset), nulls, options);
        }
        survey.row_count += block.row_count() as u64;
        let mut last_cells = (0..width).filter_map(|column| block.column(column).last());
        let label = last_cells.find(|cell| cell.len() > 0);
        survey.last_row =
            label.map(|cell| (block.offset + cell.start() as u64, cell.text(bytes).into()));
    }
    survey.empty_rows = block.empty_rows;
    Ok(survey)
}

/// A spreadsheet's row of sums would silently double every sum.
fn refuse_totals(file: &TextFile, survey: &Survey) -> Result<()> {
    let Some((offset, label)) = &survey.last_row else { return Ok(()) };
    let word = String::from_utf8_lossy(label).trim().trim_end_matches(':').to_lowercase();
    let has_sums = survey.row_count > 1 && survey.columns.iter().any(|column| column.numbers > 1);
    if has_sums && ["total", "totals", "grand total", "sum"].contains(&word.as_str()) {
        return Err(Error::invalid(format!(
            "{}: the last row starts with {}, like a row of totals; \
             give footer => 1 to leave it out, or footer => 0 to keep it",
            file.body.source.place(*offset),
            show_cell(label)
        )));
    }
    Ok(())
}
