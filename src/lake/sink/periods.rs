//! The stretch of time that a time folder stands for.

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::folders::{Folders, Piece, format_time};
use crate::lake::spec::Completeness;

/// Steps of more than this find no end: such a folder never closes.
const LONGEST_SECONDS: i64 = 800 * 86_400;

/// The error goes on from the name of the setting.
pub(super) fn completeness(
    folders: &Folders,
    grace: Duration,
) -> Result<Completeness, &'static str> {
    let mut formats = Vec::new();
    let mut names = 1;
    let mut depth = 0;
    let mut topic_depth = usize::MAX;
    for piece in &folders.pieces {
        match piece {
            Piece::Literal(text) => names += text.matches('/').count(),
            Piece::Topic => topic_depth = topic_depth.min(names),
            Piece::Time { format, .. } => {
                let sample = format_time(format, Timestamp::UNIX_EPOCH, &TimeZone::UTC);
                names += sample.unwrap_or_default().matches('/').count();
                depth = names;
                formats.push(format.clone());
            }
            Piece::Field(_) => {}
        }
    }
    let calendar = Calendar { formats, zone: folders.dating.zone.clone() };
    if depth == 0 || calendar.repeats() {
        return Err("needs a `path` with a time that never comes again, such as `{time:%Y-%m-%d}`");
    }
    let end_of = Arc::new(move |ms: i64| calendar.end(ms.div_euclid(1000)).saturating_mul(1000));
    let grace_ms = grace.as_millis().try_into().unwrap_or(i64::MAX);
    Ok(Completeness { grace_ms, depth, is_shared: topic_depth > depth, end_of })
}

struct Calendar {
    formats: Vec<String>,
    zone: TimeZone,
}

impl Calendar {
    fn name(&self, second: i64) -> Option<Vec<String>> {
        let time = Timestamp::from_second(second).ok()?;
        self.formats.iter().map(|format| format_time(format, time, &self.zone).ok()).collect()
    }

    /// The first second that has another name, and after which this one does not come back.
    fn end(&self, second: i64) -> i64 {
        // When clocks go back, an hour's names are used twice.
        let again = Timestamp::from_second(second).ok().and_then(|time| {
            self.zone.to_ambiguous_timestamp(self.zone.to_datetime(time)).later().ok()
        });
        let name = self.name(second);
        let again = again.map(Timestamp::as_second).filter(|&again| self.name(again) == name);
        let mut inside = again.unwrap_or(second).max(second);
        let mut step = 1;
        while self.name(inside + step) == name {
            if step > LONGEST_SECONDS {
                return i64::MAX;
            }
            inside = inside + step;
            step = step * 2;
        }
        let mut outside = inside + step;
        while outside - inside > 1 {
            let middle = inside.midpoint(outside);
            *if self.name(middle) == name { &mut inside } else { &mut outside } = middle;
        }
        outside
    }

    /// As `%H` does every day, and `%m-%d` every year.
    fn repeats(&self) -> bool {
        let time = jiff::civil::datetime(2031, 3, 12, 1, 20, 30, 0);
        let second = |time| self.zone.to_timestamp(time).map_or(0, Timestamp::as_second);
        let cycles =
            [1.minute(), 1.hour(), 12.hours(), 1.day(), 7.days(), 1.month(), 1.year(), 28.years()];
        let name = self.name(second(time));
        let end = self.end(second(time));
        let mut later = cycles.into_iter().map(|cycle| second(time.saturating_add(cycle)));
        end == i64::MAX || later.any(|later| later >= end && self.name(later) == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(path: &str, zone: &str) -> Result<Completeness, &'static str> {
        let mut folders = Folders::parse(path).unwrap();
        folders.dating.zone = TimeZone::get(zone).unwrap();
        completeness(&folders, Duration::ZERO)
    }

    #[test]
    fn a_folder_ends_where_its_name_is_used_for_the_last_time() {
        let cases = [
            ("dt={time:%F}", "UTC", "2031-03-09T23:59:59.9Z", "2031-03-10T00:00:00Z"),
            ("{time:%Y}/{time:%m}", "UTC", "2032-02-01T00:00:00Z", "2032-03-01T00:00:00Z"),
            ("{time:%F/%H}", "Asia/Kolkata", "2031-03-09T10:00:00Z", "2031-03-09T10:30:00Z"),
            ("{time:%F}", "Europe/Berlin", "2031-10-26T00:00:00Z", "2031-10-26T23:00:00Z"),
            ("{time:%F/%H}", "Europe/Berlin", "2031-10-26T00:10:00Z", "2031-10-26T02:00:00Z"),
            ("{time:%F/%H%M}", "Europe/Berlin", "2031-10-26T00:10:00Z", "2031-10-26T01:11:00Z"),
            ("{time:%s}", "Europe/Berlin", "2031-10-26T00:10:00Z", "2031-10-26T00:10:01Z"),
        ];
        for (path, zone, time, end) in cases {
            let millis = |text: &str| text.parse::<Timestamp>().unwrap().as_millisecond();
            assert_eq!((rule(path, zone).unwrap().end_of)(millis(time)), millis(end), "{path}");
        }
    }

    #[test]
    fn the_time_folder_is_the_last_with_a_time_and_must_not_come_again() {
        let place = |path| rule(path, "UTC").map(|rule| (rule.depth, rule.is_shared)).ok();
        assert_eq!(place("{topic}/{time:%Y/%m/%d}/c={field:c}"), Some((4, false)));
        assert_eq!(place("all/dt={time:%F}/{topic}"), Some((2, true)));
        for path in ["{topic}", "{time:%H}", "{time:%m-%d}", "{time:%F/%I}", "{time:%Y/%d}"] {
            assert_eq!(place(path), None, "{path}");
        }
    }
}
