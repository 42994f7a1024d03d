//! Simulated processes, whose tasks all pause together.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::task::ready;
use std::time::Duration;

use fencepost_core::runtime::{self, locked};
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep_until};

/// One process.
#[derive(Clone)]
pub(crate) struct Runtime {
    pub(crate) number: usize,
    paused_until: Arc<Mutex<Instant>>,
}

impl Runtime {
    pub(crate) fn new(number: usize) -> Self {
        Self {
            number,
            paused_until: Arc::new(Mutex::new(Instant::now())),
        }
    }

    pub(crate) fn pause(&self, span: Duration) {
        *locked(&self.paused_until) = Instant::now() + span;
    }

    pub(crate) async fn resumed(&self) {
        let until = *locked(&self.paused_until);
        if until > Instant::now() {
            sleep_until(until).await;
        }
    }

    pub(crate) fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let process = self.clone();
        tokio::spawn(async move {
            let mut task = pin!(task);
            let mut pause = pin!(sleep_until(Instant::now()));
            poll_fn(|context| {
                let until = *locked(&process.paused_until);
                if until > Instant::now() {
                    pause.as_mut().reset(until);
                    ready!(pause.as_mut().poll(context));
                }
                task.as_mut().poll(context)
            })
            .await
        })
    }
}

impl runtime::Runtime for Runtime {
    fn spawn(&self, task: BoxFuture<'static, ()>) -> JoinHandle<()> {
        Self::spawn(self, task)
    }

    fn has_real_clock(&self) -> bool {
        false
    }

    fn guard_dropped(&self, _: BoxFuture<'static, ()>) {}
}
