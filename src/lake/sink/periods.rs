//! Finds when the period of a time folder ends, such as midnight for `dt={time:%F}`. The `_SUCCESS`
//! marker waits for that time. The end is found by search, since the time formats may be anything.
//!
//! `FileBolt` calls `completeness` if `success_after` is set. That setting is refused if the `path` has
//! no time, or if its folder names come back, as those of `{time:%H}` do each day.

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

use super::folders::{FolderTemplate, TemplatePart, format_time};
use crate::lake::spec::Completeness;

/// If the name of a folder stays the same over a step this long, its period is taken to be endless.
const MAX_STEP_SECONDS: i64 = 800 * 86_400;

/// Returns the rule for `success_after = grace`. An error is the rest of a sentence that the caller
/// begins with "`success_after`".
pub(super) fn completeness(
    folders: &FolderTemplate,
    grace: Duration,
) -> Result<Completeness, &'static str> {
    let mut formats = Vec::new();
    // The level of folders that the current part is in. The top level is 1.
    let mut level = 1;
    // The level of the last folder with a time in its name, which is the folder that gets the marker.
    let mut depth = 0;
    let mut topic_depth = usize::MAX;
    for part in &folders.parts {
        match part {
            TemplatePart::Literal(text) => level += text.matches('/').count(),
            TemplatePart::Topic => topic_depth = topic_depth.min(level),
            TemplatePart::Time { format, .. } => {
                let sample = format_time(format, Timestamp::UNIX_EPOCH, &TimeZone::UTC);
                level += sample.unwrap_or_default().matches('/').count();
                depth = level;
                formats.push(format.clone());
            }
            TemplatePart::Field(_) => {}
        }
    }
    let folder_names = TimeFolderNames { formats, zone: folders.time.zone.clone() };
    if depth == 0 || folder_names.repeats() {
        return Err("needs a `path` with a time that never comes again, such as `{time:%Y-%m-%d}`");
    }
    let end_of =
        Arc::new(move |ms: i64| folder_names.end(ms.div_euclid(1000)).saturating_mul(1000));
    let grace_ms = grace.as_millis().try_into().unwrap_or(i64::MAX);
    Ok(Completeness { grace_ms, depth, is_shared: topic_depth > depth, end_of })
}

/// The time placeholders of a template, which together name a time's folder.
struct TimeFolderNames {
    formats: Vec<String>,
    zone: TimeZone,
}

impl TimeFolderNames {
    /// Returns the text of each time placeholder at this second since the epoch.
    fn name(&self, second: i64) -> Option<Vec<String>> {
        let time = Timestamp::from_second(second).ok()?;
        self.formats.iter().map(|format| format_time(format, time, &self.zone).ok()).collect()
    }

    /// Returns the first second after the period that contains `second`, or `i64::MAX` if the period
    /// never ends.
    fn end(&self, second: i64) -> i64 {
        // When clocks go back, an hour's names are used twice. The search starts from the second use.
        let repeated = Timestamp::from_second(second).ok().and_then(|time| {
            self.zone.to_ambiguous_timestamp(self.zone.to_datetime(time)).later().ok()
        });
        let name = self.name(second);
        let repeated =
            repeated.map(Timestamp::as_second).filter(|&repeated| self.name(repeated) == name);
        let mut inside = repeated.unwrap_or(second).max(second);

        // Doubles the step until it leaves the period, and then bisects.
        let mut step = 1;
        while self.name(inside + step) == name {
            if step > MAX_STEP_SECONDS {
                return i64::MAX;
            }
            inside += step;
            step *= 2;
        }
        let mut outside = inside + step;
        while outside - inside > 1 {
            let middle = inside.midpoint(outside);
            if self.name(middle) == name {
                inside = middle;
            } else {
                outside = middle;
            }
        }
        outside
    }

    /// Returns whether a period never ends, or its name comes back later, as `%H` does every day and
    /// `%m-%d` every year. One sample time is tested against the usual cycles.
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
        let mut folders = FolderTemplate::parse(path).unwrap();
        folders.time.zone = TimeZone::get(zone).unwrap();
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
        let depth_and_sharing =
            |path| rule(path, "UTC").map(|rule| (rule.depth, rule.is_shared)).ok();
        assert_eq!(depth_and_sharing("{topic}/{time:%Y/%m/%d}/c={field:c}"), Some((4, false)));
        assert_eq!(depth_and_sharing("all/dt={time:%F}/{topic}"), Some((2, true)));
        for path in ["{topic}", "{time:%H}", "{time:%m-%d}", "{time:%F/%I}", "{time:%Y/%d}"] {
            assert_eq!(depth_and_sharing(path), None, "{path}");
        }
    }
}
