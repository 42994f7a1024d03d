//! What a child of `fork` must not share with its parent.
//!
//! The child has only the thread that forked. A mutex that another thread held stays locked for
//! ever, and the parent's sockets and runtime are still the parent's.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Once, OnceLock, PoisonError, RwLock, RwLockWriteGuard, Weak};

use super::locked;

static FORKS: AtomicU64 = AtomicU64::new(0);
static COUNTING: AtomicBool = AtomicBool::new(false);

/// A number that differs between a process and each of its ancestors. A pid can come round again.
#[allow(unsafe_code)]
pub fn generation() -> u64 {
    extern "C" fn count() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    // Not a `Once`, which a fork could leave half run. To count a fork twice does no harm.
    if !COUNTING.load(Ordering::Acquire) {
        // SAFETY: the handler only adds to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(count)) };
        COUNTING.store(true, Ordering::Release);
    }
    FORKS.load(Ordering::Relaxed)
}

/// A static that each process makes for itself. A child never touches or drops its parent's.
#[derive(Debug)]
pub struct PerProcess<T> {
    current: AtomicPtr<(u64, OnceLock<T>)>,
    make: fn() -> T,
}

impl<T: Send + Sync> PerProcess<T> {
    /// `make` runs at the first use in each process.
    pub const fn new(make: fn() -> T) -> Self {
        Self {
            current: AtomicPtr::new(ptr::null_mut()),
            make,
        }
    }

    /// This process's value.
    pub fn get(&'static self) -> &'static T {
        self.cell().get_or_init(self.make)
    }

    /// This process's value, if it has made one.
    pub fn existing(&'static self) -> Option<&'static T> {
        self.cell().get()
    }

    #[allow(unsafe_code)]
    fn cell(&'static self) -> &'static OnceLock<T> {
        let now = generation();
        loop {
            let seen = self.current.load(Ordering::Acquire);
            // SAFETY: it is null, or comes from a box below that is never freed.
            if let Some((made_in, cell)) = unsafe { seen.as_ref() }
                && *made_in == now
            {
                return cell;
            }
            // A thread that loses this race leaks its empty cell.
            let fresh = Box::into_raw(Box::new((now, OnceLock::new())));
            let _ = self
                .current
                .compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire);
        }
    }
}

/// Holds what must not be open during a fork, such as a SQLite connection: a child would believe
/// that it has the parent's file locks. See [`close_before_each_fork`].
#[derive(Debug)]
pub struct ClosedBeforeFork<T>(Arc<Mutex<Option<T>>>);

trait Close: Send + Sync {
    fn close(&self);
}

impl<T: Send> Close for Mutex<Option<T>> {
    fn close(&self) {
        *locked(self) = None;
    }
}

#[derive(Default)]
struct Slots {
    all: Mutex<Vec<Weak<dyn Close>>>,
    /// Shared while a slot is in use, and exclusive during a fork.
    access: RwLock<()>,
}

static SLOTS: PerProcess<Slots> = PerProcess::new(Slots::default);

impl<T: Send + 'static> Default for ClosedBeforeFork<T> {
    fn default() -> Self {
        let slot = Arc::new(Mutex::new(None));
        let mut all = locked(&SLOTS.get().all);
        all.retain(|slot| slot.strong_count() > 0);
        all.push(Arc::<Mutex<Option<T>>>::downgrade(&slot));
        Self(slot)
    }
}

impl<T> ClosedBeforeFork<T> {
    /// A fork waits for `work`, which finds the slot empty if there has been one.
    pub fn with<R>(&self, work: impl FnOnce(&mut Option<T>) -> R) -> R {
        let _no_fork = SLOTS.get().access.read();
        work(&mut locked(&self.0))
    }
}

impl<T> Drop for ClosedBeforeFork<T> {
    fn drop(&mut self) {
        self.with(|slot| *slot = None);
    }
}

/// From now on, each fork first empties every [`ClosedBeforeFork`].
///
/// It is for programs whose children go on using Fencepost. Those that fork only to `exec` are
/// spared the cost.
#[allow(unsafe_code)]
pub fn close_before_each_fork() {
    thread_local! {
        static FORKING: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
    }
    extern "C" fn before() {
        let Slots { all, access } = SLOTS.get();
        FORKING.set(Some(access.write().unwrap_or_else(PoisonError::into_inner)));
        for slot in locked(all).iter().filter_map(Weak::upgrade) {
            slot.close();
        }
    }
    extern "C" fn after() {
        FORKING.take();
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // This installs a handler of its own, which cannot be done from inside `before`.
        generation();
        // SAFETY: in the child, the handler only unlocks what the same thread has locked.
        unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
    });
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::*;
    use crate::runtime::blocking::Wait;

    fn holds_in_a_child(check: impl FnOnce() -> bool) -> bool {
        // SAFETY: the child ends without returning, and an alarm ends it if it hangs.
        unsafe {
            let (child, mut status) = (libc::fork(), -1);
            if child == 0 {
                libc::alarm(30);
                libc::_exit((!check()).into());
            }
            libc::waitpid(child, &mut status, 0);
            status == 0
        }
    }

    #[test]
    fn a_child_does_not_inherit_a_locked_mutex() {
        static COUNT: PerProcess<Mutex<u8>> = PerProcess::new(Mutex::default);
        let mut held = locked(COUNT.get());
        *held = 7;
        assert!(holds_in_a_child(|| *locked(COUNT.get()) == 0));
    }

    #[test]
    fn a_child_gets_a_background_thread_of_its_own() {
        let runs_a_task = || async { tokio::spawn(async {}).await.is_ok() }.wait();
        assert!(runs_a_task());
        assert!(holds_in_a_child(runs_a_task));
    }

    #[test]
    fn a_slot_is_closed_in_the_parent_before_a_fork() {
        close_before_each_fork();
        let (slot, open) = (ClosedBeforeFork::default(), Arc::new(()));
        slot.with(|slot| *slot = Some(open.clone()));
        assert!(holds_in_a_child(|| Arc::strong_count(&open) == 1));
        assert!(slot.with(|slot| slot.is_none()));
    }
}
