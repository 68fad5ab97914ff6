//! Chooses each column's type from its evidence.
//!
//! Invariant: a choice loses no digit and picks no meaning at random. Where a column allows two
//! readings, the other columns may settle it; failing that the user must.

use skep_types::{Error, Result, Type};

use super::CsvOptions;
use super::evidence::{Evidence, Example};
use crate::text::format::Spelling;
use crate::text::moment::DateOrder;
use crate::text::number::Marks;
use crate::text::reader::TextFile;

pub(super) struct Judge<'a> {
    files: &'a [TextFile],
    options: &'a CsvOptions,
    /// What the columns that allow only one reading agree on.
    usual_marks: Option<Marks>,
    usual_order: Option<DateOrder>,
    has_noted_missing_words: bool,
    pub notes: Vec<String>,
}

/// The one of two choices that is not refuted.
fn only<T>(a: (T, bool), b: (T, bool)) -> Option<T> {
    match (a, b) {
        ((choice, false), (_, true)) | ((_, true), (choice, false)) => Some(choice),
        _ => None,
    }
}

fn agreed<T: PartialEq>(mut choices: impl Iterator<Item = T>) -> Option<T> {
    choices.next().filter(|first| choices.all(|choice| choice == *first))
}

fn own_marks(column: &Evidence) -> Option<Marks> {
    only((Marks::Point, column.with_point.is_refuted), (Marks::Comma, column.with_comma.is_refuted))
}

fn own_order(column: &Evidence) -> Option<DateOrder> {
    let day_first = (DateOrder::DayFirst, column.refutes_day_first);
    only(day_first, (DateOrder::MonthFirst, column.refutes_month_first))
}

/// A spreadsheet counts days from 1899, which gives five digits from 1927 on.
fn may_be_serial_dates(name: &str, column: &Evidence) -> bool {
    let name = name.to_lowercase();
    let mut words = name.split(|character: char| !character.is_alphabetic());
    column.with_point.whole_digits == 5
        && (name.ends_with("date")
            || words.any(|word| ["date", "day", "dob", "at", "on"].contains(&word)))
}

impl<'a> Judge<'a> {
    pub fn new(files: &'a [TextFile], columns: &[Evidence], options: &'a CsvOptions) -> Self {
        let clean = || columns.iter().filter(|column| column.words + column.codes == 0);
        // Points alone, as in 10.100.200.250, are no sign of decimal commas.
        let shown_marks = |column: &Evidence| {
            own_marks(column).filter(|marks| *marks == Marks::Point || column.first_comma.is_some())
        };
        let usual_marks = agreed(clean().filter_map(shown_marks));
        let usual_order = agreed(clean().filter_map(own_order));
        Self {
            files,
            options,
            usual_marks,
            usual_order,
            has_noted_missing_words: false,
            notes: Vec::new(),
        }
    }

    /// The type of the column `name`, which is `given` or else inferred, and how it is spelled.
    pub fn column(
        &mut self,
        name: &str,
        evidence: &Evidence,
        given: Option<&Type>,
    ) -> Result<(Type, Spelling)> {
        let mut spelling =
            Spelling { patterns: self.options.date_patterns.clone(), ..Spelling::default() };
        let mut inferred = Type::String;
        if given.map_or(evidence.is_all_numbers(), |given| given.to_arrow().is_numeric()) {
            let marks = self.marks(name, evidence, given.is_some())?;
            spelling.marks = marks.unwrap_or_default();
            inferred = match marks {
                Some(Marks::Comma) => evidence.with_comma.data_type(),
                Some(_) => evidence.with_point.data_type(),
                None => Type::String,
            };
        } else if given
            .map_or(evidence.is_all(evidence.moments), |given| given.to_arrow().is_temporal())
        {
            spelling.order = self.order(name, evidence)?;
            inferred = evidence.moment_type();
        } else if evidence.is_all(evidence.booleans) {
            inferred = Type::Boolean;
        }
        let data_type = given.cloned().unwrap_or(inferred);
        if let Some(word) = evidence.first_missing_word.as_ref().filter(|_| !data_type.is_text())
            && !std::mem::replace(&mut self.has_noted_missing_words, true)
        {
            self.note(name, word, "and its like were read as NULL, in any column that is not text");
        }
        if given.is_none() && data_type == Type::BigInt && may_be_serial_dates(name, evidence) {
            self.notes.push(format!(
                "column `{name}` has whole numbers; if they are a spreadsheet's dates, \
                 date_add('1899-12-30', `{name}`) gives the days"
            ));
        }
        spelling.has_missing_words = self.options.nulls.is_empty();
        match evidence.first_word.as_ref().filter(|_| given.is_none()) {
            Some(word) if evidence.amounts == evidence.words => {
                self.note(
                    name,
                    word,
                    "is more than a number, so the column is text; remove the rest, and CAST it",
                );
            }
            Some(word) if evidence.typed() >= evidence.words => {
                let remedies = "correct it, or give nulls =>, or types => with on_error => 'null'";
                self.note(
                    name,
                    word,
                    &format!("made the column text, unlike its other cells; {remedies}"),
                );
            }
            _ => {}
        }
        Ok((data_type, spelling))
    }

    /// `None` if the column is better left as text.
    fn marks(
        &mut self,
        name: &str,
        evidence: &Evidence,
        is_numeric: bool,
    ) -> Result<Option<Marks>> {
        if self.options.marks.is_some() {
            let is_refuted = |marks: &Marks| match marks {
                Marks::Comma => evidence.with_comma.is_refuted,
                _ => evidence.with_point.is_refuted,
            };
            return Ok(self.options.marks.filter(|marks| is_numeric || !is_refuted(marks)));
        }
        let delimiter = self.files[0].format.syntax.delimiter;
        let Some(comma) = &evidence.first_comma else {
            let doubtful =
                evidence.first_doubtful_point.as_ref().filter(|_| !evidence.with_comma.is_refuted);
            match (doubtful, self.usual_marks) {
                (Some(point), Some(Marks::Comma)) => {
                    self.note(
                        name,
                        point,
                        "was read as thousands, since other columns have decimal commas",
                    );
                    return Ok(Some(Marks::Comma));
                }
                (Some(point), None) if delimiter == b';' && !evidence.with_point.is_refuted => {
                    self.note(
                        name,
                        point,
                        "was read as a fraction; decimal => ',' reads it as thousands",
                    );
                }
                _ => {}
            }
            return Ok((!evidence.with_point.is_refuted).then_some(Marks::Point));
        };
        let is_mixed = evidence.with_point.is_refuted && evidence.with_comma.is_refuted;
        // Between commas, "1,2" is as likely a list as a fraction.
        let marks = own_marks(evidence).or(self.usual_marks);
        let marks =
            marks.filter(|marks| !is_mixed && (*marks == Marks::Point || delimiter != b','));
        let problem = match marks {
            Some(Marks::Comma) => "was read with a decimal comma",
            Some(_) => "was read with commas between thousands",
            None if is_mixed => "has other marks than the column's other numbers, so it stays text",
            None => {
                let problem = format!(
                    "can be read in more than one way; give decimal => ',' if the comma starts a \
                     fraction, decimal => '.' if it groups thousands, or types => '{name} string'"
                );
                return Err(Error::invalid(self.message(name, comma, &problem)));
            }
        };
        self.note(name, comma, problem);
        Ok(marks)
    }

    fn order(&mut self, name: &str, evidence: &Evidence) -> Result<Option<DateOrder>> {
        let Some(date) = &evidence.first_doubtful_date else {
            return Ok(Some(DateOrder::DayFirst));
        };
        let is_mixed = evidence.refutes_day_first && evidence.refutes_month_first;
        let order = own_order(evidence).or(self.usual_order).filter(|_| !is_mixed);
        let problem = match order {
            Some(DateOrder::DayFirst) => "was read as day, month and year",
            Some(DateOrder::MonthFirst) => "was read as month, day and year",
            None => {
                let mark = if date.shown.contains('/') { '/' } else { '-' };
                let problem = format!(
                    "is among dates that leave open whether the day or the month comes first; \
                     give date_format => '%d{mark}%m{mark}%Y' or '%m{mark}%d{mark}%Y'"
                );
                return Err(Error::invalid(self.message(name, date, &problem)));
            }
        };
        self.note(name, date, problem);
        Ok(order)
    }

    fn note(&mut self, name: &str, example: &Example, remark: &str) {
        self.notes.push(self.message(name, example, remark));
    }

    fn message(&self, name: &str, example: &Example, remark: &str) -> String {
        let place = self.files[example.place.0].body.source.place(example.place.1);
        format!("{place}, column `{name}`: {} {remark}", example.shown)
    }
}
