//! A throwaway Kubernetes API server with RBAC on, and namespaces in it. It runs no pods.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use crate::etcd::Etcd;
use crate::port::loopback;
use crate::process::{Scratch, Server, find_installed};
use crate::{Certificates, unique, wait_until};

const RULES: &str = r#"{"metadata":{"name":"locks"},"rules":[{"apiGroups":["coordination.k8s.io"],
    "resources":["leases"],"verbs":["get","list","watch","create","update","delete"]}]}"#;
const BINDING: &str = r#"{"metadata":{"name":"locks"},"roleRef":{"kind":"ClusterRole","name":"locks"},
    "subjects":[{"kind":"User","name":"tester"},{"kind":"User","name":"client"}]}"#;

/// The API server, its etcd, and a `kubectl proxy` that offers it without TLS.
#[derive(Debug)]
pub struct Kubernetes {
    plain: Server,
    server: Server,
    etcd: Etcd,
    certificates: Certificates,
}

impl Kubernetes {
    /// The token of a user with rights on the Leases of all namespaces, and on nothing else. The
    /// client certificate has the same rights.
    pub const TOKEN: &str = "open-sesame";
    /// The token of a user with no rights.
    pub const STRANGER_TOKEN: &str = "stranger-sesame";
    const ADMIN_TOKEN: &str = "admin-sesame";

    /// One server for the whole test binary. Its etcd does not fsync.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Kubernetes> = OnceLock::new();
        SHARED.get_or_init(|| Self::on(Etcd::start_with(&["--unsafe-no-fsync"])))
    }

    /// A private server.
    pub fn start() -> Self {
        Self::on(Etcd::start())
    }

    fn on(etcd: Etcd) -> Self {
        let certificates = Certificates::new(&["127.0.0.1"]);
        let (cert, key) = (certificates.server_cert(), certificates.server_key());
        let (cert, key) = (cert.display(), key.display());
        let tokens = format!(
            "{},admin,1,system:masters\n{},tester,2\n{},stranger,3\n",
            Self::ADMIN_TOKEN,
            Self::TOKEN,
            Self::STRANGER_TOKEN
        );
        let server = Server::start(Scratch::new("kubernetes"), |folder, port| {
            folder.write("tokens.csv", &tokens);
            let mut command = Command::new(find_installed("kubernetes", "kube-apiserver"));
            command
                .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"])
                .args([
                    "--endpoint-reconciler-type=none",
                    "--service-cluster-ip-range=10.0.0.0/24",
                ])
                .args(["--authorization-mode=RBAC", "--token-auth-file=tokens.csv"])
                .arg("--service-account-issuer=https://127.0.0.1")
                .args([
                    format!("--secure-port={port}"),
                    format!("--etcd-servers=http://127.0.0.1:{}", etcd.port()),
                    format!("--client-ca-file={}", certificates.ca().display()),
                    format!("--tls-cert-file={cert}"),
                    format!("--tls-private-key-file={key}"),
                    format!("--service-account-key-file={cert}"),
                    format!("--service-account-signing-key-file={key}"),
                ]);
            command
        });
        let admin = format!("token: {}", Self::ADMIN_TOKEN);
        let url = format!("https://127.0.0.1:{}", server.port());
        server
            .folder()
            .write("admin", kubeconfig(&url, &certificates, &admin));
        let plain = Server::start(Scratch::new("kubectl"), |_, port| {
            let mut command = kubectl(&server);
            command.args(["proxy", "--address=127.0.0.1", &format!("--port={port}")]);
            command
        });
        let cluster = Self {
            plain,
            server,
            etcd,
            certificates,
        };
        cluster.wait_until_ready();
        cluster.request(
            "POST",
            "/apis/rbac.authorization.k8s.io/v1/clusterroles",
            RULES,
        );
        cluster.request(
            "POST",
            "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
            BINDING,
        );
        let review = r#"{"spec":{"user":"tester","resourceAttributes":
            {"group":"coordination.k8s.io","resource":"leases","verb":"get"}}}"#;
        wait_until("the role counts", || {
            let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
            cluster
                .request("POST", path, review)
                .contains(r#""allowed":true"#)
        });
        cluster
    }

    /// The API server's port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The port that takes the same requests and tokens without TLS.
    pub fn plain_port(&self) -> u16 {
        self.plain.port()
    }

    /// The API server's process, to freeze or kill.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Where it keeps its objects.
    pub fn etcd(&self) -> &Etcd {
        &self.etcd
    }

    /// The server's CA, which also signs a client certificate.
    pub fn certificates(&self) -> &Certificates {
        &self.certificates
    }

    /// Kills the API server if it is running, and starts it again.
    pub fn restart(&self) {
        self.server.restart();
        self.wait_until_ready();
    }

    /// `kubectl`, as the administrator.
    pub fn kubectl(&self) -> Command {
        kubectl(&self.server)
    }

    /// Creates a namespace, and returns its name.
    pub fn namespace(&self) -> String {
        let name = unique("store").replace('_', "-");
        let object = format!(r#"{{"metadata":{{"name":"{name}"}}}}"#);
        self.request("POST", "/api/v1/namespaces", &object);
        name
    }

    /// Writes a kubeconfig whose one context is `test`. `user` is YAML, such as `token: abc`.
    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.kubeconfig_at(&format!("https://127.0.0.1:{}", self.port()), user)
    }

    /// Like [`kubeconfig`](Self::kubeconfig), with another way to the server.
    pub fn kubeconfig_at(&self, server: &str, user: &str) -> PathBuf {
        let text = kubeconfig(server, &self.certificates, user);
        self.server.folder().write(&unique("kubeconfig"), text)
    }

    /// The URL of the store in `namespace`, with a kubeconfig of its own.
    pub fn url(&self, namespace: &str) -> String {
        self.url_at(&format!("https://127.0.0.1:{}", self.port()), namespace)
    }

    /// Like [`url`](Self::url), with another way to the server.
    pub fn url_at(&self, server: &str, namespace: &str) -> String {
        let file = self.kubeconfig_at(server, &format!("token: {}", Self::TOKEN));
        format!("kubernetes://{namespace}?kubeconfig={}", file.display())
    }

    /// The path of a namespace's Leases.
    pub fn leases(namespace: &str) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
    }

    /// Sends JSON as the administrator, and returns the reply's. Panics if it is no success.
    #[track_caller]
    pub fn request(&self, method: &str, path: &str, body: &str) -> String {
        match self.try_request(method, path, body) {
            Ok(reply) => reply,
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }

    fn try_request(&self, method: &str, path: &str, body: &str) -> io::Result<String> {
        let mut stream = TcpStream::connect(loopback(self.plain.port()))?;
        let request = format!(
            "{method} {path} HTTP/1.0\r\nHost: 127.0.0.1\r\nUser-Agent: testkit\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes())?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply)?;
        match reply.split_once("\r\n\r\n") {
            Some((head, body)) if head.starts_with("HTTP/1.0 2") => Ok(body.to_owned()),
            _ => Err(io::Error::other(reply)),
        }
    }

    fn wait_until_ready(&self) {
        wait_until("the API server is ready", || {
            self.try_request("GET", "/readyz", "").is_ok()
        });
    }
}

fn kubectl(server: &Server) -> Command {
    let folder = server.folder().path();
    let mut command = Command::new(find_installed("kubernetes", "kubectl"));
    command
        .env("HOME", folder)
        .env("KUBECONFIG", folder.join("admin"));
    command
}

fn kubeconfig(server: &str, certificates: &Certificates, user: &str) -> String {
    format!(
        "apiVersion: v1
kind: Config
current-context: test
preferences: {{}}
contexts:
- name: test
  context:
    cluster: test
    user: test
clusters:
- name: test
  cluster:
    server: {server}
    certificate-authority: {}
users:
- name: test
  user: {{ {user} }}
",
        certificates.ca().display()
    )
}
