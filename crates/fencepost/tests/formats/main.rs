//! What each release stored still opens. CONTRIBUTING.md says how to add a fixture.

#![allow(clippy::unwrap_used, unreachable_pub)]

mod documents;
mod fences;
mod fixtures;
mod keys;
mod postgres_migration;
mod scene;
mod sequencers;
mod sql;
mod table_and_object_fences;
