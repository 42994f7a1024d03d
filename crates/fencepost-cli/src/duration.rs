//! Durations as people type and read them.

use std::time::Duration;

pub(crate) use fencepost_drill::duration::{show, show_roughly};
use jiff::SpanRelativeTo;
use jiff::fmt::friendly::SpanParser;

const FORMS: &str = "write a duration as 500ms, 30s, 1m30s, or bare seconds such as 2 or 0.5";

/// Reads `1m30s`, `2 min`, `1H` or bare seconds. A day is 24 hours.
pub(crate) fn parse(text: &str) -> Result<Duration, &'static str> {
    let mut text = text.trim().to_ascii_lowercase();
    if text.starts_with('.') && text.len() > 1 {
        text.insert(0, '0');
    }
    if text
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        text = format!("{}s", text.strip_suffix('.').unwrap_or(&text));
    }
    let span = SpanParser::new().parse_span(&text).map_err(|_| FORMS)?;
    let signed = span.to_duration(SpanRelativeTo::days_are_24_hours());
    let signed = signed.map_err(|_| "months and years have no fixed length; use days or less")?;
    Duration::try_from(signed).map_err(|_| "a duration cannot be negative")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn what_people_type_is_read() {
        let forms = [
            ("500ms", 500),
            ("1m30s", 90_000),
            (" 2 min ", 120_000),
            ("1H", 3_600_000),
            ("1.5h", 5_400_000),
            ("1d", 86_400_000),
            ("2", 2000),
            ("2.", 2000),
            ("0.5", 500),
            (".007", 7),
            ("0", 0),
        ];
        for (text, millis) in forms {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn what_is_no_duration_is_refused() {
        let huge = "9".repeat(30);
        for text in [
            "", ".", "s", "-1", "-1s", "1s ago", "1e3", "inf", "1 month", "1m30", &huge,
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn what_is_shown_reads_back(millis in 0..1_000_000_000u64) {
            let duration = Duration::from_millis(millis);
            prop_assert_eq!(parse(&show(duration)), Ok(duration));
            prop_assert_eq!(parse(&show(duration).to_uppercase()), Ok(duration));
        }

        #[test]
        fn bare_seconds_are_exact(seconds in 0..1_000_000u64, millis in 0..1000u64) {
            let duration = Duration::from_millis(seconds * 1000 + millis);
            prop_assert_eq!(parse(&format!("{seconds}.{millis:03}")), Ok(duration));
        }

        #[test]
        fn any_text_is_refused_or_has_a_digit(text in "[0-9a-zµ.,:+ -]{0,24}|\\PC{0,8}") {
            prop_assert!(parse(&text).is_err() || text.contains(|c: char| c.is_ascii_digit()));
        }
    }
}
