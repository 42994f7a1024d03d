//! `run` on a real pseudo-terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Child;

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, tcgetattr};
use testkit::wait_until;

use crate::support::{Scratch, state};

/// A session whose leader runs a script, with a terminal of its own.
struct Terminal {
    keyboard: Option<File>,
    screen: String,
    device: File,
    leader: Child,
}

impl Terminal {
    fn start(scratch: &Scratch, script: &str) -> Self {
        let keyboard =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&keyboard).unwrap();
        unlockpt(&keyboard).unwrap();
        rustix::io::ioctl_fionbio(&keyboard, true).unwrap();
        let name = ptsname(&keyboard, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let device = File::from(rustix::fs::open(name, flags, Mode::empty()).unwrap());
        let stream = || device.try_clone().unwrap();
        let mut command = scratch.command("setsid");
        command.args(["--ctty", "sh", "-c", script]);
        let leader = command
            .stdin(stream())
            .stdout(stream())
            .stderr(stream())
            .spawn()
            .unwrap();
        Self {
            keyboard: Some(keyboard.into()),
            screen: String::new(),
            device,
            leader,
        }
    }

    fn press(&mut self, keys: &str) {
        self.keyboard
            .as_ref()
            .unwrap()
            .write_all(keys.as_bytes())
            .unwrap();
    }

    #[track_caller]
    fn shows(&mut self, words: &str) {
        wait_until(words, || {
            let mut bytes = Vec::new();
            drop(self.keyboard.as_ref().unwrap().read_to_end(&mut bytes));
            self.screen.push_str(&String::from_utf8_lossy(&bytes));
            self.screen.contains(words)
        });
    }

    fn echoes(&self) -> bool {
        tcgetattr(&self.device)
            .unwrap()
            .local_modes
            .contains(LocalModes::ECHO)
    }

    #[track_caller]
    fn exits(&mut self, code: i32) {
        wait_until("the exit", || self.leader.try_wait().unwrap().is_some());
        let status = self.leader.wait().unwrap();
        let as_in_a_shell = status.code().or(status.signal().map(|number| 128 + number));
        assert_eq!(as_in_a_shell, Some(code), "{}", self.screen);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        drop(self.leader.kill());
        drop(self.leader.wait());
    }
}

/// Prompts, counts SIGINTs, and on SIGUSR1 exits with their number.
const PROMPT: &str = r#". ./lib; count=0
    trap 'count=$((count + 1)); echo "interrupt $count"' INT
    trap 'echo "total $count"; exit $count' USR1
    if [ "$1" = ask ]; then printf 'name? '; read -r name; fi
    echo "hello $name"; await never"#;

fn interrupt_once(terminal: &mut Terminal) {
    let run = Pid::from_child(&terminal.leader);
    terminal.press("\x03");
    terminal.shows("interrupt 1");
    // Signals are forwarded in order, so a second SIGINT would come before this.
    kill_process(run, Signal::USR1).unwrap();
    terminal.shows("total 1");
    terminal.exits(1);
}

#[test]
fn a_prompt_reads_its_input_and_ctrl_c_arrives_once() {
    let scratch = Scratch::new();
    fs::write(scratch.path("prompt"), PROMPT).unwrap();
    let mut terminal = Terminal::start(&scratch, "exec fencepost run a -- sh prompt ask");
    terminal.shows("name? ");
    terminal.press("Ada\n");
    terminal.shows("hello Ada");

    // With `run` paused, a copy from it cannot merge with the terminal's own signal.
    let run = Pid::from_child(&terminal.leader);
    kill_process(run, Signal::STOP).unwrap();
    wait_until("the pause", || state(run) == Some('T'));
    terminal.press("\x03");
    terminal.shows("interrupt 1");
    kill_process(run, Signal::CONT).unwrap();
    kill_process(run, Signal::USR1).unwrap();
    terminal.exits(1);
}

#[test]
fn ctrl_c_reaches_a_command_that_left_the_process_group() {
    let scratch = Scratch::new();
    fs::write(scratch.path("prompt"), PROMPT).unwrap();
    let mut terminal = Terminal::start(&scratch, "exec fencepost run a -- setsid sh prompt");
    terminal.shows("hello");
    interrupt_once(&mut terminal);
}

#[test]
fn the_terminal_is_restored_after_ctrl_c_or_a_loss() {
    for is_lost in [false, true] {
        let scratch = Scratch::new();
        let script = "exec fencepost run --ttl 8s a -c 'stty -echo; echo ready; read -r secret'";
        let mut terminal = Terminal::start(&scratch, script);
        terminal.shows("ready");
        assert!(!terminal.echoes());
        if is_lost {
            assert!(
                scratch
                    .fencepost("revoke a")
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
        } else {
            terminal.press("\x03");
        }
        terminal.exits(if is_lost { 76 } else { 130 });
        assert!(terminal.echoes());
    }
}

#[test]
fn ctrl_c_ends_a_bash_loop_around_a_holder_or_a_waiter() {
    for (command, words) in [
        ("run a -c 'echo ready; exec sleep 600'", "ready"),
        (
            "run a -c 'trap \"exit 130\" INT; echo ready; read -r _'",
            "ready",
        ),
        ("once a --key k -c 'echo ready; exec sleep 600'", "ready"),
        ("run busy -- true", "waiting for"),
        ("once busy --key k -- true", "waiting for"),
    ] {
        let scratch = Scratch::new();
        let _holder = scratch.holder("busy");
        let script = format!("for i in 1; do fencepost {command}; done; touch went-on");
        fs::write(scratch.path("loop"), script).unwrap();
        let mut terminal = Terminal::start(&scratch, "exec bash loop");
        terminal.shows(words);
        terminal.press("\x03");
        terminal.exits(130);
        assert!(!scratch.has("went-on"), "{command}");
        assert_eq!(scratch.contenders().len(), 1, "{command}");
    }
}

#[test]
fn modes_that_a_command_sets_on_purpose_are_kept() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::start(&scratch, "exec fencepost run a -- stty -echo");
    terminal.exits(0);
    assert!(!terminal.echoes());
}

#[test]
fn ctrl_z_and_fg_work_as_without_run() {
    let scratch = Scratch::new();
    let script = "set -m; fencepost run --ttl 1h a -c 'echo ready; read -r code; exit $code'
        echo suspended; fg";
    let mut terminal = Terminal::start(&scratch, script);
    terminal.shows("ready");
    terminal.press("\x1a");
    terminal.shows("suspended");
    terminal.press("5\n");
    terminal.exits(5);
}

#[test]
fn a_hangup_reaches_the_command_when_run_leads_the_session() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::start(
        &scratch,
        "exec fencepost run a -c 'echo ready; exec sleep 600'",
    );
    terminal.shows("ready");
    terminal.keyboard = None;
    terminal.exits(129);
}

#[test]
fn a_waiting_run_says_who_holds_the_lock() {
    let scratch = Scratch::new();
    let holder = scratch.holder("a");
    let mut terminal = Terminal::start(&scratch, "exec fencepost run a -- true");
    terminal.shows(&format!(
        "waiting for lock \"a\": held by pid {}",
        holder.pid().as_raw_pid()
    ));
    scratch.touch("done");
    terminal.exits(0);
}

#[test]
fn write_reads_a_terminal_only_when_told_to() {
    let scratch = Scratch::new();
    let mut terminal = Terminal::start(
        &scratch,
        "exec fencepost run --fence f a -- fencepost write f",
    );
    terminal.shows("stdin is a terminal");
    terminal.exits(64);
    let mut terminal = Terminal::start(
        &scratch,
        "exec fencepost run --fence f a -- fencepost write f --from -",
    );
    terminal.press("typed\n\x04");
    terminal.exits(0);
    assert_eq!(scratch.read("f"), "typed");
}
