//! Calls to the functions of `sql/functions/`, and what they return.
//!
//! Each transaction is one message of the simple protocol, which the server runs whole or not at
//! all: a client that is paused holds no database lock, and PgBouncer has nothing to track. That
//! protocol has no parameters, so arguments are written as digits and hex only.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use tokio_postgres::Notification;

use crate::id::{Hex, Id};
use crate::name::Name;
use crate::store::{Ahead, EntryKey, Handover, IssuedToken, Position, Reply};
use crate::{Issuer, Mode, Token};

/// An expired lease stays ahead while its row is locked. This keeps a waiter from spinning on it.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

pub(super) enum Argument<'a> {
    Bytes(&'a [u8]),
    /// An array of `bytea`.
    Texts(&'a [&'a str]),
    Id(Id),
    Ids(&'a [Id]),
    Mode(Mode),
    Number(i64),
    Millis(Duration),
    Flag(bool),
    Null,
}

impl<'a> Argument<'a> {
    pub(super) fn name(name: &'a Name) -> Self {
        Self::Bytes(name.as_str().as_bytes())
    }

    pub(super) fn maybe(argument: Option<Self>) -> Self {
        argument.unwrap_or(Self::Null)
    }
}

pub(super) fn call(function: &str, arguments: &[Argument<'_>]) -> String {
    format!(
        "SELECT fencepost_store.{function}({});",
        Commas(arguments.iter())
    )
}

impl Display for Argument<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bytes(bytes) => write!(f, r"E'\\x{}'", Hex(bytes)),
            Self::Texts(texts) => {
                // The backslash is doubled for the string, and again for the array.
                let element = |text: &&str| format!(r"\\\\x{}", Hex(text.as_bytes()));
                write!(f, "E'{{{}}}'", Commas(texts.iter().map(element)))
            }
            Self::Id(id) => write!(f, "'{id}'"),
            Self::Ids(ids) => write!(f, "'{{{}}}'", Commas(ids.iter())),
            Self::Mode(mode) => write!(f, "'{}'", mode.code()),
            Self::Number(number) => number.fmt(f),
            Self::Millis(span) => span.as_micros().div_ceil(1000).fmt(f),
            Self::Flag(flag) => flag.fmt(f),
            Self::Null => f.write_str("NULL"),
        }
    }
}

struct Commas<I>(I);

impl<I: Clone + Iterator<Item: Display>> Display for Commas<I> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (at, item) in self.0.clone().enumerate() {
            write!(f, "{}{item}", if at == 0 { "" } else { "," })?;
        }
        Ok(())
    }
}

pub(super) fn call_on(function: &str, key: &EntryKey, more: Vec<Argument<'_>>) -> String {
    let mut arguments = vec![Argument::name(&key.name), Argument::Id(key.id)];
    arguments.extend(more);
    call(function, &arguments)
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Returned {
    Queued(Queued),
    Occupied,
    Exhausted,
    LeaseEnded,
    Done,
    Absent,
    Record(Option<String>),
}

#[derive(Deserialize)]
pub(super) struct Queued {
    mode: String,
    token: i64,
    issuer: String,
    floor: i64,
    /// For each mode: how many, and the milliseconds until the first of their leases ends.
    ahead: Option<Vec<(String, usize, u64)>>,
    /// The server process that added the nearest entry ahead. Version 1 does not give it.
    nearest_backend: Option<i32>,
    delay_ms: Option<u64>,
}

// The conversions below give `None` for data that no version of Fencepost can have stored.

impl Returned {
    pub(super) fn into_reply(self) -> Option<Reply> {
        Some(match self {
            Self::Queued(queued) => Reply::Queued(queued.into_position()?),
            Self::Occupied => Reply::Occupied(blocker(None, Mode::Exclusive, Duration::ZERO)),
            Self::LeaseEnded => Reply::LeaseEnded,
            Self::Done => Reply::Done,
            Self::Absent => Reply::Absent,
            Self::Record(None) => Reply::Record(None),
            Self::Record(Some(record)) => Reply::Record(Some(text(&record)?)),
            Self::Exhausted => return None,
        })
    }
}

impl Queued {
    fn into_position(self) -> Option<Position> {
        let mut ahead = Vec::new();
        for (mode, count, ends_in) in self.ahead.unwrap_or_default() {
            let (mode, ends_in) = (Mode::from_code(&mode)?, Duration::from_millis(ends_in));
            let entry = blocker(self.nearest_backend, mode, ends_in);
            ahead.extend(std::iter::repeat_n(entry, count));
        }
        Some(Position {
            mode: Mode::from_code(&self.mode)?,
            issued: Some(IssuedToken {
                issuer: Issuer(uuid(&self.issuer)?),
                token: Token::new(self.token)?,
                floor: self.floor,
            }),
            ahead,
            delay: self.delay_ms.map(Duration::from_millis),
        })
    }
}

pub(super) fn entry_key(name: &str, id: &str) -> Option<EntryKey> {
    Some(EntryKey {
        name: Name::new(&text(name)?).ok()?,
        id: uuid(id)?,
    })
}

pub(super) fn uuid(text: &str) -> Option<Id> {
    Id::parse(&text.replace('-', ""))
}

pub(super) fn text(base64: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(base64.replace('\n', "")).ok()?).ok()
}

/// The waiter that a notification of `ring_behind` is for, and its grant if it has one.
///
/// Any role can send a notification, but none can choose the process that it comes from.
pub(super) fn notified(notification: &Notification) -> Option<(Id, Option<Handover>)> {
    let mut words = notification.payload().split(' ');
    let entry = Id::parse(words.next()?)?;
    let mut handover = || {
        Some(Handover {
            from: notification.process_id().to_string(),
            issued: IssuedToken {
                token: Token::new(words.next()?.parse().ok()?)?,
                issuer: Issuer(uuid(words.next()?)?),
                floor: words.next()?.parse().ok()?,
            },
        })
    };
    Some((entry, handover()))
}

/// Waiters are woken by their own id, so the handle only says whose [`Handover`] to believe.
fn blocker(backend: Option<i32>, mode: Mode, ends_in: Duration) -> Ahead {
    Ahead {
        handle: backend.map(|pid| pid.to_string()).unwrap_or_default(),
        mode,
        ends_in: Some(ends_in.max(SHORTEST_WAIT)),
    }
}
