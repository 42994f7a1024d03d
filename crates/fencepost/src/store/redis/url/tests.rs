use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn urls_give_the_prefix_and_the_database() {
    for (url, prefix, database) in [
        ("redis://a", "lock:", 0),
        ("redis://a/3/?Prefix=app%2F", "app/", 3),
        ("valkey://a/2?family=0&maxRetriesPerRequest=3", "lock:", 2),
        (
            "redis://a/1?socket_timeout=5&health_check_interval=30",
            "lock:",
            1,
        ),
        ("redis+socket:///run/r.sock?virtual_host=6", "lock:", 6),
        ("redis://a?db=4&compat=Redis-Py", "", 4),
        ("redlock://a,b,a:1/5?compat=redis-py&prefix=x", "x", 5),
    ] {
        let layout = Settings::parse(url).unwrap().layout;
        assert_eq!((&*layout.prefix, layout.database), (prefix, database));
    }
}

#[test]
fn each_spelling_of_a_socket_gives_its_path() {
    for start in [
        "unix://",
        "unix:",
        "redis+unix://me:pw@",
        "redis://",
        "unix://localhost",
    ] {
        let settings = Settings::parse(&format!("{start}/run/a%20b.sock?db=1")).unwrap();
        assert_eq!(settings.socket.as_deref(), Some("/run/a b.sock"), "{start}");
    }
}

#[test]
fn bad_urls_are_explained() {
    for (url, words) in [
        ("redis://a,b,c", "redlock://"),
        ("redlock://a,b", "at least three"),
        ("redlock://a,b,A:6379", "listed twice: a:6379"),
        ("redis://a/locks", "not a number"),
        ("redis://a/-1", "not a number"),
        ("redis://a/1?db=2", "twice"),
        ("redis://a?prefix=_fencepost:x", "reserved"),
        ("redis://a?compat=other", "redis-py"),
        ("redis://a?timeuot=1", "unknown"),
        ("redis:///0", "host is missing"),
        ("unix://run/redis.sock", "unix:///"),
        ("unix:///", "unix:///"),
        ("unix:///r.sock?ssl=true&ssl_cert_reqs=none", "no TLS"),
        ("redis://:a@h?password=b", "more than one password"),
        ("rediss://a?ssl_cert_reqs=maybe", "required"),
        ("rediss://a?ssl_cert_reqs=none&ssl=false", "turns it off"),
    ] {
        let error = Settings::parse(url).map(drop).unwrap_err().to_string();
        assert!(error.contains(words), "{url}: {error}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(33), ..Default::default() })]

    #[test]
    fn no_message_shows_the_password(
        scheme in r"redis|redlock|unix|sentinel|redis\+cluster",
        form in prop::sample::select(vec![
            "me:PW@REST", "PW@REST", ":PW@/REST", "h?password=PWREST", "h/0&password=PW",
            "/r.sock?pass=PWREST", "/r.sock&password=PW", "h:6379,password=PW",
            "h/s?sentinel_password=PWREST", ":PW@a/0;sentinel://:PW@b/0?master_name=s", "PW@h#s",
        ]),
        password in "[/?#@:,&=%]{0,2}hunter2[/?#@:,&=%]{0,2}",
        rest in "[a-c0-2:,/?=&]{0,20}",
    ) {
        let url = format!("{scheme}://{}", form.replace("PW", &password).replace("REST", &rest));
        let shown = match super::super::from_url(&url) {
            Ok(store) => store.to_string(),
            Err(error) => error.to_string(),
        };
        prop_assert!(!shown.contains("hunter2"), "{url}: {shown}");
    }
}
