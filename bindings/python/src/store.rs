//! A store, which a forked child opens again for itself.

use std::sync::{Arc, Mutex, Weak};

use fencepost::{Error, Result, Token};
use fencepost_core::runtime::fork::PerProcess;
use fencepost_core::runtime::locked;
use futures_util::future::join_all;
use pyo3::prelude::*;
use tokio::sync::OnceCell;

use crate::call::{Call, NONE, raise};
use crate::process::{self, Local};
use crate::records::{self, Sendable};
use crate::request::duration;
use crate::sqlite;

/// For the end of the process.
static ALL: PerProcess<Mutex<Vec<Weak<Connection>>>> = PerProcess::new(Mutex::default);

/// One process's use of a store.
pub(crate) struct Connection {
    url: String,
    store: OnceCell<fencepost::Store>,
}

impl Connection {
    fn new(url: String) -> Arc<Self> {
        let store = OnceCell::new();
        let connection = Arc::new(Self { url, store });
        let mut all = locked(ALL.get());
        all.retain(|known| known.strong_count() > 0);
        all.push(Arc::downgrade(&connection));
        connection
    }

    pub(crate) async fn store(&self) -> Result<&fencepost::Store> {
        // Boxed, or every call would carry the state of connecting.
        self.store.get_or_try_init(|| Box::pin(self.open())).await
    }

    async fn open(&self) -> Result<fencepost::Store> {
        sqlite::claim_for_store(&self.url)?;
        let store = fencepost::Store::open(&self.url).await?;
        sqlite::note_store(store.url());
        Ok(store)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(store) = self.store.take() {
            process::spawn_to_the_end(async move { store.flush().await });
        }
    }
}

pub(crate) async fn flush_all() {
    let all: Vec<_> = locked(ALL.get()).iter().filter_map(Weak::upgrade).collect();
    let mut flushes = Vec::new();
    for connection in &all {
        flushes.extend(connection.store.get().map(|store| store.flush()));
    }
    join_all(flushes).await;
}

#[pyfunction]
pub(crate) fn configured_url() -> PyResult<Option<String>> {
    fencepost::Store::configured_url().map_err(raise)
}

#[pyfunction]
pub(crate) fn open(url: String) -> Call {
    Call::new(async move {
        let connection = Connection::new(url);
        let store = connection.store().await?;
        Ok(Store {
            url: store.url().to_owned(),
            name: store.to_string(),
            connection: Mutex::new(Local::new(connection)),
        })
    })
}

#[pyclass(frozen, module = "fencepost._native")]
pub(crate) struct Store {
    /// With absolute paths, and with any password.
    url: String,
    /// Without secrets.
    #[pyo3(get)]
    name: String,
    /// Locked only with the GIL held, so never during a fork.
    connection: Mutex<Local<Arc<Connection>>>,
}

impl Store {
    pub(crate) fn connection(&self) -> Arc<Connection> {
        let mut slot = locked(&self.connection);
        slot.get().cloned().unwrap_or_else(|| {
            let own = Connection::new(self.url.clone());
            *slot = Local::new(own.clone());
            own
        })
    }

    fn call<T: Sendable, F>(
        &self,
        work: impl FnOnce(fencepost::Store) -> F + Send + 'static,
    ) -> Call
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let connection = self.connection();
        Call::new(async move { work(connection.store().await?.clone()).await })
    }
}

fn each<T, R>(all: impl IntoIterator<Item = T>, record: fn(T) -> R) -> Vec<R> {
    all.into_iter().map(record).collect()
}

#[pymethods]
impl Store {
    fn list(&self, prefix: String) -> Call {
        self.call(|store| async move { Ok(each(store.list(&prefix).await?, records::contender)) })
    }

    fn revoke(&self, name: String, token: Option<i64>) -> Call {
        self.call(move |store| async move {
            let revoked = match token.map(Token::try_from).transpose()? {
                Some(token) => Vec::from_iter(store.revoke_token(&name, token).await?),
                None => store.revoke(&name).await?,
            };
            Ok(each(revoked, records::contender))
        })
    }

    fn check(&self, sequencer: String) -> Call {
        self.call(|store| async move { store.is_held(&sequencer.parse()?).await })
    }

    fn issuer(&self) -> Call {
        self.call(|store| async move { Ok(store.issuer().await?.to_string()) })
    }

    fn renew(&self, handle: String) -> Call {
        self.call(|store| async move { store.renew(&handle.parse()?).await.map(|()| NONE) })
    }

    fn release(&self, handle: String) -> Call {
        self.call(|store| async move { store.release(&handle.parse()?).await.map(|()| NONE) })
            .run_to_the_end()
    }

    fn leader(&self, name: String) -> Call {
        self.call(|store| async move {
            let leader = store.election(&name).leader().await?;
            Ok(leader.map(records::contender))
        })
    }

    fn observe(&self, name: String) -> Observer {
        Observer(Local::new(Arc::new(Observing {
            connection: self.connection(),
            name,
            observer: tokio::sync::Mutex::default(),
        })))
    }

    fn job(&self, name: String, key: Option<String>) -> Call {
        self.call(|store| async move {
            let record = match key {
                Some(key) => store.job_key(&name, &key).await?,
                None => store.job(&name).await?,
            };
            Ok(record.map(records::job))
        })
    }

    fn jobs(&self, prefix: String) -> Call {
        self.call(|store| async move { Ok(each(store.jobs(&prefix).await?, records::job_summary)) })
    }

    fn job_history(&self, name: String) -> Call {
        self.call(|store| async move { Ok(each(store.job_history(&name).await?, records::job)) })
    }

    fn check_job(&self, name: String, grace: f64) -> PyResult<Call> {
        let grace = duration(grace)?;
        Ok(self.call(move |store| async move {
            store.check_job(&name, grace).await.map(records::job_check)
        }))
    }

    fn clear_job(&self, name: String, key: Option<String>) -> Call {
        self.call(|store| async move {
            match key {
                Some(key) => store.clear_job_key(&name, &key).await,
                None => store.clear_job(&name).await,
            }
        })
    }
}

#[pyclass(frozen, module = "fencepost._native")]
pub(crate) struct Observer(Local<Arc<Observing>>);

struct Observing {
    connection: Arc<Connection>,
    name: String,
    observer: tokio::sync::Mutex<Option<fencepost::Observer>>,
}

#[pymethods]
impl Observer {
    fn next(&self) -> PyResult<Call> {
        let shared = self.0.require("this observer").map_err(raise)?.clone();
        Ok(Call::new(async move {
            let election = shared.connection.store().await?.election(&shared.name);
            let mut observer = shared.observer.lock().await;
            let observer = observer.get_or_insert_with(|| election.observe());
            Ok::<_, Error>(observer.next().await?.map(records::contender))
        }))
    }
}
