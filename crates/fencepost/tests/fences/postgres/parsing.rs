//! The SQL reads sequencers exactly as the library does.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fencepost::{Mode, Sequencer};
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::postgres::support::*;

/// Sequencers whose fields lie on or near the limits, some with one character changed.
fn near_misses() -> impl Strategy<Value = String> {
    let text = |pattern| prop::string::string_regex(pattern).unwrap();
    let name = prop_oneof![
        6 => text("\\PC{1,6}").prop_map(String::into_bytes),
        1 => text(".{0,3}").prop_map(String::into_bytes),
        1 => text("a{511,514}").prop_map(String::into_bytes),
        2 => (0xc0..=0xf5u8, prop::collection::vec(0x7f..=0xc0u8, 1..4))
            .prop_map(|(lead, rest)| [vec![lead], rest].concat()),
    ];
    let mode = text("x|s|p[0-9]{1,4}|p100[01]");
    let rest = text("([0-9]{1,20}|922337203685477580[6-9])(\\.[0-9a-f]{32}){2}");
    let edit = (any::<prop::sample::Index>(), 0..2usize, text("[ -~é٣\n]?"));
    (name, mode, rest, prop::option::of(edit)).prop_map(|(name, mode, rest, edit)| {
        let mut text = format!("fp1.{}.{mode}.{rest}", URL_SAFE_NO_PAD.encode(name));
        if let Some((at, removed, inserted)) = edit {
            let at = at.index(text.len());
            text.replace_range(at..at + removed, &inserted);
        }
        text
    })
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn both_parsers_agree_on_seeded_mutations() {
    let site = Site::new("").await;
    let client = site.client().await;
    let parse = "SELECT name, mode, token, issuer FROM fencepost._parse($1)";
    let parse = client.prepare(parse).await.unwrap();
    let (mut runner, texts, mut valid) = (TestRunner::deterministic(), near_misses(), 0);
    for _ in 0..3000 {
        let text = texts.new_tree(&mut runner).unwrap().current();
        match (
            text.parse::<Sequencer>(),
            client.query_one(&parse, &[&text]).await,
        ) {
            (Ok(read), Ok(row)) => {
                assert_eq!(row.get::<_, &[u8]>(0), read.lock().as_bytes());
                assert_eq!(row.get::<_, &str>(1) == "x", read.mode() == Mode::Exclusive);
                assert_eq!(row.get::<_, i64>(2), read.token().get());
                assert_eq!(row.get::<_, &str>(3), read.issuer().to_string());
                valid += 1;
            }
            (Err(_), Err(error)) => assert_eq!(error.code().unwrap().code(), INVALID, "{text:?}"),
            (rust, sql) => panic!("{text:?}: {rust:?} in Rust, {sql:?} in SQL"),
        }
    }
    assert!((400..2500).contains(&valid), "{valid} were valid");
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn common_mistakes_are_named() {
    let site = Site::new("").await;
    let client = site.client().await;
    let shared = grant("job", 1).to_string().replace(".x.", ".s.");
    for (text, code, cause) in [
        (None, INVALID, "empty"),
        (Some("33"), INVALID, "bare token"),
        (Some("fp2.x"), INVALID, "newer"),
        (Some(&shared), REFUSED, "not exclusive (shared)"),
    ] {
        for call in ["SELECT fencepost.enter($1)", "SELECT fencepost.present($1)"] {
            let error = client.execute(call, &[&text]).await.unwrap_err();
            let report = error.as_db_error().unwrap();
            assert_eq!(report.code().code(), code);
            assert!(report.message().contains(cause), "{report}");
        }
    }
}
