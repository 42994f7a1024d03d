//! One process's way to the simulated store.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Notify, oneshot};
use tokio::time::sleep;

use super::Server;
use crate::world::{Delivery, World};
use fencepost_core::backend::{
    AdminStore, Ahead, Backend, EntryKey, LeaseStore, Listed, QueueStore, RecordStore, Reply,
    Request, Scope, Watch,
};
use fencepost_core::id::Id;
use fencepost_core::name::Name;
use fencepost_core::{Error, ErrorKind, Finding, Issuer, Result, Token};

pub(crate) struct Client {
    pub(crate) world: World,
    pub(crate) process: usize,
}

impl Client {
    async fn exchange<T: Send + 'static>(
        &self,
        request: impl FnOnce(&mut Server) -> T + Send + 'static,
    ) -> Result<T> {
        exchange(&self.world, self.process, |world| world.at_store(request)).await
    }
}

/// A request that has been sent travels on, whatever becomes of its sender.
pub(super) async fn exchange<T: Send + 'static>(
    world: &World,
    process: usize,
    request: impl FnOnce(&World) -> T + Send + 'static,
) -> Result<T> {
    let (world, (sender, reply)) = (world.clone(), oneshot::channel());
    tokio::spawn(async move {
        let journey = async {
            travel(world.delivery(process)).await?;
            let answer = request(&world);
            travel(world.delivery(process)).await?;
            Ok(answer)
        };
        match journey.await {
            Ok(answer) => drop(sender.send(Ok(answer))),
            Err(Delivery::Reset) => {
                drop(sender.send(Err(Error::new(ErrorKind::Unreachable, "connection reset"))))
            }
            Err(_) => {}
        }
    });
    match reply.await {
        Ok(answer) => answer,
        Err(_) => std::future::pending().await,
    }
}

async fn travel(delivery: Delivery) -> Result<(), Delivery> {
    let Delivery::Takes(time) = delivery else {
        return Err(delivery);
    };
    if !time.is_zero() {
        sleep(time).await;
    }
    Ok(())
}

#[async_trait]
impl Backend for Client {
    async fn exists(&self) -> Result<bool> {
        Ok(true)
    }
}

#[async_trait]
impl LeaseStore for Client {
    async fn open_lease(&self, lease: Id, _: Duration) -> Result<Duration> {
        let granted = self.world.granted_ttl();
        self.exchange(move |server| server.open_lease(lease, granted))
            .await?;
        Ok(granted)
    }

    async fn renew(&self, lease: Id, _: &[EntryKey]) -> Result<Option<Vec<EntryKey>>> {
        self.exchange(move |server| server.renew(lease)).await
    }

    async fn close_lease(&self, lease: Id) -> Result<()> {
        self.exchange(move |server| server.end_lease(lease)).await
    }
}

#[async_trait]
impl QueueStore for Client {
    fn batch_limit(&self) -> usize {
        3
    }

    async fn apply(&self, batch: &[Request]) -> Result<Vec<Result<Reply>>> {
        let batch = batch.to_vec();
        self.exchange(move |server| {
            batch
                .iter()
                .map(|request| Ok(server.answer(request)))
                .collect()
        })
        .await
    }

    fn watch_without_request(&self, _: &EntryKey, _: Id) -> Option<Box<dyn Watch>> {
        let has_one = self.process % 2 == 1;
        has_one.then(|| Box::new(Hints(self.world.hints())) as _)
    }

    async fn watch(&self, _: &EntryKey, _: Id) -> Result<Box<dyn Watch>> {
        self.exchange(|_| ()).await?;
        Ok(Box::new(Hints(self.world.hints())))
    }
}

#[async_trait]
impl RecordStore for Client {
    async fn records(&self, _: &str) -> Result<Vec<(Name, String)>> {
        unreachable!("no job runs here")
    }

    async fn items(&self, _: &Name) -> Result<Vec<(Id, String)>> {
        unreachable!("no job runs here")
    }

    async fn delete_items(&self, _: &Name, _: &[(Id, String)]) -> Result<()> {
        unreachable!("no job runs here")
    }
}

#[async_trait]
impl AdminStore for Client {
    async fn advance(&self, above: Token) -> Result<()> {
        self.exchange(move |server| server.advance(above)).await
    }

    async fn list(&self, scope: Scope<'_>) -> Result<Vec<Listed>> {
        let Scope::Lock(name) = scope else {
            unreachable!("only observers list")
        };
        let name = name.clone();
        self.exchange(move |server| server.list(&name)).await
    }

    fn observe_interval(&self) -> Duration {
        self.world.granted_ttl() / 4
    }

    async fn revoke(&self, _: &Name, _: &str) -> Result<bool> {
        unreachable!("faults act on the server itself")
    }

    async fn issuer(&self) -> Result<Issuer> {
        self.exchange(|server| server.issuer).await
    }

    async fn diagnose(&self) -> Result<Vec<Finding>> {
        Ok(Vec::new())
    }
}

/// Comes for any removal from any lock, and not always: a waiter must not trust it.
struct Hints(Arc<Notify>);

#[async_trait]
impl Watch for Hints {
    async fn changed(&mut self, _: &[Ahead]) {
        self.0.notified().await;
    }
}

impl fmt::Display for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the simulated store")
    }
}
