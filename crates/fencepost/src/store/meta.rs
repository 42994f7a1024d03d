//! What etcd and ZooKeeper keep about a store as a whole, as JSON: its format, its issuer, and the
//! offset and floor that `advance` raises.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use super::newer_format;
use crate::id::Id;
use crate::{Issuer, Result};

const FORMAT: i64 = 1;

#[derive(Deserialize)]
struct Versioned {
    format: i64,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: i64,
    issuer: String,
    offset: i64,
    floor: i64,
}

pub(super) fn encode(issuer: Issuer, offset: i64, floor: i64) -> Vec<u8> {
    let stored = Stored {
        format: FORMAT,
        issuer: issuer.to_string(),
        offset,
        floor,
    };
    serde_json::to_vec(&stored).expect("strings and integers always serialise")
}

/// The issuer, offset and floor; or `None` if they are damaged. A newer format is an error.
pub(super) fn decode(store: &impl Display, bytes: &[u8]) -> Result<Option<(Issuer, i64, i64)>> {
    if let Ok(Versioned { format }) = serde_json::from_slice(bytes)
        && format > FORMAT
    {
        return Err(newer_format(store, format, FORMAT));
    }
    Ok(serde_json::from_slice::<Stored>(bytes)
        .ok()
        .filter(|stored| stored.format == FORMAT && stored.offset >= 0 && stored.floor >= 0)
        .and_then(|stored| {
            Some((
                Issuer(Id::parse(&stored.issuer)?),
                stored.offset,
                stored.floor,
            ))
        }))
}
