//! What a listing asks for, and what it returns.

use std::sync::Arc;
use std::time::Duration;

use super::Owner;
use crate::name::Name;
use crate::{Mode, Token};

#[derive(Clone, Copy, Debug)]
pub enum Scope<'a> {
    Lock(&'a Name),
    Prefix(&'a str),
}

impl Scope<'_> {
    /// The first and last name in scope, compared as bytes.
    pub fn bounds(self) -> (Vec<u8>, Vec<u8>) {
        match self {
            Self::Lock(name) => (name.as_str().into(), name.as_str().into()),
            // No UTF-8 has the byte 0xFF, so this sorts after every name with the prefix.
            Self::Prefix(prefix) => (prefix.into(), [prefix.as_bytes(), &[0xFF]].concat()),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Listed {
    pub name: Name,
    /// The store's own name for the entry. It contains the entry's id, or that of an earlier entry
    /// of the same process and lock.
    pub handle: String,
    pub mode: Mode,
    pub token: Option<Token>,
    pub owner: Option<Owner>,
    pub value: Option<Arc<str>>,
    /// Since it was added.
    pub age: Option<Duration>,
    /// The part of `age` before its grant, from `SetWaited`; or zero.
    pub waited: Duration,
    /// When its lease ends unless renewed, if the store can tell.
    pub lease_left: Option<Duration>,
    /// Set if this is no entry any more, but what is left of the lock-delay after one.
    pub delay: Option<Duration>,
    /// Another tool made it.
    pub foreign: bool,
}
