//! Holders and waiters in words.

use std::time::Duration;

use fencepost::{Contender, ContenderState};

use crate::duration::show_roughly;

/// "held by pid 7 on web1 (token 33, for 2s, lease left 28s): VALUE", with what the store knows of that.
pub(crate) fn describe(holder: &Contender) -> String {
    if let Some(left) = holder
        .delay_left()
        .filter(|_| holder.state() == ContenderState::Delaying)
    {
        return format!("a lost holder's lock-delay has {} left", show_roughly(left));
    }
    let who = match holder.pid().zip(holder.host()) {
        Some((pid, host)) => format!("pid {pid} on {host}"),
        None if holder.is_foreign() => "another tool".to_owned(),
        None => "another process".to_owned(),
    };
    let token = holder.token().map(|token| format!("token {token}"));
    let time =
        |label: &str, time: Option<Duration>| Some(format!("{label} {}", show_roughly(time?)));
    let details = [
        token,
        time("for", holder.held_for()),
        time("lease left", holder.lease_left()),
    ];
    let details = Vec::from_iter(details.into_iter().flatten());
    let mut words = format!("held by {who}");
    if !details.is_empty() {
        words += &format!(" ({})", details.join(", "));
    }
    if let Some(value) = holder.value() {
        words += &format!(": {value}");
    }
    words
}

/// Whether it is the process `pid` of this host, if the store says who it is.
pub(crate) fn is_process(contender: &Contender, pid: u32) -> Option<bool> {
    let (theirs, host) = contender.pid().zip(contender.host())?;
    Some(theirs == pid && host == rustix::system::uname().nodename().to_string_lossy())
}
