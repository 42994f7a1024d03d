//! What `run` and its supervisor tell each other.
//!
//! Both are the same build, so the format needs no version. Up to [`Start`] the messages are JSON.
//! Each later one is a frame of a tag and a number, small enough for a Unix socket to carry in one
//! piece.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::time::Duration;

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use crate::signals::Caught;

pub(super) type Frame = [u8; 9];

/// From `run` to the supervisor, before COMMAND starts.
#[derive(Serialize, Deserialize)]
pub(super) enum Setup {
    /// The store's URL.
    Store(String),
    /// `run` is about to add this entry to the store.
    Entry {
        lock: String,
        id: String,
    },
    Start(Start),
    /// As [`Instruction::Exit`].
    Exit,
}

/// The lock is held, so COMMAND may start.
#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    /// A time since boot.
    pub(super) held_until: Duration,
    pub(super) kill_after: Duration,
    /// The time since boot at which COMMAND is stopped, though the lock is held.
    pub(super) limit: Option<Duration>,
    /// Changes to the environment. `None` unsets.
    pub(super) variables: Vec<(String, Option<OsString>)>,
}

/// From `run` to the supervisor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Instruction {
    /// The lock is held until this time since boot.
    HeldUntil(Duration),
    Forward(Caught),
    /// The lock is lost.
    Stop,
    /// COMMAND has ended with the lock held, so what it left running may stay.
    Leave,
    /// `run` is ending by itself, and sees to its own entries.
    Exit,
}

/// From the supervisor to `run`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Report {
    /// COMMAND's process exists, so the terminal's signals reach it.
    Started,
    /// COMMAND ended before any stop began, with this raw wait status.
    Ended(i32),
    /// The stop that follows is for the limit on holding.
    OverLimit,
    /// TERM has gone out.
    Stopping,
    /// COMMAND and all its descendants are gone.
    Stopped,
    /// The answer to [`Instruction::Leave`].
    Left,
}

impl Setup {
    pub(super) fn write(&self, mut socket: impl Write) -> io::Result<()> {
        let json = serde_json::to_vec(self)?;
        socket.write_all(&[&json.len().to_ne_bytes(), &json[..]].concat())
    }

    pub(super) fn read(mut socket: impl Read) -> io::Result<Self> {
        let mut length = [0; size_of::<usize>()];
        socket.read_exact(&mut length)?;
        let mut json = vec![0; usize::from_ne_bytes(length)];
        socket.read_exact(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }
}

impl Instruction {
    pub(super) fn encode(self) -> Frame {
        match self {
            Self::HeldUntil(moment) => frame(b'u', moment.as_micros() as i64),
            Self::Forward(Caught { signal, to_group }) => {
                frame(if to_group { b'g' } else { b'f' }, signal.as_raw().into())
            }
            Self::Stop => frame(b's', 0),
            Self::Leave => frame(b'l', 0),
            Self::Exit => frame(b'x', 0),
        }
    }

    pub(super) fn decode([tag, number @ ..]: Frame) -> Option<Self> {
        let number = i64::from_ne_bytes(number);
        Some(match tag {
            b'u' => Self::HeldUntil(Duration::from_micros(number.try_into().ok()?)),
            b'f' | b'g' => Self::Forward(Caught {
                signal: Signal::from_named_raw(number.try_into().ok()?)?,
                to_group: tag == b'g',
            }),
            b's' => Self::Stop,
            b'l' => Self::Leave,
            b'x' => Self::Exit,
            _ => return None,
        })
    }
}

impl Report {
    pub(super) fn encode(self) -> Frame {
        match self {
            Self::Started => frame(b'B', 0),
            Self::Ended(status) => frame(b'E', status.into()),
            Self::OverLimit => frame(b'M', 0),
            Self::Stopping => frame(b'T', 0),
            Self::Stopped => frame(b'K', 0),
            Self::Left => frame(b'L', 0),
        }
    }

    pub(super) fn decode([tag, number @ ..]: Frame) -> Option<Self> {
        Some(match tag {
            b'B' => Self::Started,
            b'E' => Self::Ended(i64::from_ne_bytes(number).try_into().ok()?),
            b'M' => Self::OverLimit,
            b'T' => Self::Stopping,
            b'K' => Self::Stopped,
            b'L' => Self::Left,
            _ => return None,
        })
    }
}

fn frame(tag: u8, number: i64) -> Frame {
    let mut frame = [tag; 9];
    frame[1..].copy_from_slice(&number.to_ne_bytes());
    frame
}
