//! Lost replies, lost connections and crashes.

use fencepost::ErrorKind;
use fencepost::fence::PostgresFence;
use testkit::{Postgres, Proxy, eventually, free_port};

use crate::postgres::support::*;

async fn behind_a_proxy() -> (Site, Proxy, PostgresFence) {
    let site = Site::new("").await;
    let proxy = Proxy::to(Postgres::shared().port());
    let url = site.owner.url_via(proxy.port());
    (site, proxy, PostgresFence::connect(&url).await.unwrap())
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn entering_survives_a_lost_reply_and_a_lost_connection() {
    let (site, proxy, fence) = behind_a_proxy().await;
    proxy.drop_reply_to("fencepost.enter");
    fence.enter(&grant("job", 1)).await.unwrap();
    proxy.swallow_reply_to("fencepost.enter");
    fence.enter(&grant("job", 2)).await.unwrap();
    assert_eq!(proxy.faults_fired(), 2);
    proxy.cut();
    proxy.heal();
    fence.enter(&grant("job", 3)).await.unwrap();
    assert_eq!(site.database.sql("SELECT token FROM fencepost.marks"), "3");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_reset_is_never_sent_twice() {
    let (_site, proxy, fence) = behind_a_proxy().await;
    proxy.drop_reply_to("fencepost._reset");
    let reset = fence.reset(grant("job", 1).issuer(), Some("job")).await;
    assert_error(&reset.unwrap_err(), ErrorKind::OutcomeUnknown, "fence show");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_silent_server_is_given_up_on() {
    let (_site, proxy, fence) = behind_a_proxy().await;
    proxy.black_hole();
    let error = fence.enter(&grant("job", 1)).await.unwrap_err();
    assert_error(&error, ErrorKind::OutcomeUnknown, &proxy.port().to_string());
    assert!(!format!("{error} {fence:?}").contains(Postgres::PASSWORD));
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_mark_survives_a_crash_with_synchronous_commit_off() {
    let postgres =
        Postgres::start_with("fsync = off\nsynchronous_commit = off\nwal_writer_delay = 10s");
    let database = postgres.database();
    let fence = PostgresFence::connect(&database.url()).await.unwrap();
    fence.install().await.unwrap();
    database.sql("CHECKPOINT");
    let client = connect(&database.url()).await;
    for token in [33, 34] {
        assert_eq!(outcome(&client, &enter(&grant("job", token))).await, OK);
    }
    postgres.restart();
    let error = fence.enter(&grant("job", 33)).await.unwrap_err();
    assert_error(&error, ErrorKind::Stale, "token 34 entered");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_short_outage_is_waited_out() {
    let (site, proxy, fence) = behind_a_proxy().await;
    let url = site.owner.url_via(proxy.port());
    proxy.cut();
    let come_back = async {
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        proxy.heal();
    };
    let issuer = grant("job", 1).issuer();
    let (connected, reset, ()) = tokio::join!(
        PostgresFence::connect(&url),
        fence.reset(issuer, Some("job")),
        come_back
    );
    reset.unwrap();
    assert_eq!(connected.unwrap().marks().await.unwrap().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Postgres"]
async fn a_standby_is_unreachable_until_it_is_promoted() {
    let primary = Postgres::start_with("fsync = off");
    let (database, holder) = (primary.database(), grant("job", 1));
    let fence = PostgresFence::connect(&database.url()).await.unwrap();
    fence.install().await.unwrap();
    let fenced = fence.enter(&holder).await.unwrap();
    let standby = primary.standby_on(free_port());
    let url = database.url_via(standby.port());

    let mut client = connect(&url).await;
    let transaction = client.transaction().await.unwrap();
    let error = fenced.present(&transaction).await.unwrap_err();
    assert_error(&error, ErrorKind::Unreachable, "a standby cannot");

    let refusals = || standby.log().matches("ERROR:  a standby cannot").count();
    let fence = PostgresFence::connect(&url).await.unwrap();
    let entering = tokio::spawn(async move { fence.enter(&grant("job", 2)).await });
    eventually("an entry is refused", || async { refusals() > 1 }).await;
    standby.promote();
    entering.await.unwrap().unwrap();
}
