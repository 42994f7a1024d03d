//! Single requests against real servers, in orders that the lock algorithm cannot be made to send.

use std::slice::from_ref;

use testkit::redis::{Redis as Server, fresh_database, url};
use testkit::{eventually, free_port};

use super::*;
use crate::Mode;
use crate::store::{NewEntry, Owner};

struct Fixture {
    nodes: &'static [Server],
    database: u32,
}

/// One server, and five Redlock nodes.
fn fixtures() -> [Fixture; 2] {
    [from_ref(Server::shared()), Server::shared_nodes()].map(|nodes| Fixture {
        nodes,
        database: fresh_database(),
    })
}

impl Fixture {
    /// A client that cannot reach the nodes in `cut`.
    fn client(&self, cut: &[usize]) -> Client {
        let port = |(at, node): (_, &Server)| match cut.contains(&at) {
            true => free_port(),
            false => node.port(),
        };
        let ports = self.nodes.iter().enumerate().map(port);
        Client {
            store: from_url(&url(ports, self.database)).unwrap(),
            entry: NewEntry {
                value: None,
                key: EntryKey {
                    name: job(),
                    id: Id::random(),
                },
                lease: Id::random(),
                mode: Mode::Exclusive,
                owner: Owner {
                    host: "host".into(),
                    pid: 1,
                },
                only_if_empty: true,
            },
        }
    }

    async fn holder(&self, cut: &[usize]) -> Client {
        let client = self.client(cut);
        assert!(matches!(client.add().await, Reply::Queued(_)));
        client
    }

    fn run(&self, node: usize, words: &[&str]) -> String {
        self.nodes[node].run(self.database, words)
    }
}

fn job() -> Name {
    Name::new("job").unwrap()
}

struct Client {
    store: Arc<dyn Backend>,
    entry: NewEntry,
}

impl Client {
    async fn send(&self, request: Request) -> Reply {
        let mut replies = self.store.apply(&[request]).await.unwrap();
        replies.remove(0).unwrap()
    }

    async fn add(&self) -> Reply {
        let lease = Duration::from_secs(600);
        let opened = self.store.open_lease(self.entry.lease, lease).await;
        opened.unwrap();
        self.send(Request::Add(self.entry.clone())).await
    }

    async fn read(&self, item: Option<Id>) -> Option<String> {
        match self.send(Request::ReadRecord { name: job(), item }).await {
            Reply::Record(text) => text,
            other => panic!("{other:?}"),
        }
    }

    /// Gives the reply's `Debug` form.
    async fn write(&self, item: Option<Id>, from: Option<&str>, to: Option<&str>) -> String {
        let write = Request::WriteRecord {
            key: self.entry.key.clone(),
            token: None,
            item,
            previous: from.map(Into::into),
            record: to.map(Into::into),
        };
        format!("{:?}", self.send(write).await)
    }

    async fn revoke(&self) {
        let listed = self.store.list(Scope::Lock(&job())).await.unwrap();
        assert!(self.store.revoke(&job(), &listed[0].handle).await.unwrap());
    }

    async fn items(&self) -> Vec<(Id, String)> {
        self.store.items(&job()).await.unwrap()
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_record_is_replaced_only_by_its_holder_and_only_if_unchanged() {
    for fixture in fixtures() {
        for item in [None, Some(Id::random())] {
            let holder = fixture.holder(&[]).await;
            assert_eq!(
                holder.write(item, Some("a"), Some("b")).await,
                "Record(None)"
            );
            assert_eq!(holder.write(item, None, Some("a")).await, "Done");
            assert_eq!(holder.write(item, None, Some("a")).await, "Done");
            assert_eq!(holder.write(item, Some("a"), Some("")).await, "Done");
            assert_eq!(
                holder.write(item, None, Some("a")).await,
                r#"Record(Some(""))"#
            );
            assert_eq!(holder.read(item).await.as_deref(), Some(""));
            assert_eq!(holder.read(Some(Id::random())).await, None);
            assert_eq!(holder.write(item, Some(""), None).await, "Done");
            holder.revoke().await;
            assert_eq!(holder.write(item, None, Some("c")).await, "Absent");
            assert_eq!(holder.write(item, Some("b"), Some("c")).await, "Absent");
            assert_eq!(holder.read(item).await, None);
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_write_that_reached_one_node_blocks_no_later_write() {
    for previous in ["old", "partial"] {
        let [_, fixture] = fixtures();
        for node in 0..5 {
            let value = if node == 0 {
                "1 2 2 +partial"
            } else {
                "1 2 1 +old"
            };
            fixture.run(node, &["SET", "_fencepost:record:lock:job", value]);
        }
        let holder = fixture.holder(&[3, 4]).await;
        assert_eq!(
            holder.write(None, Some(previous), Some("new")).await,
            "Done"
        );
        assert_eq!(fixture.client(&[1, 2]).read(None).await.unwrap(), "new");
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn items_are_listed_in_pages_and_deleted_only_if_unchanged() {
    let fill = "for n = 1, 2500 do
                  redis.call('HSET', KEYS[1], string.format('%032x', n), '1 0 1 +done')
                end";
    for fixture in fixtures() {
        for node in 0..fixture.nodes.len() {
            fixture.run(node, &["EVAL", fill, "1", "_fencepost:items:lock:job"]);
        }
        let client = fixture.client(&[]);
        let mut items = client.items().await;
        assert_eq!(items.len(), 2500);
        items[0].1 = "another text".into();
        for some in items.chunks(64) {
            client.store.delete_items(&job(), some).await.unwrap();
        }
        assert_eq!(client.items().await, [(items[0].0, "done".into())]);
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn an_item_stays_deleted_though_nodes_missed_that_and_can_be_written_again() {
    let ([_, fixture], item) = (fixtures(), Id::random());
    let holder = fixture.holder(&[]).await;
    let (left, right) = (fixture.client(&[3, 4]), fixture.client(&[0, 1]));
    assert_eq!(holder.write(Some(item), None, Some("a")).await, "Done");
    let deleted = left.store.delete_items(&job(), &[(item, "a".into())]).await;
    deleted.unwrap();
    assert_eq!(right.read(Some(item)).await, None);
    assert_eq!(right.items().await, []);

    assert_eq!(holder.write(Some(item), None, Some("b")).await, "Done");
    let items = right.items().await;
    assert_eq!(items, [(item, "b".into())]);
    holder.store.delete_items(&job(), &items).await.unwrap();
    eventually("no tombstone is left", || async {
        (0..5).all(|node| fixture.run(node, &["EXISTS", "_fencepost:items:lock:job"]) == "0")
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_revoked_grant_is_not_taken_again_by_any_copy_of_its_request() {
    for fixture in fixtures() {
        let holder = fixture.holder(&[]).await;
        holder.revoke().await;
        // A client that does not know the entry sends the script of a first try.
        let copy = Client {
            entry: holder.entry.clone(),
            ..fixture.client(&[])
        };
        assert!(!matches!(copy.add().await, Reply::Queued(_)));
        assert!(matches!(holder.add().await, Reply::Absent));
        assert_eq!(holder.write(None, None, Some("late")).await, "Absent");
        fixture.holder(&[]).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_late_request_of_the_old_lease_leaves_a_moved_grant_alone() {
    let day = Duration::from_secs(86_400);
    for (fixture, value) in fixtures().into_iter().zip([None, Some("late".into())]) {
        let holder = fixture.holder(&[]).await;
        // It has the same entry and never hears of the move, like a request that is under way.
        let mut late = fixture.client(&[]);
        late.entry = holder.entry.clone();
        // A first try with no value does not know its own key.
        late.entry.value = Some("late".into());
        assert!(matches!(late.add().await, Reply::Queued(_)));
        late.entry.value = value;
        assert!(matches!(late.add().await, Reply::Queued(_)));

        let (key, lease) = (holder.entry.key.clone(), Id::random());
        holder.store.open_lease(lease, day).await.unwrap();
        let moved = holder.send(Request::Move { key, lease }).await;
        assert!(matches!(moved, Reply::Done));
        let known = from_ref(&late.entry.key);
        late.store.renew(late.entry.lease, known).await.unwrap();
        late.add().await;
        holder.store.close_lease(holder.entry.lease).await.unwrap();

        let renewed = late.store.renew_detached(lease, &late.entry.key, day * 2);
        for (ttl, renewal) in [(day, None), (day * 2, Some(renewed))] {
            if let Some(renewed) = renewal {
                assert!(renewed.await.unwrap());
            }
            eventually("it has its lease, and its age", || async {
                let listed = holder.store.list(Scope::Lock(&job())).await.unwrap();
                listed[0].lease_left.unwrap() > ttl - day / 24 && listed[0].age.unwrap() < day / 24
            })
            .await;
        }
    }
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn records_are_listed_in_pages_by_exact_prefix() {
    let fill = "for n = 1, 600 do
                  redis.call('SET', '_fencepost:record:lock:a*' .. n, '1 1 1 +' .. n)
                end
                redis.call('SET', '_fencepost:record:lock:ab', '1 1 1 +other')
                redis.call('SET', '_fencepost:record:lock:a*deleted', '1 2 2 -')";
    for fixture in fixtures() {
        for node in 0..fixture.nodes.len() {
            fixture.run(node, &["EVAL", fill, "0"]);
        }
        let records = fixture.client(&[]).store.records("a*").await.unwrap();
        assert_eq!(records.len(), 600);
        let is_own = |(name, text): &(Name, String)| name.as_str() == format!("a*{text}");
        assert!(records.iter().all(is_own));
    }
}
