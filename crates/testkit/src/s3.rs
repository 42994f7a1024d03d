//! Throwaway S3 servers: MinIO and SeaweedFS.

use std::fs;
use std::process::Command;
use std::sync::OnceLock;

use crate::process::{Scratch, Server, find, find_installed, output};
use crate::{Certificates, free_port, unique, wait_until};

/// One server, with the bucket [`S3::BUCKET`].
#[derive(Debug)]
pub struct S3 {
    server: Server,
    certificates: Option<Certificates>,
}

impl S3 {
    pub const BUCKET: &str = "locks";
    /// It may do anything.
    pub const KEY_ID: &str = "tester";
    /// On SeaweedFS, it may only read and list.
    pub const READER_KEY_ID: &str = "reader";
    /// The secret of both keys.
    pub const SECRET: &str = "open-sesame";

    /// The MinIO of this test binary.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<S3> = OnceLock::new();
        SHARED.get_or_init(Self::start)
    }

    /// The SeaweedFS of this test binary.
    pub fn shared_seaweedfs() -> &'static Self {
        static SHARED: OnceLock<S3> = OnceLock::new();
        SHARED.get_or_init(Self::start_seaweedfs)
    }

    /// A private MinIO.
    pub fn start() -> Self {
        Self::minio(None)
    }

    /// A private MinIO that speaks only TLS. `certificates` must cover 127.0.0.1.
    pub fn start_with_tls(certificates: Certificates) -> Self {
        Self::minio(Some(certificates))
    }

    fn minio(certificates: Option<Certificates>) -> Self {
        let folder = Scratch::new("minio");
        if let Some(certificates) = &certificates {
            let read = |path| fs::read(path).expect("cannot read a certificate");
            folder.write("public.crt", read(certificates.server_cert()));
            folder.write("private.key", read(certificates.server_key()));
        }
        let server = Server::start(folder, |folder, port| {
            let mut command = Command::new(find_installed("minio", "minio"));
            command
                .args(["server", "--quiet", "--certs-dir=."])
                .args([&format!("--address=127.0.0.1:{port}"), "data"])
                .env("HOME", folder.path())
                .env("MINIO_ROOT_USER", Self::KEY_ID)
                .env("MINIO_ROOT_PASSWORD", Self::SECRET)
                .envs(
                    ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"]
                        .map(|name| (name, "off")),
                );
            command
        });
        Self::with_bucket(server, certificates)
    }

    /// A private SeaweedFS.
    pub fn start_seaweedfs() -> Self {
        let identity = |id: &str, actions: &str| {
            let key = format!(r#"{{"accessKey":"{id}","secretKey":"{}"}}"#, Self::SECRET);
            format!(r#"{{"name":"{id}","credentials":[{key}],"actions":[{actions}]}}"#)
        };
        let writer = identity(Self::KEY_ID, r#""Admin","Read","List","Write""#);
        let reader = identity(Self::READER_KEY_ID, r#""Read","List""#);
        let server = Server::start(Scratch::new("seaweedfs"), |folder, port| {
            folder.write(
                "s3.json",
                format!(r#"{{"identities":[{writer},{reader}]}}"#),
            );
            let mut command = Command::new(find_installed("seaweedfs", "weed"));
            command
                .args([
                    "-logtostderr",
                    "server",
                    "-dir=.",
                    "-ip=127.0.0.1",
                    "-ip.bind=127.0.0.1",
                ])
                .args(["-master.telemetry=false", "-master.peers=none"])
                .args(["-master.volumeSizeLimitMB=256", "-volume.max=100"])
                .args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"])
                .args([
                    format!("-s3.port={port}"),
                    format!("-s3.port.grpc={}", free_port()),
                ])
                .env("HOME", folder.path());
            for part in ["master", "volume", "filer"] {
                command.arg(format!("-{part}.port={}", free_port()));
                command.arg(format!("-{part}.port.grpc={}", free_port()));
            }
            for part in ["filer", "s3"] {
                command.arg(format!(
                    "-{part}.localSocket={}/{part}.sock",
                    folder.path().display()
                ));
            }
            command
        });
        let started = Self::with_bucket(server, None);
        // For its first 15 s it adds no more volumes, and writes that come together fail.
        wait_until("it has all its volumes", || {
            started.server.log().contains("Registered Volume 7 ")
        });
        started
    }

    fn with_bucket(server: Server, certificates: Option<Certificates>) -> Self {
        let s3 = Self {
            server,
            certificates,
        };
        s3.wait_until_ready();
        s3
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.server.port()
    }

    /// The process, to freeze or kill.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Kills the server if it is running, and starts it again.
    pub fn restart(&self) {
        self.server.restart();
        self.wait_until_ready();
    }

    /// The URL of a fresh, empty store: each call gives another prefix.
    pub fn url(&self) -> String {
        self.url_via(self.port(), &unique("store"))
    }

    /// The URL of `path` in the bucket, through a port on 127.0.0.1. It has the keys, the endpoint
    /// and the region, so a client looks for none of them elsewhere.
    pub fn url_via(&self, port: u16, path: &str) -> String {
        let (id, secret, bucket) = (Self::KEY_ID, Self::SECRET, Self::BUCKET);
        let endpoint = self.endpoint(port);
        format!("s3://{id}:{secret}@{bucket}/{path}?endpoint={endpoint}&region=us-east-1")
    }

    /// The variables with which a client finds this server, and asks no metadata service.
    pub fn variables(&self) -> [(&'static str, String); 5] {
        [
            ("AWS_ENDPOINT_URL", self.endpoint(self.port())),
            ("AWS_REGION", "us-east-1".to_owned()),
            ("AWS_ACCESS_KEY_ID", Self::KEY_ID.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET.to_owned()),
            ("AWS_EC2_METADATA_DISABLED", "true".to_owned()),
        ]
    }

    /// `curl`, set to sign its requests for these `paths`, such as `locks/key`. The options of a
    /// query must be sorted and escaped, and each must have an `=`.
    pub fn curl(&self, paths: &[impl AsRef<str>]) -> Command {
        let mut command = Command::new(find("curl", "curl"));
        command
            .args(["--disable", "--silent", "--show-error", "--noproxy", "*"])
            .args(["--aws-sigv4", "aws:amz:us-east-1:s3"])
            .args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
            .args(["--user", &format!("{}:{}", Self::KEY_ID, Self::SECRET)]);
        if let Some(certificates) = &self.certificates {
            command.arg("--cacert").arg(certificates.ca());
        }
        let endpoint = self.endpoint(self.port());
        command.args(
            paths
                .iter()
                .map(|path| format!("{endpoint}/{}", path.as_ref())),
        );
        command
    }

    /// The first 1,000 keys in the bucket that start with `prefix`.
    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let list = format!(
            "{}?list-type=2&prefix={}",
            Self::BUCKET,
            prefix.replace('/', "%2F")
        );
        let listing = output(self.curl(&[list]).arg("--fail-with-body"));
        let key = |rest: &str| Some(rest.split_once("</Key>")?.0.to_owned());
        listing.split("<Key>").skip(1).filter_map(key).collect()
    }

    /// The text of each object, which must have one line. A missing one gives an error's XML.
    pub fn get(&self, keys: &[String]) -> Vec<String> {
        if keys.is_empty() {
            return Vec::new();
        }
        let paths = Vec::from_iter(keys.iter().map(|key| format!("{}/{key}", Self::BUCKET)));
        let texts = output(self.curl(&paths).args(["--write-out", "\n"]));
        texts.lines().map(String::from).collect()
    }

    /// Writes an object, or a setting such as `BUCKET?versioning=`.
    #[track_caller]
    pub fn put(&self, path: &str, text: &str) {
        let put = ["--fail-with-body", "--request", "PUT", "--data-raw", text];
        output(self.curl(&[path]).args(put));
    }

    fn endpoint(&self, port: u16) -> String {
        let scheme = if self.certificates.is_some() {
            "https"
        } else {
            "http"
        };
        format!("{scheme}://127.0.0.1:{port}")
    }

    fn wait_until_ready(&self) {
        // Creating the bucket fails if it is there already, so only the write after it counts.
        let paths = [Self::BUCKET.to_owned(), format!("{}/ready", Self::BUCKET)];
        wait_until("the bucket takes a write", || {
            let put = |path, text| {
                let mut curl = self.curl(&[path]);
                let put = curl
                    .args(["--fail", "--request", "PUT", "--data-raw", text])
                    .output();
                put.is_ok_and(|put| put.status.success())
            };
            put(&paths[0], "");
            put(&paths[1], "yes")
        });
        // SeaweedFS keeps conditional writes waiting for several seconds after it starts.
        let mut conditional = self.curl(&[&paths[1]]);
        conditional.args([
            "--request",
            "PUT",
            "--header",
            "If-None-Match: *",
            "--data-raw",
            "no",
        ]);
        output(&mut conditional);
    }
}
