//! The files in deploy/. The test server runs no pods, so their commands run here.

use std::fs;
use std::process::Command;

use serde_json::Value;
use testkit::kubernetes::Kubernetes;
use testkit::process::output;
use testkit::wait_until;

use crate::docs::root;
use crate::support::{Launch, Scratch};

/// A namespace that has all of deploy/.
struct Deployed {
    cluster: &'static Kubernetes,
    namespace: String,
}

impl Deployed {
    fn new() -> Self {
        let cluster = Kubernetes::shared();
        let namespace = cluster.namespace();
        let this = Self { cluster, namespace };
        this.kubectl(&format!(
            "label namespace {} pod-security.kubernetes.io/warn=restricted",
            this.namespace
        ));
        this.kubectl("apply --validate=strict --warnings-as-errors -f deploy");
        this
    }

    fn kubectl(&self, arguments: &str) -> String {
        let mut kubectl = self.cluster.kubectl();
        kubectl.current_dir(root()).args(["-n", &self.namespace]);
        output(kubectl.args(arguments.split(' ')))
    }

    fn token(&self) -> String {
        self.kubectl("create token fencepost")
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn the_kubernetes_role_has_the_verbs_that_are_used_and_no_others() {
    let deployed = Deployed::new();
    let file = deployed
        .cluster
        .kubeconfig(&format!("token: {}", deployed.token()));
    let scratch = Scratch::on(format!(
        "k8s://{}?kubeconfig={}",
        deployed.namespace,
        file.display()
    ));
    scratch
        .run("a", "fencepost list")
        .exits(0)
        .prints("holding");
    scratch
        .fencepost("doctor")
        .exits(0)
        .prints("has all that it needs");
    let rules: Value =
        serde_json::from_str(&deployed.kubectl("get role fencepost -o json")).unwrap();
    let verbs = rules["rules"][0]["verbs"].as_array().unwrap();
    assert_eq!(rules["rules"].as_array().unwrap().len(), 1);

    deployed.kubectl(r#"patch role fencepost --type=json -p [{"op":"replace","path":"/rules/0/verbs","value":["get"]}]"#);
    let doctor =
        || String::from_utf8(scratch.fencepost("doctor").output().unwrap().stdout).unwrap();
    wait_until("the smaller role counts", || {
        doctor().contains("may not create")
    });
    let report = doctor();
    for verb in verbs
        .iter()
        .filter_map(Value::as_str)
        .filter(|verb| *verb != "get")
    {
        assert!(report.contains(&format!("may not {verb} ")), "{report}");
    }
    scratch.run("a", "true").exits(69).says("needs a Role");
}

mod as_root {
    use super::*;

    /// Runs the command of a pod's template, with what the kubelet gives a pod, in a mount
    /// namespace of its own.
    fn in_pod(deployed: &Deployed, scratch: &Scratch, pod: &Value) -> Command {
        assert_eq!(pod["serviceAccountName"], "fencepost");
        let container = &pod["containers"][0];
        let script = "account=/var/run/secrets/kubernetes.io/serviceaccount
            mount -t tmpfs none /var/run && mkdir -p $account && cp token namespace ca.crt $account && exec \"$@\"";
        let mut command = scratch.command("unshare");
        command
            .args(["--mount", "sh", "-c", script, "pod"])
            .args(
                container["command"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .filter_map(Value::as_str),
            )
            .env_remove("FENCEPOST_STORE")
            .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
            .env(
                "KUBERNETES_SERVICE_PORT",
                deployed.cluster.port().to_string(),
            );
        for variable in container["env"].as_array().unwrap() {
            command.env(
                variable["name"].as_str().unwrap(),
                variable["value"].as_str().unwrap(),
            );
        }
        command
    }

    #[test]
    #[ignore = "needs Kubernetes, and root"]
    fn in_a_kubernetes_pod_the_manifests_need_no_settings() {
        let deployed = Deployed::new();
        let scratch = Scratch::on(deployed.cluster.url(&deployed.namespace));
        fs::write(scratch.path("token"), deployed.token()).unwrap();
        fs::write(scratch.path("namespace"), &deployed.namespace).unwrap();
        fs::copy(deployed.cluster.certificates().ca(), scratch.path("ca.crt")).unwrap();
        let pod = |query: &str| {
            let pod = serde_json::from_str(&deployed.kubectl(query)).unwrap();
            in_pod(&deployed, &scratch, &pod)
        };

        let mut report =
            pod("get cronjob weekly-report -o jsonpath={.spec.jobTemplate.spec.template.spec}");
        report.exits(0).prints("sending");
        assert_eq!(report.exits(0).says("already done").stdout, "");

        let mut indexer = pod("get deployment indexer -o jsonpath={.spec.template.spec}");
        let first = indexer.start();
        wait_until("the first leads", || first.stdout().contains("leading"));
        let second = indexer.start();
        scratch.await_contenders(2);
        assert_eq!(second.stdout(), "");
        first.signal(rustix::process::Signal::TERM);
        wait_until("the second leads", || second.stdout().contains("leading"));
    }
}
