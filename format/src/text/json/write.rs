//! Spells values as JSON, with every digit. What JSON lacks, such as NaN or a date, is a string.

use std::io::Write;

use skep_types::Result;

use crate::text::values::{Leaf, Shape, Values};

pub(in crate::text) fn write_value(
    values: &Values,
    row: usize,
    scratch: &mut String,
    out: &mut Vec<u8>,
) -> Result<()> {
    if values.is_null(row) {
        out.extend(b"null");
        return Ok(());
    }
    match &values.shape {
        Shape::Leaf(leaf) => {
            let text = leaf.spell(row, scratch)?;
            let is_literal = matches!(leaf, Leaf::Literal(_) | Leaf::Duration(..));
            match is_literal && text != "NaN" && !text.ends_with("Infinity") {
                true => out.extend(text.as_bytes()),
                false => write_string(text.as_bytes(), out),
            }
            Ok(())
        }
        Shape::List(ranges, items) => write_all(b"[]", ranges.of(row), out, |item, out| {
            write_value(items, item, scratch, out)
        }),
        Shape::Map(ranges, keys, values) => write_all(b"{}", ranges.of(row), out, |entry, out| {
            let start = out.len();
            write_value(keys, entry, scratch, out)?;
            if out[start] != b'"' {
                let key = out.split_off(start);
                write_string(&key, out);
            }
            out.push(b':');
            write_value(values, entry, scratch, out)
        }),
        Shape::Struct(fields) => write_object(fields, row, scratch, out),
        Shape::Union(unions, members) => {
            let member = &members[unions.type_id(row) as usize];
            write_value(member, unions.value_offset(row), scratch, out)
        }
    }
}

pub(in crate::text) fn write_object(
    fields: &[(&str, Values)],
    row: usize,
    scratch: &mut String,
    out: &mut Vec<u8>,
) -> Result<()> {
    write_all(b"{}", fields, out, |(name, values), out| {
        write_string(name.as_bytes(), out);
        out.push(b':');
        write_value(values, row, scratch, out)
    })
}

fn write_all<T>(
    brackets: &[u8; 2],
    items: impl IntoIterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    out.push(brackets[0]);
    for (position, item) in items.into_iter().enumerate() {
        if position > 0 {
            out.push(b',');
        }
        write(item, out)?;
    }
    out.push(brackets[1]);
    Ok(())
}

fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    for byte in text {
        match byte {
            b'"' | b'\\' => out.extend([b'\\', *byte]),
            b'\n' => out.extend(br"\n"),
            0..0x20 => write!(out, "\\u{byte:04x}").expect("a vector takes any bytes"),
            _ => out.push(*byte),
        }
    }
    out.push(b'"');
}
