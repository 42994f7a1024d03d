//! Wakes a waiter when an entry that blocks it goes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, select_all};
use tokio::sync::Mutex;
use zookeeper_client::{self as zk, EventType};

use super::session::Session;
use crate::id::Id;
use crate::store::{Ahead, Watch};

/// Keeps a waiter from spinning while its session is in trouble.
const PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Blockers {
    session: Arc<Session>,
    entry: Id,
    folder: String,
    /// The pending watches, by node name. They are kept between calls, so that polling does not set
    /// them again. The mutex is never locked: it only makes the futures `Sync`.
    watches: Mutex<HashMap<String, BoxFuture<'static, Option<EventType>>>>,
}

impl Blockers {
    pub(super) fn new(session: Arc<Session>, entry: Id, folder: String) -> Self {
        Self {
            session,
            entry,
            folder,
            watches: Mutex::default(),
        }
    }
}

#[async_trait]
impl Watch for Blockers {
    async fn changed(&mut self, blockers: &[Ahead]) {
        let watches = self.watches.get_mut();
        let mut earlier = std::mem::take(watches);
        for Ahead { handle, .. } in blockers {
            let start = || until_changed(self.session.clone(), format!("{}/{handle}", self.folder));
            let watch = earlier.remove(handle).unwrap_or_else(|| start().boxed());
            watches.insert(handle.clone(), watch);
        }
        drop(earlier);
        if watches.is_empty() {
            return std::future::pending().await;
        }
        let named = watches
            .iter_mut()
            .map(|(node, watch)| watch.map(move |event| (node.clone(), event)));
        let (fired, event) = select_all(named).await.0;
        if event == Some(EventType::NodeDataChanged) {
            self.session
                .remember(self.entry, |state| state.handed_over_by(&fired));
        }
        watches.remove(&fired);
    }
}

async fn until_changed(session: Arc<Session>, path: String) -> Option<EventType> {
    let heard = async {
        let (client, task_is_alive) = session.connected()?;
        // Unlike `exists`, this leaves no watch behind on a node that has gone.
        let watcher = match client.get_and_watch_data(&path).await {
            Ok((_, _, watcher)) => watcher,
            Err(error) => return (error == zk::Error::NoNode).then_some(EventType::NodeDeleted),
        };
        drop(client);
        let event = task_is_alive.guard(watcher.changed()).await?;
        (event.event_type != EventType::Session).then_some(event.event_type)
    };
    let heard = heard.await;
    if heard.is_none() {
        tokio::time::sleep(PAUSE).await;
    }
    heard
}
