//! The native part of the Node package. `lib/native.ts` is its only caller.
//!
//! A call crosses threads twice: to Fencepost's thread, where all of its work is done, and back.
//! Requests and replies cross as JSON. What outlives a call, such as a store or a grant, is known
//! by the id of the call that made it, so garbage collection never releases a lock.

mod bridge;
mod fences;
mod held;
mod jobs;
mod locks;
mod process;
mod request;
mod sqlite;
mod view;

use std::sync::Arc;

use napi::bindgen_prelude::{Buffer, Either, Env};
use napi_derive::napi;

use crate::bridge::{Bridge, Replies};

/// The calls of one JavaScript thread. When that thread ends, its locks are released.
#[napi]
#[derive(Debug)]
pub struct Session {
    bridge: Arc<Bridge>,
}

#[napi]
impl Session {
    #[napi(constructor)]
    pub fn new(env: Env, replies: Replies) -> napi::Result<Self> {
        let bridge = Bridge::new(process::runtime()?, replies);
        process::register(bridge.clone());
        env.add_env_cleanup_hook(bridge.clone(), |bridge| process::unregister(&bridge))?;
        Ok(Self { bridge })
    }

    /// Starts a call, which gets exactly one reply. `subject` is the id of what it acts on.
    #[napi]
    pub fn call(&self, id: i64, subject: i64, request: String, bytes: Option<Buffer>) {
        // Copied, since JavaScript may change the buffer while the call runs.
        let bytes = bytes.map(|bytes| bytes.to_vec()).unwrap_or_default();
        self.bridge.start(id, subject, &request, bytes);
    }

    #[napi]
    pub fn cancel(&self, id: i64) {
        self.bridge.cancel(id);
    }

    /// The milliseconds for which a grant is sure to be held, or the error that says why it is not.
    #[napi]
    pub fn remaining(&self, grant: i64) -> Either<f64, String> {
        match held::remaining(&self.bridge, grant) {
            Ok(remaining) => Either::A(remaining.as_secs_f64() * 1000.0),
            Err(error) => Either::B(view::error(&error).to_string()),
        }
    }
}
