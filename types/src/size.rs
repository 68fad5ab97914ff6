//! Sizes as people type them.

use crate::{Error, Result};

/// The bytes in a size such as `512MB` or `1.5 GiB`. Each unit is 1,024 of the one before.
///
/// ```
/// assert_eq!(skep_types::parse_size("512MB")?, 512 << 20);
/// assert_eq!(skep_types::parse_size("1.5 gib")?, 3 << 29);
/// assert_eq!(skep_types::parse_size("4096")?, 4096);
/// assert!(["", "0", "-1G", "1,5G", "lots", "1e99", "9999999999T"]
///     .iter()
///     .all(|size| skep_types::parse_size(size).is_err()));
/// # Ok::<(), skep_types::Error>(())
/// ```
pub fn parse_size(text: &str) -> Result<usize> {
    let size = text.trim().to_ascii_lowercase();
    let number = size.trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let power = match &size[number.len()..] {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(1),
        "m" | "mb" | "mib" => Some(2),
        "g" | "gb" | "gib" => Some(3),
        "t" | "tb" | "tib" => Some(4),
        _ => None,
    };
    let parts = number.trim_end().parse::<f64>().ok().zip(power);
    match parts.map(|(number, power)| number * 1024_f64.powi(power)) {
        Some(bytes) if (1.0..isize::MAX as f64).contains(&bytes) => Ok(bytes as usize),
        _ => Err(Error::invalid(format!("'{text}' is not a size; write it like 512MB or 4GB"))),
    }
}
