//! The HTTP fence around an axum service. `suite` has the rule's own cases.

mod checks;
mod handover;
mod manual;
mod protocol;
mod site;
mod sockets;
mod state;
