use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;
use std::time::{Duration, SystemTime};

use fencepost::once::Schedule;
use serde_json::{Value, json};
use testkit::process::{Scratch, Server};
use testkit::redis::Redis;
use testkit::{Proxy, wait_until};

use crate::run::Run;

const OWNERS: usize = 200;

#[derive(Debug, serde::Deserialize)]
struct Mail {
    recipients: Vec<String>,
    headers: Vec<String>,
    message_id: String,
    names: Vec<String>,
    subject: String,
    body: String,
}

struct Office {
    store: String,
    smtp: Server,
}

impl Office {
    fn new(owners: impl IntoIterator<Item = Value>) -> Self {
        stay_in_one_week();
        let store = Redis::shared().url();
        let smtp = Server::start(Scratch::new("smtp"), |_, port| {
            // Debian's own Python, which has python3-aiosmtpd.
            let mut command = Command::new("/usr/bin/python3");
            command.args(["-c", include_str!("smtp_server.py"), &port.to_string()]);
            command
        });
        let office = Self { store, smtp };
        office.set_owners(owners);
        office
    }

    fn set_owners(&self, owners: impl IntoIterator<Item = Value>) {
        self.smtp
            .folder()
            .write("owners.json", Value::from_iter(owners).to_string());
    }

    fn worker(&self) -> Run {
        self.worker_via(self.smtp.port())
    }

    fn worker_via(&self, smtp_port: u16) -> Run {
        let owners = self.smtp.folder().path().join("owners.json");
        let variables = [
            ("FENCEPOST_STORE", self.store.clone()),
            ("SMTP_URL", format!("smtp://127.0.0.1:{smtp_port}")),
            ("MAIL_FROM", "Snip <reports@snip.example>".into()),
            ("OWNERS", owners.display().to_string()),
        ];
        Run::start(env!("CARGO_BIN_EXE_weekly-report"), &variables)
    }

    fn mails(&self) -> Vec<Mail> {
        let log = self.smtp.log();
        let lines = log
            .split_inclusive('\n')
            .filter(|line| line.starts_with('{') && line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Checks that all owners got their own report, and returns the Message-IDs of each.
    fn message_ids(&self) -> Vec<Vec<String>> {
        let mut inboxes = BTreeMap::<_, Vec<_>>::new();
        for mail in self.mails() {
            inboxes
                .entry(mail.recipients.join(","))
                .or_default()
                .push(mail);
        }
        assert_eq!(inboxes.len(), OWNERS);
        let ids = (0..OWNERS).map(|id| {
            let inbox = &inboxes[&address(id)];
            assert!(
                inbox[0].body.contains(&format!(" {} times", id * 3)),
                "{inbox:?}"
            );
            inbox.iter().map(|mail| mail.message_id.clone()).collect()
        });
        let ids: Vec<Vec<_>> = ids.collect();
        assert_eq!(BTreeSet::from_iter(ids.iter().flatten()).len(), OWNERS);
        ids
    }
}

/// Workers that start on either side of Monday's midnight rightly send two reports.
fn stay_in_one_week() {
    let weeks = Schedule::weekly().in_zone("UTC").unwrap();
    let end = weeks.current().unwrap().end().unwrap();
    let left = end.duration_since(SystemTime::now()).unwrap_or_default();
    if left < Duration::from_secs(300) {
        std::thread::sleep(left + Duration::from_secs(1));
    }
}

fn address(id: usize) -> String {
    format!("owner{id}@shop.example")
}

fn owner(id: usize) -> Value {
    json!({"id": id, "name": format!("Owner {id}"), "email": address(id), "clicks": id * 3})
}

#[test]
#[ignore = "needs Redis and aiosmtpd"]
fn five_workers_send_each_owner_one_mail() {
    let office = Office::new((0..OWNERS).map(owner));
    // No mail gets through until all five are at work.
    let proxy = Proxy::to(office.smtp.port());
    proxy.black_hole();
    let workers = [(); 5].map(|()| office.worker_via(proxy.port()));
    wait_until("each worker has an owner", || proxy.connections() == 5);
    proxy.heal();
    for worker in &workers {
        assert!(worker.exits_with(0).contains("sent to owner"));
    }

    assert!(!office.worker().exits_with(0).contains("sent to owner"));
    assert_eq!(office.message_ids().concat().len(), OWNERS);
}

#[test]
#[ignore = "needs Redis and aiosmtpd"]
fn a_worker_killed_between_sending_and_recording_costs_one_repeat_with_the_same_id() {
    let office = Office::new((0..OWNERS).map(owner));
    // Its first mail is delivered, but it never hears so, and cannot have recorded it.
    let proxy = Proxy::to(office.smtp.port());
    proxy.swallow_reply_to("\r\n.\r\n");
    let victim = office.worker_via(proxy.port());
    wait_until("the victim's mail has arrived", || {
        office.mails().len() == 1
    });
    let others = [(); 4].map(|()| office.worker());
    wait_until("the run is half done", || {
        office.mails().len() >= OWNERS / 2
    });
    victim.0.kill();
    assert_eq!((proxy.faults_fired(), victim.0.log().as_str()), (1, ""));

    for worker in &others {
        worker.exits_with(0);
    }
    let ids = office.message_ids();
    assert_eq!(ids[0], [ids[0][0].as_str(); 2]);
    assert_eq!(ids.concat().len(), OWNERS + 1);
}

#[test]
#[ignore = "needs Redis and aiosmtpd"]
fn owners_names_stay_text_in_headers() {
    let names = [
        "A\r\nBcc: other@shop.example",
        "B\n\n.\nbody",
        r#"C" <other@shop.example>, "D\"#,
        "Zoë 店, (x)",
        "",
    ];
    let office = Office::new(names.iter().enumerate().map(|(id, name)| {
        let mut owner = owner(id);
        owner["name"] = json!(name);
        owner
    }));
    office.worker().exits_with(0);

    // A mail reader may join spaces.
    let words = |text: &str| Vec::from_iter(text.split_whitespace().map(str::to_owned));
    let mails = office.mails();
    assert_eq!(mails.len(), names.len());
    for (id, (mail, name)) in mails.iter().zip(names).enumerate() {
        assert_eq!(mail.recipients, [address(id)]);
        assert_eq!(mail.names.len(), 1);
        assert_eq!(words(&mail.names[0]), words(name));
        assert_eq!(
            words(&mail.subject),
            words(&format!("Weekly report for {name}"))
        );
        let headers = "Content-Transfer-Encoding Content-Type Date From Message-ID Subject To";
        assert_eq!(mail.headers.join(" "), headers);
    }
}

#[test]
#[ignore = "needs Redis and aiosmtpd"]
fn a_bad_address_holds_up_no_one_else_and_is_retried() {
    let mut broken = owner(0);
    broken["email"] = json!("owner0@shop.example>\r\nRCPT TO:<other@shop.example");
    let office = Office::new([broken, owner(1)]);
    let said = office.worker().exits_with(1);
    assert!(said.contains("owner 0: bad address"), "{said}");

    office.set_owners([owner(0), owner(1)]);
    office.worker().exits_with(0);
    let recipients: Vec<_> = office
        .mails()
        .into_iter()
        .flat_map(|mail| mail.recipients)
        .collect();
    assert_eq!(recipients, [address(1), address(0)]);
}
