//! Mails each owner a report once a week. Start it on any number of hosts: they share the work,
//! and take over from one that dies.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fencepost::once::{Outcome, Period, Schedule};
use fencepost::{ErrorKind, Store};
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};

/// The lease is renewed for as long as this process runs, so the work needs a limit of its own.
const SEND_LIMIT: Duration = Duration::from_secs(120);

/// Mails this week's report to each owner who has not had it
#[derive(Parser)]
struct Settings {
    /// A JSON file: [{"id": 1, "name": "…", "email": "…", "clicks": 42}, …]
    #[arg(long, env)]
    owners: PathBuf,
    /// The sender, such as: Snip <reports@snip.example>
    #[arg(long, env)]
    mail_from: Mailbox,
    /// The mail server, such as smtps://USER:PASSWORD@HOST
    #[arg(long, env, hide_env_values = true)]
    smtp_url: String,
    /// Where the jobs' locks and records live, such as redis://HOST
    #[arg(long, env = "FENCEPOST_STORE", hide_env_values = true)]
    store: String,
    /// How long a worker that died keeps the others from its owner
    #[arg(long, env, default_value_t = 30)]
    lease_seconds: u64,
}

#[derive(serde::Deserialize)]
struct Owner {
    id: u64,
    name: String,
    email: String,
    clicks: u64,
}

struct Worker {
    store: Store,
    lease: Duration,
    week: Period,
    smtp: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
}

#[tokio::main]
async fn main() -> Result<()> {
    let settings = Settings::parse();
    let owners = fs::read(&settings.owners).context("cannot read OWNERS")?;
    let owners: Vec<Owner> = serde_json::from_slice(&owners).context("OWNERS is malformed")?;
    let smtp = AsyncSmtpTransport::<Tokio1Executor>::from_url(&settings.smtp_url);
    let worker = Worker {
        smtp: smtp.context("SMTP_URL is malformed")?.build(),
        store: Store::open(&settings.store).await?,
        lease: Duration::from_secs(settings.lease_seconds),
        // Read once, so that a run that passes midnight on Sunday stays in its week.
        // All owners get the same week, whatever zone their worker is in.
        week: Schedule::weekly().in_zone("UTC")?.current()?,
        from: settings.mail_from,
    };
    let outcome = worker.report_to_all(&owners).await;
    worker.store.flush().await;
    outcome
}

impl Worker {
    async fn report_to_all(&self, owners: &[Owner]) -> Result<()> {
        let mut left: Vec<_> = owners.iter().collect();
        let mut failures = 0;
        // First pass over those that another worker has. Then wait for them, in case it dies.
        for wait in [Duration::ZERO, SEND_LIMIT + self.lease] {
            for owner in std::mem::take(&mut left) {
                let error = match self.report_to(owner, wait).await {
                    Ok(Outcome::Due(())) => {
                        println!("sent to owner {}", owner.id);
                        continue;
                    }
                    Ok(Outcome::Settled(_)) => continue,
                    Err(error) => error,
                };
                match error.downcast_ref().map(fencepost::Error::kind) {
                    Some(ErrorKind::Busy) => left.push(owner),
                    Some(ErrorKind::Lost | ErrorKind::OutcomeUnknown) => {
                        eprintln!("the mail to owner {} may not have left: {error}", owner.id);
                        failures += 1;
                    }
                    Some(_) => return Err(error),
                    None => {
                        eprintln!("cannot send to owner {}: {error:#}", owner.id);
                        failures += 1;
                    }
                }
            }
        }
        let missing = failures + left.len();
        ensure!(
            missing == 0,
            "reports not sent: {missing}; run this again to retry them"
        );
        Ok(())
    }

    async fn report_to(&self, owner: &Owner, wait: Duration) -> Result<Outcome<()>> {
        // If this lock fails, a mail is repeated and nothing is damaged.
        let lock = self.store.lock(&format!("weekly-report:{}", owner.id));
        let job = lock
            .ttl(self.lease)
            .for_efficiency()
            .once(self.week.clone());
        job.wait_at_most(wait)
            .run(async |attempt| self.send(owner, attempt.idempotency_key()).await)
            .await
    }

    async fn send(&self, owner: &Owner, idempotency_key: String) -> Result<()> {
        // The owner chose the name. lettre quotes and encodes it, but a header is one line.
        let name = owner.name.replace(char::is_control, " ");
        let address = owner.email.trim().parse().context("bad address")?;
        let mail = Message::builder()
            // The same for every attempt this week, so that a mailbox can spot a repeat.
            .message_id(Some(format!(
                "<{idempotency_key}@{}>",
                self.from.email.domain()
            )))
            .from(self.from.clone())
            .subject(format!("Weekly report for {name}"))
            .to(Mailbox::new(Some(name), address))
            .header(ContentType::TEXT_PLAIN)
            .body(format!(
                "Your links were followed {} times.\n",
                owner.clicks
            ))?;
        let sending = tokio::time::timeout(SEND_LIMIT, self.smtp.send(mail));
        sending.await.context("the mail server fell silent")??;
        Ok(())
    }
}
