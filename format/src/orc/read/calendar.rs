//! Other writers' time zones and calendars.

use chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, Offset, TimeZone};
use chrono_tz::{OffsetComponents, Tz};
use skep_types::{Error, Result};

use crate::orc::schema::EPOCH_SECONDS;

pub const SECONDS_PER_DAY: i64 = 86_400;

/// 1582-10-15. From this day on, the hybrid calendar is the Gregorian one.
pub const FIRST_GREGORIAN_DAY: i64 = -141_427;

/// 1900-01-01. Java's zones know nothing earlier, and use today's standard offset there.
const JAVA_HISTORY_START: i64 = -2_208_988_800;

/// The last year whose changes of offset `chrono-tz` lists.
const LAST_LISTED_YEAR: i32 = 2099;

/// The proleptic Gregorian day that has the same year, month and day as a day of the hybrid calendar.
pub fn proleptic_day(hybrid_day: i64) -> i64 {
    if hybrid_day >= FIRST_GREGORIAN_DAY {
        return hybrid_day;
    }
    // Count years from the Julian 0000-03-01, so that leap days come last. The Gregorian calendar
    // lacks that day in three centuries of four, and was two days behind at the start.
    let year = (4 * (hybrid_day + 719_470) + 3).div_euclid(1461);
    hybrid_day + 2 - year.div_euclid(100) + year.div_euclid(400)
}

/// The zone in which a stripe's timestamps were written.
#[derive(Clone, Copy)]
pub enum Zone {
    Fixed(i64),
    Named { zone: Tz, is_javas: bool },
}

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    /// Reads a Java zone id. A stripe that names none is taken to be in UTC.
    pub fn parse(id: &str, is_javas: bool) -> Result<Self> {
        let id = JAVA_SHORT_IDS.iter().find(|(short, _)| *short == id).map_or(id, |(_, long)| long);
        let offset = ["GMT", "UTC"].iter().find_map(|prefix| id.strip_prefix(prefix)).unwrap_or(id);
        if matches!(offset, "" | "Z" | "Etc/UTC" | "Etc/GMT") {
            return Ok(Self::UTC);
        }
        match (offset.parse::<FixedOffset>().ok(), id.parse()) {
            (Some(offset), _) => Ok(Self::Fixed(offset.local_minus_utc().into())),
            (_, Ok(zone)) => Ok(Self::Named { zone, is_javas }),
            _ => Err(Error::unsupported(format!("it was written in the unknown time zone `{id}`"))),
        }
    }

    pub fn is_utc(self) -> bool {
        matches!(self, Self::Fixed(0))
    }

    /// The Unix time at which 2015 began in this zone.
    pub fn epoch(self) -> i64 {
        EPOCH_SECONDS - self.offset(EPOCH_SECONDS - self.offset(EPOCH_SECONDS))
    }

    /// The seconds by which the wall clock is ahead of UTC at a Unix time.
    pub fn offset(self, instant: i64) -> i64 {
        let (zone, is_javas) = match self {
            Self::Fixed(offset) => return offset,
            Self::Named { zone, is_javas } => (zone, is_javas),
        };
        let time = |instant| DateTime::from_timestamp(instant, 0).unwrap_or_default().naive_utc();
        if is_javas && instant < JAVA_HISTORY_START {
            let latest = listed(time(i64::from(u32::MAX)));
            return zone.offset_from_utc_datetime(&latest).base_utc_offset().num_seconds();
        }
        zone.offset_from_utc_datetime(&listed(time(instant))).fix().local_minus_utc().into()
    }
}

/// The same time in a listed year that has the same calendar, as the last rules go on for ever.
fn listed(time: NaiveDateTime) -> NaiveDateTime {
    if time.year() <= LAST_LISTED_YEAR {
        return time;
    }
    let calendar =
        |year| NaiveDate::from_yo_opt(year, 1).map(|day| (day.weekday(), day.leap_year()));
    let twin = (LAST_LISTED_YEAR - 28..=LAST_LISTED_YEAR)
        .find(|year| calendar(*year) == calendar(time.year()));
    twin.and_then(|year| time.with_year(year)).unwrap_or(time)
}

/// The three-letter ids that Java still accepts.
const JAVA_SHORT_IDS: [(&str, &str); 28] = [
    ("ACT", "Australia/Darwin"),
    ("AET", "Australia/Sydney"),
    ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"),
    ("AST", "America/Anchorage"),
    ("BET", "America/Sao_Paulo"),
    ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"),
    ("CNT", "America/St_Johns"),
    ("CST", "America/Chicago"),
    ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"),
    ("ECT", "Europe/Paris"),
    ("EST", "-05:00"),
    ("HST", "-10:00"),
    ("IET", "America/Indiana/Indianapolis"),
    ("IST", "Asia/Kolkata"),
    ("JST", "Asia/Tokyo"),
    ("MIT", "Pacific/Apia"),
    ("MST", "-07:00"),
    ("NET", "Asia/Yerevan"),
    ("NST", "Pacific/Auckland"),
    ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"),
    ("PRT", "America/Puerto_Rico"),
    ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"),
    ("VST", "Asia/Ho_Chi_Minh"),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hybrid_days_keep_their_dates() {
        let days = [-141_427, -141_428, -354_280, -719_164].map(proleptic_day);
        assert_eq!(days, [-141_427, -141_438, -354_285, -719_162]);
    }

    #[test]
    fn java_zone_ids() {
        let hours = |id, instant| Zone::parse(id, true).unwrap().offset(instant) as f64 / 3600.0;
        let ids = ["", "UTC", "GMT+08:00", "GMT-03:30", "EST", "PST", "US/Pacific", "Etc/GMT+2"];
        assert_eq!(ids.map(|id| hours(id, 0)), [0.0, 0.0, 8.0, -3.5, -5.0, -8.0, -8.0, -2.0]);
        let (july_1800, july_4000) = (-5_349_024_000, 64_076_313_600);
        assert_eq!([july_1800, july_4000].map(|instant| hours("PST", instant)), [-8.0, -7.0]);
        assert!(Zone::parse("Mars/Olympus", true).is_err());
    }
}
