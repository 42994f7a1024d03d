//! The calls that only Linux has, and all of this crate's `unsafe`.

use std::collections::HashMap;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io, ptr};

use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Signal};
use rustix::time::{
    self, ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec,
};

/// A clock that all processes share, that never jumps, and that runs through suspend.
pub(crate) fn since_boot() -> Duration {
    Duration::try_from(time::clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

/// Becomes readable at a moment on the clock of [`since_boot`].
pub(crate) struct Alarm(OwnedFd);

impl Alarm {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self(time::timerfd_create(
            TimerfdClockId::Boottime,
            TimerfdFlags::CLOEXEC,
        )?))
    }

    pub(crate) fn set(&self, moment: Duration) -> io::Result<()> {
        // Zero would switch it off.
        let moment = moment.max(Duration::from_nanos(1));
        let once = Itimerspec {
            it_interval: Timespec::default(),
            it_value: moment.try_into().map_err(io::Error::other)?,
        };
        time::timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &once)?;
        Ok(())
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Makes orphaned descendants children of this process, and not of init.
pub(crate) fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Has `signal` sent to this process when the thread that started it ends.
pub(crate) fn signal_when_orphaned(signal: Signal) -> io::Result<()> {
    Ok(process::set_parent_process_death_signal(Some(signal))?)
}

/// Sets the name that `ps` and `killall` see, and replaces the whole command line with it.
#[allow(unsafe_code)]
pub(crate) fn rename_process(name: &CStr) {
    // SAFETY: the kernel reads at most 16 bytes of a string that ends in NUL.
    unsafe { libc::prctl(libc::PR_SET_NAME, name.as_ptr()) };
    // A sandbox may not allow this part.
    drop(replace_command_line(name));
}

/// The kernel shows the memory in which it passed the arguments, which `main` has copied.
fn replace_command_line(name: &CStr) -> io::Result<()> {
    let area = Stat::of(process::getpid()).and_then(|stat| stat.arguments);
    let (start, end) = area.ok_or(io::ErrorKind::Unsupported)?;
    let mut line = vec![0; end.saturating_sub(start) as usize];
    // With the last byte left at zero, the kernel does not read on into the environment.
    let shown = name.count_bytes().min(line.len().saturating_sub(1));
    line[..shown].copy_from_slice(&name.to_bytes()[..shown]);
    let memory = fs::File::options().write(true).open("/proc/self/mem")?;
    memory.write_all_at(&line, start)
}

/// Returns the child's pid in the parent, and `None` in the child. Refuses if there are threads.
#[allow(unsafe_code)]
pub(crate) fn fork() -> io::Result<Option<Pid>> {
    if Stat::of(process::getpid()).is_none_or(|stat| stat.threads != 1) {
        return Err(io::Error::other("this process may have other threads"));
    }
    // SAFETY: this is the only thread, so the child inherits no lock that another one holds.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

#[allow(unsafe_code)]
pub(crate) fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only fills in the old one, for which zeroes are valid too.
    unsafe {
        libc::sigaction(signal.as_raw(), ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Ignores `signal`, or gives it its default action.
#[allow(unsafe_code)]
pub(crate) fn set_ignored(signal: Signal, ignored: bool) {
    let action = if ignored {
        libc::SIG_IGN
    } else {
        libc::SIG_DFL
    };
    // SAFETY: neither action runs code of ours.
    unsafe { libc::signal(signal.as_raw(), action) };
}

/// Ends this process by `signal`, with no core dump. It returns in the first process of a
/// container, which the kernel shields from its own signals.
pub(crate) fn die_of(signal: Signal) {
    let _ = process::set_dumpable_behavior(process::DumpableBehavior::NotDumpable);
    set_ignored(signal, false);
    let _ = signal_hook::low_level::raise(signal.as_raw());
}

/// Blocks all signals or none, for this thread and the processes that it starts.
#[allow(unsafe_code)]
pub(crate) fn block_signals(all: bool) {
    let mut set = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: the set is ours, and is filled in before it is read.
    unsafe {
        if all {
            libc::sigfillset(set.as_mut_ptr());
        } else {
            libc::sigemptyset(set.as_mut_ptr());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, set.as_ptr(), ptr::null_mut());
    }
}

/// A non-blocking descriptor that is readable after a child has ended. SIGCHLD must be blocked.
#[allow(unsafe_code)]
pub(crate) fn child_endings() -> io::Result<fs::File> {
    let mut set = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: the set is filled in before it is read, and a new descriptor has no other owner.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        libc::sigaddset(set.as_mut_ptr(), libc::SIGCHLD);
        match libc::signalfd(-1, set.as_ptr(), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            number => Ok(fs::File::from_raw_fd(number)),
        }
    }
}

/// Points the descriptors that this program was started with at /dev/null, so that it keeps no
/// pipe, terminal or `flock` open. They are the ones without close-on-exec.
#[allow(unsafe_code)]
pub(crate) fn let_go_of_inherited_files() -> io::Result<()> {
    let null = fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?;
    for entry in fs::read_dir("/proc/self/fd")? {
        let name = entry?.file_name();
        let Some(number) = name.to_str().and_then(|name| name.parse().ok()) else {
            continue;
        };
        // SAFETY: the number stays open, so whatever uses it cannot hit a file that is opened later.
        unsafe {
            if libc::fcntl(number, libc::F_GETFD) == 0 {
                libc::dup2(null.as_raw_fd(), number);
            }
        }
    }
    Ok(())
}

/// Whether /proc is mounted, and numbers processes as this one does.
pub(crate) fn can_see_processes() -> bool {
    fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&std::process::id().to_string()))
}

/// The process group of `pid`. It is 0 if its leader is outside this pid namespace.
pub(crate) fn group_of(pid: Pid) -> Option<i32> {
    Stat::of(pid).map(|stat| stat.group)
}

pub(crate) fn leads_session() -> bool {
    let own = process::getpid();
    Stat::of(own).is_some_and(|stat| stat.session == own.as_raw_pid())
}

/// Whether this process has a terminal, and is in the group that it sends Ctrl-C to.
pub(crate) fn is_in_foreground() -> bool {
    Stat::of(process::getpid()).is_some_and(|stat| stat.group == stat.foreground)
}

/// One process, which a later one with the same pid is not mistaken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Process {
    pub(crate) pid: Pid,
    /// In clock ticks since boot.
    pub(crate) started: u64,
}

impl Process {
    pub(crate) fn find(pid: Pid) -> Option<Self> {
        Stat::of(pid).map(|stat| stat.process)
    }

    pub(crate) fn is_alive(self) -> bool {
        Stat::of(self.pid).is_some_and(|stat| stat.process == self && stat.is_alive())
    }

    /// Does nothing if it has ended, or belongs to a user whom this one may not signal.
    pub(crate) fn signal(self, signal: Signal) {
        // Opened before the comparison, so that the pid cannot change hands after it.
        let handle = process::pidfd_open(self.pid, PidfdFlags::empty());
        if Self::find(self.pid) == Some(self) {
            // Old kernels and some sandboxes have no pidfd.
            let sent = handle.and_then(|handle| process::pidfd_send_signal(handle, signal));
            if sent.is_err_and(|error| error != Errno::SRCH) {
                let _ = process::kill_process(self.pid, signal);
            }
        }
    }
}

/// This process's living descendants, parents first, but for `spared` and theirs.
pub(crate) fn descendants(spared: &[Process]) -> Vec<Process> {
    let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let number = entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse().ok());
        if let Some(stat) = number.and_then(Pid::from_raw).and_then(Stat::of)
            && !spared.contains(&stat.process)
        {
            children.entry(stat.parent).or_default().push(stat);
        }
    }
    let (mut found, mut parents) = (Vec::new(), vec![process::getpid()]);
    while let Some(parent) = parents.pop() {
        for stat in children.remove(&parent.as_raw_pid()).unwrap_or_default() {
            parents.push(stat.process.pid);
            found.extend(stat.is_alive().then_some(stat.process));
        }
    }
    found
}

/// Some fields of /proc/PID/stat.
struct Stat {
    process: Process,
    state: char,
    parent: i32,
    group: i32,
    session: i32,
    foreground: i32,
    threads: u32,
    /// Where the command line starts and ends in its memory.
    arguments: Option<(u64, u64)>,
}

impl Stat {
    fn of(pid: Pid) -> Option<Self> {
        Self::parse(
            pid,
            &fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?,
        )
    }

    fn parse(pid: Pid, line: &[u8]) -> Option<Self> {
        // The name before these fields can hold any byte, brackets and spaces too.
        let after_name = line.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<&str> = str::from_utf8(after_name)
            .ok()?
            .split_whitespace()
            .collect();
        let started = fields.get(19)?.parse().ok()?;
        let address = |index: usize| fields.get(index)?.parse().ok();
        Some(Self {
            process: Process { pid, started },
            state: fields[0].parse().ok()?,
            parent: fields[1].parse().ok()?,
            group: fields[2].parse().ok()?,
            session: fields[3].parse().ok()?,
            foreground: fields[5].parse().ok()?,
            threads: fields[17].parse().ok()?,
            arguments: address(45).zip(address(46)),
        })
    }

    /// A process whose first thread has ended looks like a zombie while its others run.
    fn is_alive(&self) -> bool {
        !matches!(self.state, 'Z' | 'X') || self.threads > 1
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

        #[test]
        fn no_name_hides_a_process(name in prop::collection::vec(
            prop::sample::select(b"() \nZ1\xff".to_vec()),
            0..16,
        )) {
            let rest = b") S 7 1 1 0 -1 0 0 0 0 0 0 0 0 0 20 0 3 0 999 0 0\n";
            let stat = Stat::parse(Pid::INIT, &[b"1 (", &name[..], rest].concat()).unwrap();
            prop_assert_eq!(
                (stat.state, stat.parent, stat.threads, stat.process.started),
                ('S', 7, 3, 999)
            );
        }
    }
}
