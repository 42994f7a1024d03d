//! Records and set-up on etcd and ZooKeeper, through the store contract.

use std::sync::Arc;
use std::time::Duration;

use testkit::etcd::Etcd;
use testkit::zookeeper::Zookeeper;

use super::{Backend, EntryKey, NewEntry, Owner, Reply, Request, with_retries};
use crate::Mode;
use crate::id::Id;
use crate::name::Name;

struct Holder {
    store: Arc<dyn Backend>,
    key: EntryKey,
}

impl Holder {
    async fn new(store: &Arc<dyn Backend>, name: &str) -> Self {
        let (lease, ttl) = (Id::random(), Duration::from_secs(600));
        let opened = with_retries(store, || store.open_lease(lease, ttl));
        opened.await.unwrap();
        let key = EntryKey {
            name: Name::new(name).unwrap(),
            id: Id::random(),
        };
        let add = Request::Add(NewEntry {
            value: None,
            key: key.clone(),
            lease,
            mode: Mode::Exclusive,
            owner: Owner {
                host: "here".into(),
                pid: 1,
            },
            only_if_empty: false,
        });
        let store = store.clone();
        let holder = Self { store, key };
        assert!(matches!(holder.send(add).await, Reply::Queued(_)));
        holder
    }

    async fn send(&self, request: Request) -> Reply {
        let batch = [request];
        let send = || async { self.store.apply(&batch).await?.remove(0) };
        with_retries(&self.store, send).await.unwrap()
    }

    async fn write(
        &self,
        item: Option<Id>,
        previous: Option<&str>,
        record: Option<&str>,
    ) -> String {
        let write = Request::WriteRecord {
            key: self.key.clone(),
            token: None,
            item,
            previous: previous.map(String::from),
            record: record.map(String::from),
        };
        format!("{:?}", self.send(write).await)
    }

    async fn items(&self) -> Vec<(Id, String)> {
        let mut items = self.store.items(&self.key.name).await.unwrap();
        items.sort_by(|one, other| one.1.cmp(&other.1));
        items
    }
}

async fn records_follow_the_contract(store: Arc<dyn Backend>) {
    with_retries(&store, || store.diagnose()).await.unwrap();
    assert!(!store.exists().await.unwrap());
    assert_eq!(store.items(&Name::new("a").unwrap()).await.unwrap(), []);
    assert!(!store.exists().await.unwrap());
    store.connect().await.unwrap();
    assert!(store.exists().await.unwrap());

    let holder = Holder::new(&store, "a").await;
    for item in [None, Some(Id::random())] {
        for (previous, record, reply) in [
            (Some("1"), Some("2"), "Record(None)"),
            (None, Some("1"), "Done"),
            (None, Some("1"), "Done"),
            (Some("1"), Some("2"), "Done"),
            (None, Some("1"), "Record(Some(\"2\"))"),
            (Some("1"), None, "Record(Some(\"2\"))"),
            (Some("2"), None, "Done"),
            (Some("2"), None, "Done"),
        ] {
            assert_eq!(holder.write(item, previous, record).await, reply);
        }
    }

    let neighbour = Holder::new(&store, "ab").await;
    let items =
        Vec::from_iter((10..74).map(|number| (Id::random(), number.to_string().repeat(8000))));
    for (id, text) in &items {
        holder.write(Some(*id), None, Some(text)).await;
    }
    neighbour
        .write(Some(items[1].0), None, Some("theirs"))
        .await;
    assert!(holder.items().await == items);
    let (changed, old) = &items[0];
    holder.write(Some(*changed), Some(old), Some("new")).await;
    store.delete_items(&holder.key.name, &items).await.unwrap();
    assert_eq!(holder.items().await, [(*changed, "new".to_owned())]);
    assert_eq!(neighbour.items().await, [(items[1].0, "theirs".to_owned())]);

    holder.send(Request::Remove(holder.key.clone())).await;
    assert_eq!(holder.write(None, None, Some("late")).await, "Absent");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn on_etcd() {
    records_follow_the_contract(super::etcd::from_url(&Etcd::shared().url()).unwrap()).await;
}

#[tokio::test]
#[ignore = "needs zookeeper"]
async fn on_zookeeper() {
    let url = Zookeeper::shared().url();
    records_follow_the_contract(super::zookeeper::from_url(&url).unwrap()).await;
}
