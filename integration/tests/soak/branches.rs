//! Four members of the bank with their servers, and the faults that they suffer.

use std::{sync::Arc, time::Duration};

use fastrand::Rng;
use futures::future::join_all;
use integration::{
    network::{Firewall, GATEWAY, Host},
    *,
};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::customers::ACCOUNTS;

const MEMBERS: usize = 4;
const CROWD: usize = 400;

/// A client for each member.
pub type Doors = Arc<Mutex<Vec<kube::Client>>>;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Kill,
    Freeze,
    Partition,
    Rollout,
    Burst,
    ApiOutage,
    DatabaseOutage,
}

impl Fault {
    pub const ALL: [Self; 7] = [
        Self::Kill,
        Self::Freeze,
        Self::Partition,
        Self::Rollout,
        Self::Burst,
        Self::ApiOutage,
        Self::DatabaseOutage,
    ];
}

struct Branch {
    pod: String,
    bank: Bank,
    host: Host,
}

pub struct Branches {
    bed: Bed,
    postgres: PostgresServer,
    pub database: Database,
    pub doors: Doors,
    /// The first member is never replaced, so that a leak has the whole run in which to show.
    members: Vec<Branch>,
    pods: usize,
}

impl Branches {
    pub async fn open() -> Self {
        let bed = Bed::on(network::server().await).await;
        let postgres = PostgresServer::start(&format!("listen_addresses = '127.0.0.1,{GATEWAY}'\n")).await;
        let database = postgres.database().await;
        let mut branches =
            Self { bed, postgres, database, doors: Doors::default(), members: Vec::new(), pods: 0 };
        for node in 0..MEMBERS {
            let branch = branches.start(node).await;
            branches.doors.lock().push(branch.bank.client.clone());
            branches.members.push(branch);
        }
        branches
    }

    pub fn eldest(&self) -> &Bank {
        &self.members[0].bank
    }

    async fn start(&mut self, node: usize) -> Branch {
        self.pods += 1;
        let pod = format!("bank-{}", self.pods);
        let host = Host::new(&self.bed, &pod, &format!("node-{node}")).await;
        let bank = host.bank(&self.bed, &self.database.url().replace("127.0.0.1", &GATEWAY.to_string()));
        bank.ready().await;
        Branch { pod, bank, host }
    }

    /// Starts a member in the place of the member at `index`, and returns the old member.
    async fn replace(&mut self, index: usize) -> Branch {
        let new = self.start(index).await;
        self.doors.lock()[index] = new.bank.client.clone();
        std::mem::replace(&mut self.members[index], new)
    }

    pub async fn suffer(&mut self, fault: Fault, random: &mut Rng) {
        let time = Duration::from_millis(random.u64(1000..12_000));
        let any = random.usize(..MEMBERS);
        match fault {
            Fault::Kill => {
                let index = any.max(1);
                self.members[index].bank.process.kill().await;
                sleep(time).await;
                let old = self.replace(index).await;
                self.bed.delete(&old.pod, 0).await;
            }
            Fault::Freeze => {
                self.members[any].bank.process.freeze().await;
                sleep(time).await;
                self.members[any].bank.process.signal("CONT");
            }
            Fault::Partition => {
                let _cut = Firewall::partition(&[self.members[any].host.ip]);
                sleep(time).await;
            }
            Fault::Rollout => {
                for index in 1..MEMBERS {
                    let mut old = self.replace(index).await;
                    self.bed.retire(&old.pod, &mut old.bank.process).await;
                }
            }
            Fault::Burst => crowd(&self.members[any].bank, time / 2).await,
            Fault::ApiOutage => {
                let _cut =
                    Firewall::without_api(&Vec::from_iter(self.members.iter().map(|it| it.host.ip))).await;
                sleep(2 * time).await;
            }
            Fault::DatabaseOutage => {
                self.postgres.kill().await;
                sleep(time).await;
                self.postgres.launch().await;
            }
        }
    }
}

/// Asks for balances as fast as the member answers.
async fn crowd(bank: &Bank, time: Duration) {
    let end = Instant::now() + time;
    let client = http::client(&format!("http://{}", bank.address));
    let ask = async |number: usize| {
        let path = format!("/accounts/{}", number % ACCOUNTS);
        while Instant::now() < end {
            let _ = timeout(time, http::send(&client, "GET", &path, "")).await;
        }
    };
    join_all((0..CROWD).map(ask)).await;
}

/// A failing run shows the last words of the members.
impl Drop for Branches {
    fn drop(&mut self) {
        for Branch { pod, bank, .. } in self.members.iter().filter(|_| std::thread::panicking()) {
            let log = bank.process.stderr();
            let lines = Vec::from_iter(log.lines());
            println!("--- {pod}\n{}", lines[lines.len().saturating_sub(100)..].join("\n"));
        }
    }
}
