//! What the cluster last said about which primary has which slots.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use redis::{FromRedisValue, Value};

use super::slots::SLOTS;
use crate::store::address::Endpoint;

#[derive(PartialEq)]
pub(super) struct SlotMap {
    /// In order, each with its primary.
    ranges: Vec<(RangeInclusive<usize>, Endpoint)>,
    replicas: Vec<Endpoint>,
    /// From redirections since.
    pub(super) moved: HashMap<usize, Endpoint>,
}

/// A node's answer when it does not have a command's keys.
pub(super) enum Redirect {
    Moved(usize, Endpoint),
    /// The slot is on its way to this node.
    Ask(Endpoint),
    /// The slot is on its way, and only some of the keys are here.
    TryAgain,
}

impl SlotMap {
    /// Reads the answer of `source` to CLUSTER SLOTS.
    pub(super) fn parse(answer: &Value, source: &Endpoint) -> Option<Self> {
        let endpoint = |node: &Value| {
            let [host, port, ..] = node.as_sequence()? else {
                return None;
            };
            let host = String::from_redis_value_ref(host).unwrap_or_default();
            let port = u16::from_redis_value_ref(port).ok()?;
            Some(announced(&host, port, source))
        };
        let (mut ranges, mut replicas) = (Vec::new(), Vec::new());
        for range in answer.as_sequence()? {
            let [first, last, primary, others @ ..] = range.as_sequence()? else {
                return None;
            };
            let [first, last] = [first, last].map(|end| usize::from_redis_value_ref(end).ok());
            ranges.push((first?..=last?, endpoint(primary)?));
            replicas.extend(others.iter().filter_map(endpoint));
        }
        ranges.sort_by_key(|(slots, _)| *slots.start());
        Some(Self {
            ranges,
            replicas: distinct(replicas),
            moved: HashMap::new(),
        })
    }

    pub(super) fn owner(&self, slot: usize) -> Option<&Endpoint> {
        let at = self
            .ranges
            .partition_point(|(slots, _)| *slots.end() < slot);
        let range = self.ranges.get(at);
        let listed = range.filter(|(slots, _)| slots.contains(&slot));
        self.moved.get(&slot).or(listed.map(|(_, owner)| owner))
    }

    pub(super) fn primaries(&self) -> Vec<Endpoint> {
        distinct(self.ranges.iter().map(|(_, owner)| owner.clone()).collect())
    }

    pub(super) fn members(&self) -> Vec<Endpoint> {
        [self.primaries(), self.replicas.clone()].concat()
    }

    pub(super) fn unserved_slots(&self) -> usize {
        (0..SLOTS).filter(|&at| self.owner(at).is_none()).count()
    }
}

impl Redirect {
    pub(super) fn of(answer: &Value, source: &Endpoint) -> Option<Self> {
        let Value::ServerError(reply) = answer else {
            return None;
        };
        let target = || {
            let (slot, address) = reply.details()?.split_once(' ')?;
            let (host, port) = address.rsplit_once(':')?;
            Some((
                slot.parse().ok()?,
                announced(host, port.parse().ok()?, source),
            ))
        };
        Some(match (reply.code(), target()) {
            ("MOVED", Some((slot, owner))) => Self::Moved(slot, owner),
            ("ASK", Some((_, next_owner))) => Self::Ask(next_owner),
            _ => Self::TryAgain,
        })
    }
}

/// A node that announces no host is reached at the host of the one that told of it.
fn announced(host: &str, port: u16, source: &Endpoint) -> Endpoint {
    let host = match host.trim_matches(['[', ']']) {
        "" | "?" => source.host.clone(),
        host => host.to_ascii_lowercase(),
    };
    Endpoint { host, port }
}

pub(super) fn distinct(mut endpoints: Vec<Endpoint>) -> Vec<Endpoint> {
    endpoints.sort_by(|one, other| (&one.host, one.port).cmp(&(&other.host, other.port)));
    endpoints.dedup();
    endpoints
}
