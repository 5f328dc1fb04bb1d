use tokio::{runtime::Handle, time::sleep};

use crate::{support::*, *};

#[tokio::test(start_paused = true)]
async fn a_restart_of_any_actor_loses_no_subscriber_and_sends_no_false_event() {
    let kubernetes = Kubernetes::new();
    let (application, mut heard) = Listener::spawn().await;
    let a = member(&kubernetes.add_pod("a")).supervisor(application.get_cell()).join().await.unwrap();
    a.subscribe(&application, |event| event);
    a.subscribe(&application, |_| panic!("another subscriber's bug"));
    assert!(matches!(
        (heard.recv().await, heard.recv().await),
        (Some(Event::Joined(_)), Some(Event::Synced))
    ));

    let root = application.get_children().remove(0);
    let mut others = Vec::new();
    for round in 0..6 {
        sleep(seconds(1)).await;
        // The oldest is killed each time, and so each of the three in turn.
        let mut actors = root.get_children();
        actors.sort_by_key(|actor| actor.get_id().pid());
        assert_eq!(actors.len(), 3, "topology, watcher and registrar");
        actors[0].kill();
        others.push(join(&kubernetes, &format!("p{round}")).await);
        assert!(matches!(heard.recv().await, Some(Event::Joined(new)) if new.pod() == format!("p{round}")));
        a.set_kinds([round.to_string()]).await.unwrap();
        assert!(matches!(heard.recv().await, Some(Event::Changed(me)) if me.pod() == "a"));
    }
    assert!(tokio::time::timeout(seconds(100), heard.recv()).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_subscription_that_is_made_while_the_actors_are_down_misses_nothing() {
    let kubernetes = Kubernetes::new();
    let (application, _heard) = Listener::spawn().await;
    let a = member(&kubernetes.add_pod("a")).supervisor(application.get_cell()).join().await.unwrap();
    let root = application.get_children().remove(0);
    for actor in root.get_children() {
        actor.kill_and_wait(None).await.unwrap();
    }
    let mut events = a.events();
    let (_, b) = join(&kubernetes, "b").await;
    for expected in [Event::Joined(a.me().unwrap()), Event::Synced, Event::Joined(b.me().unwrap())] {
        assert_eq!(events.recv().await, Some(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_leaves_and_ends_every_task() {
    let kubernetes = Kubernetes::new();
    let (_pod, a) = join(&kubernetes, "a").await;
    let clone = a.clone();
    let events = a.events();
    drop(a);
    sleep(seconds(60)).await;
    assert!(clone.health().is_ready());
    drop(clone);
    futures::StreamExt::count(events).await;
    sleep(millis(1)).await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
    assert_eq!(record(&kubernetes, "a").await, None);
}

#[tokio::test(start_paused = true)]
async fn a_member_goes_with_the_applications_supervisor() {
    let kubernetes = Kubernetes::new();
    let (application, _heard) = Listener::spawn().await;
    let a = member(&kubernetes.add_pod("a")).supervisor(application.get_cell()).join().await.unwrap();
    application.kill();
    assert_eq!(a.wait_for(|_| false, seconds(20)).await.unwrap_err().kind(), ractor_kube::ErrorKind::Stopped);
    assert_eq!(record(&kubernetes, "a").await, None);
}
