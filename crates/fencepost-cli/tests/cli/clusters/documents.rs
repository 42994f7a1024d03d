//! MySQL, Kubernetes and S3 are killed and frozen. The marks are in a file, and survive.

mod environment;
mod manifests;

use std::time::Duration;

use testkit::kubernetes::Kubernetes;
use testkit::mysql::{Flavor, Mysql};
use testkit::process::Server;
use testkit::s3::S3;

use crate::clusters::soak_through;

/// Longer than the soak's leases, and than one attempt at a request.
const FREEZE: Duration = Duration::from_secs(5);

fn soak_on(url: String, server: &Server, restart: impl Fn()) {
    let freeze = || {
        server.freeze();
        std::thread::sleep(FREEZE);
        server.thaw();
    };
    soak_through(
        url,
        &[("restarts", &|_| restart()), ("freezes", &|_| freeze())],
    );
}

fn soak_on_sql(flavor: Flavor) {
    let mysql = Mysql::start(flavor, &[]);
    let url = mysql
        .database()
        .url_at(&format!("127.0.0.1:{}", mysql.port()), "");
    soak_on(url, mysql.server(), || mysql.server().restart());
}

#[test]
#[ignore = "needs MySQL"]
fn no_write_is_lost_while_mysql_is_killed_and_frozen() {
    soak_on_sql(Flavor::Mysql);
}

#[test]
#[ignore = "needs Kubernetes"]
fn no_write_is_lost_while_kubernetes_is_killed_and_frozen() {
    let cluster = Kubernetes::start();
    soak_on(cluster.url(&cluster.namespace()), cluster.server(), || {
        cluster.etcd().restart();
        cluster.restart();
    });
}

#[test]
#[ignore = "needs MinIO"]
fn no_write_is_lost_while_s3_is_killed_and_frozen() {
    let minio = S3::start();
    soak_on(minio.url(), minio.server(), || minio.restart());
}

mod second_server {
    use super::*;

    #[test]
    #[ignore = "needs MariaDB"]
    fn no_write_is_lost_while_mariadb_is_killed_and_frozen() {
        soak_on_sql(Flavor::Mariadb);
    }

    #[test]
    #[ignore = "needs SeaweedFS"]
    fn no_write_is_lost_while_seaweedfs_is_killed_and_frozen() {
        let weed = S3::start_seaweedfs();
        soak_on(weed.url(), weed.server(), || weed.restart());
    }
}
