//! Runs the calls of one JavaScript thread, and keeps what they leave open.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::time::Duration;
use std::{fmt, mem};

use fencepost::{Error, Observer, Result, Store};
use napi::Status;
use napi::bindgen_prelude::{Buffer, FnArgs};
use napi::threadsafe_function::{
    ThreadsafeFunction, ThreadsafeFunctionCallMode, UnknownReturnValue,
};
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::sync::{Mutex as AsyncMutex, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::fences::Upload;
use crate::held::{self, Ending, Slot};
use crate::request::Request;
use crate::view;

/// How long a thread that is ending waits for its releases.
const CLOSE_LIMIT: Duration = Duration::from_secs(3);
/// How long a cancelled wait gives the store to remove its entry. The removal goes on after that.
const CANCEL_LIMIT: Duration = Duration::from_millis(250);

pub(crate) type Id = i64;

/// A call's id, whether it succeeded, its result or error, and the content that it read.
type Reply = FnArgs<(Id, bool, String, Option<Buffer>)>;
/// It is weak: JavaScript decides which calls keep the process alive.
pub(crate) type Replies = ThreadsafeFunction<Reply, UnknownReturnValue, Reply, Status, false, true>;

pub(crate) struct Bridge {
    pub(crate) runtime: Handle,
    replies: Mutex<Option<Replies>>,
    /// Each running call has a receiver.
    running: watch::Sender<()>,
    cancels: Table<oneshot::Sender<()>>,
    pub(crate) stores: Table<Store>,
    pub(crate) grants: Table<Slot>,
    pub(crate) observers: Table<Arc<AsyncMutex<Observer>>>,
    pub(crate) uploads: Table<Upload>,
}

impl Bridge {
    pub(crate) fn new(runtime: Handle, replies: Replies) -> Arc<Self> {
        Arc::new(Self {
            runtime,
            replies: Mutex::new(Some(replies)),
            running: watch::Sender::new(()),
            cancels: Table::new(),
            stores: Table::new(),
            grants: Table::new(),
            observers: Table::new(),
            uploads: Table::new(),
        })
    }

    /// Calls begin in the order in which they were started.
    pub(crate) fn start(self: &Arc<Self>, id: Id, subject: Id, request: &str, bytes: Vec<u8>) {
        let mut call = Call {
            id,
            subject,
            bridge: self.clone(),
            content: OnceLock::new(),
            outcome: None,
            _running: self.running.subscribe(),
        };
        match serde_json::from_str::<Request>(request) {
            Ok(request) => {
                let (cancel, cancelled) = oneshot::channel();
                self.cancels.insert(id, cancel);
                self.runtime.spawn(call.run(request, bytes, cancelled));
            }
            Err(error) => call.outcome = Some(Err(view::error(&Error::invalid(error)))),
        }
    }

    pub(crate) fn cancel(&self, id: Id) {
        if let Some(cancel) = self.cancels.remove(id) {
            let _ = cancel.send(());
        }
    }

    pub(crate) fn stop_replies(&self) -> Option<Replies> {
        locked(&self.replies).take()
    }

    /// Cancels all calls and ends all grants. It blocks, since the process may be about to exit.
    pub(crate) fn close(self: &Arc<Self>) {
        drop(self.cancels.take_all());
        let (bridge, (closing, closed)) = (self.clone(), mpsc::channel::<()>());
        // No call can add a grant once this runs, as both are on the runtime's one thread.
        self.runtime.spawn(async move {
            let grants = bridge.grants.take_all();
            let endings = grants.map(|grant| held::end(grant, Ending::Crashed));
            JoinSet::from_iter(endings).join_all().await;
            bridge.running.closed().await;
            let stores = bridge.stores.take_all();
            let flushes = stores.map(|store| async move { store.flush().await });
            JoinSet::from_iter(flushes).join_all().await;
            drop((bridge.observers.take_all(), bridge.uploads.take_all()));
            drop(closing);
        });
        let _ = closed.recv_timeout(CLOSE_LIMIT);
    }
}

impl fmt::Debug for Bridge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bridge").finish_non_exhaustive()
    }
}

/// It replies when it is dropped, so that a panic rejects the promise too.
pub(crate) struct Call {
    pub(crate) id: Id,
    pub(crate) subject: Id,
    pub(crate) bridge: Arc<Bridge>,
    pub(crate) content: OnceLock<Vec<u8>>,
    outcome: Option<Result<Value, Value>>,
    _running: watch::Receiver<()>,
}

impl Call {
    pub(crate) fn store(&self) -> Result<Store> {
        self.bridge.stores.get(self.subject)
    }

    async fn run(mut self, request: Request, bytes: Vec<u8>, cancelled: oneshot::Receiver<()>) {
        // A job that has done its work must be recorded as done, even if the process is exiting.
        let can_cancel = !matches!(request, Request::End(_));
        let outcome = tokio::select! {
            biased;
            _ = cancelled, if can_cancel => None,
            outcome = request.execute(&self, bytes) => Some(outcome),
        };
        self.outcome = Some(match outcome {
            Some(outcome) => outcome.map_err(|error| view::error(&error)),
            None => {
                if let Ok(store) = self.store() {
                    let _ = timeout(CANCEL_LIMIT, store.flush()).await;
                }
                Err(json!({ "code": "CLOSED", "message": "the call was cancelled" }))
            }
        });
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.bridge.cancels.remove(self.id);
        let outcome = self.outcome.take().unwrap_or_else(|| {
            let message = "Fencepost panicked, which is a bug; stderr has the details";
            Err(json!({ "code": "OUTCOME_UNKNOWN", "message": message }))
        });
        let (Ok(value) | Err(value)) = &outcome;
        let content = self.content.take().map(Buffer::from);
        let reply = (self.id, outcome.is_ok(), value.to_string(), content);
        if let Some(replies) = &*locked(&self.bridge.replies) {
            replies.call(reply.into(), ThreadsafeFunctionCallMode::NonBlocking);
        }
    }
}

pub(crate) struct Table<T>(Mutex<HashMap<Id, T>>);

impl<T> Table<T> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn insert(&self, id: Id, value: T) {
        locked(&self.0).insert(id, value);
    }

    pub(crate) fn get(&self, id: Id) -> Result<T>
    where
        T: Clone,
    {
        locked(&self.0).get(&id).cloned().ok_or_else(closed)
    }

    pub(crate) fn remove(&self, id: Id) -> Option<T> {
        locked(&self.0).remove(&id)
    }

    fn take_all(&self) -> impl Iterator<Item = T> + use<T> {
        mem::take(&mut *locked(&self.0)).into_values()
    }
}

pub(crate) fn closed() -> Error {
    Error::invalid("it has been closed")
}

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
