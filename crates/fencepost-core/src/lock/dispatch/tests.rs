use std::fmt;

use async_trait::async_trait;

use super::*;
use crate::backend::{AdminStore, LeaseStore, Listed, QueueStore, RecordStore, Scope, Watch};
use crate::id::Id;
use crate::{Finding, Issuer, Token};

/// Answers at once, except for two locks.
struct PartlyStuck;

#[async_trait]
impl Backend for PartlyStuck {
    async fn exists(&self) -> Result<bool> {
        Ok(true)
    }
}

#[async_trait]
impl LeaseStore for PartlyStuck {
    async fn open_lease(&self, _: Id, _: Duration) -> Result<Duration> {
        unreachable!()
    }

    async fn renew(&self, _: Id, _: &[EntryKey]) -> Result<Option<Vec<EntryKey>>> {
        unreachable!()
    }

    async fn close_lease(&self, _: Id) -> Result<()> {
        unreachable!()
    }
}

#[async_trait]
impl QueueStore for PartlyStuck {
    fn batch_limit(&self) -> usize {
        8
    }

    async fn apply(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        if batch
            .iter()
            .any(|request| request.name().as_str() == "hangs")
        {
            std::future::pending::<()>().await;
        }
        let answer = |request: &Request| match request.name().as_str() {
            "blocked" => Err(Error::new(ErrorKind::Unreachable, "blocked")),
            _ => Ok(Reply::Done),
        };
        Ok(batch.iter().map(answer).collect())
    }

    async fn watch(&self, _: &EntryKey, _: Id) -> Result<Box<dyn Watch>> {
        unreachable!()
    }
}

#[async_trait]
impl RecordStore for PartlyStuck {
    async fn records(&self, _: &str) -> Result<Vec<(Name, String)>> {
        Ok(Vec::new())
    }

    async fn items(&self, _: &Name) -> Result<Vec<(Id, String)>> {
        unreachable!("no job runs here")
    }

    async fn delete_items(&self, _: &Name, _: &[(Id, String)]) -> Result<()> {
        unreachable!("no job runs here")
    }
}

#[async_trait]
impl AdminStore for PartlyStuck {
    async fn list(&self, _: Scope<'_>) -> Result<Vec<Listed>> {
        unreachable!()
    }

    async fn revoke(&self, _: &Name, _: &str) -> Result<bool> {
        unreachable!()
    }

    async fn issuer(&self) -> Result<Issuer> {
        unreachable!()
    }

    async fn advance(&self, _: Token) -> Result<()> {
        unreachable!()
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        unreachable!()
    }
}

impl fmt::Display for PartlyStuck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the store")
    }
}

fn dispatcher() -> Arc<Dispatcher> {
    Dispatcher::new(
        Arc::new(PartlyStuck),
        Arc::new(tokio::runtime::Handle::current()),
    )
}

fn remove(dispatcher: &Arc<Dispatcher>, lock: &str) -> Pending {
    let (name, id) = (Name::new(lock).unwrap(), Id::random());
    dispatcher.remove(EntryKey { name, id }, RETRY_LIMIT, None)
}

#[tokio::test(start_paused = true)]
async fn a_blocked_lock_fails_alone_and_delays_no_other() {
    let (dispatcher, began) = (dispatcher(), Instant::now());
    let blocked: Vec<_> = (0..50).map(|_| remove(&dispatcher, "blocked")).collect();
    assert!(!remove(&dispatcher, "free").answer().await.unwrap().repeated);
    assert_eq!(began.elapsed(), Duration::ZERO);
    for request in blocked {
        assert!(
            request
                .answer()
                .await
                .is_err_and(|error| error.to_string() == "blocked")
        );
    }
    assert!((RETRY_LIMIT..RETRY_LIMIT + Duration::from_secs(1)).contains(&began.elapsed()));
}

#[tokio::test(start_paused = true)]
async fn a_request_that_hangs_fails_no_other() {
    let dispatcher = dispatcher();
    let hangs = remove(&dispatcher, "hangs");
    assert!(remove(&dispatcher, "in its batch").answer().await.is_ok());
    for _ in 0..12 {
        sleep(Duration::from_secs(1)).await;
        assert!(remove(&dispatcher, "later").answer().await.is_ok());
    }
    assert!(hangs.answer().await.is_err());
}
