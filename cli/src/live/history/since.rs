//! The value of `--since`.

use std::str::FromStr;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

#[derive(Clone)]
pub enum Since {
    Ago(Span),
    Instant(Timestamp),
    /// On the user's clock. A date alone is its midnight.
    Local(DateTime),
}

impl FromStr for Since {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // jiff would read 03:12:00 as a length of time, where a user may well mean a time of day.
        let ago = text.parse().ok().filter(|_| !text.contains(':')).map(Self::Ago);
        (text.parse().ok().map(Self::Instant))
            .or_else(|| text.parse().ok().map(Self::Local))
            .or(ago)
            .ok_or("expected a length of time like 90m or 7d, or a time like 2030-01-31 or \"2030-01-31 03:00\"")
    }
}

impl Since {
    pub fn resolve(&self, now: Timestamp, zone: &TimeZone) -> Result<Timestamp, String> {
        let time = match self {
            Self::Ago(span) => now.to_zoned_datetime(zone.clone()).checked_sub(span.abs()).map(|time| time.timestamp()),
            Self::Instant(time) => Ok(*time),
            Self::Local(time) => zone.to_timestamp(*time),
        };
        match time {
            Ok(time) if time <= now => Ok(time),
            Ok(time) => Err(format!("is {time}, which is still to come")),
            Err(error) => Err(format!("is out of range: {error}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(text: &str) -> Result<String, String> {
        let (now, zone) = ("2030-01-31T12:00:00Z".parse().unwrap(), TimeZone::fixed(jiff::tz::offset(2)));
        Ok(text.parse::<Since>()?.resolve(now, &zone)?.to_string())
    }

    #[test]
    fn lengths_count_back_from_now_and_times_are_local_unless_they_say() {
        for (text, expected) in [
            ("90m", "2030-01-31T10:30:00Z"),
            ("7d", "2030-01-24T12:00:00Z"),
            ("2 hours ago", "2030-01-31T10:00:00Z"),
            ("2030-01-31", "2030-01-30T22:00:00Z"),
            ("2030-01-31 03:00", "2030-01-31T01:00:00Z"),
            ("2030-01-31T03:00:00Z", "2030-01-31T03:00:00Z"),
        ] {
            assert_eq!(resolve(text).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn what_is_unclear_or_impossible_is_refused() {
        for text in ["", "3", "03:12", "03:12:00", "yesterday", "2031-01-01", "19000y"] {
            assert!(resolve(text).is_err(), "{text}");
        }
    }
}
