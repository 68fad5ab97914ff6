//! The libraries' functions whose arguments Hive converts, and Hive's that Skep does not have.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, cast};

use super::{Call, library};

#[derive(Clone, Copy)]
pub(super) enum Argument {
    Text,
    Number,
    BigInt,
    Int,
    Date,
    Timestamp,
}

use Argument::*;

/// Names, and what their arguments become. The last kind stands for all that follow.
pub(super) const SIGNATURES: [(&str, &[Argument]); 9] = [
    (
        "ascii base64 btrim concat concat_ws crc32 find_in_set instr length levenshtein lower ltrim \
         md5 octet_length parse_url quote replace rtrim sha1 soundex translate unbase64 unhex upper",
        &[Text],
    ),
    ("left lpad repeat right rpad", &[Text, BigInt, Text]),
    ("sha2", &[Text, Int]),
    ("split_part substring_index", &[Text, Text, BigInt]),
    ("space", &[Int]),
    ("abs acos asin atan cbrt cos degrees exp pmod radians signum sin tan", &[Number]),
    ("bin", &[BigInt]),
    ("next_day", &[Date, Text]),
    ("from_utc_timestamp to_utc_timestamp", &[Timestamp, Text]),
];

/// Calls the function of the libraries that has the call's name.
pub(super) fn converted(call: &Call) -> Result<Expr> {
    let lists_it = |(names, _): &&(&str, _)| names.split(' ').any(|name| name == call.name);
    let kinds = SIGNATURES.iter().find(lists_it).map_or(&[Text][..], |(_, kinds)| kinds);
    let arguments = (0..call.takes(1..=usize::MAX)?).map(|at| {
        Ok(match kinds[at.min(kinds.len() - 1)] {
            Text => call.text_or_bytes(at),
            Number => call.number(at)?.expr,
            BigInt => call.integer(at)?,
            Int => cast(call.integer(at)?, DataType::Int32),
            Date => call.date(at)?,
            Timestamp if call.type_of(at).is_integer() => {
                let millis = library("to_timestamp_millis", [call.integer(at)?]);
                cast(millis, super::kernel::TIMESTAMP)
            }
            Timestamp => call.timestamp(at)?,
        })
    });
    Ok(library(call.name, arguments.collect::<Result<Vec<_>>>()?))
}

/// What to do instead, if `name` is a function of Hive's that is left out.
pub(crate) fn left_out(name: &str) -> Option<&'static str> {
    Some(match name {
        "reflect" | "reflect2" | "java_method" => "there is no JVM",
        "current_user" | "logged_in_user" => "a warehouse has no users; the shell has ${env:USER}",
        "aes_encrypt" | "aes_decrypt" => "encrypt in the program that loads the rows",
        "sentences" | "ngrams" | "context_ngrams" => "use split and explode",
        "histogram_numeric" => "group by width_bucket",
        "percentile_disc" => "use percentile, or cume_dist in a subquery",
        "in_file" => "use IN with a subquery of read_csv",
        "create_union" | "extract_union" => "read a UNIONTYPE with union_tag and union_extract",
        "surrogate_key" => "use uuid(), or row_number()",
        "replicate_rows" => "explode an array_repeat",
        _ if name.starts_with("xpath") => "use regexp_extract",
        _ => return None,
    })
}
