//! The table properties that tune maintenance.

use std::str::FromStr;
use std::time::Duration;

use skep_types::{Error, Result, TableDefinition};

const RETENTION: &str = "skep.history.retention";
const NO_AUTO_COMPACTION: &str = "no_auto_compaction";
const DELTA_COUNT: &str = "compactorthreshold.hive.compactor.delta.num.threshold";
const DEAD_SHARE: &str = "compactorthreshold.hive.compactor.delta.pct.threshold";

/// How a table is maintained.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    /// Whether it is compacted without being asked. Inline commits are flushed either way.
    pub automatic: bool,
    /// This many deltas of about one size are merged.
    pub fan_in: usize,
    /// A partition gets a new base when more than this share of its rows is dead.
    pub dead_share: f64,
    /// How long an old version stays readable.
    pub retention: Duration,
}

impl Settings {
    /// Reads a table's properties, and refuses a value that means nothing.
    pub fn of(definition: &TableDefinition) -> Result<Self> {
        fn read<T>(
            definition: &TableDefinition,
            key: &str,
            expected: &str,
            parse: fn(&str) -> Option<T>,
        ) -> Result<Option<T>> {
            let parsed = definition.property(key).map(|text| {
                parse(&text.trim().to_lowercase()).ok_or_else(|| {
                    Error::invalid(format!(
                        "the property `{key}` is '{text}', and must be {expected}"
                    ))
                })
            });
            parsed.transpose()
        }
        let count = |text: &str| usize::from_str(text).ok().filter(|count| *count > 0);
        let share = |text: &str| f64::from_str(text).ok().filter(|share| *share >= 0.0);
        Ok(Self {
            automatic: read(definition, NO_AUTO_COMPACTION, "true or false", |text| {
                text.parse().ok()
            })? != Some(true),
            fan_in: read(definition, DELTA_COUNT, "a whole number above 0", count)?
                .map_or(6, |count| count.max(2)),
            dead_share: read(definition, DEAD_SHARE, "a share such as 0.2", share)?.unwrap_or(0.15),
            retention: read(
                definition,
                RETENTION,
                "a time such as '7 days' or '36 hours'",
                parse_duration,
            )?
            .unwrap_or(Duration::from_hours(7 * 24)),
        })
    }
}

fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.strip_prefix("interval").unwrap_or(text).trim_start();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let number: u32 = number.parse().ok()?;
    let seconds: u64 = match unit.trim_start() {
        "" if number == 0 => 0,
        "s" | "second" | "seconds" => 1,
        "m" | "min" | "minute" | "minutes" => 60,
        "h" | "hour" | "hours" => 3600,
        "d" | "day" | "days" => 86_400,
        "w" | "week" | "weeks" => 7 * 86_400,
        _ => return None,
    };
    Some(Duration::from_secs(seconds * u64::from(number)))
}
