//! The kinds of value seen at one place in many JSON documents, and the type that holds them all.

use hashbrown::HashMap;
use skep_types::{Field, MAX_TYPE_DEPTH, Type, fold_name};

use super::scan;
use crate::text::csv::{CsvOptions, Evidence};
use crate::text::tokenizer::Cell;

/// An inner object with more keys than this is taken for a map.
const MAX_STRUCT_FIELDS: usize = 200;
/// As many as a table may have.
const MAX_COLUMNS: usize = 20_000;

/// The positions of names, which match in any case.
#[derive(Debug, Default)]
pub(super) struct Names {
    names: Vec<String>,
    positions: HashMap<String, usize>,
}

impl Names {
    pub fn of(fields: &[Field]) -> Self {
        let mut names = Self::default();
        fields.iter().for_each(|field| _ = names.add(&field.name));
        names
    }

    /// Objects mostly list their keys in one order, so the `likely` position is tried first.
    pub fn find(&self, name: &str, likely: usize) -> Option<usize> {
        match self.names.get(likely) {
            Some(own) if own == name => Some(likely),
            _ => self.positions.get(&fold_name(name)).copied(),
        }
    }

    fn add(&mut self, name: &str) -> usize {
        self.positions.insert(fold_name(name), self.names.len());
        self.names.push(name.into());
        self.names.len() - 1
    }
}

#[derive(Debug, Default)]
pub(super) struct Shape {
    /// Of numbers, booleans, and the strings that spell a date or a number that JSON lacks.
    scalars: Evidence,
    has_text: bool,
    items: Option<Box<Shape>>,
    object: Option<Box<Object>>,
}

#[derive(Debug)]
enum Object {
    /// Each field's shape, and the number of the last object that had it.
    Struct {
        names: Names,
        fields: Vec<(Shape, u64)>,
        count: u64,
    },
    Map(Box<Shape>),
}

/// A value that no table can hold, and why.
pub(super) type Misfit = (Cell, &'static str);

impl Shape {
    /// Adds the well-formed value at `cell`, which lies within `depth` others.
    pub fn add(&mut self, bytes: &[u8], cell: Cell, depth: usize) -> Result<(), Misfit> {
        if depth > MAX_TYPE_DEPTH {
            return Err((cell, "is nested too deeply"));
        }
        match cell.text(bytes) {
            b"null" => {}
            [b'{', ..] => self.add_object(bytes, cell, depth)?,
            [b'[', ..] => {
                let items = self.items.get_or_insert_default();
                scan::inside(bytes, cell).try_for_each(|item| items.add(bytes, item, depth + 1))?;
            }
            _ if self.has_text => {}
            [b'"', text @ .., b'"'] => match text {
                b"NaN" | b"Infinity" | b"-Infinity" | [_, _, _, _, b'-', _, _, b'-', _, _, ..] => {
                    self.add_scalar(text)
                }
                _ => self.has_text = true,
            },
            literal => self.add_scalar(literal),
        }
        Ok(())
    }

    fn add_scalar(&mut self, text: &[u8]) {
        self.scalars.add(text, (0, 0), &CsvOptions::default());
        self.has_text |= self.scalars.words > 0;
    }

    fn object(&mut self) -> &mut Object {
        let empty = || Object::Struct { names: Names::default(), fields: Vec::new(), count: 0 };
        self.object.get_or_insert_with(|| Box::new(empty()))
    }

    fn add_object(&mut self, bytes: &[u8], cell: Cell, depth: usize) -> Result<(), Misfit> {
        let object = self.object();
        if let Object::Struct { count, .. } = object {
            *count += 1;
        }
        for (likely, (key, value)) in scan::members(bytes, cell).enumerate() {
            let name = scan::text(bytes, key).ok_or((key, "is not Unicode"))?;
            let (shape, is_repeat) = object.member(&name, likely, depth);
            shape.add(bytes, value, depth + 1)?;
            match (is_repeat, depth) {
                (true, 0) => return Err((key, "is in its row twice, and names match in any case")),
                (true, _) => object.become_map(depth),
                (false, 0) if matches!(object, Object::Map(_)) => {
                    return Err((key, "is one column too many"));
                }
                (false, _) => {}
            }
        }
        Ok(())
    }

    pub fn merge(&mut self, other: Self, depth: usize) {
        self.scalars.merge(other.scalars);
        self.has_text |= other.has_text;
        if let Some(items) = other.items {
            self.items.get_or_insert_default().merge(*items, depth + 1);
        }
        match other.object.map(|object| *object) {
            Some(Object::Struct { names, fields, .. }) => {
                let object = self.object();
                for (likely, (name, (shape, _))) in names.names.iter().zip(fields).enumerate() {
                    object.member(name, likely, depth).0.merge(shape, depth + 1);
                }
            }
            Some(Object::Map(values)) => {
                let object = self.object();
                object.become_map(depth);
                object.member("", 0, depth).0.merge(*values, depth + 1);
            }
            None => {}
        }
    }

    /// Values of mixed kinds are text: a string as itself, and anything else as its JSON.
    pub fn data_type(&self) -> Type {
        let scalars = &self.scalars;
        match (&self.items, self.object.as_deref(), scalars.is_empty()) {
            _ if self.has_text => Type::String,
            (Some(items), None, true) => Type::Array(Box::new(items.data_type())),
            (None, Some(Object::Map(values)), true) => {
                Type::Map(Box::new(Type::String), Box::new(values.data_type()))
            }
            (None, Some(Object::Struct { names, fields, .. }), true) if !fields.is_empty() => {
                let field = |(name, (shape, _)): (&String, &(Self, u64))| {
                    Field::new(name, shape.data_type())
                };
                Type::Struct(names.names.iter().zip(fields).map(field).collect())
            }
            (None, None, _) if scalars.is_all(scalars.numbers) => scalars.with_point.data_type(),
            (None, None, _) if scalars.is_all(scalars.moments) => scalars.moment_type(),
            (None, None, _) if scalars.is_all(scalars.booleans) => Type::Boolean,
            _ => Type::String,
        }
    }
}

impl Object {
    /// The shape of the values of `name`, and whether the present object has had that key before.
    fn member(&mut self, name: &str, likely: usize, depth: usize) -> (&mut Shape, bool) {
        let most_fields = if depth == 0 { MAX_COLUMNS } else { MAX_STRUCT_FIELDS };
        if matches!(self, Self::Struct { names, fields, .. } if fields.len() == most_fields && names.find(name, likely).is_none())
        {
            self.become_map(depth);
        }
        match self {
            Self::Map(values) => (values, false),
            Self::Struct { names, fields, count } => {
                let position = names.find(name, likely).unwrap_or_else(|| {
                    fields.push(Default::default());
                    names.add(name)
                });
                let (shape, last_seen) = &mut fields[position];
                (shape, std::mem::replace(last_seen, *count) == *count)
            }
        }
    }

    fn become_map(&mut self, depth: usize) {
        if let Self::Struct { fields, .. } = self {
            let mut values = Shape::default();
            fields.drain(..).for_each(|(shape, _)| values.merge(shape, depth + 1));
            *self = Self::Map(values.into());
        }
    }
}
