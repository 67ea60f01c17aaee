//! Finding the point in history that a `REF` names: an entry's number, a checkpoint's name, `start` or a time.

use super::cause::Kind;
use super::journal::{Header, Journal};
use crate::protocol::text::shorten;
use crate::protocol::{Code, Error, Result};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, Timestamp, civil};
use std::ops::Range;

const SYSTEM_ZONE: &str = "/etc/localtime";
const HALF_A_DAY: SignedDuration = SignedDuration::from_hours(12);

pub struct References<'a> {
    entries: &'a [Header],
    /// The caller's `TZ`.
    zone: Option<&'a str>,
    /// What the user should know about how a reference was read.
    pub notes: Vec<String>,
}

enum Point {
    /// The entry at this place.
    Entry(usize),
    BeforeAll,
    Time(Timestamp),
}

impl<'a> References<'a> {
    pub fn new(journal: &'a Journal, zone: Option<&'a str>) -> Self {
        Self { entries: journal.headers(), zone, notes: Vec::new() }
    }

    /// The entries after the point.
    pub fn after(&mut self, text: &str) -> Result<&'a [Header]> {
        let start = self.place_after(text)?;
        Ok(self.entries.get(start..).unwrap_or_default())
    }

    /// As `after`, but a time includes the entries of that very second.
    pub fn since(&mut self, text: &str) -> Result<&'a [Header]> {
        match self.find(text)? {
            Point::Time(time) => Ok(self.entries.get(self.count_before(time)..).unwrap_or_default()),
            _ => self.after(text),
        }
    }

    /// The entries of `A..B`, or those after a single point. A missing `A` is `start`, and a missing `B` is now.
    pub fn range(&mut self, text: &str) -> Result<&'a [Header]> {
        let Some((from, to)) = text.split_once("..").filter(|_| self.checkpoint(text).is_none()) else {
            return self.after(text);
        };
        if to.starts_with('.') || to.contains("..") {
            let error = Code::RefAmbiguous.with(format_args!("`{}` can be split in several ways", shorten(text, 80)));
            return Err(error.fix("give `A..B`, with entry numbers for names that hold two dots"));
        }
        let start = self.place_after(if from.is_empty() { "start" } else { from })?;
        let end = if to.is_empty() { self.entries.len() } else { self.place_after(to)? };
        self.entries.get(Range { start, end }).ok_or_else(|| {
            let error = Code::SchemaInvalid.with(format_args!("`{}` ends before it starts", shorten(text, 80)));
            error.fix(
                "put the earlier point first; a missing one is this session's start, and `0` is before every entry",
            )
        })
    }

    /// The one entry that it names. A time names the last that had changed something by then.
    pub fn entry(&self, text: &str) -> Result<&'a Header> {
        let entry = match self.find(text)? {
            Point::Entry(place) => self.entries.get(place),
            Point::BeforeAll => None,
            Point::Time(time) => {
                let earlier = self.entries.iter().take(self.count_before(end_of_second(time)));
                earlier.filter(|entry| entry.listed).rfind(|entry| entry.kind != Kind::Checkpoint)
            }
        };
        entry.ok_or_else(|| unknown(format_args!("history has no entry at `{}`", shorten(text, 80))))
    }

    fn place_after(&mut self, text: &str) -> Result<usize> {
        let point = self.find(text)?;
        let place = match point {
            Point::Entry(place) => place + 1,
            Point::BeforeAll => 0,
            Point::Time(time) => self.count_before(end_of_second(time)),
        };
        let has_dropped = self.entries.first().is_some_and(|first| first.sequence > 1);
        if place == 0 && has_dropped && text.parse::<u64>().is_err() {
            let what = if text == "start" { "the session's start" } else { "that time" };
            self.notes.push(format!("{what} has been dropped from history; this goes back as far as it can"));
        }
        if place == 0
            && !has_dropped
            && let Point::Time(time) = point
        {
            self.notes.push(format!("`{text}` is {time:.0}, which is before every entry"));
        }
        Ok(place)
    }

    fn count_before(&self, time: Timestamp) -> usize {
        let is_earlier = |entry: &Header| entry.time.parse::<Timestamp>().is_ok_and(|recorded| recorded < time);
        self.entries.iter().rposition(is_earlier).map_or(0, |place| place + 1)
    }

    fn checkpoint(&self, name: &str) -> Option<usize> {
        self.entries.iter().position(|entry| entry.kind == Kind::Checkpoint && entry.label == name)
    }

    /// A checkpoint's name wins over a time that is spelt the same.
    fn find(&self, text: &str) -> Result<Point> {
        let found = if let Ok(id) = text.parse::<u64>() {
            // The id before the oldest entry has no entry of its own, and still names a state that can be reached.
            let is_before_all = self.entries.first().is_some_and(|first| first.point_before() == id);
            let place = self.entries.iter().position(|entry| entry.listed && entry.id == id);
            place.map(Point::Entry).or(is_before_all.then_some(Point::BeforeAll))
        } else if text == "start" {
            Some(
                self.entries.iter().rposition(|entry| entry.kind == Kind::Start).map_or(Point::BeforeAll, Point::Entry),
            )
        } else if let Some(place) = self.checkpoint(text) {
            Some(Point::Entry(place))
        } else {
            parse_time(text.trim(), Timestamp::now(), &time_zone(self.zone))?.map(Point::Time)
        };
        found.ok_or_else(|| unknown(format_args!("history has no `{}`", shorten(text, 80))))
    }
}

fn unknown(detail: std::fmt::Arguments<'_>) -> Error {
    Code::NotFound
        .with(detail)
        .fix("see `realm history`; a time is such as `10m`, `14:30` or `2030-01-31 14:30`, and paths go after `--`")
}

/// History prints times to the second, and one that is pasted from there must include its own entry.
fn end_of_second(time: Timestamp) -> Timestamp {
    let rest =
        if time.subsec_nanosecond() == 0 { SignedDuration::from_secs(1) } else { SignedDuration::from_millis(1) };
    time.checked_add(rest).unwrap_or(time)
}

/// The zone that `TZ` names, or else the system's. As in the C library, one that cannot be read is UTC.
pub fn time_zone(variable: Option<&str>) -> TimeZone {
    let from_file = |file: &str| TimeZone::tzif("local", &std::fs::read(file).ok()?).ok();
    let zone = match variable.map(|name| name.trim_start_matches(':')) {
        None => from_file(SYSTEM_ZONE),
        Some(file) if file.starts_with('/') => from_file(file),
        Some(name) => TimeZone::get(name).or_else(|_| TimeZone::posix(name)).ok(),
    };
    zone.unwrap_or(TimeZone::UTC)
}

/// `None` if `text` is no time.
pub(crate) fn parse_time(text: &str, now: Timestamp, zone: &TimeZone) -> Result<Option<Timestamp>> {
    let ambiguous = |why: &str| Code::RefAmbiguous.with(format_args!("`{}` {why}", shorten(text, 80)));
    let local_now = now.to_zoned_datetime(zone.clone());
    if let Ok(time) = text.parse::<Timestamp>() {
        return Ok(Some(time));
    }
    if let Some(seconds) = text.strip_prefix('@') {
        return Ok(seconds.parse().ok().and_then(|seconds| Timestamp::from_second(seconds).ok()));
    }
    if text.starts_with(|c: char| c.is_ascii_digit()) && text.contains('/') {
        return Err(ambiguous("could put the day or the month first").fix("write the date as YEAR-MONTH-DAY"));
    }
    // The library wants two digits for the hour.
    let clock = text.contains(':').then(|| text.parse().or_else(|_| format!("0{text}").parse::<civil::Time>()).ok());
    let local = match (text, text.parse::<civil::DateTime>(), clock.flatten()) {
        ("now", ..) => return Ok(Some(now)),
        ("today", ..) => Some(local_now.date().into()),
        ("yesterday", ..) => local_now.date().yesterday().ok().map(Into::into),
        (_, Ok(local), _) => Some(local),
        (_, _, Some(clock)) if clock <= local_now.time() => Some(local_now.date().to_datetime(clock)),
        (_, _, Some(clock)) if clock.duration_since(local_now.time()) < HALF_A_DAY => {
            return Err(ambiguous("is later today, and over half a day ago yesterday").fix("add the date"));
        }
        (_, _, Some(clock)) => local_now.date().yesterday().ok().map(|date| date.to_datetime(clock)),
        _ => {
            let earlier = text.parse::<Span>().and_then(|span| local_now.checked_sub(span.abs()));
            return Ok(earlier.ok().map(|time| time.timestamp()));
        }
    };
    let unambiguous = local.map(|local| zone.to_ambiguous_timestamp(local).unambiguous()).transpose();
    unambiguous
        .map_err(|_| ambiguous("is skipped or repeated when the clocks change").fix("add the offset, or `Z` for UTC"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Option<String>> {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        parse_time(text, "2030-01-31T12:00:00Z".parse().unwrap(), &zone).map(|time| time.map(|time| time.to_string()))
    }

    #[test]
    fn times_are_read_as_people_type_them() {
        for (text, time) in [
            ("10m", "2030-01-31T11:50:00Z"),
            ("1h 30m", "2030-01-31T10:30:00Z"),
            ("2 days ago", "2030-01-29T12:00:00Z"),
            ("9:30", "2030-01-31T08:30:00Z"),
            ("12:15:05", "2030-01-31T11:15:05Z"),
            ("yesterday", "2030-01-29T23:00:00Z"),
            ("2030-01-20", "2030-01-19T23:00:00Z"),
            ("2030-01-20 14:30", "2030-01-20T13:30:00Z"),
            ("2030-01-20T14:30:07Z", "2030-01-20T14:30:07Z"),
            ("2030-01-20 14:30:07+05:00", "2030-01-20T09:30:07Z"),
            ("@86400", "1970-01-02T00:00:00Z"),
        ] {
            assert_eq!(parse(text).unwrap().as_deref(), Some(time), "{text}");
        }
        for text in ["", "soon", "25:00", "2030-13-01", "99999999 years"] {
            assert_eq!(parse(text).unwrap(), None, "{text}");
        }
    }

    #[test]
    fn a_time_with_two_readings_is_refused() {
        for text in ["01/02/2030", "2029-10-28 02:30", "23:15"] {
            assert_eq!(parse(text).unwrap_err().code, Code::RefAmbiguous, "{text}");
        }
    }
}
