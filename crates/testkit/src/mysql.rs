//! Throwaway MySQL and MariaDB servers, and databases on them.

use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, OnceLock};

use crate::process::{Scratch, Server, find, find_installed, output};
use crate::{Certificates, unique};

/// Which of the two servers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavor {
    Mysql,
    Mariadb,
}

impl Flavor {
    /// The command-line client.
    pub fn client(self) -> PathBuf {
        match self {
            Self::Mysql => find_installed("mysql", "mysql"),
            Self::Mariadb => find("mariadb", "mariadb-client-core"),
        }
    }

    fn server(self) -> Command {
        let (program, own): (_, &[&str]) = match self {
            Self::Mysql => (
                find_installed("mysql", "mysqld"),
                &["--mysqlx=OFF", "--innodb-redo-log-capacity=16M"],
            ),
            Self::Mariadb => (
                find("mariadbd", "mariadb-server-core"),
                &["--innodb-log-file-size=16M"],
            ),
        };
        let mut command = Command::new(program);
        // Only root is made to name its user, and anyone else is merely warned.
        command.args(["--no-defaults", "--user=root", "--performance-schema=OFF"]);
        command.args(own);
        command
    }
}

/// A server with its binary log on, and TLS on offer under the name `localhost`.
#[derive(Debug)]
pub struct Mysql {
    flavor: Flavor,
    server: Arc<Server>,
    certificates: Certificates,
}

impl Mysql {
    /// The password of every [`Database`]'s user.
    pub const PASSWORD: &str = "open-sesame";

    /// The server of this flavor that all tests in this process share. It does not fsync.
    pub fn shared(flavor: Flavor) -> &'static Self {
        static SHARED: [OnceLock<Mysql>; 2] = [OnceLock::new(), OnceLock::new()];
        let flags = ["--innodb-flush-log-at-trx-commit=2", "--sync-binlog=0"];
        SHARED[flavor as usize].get_or_init(|| Self::start(flavor, &flags))
    }

    /// A private server with further flags.
    pub fn start(flavor: Flavor, flags: &[&str]) -> Self {
        let certificates = Certificates::new(&["localhost"]);
        let folder = Scratch::new("mysql");
        let data = format!("--datadir={}/data", folder.path().display());
        let mut create = flavor.server();
        match flavor {
            Flavor::Mysql => create.args(["--initialize-insecure", "--auto-generate-certs=OFF"]),
            Flavor::Mariadb => {
                create = Command::new(find("mariadb-install-db", "mariadb-server-core"));
                create.args(["--no-defaults", "--skip-test-db", "--skip-name-resolve"]);
                create.args([
                    "--auth-root-authentication-method=normal",
                    "--innodb-log-file-size=16M",
                ])
            }
        };
        folder.run(create.args([&data, "--innodb-flush-method=nosync"]));
        let prepare = |folder: &Scratch, port: u16| {
            let mut command = flavor.server();
            command
                .args([&data, "--bind-address=127.0.0.1", "--skip-name-resolve"])
                .args([
                    "--log-bin=binlog",
                    "--max-connections=1000",
                    "--secure-file-priv=",
                ])
                .args([format!("--port={port}"), format!("--server-id={port}")])
                .arg(format!("--socket={}/socket", folder.path().display()))
                .arg(format!("--tmpdir={}", folder.path().display()))
                .arg(format!("--ssl-ca={}", certificates.ca().display()))
                .arg(format!(
                    "--ssl-cert={}",
                    certificates.server_cert().display()
                ))
                .arg(format!("--ssl-key={}", certificates.server_key().display()))
                .args(flags);
            command
        };
        let is_ready = |server: &Server| server.log().contains("ready for connections");
        Self {
            flavor,
            server: Arc::new(Server::start_until(folder, prepare, is_ready)),
            certificates,
        }
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The path of the Unix socket.
    pub fn socket(&self) -> PathBuf {
        self.server.folder().path().join("socket")
    }

    /// The process, to freeze, kill or restart.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// The server's CA, which also signs a client certificate.
    pub fn certificates(&self) -> &Certificates {
        &self.certificates
    }

    /// Runs statements as root, and returns their rows with tabs between the columns.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        sql(self.flavor, &self.server, statements)
    }

    /// A new, empty database, and a user of the same name with all rights in it and no others.
    pub fn database(&self) -> Database {
        let (name, password) = (unique("db"), Self::PASSWORD);
        self.sql(&format!(
            "CREATE DATABASE {name}; CREATE USER {name} IDENTIFIED BY '{password}';
             GRANT ALL ON {name}.* TO {name}"
        ));
        Database {
            name,
            flavor: self.flavor,
            server: Arc::clone(&self.server),
        }
    }
}

/// A database and its user.
#[derive(Clone, Debug)]
pub struct Database {
    name: String,
    flavor: Flavor,
    server: Arc<Server>,
}

impl Database {
    /// The name of both the database and the user.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A URL with no TLS, so that a [`Proxy`](crate::Proxy) can read the requests.
    pub fn url(&self) -> String {
        self.url_via(self.server.port())
    }

    /// Like [`url`](Self::url), through another port on 127.0.0.1.
    pub fn url_via(&self, port: u16) -> String {
        self.url_at(&format!("127.0.0.1:{port}"), "ssl-mode=DISABLED")
    }

    /// A URL with these hosts and options.
    pub fn url_at(&self, hosts: &str, options: &str) -> String {
        let (name, password) = (&self.name, Mysql::PASSWORD);
        format!("mysql://{name}:{password}@{hosts}/{name}?{options}")
    }

    /// Like [`Mysql::sql`], in this database.
    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        let statements = format!("USE {}; {statements}", self.name);
        sql(self.flavor, &self.server, &statements)
    }
}

#[track_caller]
fn sql(flavor: Flavor, server: &Server, statements: &str) -> String {
    let mut client = Command::new(flavor.client());
    client
        .env_clear()
        .args([
            "--no-defaults",
            "--user=root",
            "--default-character-set=utf8mb4",
        ])
        .args(["--batch", "--raw", "--skip-column-names"])
        .arg(format!(
            "--socket={}/socket",
            server.folder().path().display()
        ));
    output(client.args(["--execute", statements]))
}
