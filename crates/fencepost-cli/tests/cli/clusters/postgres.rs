//! Postgres crashes, and fails over to a standby that lags. The marks are in a file, and survive.

use std::cell::{Cell, RefCell};

use testkit::{Postgres, free_port, wait_until};

use crate::clusters::soak_through;
use crate::soaking::Soak;
use crate::support::{Launch, Scratch};

/// Each write takes a token, and a promoted sequence jumps by up to 32.
const LAG: u64 = 60;

/// The token in the last `advance` command that a refusal has named.
pub(crate) fn advice(told: &str) -> Option<&str> {
    let (_, rest) = told.rsplit_once("fencepost advance --above ")?;
    Some(rest.split_once('`')?.0)
}

#[test]
#[ignore = "needs Postgres"]
fn no_write_is_lost_while_postgres_crashes_and_fails_over() {
    let first = Postgres::start();
    // It keeps the first server's port reserved.
    let database = first.database();
    let ports = [first.port(), free_port()];
    let operator = Scratch::on(database.url_among(ports));
    let (primary, advances) = (RefCell::new(first), Cell::new(0));

    let fail_over = |soak: &Soak<'_>| {
        let spare = ports[usize::from(primary.borrow().port() == ports[0])];
        let standby = primary.borrow().standby_on(spare);
        standby.fall_behind();
        soak.await_writes(LAG);
        let heard = soak.drill().stdout().len();
        primary.replace(standby).crash();
        let last = soak.newest_write();
        primary.borrow().promote();

        // The soak does not repeat a complaint at once, and tokens also catch up by being used.
        let news = || soak.drill().stdout().split_off(heard);
        wait_until("advice, or work", || {
            advice(&news()).is_some() || soak.newest_write() > last.map(|last| last + 4)
        });
        if let Some(token) = advice(&news()) {
            operator
                .fencepost(&format!("advance --above {token}"))
                .exits(0);
            advances.set(advances.get() + 1);
        }
    };
    let crash = |_: &Soak<'_>| primary.borrow().restart();
    soak_through(
        operator.store.clone(),
        &[("crashes", &crash), ("failovers", &fail_over)],
    );
    println!("  advances: {}", advances.get());
    assert!(advances.get() > 0, "no failover made tokens go back");
}
