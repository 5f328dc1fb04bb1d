//! The one overlap that no rule can stop, and the token that makes it harmless.

use std::process::Stdio;

use integration::*;

#[tokio::test]
async fn a_handler_that_froze_halfway_has_its_late_write_refused_and_nothing_acknowledged_is_lost() {
    let bed = Bed::real().await;
    let directory = Server::shared().await.directory.join(&bed.namespace);
    std::fs::create_dir(&directory).unwrap();
    let mut members = Vec::new();
    for pod in ["a", "b"] {
        bed.pod(pod).await;
        members.push(Process::start(bed.command("ledger", pod).arg(&directory).stdin(Stdio::piped())));
        members.last_mut().unwrap().line(&["joined"]).await;
    }
    let observer = bed.builder("").observe().await.unwrap();
    let topology =
        observer.wait_for(|topology| topology.hosts("account").count() == 2, PATIENCE).await.unwrap();
    let mut owner = members.remove(usize::from(topology.owner("account", "ada").unwrap().pod() == "b"));
    let other = &mut members[0];
    let add = async |member: &mut Process, amount: &str| {
        member.say(amount).await;
        member.line(&["outcome"]).await
    };
    assert_eq!(add(other, "1").await, "outcome: Ok(1)");

    other.say("1000").await;
    owner.line(&["about to write"]).await;
    owner.freeze().await;
    assert_eq!(other.line(&["outcome"]).await, "outcome: Err(OutcomeUnknown)");
    assert_eq!(add(other, "20").await, "outcome: Ok(21)");

    std::fs::write(directory.join("go"), "").unwrap();
    owner.signal("CONT");
    assert_eq!(owner.line(&["the write was"]).await, "the write was refused; is_current: false");
    owner.logs("ending this member's actors").await;
    observer.wait_for(|topology| topology.hosts("account").count() == 2, PATIENCE).await.unwrap();
    assert_eq!(add(other, "300").await, "outcome: Ok(321)");
}
