//! Tests of the spellings, numbers and declared formats that are read as times.

use super::*;

/// Returns the settings for Berlin's zone, with an optional format for the field `user.at`.
fn berlin(format: Option<&str>) -> Times {
    let formats = format.map(|format| ("user.at".parse().unwrap(), format.parse().unwrap()));
    Times::new(jiff::tz::TimeZone::get("Europe/Berlin").unwrap(), Vec::from_iter(formats))
}

/// Parses `text` as the field `User.0.at`, which must match `user.at`, and prints the time in UTC.
fn utc(reader: TimeReader<'_>, text: &str) -> Result<String, String> {
    Ok(civil(reader.at(&"User.0.at").instant(text)?).unwrap().to_string())
}

#[test]
fn unambiguous_spellings_need_no_setting() {
    let times = berlin(None);
    for text in [
        "2024-05-06T16:28:09Z",
        " 2024-05-06 18:28:09 ",
        "2024-05-06 11:28:09 -05:00",
        "2024-05-06 16:28:09 UTC",
        "2024-05-06T12:28:09[America/New_York]",
        "20240506T162809Z",
        "2024/05/06 18:28:09",
        "2024/5/6 16:28:09 +0000",
        "Mon, 06 May 2024 16:28:09 GMT",
        "Mon, 6 May 2024 12:28:09 EDT",
        "6 May 2024 18:28:09 +0200 (CEST)",
        "06/May/2024:16:28:09 +0000",
        "[06/May/2024:09:28:09 -0700]",
        "Mon May 06 16:28:09 +0000 2024",
        "Mon May  6 16:28:09 UTC 2024",
        "Mon May 06 2024 18:28:09 GMT+0200 (Central European Summer Time)",
        "2024-05-06 16:28:09 +0000 UTC",
        "2024-05-06 18:28:09.000 +0200 CEST m=+0.000012",
        "2024-05-06 19:28:09 +0300 +03",
        "May 6, 2024 6:28:09 PM",
        "May 6, 2024, 6:28:09\u{202f}PM",
        "2024/05/06 06:28:09 PM",
        "2024-05-06 16:28:09 (UTC)",
        "20240506182809",
        "20240506182809000",
        "1715012889",
        "1715012889.0",
        "1.715012889e9",
        "1715012889000",
        "1715012889000000",
        "1715012889000000000",
    ] {
        assert_eq!(utc(times.reader(), text).as_deref(), Ok("2024-05-06T16:28:09"), "{text}");
    }
    assert_eq!(utc(times.reader(), "1715012889.123").unwrap(), "2024-05-06T16:28:09.123");
    assert_eq!(utc(times.reader(), "9999-12-31 23:59:59").unwrap(), "9999-12-31T23:59:59");
}

#[test]
fn the_error_for_an_ambiguous_time_names_the_setting() {
    let times = berlin(None);
    for text in [
        "2024050613",
        "202405061354",
        "638506000000000000",
        "253402300799000",
        "9223372036854775807",
        "19849",
        "-86400000000",
        "618199776000000000",
        "133594772400000000",
        "2678400000",
        "-2678400000",
        "2674800000",
        "777600000",
        "240506135400",
        "2405061354",
        "2024-05-06 16:28:09 (PDT)",
        "06/05/2024",
        "24/05/06",
        "Mon, 06 May 2024 16:28:09 CEST",
        "Tue, 06 May 2024 16:28:09 GMT",
        "2024-05-06 16:28:09 CEST",
        "1e4000",
    ] {
        let error = utc(times.reader(), text).expect_err(text);
        assert!(error.contains("`times.formats.User.at = "), "{text}: {error}");
    }
    assert!(times.reader().time_of_day("27000000000").unwrap_err().contains("times.formats"));
    let sent_then = TimeReader { message_ms: Some(2_024_050_000_000), ..times.reader() };
    assert_eq!(utc(sent_then, "2024050613").unwrap(), "2034-02-20T12:16:53");
}

#[test]
fn a_declared_format_decides() {
    for (format, text, expected) in [
        ("%Y%m%d%H", "2024050613", "2024-05-06T11:00:00"),
        ("%d/%m/%Y", "06/05/2024", "2024-05-05T22:00:00"),
        ("%d/%m/%Y", "2024-05-06T00:00:00Z", "2024-05-06T00:00:00"),
        ("ticks", "638506000000000000", "2024-05-06T13:46:40"),
        ("filetime", "133594772400000000", "2024-05-06T13:54:00"),
        ("%d.%m.%Y %H:%M UTC", "06.05.2024 13:54 UTC", "2024-05-06T13:54:00"),
        ("Millis", "-86400000", "1969-12-31T00:00:00"),
        ("millis", "253402300799000", "9999-12-31T23:59:59"),
        ("days", "19849", "2024-05-05T22:00:00"),
    ] {
        assert_eq!(utc(berlin(Some(format)).reader(), text).as_deref(), Ok(expected), "{text}");
    }
    for text in ["1715012889", "06/05/24"] {
        assert!(utc(berlin(Some("%d/%m/%Y")).reader(), text).is_err(), "{text}");
    }
    let micros = berlin(Some("micros"));
    assert_eq!(micros.reader().at(&"user.at").time_of_day("27000000000"), Ok(27_000 * SECOND));
    for format in ["yyyy-MM-dd", "%Y-%m", "%d %H", "%Z", ""] {
        assert!(format.parse::<TimeFormat>().is_err(), "{format}");
    }
}

#[test]
fn a_date_is_that_of_the_zone_however_its_instant_is_spelt() {
    let times = berlin(None);
    for text in [
        "2024-05-06T23:30:00-05:00",
        "2024-05-06T22:30:00Z",
        "1715034600",
        "2024-05-07",
        "20240507",
    ] {
        assert_eq!(times.reader().date(text), Ok(19_850), "{text}");
    }
}

#[test]
fn digits_that_may_be_a_date_are_not_counted_in_the_unit_of_their_column() {
    let times = Times::default();
    let millis: TimeFormat = "millis".parse().unwrap();
    let in_column = |unit| TimeReader { column_unit: unit, ..times.reader() };
    for unit in [None, Some(&millis), Some(&TimeFormat::DAYS)] {
        for text in
            ["06052024", "31122023", "1022024", "00000000", "060520241030", "16052024103000"]
        {
            assert!(utc(in_column(unit), text).expect_err(text).contains("times.formats"));
        }
        assert_eq!(in_column(unit).date("0"), Ok(0));
    }
    let days = in_column(Some(&TimeFormat::DAYS));
    for text in ["20240230", "99999999", "2024127", "240506", "160520241030"] {
        assert!(days.date(text).is_err(), "{text}");
    }
    for text in ["19849", "20240506", "1714953600", "1714953600000"] {
        assert_eq!(days.date(text), Ok(19_849), "{text}");
    }
    assert_eq!((days.date("2932896"), days.date("-719162")), (Ok(2_932_896), Ok(-719_162)));
    assert_eq!(in_column(Some(&millis)).instant("86400000"), Ok(DAY));
}

#[test]
fn the_patterns_that_an_error_offers_read_the_value() {
    for (text, expected) in [
        ("06/05/2024", &["%d/%m/%Y", "%m/%d/%Y"][..]),
        ("16.05.2024", &["%d.%m.%Y"]),
        ("5/16/2024 1:05 pm", &["%m/%d/%Y %I:%M %p"]),
        ("16/05/99 10:00:30.5", &["%d/%m/%y %H:%M:%S%.f"]),
        ("16-05-2024T10:00:30+02:00", &["%d-%m-%YT%H:%M:%S%:z"]),
        ("6-May-24", &["%d-%b-%y"]),
        ("2024-5-6", &["%Y-%m-%d"]),
        ("31122023", &["%d%m%Y"]),
        ("202405061030", &["%Y%m%d%H%M"]),
        ("30/02/2024", &[]),
        ("soon", &[]),
    ] {
        assert_eq!(suggest::patterns_for(text), expected);
        let error = utc(berlin(None).reader(), text).expect_err(text);
        for pattern in expected {
            assert!(error.contains(pattern) && !error.contains(text), "{error}");
            assert!(utc(berlin(Some(pattern)).reader(), text).is_ok(), "{pattern}");
        }
    }
    assert_eq!(
        utc(berlin(Some("%d/%m/%Y %H:%M")).reader(), "16/05/2024").unwrap_err(),
        r#"does not fit its declared format `"%d/%m/%Y %H:%M"`; set `times.formats.User.at = "%d/%m/%Y"`"#
    );
}
