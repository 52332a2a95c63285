//! The files that Confluent's serializers import without registering them, since their own readers
//! have them built in. `link` falls back on these. Those under `google/protobuf` come with protox.

/// Returns the text of the file that is imported as `name`.
pub(super) fn source(name: &str) -> Option<String> {
    let (folder, file) = name.strip_suffix(".proto")?.rsplit_once('/')?;
    let declarations = match folder {
        "confluent/type" | "confluent/types" => confluent_type(folder, file)?.to_owned(),
        "google/type" => google_type(file)?,
        _ => return None,
    };
    Some(format!("syntax = 'proto3'; package {}; {declarations}", folder.replace('/', ".")))
}

fn confluent_type(folder: &str, file: &str) -> Option<&'static str> {
    Some(match (folder, file) {
        // Confluent's Python client has this second path for the same type.
        ("confluent/types", "decimal") => "import public 'confluent/type/decimal.proto';",
        (_, "decimal") => {
            "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }"
        }
        (_, "variant") => "message Variant { bytes metadata = 1; bytes value = 2; }",
        _ => return None,
    })
}

fn google_type(file: &str) -> Option<String> {
    let messages = match file {
        "calendar_period" => {
            let names = "CALENDAR_PERIOD_UNSPECIFIED DAY WEEK FORTNIGHT MONTH QUARTER HALF YEAR";
            return Some(enumeration("CalendarPeriod", names));
        }
        "dayofweek" => {
            let names = "DAY_OF_WEEK_UNSPECIFIED MONDAY TUESDAY WEDNESDAY THURSDAY FRIDAY SATURDAY SUNDAY";
            return Some(enumeration("DayOfWeek", names));
        }
        "month" => {
            let names = "MONTH_UNSPECIFIED JANUARY FEBRUARY MARCH APRIL MAY JUNE JULY AUGUST \
                         SEPTEMBER OCTOBER NOVEMBER DECEMBER";
            return Some(enumeration("Month", names));
        }
        "color" => {
            "import 'google/protobuf/wrappers.proto';
            message Color { float red = 1; float green = 2; float blue = 3; google.protobuf.FloatValue alpha = 4; }"
        }
        "date" => "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
        "datetime" => {
            "import 'google/protobuf/duration.proto';
            message DateTime {
                int32 year = 1; int32 month = 2; int32 day = 3;
                int32 hours = 4; int32 minutes = 5; int32 seconds = 6; int32 nanos = 7;
                oneof time_offset { google.protobuf.Duration utc_offset = 8; TimeZone time_zone = 9; }
            }
            message TimeZone { string id = 1; string version = 2; }"
        }
        "decimal" => "message Decimal { string value = 1; }",
        "expr" => {
            "message Expr { string expression = 1; string title = 2; string description = 3; string location = 4; }"
        }
        "fraction" => "message Fraction { int64 numerator = 1; int64 denominator = 2; }",
        "interval" => {
            "import 'google/protobuf/timestamp.proto';
            message Interval { google.protobuf.Timestamp start_time = 1; google.protobuf.Timestamp end_time = 2; }"
        }
        "latlng" => "message LatLng { double latitude = 1; double longitude = 2; }",
        "localized_text" => "message LocalizedText { string text = 1; string language_code = 2; }",
        "money" => "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
        "phone_number" => {
            "message PhoneNumber {
                message ShortCode { string region_code = 1; string number = 2; }
                oneof kind { string e164_number = 1; ShortCode short_code = 2; }
                string extension = 3;
            }"
        }
        "postal_address" => {
            "message PostalAddress {
                int32 revision = 1; string region_code = 2; string language_code = 3; string postal_code = 4;
                string sorting_code = 5; string administrative_area = 6; string locality = 7; string sublocality = 8;
                repeated string address_lines = 9; repeated string recipients = 10; string organization = 11;
            }"
        }
        "quaternion" => "message Quaternion { double x = 1; double y = 2; double z = 3; double w = 4; }",
        "timeofday" => {
            "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }"
        }
        _ => return None,
    };
    Some(messages.to_owned())
}

/// Declares an enum whose values are numbered from 0.
fn enumeration(name: &str, values: &str) -> String {
    let numbered =
        values.split(' ').enumerate().map(|(number, value)| format!("{value} = {number};"));
    format!("enum {name} {{ {} }}", String::from_iter(numbered))
}
