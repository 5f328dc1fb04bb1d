//! Three hosts and a gateway on the stand-in. One host is killed while devices report.

use std::time::Duration;

use futures::future::try_join_all;
use ractor_kube::{Cluster, Headers, Subscription, local::Kubernetes, store::Memory};
use tokio::time::{sleep, timeout};

use crate::{
    Outcome,
    analyst::{ANALYST, Model},
    fleet::{FLEET, TooHot},
    host,
    poller::{POLLER, SITES},
    settings::{LIMIT, SETTING, Set},
    twin::{Diagnose, Read, Reload, Report, TWIN, UPDATES, Update},
};

const DEVICES: usize = 12;
const REPORTS: usize = 40;
const PATIENCE: Duration = Duration::from_secs(20);

pub async fn run() -> Outcome {
    let kubernetes = Kubernetes::new();
    let store = Memory::new();
    let member = |pod| Cluster::builder("devices").local(pod).mesh("a secret for this process alone");
    let pods = ["host-0", "host-1", "host-2"].map(|name| kubernetes.add_pod(name));
    let outside = kubernetes.add_pod("gateway");
    let _hosts =
        try_join_all(pods.iter().map(|pod| host(member(pod).store(store.connection())).join())).await?;
    let gateway = member(&outside).join().await?;
    let topology = gateway.wait_for(|topology| topology.hosts(TWIN.name()).count() == 3, PATIENCE).await?;
    println!("Three hosts and a gateway have joined.");

    let owner = topology.owner(POLLER.name(), SITES[0]).ok_or("no member hosts pollers")?;
    let victim =
        pods.iter().find(|pod| pod.name() == owner.pod()).ok_or("the poller runs in an unknown pod")?;
    let mut updates = gateway.subscribe_to(&UPDATES).await?;
    let kill = async {
        until(&mut updates, |update| update.device == "device-0" && update.reports >= REPORTS as u64 / 2)
            .await?;
        victim.crash().await;
        println!("The gateway has had live updates up to half of the reports. Killed {}.", victim.name());
        Ok(())
    };
    let devices: Vec<String> = (0..DEVICES).map(|number| format!("device-{number}")).collect();
    let (acknowledged, ()) =
        tokio::try_join!(try_join_all(devices.iter().map(|device| report(&gateway, device))), kill)?;
    for (device, acknowledged) in devices.iter().zip(&acknowledged) {
        let saved = gateway.entity(TWIN, device).call(Read {}).await?.reports;
        if saved < *acknowledged {
            return Err(format!("{device} has {saved} reports, but {acknowledged} were acknowledged").into());
        }
    }
    let sent = DEVICES * REPORTS;
    let acknowledged = acknowledged.iter().sum::<u64>();
    println!("{acknowledged} of {sent} reports were acknowledged, and none of those was lost.");

    let thermostat = format!("thermostat-{}", SITES[0]);
    let polled = gateway.entity(TWIN, &thermostat).call(Read {}).await?.reports;
    until(&mut updates, |update| update.device == thermostat && update.reports > polled + 1).await?;
    println!("The poller that ran on {} has started again by itself.", victim.name());
    tour(&gateway).await
}

/// Returns how many of a device's reports were acknowledged.
async fn report(gateway: &Cluster, device: &str) -> Outcome<u64> {
    let twin = gateway.entity(TWIN, device);
    let mut acknowledged = 0;
    for number in 0..REPORTS {
        match twin.call(Report { temperature: 20.0 + number as f64 }).await {
            Ok(_) => acknowledged += 1,
            // The call was under way when the twin's host died.
            Err(error) if error.may_have_been_delivered() => println!("  {error}"),
            Err(error) => return Err(error.into()),
        }
        sleep(Duration::from_millis(10)).await;
    }
    Ok(acknowledged)
}

/// Shows the other ways to reach actors.
async fn tour(gateway: &Cluster) -> Outcome {
    let twin = gateway.entity(TWIN, "device-0");
    let analysis = Headers::current().with("operator", "night shift").scope(twin.call(Diagnose {})).await??;
    let operator = analysis.operator.ok_or("the header was lost")?;
    println!(
        "An analyst on {} found a mean of {:.1} for the {operator}.",
        analysis.pod,
        analysis.mean.unwrap_or_default()
    );

    for (member, model) in gateway.hosts(ANALYST).call(Model {}).await {
        println!("{} has the model {}.", member.pod(), model?);
    }
    gateway.entity(SETTING, LIMIT).call(Set(50.0)).await?;
    for (member, count) in gateway.hosts(TWIN).cast_to_active(Reload {}).await {
        println!("{} active twins on {} reload the lowered limit.", count?, member.pod());
    }
    let fleet = gateway.singleton(FLEET);
    let noticed = async {
        while !fleet.call(TooHot {}).await?.contains("device-0") {
            twin.call(Report { temperature: 60.0 }).await?;
        }
        Outcome::Ok(())
    };
    timeout(PATIENCE, noticed).await.map_err(|_| "the singleton never heard of the hot device")??;
    println!("The singleton knows that device-0 is too hot now.");
    Ok(())
}

async fn until(updates: &mut Subscription<Update>, is_wanted: impl Fn(&Update) -> bool) -> Outcome {
    let wanted = async {
        // Skip gaps, because killing a host leaves a gap in the topic.
        while !updates.recv().await.ok_or("the gateway has left")?.is_ok_and(|update| is_wanted(&update)) {}
        Ok(())
    };
    timeout(PATIENCE, wanted).await.map_err(|_| "the update never came")?
}
