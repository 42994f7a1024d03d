//! A server that the variables name is also that of COMMAND and of the drill's processes.

use std::fs;

use testkit::kubernetes::Kubernetes;
use testkit::s3::S3;
use testkit::{free_port, unique};

use crate::support::{Launch, Scratch};

fn on_s3() -> Scratch {
    Scratch::on(format!("s3://{}/{}", S3::BUCKET, unique("store")))
}

#[test]
#[ignore = "needs MinIO"]
fn the_s3_endpoint_of_the_variables_reaches_children() {
    let (scratch, variables) = (on_s3(), S3::shared().variables());
    let elsewhere = format!(
        "AWS_ENDPOINT_URL=http://127.0.0.1:{} fencepost check",
        free_port()
    );
    scratch
        .run("a", &elsewhere)
        .envs(variables.clone())
        .exits(0);
    scratch.fencepost("drill").envs(variables.clone()).exits(0);
    let mut doctor = scratch.fencepost("doctor");
    doctor.envs(variables).exits(0).prints("conditional_writes");
}

#[test]
#[ignore = "needs MinIO"]
fn an_aws_profile_gives_the_s3_endpoint_and_keys_and_its_process_reads_no_input() {
    let (scratch, [endpoint, .., no_metadata]) = (on_s3(), S3::shared().variables());
    let keys = format!(
        r#"{{"Version": 1, "AccessKeyId": "{}", "SecretAccessKey": "{}"}}"#,
        S3::KEY_ID,
        S3::SECRET
    );
    fs::write(
        scratch.path("keys"),
        format!("cat >/dev/null; echo '{keys}'"),
    )
    .unwrap();
    fs::create_dir(scratch.path(".aws")).unwrap();
    let profile = format!(
        "[default]\nendpoint_url = {0}\n[profile locks]\nendpoint_url = {0}\ncredential_process = sh keys\n",
        endpoint.1
    );
    fs::write(scratch.path(".aws/config"), profile).unwrap();
    let shell = |script: &str| {
        let mut command = scratch.shell(script);
        command.env(no_metadata.0, &no_metadata.1);
        command
    };
    shell("echo input | AWS_PROFILE=locks fencepost run a -- cat")
        .exits(0)
        .prints("input");
    shell("fencepost run a -- true")
        .exits(69)
        .says("no usable AWS credentials");
}

#[test]
#[ignore = "needs Kubernetes"]
fn the_kubernetes_context_of_the_variables_reaches_children() {
    let cluster = Kubernetes::shared();
    let scratch = Scratch::on(format!("k8s://{}", cluster.namespace()));
    let file = cluster.kubeconfig(&format!("token: {}", Kubernetes::TOKEN));
    fs::copy(file, scratch.path("config")).unwrap();
    let variables = [("KUBECONFIG", "config")];
    let elsewhere = "cd /; KUBECONFIG=/missing fencepost check";
    scratch.run("a", elsewhere).envs(variables).exits(0);
    scratch.fencepost("drill").envs(variables).exits(0);
    scratch
        .fencepost("doctor")
        .envs(variables)
        .exits(0)
        .prints("rights");
    scratch.run("a", "true").exits(64).says("no kubeconfig");
}
