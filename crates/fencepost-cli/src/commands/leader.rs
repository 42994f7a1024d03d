//! `fencepost leader`

use std::time::Duration;

use fencepost::{Contender, ErrorKind, Store};
use serde::Serialize;
use tokio::time::sleep;

use crate::contender::describe;
use crate::failure::{Failure, Result};
use crate::output::{print, print_json_line, printable, say, until_reader_leaves};
use crate::signals::Signals;
use crate::store::StoreFlag;

/// Between tries of a store that is away, or not yet created.
const PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "A candidate is `fencepost run LOCK --value TEXT -- COMMAND…`.")]
pub(crate) struct Args {
    /// The lock, whose exclusive holder is the leader
    lock: String,
    /// Print a line now and at each change; it is empty while no one leads
    #[arg(long)]
    watch: bool,
    /// Print a JSON object on one line; all but `lock` is null while no one leads
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Json<'a> {
    lock: &'a str,
    value: Option<&'a str>,
    /// A string, since many readers of JSON round numbers past 2^53.
    token: Option<String>,
    host: Option<&'a str>,
    pid: Option<u32>,
}

pub(super) async fn execute(args: Args, flag: &StoreFlag) -> Result<()> {
    if args.watch {
        let mut signals = Signals::catch()?;
        return tokio::select! {
            outcome = signals.interrupt(args.follow(flag)) => outcome,
            () = until_reader_leaves() => Ok(()),
        };
    }
    let found = flag.with_existing(async |store| store.election(&args.lock).leader().await);
    let leader = found.await?.flatten();
    if leader.is_some() || args.json {
        args.show(leader.as_ref())?;
    }
    leader.map(drop).ok_or_else(|| {
        let cause = format!("no one leads: lock {:?} has no exclusive holder", args.lock);
        Failure::new(ErrorKind::Busy, cause)
    })
}

impl Args {
    /// Only the first contact can fail as unreachable, so that a mistyped URL is reported.
    async fn follow(&self, flag: &StoreFlag) -> Result<()> {
        let (store, mut shows_vacancy) = match flag.find_or_say().await? {
            Some(store) => (store, false),
            None => {
                self.show(None)?;
                (until_created(flag).await?, true)
            }
        };
        let mut observer = store.election(&self.lock).observe();
        let mut has_warned = false;
        loop {
            match observer.next().await {
                Ok(leader) => {
                    if leader.is_some() || !shows_vacancy {
                        self.show(leader.as_ref())?;
                    }
                    (shows_vacancy, has_warned) = (leader.is_none(), false);
                }
                Err(error) if error.kind() == ErrorKind::Unreachable => {
                    if !std::mem::replace(&mut has_warned, true) {
                        let hint = "still watching; until the store answers, the last line may be out of date";
                        Failure::from(error).hint(hint).tell();
                    }
                    sleep(PAUSE).await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn show(&self, leader: Option<&Contender>) -> Result<()> {
        let value = leader.and_then(Contender::value);
        if self.json {
            return print_json_line(&Json {
                lock: &self.lock,
                value,
                token: leader.and_then(|leader| Some(leader.token()?.to_string())),
                host: leader.and_then(Contender::host),
                pid: leader.and_then(Contender::pid),
            });
        }
        if let (Some(leader), None) = (leader, value) {
            say(format_args!(
                "the leader has no value: {}",
                describe(leader)
            ));
        }
        print(printable(value.unwrap_or_default()))
    }
}

/// An observer may start before the first candidate, and creates no store.
async fn until_created(flag: &StoreFlag) -> Result<Store> {
    let url = flag.url()?;
    loop {
        sleep(PAUSE).await;
        match Store::open_existing(&url).await {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unreachable) => {}
            opened => return Ok(opened?),
        }
    }
}
