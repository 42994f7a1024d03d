//! Throwaway ZooKeeper servers and ensembles.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use crate::port::loopback;
use crate::process::{Scratch, Server, find};
use crate::{Certificates, Proxy, free_port, unique, wait_until};

const JAR: &str = "/usr/share/java/zookeeper.jar";
const SETTINGS: &str = "dataDir=./data
tickTime=200
minSessionTimeout=400
maxSessionTimeout=900000
maxClientCnxns=0
forceSync=no
preAllocSize=1024
admin.enableServer=false
4lw.commands.whitelist=srvr";

/// A JVM that starts quickly and stays small, with these of Debian's jars on its class path.
pub fn java(jars: &[&str]) -> Command {
    assert!(
        Path::new(JAR).exists(),
        "ZooKeeper is missing: install zookeeper, or run scripts/test"
    );
    let jars = jars.iter().chain(&["zookeeper", "slf4j-simple"]);
    let jars = Vec::from_iter(jars.map(|jar| format!("/usr/share/java/{jar}.jar")));
    let mut command = Command::new(find("java", "default-jdk-headless"));
    command
        .args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"])
        .args(["-XX:-UsePerfData", "-Dzookeeper.jmx.log4j.disable=true"])
        .arg("-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
        .args(["-cp", &jars.join(":")]);
    command
}

/// One server, standalone or of an [`Ensemble`].
#[derive(Debug)]
pub struct Zookeeper {
    server: Server,
}

impl Zookeeper {
    /// The standalone server that a test binary shares. Sessions last from 0.4 s to 15 minutes.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Zookeeper> = OnceLock::new();
        SHARED.get_or_init(|| Self::start(""))
    }

    /// A private standalone server, with these further lines of `zoo.cfg`.
    pub fn start(settings: &str) -> Self {
        Self::standalone(|folder, port| command(folder, port, settings))
    }

    /// A private server whose wall clock is off by `offset`, such as `+1h`.
    pub fn with_clock(offset: &str) -> Self {
        Self::standalone(|folder, port| {
            let java = command(folder, port, "");
            let mut command = Command::new(find("faketime", "faketime"));
            // With that fix on, the JVM's timed waits return at once.
            command.env("FAKETIME_FORCE_MONOTONIC_FIX", "0");
            command.args(["-m", "--exclude-monotonic", "-f", offset]);
            command.arg(java.get_program()).args(java.get_args());
            command
        })
    }

    fn standalone(prepare: impl Fn(&Scratch, u16) -> Command) -> Self {
        let ready = |server: &Server| mode(server.port()).is_some();
        Self {
            server: Server::start_until(Scratch::new("zookeeper"), prepare, ready),
        }
    }

    /// A private server, and its second port, which wants TLS and a client certificate.
    pub fn with_tls(certificates: &Certificates) -> (Self, u16) {
        let read = |path| std::fs::read_to_string(path).expect("cannot read a certificate");
        let pair = read(certificates.server_key()) + &read(certificates.server_cert());
        let (ca, port) = (certificates.ca(), free_port());
        let keys = ca.with_file_name("zookeeper.pem");
        std::fs::write(&keys, pair).expect("cannot write the key store");
        let server = Self::start(&format!(
            "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory
secureClientPort={port}
secureClientPortAddress=127.0.0.1
ssl.keyStore.location={}
ssl.trustStore.location={}
ssl.trustStore.type=PEM
ssl.hostnameVerification=false",
            keys.display(),
            ca.display()
        ));
        let listens = || TcpStream::connect(loopback(port)).is_ok();
        wait_until("ZooKeeper listens for TLS", listens);
        (server, port)
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The URL of a fresh store: each call gives another chroot.
    pub fn url(&self) -> String {
        format!("zk://127.0.0.1:{}/{}", self.port(), unique("store"))
    }

    /// The process, to freeze, kill or restart.
    pub fn process(&self) -> &Server {
        &self.server
    }

    /// `standalone`, `leader`, `follower` or `read-only`; `None` while it does not serve.
    pub fn mode(&self) -> Option<String> {
        mode(self.port())
    }
}

/// Three servers.
#[derive(Debug)]
pub struct Ensemble {
    members: Vec<Zookeeper>,
    /// By the member that connects, and then the one that it follows.
    links: Vec<Vec<Proxy>>,
}

impl Ensemble {
    /// The tick of the servers.
    pub const TICK: Duration = Duration::from_secs(1);

    /// Starts the servers, with these further lines of `zoo.cfg`, and waits until all serve.
    pub fn start(settings: &str) -> Self {
        Self::launch(settings, false, None)
    }

    /// Like [`start`](Self::start), with [proxies](Self::links_of) between the servers. An
    /// election can then take 15 s more, as a proxy accepts before the new leader listens.
    pub fn with_proxies(settings: &str) -> Self {
        Self::launch(settings, true, None)
    }

    /// Restarts a standalone server as the first of three, with its port and data. It is the leader.
    pub fn grown_from(first: Zookeeper) -> Self {
        Self::launch("", false, Some(first))
    }

    fn launch(settings: &str, proxied: bool, first: Option<Zookeeper>) -> Self {
        let ports = [(); 3].map(|()| (free_port(), free_port()));
        let links = Vec::from_iter((0..3).map(|_| Vec::from(ports.map(|(to, _)| Proxy::to(to)))));
        let configuration = |own: usize| {
            let tick = Self::TICK.as_millis();
            let mut lines = format!("tickTime={tick}\nminSessionTimeout={}\n", 2 * tick);
            lines += "initLimit=15\nsyncLimit=5\n";
            for (other, (direct, election)) in ports.into_iter().enumerate() {
                let proxy = links[own][other].port();
                let quorum = if proxied && other != own {
                    proxy
                } else {
                    direct
                };
                lines += &format!("server.{}=127.0.0.1:{quorum}:{election}\n", other + 1);
            }
            lines + settings
        };
        let start = |own: usize| {
            let (folder, port) = (Scratch::new("zookeeper"), free_port());
            std::fs::create_dir(folder.path().join("data")).expect("cannot create a folder");
            folder.write("data/myid", (own + 1).to_string());
            let command = command(&folder, port, &configuration(own));
            Zookeeper {
                server: Server::start_on(folder, port, command),
            }
        };
        let members = match first {
            Some(first) => {
                let folder = first.server.folder();
                first.server.kill();
                folder.write("data/myid", "1");
                configure(folder, first.port(), &configuration(0));
                // The third starts later, or the two empty servers could elect one of themselves.
                let second = start(1);
                first.server.restart();
                vec![first, second, start(2)]
            }
            None => std::thread::scope(|scope| {
                let starting = [0, 1, 2].map(|own| scope.spawn(move || start(own)));
                Vec::from(starting.map(|member| member.join().expect("a server did not start")))
            }),
        };
        let ensemble = Self { members, links };
        ensemble.until_whole();
        ensemble
    }

    /// The three servers.
    pub fn members(&self) -> &[Zookeeper] {
        &self.members
    }

    /// Waits until one leads and the others follow.
    pub fn until_whole(&self) {
        let serves = |member: &Zookeeper| member.mode().is_some_and(|mode| mode != "read-only");
        wait_until("all servers serve", || self.members.iter().all(serves));
    }

    /// Waits for a leader, and returns its place among the members.
    pub fn leader(&self) -> usize {
        let leads = |member: &Zookeeper| member.mode().as_deref() == Some("leader");
        let mut leader = None;
        wait_until("a server leads", || {
            leader = self.members.iter().position(leads);
            leader.is_some()
        });
        leader.unwrap_or_default()
    }

    /// The proxies between this member and the others, in both directions. Elections bypass them.
    pub fn links_of(&self, member: usize) -> impl Iterator<Item = &Proxy> {
        let incoming = self.links.iter().map(move |links| &links[member]);
        self.links[member].iter().chain(incoming)
    }

    /// The URL of a fresh store on all three: each call gives another chroot.
    pub fn url(&self) -> String {
        let host = |member: &Zookeeper| format!("127.0.0.1:{}", member.port());
        let hosts = Vec::from_iter(self.members.iter().map(host));
        format!("zk://{}/{}", hosts.join(","), unique("store"))
    }
}

fn configure(folder: &Scratch, port: u16, settings: &str) -> PathBuf {
    let address = format!("clientPort={port}\nclientPortAddress=127.0.0.1");
    folder.write("zoo.cfg", format!("{SETTINGS}\n{address}\n{settings}\n"))
}

fn command(folder: &Scratch, port: u16, settings: &str) -> Command {
    let config = configure(folder, port, settings);
    let mut command = java(&["netty-codec", "netty-resolver"]);
    // The one setting that `zoo.cfg` cannot carry.
    if settings.contains("readonlymode.enabled=true") {
        command.arg("-Dreadonlymode.enabled=true");
    }
    command.arg("org.apache.zookeeper.server.quorum.QuorumPeerMain");
    command.arg(config);
    command
}

fn mode(port: u16) -> Option<String> {
    let mut socket = TcpStream::connect(loopback(port)).ok()?;
    socket.set_read_timeout(Some(Duration::from_secs(2))).ok()?;
    socket.write_all(b"srvr").ok()?;
    let mut status = String::new();
    socket.read_to_string(&mut status).ok()?;
    let mode = status.lines().find_map(|line| line.strip_prefix("Mode: "));
    mode.map(str::to_owned)
}
