//! Says why a start runs nothing.

use fencepost::once::{Period, Settled};

use crate::output::{printable, say_lines};

pub(super) fn say_not_due(job: &str, settled: &Settled, asked: &Period) {
    let (message, recorded) = match settled {
        Settled::Done(period) => (format!("is already done for {period}"), period),
        Settled::Skipped(period) => {
            let cause = "an attempt crashed, and its work may not have been done";
            (format!("is skipped for {period}: {cause}"), period)
        }
        Settled::Superseded(period) => (
            format!("was not run: it has moved on to {period}; is this host's clock slow?"),
            period,
        ),
        Settled::Exhausted(period) => (
            format!(
                "is out of attempts for {period}; see `fencepost job history JOB`, or add --force"
            ),
            period,
        ),
        _ => ("is not due".to_owned(), asked),
    };
    let mut lines = printable(format_args!("job {job:?} {message}"));
    if let Some(hint) = explain_mismatch(recorded, asked) {
        lines += &format!("\n  {}", printable(hint));
    }
    say_lines(lines);
}

/// Says why the recorded period has other boundaries than the flags would give on this host.
fn explain_mismatch(recorded: &Period, asked: &Period) -> Option<String> {
    let (job_zone, host_zone) = (recorded.zone()?, asked.zone()?);
    let is_later_period = job_zone == host_zone && recorded.start() >= asked.end();
    if recorded == asked || is_later_period {
        return None;
    }
    Some(if job_zone == host_zone {
        "that period is from an earlier schedule or zone; `fencepost job clear JOB` ends it now"
            .to_owned()
    } else {
        format!(
            "the job keeps its periods in {job_zone}; to use this host's zone, add --tz {host_zone}"
        )
    })
}
