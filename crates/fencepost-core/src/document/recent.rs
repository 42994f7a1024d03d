//! A cache of bounded size.

use std::collections::HashMap;
use std::hash::Hash;

/// Keeps what was inserted last, up to between one and two times `capacity` in weight.
pub(super) struct Recent<K, V> {
    newer: HashMap<K, (V, usize)>,
    older: HashMap<K, (V, usize)>,
    weight: usize,
    capacity: usize,
}

impl<K: Hash + Eq, V> Recent<K, V> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            newer: HashMap::new(),
            older: HashMap::new(),
            weight: 0,
            capacity,
        }
    }

    pub(super) fn get(&self, key: &K) -> Option<&V> {
        let found = self.newer.get(key).or_else(|| self.older.get(key));
        found.map(|(value, _)| value)
    }

    pub(super) fn insert(&mut self, key: K, value: V, weight: usize) {
        self.remove(&key);
        if self.weight >= self.capacity {
            (self.older, self.weight) = (std::mem::take(&mut self.newer), 0);
        }
        self.weight += weight;
        self.newer.insert(key, (value, weight));
    }

    pub(super) fn remove(&mut self, key: &K) {
        self.older.remove(key);
        self.weight -= self.newer.remove(key).map_or(0, |(_, weight)| weight);
    }
}
