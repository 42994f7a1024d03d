//! What is particular to the file fence. The rule that all fences share is in `suite`.

mod as_root;
mod child;
mod damage;
mod directories;
mod disks;
mod paths;
mod permissions;
mod processes;
mod races;
mod site;
mod steps;
mod streams;
