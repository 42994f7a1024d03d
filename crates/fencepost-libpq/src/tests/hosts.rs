use testkit::{Postgres, Proxy, free_port};

use super::ErrorKind::{Denied, Unreachable};
use super::{Account, value};

fn url(ports: &[u16], options: &str) -> String {
    let hosts: Vec<_> = ports
        .iter()
        .map(|port| format!("127.0.0.1:{port}"))
        .collect();
    format!(
        "postgres://postgres:{}@{}/?{options}",
        Postgres::PASSWORD,
        hosts.join(",")
    )
}

fn silent_host() -> Proxy {
    let proxy = Proxy::to(free_port());
    proxy.black_hole();
    proxy
}

#[tokio::test]
async fn a_server_that_is_down_or_silent_is_unreachable() {
    let (account, down, silent) = (Account::new(), free_port(), silent_host());
    account
        .fails(&url(&[down], ""), Unreachable, "Connection refused")
        .await;
    account
        .fails(
            &url(&[down, free_port()], ""),
            Unreachable,
            &format!("{down}: Connection refused"),
        )
        .await;
    let account = account.with("PGCONNECT_TIMEOUT", 2);
    account
        .fails(&url(&[silent.port()], ""), Unreachable, "no answer within")
        .await;
}

#[tokio::test(start_paused = true)]
async fn silent_hosts_share_seven_seconds() {
    let hosts = [silent_host(), silent_host()];
    let account = Account::new().with("PGCONNECT_TIMEOUT", "");
    let started = tokio::time::Instant::now();
    let url = url(&hosts.each_ref().map(Proxy::port), "");
    account
        .fails(
            &url,
            Unreachable,
            &format!("{}: no answer within 3.5 s", hosts[1].port()),
        )
        .await;
    assert_eq!(started.elapsed().as_secs_f64().round(), 7.0);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn dead_and_silent_hosts_are_passed_over_once() {
    let (silent, live) = (silent_host(), Postgres::shared().port());
    let target = Account::new()
        .parse(&url(&[silent.port(), free_port(), live], ""))
        .unwrap();
    for _ in 0..2 {
        let connection = target.connect().await.unwrap();
        assert_eq!(
            value(&connection, "inet_server_port()").await,
            live.to_string()
        );
    }
    assert_eq!(silent.accepted(), 1);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_rejected_password_is_not_offered_to_the_next_host() {
    let (live, next) = (Postgres::shared().port(), silent_host());
    let url = url(&[live, next.port()], "password=wrong");
    Account::new()
        .fails(&url, Denied, "password authentication failed")
        .await;
    assert_eq!(next.accepted(), 0);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn target_session_attrs_picks_the_primary_or_the_standby() {
    let server = Postgres::start();
    std::fs::write(server.socket_folder().join("data/standby.signal"), "").unwrap();
    server.restart();
    let (account, primary, standby) = (Account::new(), Postgres::shared().port(), server.port());
    for (wanted, other, chosen) in [
        ("read-write", standby, primary),
        ("primary", standby, primary),
        ("read-only", primary, standby),
        ("standby", primary, standby),
        ("prefer-standby", primary, standby),
        ("prefer-standby", free_port(), primary),
    ] {
        let url = url(&[other, chosen], &format!("target_session_attrs={wanted}"));
        assert_eq!(
            account.ask(&url, "inet_server_port()").await,
            chosen.to_string(),
            "{wanted}"
        );
    }
    account
        .fails(
            &url(&[standby], "target_session_attrs=primary"),
            Unreachable,
            "is a standby",
        )
        .await;
}
