//! Each store's place in the suites, and the tests that are its own.

mod documents;
mod etcd;
mod fast_paths;
mod kubernetes;
mod memory;
mod mysql;
mod postgres;
mod redis;
mod s3;
mod sqlite;
mod zookeeper;
