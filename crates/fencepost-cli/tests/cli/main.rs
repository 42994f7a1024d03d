//! Runs the real binary, with real processes, signals and terminals.

#![allow(clippy::unwrap_used)]

mod admin;
mod bad_input;
mod clusters;
mod default_store;
mod detached;
mod docs;
mod doctor;
mod drill;
mod fences;
mod gate;
mod generated;
mod guides;
mod leader;
mod nesting;
mod network_files;
mod once;
mod passwords;
mod postgres_fence;
mod previous_release;
mod privileges;
mod readme;
mod report;
mod run;
mod sets;
mod snapshots;
mod soak;
mod soak_matrix;
mod soaking;
mod sqlite;
mod stopping;
mod stores;
mod support;
mod tables_and_objects;
mod terminal;
mod verbose;
mod waiting;
mod write;
