//! A temporary folder with a reaper.

use std::fs::{self, Permissions};
use std::io::{PipeWriter, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;

const NOBODY: u32 = 65534;

static PARENT: OnceLock<PathBuf> = OnceLock::new();

/// A private folder that is removed on drop, or when this process ends in any way.
///
/// Statics are never dropped, SIGKILL runs no code, and the parent-death signal follows the
/// spawning thread. So a shell does the cleaning, once its pipe from this process closes.
#[derive(Debug)]
pub struct Scratch {
    path: PathBuf,
    owner: Option<u32>,
    reaper: Child,
    pipe: Option<PipeWriter>,
}

impl Scratch {
    /// Puts all folders, and so all servers' data, in `parent` in place of /tmp. Call it first.
    pub fn keep_in(parent: &Path) {
        PARENT.set(parent.into()).expect("a folder was made first");
    }

    /// A folder of the current user's, with `label` in its name.
    pub fn new(label: &str) -> Self {
        // Not TMPDIR, which may be closed to other users or too long for a socket's path.
        let parent = PARENT.get_or_init(|| "/tmp".into());
        let path = tempfile::Builder::new()
            .prefix(&format!("fencepost-{label}-"))
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .unwrap_or_else(|error| panic!("cannot write in {}: {error}", parent.display()))
            .keep();
        let (reader, writer) = std::io::pipe().expect("cannot create a pipe");
        let reaper = Command::new("/bin/sh")
            .args(["-c", include_str!("reaper.sh"), "reaper"])
            .arg(&path)
            .stdin(reader)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .expect("cannot start /bin/sh");
        Self {
            path,
            owner: None,
            reaper,
            pipe: Some(writer),
        }
    }

    /// Like [`new`](Self::new), but under root the folder, its files and its server are `nobody`'s.
    pub fn unprivileged(label: &str) -> Self {
        let mut scratch = Self::new(label);
        scratch.owner = rustix::process::geteuid().is_root().then_some(NOBODY);
        scratch.hand_over(&scratch.path);
        scratch
    }

    /// Where the folder is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a file that only the folder's owner can read, and returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path.join(name);
        fs::write(&path, content)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o600)))
            .unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
        self.hand_over(&path);
        path
    }

    fn hand_over(&self, path: &Path) {
        chown(path, self.owner, self.owner).expect("cannot hand a file to the user nobody");
    }

    /// Starts the program of `command`, with its arguments and variables, in this folder and in
    /// the reaper's care. The reaper minds one process at a time.
    pub(super) fn spawn(&self, command: &Command, log: fs::File) -> Child {
        // The child reports its own pid, so there is no moment at which it could be left behind.
        let mut launcher = Command::new("/bin/sh");
        launcher
            .args([
                "-c",
                r#"echo $$ >&0 && exec "$@" </dev/null 2>&1"#,
                "launcher",
            ])
            .arg(command.get_program())
            .args(command.get_args())
            .current_dir(command.get_current_dir().unwrap_or(&self.path))
            .stdin(
                self.pipe()
                    .try_clone()
                    .expect("cannot copy the reaper's pipe"),
            )
            .stdout(log)
            .stderr(Stdio::null())
            .process_group(0);
        for (name, value) in command.get_envs() {
            match value {
                Some(value) => launcher.env(name, value),
                None => launcher.env_remove(name),
            };
        }
        if let Some(owner) = self.owner {
            launcher.uid(owner).gid(owner);
        }
        launcher.spawn().expect("cannot start /bin/sh")
    }

    /// Runs a set-up `command` to its end as the folder's owner. Panics if it fails.
    pub fn run(&self, command: &Command) {
        let path = self.path.join("setup.log");
        let log = fs::File::create(&path).expect("cannot create a log file");
        let status = self
            .spawn(command, log)
            .wait()
            .expect("cannot wait for a child");
        self.forget_child();
        let printed = fs::read_to_string(path).unwrap_or_default();
        assert!(
            status.success(),
            "{command:?} failed ({status}):\n{printed}"
        );
    }

    /// Keeps the reaper from signalling a pid that may be given out again.
    pub(super) fn forget_child(&self) {
        // If the reaper is gone, there is no one to tell.
        let _ = self.pipe().write_all(b"\n");
    }

    fn pipe(&self) -> &PipeWriter {
        self.pipe.as_ref().expect("the pipe is open until drop")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.pipe = None;
        let _ = self.reaper.wait();
    }
}
