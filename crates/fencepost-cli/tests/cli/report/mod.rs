//! The reports of real drills, as files and in a real browser.

mod browser;
mod file;
mod page;
