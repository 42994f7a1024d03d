//! What is particular to the Postgres fence, against real servers.

mod children;
mod clients;
mod entering;
mod faults;
mod install;
mod isolation;
mod issuers;
mod marks;
mod options;
mod parsing;
mod postgres_18;
mod rights;
mod support;
mod tables;
mod templates;
mod textbook;
