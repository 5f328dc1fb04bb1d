//! Changing the mesh's secret and certificates while it runs.

use std::{fs, path::Path, time::Duration};

use integration::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::assert_says;

type Authority = CertifiedIssuer<'static, KeyPair>;

const NEW: &str = "correct-horse-battery-staple";

pub fn authority(name: &str) -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, name);
    Authority::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

pub fn mount(at: &Path, issuer: &Authority, trusted: &[&Authority]) {
    mount_until(at, issuer, trusted, unix_time() + 365 * 24 * 3600);
}

fn unix_time() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Replaces all three files at once, by a link, as the kubelet does for a Secret.
fn mount_until(at: &Path, issuer: &Authority, trusted: &[&Authority], expiry: u64) {
    let key = KeyPair::generate().unwrap();
    let data = at.with_extension(free_port().to_string());
    let mut params = CertificateParams::new(["shop".into()]).unwrap();
    params.not_after = rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(expiry);
    let certificate = params.signed_by(&key, issuer).unwrap();
    fs::create_dir(&data).unwrap();
    let roots = String::from_iter(trusted.iter().map(|it| it.pem()));
    for (file, text) in [("ca.crt", roots), ("tls.crt", certificate.pem()), ("tls.key", key.serialize_pem())]
    {
        fs::write(data.join(file), text).unwrap();
    }
    std::os::unix::fs::symlink(&data, at.with_extension("link")).unwrap();
    fs::rename(at.with_extension("link"), at).unwrap();
}

#[tokio::test]
async fn the_secret_and_the_authority_are_replaced_under_load_with_no_failed_call() {
    let bed = Bed::real().await;
    let files = Server::shared().await.directory.join(&bed.namespace);
    let old = authority("old");
    let new = authority("new");
    let start = async |pod: String, secret: &str, previous: &str| {
        bed.pod(&pod).await;
        let variables = [("RACTOR_KUBE_COOKIE", secret), ("RACTOR_KUBE_PREVIOUS_COOKIE", previous)];
        Counter::start_in(&bed, &pod, &variables, &["--tls", files.to_str().unwrap()]).await
    };
    mount(&files, &old, &[&old]);
    let mut counters = Vec::new();
    for index in 0..3 {
        counters.push(start(format!("old-{index}"), SECRET, "").await);
    }
    let load =
        Load::start(&counters, &Vec::from_iter((0..24).map(|it| it.to_string())), Duration::from_millis(40));

    // A newcomer that starts after the last of these links only to members that have read the new files.
    let mut renewals = [(&old, vec![&old, &new]), (&new, vec![&old, &new]), (&new, vec![&new])].into_iter();
    for (set, previous) in [("both", SECRET), ("new", "")] {
        for index in 0..3 {
            if let Some((issuer, trusted)) = renewals.next() {
                mount(&files, issuer, &trusted);
            }
            counters.push(start(format!("{set}-{index}"), NEW, previous).await);
            load.add(counters.last().unwrap()).await;
            load.run_for(10).await;
            let mut replaced = counters.remove(0);
            load.remove(&replaced).await;
            replaced.process.signal("TERM");
            assert!(replaced.process.exit().await.success());
            assert!(!replaced.process.stderr().contains("cannot link"), "{}", replaced.process.stderr());
            bed.delete(&replaced.pod, 0).await;
        }
    }
    load.run_for(10).await;
    let calls = Vec::from_iter(load.finish().await.into_values().flatten());
    assert_eq!(Vec::from_iter(calls.iter().filter_map(|call| call.outcome.as_ref().err())), [""; 0]);
    println!("measured: {} calls in a change of the secret and the authority", calls.len());
}

#[tokio::test]
async fn process_groups_span_members_that_have_different_secrets_in_common() {
    let bed = Bed::real().await;
    let mut nodes = Vec::new();
    for (pod, secret, previous) in [("old", SECRET, ""), ("both", NEW, SECRET), ("new", NEW, "")] {
        bed.pod(pod).await;
        let mut command = bed.command("node", pod);
        command.env("RACTOR_KUBE_COOKIE", secret).env("PREVIOUS", previous).args(["shop", "0"]);
        // Nobody can dial this address, so `both` has to find out which secret each has.
        nodes.push(Process::start(command.env("ADVERTISE", if pod == "both" { "fe80::1" } else { "" })));
    }
    for (node, greeters) in nodes.iter_mut().zip(["both old.", "both new old.", "both new."]) {
        node.line(&[&format!("greeters: {greeters}")]).await;
    }
}

#[tokio::test]
async fn bad_files_fail_a_join_by_name_and_later_leave_the_last_good_ones_in_use() {
    let bed = Bed::real().await;
    let files = Server::shared().await.directory.join(&bed.namespace);
    let ours = authority("ours");
    tokio::join!(bed.pod("a"), bed.pod("b"));
    let join = async |files: &Path, name: &str| {
        bed.builder("b").port(0).mesh(SECRET).tls_files(files, name).join().await
    };
    assert_says(join(&files, "shop").await.unwrap_err(), &[&bed.namespace, "ca.crt: No such file"]);
    mount(&files, &authority("other"), &[&ours]);
    assert_says(join(&files, "shop").await.unwrap_err(), &["peers would refuse tls.crt", "UnknownIssuer"]);
    mount(&files, &ours, &[&ours]);
    assert_says(join(&files, "bank").await.unwrap_err(), &["not valid for name \"bank\""]);

    let a = Counter::start_in(&bed, "a", &[], &["--tls", files.to_str().unwrap()]).await;
    fs::write(files.join("tls.key"), KeyPair::generate().unwrap().serialize_pem()).unwrap();
    assert_says(join(&files, "shop").await.unwrap_err(), &["tls.key does not go with tls.crt"]);
    let good = files.with_extension("good");
    mount(&good, &ours, &[&ours]);
    let b = Counter::start_in(&bed, "b", &[], &["--tls", good.to_str().unwrap()]).await;
    b.find("a").await;
    assert_eq!(a.process.stderr().matches("keeping the last ones").count(), 1, "{}", a.process.stderr());
}

#[tokio::test]
async fn a_second_authority_counts_however_the_files_were_joined_and_is_named_if_damaged() {
    let bed = Bed::real().await;
    let files = Server::shared().await.directory.join(&bed.namespace);
    let old = authority("old");
    let new = authority("new");
    bed.pod("a").await;
    mount(&files, &new, &[]);
    let join = async |authorities: String| {
        fs::write(files.join("ca.crt"), authorities).unwrap();
        bed.builder("a").port(0).mesh(SECRET).tls_files(&files, "shop").join().await
    };
    let old = old.pem();
    let new = new.pem();
    for authorities in [format!("\u{feff}{old}\u{feff}{new}"), format!("{}{new}", old.trim_end())] {
        join(authorities).await.unwrap().leave().await.unwrap();
    }
    let mut lines = Vec::from_iter(old.lines());
    lines.remove(3);
    assert_says(join(new + &lines.join("\n")).await.unwrap_err(), &["certificate 2 in ca.crt is damaged"]);
    let error = join(old).await.unwrap_err().to_string();
    assert!(error.contains("has to hold the authority") && !error.contains("SAN"), "{error}");
}

#[tokio::test]
async fn a_certificate_that_expires_is_announced_ahead_and_then_named_as_the_cause() {
    let bed = Bed::real().await;
    let files = Server::shared().await.directory.join(&bed.namespace);
    let ours = authority("ours");
    tokio::join!(bed.pod("a"), bed.pod("b"), bed.pod("c"));
    let expiry = unix_time() + 15;
    mount_until(&files, &ours, &[&ours], expiry);
    let [a, b] = ["a", "b"].map(|pod| Counter::spawn(&bed, pod, &[], &["--tls", files.to_str().unwrap()]));
    a.process.logs("certificate expires soon").await;
    a.ready().await;
    let gauge = format!("ractor_kube_certificate_expiry_timestamp_seconds{{cluster=\"shop\"}} {expiry}");
    assert_says(a.get("/metrics").await.1, &[&gauge]);

    a.process.logs("certificate has expired, so new links fail").await;
    let join = bed.builder("c").port(0).mesh(SECRET).tls_files(&files, "shop").join().await;
    let error = join.unwrap_err().to_string();
    assert!(error.contains("tls.crt has expired") && !error.contains("SAN"), "{error}");
    b.process.freeze().await;
    eventually(PATIENCE, async || ensure(a.report().await?["links"][0]["up"] == false, "still linked")).await;
    b.process.signal("CONT");
    a.process.logs("a TLS certificate has expired, so renew").await;

    mount(&files, &ours, &[&ours]);
    a.find("b").await;
    assert_eq!(a.process.stderr().matches("expires soon").count(), 1, "{}", a.process.stderr());
}

#[tokio::test]
async fn files_whose_reading_hangs_hold_up_neither_the_member_nor_its_new_links() {
    let bed = Bed::real().await;
    let files = Server::shared().await.directory.join(&bed.namespace);
    let ours = authority("ours");
    let good = files.with_extension("good");
    tokio::join!(bed.pod("a"), bed.pod("b"));
    mount(&files, &ours, &[&ours]);
    mount(&good, &ours, &[&ours]);
    let a = Counter::start_in(&bed, "a", &[], &["--tls", files.to_str().unwrap()]).await;
    // Opening a pipe that nobody writes to never returns.
    fs::remove_file(files.join("ca.crt")).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(files.join("ca.crt")).status().unwrap().success());
    let b = Counter::start_in(&bed, "b", &[], &["--tls", good.to_str().unwrap()]).await;
    b.find("a").await;
    a.find("b").await;
}
