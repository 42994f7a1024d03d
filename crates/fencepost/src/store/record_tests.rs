//! Records, set-up and moves on etcd, ZooKeeper and Postgres, through the store contract.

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

async fn open_lease(store: &Arc<dyn Backend>) -> Id {
    let (lease, ttl) = (Id::random(), Duration::from_secs(600));
    let opened = with_retries(store, || store.open_lease(lease, ttl));
    opened.await.unwrap();
    lease
}

impl Holder {
    async fn new(store: &Arc<dyn Backend>, name: &str) -> Self {
        Self::on(store, name, open_lease(store).await).await
    }

    async fn on(store: &Arc<dyn Backend>, name: &str, lease: Id) -> Self {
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

    let third = Holder::new(&store, "b/é %").await;
    for one in [&holder, &neighbour, &third] {
        one.write(None, None, Some(one.key.name.as_str())).await;
    }
    for (prefix, names) in [
        ("", &["a", "ab", "b/é %"][..]),
        ("a", &["a", "ab"]),
        ("b/é", &["b/é %"]),
        ("%", &[]),
    ] {
        let mut records = store.records(prefix).await.unwrap();
        records.sort();
        let record = |&name: &&str| (Name::new(name).unwrap(), name.to_owned());
        assert_eq!(records, Vec::from_iter(names.iter().map(record)));
    }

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

#[cfg(feature = "postgres")]
#[tokio::test]
#[ignore = "needs Postgres"]
async fn on_postgres() {
    let database = testkit::Postgres::shared().database();
    let store = Arc::new(super::postgres::Postgres::new(&database.url()).unwrap());
    records_follow_the_contract(store.clone()).await;
    database.sql(
        "INSERT INTO fencepost_store.records
         SELECT ('job' || n)::bytea, 'text' FROM generate_series(1, 2000) n",
    );
    let records = super::RecordStore::records(&*store, "job").await.unwrap();
    assert_eq!(records.len(), 2000);
}

/// A renewal that is under way during a move reports the entry under its slot's id.
#[tokio::test]
#[ignore = "needs etcd"]
async fn etcd_does_not_remove_a_moved_entry_as_a_stray_of_its_old_lease() {
    let store = super::etcd::from_url(&Etcd::shared().url()).unwrap();
    let (old, lease) = (open_lease(&store).await, open_lease(&store).await);
    let first = Holder::on(&store, "a", old).await;
    first.send(Request::Remove(first.key.clone())).await;
    let second = Holder::on(&store, "a", old).await;
    let key = second.key.clone();
    let moved = second.send(Request::Move { key, lease }).await;
    assert!(matches!(moved, Reply::Done));
    let slots = store.renew(lease, &[]).await.unwrap().unwrap();
    assert_eq!(slots, std::slice::from_ref(&first.key));

    let stray = first.send(Request::Remove(first.key.clone())).await;
    assert!(matches!(stray, Reply::Absent));
    store.close_lease(old).await.unwrap();
    for (holder, is_there) in [(first, false), (second, true)] {
        let renewed = store.renew_detached(lease, &holder.key, Duration::ZERO);
        assert_eq!(renewed.await.unwrap(), is_there);
    }
}
