//! The one-shot services of `docker-compose.yml`, which do what kubeadm and a kubelet would.

use std::{error::Error, fs, path::Path, time::Duration};

use aws_lc_rs::rand::SystemRandom;
use clap::Parser;
use k8s_openapi::api::{
    core::v1::Pod,
    rbac::v1::{Role, RoleBinding},
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

type Outcome = Result<(), Box<dyn Error>>;

/// Sets up the API server of docker-compose.yml.
#[derive(Parser)]
enum Command {
    /// Write keys, kubeconfigs and passwords to /server, /member and /password, unless they are there
    Credentials,
    /// Grant members their role, and create a running pod for each NAME=IP
    Pods { pods: Vec<String> },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    match Command::parse() {
        Command::Credentials if Path::new("/server/tokens").exists() => Ok(()),
        Command::Credentials => credentials(),
        Command::Pods { pods } => {
            let client = Client::try_default().await?;
            let mut outcome: Outcome = Ok(());
            // The server is still starting.
            for _ in 0..120 {
                outcome = tokio::time::timeout(Duration::from_secs(10), create(&client, &pods))
                    .await
                    .unwrap_or_else(|late| Err(late.into()));
                if outcome.is_ok() {
                    break;
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
            outcome
        }
    }
}

fn random_secret() -> Result<String, &'static str> {
    let random =
        aws_lc_rs::rand::generate::<[u8; 16]>(&SystemRandom::new()).map_err(|_| "no random numbers")?;
    Ok(format!("{:032x}", u128::from_be_bytes(random.expose())))
}

fn credentials() -> Outcome {
    let tls = rcgen::generate_simple_self_signed(["kubernetes".into(), "127.0.0.1".into()])?;
    let signing = rcgen::KeyPair::generate()?;
    fs::write("/server/tls.key", tls.signing_key.serialize_pem())?;
    fs::write("/server/sa.key", signing.serialize_pem())?;
    fs::write("/server/sa.pub", signing.public_key_pem())?;
    fs::write("/password/postgres", random_secret()?)?;
    fs::write("/password/mesh", random_secret()?)?;
    let mut tokens = String::new();
    for (directory, user) in [("/server", "admin,1,system:masters"), ("/member", "member,2")] {
        let token: String = random_secret()?;
        let cluster = json!({"server": "https://kubernetes:6443", "certificate-authority": "tls.crt"});
        let config = json!({
            "current-context": "compose",
            "contexts": [{"name": "compose", "context": {"cluster": "compose", "user": "compose"}}],
            "clusters": [{"name": "compose", "cluster": cluster}],
            "users": [{"name": "compose", "user": {"token": token}}],
        });
        fs::write(format!("{directory}/tls.crt"), tls.cert.pem())?;
        fs::write(format!("{directory}/kubeconfig"), config.to_string())?;
        tokens += &format!("{token},{user}\n");
    }
    Ok(fs::write("/server/tokens", tokens)?)
}

async fn create(client: &Client, pods: &[String]) -> Outcome {
    let apply = PatchParams::apply("compose");
    let rbac = |kind: &str, mut object: Value| {
        object["apiVersion"] = json!("rbac.authorization.k8s.io/v1");
        object["kind"] = json!(kind);
        object["metadata"] = json!({"name": "member"});
        Patch::Apply(object)
    };
    let role = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch"]}]});
    let binding = json!({"roleRef": {"kind": "Role", "name": "member"}, "subjects": [{"kind": "User", "name": "member"}]});
    Api::<Role>::default_namespaced(client.clone()).patch("member", &apply, &rbac("Role", role)).await?;
    Api::<RoleBinding>::default_namespaced(client.clone())
        .patch("member", &apply, &rbac("RoleBinding", binding))
        .await?;

    let api: Api<Pod> = Api::default_namespaced(client.clone());
    for pod in pods {
        let (name, ip) = pod.split_once('=').ok_or("give each pod as NAME=IP")?;
        let spec = json!({"nodeName": "compose", "containers": [{"name": "app", "image": "none"}]});
        api.patch(
            name,
            &apply,
            &Patch::Apply(
                json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}),
            ),
        )
        .await?;
        let status = json!({
            "phase": "Running",
            "podIP": ip,
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{"name": "app", "state": {"running": {}}}],
        });
        api.patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": status}))).await?;
        println!("pod {name} is running at {ip}");
    }
    Ok(())
}
