//! What all JavaScript threads of a process share: Fencepost's thread, and the releases at exit.

use std::sync::{Arc, Mutex, Once};
use std::{future, io, mem, thread};

use tokio::runtime::{Builder, Handle};

use crate::bridge::{Bridge, locked};

static RUNTIME: Mutex<Option<Handle>> = Mutex::new(None);
static BRIDGES: Mutex<Vec<Arc<Bridge>>> = Mutex::new(Vec::new());

/// It has one thread, so a request passes from its call to the connection without a hand-over.
pub(crate) fn runtime() -> io::Result<Handle> {
    let mut started = locked(&RUNTIME);
    if let Some(handle) = &*started {
        return Ok(handle.clone());
    }
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    thread::Builder::new()
        .name("fencepost".to_owned())
        .spawn(move || runtime.block_on(future::pending::<()>()))?;
    Ok(started.insert(handle).clone())
}

#[allow(unsafe_code)]
pub(crate) fn register(bridge: Arc<Bridge>) {
    static AT_EXIT: Once = Once::new();
    // `process.exit()` skips the main thread's cleanup hooks. An "exit" listener would release
    // before the program's own listeners have run.
    AT_EXIT.call_once(|| {
        // SAFETY: napi keeps this library loaded until the process ends.
        unsafe { libc::atexit(close_all) };
    });
    locked(&BRIDGES).push(bridge);
}

/// Called on a JavaScript thread as it ends.
pub(crate) fn unregister(bridge: &Arc<Bridge>) {
    locked(&BRIDGES).retain(|other| !Arc::ptr_eq(other, bridge));
    drop(bridge.stop_replies());
    bridge.close();
}

extern "C" fn close_all() {
    let bridges = mem::take(&mut *locked(&BRIDGES));
    for bridge in bridges {
        // Node has shut down, and must not be called.
        mem::forget(bridge.stop_replies());
        bridge.close();
    }
}
