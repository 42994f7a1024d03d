//! One connection: a client of the driver, and the driver's task that serves it.
//!
//! Left alone, that task reconnects with pauses that double without limit, and stops only when its
//! session ends. So this module captures the task. It can then be aborted, and its session resumed
//! at once on a new connection.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use spawns_core::{Spawn, Task};
use tokio::task::JoinHandle;
use zookeeper_client::{self as zk, Client, Connector, SessionState};

use crate::sync::locked;

type DriverTask = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Dropping it ends the session in the background, unless it was
/// [disconnected](Connection::disconnect).
pub(super) struct Connection {
    pub(super) client: Client,
    pub(super) task_is_alive: TaskIsAlive,
    task: JoinHandle<()>,
}

/// Whether the driver's task still exists.
#[derive(Clone)]
pub(super) struct TaskIsAlive(Arc<Mutex<bool>>);

impl Connection {
    pub(super) async fn connect(connector: Connector, cluster: &str) -> Result<Self, zk::Error> {
        let capture = TaskCapture::default();
        let mut connecting = pin!(connector.connect(cluster));
        let client = poll_fn(|context| {
            let _scope = spawns_core::enter(&capture);
            connecting.as_mut().poll(context)
        })
        .await?;
        let missing = || zk::Error::UnexpectedError("the driver started no task".to_owned());
        let mut driver = Driver {
            task: locked(&capture.0).take().ok_or_else(missing)?,
            task_is_alive: TaskIsAlive(Arc::new(Mutex::new(true))),
        };
        let task_is_alive = driver.task_is_alive.clone();
        let task = tokio::spawn(async move { driver.run().await });
        Ok(Self {
            client,
            task_is_alive,
            task,
        })
    }

    pub(super) fn is_up(&self) -> bool {
        *locked(&self.task_is_alive.0) && self.client.state() == SessionState::SyncConnected
    }

    /// Closes the connection for good. The session lives on at the servers.
    pub(super) fn disconnect(&self) {
        *locked(&self.task_is_alive.0) = false;
        self.task.abort();
    }

    /// Ends the session, and waits for the server to confirm it.
    pub(super) async fn close(self) {
        drop(self.client);
        drop(self.task.await);
    }
}

impl TaskIsAlive {
    /// Awaits one of the driver's watches, which panic if they are polled after its task is gone.
    pub(super) async fn guard<T>(&self, watch: impl Future<Output = T>) -> Option<T> {
        let mut watch = pin!(watch);
        poll_fn(|context| {
            let task_is_alive = locked(&self.0);
            if *task_is_alive {
                watch.as_mut().poll(context).map(Some)
            } else {
                Poll::Ready(None)
            }
        })
        .await
    }
}

/// Takes the task that the driver tries to spawn.
#[derive(Default)]
struct TaskCapture(Mutex<Option<DriverTask>>);

impl Spawn for TaskCapture {
    fn spawn(&self, task: Task) {
        *locked(&self.0) = Some(task.future.into());
    }
}

struct Driver {
    task: DriverTask,
    task_is_alive: TaskIsAlive,
}

impl Driver {
    async fn run(&mut self) {
        self.task.as_mut().await;
    }
}

/// This runs before the task itself is dropped.
impl Drop for Driver {
    fn drop(&mut self) {
        *locked(&self.task_is_alive.0) = false;
    }
}
