//! Makes sure that an ensemble's leader has heard of a session before a renewal counts.
//!
//! Only the leader expires sessions. A follower reports its active sessions when it answers the
//! leader's ping, every half tick; a write that it forwards does not count as activity. So a
//! renewal's write proves only activity that the follower saw a little earlier, whose report went
//! to the leader ahead of the write. A heartbeat keeps such activity at most one tick old, and that
//! tick is subtracted from the lease.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::sleep;
use zookeeper_client::Client;

use super::error::Outcome;
use crate::sync::locked;
use fencepost_core::runtime::since_boot;

const BEATS_PER_TICK: u32 = 6;
const BEATS_KEPT: usize = 4 * BEATS_PER_TICK as usize;

pub(super) struct Heartbeat {
    /// An upper bound on the servers' tick, or zero for a standalone server.
    pub(super) tick: Duration,
    /// The node that a beat reads. The client may have no rights to any other.
    home: String,
    beats: Mutex<VecDeque<Beat>>,
}

/// A request that a server answered: when it was sent, and by when the leader has been told. Both
/// are times since boot.
#[derive(Clone, Copy)]
struct Beat {
    sent: Duration,
    reported: Duration,
}

impl Heartbeat {
    pub(super) fn new(tick: Duration, home: String) -> Self {
        Self {
            tick,
            home,
            beats: Mutex::default(),
        }
    }

    /// The pause between beats.
    pub(super) fn interval(&self) -> Duration {
        self.tick / BEATS_PER_TICK
    }

    /// Counts a new connection as a beat. A server asks the leader before it accepts one, so there
    /// is no report to wait for.
    pub(super) fn connected(&self, connect_started: Duration) {
        self.record(connect_started, Duration::ZERO);
    }

    pub(super) async fn beat(&self, client: &Client) -> Outcome<()> {
        let sent = since_boot();
        client.check_stat(&self.home).await?;
        self.record(sent, since_boot() + report_time(self.tick));
        Ok(())
    }

    /// Sends a beat now, and waits until it has been reported to the leader.
    pub(super) async fn report_now(&self, client: &Client, tick: Duration) -> Outcome<()> {
        client.check_stat(&self.home).await?;
        sleep(report_time(tick)).await;
        Ok(())
    }

    /// Waits until a beat sent at most one tick before `moment` has been reported to the leader.
    /// That takes time only after this process was paused.
    pub(super) async fn until_reported(&self, client: &Client, moment: Duration) -> Outcome<()> {
        while !self.tick.is_zero() {
            let Some(reported) = self.first_report(moment.saturating_sub(self.tick)) else {
                self.beat(client).await?;
                continue;
            };
            sleep(reported.saturating_sub(since_boot())).await;
            break;
        }
        Ok(())
    }

    fn record(&self, sent: Duration, reported: Duration) {
        let mut beats = locked(&self.beats);
        beats.push_back(Beat { sent, reported });
        if beats.len() > BEATS_KEPT {
            beats.pop_front();
        }
    }

    fn first_report(&self, sent_since: Duration) -> Option<Duration> {
        let beats = locked(&self.beats);
        let recent = beats.iter().filter(|beat| beat.sent >= sent_since);
        recent.map(|beat| beat.reported).min()
    }
}

/// How long a follower may take to report activity: half a tick, and a third of that for delays.
fn report_time(tick: Duration) -> Duration {
    tick * 2 / 3
}
