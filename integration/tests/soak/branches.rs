//! Four members of the bank with their servers, and the faults that they suffer.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use futures::future::join_all;
use integration::{
    network::{Firewall, GATEWAY, Host},
    *,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::sleep;

use crate::customers::RICH_ACCOUNTS;

const MEMBERS: usize = 4;
/// More callers than one account can keep waiting. Every burst has the same size, so that the largest comes early in a run.
const CROWD: usize = 3000;
const ORDERS_OF_EACH: usize = 5;
/// A crash makes PostgreSQL forget its dead rows, and the free pages that it has found since its last checkpoint. The server is killed
/// every few minutes, so vacuums and checkpoints have to come sooner than that.
const UPKEEP: &str = "autovacuum_naptime = 5s\ncheckpoint_timeout = 30s";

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
        let postgres =
            PostgresServer::start(&format!("listen_addresses = '127.0.0.1,{GATEWAY}'\n{UPKEEP}\n")).await;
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
            Fault::Burst => {
                let sql = self.database.sql().await;
                let stall =
                    sql.run("BEGIN; LOCK ractor_kube_messages IN SHARE MODE; SELECT pg_sleep(3); COMMIT");
                // The crowd reaches the first member's accounts, but not its HTTP server, whose buffers would hide a leak.
                tokio::join!(stall, crowd(&self.members[any.max(1)].bank, random.usize(..RICH_ACCOUNTS)));
            }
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

/// Has accounts transfer a cent to themselves, as fast as the member answers. Such a transfer changes the books only if its
/// credit is lost or comes twice. Most of the crowd wants the same account.
async fn crowd(bank: &Bank, favourite: usize) {
    let client = http::client(&format!("http://{}", bank.address));
    let statuses = Mutex::new(BTreeMap::<u16, usize>::new());
    let transfer = async |number: usize| {
        let account = if number.is_multiple_of(5) { number / 5 % RICH_ACCOUNTS } else { favourite };
        let path = format!("/accounts/{account}/transfer");
        let body = json!({"cents": 1, "to": account.to_string()}).to_string();
        for _ in 0..ORDERS_OF_EACH {
            let (status, _) = http::send(&client, "POST", &path, &body).await;
            *statuses.lock().entry(status).or_default() += 1;
        }
    };
    join_all((0..CROWD).map(transfer)).await;
    println!("the crowd's answers, by status: {:?}", statuses.lock());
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
