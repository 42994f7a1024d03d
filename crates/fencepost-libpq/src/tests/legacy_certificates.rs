//! Servers with the certificates that plain `openssl` commands make. psql is the reference.

use std::fs;
use std::process::Command;

use testkit::Postgres;
use testkit::process::{Scratch, output};

use super::Account;
use super::ErrorKind::{Denied, Unreachable};
use super::encryption::{ENCRYPTED, url};

/// Each NAME.crt has the chain above it. `sign NAME COMMON_NAME ISSUER DAYS [EXTENSIONS]`
const ISSUE: &str = r#"
new() { openssl req -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes "$@"; }
sign() {
    new -keyout $1.key -subj /CN=$2 -out request
    # Since 3.2, OpenSSL has to be asked for version 1.
    old=$(openssl req -help 2>&1 | grep -o -m1 -e -x509v1 || true)
    if [ -n "${5:-}" ]; then
        printf "$5" > extensions
        openssl x509 -req -in request -CA $3.crt -CAkey $3.key -days $4 -extfile extensions -out $1.crt
    elif [ -n "$old" ]; then
        openssl req $old -config /dev/null -in request -CA $3.crt -CAkey $3.key -days $4 -out $1.crt
    else
        openssl x509 -req -in request -CA $3.crt -CAkey $3.key -days $4 -out $1.crt
    fi
    cat $3.crt >> $1.crt
}
openssl req -x509 -newkey rsa:2048 -nodes -keyout root.key -subj /CN=root -out root.crt
new -x509 -keyout impostor.key -subj /CN=root -out impostor.crt
sign direct localhost root 2
openssl x509 -in direct.crt -text | grep -q 'Version: 1'
sign middle middle root 2 basicConstraints=CA:true,pathlen:0
sign indirect localhost middle 2
sign too-deep-ca deep middle 2 basicConstraints=CA:true
sign too-deep localhost too-deep-ca 2
sign by-a-server localhost direct 2
sign by-an-impostor localhost impostor 2
sign expired localhost root -1
sign for-another-host other.example root 2
sign version-3 localhost root 2 basicConstraints=CA:false
sign with-other-names localhost root 2 subjectAltName=DNS:other.example
sign marked-as-ca localhost root 2 basicConstraints=CA:true
sign not-for-tls localhost root 2 keyUsage=critical,cRLSign
sign limited limited root 2 'basicConstraints=CA:true\nnameConstraints=permitted;DNS:other.example'
sign out-of-limits db.example limited 2 basicConstraints=CA:false
"#;

struct Server {
    postgres: Postgres,
    issued: tempfile::TempDir,
    folder: Scratch,
}

impl Server {
    fn start(settings: &str) -> Self {
        let (issued, folder) = (
            tempfile::tempdir().unwrap(),
            Scratch::unprivileged("legacy"),
        );
        output(Command::new("sh").args(["-ec", ISSUE]).current_dir(&issued));
        let [cert, key, ca] = [
            ("cert", "direct.crt"),
            ("key", "direct.key"),
            ("ca", "root.crt"),
        ]
        .map(|(name, source)| folder.write(name, fs::read(issued.path().join(source)).unwrap()));
        let postgres = Postgres::start_with(&format!(
            "ssl_cert_file = '{}'\nssl_key_file = '{}'\nssl_ca_file = '{}'\nfsync = off\n{settings}",
            cert.display(),
            key.display(),
            ca.display()
        ));
        Self {
            postgres,
            issued,
            folder,
        }
    }

    fn path(&self, file: &str) -> String {
        self.issued.path().join(file).display().to_string()
    }

    fn present(&self, name: &str) {
        for (file, ending) in [("cert", "crt"), ("key", "key")] {
            self.folder.write(
                file,
                fs::read(self.path(&format!("{name}.{ending}"))).unwrap(),
            );
        }
        self.postgres.restart();
    }
}

fn psql_connects(url: &str) -> bool {
    let mut psql = Postgres::command("psql");
    psql.args(["-Xc", "", url])
        .output()
        .unwrap()
        .status
        .success()
}

#[tokio::test]
#[ignore = "needs Postgres and openssl"]
async fn version_1_certificates_encrypt_in_every_mode() {
    for settings in ["", "ssl_max_protocol_version = 'TLSv1.2'"] {
        let server = Server::start(settings);
        let [root, cert, key] =
            ["root.crt", "direct.crt", "direct.key"].map(|file| server.path(file));
        for options in [
            String::new(),
            "sslmode=require&channel_binding=require".into(),
            format!("sslrootcert={root}"),
            format!("sslmode=verify-full&sslrootcert={root}&sslcert={cert}&sslkey={key}"),
        ] {
            let url = url(&server.postgres, "localhost", &options);
            assert_eq!(
                Account::new().ask(&url, ENCRYPTED).await,
                "true",
                "{options}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs Postgres and openssl"]
async fn chains_and_common_names_are_judged_as_psql_judges_them() {
    let (server, account) = (Server::start(""), Account::new());
    let options = format!(
        "sslmode=verify-full&sslrootcert={}",
        server.path("root.crt")
    );
    for (name, host, refusal) in [
        ("indirect", "localhost", None),
        ("version-3", "localhost", None),
        ("marked-as-ca", "localhost", None),
        ("too-deep", "localhost", Some("not signed by a trusted CA")),
        (
            "by-a-server",
            "localhost",
            Some("not signed by a trusted CA"),
        ),
        (
            "by-an-impostor",
            "localhost",
            Some("not signed by a trusted CA"),
        ),
        ("expired", "localhost", Some("expired")),
        ("for-another-host", "localhost", Some("another host name")),
        ("with-other-names", "localhost", Some("another host name")),
        ("not-for-tls", "localhost", Some("not valid")),
        ("out-of-limits", "db.example", Some("not valid")),
    ] {
        server.present(name);
        let url = url(&server.postgres, host, &options);
        assert_eq!(psql_connects(&url), refusal.is_none(), "{name}");
        match refusal {
            None => assert_eq!(account.ask(&url, ENCRYPTED).await, "true", "{name}"),
            Some(phrase) => account.fails(&url, Denied, phrase).await,
        }
    }

    // A server's own certificate in the CA file does not make it a CA.
    server.present("by-a-server");
    let options = format!(
        "sslmode=verify-full&sslrootcert={}",
        server.path("direct.crt")
    );
    let url = url(&server.postgres, "localhost", &options);
    assert!(!psql_connects(&url));
    account
        .fails(&url, Denied, "not signed by a trusted CA")
        .await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_handshake_that_only_psql_can_make_does_not_end_in_plain_text() {
    let postgres = Postgres::start_with(
        "ssl_max_protocol_version = 'TLSv1.2'\nssl_ciphers = 'ECDHE-ECDSA-AES128-SHA256'",
    );
    assert!(psql_connects(&url(
        &postgres,
        "localhost",
        "sslmode=require"
    )));
    let url = url(&postgres, "localhost", "");
    Account::new()
        .fails(&url, Unreachable, "sslmode=disable")
        .await;
}
