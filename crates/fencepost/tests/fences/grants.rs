//! Sequencers made without a store, so that a test chooses every field.

use std::fmt::{Debug, Display};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fencepost::{Error, ErrorKind, Sequencer};

pub(crate) const LOCK: &str = "cert:go.shop.example";

pub(crate) struct Grant {
    pub(crate) lock: &'static str,
    pub(crate) mode: &'static str,
    pub(crate) issuer: u128,
    pub(crate) id: u128,
}

pub(crate) const USUAL: Grant = Grant {
    lock: LOCK,
    mode: "x",
    issuer: 1,
    id: 1,
};

impl Grant {
    pub(crate) fn with(&self, token: i64) -> Sequencer {
        let Self {
            lock,
            mode,
            issuer,
            id,
        } = self;
        let lock = URL_SAFE_NO_PAD.encode(lock);
        format!("fp1.{lock}.{mode}.{token}.{issuer:032x}.{id:032x}")
            .parse()
            .unwrap()
    }
}

pub(crate) fn grant(token: i64) -> Sequencer {
    USUAL.with(token)
}

/// An error, which may have come over a network.
pub(crate) trait Fault: Debug + Display {
    fn kind(&self) -> ErrorKind;
}

impl Fault for Error {
    fn kind(&self) -> ErrorKind {
        self.kind()
    }
}

/// Asserts that `outcome` is an error of this kind whose text has `words`.
#[track_caller]
pub(crate) fn fails<T, E: Fault>(outcome: Result<T, E>, kind: ErrorKind, words: &str) -> E {
    let Err(error) = outcome else {
        panic!("expected {kind:?} with {words:?}, but it succeeded");
    };
    assert_eq!(error.kind(), kind, "{error}");
    assert!(
        error.to_string().contains(words),
        "no {words:?} in: {error}"
    );
    error
}
