//! Each store's place in the suites, and the tests that are its own.

mod etcd;
mod fast_paths;
mod memory;
mod postgres;
mod redis;
mod sqlite;
mod zookeeper;
